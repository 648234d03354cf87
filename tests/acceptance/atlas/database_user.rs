use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{hold_user, user};
use crate::fakes::atlas::{Atlas, Cluster, refusal};
use crate::fakes::faults::Fault;
use crate::support::ledger::entries;
use crate::support::{Cli, Signal, eventually, on_either_cli};

on_either_cli!(
    renewal_moves_the_date_by_the_servers_clock,
    opening_waits_for_every_running_cluster,
    a_user_that_is_not_applied_in_time_is_deleted,
    lost_access_is_not_taken_for_a_deleted_user,
);

fn busy(name: &'static str) -> Cluster {
    Cluster { name, is_busy: true, ..Cluster::default() }
}

fn renewal_moves_the_date_by_the_servers_clock(cli: Cli) {
    let (atlas, lead) = (Atlas::start(), SignedDuration::from_hours(-3));
    atlas.org().clock_lead = lead;
    atlas.org().clusters.push(busy("unrelated"));
    let more = r#"ttl = "7d"
      renew_every = "1s"
      clusters    = ["main"]
      roles {
        role_name       = "read"
        database_name   = "logs"
        collection_name = "a/b \"c\""
      }"#;
    let workspace = atlas.workspace(cli, user(more));
    let consumer = hold_user(&workspace);
    let date = || atlas.org().users[0].delete_after_date.unwrap();
    let (first, promised) = (date(), consumer.values["expires_at"].parse::<Timestamp>().unwrap() + lead);
    assert!(promised <= first && first < promised + SignedDuration::from_mins(2), "{promised} for {first}");
    eventually("the date has moved", || date() > first);

    let user = json!(atlas.org().users[0]);
    assert_eq!(user["roles"][1], json!({ "roleName": "read", "databaseName": "logs", "collectionName": "a/b \"c\"" }));
    assert_eq!(user["scopes"], json!([{ "name": "main", "type": "CLUSTER" }]));
    assert!(atlas.org().admits("main", &consumer.values["username"], &consumer.values["password"]));
    consumer.finish().succeeds().never_says("Warning");
}

