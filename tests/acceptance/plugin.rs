//! The binary itself: who may talk to it, and what it logs.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::Arc;

use base64::prelude::*;
use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::servers::vault::{ROOT_TOKEN, Vault};
use crate::support::{Cli, Running, Workspace, eventually, on_both_clis};

on_both_clis!(logs_appear_at_their_level);

/// Whether the server speaks HTTP/2 to a client that shows `certificate` and signs with `key`.
fn is_served(handshake: &[&str], identity: Option<(&CertifiedKey<KeyPair>, &KeyPair)>) -> bool {
    let mut roots = RootCertStore::empty();
    roots.add(BASE64_STANDARD_NO_PAD.decode(handshake[5]).unwrap().into()).unwrap();
    let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let config = match identity {
        Some((certificate, key)) => {
            let key = builder
                .crypto_provider()
                .key_provider
                .load_private_key(PrivateKeyDer::Pkcs8(key.serialize_der().into()))
                .unwrap();
            let identity = rustls::sign::CertifiedKey::new(vec![certificate.cert.der().clone()], key);
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    };
    let connection = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
    let mut stream = StreamOwned::new(connection, UnixStream::connect(handshake[3]).unwrap());
    stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").and_then(|()| stream.read_exact(&mut [0; 9])).is_ok()
}

#[test]
fn only_the_clis_certificate_is_served() {
    let workspace = Workspace::new(Cli::Terraform);
    let [cli, stranger] = [(); 2].map(|()| generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    workspace.env("TF_PLUGIN_MAGIC_COOKIE", "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2");
    workspace.lease(&[]).fails().says("serves only over mutual TLS");

    let mut command =
        workspace.env("PLUGIN_CLIENT_CERT", cli.cert.pem()).command(env!("CARGO_BIN_EXE_terraform-provider-lease"));
    let mut provider = command.stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(provider.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let handshake: Vec<_> = line.split('|').collect();
    assert!(!is_served(&handshake, None));
    assert!(!is_served(&handshake, Some((&stranger, &stranger.signing_key))));
    assert!(!is_served(&handshake, Some((&cli, &stranger.signing_key))));
    assert!(is_served(&handshake, Some((&cli, &cli.signing_key))));
    eventually("the provider has ended with its connection", || provider.try_wait().unwrap().is_some());
    assert!(provider.wait().unwrap().success() && workspace.temporary_files().is_empty());
}

#[test]
fn a_person_gets_help() {
    Workspace::new(Cli::Terraform)
        .lease(&[])
        .succeeds()
        .says("Usage:")
        .says("install")
        .says("sweep")
        .never_says("exec-credential");
}

fn logs_appear_at_their_level(cli: Cli) {
    let workspace = Workspace::new(cli);
    workspace.env("VAULT_ADDR", &Vault::shared().address).env("VAULT_TOKEN", ROOT_TOKEN);
    workspace.config(r#"ephemeral "lease_vault_token" "it" { renew_every = "1s" }"#).env("TF_LOG", "INFO");
    let mut apply = workspace.consume(&[("id", "ephemeral.lease_vault_token.it.accessor")]);
    let line = |what: &str, id: &str| format!("[INFO] {what}: lease_vault_token {id}");
    let id = apply.values["id"].clone();
    apply.run.until("the token was renewed", |run| run.output().contains(&line("renewed", &id)));
    let log = apply.finish().succeeds().never_says("answered 200");
    assert_eq!(["issued", "revoked"].map(|what| log.count(&line(what, &id))), [1, 1], "{}", log.output);

    workspace.env("TF_LOG", "WARN").plan().succeeds().never_says("revoked:").never_says("[ERROR] provider");
    let log = workspace.env("TF_LOG", "TRACE").plan().succeeds().says("answered 200").output;
    let mut ours = log.lines().filter(|line| line.contains("provider.terraform-provider-lease"));
    assert_eq!(ours.find(|line| line.to_lowercase().contains("error")), None);
}

/// Runs a copy of the CLI in which gRPC's idle limit of 30 minutes is 2 seconds.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_long_silence_is_not_taken_for_the_clis_death() {
    use std::time::Duration;

    let nanoseconds = |seconds: u64| (seconds * 1_000_000_000).to_le_bytes();
    let (mut program, idle_limit) = (std::fs::read(Cli::Terraform.program()).unwrap(), nanoseconds(30 * 60));
    let place = program.windows(8).position(|bytes| bytes[1] == idle_limit[1] && bytes == idle_limit).unwrap();
    program[place..place + 8].copy_from_slice(&nanoseconds(2));
    let workspace = Workspace::new(Cli::Terraform);
    let (patched, impatient) = (workspace.root().join("patched"), workspace.root().join("terraform"));
    std::fs::write(&patched, program).unwrap();
    // A file that this process has had open for writing may be busy in a child of another test.
    Running::start(workspace.command("install").args([&patched, &impatient])).wait().succeeds();

    workspace.env("VAULT_ADDR", &Vault::shared().address).env("VAULT_TOKEN", ROOT_TOKEN);
    workspace.config(r#"ephemeral "lease_vault_token" "it" {}"#);
    let apply = workspace.consume_with(&[("token", "ephemeral.lease_vault_token.it.token")], |workspace| {
        Running::start(workspace.command(impatient).args(["apply", "-auto-approve"]))
    });
    std::thread::sleep(Duration::from_secs(6));
    assert!(Vault::shared().accepts(&apply.values["token"]));
    apply.finish().succeeds();
}
