//! Valid for the whole run, and honest when it was not.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use http::StatusCode;
use lease::lease::verdict::CALL_WINDOW;
use serde_json::{Value as Json, json};

use super::{CREATE, RESULTS, REVOKE, Scene, approle_with, logs_in, seconds_until};
use crate::fakes::faults::Fault;
use crate::fakes::relay;
use crate::servers::postgres::{ADMIN, Postgres};
use crate::servers::vault::Vault;
use crate::support::{Cli, Signal, Values, Workspace, eventually, on_both_clis, on_either_cli, serve};

on_both_clis!(a_short_lease_outlasts_an_outage_and_ctrl_c);
on_either_cli!(
    a_saved_plan_gets_a_new_credential,
    a_lease_at_its_maximum_life_is_reported,
    a_token_and_its_parent_are_renewed,
);

/// When Vault would end the lease. It fails if the lease has ended.
fn lease_end(values: &Values) -> Json {
    Vault::shared().write("sys/leases/lookup", json!({ "lease_id": values["lease_id"] }))["data"]["expire_time"].take()
}

/// The real postgresql provider waits on a lock, so it is still working after Ctrl-C.
fn a_short_lease_outlasts_an_outage_and_ctrl_c(cli: Cli) {
    let grant = if cli == Cli::Terraform { CREATE } else { REVOKE };
    let scene = Scene::within(Workspace::with_providers(cli, &["postgresql"]), grant, json!({ "default_ttl": "10s" }));
    let (postgres, name) = (Postgres::shared(), format!("made_by_{}", scene.role.name));
    let consumer = format!(
        r#"provider "postgresql" {{
          host     = "127.0.0.1"
          port     = {}
          sslmode  = "disable"
          username = ephemeral.lease_vault_secret.it.data.username
          password = ephemeral.lease_vault_secret.it.data.password
        }}
        resource "postgresql_role" "slow" {{ name = "{name}" }}"#,
        postgres.port
    );
    scene.workspace.config(scene.role.config("") + &consumer);
    let mut blocker = postgres.psql(ADMIN.0, ADMIN.1).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    writeln!(blocker.stdin.as_ref().unwrap(), "BEGIN; CREATE ROLE {name};").unwrap();

    let (mut apply, ()) = scene.consume_after(RESULTS, || scene.log_in_briefly(grant, json!({ "ttl": "12s" })));
    let start = Instant::now();
    let outage = scene.faults.always("", "", Fault::Answer(502, json!("Bad Gateway")));
    eventually("a renewal has met the outage twice", || outage.hits() > 1);
    outage.lift();
    apply.run.until("the CLI renewed", |run| run.output().contains("it: Renew"));
    apply.run.signal_group(Signal::INT);
    let end_at_ctrl_c = lease_end(&apply.values);
    eventually("the lease is renewed after Ctrl-C", || lease_end(&apply.values) != end_at_ctrl_c);
    sleep(Duration::from_secs(14).saturating_sub(start.elapsed()));
    assert!(!apply.run.has_ended() && logs_in(&apply.values), "{}", apply.run.output());

    blocker.wait().unwrap();
    apply.run.wait().says("postgresql_role.slow: Creation complete");
    assert_eq!(scene.role.users(), 0);
}

fn a_saved_plan_gets_a_new_credential(cli: Cli) {
    let scene = Scene::new(cli, CREATE, json!({}));
    let (apply, after_plan) =
        scene.consume_after(RESULTS, || (scene.faults.requests("GET", "/v1/database/creds"), scene.role.users()));
    assert_eq!(after_plan, (1, 0));
    assert!(logs_in(&apply.values));
    apply.finish().succeeds();
}

fn a_lease_at_its_maximum_life_is_reported(cli: Cli) {
    let scene = Scene::new(cli, CREATE, json!({ "default_ttl": "5s", "max_ttl": "6s" }));
    let apply = scene.consume();
    let lease = apply.values["lease_id"].clone();
    eventually("the lease has run out", || scene.role.users() == 0);
    apply.finish().succeeds().says("Warning: A credential expired during the run").says(&lease);
    scene.workspace.lease(&["status"]).succeeds().never_says("expired");
}

