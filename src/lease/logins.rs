//! The tokens that a client gets for its own calls, which are credentials like any other.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;

use super::credential::{Credential, IssuedCredential, Life, Renewal};
use super::machine::{CredentialId, Event, LeaseId, Progress};

/// Opens a lease whose credential the client issues itself.
type Adopt = Box<dyn Fn() -> OwnLogin + Send + Sync>;

/// Where a client registers its own tokens. The engine lists each in the ledger, extends it while
/// its life has a `renew_by`, and revokes it after the last lease.
#[derive(Clone, Default)]
pub struct OwnLogins(Arc<OnceLock<Adopt>>);

impl OwnLogins {
    pub fn register(&self, token: impl Credential + 'static, life: Life) -> OwnLogin {
        self.created(token, life.expires_at).ready(life)
    }

    /// Call this for a token that more calls follow, since a kill during one of them would lose it.
    pub fn created(&self, token: impl Credential + 'static, expires_at: Option<Timestamp>) -> NewLogin {
        let login = self.0.get().map_or_else(|| OwnLogin { lease: 0, send: Box::new(drop) }, |adopt| adopt());
        let token = Arc::new(token);
        login.report(Progress::Created(token.clone(), expires_at));
        NewLogin { login, token }
    }

    pub(super) fn hand_to(&self, adopt: Adopt) {
        let _ = self.0.set(adopt);
    }
}

/// A token that is listed and will be revoked, but is not yet extended.
pub struct NewLogin {
    login: OwnLogin,
    token: Arc<dyn Credential>,
}

impl NewLogin {
    pub fn ready(self, life: Life) -> OwnLogin {
        self.login.report(Progress::Issued(Ok(IssuedCredential::bare(self.token, life, Renewal::Extend))));
        self.login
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

    /// Takes the token back, because it has to outlive the run.
    pub fn disown(&self) {
        (self.send)(Event::Disown(self.lease));
    }

    fn report(&self, progress: Progress) {
        (self.send)(Event::Progress(CredentialId { lease: self.lease, serial: 0 }, progress));
    }
}
