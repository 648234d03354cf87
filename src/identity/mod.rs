//! Logins that several services share.

pub mod exec;
pub mod jwt;