fn a_token_and_its_parent_are_renewed(cli: Cli) {
    let scene = Scene::new(cli, CREATE, json!({}));
    scene.workspace.config(r#"ephemeral "lease_vault_token" "it" { ttl = "10s" }"#);
    let token = [("token", "ephemeral.lease_vault_token.it.token")];
    let (apply, ()) = scene.consume_after(&token, || scene.log_in_briefly(CREATE, json!({ "ttl": "11s" })));
    sleep(Duration::from_secs(13));
    assert!(Vault::shared().accepts(&apply.values["token"]));
    apply.finish().succeeds().never_says("Warning");
}

#[test]
fn a_tokens_extension_stays_in_the_ledger_when_its_parents_fails() {
    let scene = Scene::new(Cli::Terraform, CREATE, json!({}));
    // The login's renewal falls due after a quarter of its life.
    let login = scene.log_in(CREATE, "61s");
    let (is_open, refusals) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    let (is_limited, count) = (is_open.clone(), refusals.clone());
    let limit = from_fn(move |request: Request, next: Next| {
        let is_parents = request.uri().path().ends_with("renew-self") && request.headers()["x-vault-token"] == login;
        let is_refused = is_parents && is_limited.load(Ordering::Relaxed);
        count.fetch_add(is_refused.into(), Ordering::Relaxed);
        let refusal = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]);
        async move { if is_refused { refusal.into_response() } else { next.run(request).await } }
    });
    scene.workspace.env("VAULT_ADDR", serve(relay::router(&Vault::shared().address).layer(limit)));
    scene.workspace.config("ephemeral \"lease_vault_token\" \"it\" {\nrenew_every = \"1s\"\n}");
    let apply = scene.workspace.consume(&[("token", "ephemeral.lease_vault_token.it.token")]);
    is_open.store(true, Ordering::Relaxed);
    eventually("the parent's renewal has failed", || refusals.load(Ordering::Relaxed) > 0);
    let earlier = scene.journal().len();
    eventually("it has failed twice more", || refusals.load(Ordering::Relaxed) > 2);
    for line in scene.journal()[earlier..].lines().filter(|line| !line.is_empty()) {
        let leeway = serde_json::from_str::<Json>(line).unwrap()["entry"]["owed"]["leeway_seconds"].as_u64();
        assert!(leeway > Some(CALL_WINDOW.as_secs()), "{line}");
    }
    apply.finish();
}

#[test]
fn expires_at_is_the_earliest_end_above_the_lease() {
    for (grant, token_life, expected) in [(REVOKE, "2h", 3600), (REVOKE, "10m", 600), (CREATE, "2h", 300)] {
        let scene = Scene::new(Cli::Terraform, grant, json!({ "default_ttl": "1h" }));
        scene.log_in(grant, token_life);
        let apply = scene.consume();
        let (expiry, renewal) = (seconds_until(&apply.values["expires_at"]), seconds_until(&apply.values["renew_at"]));
        assert!((expected - 60..=expected).contains(&expiry), "{grant} {token_life}: {expiry}");
        assert!((expiry / 2..=expiry * 2 / 3 + 1).contains(&renewal), "{renewal} of {expiry}");
        apply.finish().succeeds();
    }
}

#[test]
fn renew_every_renews_through_every_transient_fault() {
    let scene = Scene::new(Cli::Terraform, CREATE, json!({}));
    scene.workspace.config(scene.role.config(r#"renew_every = "500ms""#));
    let apply = scene.consume();
    let answers = [412, 429, 500, 503].map(|status| Fault::Answer(status, json!({ "errors": ["not now"] })));
    let faults = answers.into_iter().chain([Fault::RateLimit, Fault::LoseReply]);
    let last = faults.map(|fault| scene.faults.times(1, "PUT", "sys/leases/renew", fault)).collect::<Vec<_>>().pop();
    eventually("it has met every fault", || last.as_ref().unwrap().hits() > 0);
    let renewals = || scene.faults.requests("PUT", "sys/leases/renew");
    let earlier = renewals();
    eventually("it has been renewed twice after the faults", || renewals() > earlier + 2);
    apply.finish().succeeds().never_says("Warning");
}

#[test]
fn a_renewal_that_is_never_answered_leaves_time_for_another() {
    let scene = Scene::new(Cli::Terraform, CREATE, json!({ "default_ttl": "14s" }));
    let apply = scene.consume();
    let lost = scene.faults.times(1, "PUT", "sys/leases/renew", Fault::HoldRequest);
    eventually("a renewal is lost", || lost.hits() > 0);
    let end = lease_end(&apply.values);
    eventually("another renewal has worked", || lease_end(&apply.values) != end);
    assert!(logs_in(&apply.values));
    apply.finish().succeeds().never_says("Warning");
}

#[test]
fn a_refused_renewal_is_reported_by_close() {
    let scene = Scene::new(Cli::Terraform, CREATE, json!({}));
    scene.workspace.config(scene.role.config(r#"renew_every = "500ms""#));
    scene.faults.always("PUT", "sys/leases/renew", Fault::Answer(403, json!({ "errors": ["permission denied"] })));
    let apply = scene.consume();
    eventually("the renewal has been refused", || scene.journal().contains("could not be renewed"));
    apply.finish().succeeds().says("A credential could not be renewed").says("Grant `update` on `sys/leases/renew`");
}

#[test]
fn a_login_that_cannot_be_renewed_is_named() {
    let scene = Scene::new(Cli::Terraform, CREATE, json!({ "default_ttl": "60s" }));
    let login =
        approle_with(&scene.workspace, &[(&scene.role.path, "read")], json!({ "token_ttl": 30, "token_max_ttl": 30 }))
            .1;
    let outcome = scene.workspace.config(scene.role.config(&login)).plan().succeeds();
    outcome.says("will end early").says("The token of the provider's login cannot be renewed beyond");

    scene.workspace.config(scene.role.config(""));
    scene.log_in(CREATE, "1h");
    let brief = json!({ "ttl": "8s", "renewable": false });
    let (apply, ()) = scene.consume_after(RESULTS, || scene.log_in_briefly(CREATE, brief));
    eventually("the lease has ended with the login", || scene.role.users() == 0);
    let outcome = apply.finish().succeeds().says("will end early").says("A credential expired during the run");
    assert_eq!(outcome.count("The token from VAULT_TOKEN cannot be renewed beyond"), 2);
}
