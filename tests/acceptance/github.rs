use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use jiff::SignedDuration;
use serde_json::json;

use crate::fakes::faults::Fault;
use crate::fakes::github::{APP_ID, Github, Settings, private_key};
use crate::fakes::relay;
use crate::support::lifecycle::Subject;
use crate::support::session::open_and_close_with;
use crate::support::{Cli, Workspace, eventually, on_either_cli, serve};

on_either_cli!(lifecycle, the_github_provider_outlasts_its_tokens_only_through_the_proxy);

const TOKEN: (&str, &str) = ("token", "ephemeral.lease_github_token.it.token");

fn config(more: &str) -> String {
    format!("ephemeral \"lease_github_token\" \"it\" {{\n{more}\n}}\n")
}

pub fn variables(address: String) -> Vec<(&'static str, String)> {
    vec![
        ("GITHUB_BASE_URL", address + "/"),
        ("GITHUB_APP_ID", APP_ID.to_string()),
        ("GITHUB_APP_PEM_FILE", private_key(false)),
        ("GITHUB_OWNER", "acme".into()),
    ]
}

pub fn start(workspace: &Workspace, settings: Settings) -> Arc<Github> {
    let (fake, address) = Github::start(settings);
    workspace.envs(variables(address));
    workspace.config(config(""));
    fake
}

fn lifecycle(cli: Cli) {
    let (fake, address) = Github::start(Settings::default());
    Subject {
        kind: "lease_github_token",
        config: config(""),
        env: variables(address),
        login_secrets: vec![private_key(false)],
        secret: "token",
        results: &[],
        works: &|values| fake.accepts(&values["token"]),
        alive: Some(&|| fake.alive()),
    }
    .keeps_its_promises(cli);
}

fn the_github_provider_outlasts_its_tokens_only_through_the_proxy(cli: Cli) {
    const LIFE_SECONDS: u64 = 12;
    let consumer = |base_url: &str, token: &str| {
        format!(
            r#"provider "github" {{
              base_url       = {base_url}
              token          = ephemeral.lease_github_token.it.{token}
              write_delay_ms = 1
            }}
            data "github_branch_protection_rules" "by_graphql" {{ repository = "website" }}
            resource "terraform_data" "outlast_the_token" {{
              depends_on = [ephemeral.lease_github_token.it]
              provisioner "local-exec" {{ command = "sleep {LIFE_SECONDS}" }}
            }}
            resource "github_actions_variable" "late" {{
              depends_on    = [terraform_data.outlast_the_token]
              repository    = "website"
              variable_name = "LATE"
              value         = "v"
            }}"#
        )
    };
    let short = Settings { token_life: Some(Duration::from_secs(LIFE_SECONDS)), ..Settings::default() };
    std::thread::scope(|scope| {
        for enterprise in [false, true] {
            let settings = Settings { enterprise, ..short.clone() };
            scope.spawn(move || {
                let workspace = Workspace::with_providers(cli, &["github"]);
                let fake = start(&workspace, settings);
                workspace.config(
                    config("proxy {}") + &consumer(r#""${ephemeral.lease_github_token.it.proxy_url}/""#, "proxy_token"),
                );
                workspace.trace().apply().succeeds().never_says("Warning: A credential");
                let tokens: Vec<_> = fake.tokens.lock().unwrap().keys().cloned().collect();
                assert!(tokens.len() >= 3, "{} tokens", tokens.len());
                assert_eq!((fake.variables.lock().unwrap().len(), fake.alive()), (1, 0));
                workspace.assert_no_leak(&tokens);
            });
        }
        let workspace = Workspace::with_providers(cli, &["github"]);
        start(&workspace, Settings { enterprise: true, ..short.clone() });
        workspace.config(config("") + &consumer("null", "token")).apply().fails().says("Bad credentials");
        workspace.lease(&["status"]).says("A credential expired during the run").says("`proxy_url` and `proxy_token`");
    });
}

