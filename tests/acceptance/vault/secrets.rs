//! What `lease_vault_secret` returns for each sort of engine.

use serde_json::{Value as Json, json};

use super::{IT, seconds_until};
use crate::servers::postgres::Postgres;
use crate::servers::vault::{ROOT_TOKEN, Vault};
use crate::support::{Cli, Values, Workspace, http, send, unique};

fn read(path: &str, grants: &[(&str, &str)], more: &str) -> Values {
    let (vault, workspace) = (Vault::shared(), Workspace::new(Cli::Terraform));
    workspace.env("VAULT_ADDR", &vault.address).env("VAULT_TOKEN", vault.token(grants, "1h"));
    workspace.config(format!("ephemeral \"lease_vault_secret\" \"it\" {{\npath = {path:?}\n{more}\n}}"));
    let [data, json, lease, end] = ["data", "data_json", "lease_id", "expires_at"].map(|name| format!("{IT}.{name}"));
    let apply = workspace.consume(&[
        ("data", &format!("jsonencode({data})")),
        ("json", &json),
        ("lease", &lease),
        ("end", &end),
    ]);
    let values = apply.values.clone();
    apply.finish().succeeds().never_says("Warning");
    values
}

fn kv1_path() -> String {
    let mount = unique("kv");
    Vault::shared().write(&format!("sys/mounts/{mount}"), json!({ "type": "kv" }));
    format!("{mount}/app")
}

fn parsed(text: &str) -> Json {
    serde_json::from_str(text).unwrap()
}

#[test]
fn a_kv2_secret_is_unwrapped_and_needs_only_read() {
    let path = format!("secret/data/{}/a b?c#d%2F", unique("app"));
    let escaped = path.replace('%', "%25").replace('?', "%3F").replace('#', "%23");
    let stored =
        json!({ "password": "old", "port": 5432, "tls": true, "hosts": ["a", "b"], "none": null, "empty": "" });
    Vault::shared().write(&escaped, json!({ "data": stored }));
    Vault::shared().write(&escaped, json!({ "data": { "password": "new" } }));

    let first = read(&format!("/{path}"), &[(&path, "read")], "parameters = { version = 1 }");
    assert_eq!(parsed(&first["json"]), stored);
    assert_eq!(
        parsed(&first["data"]),
        json!({ "password": "old", "port": "5432", "tls": "true", "hosts": r#"["a","b"]"#, "none": "null", "empty": "" })
    );
    assert!(!first.contains_key("lease") && !first.contains_key("end"));
    assert_eq!(parsed(&read(&path, &[(&path, "read")], "")["json"]), json!({ "password": "new" }));
}

/// Version 2 of the engine rounds such a number itself.
#[test]
fn a_long_number_keeps_every_digit() {
    let (vault, path) = (Vault::shared(), kv1_path());
    let stored = r#"{"id":123456789012345678901234567890}"#;
    let write = http().post(format!("{}/v1/{path}", vault.address)).header("x-vault-token", ROOT_TOKEN);
    assert_eq!(send(write.body(stored)).0, 204);
    assert_eq!(read(&path, &[(&path, "read")], "")["json"], stored);
}

#[test]
fn a_kv1_secret_that_looks_like_kv2_is_left_as_it_is() {
    let (path, stored) = (kv1_path(), json!({ "data": { "a": "b" }, "metadata": {} }));
    Vault::shared().write(&path, stored.clone());
    let values = read(&path, &[(&path, "read")], "");
    assert_eq!((parsed(&values["json"]), values.get("end")), (stored, None));
}

/// Returns the mount.
fn pki(generate_lease: bool) -> String {
    let (vault, mount) = (Vault::shared(), unique("pki"));
    vault.write(&format!("sys/mounts/{mount}"), json!({ "type": "pki" }));
    vault.write(
        &[&mount, "root/generate/internal"].join("/"),
        json!({ "common_name": "ca.test", "key_type": "ec", "ttl": "24h" }),
    );
    vault.write(
        &format!("{mount}/roles/web"),
        json!({ "allow_any_name": true, "key_type": "ec", "ttl": "1h", "generate_lease": generate_lease }),
    );
    mount
}

#[test]
fn a_secret_with_no_lease_expires_when_its_engine_says() {
    let path = format!("{}/issue/web", pki(false));
    let certificate = read(&path, &[(&path, "update")], r#"parameters = { common_name = "web.test" }"#);
    assert!((3500..=3600).contains(&seconds_until(&certificate["end"])) && !certificate.contains_key("lease"));

    let (vault, name) = (Vault::shared(), unique("static"));
    Postgres::shared().query(&format!("CREATE ROLE {name} LOGIN"));
    let role = json!({ "db_name": vault.database_connection(), "username": name, "rotation_period": "10m" });
    vault.write(&format!("database/static-roles/{name}"), role);
    let path = format!("database/static-creds/{name}");
    assert!((500..=600).contains(&seconds_until(&read(&path, &[(&path, "read")], "")["end"])));
}

#[test]
fn a_path_for_vault_write_takes_parameters_and_its_lease_is_revoked() {
    let (vault, mount) = (Vault::shared(), pki(true));
    let path = format!("{mount}/issue/web");
    for write in ["write = true", ""] {
        let values = read(
            &path,
            &[(&path, "update"), (super::CREATE, "update")],
            &format!("{write}\nparameters = {{ common_name = \"web.test\" }}"),
        );
        let serial = parsed(&values["json"])["serial_number"].as_str().unwrap().to_owned();
        assert!(values["lease"].starts_with(&path));
        assert_ne!(vault.read(&format!("{mount}/cert/{serial}"))["revocation_time"], 0);
    }
}
