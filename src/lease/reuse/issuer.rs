//! Takes a lease's token from the store, or issues a new token and stores it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::seal::Seal;
use super::store::{Label, Store, StoredToken};
use crate::host::retry::Backoff;
use crate::host::{clock, files};
use crate::lease::context::PendingIssue;
use crate::lease::credential::{Fields, IssuedCredential, Life, Record};
use crate::lease::dyn_kind::Issuer;
use crate::lease::kind::{ReuseKey, Reused};
use crate::lease::ledger::Scope;
use crate::schema::rfc3339;
use crate::{Error, Result, Revealed};

const NOT_REUSED: &str = "The token cannot be reused";
/// How long to wait for another run's lock. No login waits this long for a rate limit, so a run that still
/// holds the lock must be suspended.
const LOCK_PATIENCE: Duration = Duration::from_secs(120);

/// The encrypted part of a stored token.
#[derive(Deserialize, Serialize)]
struct Contents {
    bearer: Revealed,
    results: Json,
}

/// Wraps a lease's own issuer, which it calls only when the store has no usable token.
pub struct ReusingIssuer {
    pub issuer: Arc<dyn Issuer>,
    pub store: Store,
    pub seal: Seal,
    pub scope: Scope,
    pub min_ttl: Option<SignedDuration>,
    /// After the first credential, each further issue is a reissue.
    pub has_served: AtomicBool,
}

#[async_trait]
impl Issuer for ReusingIssuer {
    /// Returns the stored token if it has enough life left, and otherwise a new one. When many runs need a
    /// new token at once, only one of them issues it.
    async fn issue(&self, pending: Arc<PendingIssue>) -> Result<IssuedCredential> {
        let is_reissue = self.has_served.swap(true, Ordering::Relaxed);
        let (started, mut backoff) =
            (Instant::now(), Backoff::new(Duration::from_millis(5), Duration::from_millis(200)));
        let mut refused = None;
        loop {
            let lock = files::Lock::try_take(&self.store.lock_path(&self.seal.name));
            let stored = self.read().filter(|(label, _)| refused.as_ref() != Some(label));
            match stored {
                Some((label, reused)) if has_enough_life(&label, self.min_ttl, is_reissue, clock::time_of_day()) => {
                    drop(lock);
                    if let Some(issued) = self.issuer.resume(pending.clone(), reused).await? {
                        return Ok(issued);
                    }
                    refused = Some(label);
                }
                _ if matches!(lock, Ok(None)) && started.elapsed() < LOCK_PATIENCE => backoff.wait().await,
                replaced => {
                    let issued = self.issuer.issue(pending.clone()).await?;
                    let warning = self.keep(&issued, replaced.map(|(label, _)| label)).err();
                    warning.into_iter().for_each(|warning| pending.warnings.add_once(warning));
                    return Ok(issued);
                }
            }
        }
    }

    async fn reuse_key(&self) -> Result<ReuseKey> {
        self.issuer.reuse_key().await
    }

    async fn resume(&self, pending: Arc<PendingIssue>, token: Reused) -> Result<Option<IssuedCredential>> {
        self.issuer.resume(pending, token).await
    }
}

impl ReusingIssuer {
    fn read(&self) -> Option<(Label, Reused)> {
        let StoredToken { label, sealed, .. } = self.store.read(&self.seal.name)?;
        let Contents { bearer, .. } = serde_json::from_slice(&self.seal.open(&label, &sealed?)?).ok()?;
        let life = Life::until(clock::from_time_of_day(label.expires_at));
        Some((label, Reused { token: bearer.0, life }))
    }

    /// The error is a warning: the token works, but later runs will not get it.
    fn keep(&self, issued: &IssuedCredential, replaced: Option<Label>) -> Result<()> {
        let Record { description: credential, removal, .. } = issued.credential.record();
        let left_alive = |warning: Error| {
            let end = issued.life.expires_at.map(|end| format!(" It expires at {}.", rfc3339(end))).unwrap_or_default();
            warning.detail(format!("{credential} stays active after this run.{end}")).remedy(&removal)
        };
        let (Ok(bearer), Some(expires_at)) = (issued.fields.get(Fields::TOKEN), issued.life.expires_at) else {
            let warning = Error::new(NOT_REUSED).detail("The service did not say when it expires.");
            return Err(left_alive(warning.remedy("Remove `reuse`.")));
        };
        let label = Label {
            scope: self.scope.clone(),
            credential: credential.clone(),
            removal: removal.clone(),
            issued_at: clock::time_of_day(),
            expires_at: clock::to_time_of_day(expires_at),
        };
        let life = label.life();
        let contents = Contents { bearer: bearer.reveal(), results: issued.results.to_json().unwrap_or_default() };
        let sealed = self.seal.close(&label, json!(contents).to_string().into_bytes());
        // Other runs may be using the replaced token, so it stays active and listed.
        replaced
            .map_or(Ok(()), |old| {
                self.store.write(&format!("{}-{}", self.seal.name, old.issued_at.as_millisecond()), old, None)
            })
            .and_then(|()| self.store.write(&self.seal.name, label, Some(sealed)))
            .map_err(|error| left_alive(unwritable(&error)))?;
        if self.min_ttl.is_some_and(|min_ttl| min_ttl > life) {
            return Err(Error::new(NOT_REUSED)
                .detail(format!("It is valid for {} s, which is less than `min_ttl`.", life.as_secs()))
                .remedy("Lower `min_ttl`."));
        }
        Ok(())
    }
}

/// A reissue asks for half of the life whatever `min_ttl` says, or it would get back the very
/// token that it is meant to replace.
fn has_enough_life(label: &Label, min_ttl: Option<SignedDuration>, is_reissue: bool, now: Timestamp) -> bool {
    let (left, half) = (label.expires_at.duration_since(now), label.life() / 2);
    left.is_positive() && left >= min_ttl.unwrap_or(half) && (!is_reissue || left >= half)
}

pub fn unwritable(error: &io::Error) -> Error {
    Error::new(NOT_REUSED)
        .detail(format!("The provider could not write to its state folder: {error}."))
        .remedy("Set LEASE_STATE_DIR to a folder that is writable and is kept between runs.")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Judges a token that was granted an hour.
    fn is_enough(minutes_left: i64, min_ttl: Option<i64>, is_reissue: bool) -> bool {
        let label = Label::for_an_hour_from(Timestamp::UNIX_EPOCH);
        let now = label.expires_at - SignedDuration::from_mins(minutes_left);
        has_enough_life(&label, min_ttl.map(SignedDuration::from_mins), is_reissue, now)
    }

    #[test]
    fn a_token_needs_min_ttl_or_half_of_its_life() {
        assert!(is_enough(30, None, false) && !is_enough(29, None, false));
        assert!(is_enough(5, Some(5), false) && !is_enough(4, Some(5), false));
        assert!(is_enough(50, Some(50), false) && !is_enough(49, Some(50), false));
    }

    #[test]
    fn a_reissue_takes_only_a_token_that_is_still_young() {
        assert!(is_enough(30, Some(5), true) && !is_enough(20, Some(5), true));
        assert!(!is_enough(40, Some(50), true));
    }
}
