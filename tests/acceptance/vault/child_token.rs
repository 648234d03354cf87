//! The child token that is made while the login's rights are still being asked.

use std::fs;

use http::Method;
use serde_json::json;

use super::{CREATE, REVOKE, Scene};
use crate::fakes::faults::Fault;
use crate::servers::vault::{ROOT_TOKEN, Vault};
use crate::support::{Cli, Running, Signal, eventually, unique};

/// The calls that are sent beside the token's create.
const QUESTIONS: [&str; 3] = ["sys/capabilities-self", "auth/token/lookup-self", "sys/internal/ui/mounts"];

/// Returns the token's accessor once the ledger has it.
fn while_unanswered(question: &str) -> (Scene, Running, String) {
    let scene = Scene::new(Cli::Terraform, CREATE, json!({}));
    scene.faults.always("", question, Fault::HoldReply);
    let (mut plan, mut accessor) = (scene.workspace.spawn(&["plan"]), None);
    plan.until("the ledger has the token", |_| {
        let text = scene.find_journal().and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
        accessor = text.split(r#""accessor":""#).nth(1).and_then(|rest| Some(rest.split_once('"')?.0.to_owned()));
        accessor.is_some()
    });
    (scene, plan, accessor.unwrap())
}

fn is_alive(accessor: &str) -> bool {
    let body = json!({ "accessor": accessor });
    Vault::shared().call(ROOT_TOKEN, Method::POST, "auth/token/lookup-accessor", body).0 == 200
}

#[test]
fn a_killed_provider_leaves_it_for_sweep() {
    for question in QUESTIONS {
        let (scene, plan, accessor) = while_unanswered(question);
        scene.workspace.kill_providers();
        plan.wait();
        assert!(is_alive(&accessor), "{question}");
        scene.workspace.lease(&["status"]).fails().says("The provider's own Vault token").says(&accessor);
        let sweeper = Vault::shared().token(&[("auth/token/revoke-accessor", "update")], "1h");
        scene.workspace.env("VAULT_TOKEN", sweeper).lease(&["sweep"]).succeeds().says("Revoked");
        assert!(!is_alive(&accessor), "{question}");
    }
}

#[test]
fn it_is_revoked_when_the_cli_is_killed() {
    for question in QUESTIONS {
        let (scene, plan, accessor) = while_unanswered(question);
        plan.signal(Signal::KILL);
        plan.wait();
        eventually("the provider has ended", || scene.workspace.provider_pids().is_empty());
        assert!(!is_alive(&accessor), "{question}");
        scene.workspace.lease(&["status"]).succeeds();
    }
}

#[test]
fn a_refused_read_leaves_nothing_listed_although_the_token_was_of_no_use() {
    let (vault, scene) = (Vault::shared(), Scene::new(Cli::Terraform, CREATE, json!({})));
    // This login may create the token, but could not check that a lease had gone with it.
    let grants = [(CREATE, "update"), (REVOKE, "update"), ("sys/leases/lookup", "deny"), ("database/*", "read")];
    let missing = format!("database/creds/{}", unique("missing"));
    scene.workspace.config(scene.role.config("").replace(&scene.role.path, &missing));
    scene
        .workspace
        .env("VAULT_TOKEN", vault.token(&grants, "1h"))
        .plan()
        .fails()
        .says("unknown role")
        .never_says("Warning");
    assert_eq!([CREATE, "revoke-self"].map(|path| scene.faults.requests("", path)), [1, 1]);
    scene.workspace.lease(&["status"]).succeeds();
}
