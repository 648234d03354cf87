//! The kubeconfig loader, compared with `kubectl config view`.

use std::path::PathBuf;

use base64::prelude::*;
use fastrand::Rng;
use lease::Secret;
use lease::services::kubernetes::{Choice, Kubeconfig};
use serde_json::{Value as Json, json};

use crate::support::{Cli, Workspace, tool};

/// Few, so that files often define the same one.
const NAMES: [&str; 3] = ["a", "arn:aws:eks:eu-west-1:1:cluster/b", "c d"];

/// The settings in force as we see them, or why there are none.
fn ours(paths: &[PathBuf], context: Option<&str>) -> lease::Result<Json> {
    let choice = Choice { context: context.map(Into::into), ..Choice::default() };
    let access = Kubeconfig::read(paths)?.access(&choice, true)?;
    let (login, encoded) = (access.login, |text: &str| BASE64_STANDARD.encode(text));
    Ok(json!({
        "server": access.server.map(|server| server.to_string()),
        "certificate-authority-data": access.ca.as_deref().map(encoded),
        "insecure-skip-tls-verify": access.insecure.filter(|insecure| *insecure),
        "tls-server-name": access.tls_server_name,
        "proxy-url": access.proxy.as_ref().map(Secret::expose),
        "namespace": access.namespace,
        "token": login.token.as_ref().map(Secret::expose),
        "client-certificate-data": login.certificate.as_ref().map(|(certificate, _)| encoded(certificate)),
        "client-key-data": login.certificate.as_ref().map(|(_, key)| encoded(key.expose())),
        "as": login.impersonation.first().map(|(_, user)| user),
        "command": login.plugin.as_ref().map(|plugin| &plugin.command),
        "args": login.plugin.as_ref().map(|plugin| &plugin.args).filter(|args| !args.is_empty()),
    }))
}

/// Checks that both refuse the files or both read the same, and returns whether they read them.
#[track_caller]
fn agrees_with_kubectl(workspace: &Workspace, paths: &[PathBuf], context: Option<&str>) -> bool {
    let mut kubectl = workspace.command(tool("kubernetes").join("bin/kubectl"));
    kubectl.args(["config", "view", "--minify", "--flatten", "--output=json"]);
    kubectl
        .args(context.map(|name| format!("--context={name}")))
        .env("KUBECONFIG", std::env::join_paths(paths).unwrap());
    let output = kubectl.output().unwrap();
    let files: Vec<_> = paths.iter().map(std::fs::read_to_string).collect();
    let case = format!("context {context:?} of {files:?}: {}", String::from_utf8_lossy(&output.stderr));
    let ours = ours(paths, context);
    assert_eq!(ours.is_ok(), output.status.success(), "{case} {ours:?}");
    let Ok(Json::Object(ours)) = ours else { return false };
    let view: Json = serde_json::from_slice(&output.stdout).unwrap();
    let user = &view["users"][0]["user"];
    let parts = [&view["clusters"][0]["cluster"], &view["contexts"][0]["context"], user, &user["exec"]];
    for (name, value) in &ours {
        assert_eq!(value, parts.iter().find_map(|part| part.get(name)).unwrap_or(&Json::Null), "`{name}` in {case}");
    }
    true
}

