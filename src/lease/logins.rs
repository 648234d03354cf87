//! The tokens that a client gets for its own calls, which are credentials like any other.

use std::sync::{Arc, OnceLock};

use super::credential::{Credential, IssuedCredential, Life, Renewal};
use super::machine::{CredentialId, Event, LeaseId, Progress};

/// Opens a lease for a token that exists already.
type Adopt = Box<dyn Fn() -> OwnLogin + Send + Sync>;

/// Where a client registers its own tokens. The engine lists each in the ledger, extends it while
/// its life has a `renew_by`, and revokes it after the last lease.
#[derive(Clone, Default)]
pub struct OwnLogins(Arc<OnceLock<Adopt>>);

impl OwnLogins {
    /// Call this as soon as the token arrives, since a kill during any further call would lose it.
    pub fn register(&self, token: impl Credential + 'static, life: Life) -> OwnLogin {
        let login = self.0.get().map_or_else(|| OwnLogin { lease: 0, send: Box::new(drop) }, |adopt| adopt());
        login.report(Progress::Issued(Ok(IssuedCredential::bare(Arc::new(token), life, Renewal::Extend))));
        login
    }

    pub(super) fn hand_to(&self, adopt: Adopt) {
        let _ = self.0.set(adopt);
    }
}

/// A registered token. It stays registered when this value is dropped.
pub struct OwnLogin {
    pub(super) lease: LeaseId,
    pub(super) send: Box<dyn Fn(Event) + Send + Sync>,
}

impl OwnLogin {
    /// Tells the engine that the client has itself renewed the token.
    pub fn renewed(&self, life: Life) {
        self.report(Progress::Extended(Ok(life)));
    }

    /// Takes the token back, because the client has revoked it or it has to outlive the run.
    pub fn disown(&self) {
        (self.send)(Event::Disown(self.lease));
    }

    fn report(&self, progress: Progress) {
        (self.send)(Event::Progress(CredentialId { lease: self.lease, serial: 0 }, progress));
    }
}
