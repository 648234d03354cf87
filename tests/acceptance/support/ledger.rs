//! A workspace's ledger, on disk and as `status` shows it.

use std::fs;
use std::path::PathBuf;

use serde_json::Value as Json;

use super::Workspace;

pub fn folder(workspace: &Workspace) -> PathBuf {
    workspace.home().join(".local/state/terraform-provider-lease/ledger")
}

pub fn journals(workspace: &Workspace) -> Vec<PathBuf> {
    fs::read_dir(folder(workspace)).into_iter().flatten().map(|file| file.unwrap().path()).collect()
}

/// The entries of `status --json`, whose exit code has to agree with them.
#[track_caller]
pub fn entries(workspace: &Workspace) -> Vec<Json> {
    let outcome = workspace.lease(&["status", "--json"]);
    let status: Json = serde_json::from_str(&outcome.output).expect(&outcome.output);
    let entries = status["entries"].as_array().unwrap().clone();
    let is_bad =
        |entry: &Json| ["left_behind", "unreadable", "incomplete"].iter().any(|state| entry["state"] == *state);
    outcome.exits_with(entries.iter().any(is_bad).into());
    entries
}

#[track_caller]
pub fn states(workspace: &Workspace) -> Vec<String> {
    entries(workspace).iter().map(|entry| entry["state"].as_str().unwrap().into()).collect()
}
