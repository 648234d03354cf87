//! What a kind learns from the engine while it issues a credential, and what it tells the engine.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::credential::Credential;
use super::machine::{Progress, run_has_ended};
use super::warnings::Warnings;
use crate::origin::Origin;
use crate::{Error, Result};

/// The part of an [`IssueContext`] that is the same for every kind.
pub struct PendingIssue {
    pub name: String,
    pub is_kept: bool,
    pub origin: Arc<Origin>,
    pub warnings: Arc<Warnings>,
    pub report: Box<dyn Fn(Progress) + Send + Sync>,
}

/// `H` is the kind's handle.
pub struct IssueContext<H> {
    pub(super) pending: Arc<PendingIssue>,
    pub(super) join_to_client: JoinToClient<H>,
}

type JoinToClient<H> = Box<dyn Fn(&H) -> Arc<dyn Credential> + Send + Sync>;

impl<H> IssueContext<H> {
    /// A name that no other credential has: `lease-` and 16 hex digits.
    pub fn unique_name(&self) -> &str {
        &self.pending.name
    }

    /// Whether the user asked for the credential to outlive the run.
    pub fn is_kept(&self) -> bool {
        self.pending.is_kept
    }

    /// Who is running. Put it in any field that the service's audit log shows.
    pub fn origin(&self) -> &Origin {
        &self.pending.origin
    }

    /// Call this just before a create, with a handle that lets `revoke` find the credential by name.
    /// The credential is revoked if the create's outcome is uncertain, or this process is killed.
    ///
    /// It fails once the run is ending, and the create must then not be sent.
    pub async fn intend(&self, handle: &H, expires_at: Option<Timestamp>) -> Result<()> {
        let (reply, permit) = oneshot::channel();
        (self.pending.report)(Progress::Intend((self.join_to_client)(handle), expires_at, reply));
        permit.await.map_err(|_| run_has_ended())
    }

    /// Call this after a create that more steps follow. The credential is revoked if one of those
    /// steps fails, and they are cancelled if the run ends.
    pub fn created(&self, handle: &H, expires_at: Option<Timestamp>) {
        (self.pending.report)(Progress::Created((self.join_to_client)(handle), expires_at));
    }

    pub fn warn(&self, warning: Error) {
        self.pending.warnings.add_once(warning);
    }
}
