//! Tests through the real CLIs, in one binary so that they share their servers.
//!
//! They read `/proc`, and their servers are Linux builds. Other systems run `smoke`.

#![cfg(target_os = "linux")]

mod atlas;
mod aws;
mod azure;
mod cli_faults;
mod clock;
mod delivery;
mod docs;
mod exec;
mod fakes;
mod github;
mod gitlab;
mod google;
mod history;
mod http;
mod install;
mod kubernetes;
mod ledger;
mod long_run;
mod network;
mod oauth2;
mod openstack;
mod plugin;
mod proxy;
mod release;
mod rotation;
mod round_trips;
mod run;
mod servers;
mod support;
mod vault;
mod versus;
