//! The ledger, `status` and `sweep`: what one run leaves, another finishes.

mod commands;
mod crashes;
mod ending;
mod files;
mod forget;
mod format;
mod notices;
mod restraint;
mod unrevocable;
mod vault;

use std::fs;
use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value as Json, json};

use crate::atlas::hold_key;
use crate::support::ledger::{entries, folder, journals, states};
use crate::support::{Consumer, Workspace, eventually};

const LEFT_ACTIVE: &str = "An earlier run left credentials active";

#[track_caller]
fn assert_settled(workspace: &Workspace) {
    assert_eq!(journals(workspace), [] as [PathBuf; 0]);
}

/// Moves every time in the ledger back, as if that long had passed.
fn let_pass(workspace: &Workspace, time: SignedDuration) {
    let earlier = |line: &str| {
        let mut line: Json = serde_json::from_str(line).unwrap();
        for field in ["/entry/owed/expires_at", "/entry/owed/create_ends_by"] {
            if let Some(value) = line.pointer_mut(field).filter(|value| value.is_string()) {
                *value = json!(value.as_str().unwrap().parse::<Timestamp>().unwrap() - time);
            }
        }
        format!("{line}\n")
    };
    for journal in journals(workspace) {
        let text = fs::read_to_string(&journal).unwrap();
        fs::write(journal, text.lines().filter(|line| !line.is_empty()).map(earlier).collect::<String>()).unwrap();
    }
}

/// Whether a provider has written that it is shutting down, after which `sweep` waits for it.
fn is_ending(workspace: &Workspace) -> bool {
    journals(workspace).iter().any(|path| fs::read_to_string(path).is_ok_and(|text| text.contains(r#""id":"ending""#)))
}

fn kill_provider(workspace: &Workspace) {
    workspace.kill_providers();
    eventually("the provider is dead", || workspace.provider_pids().is_empty());
}

/// Ends the run with no chance to clean up.
pub fn crash(workspace: &Workspace, consumer: Consumer) {
    kill_provider(workspace);
    consumer.fail();
}

/// Has a crash leave the configuration's Atlas key behind, and returns its id.
#[track_caller]
pub fn leave_key(workspace: &Workspace) -> String {
    let (consumer, id) = hold_key(workspace);
    crash(workspace, consumer);
    id
}
