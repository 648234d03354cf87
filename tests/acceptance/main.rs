//! Tests through the real CLIs, in one binary so that they share their servers.

mod docs;
mod exec;
mod fakes;
mod kubernetes;
mod servers;
mod support;
mod vault;
