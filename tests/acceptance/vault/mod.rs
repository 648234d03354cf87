//! Against a real Vault and PostgreSQL.

mod agents;
mod bad_input;
mod clouds;
mod connection;
mod early;
mod engines;
mod gate;
mod guide;
mod lifecycle;
mod many;
mod namespaces;
mod outages;
mod own_tokens;
mod renewal;
mod revocation;
mod rights;
mod round_trips;
mod secrets;
mod standbys;
mod stuck;
mod unanswered;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::map_request;
use serde_json::{Value as Json, json};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::fakes::faults::Faults;
use crate::fakes::relay;
use crate::servers::postgres::Postgres;
use crate::servers::vault::{DatabaseRole, Vault};
use crate::support::ledger::journals;
use crate::support::{Cli, Consumer, Values, Workspace, serve, unique};

/// The right that users of the official provider have.
const CREATE: &str = "auth/token/create";
const REVOKE: &str = "sys/leases/revoke";
const IT: &str = "ephemeral.lease_vault_secret.it";
const RESULTS: &[(&str, &str)] = &[
    ("data.username", "ephemeral.lease_vault_secret.it.data.username"),
    ("data.password", "ephemeral.lease_vault_secret.it.data.password"),
    ("lease_id", "ephemeral.lease_vault_secret.it.lease_id"),
    ("expires_at", "ephemeral.lease_vault_secret.it.expires_at"),
    ("renew_at", "ephemeral.lease_vault_secret.it.renew_at"),
];

/// A database role, and a workspace that reads it through a relay with faults.
struct Scene {
    role: DatabaseRole,
    workspace: Workspace,
    faults: Faults,
}

impl Scene {
    fn new(cli: Cli, grant: &str, role: Json) -> Self {
        Self::within(Workspace::new(cli), grant, role)
    }

    fn within(workspace: Workspace, grant: &str, role: Json) -> Self {
        let (address, faults) = relay::with_faults(&Vault::shared().address);
        let scene = Self { role: Vault::shared().database_role(role), workspace, faults };
        scene.workspace.env("VAULT_ADDR", address).config(scene.role.config(""));
        scene.log_in(grant, "1h");
        scene
    }

    fn log_in(&self, grant: &str, ttl: &str) -> String {
        let token = Vault::shared().token(&[(&self.role.path, "read"), (grant, "update")], ttl);
        self.workspace.env("VAULT_TOKEN", &token);
        token
    }

    /// Logs in with a token that is made only when the provider first uses it, so that a CLI which is
    /// slow to start does not use up a short life. `settings` are those of the token.
    fn log_in_briefly(&self, grant: &str, mut settings: Json) {
        const PLACEHOLDER: &str = "the-brief-login";
        let (vault, token) = (Vault::shared(), Arc::new(OnceCell::new()));
        settings["policies"] = json!([vault.policy(&[(&self.role.path, "read"), (grant, "update")])]);
        let swap = map_request(move |mut request: Request| {
            let (token, settings) = (token.clone(), settings.clone());
            async move {
                if let Some(sent) = request.headers_mut().get_mut("x-vault-token").filter(|sent| *sent == PLACEHOLDER) {
                    let create = || spawn_blocking(move || vault.write(CREATE, settings));
                    let made = token.get_or_try_init(create).await.unwrap();
                    *sent = made["auth"]["client_token"].as_str().unwrap().parse().unwrap();
                }
                request
            }
        });
        let address = serve(self.faults.around(relay::router(&vault.address).layer(swap)));
        self.workspace.env("VAULT_ADDR", address).env("VAULT_TOKEN", PLACEHOLDER);
    }

    /// Applies a saved plan, so that what `before` sets up meets only the apply.
    fn consume_after<T>(&self, values: &[(&str, &str)], before: impl FnOnce() -> T) -> (Consumer, T) {
        let mut set_up = None;
        let apply = self.workspace.consume_with(values, |workspace| {
            workspace.run(&["plan", "-out=saved"]).succeeds();
            set_up = Some(before());
            workspace.spawn(&["apply", "saved"])
        });
        (apply, set_up.unwrap())
    }

