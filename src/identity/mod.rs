//! Logins that several services share.

pub mod jwt;