fn opening_waits_for_every_running_cluster(cli: Cli) {
    let atlas = Atlas::start();
    atlas
        .org()
        .clusters
        .extend([Cluster { is_flex: true, ..busy("flex") }, Cluster { is_paused: true, ..busy("paused") }]);
    let workspace = atlas.workspace(cli, user(r#"ttl = "24s""#));
    let mut run = workspace.spawn(&["plan"]);
    run.until("the user was created", |_| !atlas.alive().is_empty());
    let first = atlas.org().users[0].delete_after_date.unwrap();
    run.until("it was renewed during the wait", |_| atlas.org().users[0].delete_after_date.unwrap() > first);
    assert!(!run.output().contains("complete"), "{}", run.output());
    atlas.org().clusters[1].is_busy = false;
    run.wait().succeeds().never_says("Warning");
    atlas.assert_nothing_is_alive();
}

fn a_user_that_is_not_applied_in_time_is_deleted(cli: Cli) {
    let atlas = Atlas::start();
    atlas.org().clusters = vec![busy("slow")];
    let workspace = atlas.workspace(cli, user(r#"wait_timeout = "1s""#));
    workspace
        .plan()
        .fails()
        .says("did not apply the database user in time")
        .says("applied: slow.")
        .says("`wait_timeout`");
    assert_eq!(atlas.org().created.len(), 1);
    atlas.assert_nothing_is_alive();
}

fn lost_access_is_not_taken_for_a_deleted_user(cli: Cli) {
    let atlas = Atlas::start();
    let workspace = atlas.workspace(cli, user(""));
    for (status, code) in [(404, "RESOURCE_NOT_FOUND"), (401, "NOT_IN_GROUP")] {
        let rule = atlas.faults.always("DELETE", "databaseUsers", refusal(status, code));
        let outcome = workspace.plan().fails().says(code).says("It expires at");
        outcome.says(&format!("atlas dbusers delete {}", atlas.alive().last().unwrap()));
        rule.lift();
    }
}

#[test]
fn a_user_that_went_by_itself_or_with_its_project_closes_quietly() {
    let atlas = Atlas::start();
    let workspace = atlas.workspace(Cli::Terraform, user(""));
    for project_is_deleted in [false, true] {
        let consumer = hold_user(&workspace);
        atlas.org().users.clear();
        atlas.org().project_is_deleted = project_is_deleted;
        consumer.finish().succeeds().never_says("Warning");
    }
}

#[test]
fn a_run_that_is_killed_during_the_wait_deletes_the_user() {
    let atlas = Atlas::start();
    atlas.org().clusters[0].is_busy = true;
    let workspace = atlas.workspace(Cli::Terraform, user(""));
    let mut run = workspace.spawn(&["plan"]);
    run.until("the cluster was polled", |_| atlas.faults.requests("GET", "/status") > 0);
    assert_eq!(atlas.alive().len(), 1);
    run.signal_group(Signal::KILL);
    eventually("the user is gone", || atlas.alive().is_empty() && workspace.provider_pids().is_empty());
}

#[test]
fn a_renewal_during_the_wait_is_listed_before_its_answer_and_outlasts_the_wait() {
    let atlas = Atlas::start();
    atlas.org().clusters[0].is_busy = true;
    let slow = atlas.faults.times(1, "PATCH", "", Fault::HoldReply);
    let workspace = atlas.workspace(Cli::Terraform, user(r#"ttl = "24s""#));
    let mut run = workspace.spawn(&["plan"]);
    run.until("the user is being renewed", |_| slow.hits() > 0);
    let polls = atlas.faults.requests("GET", "/status");
    atlas.org().clusters[0].is_busy = false;
    run.until("the cluster was polled", |_| atlas.faults.requests("GET", "/status") > polls);
    let entry = entries(&workspace).remove(0);
    let listed: Timestamp = entry["expires_at"].as_str().unwrap().parse().unwrap();
    assert!(listed >= atlas.org().users[0].delete_after_date.unwrap(), "{entry}");
    slow.lift();
    run.wait().succeeds();
    atlas.assert_nothing_is_alive();
}

#[test]
fn a_misspelt_cluster_is_an_error_that_leaves_no_user() {
    let atlas = Atlas::start();
    let outcome = atlas.workspace(Cli::Terraform, user(r#"clusters = ["Main"]"#)).plan().fails();
    outcome.says("The project has no such cluster").says(r#"["main"]"#);
    atlas.assert_nothing_is_alive();
}

#[test]
fn users_share_the_list_of_clusters_and_the_polls() {
    let atlas = Atlas::start();
    atlas.org().clusters[0].is_busy = true;
    let workspace = atlas.workspace(Cli::Terraform, user("count = 10"));
    let mut run = workspace.spawn(&["plan"]);
    run.until("all were created", |_| atlas.alive().len() == 10);
    let polls = || atlas.faults.requests("GET", "/status");
    let (start, before) = (Instant::now(), polls());
    run.until("they have polled for a while", |_| polls() >= before + 8);
    assert!(start.elapsed() > Duration::from_millis(1500), "8 polls took only {:?}", start.elapsed());
    atlas.org().clusters[0].is_busy = false;
    run.wait().succeeds();
    assert!(atlas.faults.requests("GET", "flexClusters") <= 2);
}

#[test]
fn a_status_from_before_a_user_was_made_does_not_count_for_it() {
    let atlas = Atlas::start();
    let second = user("depends_on = [ephemeral.lease_atlas_database_user.first]");
    let workspace = atlas.workspace(Cli::Terraform, user("").replace(r#""it""#, r#""first""#) + &second);
    let consumer = hold_user(&workspace);
    assert!(atlas.org().admits("main", &consumer.values["username"], &consumer.values["password"]));
    consumer.finish().succeeds();
}

#[test]
fn a_later_user_does_not_hold_up_those_that_were_applied() {
    const EARLY: usize = 9;
    let atlas = Atlas::start();
    atlas.org().clusters[0].is_busy = true;
    let named = |name: &str, more: &str| user(more).replace(r#""it""#, &format!("{name:?}"));
    let later = named("later", "depends_on = [ephemeral.lease_atlas_database_user.first]");
    let others = user(&format!("count = {}", EARLY - 1));
    let workspace = atlas.workspace(Cli::Terraform, named("first", "") + &others + &later);
    let mut run = workspace.spawn(&["plan"]);
    run.until("their pauses have grown", |_| {
        atlas.alive().len() == EARLY && atlas.faults.requests("GET", "/status") >= 10
    });

    let create = atlas.faults.times(1, "POST", "databaseUsers", Fault::HoldRequest);
    atlas.org().clusters[0].is_busy = false;
    run.until("the later one is asked for", |_| create.hits() == 1);
    atlas.org().clusters[0].is_busy = true;
    create.lift();
    eventually("the early ones are open", || run.output().matches("Opening complete").count() == EARLY);
    atlas.org().clusters[0].is_busy = false;
    run.wait().succeeds();
}
