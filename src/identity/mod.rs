//! Logins that several services share.

pub mod exec;
pub mod ci_oidc;
pub mod jwt;
pub mod oauth2;