#[test]
fn a_token_is_limited_and_an_empty_limit_is_refused() {
    let workspace = Workspace::new(Cli::Terraform);
    let fake = start(&workspace, Settings::default());
    workspace
        .config(config("repositories = []\npermissions = {}"))
        .validate()
        .fails()
        .says("`repositories` must not be empty")
        .says("`permissions` must not be empty");
    workspace
        .config(config("permissions = { contents = null }"))
        .validate()
        .fails()
        .says("at least one entry that is not null");
    workspace.config(config(r#"repositories = ["acme/website"]"#)).validate().fails().says("without the owner");
    workspace.config(config(r#"repositories = ["other"]"#)).plan().fails().says("not accessible").says("Ask only for");
    assert_eq!(fake.tokens.lock().unwrap().len(), 0);

    workspace.write("provider.tf", "provider \"lease\" {\ngithub { installation_id = 11 }\n}");
    workspace
        .config(config(
            "repositories = [\"website\"]\npermissions = { contents = \"read\" }\ngithub { owner = \"solo\" }",
        ))
        .plan()
        .succeeds();
    let made: Vec<_> =
        fake.tokens.lock().unwrap().values().map(|token| (token.installation, token.limits.clone())).collect();
    assert_eq!(made, [(12, json!({ "repositories": ["website"], "permissions": { "contents": "read" } }))]);
    workspace.config(config(r#"github { owner = "nobody/../acme" }"#)).plan().fails().says("that the App is installed");
}

#[test]
fn the_owner_is_the_one_that_the_github_provider_takes() {
    let workspace = Workspace::new(Cli::Terraform);
    let fake = start(&workspace, Settings::default());
    workspace.env("GITHUB_OWNER", "solo").env("GITHUB_ORGANIZATION", "acme").plan().succeeds();
    assert_eq!(fake.tokens.lock().unwrap().values().map(|token| token.installation).collect::<Vec<_>>(), [11]);
}

#[test]
fn an_organization_is_found_where_the_route_for_users_does_not_know_it() {
    let (address, faults) = relay::with_faults(&Github::start(Settings::default()).1);
    faults.always("GET", "/users/", Fault::Answer(404, json!({ "message": "Not Found" })));
    let (results, said) = open_and_close_with(&variables(address), "lease_github_token", json!({}), true);
    assert!(results["token"].is_string(), "{said}");
}

#[test]
fn the_hourly_rate_limit_is_waited_out_only_if_it_ends_soon() {
    let workspace = Workspace::new(Cli::Terraform);
    let fake = start(&workspace, Settings { limited_seconds: 3, ..Settings::default() });
    workspace.plan().succeeds();
    assert_eq!(fake.limited_calls.load(Ordering::SeqCst), 1);
    let fake = start(&workspace, Settings { limited_seconds: 1800, ..Settings::default() });
    workspace.plan().fails().says("Wait until the hourly rate limit is reset");
    assert_eq!(fake.limited_calls.load(Ordering::SeqCst), 1);
}

#[test]
fn a_secondary_rate_limit_that_names_no_time_is_given_a_rest() {
    for status in [403, 429] {
        let workspace = Workspace::new(Cli::Terraform);
        let (address, faults) = relay::with_faults(&Github::start(Settings::default()).1);
        let refusal = json!({ "message": "You have exceeded a secondary rate limit." });
        let limit = faults.always("", "", Fault::Answer(status, refusal));
        let mut plan = workspace.envs(variables(address)).config(config("")).spawn(&["plan"]);
        plan.until("the provider calls", |_| limit.hits() > 0);
        std::thread::sleep(Duration::from_secs(2));
        assert_eq!((limit.hits(), plan.has_ended()), (1, false), "{status}");
        workspace.kill_providers();
    }
}

#[test]
fn a_key_works_in_any_usual_form() {
    let workspace = Workspace::new(Cli::Terraform);
    start(&workspace, Settings { enterprise: true, ..Settings::default() });
    for key in [private_key(true), private_key(false).replace('\n', "\\n"), private_key(false).replace('\n', "\r\n")] {
        workspace.env("GITHUB_APP_PEM_FILE", key).plan().succeeds();
    }
    workspace.env("GITHUB_APP_PEM_FILE", "app.pem").plan().fails().says("not its path");
}

#[test]
fn a_clock_that_is_minutes_off_does_no_harm() {
    for minutes in [-75, -8, 8] {
        let workspace = Workspace::new(Cli::Terraform);
        let fake = start(&workspace, Settings { skew: SignedDuration::from_mins(minutes), ..Settings::default() });
        let apply = workspace.consume(&[("end", "ephemeral.lease_github_token.it.expires_at")]);
        let left = apply.values["end"].parse::<jiff::Timestamp>().unwrap().duration_since(jiff::Timestamp::now());
        assert!((3300..=3600).contains(&left.as_secs()), "{left:#}");
        apply.finish().succeeds();
        assert_eq!(fake.alive(), 0);
    }
}

#[test]
fn a_gateways_error_page_is_not_taken_for_a_wrong_address() {
    let (fake, address) = Github::start(Settings::default());
    let gateway = map_response(async |reply: Response| match reply.status() {
        StatusCode::CREATED => (StatusCode::BAD_GATEWAY, "<h1>Bad Gateway</h1>").into_response(),
        _ => reply,
    });
    let workspace = Workspace::new(Cli::Terraform);
    workspace.envs(variables(serve(relay::router(&address).layer(gateway))));
    workspace.config(config("github { installation_id = 11 }")).plan().fails().says("may still be active");
    assert_eq!(fake.alive(), 1);
}

#[test]
fn a_token_that_never_arrived_or_was_lost_in_a_crash_is_reported_until_it_expires() {
    let (workspace, (fake, address)) = (Workspace::new(Cli::Terraform), Github::start(Settings::default()));
    let (address, faults) = relay::with_faults(&address);
    workspace.envs(variables(address)).config(config(""));
    faults.times(1, "POST", "access_tokens", Fault::Answer(502, json!({ "message": "Server Error" })));
    workspace.plan().fails().says("502").says("may still be active").never_says("is still active");
    workspace.lease(&["sweep"]).exits_with(1).says("Left: A token of GitHub App").says("It expires by");

    let consumer = workspace.consume(&[TOKEN]);
    workspace.kill_providers();
    consumer.fail();
    workspace.plan().succeeds().says("An earlier run left credentials active");
    assert_eq!(workspace.lease(&["status"]).fails().count("installation 11"), 2);
    assert_eq!(fake.alive(), 1);
}

#[test]
fn a_token_is_handed_out_and_revoked_only_once_it_works() {
    let workspace = Workspace::new(Cli::Terraform);
    let fake = start(&workspace, Settings { replication: Duration::from_secs(2), ..Settings::default() });
    let apply = workspace.consume(&[TOKEN]);
    assert!(fake.accepts(&apply.values["token"]));
    apply.finish().succeeds();
    assert_eq!(fake.alive(), 0);
}

#[test]
fn a_reissued_token_that_never_arrived_is_reported_by_close() {
    let workspace = Workspace::new(Cli::Terraform);
    let (address, faults) = relay::with_faults(&Github::start(Settings::default()).1);
    workspace.envs(variables(address)).config(config("write_token_file = true\nrenew_every = \"300ms\""));
    let apply = workspace.consume(&[TOKEN]);
    let lost = faults.times(1, "POST", "access_tokens", Fault::LoseReply);
    eventually("a reply is lost", || lost.hits() > 0);
    let earlier = faults.requests("POST", "access_tokens");
    eventually("it has tried again", || faults.requests("POST", "access_tokens") > earlier);
    apply.finish().succeeds().says("Warning: A credential may still be active");
}

#[test]
fn a_reissue_that_ends_after_close_and_cannot_be_revoked_is_reported() {
    let (workspace, (fake, address)) = (Workspace::new(Cli::Terraform), Github::start(Settings::default()));
    let (address, faults) = relay::with_faults(&address);
    workspace.envs(variables(address)).config(config("write_token_file = true\nrenew_every = \"300ms\""));
    let mut apply = workspace.consume(&[TOKEN]);
    let held = faults.times(1, "POST", "access_tokens", Fault::HoldReply);
    eventually("a reissue is under way", || held.hits() > 0);
    apply.release("0");
    apply.run.until("Close has revoked the others", |_| !fake.accepts(&apply.values["token"]) && fake.alive() == 1);
    faults.always("DELETE", "installation/token", Fault::Answer(403, json!({ "message": "Forbidden" })));
    held.lift();
    apply.run.wait().fails().says("A credential is still active").says("installation 11");
}
