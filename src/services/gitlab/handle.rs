//! What the three kinds share: a unique name, a default life, and the way to revoke.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Collection, GitLab};
use crate::lease::{self, Kind, Terms};
use crate::schema::{Duration, whole_second};
use crate::{Result, Secret};

/// Nothing here can be renewed, so it has to cover a long apply.
const DEFAULT_TTL: SignedDuration = SignedDuration::from_hours(12);

/// When `ttl` is over, rounded up to the second.
pub fn end_of(ttl: Option<Duration>) -> Timestamp {
    let end = Timestamp::now() + ttl.map_or(DEFAULT_TTL, |ttl| ttl.0);
    whole_second(end) + SignedDuration::from_secs(1)
}

/// `STAYS_LISTED` is whether an expired one stays in the project's settings until it is deleted.
#[derive(Clone, Deserialize, Serialize)]
pub struct Handle<const STAYS_LISTED: bool> {
    pub(super) collection: Collection,
    pub(super) name: String,
    /// None until GitLab has answered.
    pub(super) id: Option<u64>,
    /// An access token, which can revoke itself.
    #[serde(skip)]
    pub(super) token: Option<Secret>,
}

impl<const STAYS_LISTED: bool> Handle<STAYS_LISTED> {
    /// Names a credential that is about to be created, and puts it in the ledger.
    pub(super) fn intend(
        terms: &Terms<impl Kind<Handle = Self>>,
        collection: Collection,
        label: Option<&str>,
        expires_at: Timestamp,
    ) -> Self {
        let name = format!("{} {}", label.unwrap_or_default(), terms.unique_name()).trim().into();
        let handle = Self { collection, name, id: None, token: None };
        terms.intend(&handle, Some(expires_at));
        handle
    }

    pub(super) async fn revoke(&self, gitlab: &GitLab) -> Result<()> {
        match self.id {
            Some(id) => gitlab.revoke_with(self.collection, id, self.token.as_ref()).await,
            None => gitlab.revoke_named(self.collection, &self.name).await,
        }
    }
}

impl<const STAYS_LISTED: bool> lease::Handle for Handle<STAYS_LISTED> {
    const OUTLASTS_EXPIRY: bool = STAYS_LISTED;

    fn describe(&self) -> String {
        let which = self.id.map_or_else(|| format!("{:?}", self.name), |id| id.to_string());
        format!("GitLab {} {which} of {}", self.collection.noun(), self.collection.owner())
    }

    fn removal(&self) -> String {
        match self.id {
            Some(id) => self.collection.removal(id),
            None => format!("To remove it, look for its name in the settings of {}.", self.collection.owner()),
        }
    }
}