    /// The only journal in the ledger.
    fn journal_path(&self) -> PathBuf {
        journals(&self.workspace).remove(0)
    }

    fn journal(&self) -> String {
        fs::read_to_string(self.journal_path()).unwrap()
    }

    /// Empty until the provider has written a line.
    fn journal_so_far(&self) -> String {
        journals(&self.workspace).first().and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default()
    }

    fn consume(&self) -> Consumer {
        self.workspace.consume(RESULTS)
    }
}

/// A workspace with a `lease_vault_secret` named `it`, whose login has `read` and `update` on `grants`.
fn reading(path: &str, grants: &[impl AsRef<str>], more: &str) -> Workspace {
    let (vault, workspace) = (Vault::shared(), Workspace::new(Cli::Terraform));
    let grants: Vec<_> = grants.iter().map(|path| (path.as_ref(), "read update")).collect();
    workspace.env("VAULT_ADDR", &vault.address).env("VAULT_TOKEN", vault.token(&grants, "1h"));
    workspace.config(format!("ephemeral \"lease_vault_secret\" \"it\" {{\npath = {path:?}\n{more}\n}}"));
    workspace
}

/// Mounts an engine where no other test has one.
fn mount(engine: &str) -> String {
    let mount = unique(engine);
    Vault::shared().write(&format!("sys/mounts/{mount}"), json!({ "type": engine }));
    mount
}

/// Mounts a CA with the role `web`, which has these settings.
fn pki(mut role: Json) -> String {
    let (vault, mount) = (Vault::shared(), mount("pki"));
    let root = json!({ "common_name": "ca.test", "key_type": "ec", "ttl": "24h" });
    vault.write(&[&mount, "root/generate/internal"].join("/"), root);
    (role["allow_any_name"], role["key_type"], role["ttl"]) = (json!(true), json!("ec"), json!("1h"));
    vault.write(&format!("{mount}/roles/web"), role);
    mount
}

fn stuck_role() -> Json {
    json!({ "revocation_statements": "SELECT 1/0;" })
}

fn logs_in(values: &Values) -> bool {
    Postgres::shared().accepts(&values["data.username"], &values["data.password"])
}

fn seconds_until(time: &str) -> i64 {
    time.parse::<jiff::Timestamp>().unwrap().duration_since(jiff::Timestamp::now()).as_secs()
}

/// An AppRole with these grants at a mount of its own. Returns the mount and the `vault` block.
fn approle(workspace: &Workspace, grants: &[(&str, &str)]) -> (String, String) {
    approle_with(workspace, grants, json!({}))
}

fn approle_with(workspace: &Workspace, grants: &[(&str, &str)], mut settings: Json) -> (String, String) {
    let (vault, mount) = (Vault::shared(), unique("approle-"));
    vault.write(&format!("sys/auth/{mount}"), json!({ "type": "approle" }));
    let role = format!("auth/{mount}/role/it");
    settings["token_policies"] = json!([vault.policy(grants)]);
    settings.as_object_mut().unwrap().entry("token_ttl").or_insert(json!("1h"));
    vault.write(&role, settings);
    let secret_id = vault.write(&format!("{role}/secret-id"), json!({}))["data"]["secret_id"].take();
    workspace.unset("VAULT_TOKEN").env("TF_VAR_secret_id", secret_id.as_str().unwrap());
    workspace.write("variables.tf", "variable \"secret_id\" { ephemeral = true }");
    let role_id = &vault.read(&format!("{role}/role-id"))["role_id"];
    let block =
        format!("vault {{\napprole {{\nmount = \"{mount}\"\nrole_id = {role_id}\nsecret_id = var.secret_id\n}}\n}}\n");
    (mount, block)
}
