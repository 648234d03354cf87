//! The one rule for "is it gone?", which Close, `status` and `sweep` share.
//!
//! A credential is gone when the service confirmed that, or when it provably ends by itself and that
//! time has passed. In every other case it stays listed.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::credential::{Expiry, Record, Revocability};
use crate::Error;
use crate::origin::Origin;
use crate::schema::rfc3339;

/// How long after a call began the service may still carry it out. A call waits out a rate limit for
/// up to 90 s, and no service that we know works on one for longer than Vault's 90 s.
pub const CALL_WINDOW: Duration = Duration::from_secs(180);
/// How long to keep trying to remove the object that an expired credential left.
const OBJECT_REMOVAL_LIMIT: Duration = Duration::from_hours(7 * 24);

/// A credential that has to be revoked, as the ledger stores it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Owed {
    #[serde(flatten)]
    pub record: Record,
    /// When the credential stops working by itself, at the earliest. None if that is not known.
    pub expires_at: Option<Timestamp>,
    /// How much longer the credential may work, since a service counts its life from when it carried
    /// out the call, and an extension may have worked without our hearing of it.
    pub leeway_seconds: u64,
    /// For a create that had no answer: the time until which the service may still carry it out.
    pub create_ends_by: Option<Timestamp>,
    /// Why the last attempt to revoke the credential failed.
    pub failure: Option<String>,
    /// That failure is a login's refusal which the user has seen, so later runs do not repeat it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_refusal_shown: bool,
    /// When the credential was issued, and by which run. The driver adds both to what it writes.
    pub issued_at: Option<Timestamp>,
    pub origin: Option<Box<Origin>>,
}

/// How an attempt to revoke ended.
#[derive(Clone, Debug)]
pub enum Answer {
    Done,
    NotFound,
    NotAllowed(Error),
    Failed(Error),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Revoked,
    /// The credential's create never took effect, and no longer can.
    NeverMade,
    Expired,
    /// The credential has expired, but the object that it left is still there.
    Clutter,
    /// Everything that can be revoked has been, and the credential works until it expires.
    RunsOut,
    /// The user wants the credential to outlive the run.
    Kept,
    /// The credential may still work, for this reason.
    Alive(Error),
}

impl Verdict {
    /// Whether the ledger has no more reason to list the credential.
    pub fn settles_entry(&self) -> bool {
        matches!(self, Self::Revoked | Self::NeverMade | Self::Expired | Self::Kept)
    }
}

impl Owed {
    /// A credential whose create is about to be sent.
    pub fn intended(record: Record, expires_at: Option<Timestamp>, now: Timestamp) -> Self {
        Self { create_ends_by: Some(now + CALL_WINDOW), ..Self::granted(record, expires_at, CALL_WINDOW) }
    }

    /// A credential that the service granted in a call that `took` this long.
    pub fn granted(record: Record, expires_at: Option<Timestamp>, took: Duration) -> Self {
        let expires_at = expires_at.filter(|_| record.expiry != Expiry::StartsRevocation);
        // Two seconds make up for the rounding of the call's time and of the service's clock.
        let leeway_seconds = if expires_at.is_some() { took.as_secs() + 2 } else { 0 };
        Self { record, expires_at, leeway_seconds, ..Self::default() }
    }

    /// Widens the leeway for an extension that has no answer yet. The service may carry it out late, and
    /// then add `granted` to the credential's life.
    pub fn allow_for_extension(&mut self, granted: Duration, sent_at: Timestamp) {
        let end = (sent_at + CALL_WINDOW).checked_add(granted).unwrap_or(Timestamp::MAX);
        let leeway =
            self.expires_at.and_then(|earliest| u64::try_from(end.duration_since(earliest).as_secs() + 1).ok());
        self.leeway_seconds = self.leeway_seconds.max(leeway.unwrap_or_default());
    }

    /// When the credential has surely stopped working.
    pub fn ends_by(&self) -> Option<Timestamp> {
        self.expires_at?.checked_add(Duration::from_secs(self.leeway_seconds)).ok()
    }

    pub fn has_ended(&self, now: Timestamp) -> bool {
        self.ends_by().is_some_and(|end| end <= now)
    }

    /// Whether the credential has ended, and left nothing that is worth a call.
    pub fn is_over(&self, now: Timestamp) -> bool {
        self.has_ended(if self.record.expiry == Expiry::LeavesObject { now - OBJECT_REMOVAL_LIMIT } else { now })
    }

    /// Judges the answer to an attempt that began at `asked_at`.
    pub fn judge(&self, answer: Answer, asked_at: Timestamp, now: Timestamp) -> Verdict {
        let only_expires = self.record.revocability == Revocability::OnlyExpires;
        let reason = match (answer, self.create_ends_by) {
            (Answer::Done, _) if self.has_ended(asked_at) => return Verdict::Expired,
            (Answer::Done, _) if only_expires => return Verdict::RunsOut,
            (Answer::Done, _) => return Verdict::Revoked,
            (Answer::NotFound, Some(end)) if asked_at < end => create_may_finish(end),
            (Answer::NotFound, _) => return Verdict::NeverMade,
            (Answer::NotAllowed(reason) | Answer::Failed(reason), _) => reason,
        };
        match (self.is_over(now), self.has_ended(now)) {
            (true, _) => Verdict::Expired,
            (false, true) => Verdict::Clutter,
            (false, false) => Verdict::Alive(reason),
        }
    }
}

fn create_may_finish(end: Timestamp) -> Error {
    Error::new("The service does not have it yet, but may still finish creating it")
        .detail(format!("The request had no answer, and the service may be at work on it until {}.", rfc3339(end)))
        .transient()
}
