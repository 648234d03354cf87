//! The `kubernetes` block and `lease_kubernetes_token`, against a real API server.

mod certificates;
mod connection;
pub mod long_apply;
pub mod team;
mod token;
