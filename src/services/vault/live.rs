//! What this process knows of a secret that it read, and renewing the secret's lease.

use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};

use super::api::Api;
use super::child::Share;
use super::ending::Attempts;
use super::leases::{ask_to_renew, renewed};
use super::rights::Rights;
use super::token::Token;
use crate::lease::Life;
use crate::{Result, Secret};

#[derive(Clone)]
pub struct Live {
    pub login: Arc<Token>,
    pub child: Option<Arc<Share>>,
    pub rights: Rights,
    pub term: Term,
    pub bound: Bound,
    /// False for an unwrapped lease, which belongs to the token that had it wrapped.
    pub is_under_login: bool,
    /// A certificate's key, or a secret id. With it, a lesser grant is enough to revoke.
    pub proof: Option<Secret>,
    pub attempts: Arc<Attempts>,
    /// The end that the latest issue or renewal reported.
    reported_end: Arc<Mutex<Option<Timestamp>>>,
}

/// What Vault granted the lease at first.
#[derive(Clone, Copy, Default)]
pub struct Term {
    pub start: Timestamp,
    pub seconds: u32,
    pub renewable: bool,
}

/// What makes the credential stop working.
#[derive(Clone, Copy)]
pub enum Bound {
    /// The end of its lease, or its own end if that comes first.
    Lease(Option<Timestamp>),
    /// Only its own end.
    Own(Timestamp),
    Unknown,
}

impl Term {
    pub fn end(self) -> Timestamp {
        self.start + SignedDuration::from_secs(self.seconds.into())
    }
}

impl Live {
    pub fn new(login: Arc<Token>, child: Option<Arc<Share>>, rights: Rights, is_under_login: bool) -> Self {
        let (term, proof, attempts, reported_end) = Default::default();
        Self { login, child, rights, term, bound: Bound::Unknown, is_under_login, proof, attempts, reported_end }
    }

    /// The token to read the secret with.
    pub fn reader(&self) -> &Arc<Token> {
        self.child.as_deref().map_or(&self.login, Share::token)
    }

    /// Renews the tokens above a lease that ends at `lease_end`. Returns the credential's life, and
    /// whether a login that cannot be renewed cuts it short.
    pub async fn life(&self, api: &Api, lease_end: Timestamp) -> Result<(Life, bool)> {
        let lease_end = if let Bound::Lease(Some(own)) = self.bound { lease_end.min(own) } else { lease_end };
        let mut end = lease_end;
        let login = self.is_under_login.then_some(&self.login);
        for token in self.child.as_deref().map(Share::token).into_iter().chain(login) {
            end = token.renew_if_due(api, Some(end)).await?.map_or(end, |token_end| token_end.min(end));
        }
        let is_cut_short = end < lease_end && self.login.final_end().await == Some(end);
        let renew_by = (self.term.renewable || end < lease_end).then_some(end);
        *self.reported_end.lock().unwrap() = Some(end);
        Ok(match self.bound {
            Bound::Lease(_) => (Life { renew_by, ..Life::fixed(end) }, is_cut_short),
            Bound::Unknown => (Life { renew_by, presumed_end: Some(end), ..Life::default() }, is_cut_short),
            // The lease is still kept, since a Kubernetes token may depend on it in a way that we cannot see.
            Bound::Own(own) => (Life { renew_by: renew_by.filter(|_| !is_cut_short), ..Life::fixed(own) }, false),
        })
    }

    pub async fn extend(&self, api: &Api, id: &str) -> Result<Life> {
        let reported_end = *self.reported_end.lock().unwrap();
        let is_at_its_end = async || reported_end.is_some() && self.login.final_end().await == reported_end;
        if self.is_under_login && !matches!(self.bound, Bound::Own(_)) && is_at_its_end().await {
            return Err(self.login.cannot_be_renewed().await);
        }
        let lease_end = match self.term {
            Term { renewable: false, .. } => self.term.end(),
            Term { seconds, .. } => renewed(&self.login, &ask_to_renew(api, &self.login, id, seconds.into()).await?)?,
        };
        Ok(self.life(api, lease_end).await?.0)
    }
}
