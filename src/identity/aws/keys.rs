//! AWS credentials, and sharing them between leases.

use std::time::Duration;

use aws_credential_types::Credentials;
use jiff::Timestamp;
use tokio::sync::Mutex;

use crate::schema::rfc3339;
use crate::{Error, Result, Secret};

#[derive(Clone)]
pub struct Keys {
    pub access_key: String,
    pub secret_key: Secret,
    pub session_token: Option<Secret>,
    /// None if they never expire, or their source does not say.
    pub expires_at: Option<Timestamp>,
}

impl Keys {
    /// Leaves out the white space that pasting or `file()` puts around a key.
    pub(super) fn new(access_key: &str, secret_key: &str, token: Option<&str>, expires_at: Option<Timestamp>) -> Self {
        Self {
            access_key: access_key.trim().into(),
            secret_key: Secret::new(secret_key.trim()),
            session_token: token.map(str::trim).filter(|token| !token.is_empty()).map(Secret::new),
            expires_at,
        }
    }

    pub(super) fn for_sdk(&self) -> Credentials {
        let token = self.session_token.as_ref().map(|token| token.expose().into());
        Credentials::new(&self.access_key, self.secret_key.expose(), token, None, "lease")
    }

    fn left(&self) -> Duration {
        self.expires_at.map_or(Duration::MAX, |end| end.duration_since(Timestamp::now()).try_into().unwrap_or_default())
    }

    fn unexpired(self) -> Result<Self> {
        match self.expires_at.filter(|_| self.left().is_zero()) {
            None => Ok(self),
            Some(end) => Err(Error::new("The AWS login has expired")
                .detail(format!("Its keys expired at {}.", rfc3339(end)))
                .remedy("Log in again, or check this machine's clock.")),
        }
    }
}

impl From<Credentials> for Keys {
    fn from(keys: Credentials) -> Self {
        let expires_at = keys.expiry().and_then(|end| end.try_into().ok());
        Self::new(keys.access_key_id(), keys.secret_access_key(), keys.session_token(), expires_at)
    }
}

/// Keys this new are as good as any that another call would bring.
const BRAND_NEW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Cache(Mutex<Cached>);

#[derive(Default)]
struct Cached {
    keys: Option<(Keys, Timestamp)>,
    failure: Option<(Error, Timestamp)>,
}

impl Cache {
    /// Keys with `wanted` left, or else the best that can be had. Callers who wait together share
    /// one `fetch`, also when it fails.
    pub async fn get(&self, wanted: Duration, fetch: impl Future<Output = Result<Keys>>) -> Result<Keys> {
        let asked = Timestamp::now();
        let mut cached = self.0.lock().await;
        if let Some((keys, fetched)) = &cached.keys
            && (keys.left() >= wanted || asked < *fetched + BRAND_NEW.min(keys.left() / 10))
        {
            return Ok(keys.clone());
        }
        let failure = match cached.failure.take().filter(|(_, failed)| asked < *failed) {
            Some(shared) => shared,
            None => match fetch.await.and_then(Keys::unexpired) {
                Ok(keys) => return Ok(cached.keys.insert((keys, Timestamp::now())).0.clone()),
                Err(error) => (error, Timestamp::now()),
            },
        };
        let error = cached.failure.insert(failure).0.clone();
        // A CI job's token often ends long before the session that it bought.
        let (keys, _) = cached.keys.as_ref().filter(|(keys, _)| keys.left() > BRAND_NEW).ok_or(error.clone())?;
        tracing::warn!("could not renew an AWS session, which lives on for now: {}", error.cause());
        Ok(keys.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::future::join_all;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn keys(name: &str, life: Duration) -> Keys {
        Keys::new(name, "secret-of-a-cache-test", None, Some(Timestamp::now() + life))
    }

    fn holding(keys: Keys) -> Cache {
        Cache(Mutex::new(Cached { keys: Some((keys, Timestamp::now() - MINUTE)), failure: None }))
    }

    #[tokio::test]
    async fn renews_only_keys_with_too_little_left() {
        let cache = holding(keys("old", 10 * MINUTE));
        for (wanted, name) in [(MINUTE, "old"), (15 * MINUTE, "new")] {
            assert_eq!(cache.get(wanted, async { Ok(keys("new", 60 * MINUTE)) }).await.unwrap().access_key, name);
        }
    }

    #[tokio::test]
    async fn keeps_living_keys_when_renewal_fails() {
        let refused = || async { Err(Error::new("Refused")) };
        assert_eq!(holding(keys("old", MINUTE)).get(15 * MINUTE, refused()).await.unwrap().access_key, "old");
        assert!(holding(keys("old", Duration::ZERO)).get(15 * MINUTE, refused()).await.is_err());
    }

    #[tokio::test]
    async fn callers_who_wait_together_share_one_outcome() {
        for outcome in [Ok(keys("short", MINUTE)), Err(Error::new("Refused"))] {
            let (cache, calls) = (Cache::default(), AtomicUsize::new(0));
            let fetch = || async {
                calls.fetch_add(1, Ordering::Relaxed);
                tokio::time::sleep(Duration::from_millis(10)).await;
                outcome.clone()
            };
            let answers = join_all((0..10).map(|_| cache.get(15 * MINUTE, fetch()))).await;
            assert!(answers.iter().all(|answer| answer.is_ok() == outcome.is_ok()));
            assert_eq!(calls.into_inner(), 1);
        }
    }
}
