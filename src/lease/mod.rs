//! The lease engine: it issues credentials, keeps them valid, and makes sure that they end.
//!
//! [`machine`] takes every decision, and [`Driver`] carries the decisions out.

mod connection;
mod connector;
mod context;
mod credential;
mod driver;
mod dyn_kind;
pub mod history;
mod kind;
pub mod ledger;
mod lineage;
mod logins;
pub mod machine;
pub mod report;
pub mod reuse;
mod schedule;
mod service;
#[cfg(test)]
mod simulation;
pub mod sweep;
mod trail;
mod unrevocable;
pub mod verdict;
mod warnings;

pub use connection::Connection;
pub use connector::Connector;
pub use context::IssueContext;
pub use credential::{
    Credential, Current, Expiry, Fields, Handle, Life, Record, Renewal, Revocability, Revocation, WithLive,
};
pub use driver::{Driver, Lease, Source};
pub use dyn_kind::AnyKind;
pub use kind::{Closing, Issued, Kind, ReuseKey, Reused};
pub use lineage::Lineage;
pub use logins::{OwnLogin, OwnLogins};
pub use service::Service;
pub use unrevocable::Unrevocable;
