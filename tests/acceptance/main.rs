//! Tests through the real CLIs, in one binary so that they share their servers.

mod docs;
mod fakes;
mod servers;
mod support;
mod vault;
