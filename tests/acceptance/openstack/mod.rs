//! Against a real Keystone.

mod application_credential;
mod connection;
mod consumer;
mod lifecycle;
mod logins;
mod reuse;

use serde_json::Value as Json;

use crate::servers::keystone::{Account, Keystone};
use crate::support::ledger::states;
use crate::support::{Cli, Consumer, Workspace};

const TOKEN: &str = "lease_openstack_token";
const CREDENTIAL: &str = "lease_openstack_application_credential";

/// An ephemeral resource named `it`.
fn declare(kind: &str, body: &str) -> String {
    format!("ephemeral {kind:?} \"it\" {{\n{body}\n}}\n")
}

/// It logs in as `account` by default.
fn workspace(cli: Cli, account: &Account, kind: &str, body: &str) -> Workspace {
    let workspace = Workspace::new(cli);
    account.set_up(workspace.config(declare(kind, body)));
    workspace
}

/// Like [`workspace`], with `address` in place of Keystone's own.
fn logging_in_at(address: &str, account: &Account, kind: &str, body: &str) -> Workspace {
    let workspace = workspace(Cli::Terraform, account, kind, body);
    workspace.write(workspace.root().join("clouds.yaml"), account.clouds_yaml().replace(&account.auth_url(), address));
    workspace
}

/// Holds an apply, with the named results of `it`.
#[track_caller]
fn hold(workspace: &Workspace, kind: &str, results: &[&str]) -> Consumer {
    let expressions: Vec<_> = results.iter().map(|name| format!("ephemeral.{kind}.it.{name}")).collect();
    workspace.consume(&results.iter().copied().zip(expressions.iter().map(String::as_str)).collect::<Vec<_>>())
}

fn look_up(token: &str) -> Option<Json> {
    Keystone::shared().look_up(token)
}
