//! What the machine is told, and what it asks for. Handles, secrets and replies only pass through it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{DrainLimits, Patience};
use crate::lease::credential::{Credential, Current, IssuedCredential, Life, Record};
use crate::lease::verdict::{Answer, Owed, Verdict};
use crate::schema::{Diagnostic, Value};
use crate::{Error, Result};

pub type LeaseId = u64;
/// The way back to a caller who waits. A lease that is ending drops the reply to `Intend` or `Wanted`.
pub type Reply<T> = tokio::sync::oneshot::Sender<T>;

/// A lease has one credential for each time that it is issued. The first has the serial 0.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct CredentialId {
    pub lease: LeaseId,
    pub serial: u32,
}

#[cfg_attr(test, derive(Debug))]
pub enum Event {
    Open(LeaseId, Terms, Reply<Result<(Value, Life)>>),
    Progress(CredentialId, Progress),
    /// The lease could not be handed over after all, so it is not kept.
    Reject(LeaseId),
    /// A client has taken its own token back.
    Disown(LeaseId),
    Wanted(LeaseId, Reply<Result<Current>>),
    Release(LeaseId, Patience, Reply<Vec<Diagnostic>>),
    /// The run is over for every lease in this role.
    Drain(Role, DrainLimits, Reply<()>),
    /// Time has passed.
    Wake,
}

/// News of the call that is under way for a credential. The times are expiries.
#[cfg_attr(test, derive(Debug))]
pub enum Progress {
    /// The kind is about to send a create, and waits for the permit.
    Intend(Arc<dyn Credential>, Option<Timestamp>, Reply<()>),
    /// The create has worked, and the kind has more steps to take.
    Created(Arc<dyn Credential>, Option<Timestamp>),
    Issued(Result<IssuedCredential>),
    Extended(Result<Life>),
    /// The service has agreed to revoke the credential in the background.
    Accepted,
    /// An attempt to revoke the credential has ended.
    Answered(Answer),
}

/// A credential has one call at a time. A new call abandons the one before, and so does `Forget`.
#[cfg_attr(test, derive(Debug))]
pub enum Action {
    /// Writes the credential's entry in the ledger, or settles it.
    List(CredentialId, Option<Owed>),
    Note(CredentialId, Milestone, Owed),
    /// The flag says whether the credential is meant to outlive the run.
    Issue(CredentialId, bool),
    Permit(CredentialId, Reply<()>),
    /// Extends the credential, and gives up after the time limit.
    Extend(CredentialId, Arc<dyn Credential>, Duration),
    Revoke(CredentialId, Arc<dyn Credential>),
    Forget(CredentialId),
    Opened(LeaseId, Reply<Result<(Value, Life)>>, Result<(Value, Life)>),
    /// Says when the next renewal is due.
    Scheduled(LeaseId, Option<Timestamp>),
    Supply(LeaseId, Reply<Result<Current>>, Result<Current>),
    /// Sets or withdraws the warning about the life of the lease's current credential.
    Warn(LeaseId, Option<Trouble>, Record),
    /// Stops the lease's delivery.
    Withdraw(LeaseId),
    Ended(LeaseId),
    Released(LeaseId, Reply<Vec<Diagnostic>>, Vec<Unrevoked>),
    Drained(Reply<()>),
}

#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub role: Role,
    /// The leases whose results this one was configured with. They end after it.
    pub parents: Vec<LeaseId>,
    pub renew_every: Option<Duration>,
    pub keep: Keep,
}

/// Whether the user wants a lease's credentials to outlive the run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Keep {
    #[default]
    No,
    /// A credential that nobody received is revoked all the same.
    IfHandedOver,
    /// The credential is stored for later runs.
    Always,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Lease,
    /// A client's own token, which the revocations of leases need.
    Login,
}

/// What a lease warns of, about the life of its credential.
#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    /// The service refused to extend the credential, which expires at this time.
    NotRenewed(Error, Option<Timestamp>),
    /// The credential expired, after this failure to extend it or at the service's maximum.
    Expired(Timestamp, Option<Error>),
    /// The credential expired, and no consumer was set up to fetch a newer one.
    NotDelivered(Timestamp),
}

/// What the log and the history say of a credential.
#[derive(Debug)]
pub enum Milestone {
    Issued,
    Reused,
    Renewed,
    Finished(Verdict),
}

/// A credential that is not known to be gone.
#[derive(Debug)]
pub struct Unrevoked {
    pub id: CredentialId,
    pub owed: Owed,
    pub obstacle: Obstacle,
}

#[derive(Debug)]
pub enum Obstacle {
    Failed(Error),
    NotAllowed(Error),
    /// Nothing has failed, and the revocation goes on.
    UnderWay,
}
