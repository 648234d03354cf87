//! Random kubeconfigs, used by kubectl and by our client on a server that notes what it is sent.

use base64::prelude::*;
use fastrand::Rng;
use lease::host::Env;
use lease::lease::Service;
use lease::services::kubernetes::Kubernetes;
use serde_json::json;

use crate::fakes::tunnel::Tunnel;
use crate::network::witness::{Authority, SERVER_NAME, Witness, authority};
use crate::support::{Cli, Workspace, block_on, tool};

/// Lines for a cluster, which follow its `server`. Any of them may repeat a key.
fn cluster_lines(rng: &mut Rng, ca: &Authority, proxy: &str) -> Vec<String> {
    let trust = [
        "certificate-authority: ca.pem".into(),
        format!("certificate-authority-data: {}", BASE64_STANDARD.encode(ca.pem())),
        format!("insecure-skip-tls-verify: {}", rng.choice(["true", "yes", "On", "Y", "TRUE"]).unwrap()),
    ];
    let others = [
        format!("insecure-skip-tls-verify: {}", rng.choice(["false", "no", "Off", "n", "~", "yes"]).unwrap()),
        format!("tls-server-name: {SERVER_NAME}"),
        format!("tls-server-name: {}", rng.choice(["''", "127.0.0.1", "other.test"]).unwrap()),
        format!("proxy-url: http://{proxy}"),
        format!("proxy-url: socks5://jo:p@ss@{proxy}"),
        "disable-compression: yes".into(),
    ];
    let mut lines = vec![rng.choice(trust).unwrap()];
    lines.extend((0..rng.u8(..4)).filter_map(|_| rng.choice(&others).cloned()));
    lines
}

/// Lines for a user. No `auth-provider` has a refresh token, so kubectl calls no issuer.
fn user_lines(rng: &mut Rng, issuer: &str) -> Vec<String> {
    let id_token = |end: i64| format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(json!({ "exp": end }).to_string()));
    let oidc = |end| {
        let config = json!({ "idp-issuer-url": issuer, "client-id": "kubectl", "id-token": id_token(end) });
        format!("auth-provider: {{name: oidc, config: {config}}}")
    };
    let logins = [
        "token: first-token".into(),
        "token: !secret second-token".into(),
        "tokenFile: token.txt".into(),
        "<<: *base".into(),
        "<<: [*other, *base]".into(),
        "username: jo\n    password: pass-word".into(),
        "client-certificate: client.pem\n    client-key: client.key".into(),
        "client-certificate: client.pem\n    client-key: client.key".into(),
        "exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: ./plugin, provideClusterInfo: yes}".into(),
        oidc(4_000_000_000),
    ];
    let others = [
        "token: ''".into(),
        "tokenFile: absent.txt".into(),
        "password: pass-word".into(),
        "as: viewer".into(),
        "as: viewer\n    as-uid: '7'\n    as-groups: [a, b]\n    as-user-extra: {acme.test/my-team: [c]}".into(),
        "as-groups: [a]".into(),
        "auth-provider: {name: gcp}".into(),
        oidc(1_000_000_000),
    ];
    let mut lines: Vec<String> = (0..rng.u8(1..=2)).filter_map(|_| rng.choice(&logins).cloned()).collect();
    lines.extend(rng.choice(others).filter(|_| rng.bool()));
    rng.shuffle(&mut lines);
    lines
}

fn write_logins(workspace: &Workspace, ca: &Authority) {
    let key = rcgen::KeyPair::generate().unwrap();
    workspace.write("ca.pem", ca.pem());
    workspace.write("client.pem", rcgen::CertificateParams::default().signed_by(&key, ca).unwrap().pem());
    workspace.write("client.key", key.serialize_pem());
    workspace.write("token.txt", "token-of-file\n");
    let version = "client.authentication.k8s.io/v1beta1";
    let printed = json!({ "apiVersion": version, "kind": "ExecCredential", "status": { "token": "token-of-plugin" } });
    // Another process writes it, or a child that a test forks meanwhile would keep it from being run.
    let script = workspace.write("plugin.txt", format!("#!/bin/sh\necho '{printed}'"));
    assert!(workspace.command("install").arg(script).arg("plugin").status().unwrap().success());
}

#[test]
fn sends_what_kubectl_sends_by_the_same_route() {
    let (workspace, ca, mut rng) = (Workspace::new(Cli::Terraform), authority("CA", |_| ()), Rng::with_seed(1));
    let witness = Witness::under(&ca, "h2");
    let (tunnel, server) = (Tunnel::to(&witness.address), &witness.address);
    write_logins(&workspace, &ca);
    // A client that fails may try again, so only the requests that arrive are compared with their route.
    let observe = || {
        let route = tunnel.take_requests().pop();
        let mut seen = witness.take_requests().pop()?;
        for (name, _) in &mut seen.login {
            *name = percent_encoding::percent_decode_str(name).decode_utf8_lossy().into();
        }
        Some((seen, route))
    };
    let mut sent = 0;
    for _ in 0..80 {
        let text = format!(
            "base: &base {{token: token-of-base, as: base}}
other: &other {{token: token-of-other}}
current-context: absent
current-context: it
contexts: [{{name: it, context: {{cluster: it, user: it}}}}]
clusters:
- name: it
  cluster:
    server: {server}{}
    {}
users:
- name: it
  user:
    {}
",
            rng.choice(["", "/", "/k8s/clusters/c-1"]).unwrap(),
            cluster_lines(&mut rng, &ca, &tunnel.address).join("\n    "),
            user_lines(&mut rng, server).join("\n    "),
        );
        let path = workspace.write("config", &text);

        let mut kubectl = workspace.command(tool("kubernetes").join("bin/kubectl"));
        // kubectl would take localhost:8080 if it found no server.
        let output = kubectl.arg("version").env("KUBECONFIG", &path).env("KUBERNETES_MASTER", server).output().unwrap();
        let theirs = observe();

        let outcome = block_on(async {
            let config = serde_json::from_value(json!({ "config_path": path })).unwrap();
            let client = Kubernetes::connect(config, &Env::default()).await?;
            client.call(http::Method::GET, &["version"], None).await.map(drop)
        });
        assert_eq!(observe(), theirs, "{text}\n{outcome:?}\n{}", String::from_utf8_lossy(&output.stderr));
        sent += usize::from(theirs.is_some());
    }
    assert!((40..75).contains(&sent), "{sent} requests are too few, or too few were refused");
}
