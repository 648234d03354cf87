//! The ledger has each token that the provider gets for itself, as soon as it arrives and for as long as it lives.

use std::thread::sleep;
use std::time::Duration;

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value as Json, json};

use super::{CREATE, RESULTS, REVOKE, Scene, approle_with};
use crate::fakes::faults::Fault;
use crate::servers::vault::{ROOT_TOKEN, Vault};
use crate::support::ledger::entries;
use crate::support::{Cli, Running, Signal, eventually, unique};

/// The calls that are sent beside the create of the first child token.
const QUESTIONS: [&str; 3] = ["sys/capabilities-self", "auth/token/lookup-self", "sys/internal/ui/mounts"];
/// The call that cuts a login down to five minutes.
const SHORTEN: &str = "auth/token/renew-self";

/// The provider logs in itself, and may not make a child token. Also returns the login's path.
fn with_approle(ttl: &str) -> (Scene, String) {
    let scene = Scene::new(Cli::Terraform, CREATE, json!({}));
    let (mount, login) = approle_with(&scene.workspace, &[(&scene.role.path, "read")], json!({ "token_ttl": ttl }));
    scene.workspace.config(scene.role.config(&login));
    (scene, format!("auth/{mount}/login"))
}

/// A plan for each call that may be unanswered after a token has arrived, and that token's accessor.
fn plans_that_wait() -> impl Iterator<Item = (Scene, Running, String)> {
    let with_child = QUESTIONS.into_iter().map(|call| (Scene::new(Cli::Terraform, CREATE, json!({})), call));
    with_child.chain([(with_approle("1h").0, SHORTEN)]).map(|(scene, call)| {
        scene.faults.always("", call, Fault::HoldReply);
        let (mut plan, mut accessor) = (scene.workspace.spawn(&["plan"]), None);
        plan.until(&format!("the ledger has the token while {call} is unanswered"), |_| {
            let text = scene.journal_so_far();
            accessor = text.split(r#""accessor":""#).nth(1).and_then(|rest| Some(rest.split_once('"')?.0.to_owned()));
            accessor.is_some()
        });
        (scene, plan, accessor.unwrap())
    })
}

fn is_alive(accessor: &str) -> bool {
    let body = json!({ "accessor": accessor });
    Vault::shared().call(ROOT_TOKEN, Method::POST, "auth/token/lookup-accessor", body).0 == 200
}

#[test]
fn a_killed_provider_leaves_them_for_sweep() {
    for (scene, plan, accessor) in plans_that_wait() {
        scene.workspace.kill_providers();
        plan.wait();
        assert!(is_alive(&accessor));
        scene.workspace.lease(&["status"]).fails().says("The provider's own Vault token").says(&accessor);
        let sweeper = Vault::shared().token(&[("auth/token/revoke-accessor", "update")], "1h");
        scene.workspace.env("VAULT_TOKEN", sweeper).lease(&["sweep"]).succeeds().says("Revoked");
        assert!(!is_alive(&accessor));
    }
}

#[test]
fn they_are_revoked_when_the_cli_is_killed() {
    for (scene, plan, accessor) in plans_that_wait() {
        plan.signal(Signal::KILL);
        plan.wait();
        eventually("the provider has ended", || scene.workspace.provider_pids().is_empty());
        assert!(!is_alive(&accessor));
        scene.workspace.lease(&["status"]).succeeds();
    }
}

#[test]
fn a_refused_read_leaves_nothing_listed_although_the_child_token_was_of_no_use() {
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

/// What `status` says of the provider's own tokens.
fn listed(scene: &Scene) -> Vec<Json> {
    let is_own = |entry: &Json| entry["description"].as_str().unwrap().contains("own Vault token");
    entries(&scene.workspace).into_iter().filter(is_own).collect()
}

fn time(text: &Json) -> Timestamp {
    text.as_str().unwrap().parse().unwrap()
}

#[test]
fn a_child_token_that_cannot_be_revoked_is_listed_once() {
    let scene = Scene::new(Cli::Terraform, CREATE, json!({}));
    for call in [QUESTIONS[0], "revoke-self"] {
        scene.faults.always("", call, Fault::Answer(404, json!({ "errors": ["not this one"] })));
    }
    scene.workspace.plan().fails();
    assert_eq!(listed(&scene).len(), 1);
}

#[test]
fn a_login_is_listed_with_its_shortened_life() {
    let (scene, _) = with_approle("1h");
    let apply = scene.consume();
    assert!(time(&listed(&scene)[0]["expires_at"]) <= Timestamp::now() + SignedDuration::from_mins(5));
    apply.finish().succeeds();
}

#[test]
fn a_login_is_listed_with_the_life_that_a_lease_has_renewed_it_to() {
    let (scene, _) = with_approle("50s");
    let (apply, ()) = scene.consume_after(RESULTS, || {
        let slow = scene.faults.times(1, "GET", &scene.role.path, Fault::HoldReply);
        std::thread::spawn(move || {
            eventually("the secret is being read", || slow.hits() > 0);
            sleep(Duration::from_secs(4));
            slow.lift();
        });
    });
    let login = &listed(&scene)[0];
    let found = Vault::shared().write("auth/token/lookup-accessor", json!({ "accessor": login["id"] }));
    let unlisted = time(&found["data"]["expire_time"]).duration_since(time(&login["expires_at"]));
    assert!(unlisted < SignedDuration::from_secs(4), "{unlisted:#}");
    apply.finish().succeeds();
}

#[test]
fn a_login_that_vault_refuses_to_shorten_is_used_as_it_is() {
    let (scene, login) = with_approle("1h");
    scene.faults.always("", SHORTEN, Fault::Answer(500, json!({ "errors": ["policies have changed, not renewing"] })));
    scene.workspace.plan().succeeds();
    assert_eq!((scene.role.users(), Vault::shared().leases(&login)), (0, 0));
}

#[test]
fn a_login_that_may_have_been_shortened_unnoticed_is_revoked_and_not_used() {
    let (scene, login) = with_approle("1h");
    scene.faults.always("", SHORTEN, Fault::LoseReply);
    scene.workspace.plan().fails().says("Could not");
    assert_eq!((scene.faults.requests("GET", &scene.role.path), Vault::shared().leases(&login)), (0, 0));
    scene.workspace.lease(&["status"]).succeeds();
}