/// A file whose values all have `label` in them, as do the files beside it.
fn random_file(workspace: &Workspace, label: &str, rng: &mut Rng) -> PathBuf {
    for name in ["ca", "certificate", "key"] {
        workspace.write(format!("{label}/pki/{name}"), format!("{name} of {label}"));
    }
    let data = |what| BASE64_STANDARD.encode(format!("{what} in {label}"));
    let mut config =
        json!({ "current-context": rng.choice([json!(""), json!(NAMES[0]), json!(NAMES[1]), Json::Null]) });
    for part in ["cluster", "user", "context"] {
        let mut entries = Vec::new();
        for (index, name) in NAMES.iter().enumerate() {
            let id = format!("{label}-{index}");
            let options = match part {
                "cluster" => vec![
                    json!({ "server": format!("https://{id}.test:6443"), "certificate-authority": "pki/ca", "proxy-url": "" }),
                    json!({ "server": format!("https://{id}.test/k8s/c-1"), "certificate-authority-data": data("ca"), "tls-server-name": id }),
                    json!({ "server": format!("https://{id}.test"), "insecure-skip-tls-verify": rng.bool(), "proxy-url": format!("socks5://{id}.test") }),
                ],
                "user" => vec![
                    json!({ "token": format!("token-of-{id}"), "as": rng.choice([json!(id), Json::Null]) }),
                    json!({ "client-certificate": format!("../{label}/pki/certificate"), "client-key-data": data("key") }),
                    json!({ "client-certificate-data": data("certificate"), "client-key": workspace.dir().join(label).join("pki/key") }),
                    json!({ "exec": { "command": id, "args": rng.choice([json!(["", "007", id]), Json::Null]), "env": null } }),
                    json!({}),
                ],
                _ => vec![
                    json!({ "cluster": rng.choice(NAMES), "user": rng.choice(NAMES), "namespace": rng.choice(["", &id]) }),
                ],
            };
            if rng.u8(..4) > 0 {
                entries.push(json!({ "name": name, part: rng.choice(options) }));
            }
        }
        config[format!("{part}s")] = if entries.is_empty() { Json::Null } else { entries.into() };
    }
    let text = if rng.bool() { format!("{config:#}") } else { yaml_serde::to_string(&config).unwrap() };
    workspace.write(format!("{label}/config"), text)
}

#[test]
fn merges_random_files_as_kubectl_does() {
    let (workspace, mut rng) = (Workspace::new(Cli::Terraform), Rng::with_seed(1));
    let agreements = (0..80).map(|case| {
        let mut paths: Vec<_> = (0..rng.u8(1..=3))
            .map(|file| random_file(&workspace, &format!("case{case}-file{file}"), &mut rng))
            .collect();
        paths.insert(rng.usize(..=paths.len()), workspace.dir().join("absent"));
        agrees_with_kubectl(&workspace, &paths, rng.choice([None, None, Some(NAMES[2])]).unwrap())
    });
    let readable = agreements.filter(|is_read| *is_read).count();
    assert!((30..80).contains(&readable), "{readable} cases are too few, or none is refused");
}

#[test]
fn reads_and_refuses_the_same_spellings_as_kubectl() {
    let workspace = Workspace::new(Cli::Terraform);
    let plain = "current-context: a
contexts:
- {name: a, context: {cluster: a, user: a}}
clusters:
- name: a
  cluster:
    server: https://a.test
    certificate-authority-data: dGhlIENBIG9mIGE=
users:
- name: a
  user:
    token: token-of-a
";
    let readable = [
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        format!("# Exported\n---\n{plain}---\n"),
        format!("{plain}---\ncurrent-context: b\n"),
        format!("{plain}    future-setting: 1\npreferences: {{}}\n"),
        format!("weak: &weak {{as: viewer}}\n{plain}    <<: *weak\n"),
        plain.replace("dGhlIENB", "|\n      dGhlIENB\n      "),
        plain.replace("user: a", "user: ''"),
        plain.replace("user: a", "user: a, namespace: \"🚀 \\U0001F680\""),
    ];
    let refused = [
        String::new(),
        BASE64_STANDARD.encode(plain),
        plain.replace("    server", "\tserver"),
        plain.replace("token-of-a", "123456"),
        plain.replace("dGhl", "not base64 "),
        // JSON's way to escape an emoji, which YAML does not have.
        plain.replace("token-of-a", r#""\ud83d\ude80""#),
        format!("{plain}- {{name: a, user: {{}}}}\n"),
    ];
    for (texts, is_readable) in [(&readable[..], true), (&refused[..], false)] {
        for text in texts {
            assert_eq!(
                agrees_with_kubectl(&workspace, &[workspace.write("config", text)], None),
                is_readable,
                "{text}"
            );
        }
    }
    let after_empty_files =
        ["", "# Nothing yet\n", plain].map(|text| workspace.write(format!("{}.yaml", text.len()), text));
    assert!(agrees_with_kubectl(&workspace, &after_empty_files, None));
}

#[test]
fn refuses_nesting_that_would_keep_the_parser_busy() {
    let workspace = Workspace::new(Cli::Terraform);
    let refusal = ours(&[workspace.write("config", "[".repeat(100_000))], None).unwrap_err();
    assert!(refusal.cause().contains("nested more than 500 deep"), "{refusal}");
}
