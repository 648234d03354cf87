use std::sync::Arc;

use jiff::Timestamp;

use super::erased::Credential;
use super::ledger::{Entry, Owed};
use super::{Connection, Life};
use crate::Error;
use crate::schema::rfc3339;

/// A credential that this process answers for, and its entry in the ledger.
#[derive(Clone)]
pub struct Held {
    pub name: String,
    pub connection: Arc<Connection>,
    pub credential: Arc<dyn Credential>,
    pub expires_at: Option<Timestamp>,
}

impl Held {
    /// Writes its entry, with the reason why revoking it failed if it has.
    pub fn record(&self, failure: Option<&Error>) {
        if !self.credential.is_revocable() {
            return self.forget();
        }
        let owed = Owed {
            kind: self.credential.kind().into(),
            credential: self.credential.describe(),
            removal: self.credential.removal(),
            expires_at: self.expires_at.filter(|_| !failure.is_some_and(|failure| self.outlives_expiry(failure))),
            outlasts_expiry: self.credential.outlasts_expiry(),
            needs_secret: self.credential.needs_secret(),
            failure: failure.map(Error::cause),
            handle: self.credential.to_json(),
        };
        self.connection.journal.put(&self.name, Entry::Owed(owed));
    }

    pub fn forget(&self) {
        self.connection.journal.remove(&self.name);
    }

    pub fn has_expired(&self) -> bool {
        Life::fixed(self.expires_at).has_expired()
    }

    /// Whether its expiry may not make up for this failure to revoke it.
    pub fn outlives_expiry(&self, failure: &Error) -> bool {
        failure.is_lasting() || (self.has_expired() && !self.credential.ends_by_itself())
    }

    /// Tells the user that it is still alive, and what to do.
    pub fn left_alive(&self, failure: Error) -> Error {
        let what = self.credential.describe();
        if failure.is_untraceable() {
            return failure
                .context("A credential may still be active")
                .detail(format!("{what} may exist."))
                .remedy(self.credential.removal());
        }
        let end = match self.expires_at.filter(|_| self.outlives_expiry(&failure)) {
            Some(end) => format!("It may work beyond its expiry at {}.", rfc3339(end)),
            None if self.expires_at.is_none() && self.credential.needs_secret() => "Its expiry is not known.".into(),
            None => expiry_in_words(self.expires_at),
        };
        failure
            .context("A credential is still active")
            .detail(format!("{what} was not revoked. {end}"))
            .remedy(self.credential.removal())
            .remedy(match self.connection.journal.is_on_disk() {
                _ if self.credential.needs_secret() => "No later run can revoke it: that takes the token itself, which is not stored.",
                true => "The next run tries again, and so does:\n    terraform-provider-lease sweep",
                false => "No later run will try again, since the ledger could not be written. To keep one, set LEASE_STATE_DIR to a writable folder.",
            })
    }
}

pub fn expiry_in_words(expires_at: Option<Timestamp>) -> String {
    expires_at.map_or("It does not expire by itself.".into(), |end| format!("It expires at {}.", rfc3339(end)))
}
