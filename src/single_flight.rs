//! One call for a value that many leases need at the same time, such as a login or a look-up.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// A value younger than this is not fetched again, because a second call would bring nothing better.
pub const BRAND_NEW: Duration = Duration::from_secs(1);

/// A cached value that one caller at a time fetches. Callers who wait during a fetch share its outcome, even a
/// failure. A failure is not cached: the next caller to arrive fetches again.
pub struct SingleFlight<T>(tokio::sync::Mutex<Last<T>>);

/// The latest value and the latest failure, each with the time when it arrived.
struct Last<T> {
    value: Option<(T, Instant)>,
    failure: Option<(Error, Instant)>,
}

impl<T: Clone> SingleFlight<T> {
    /// Returns the cached value, or runs `fetch` if there is none.
    pub fn get(&self, fetch: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        self.get_if(|_, _| true, fetch)
    }

    /// Returns the cached value if `is_usable` accepts it and the time of its arrival. Otherwise runs `fetch`.
    pub fn get_if(
        &self,
        is_usable: impl FnOnce(&T, Instant) -> bool,
        fetch: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        // An `async fn` has room for two copies of a future that it is given, so each layer would double its size.
        self.cached_or_fetched(is_usable, Box::pin(fetch))
    }

    async fn cached_or_fetched(
        &self,
        is_usable: impl FnOnce(&T, Instant) -> bool,
        fetch: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        if let Some((value, arrived)) = &last.value
            && (*arrived > asked || is_usable(value, *arrived))
        {
            return Ok(value.clone());
        }
        if let Some((failure, arrived)) = &last.failure
            && *arrived > asked
        {
            return Err(failure.clone());
        }
        let outcome = fetch.await;
        match &outcome {
            Ok(value) => last.value = Some((value.clone(), Instant::now())),
            Err(failure) => last.failure = Some((failure.clone(), Instant::now())),
        }
        outcome
    }

    /// Returns the cached credential if its remaining life, which `left` gives, is at least `wanted`. Otherwise
    /// runs `fetch`, unless the credential has only just arrived.
    pub fn lasting(
        &self,
        wanted: Duration,
        left: impl FnOnce(&T) -> Duration,
        fetch: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        let is_usable = move |value: &T, arrived: Instant| {
            let left = left(value);
            // A credential that lives for a few seconds counts as new for only a tenth of its remaining life.
            left >= wanted || arrived.elapsed() < BRAND_NEW.min(left / 10)
        };
        self.get_if(is_usable, fetch)
    }

    /// The cached value, however old it is, even if a later fetch has failed.
    pub async fn last(&self) -> Option<T> {
        self.0.lock().await.value.as_ref().map(|(value, _)| value.clone())
    }
}

impl<T> Default for SingleFlight<T> {
    fn default() -> Self {
        Self(Last { value: None, failure: None }.into())
    }
}

/// A map whose values, such as [`SingleFlight`]s, are created on first use.
pub struct Keyed<K, V>(std::sync::Mutex<HashMap<K, Arc<V>>>);

impl<K: Eq + Hash, V: Default> Keyed<K, V> {
    pub fn of(&self, key: K) -> Arc<V> {
        self.0.lock().unwrap().entry(key).or_default().clone()
    }

    /// The values that have been created so far.
    pub fn values(&self) -> Vec<Arc<V>> {
        self.0.lock().unwrap().values().cloned().collect()
    }
}

impl<K, V> Default for Keyed<K, V> {
    fn default() -> Self {
        Self(Default::default())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::future::join_all;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test]
    async fn callers_who_wait_together_share_one_outcome() {
        for outcome in [Ok("value"), Err(Error::new("Refused"))] {
            let (cache, calls) = (SingleFlight::default(), AtomicUsize::new(0));
            let fetch = async || {
                calls.fetch_add(1, Ordering::Relaxed);
                tokio::time::sleep(Duration::from_millis(10)).await;
                outcome.clone()
            };
            let outcomes = join_all((0..10).map(|_| cache.get_if(|_, _| false, fetch()))).await;
            assert!(outcomes.iter().all(|shared| *shared == outcome));
            assert_eq!(calls.into_inner(), 1);
        }
    }

    #[tokio::test]
    async fn keeps_a_value_and_not_a_failure() {
        let cache = SingleFlight::default();
        assert!(cache.get(async { Err(Error::new("Refused")) }).await.is_err());
        assert_eq!(cache.get(async { Ok("first") }).await, Ok("first"));
        assert_eq!(cache.get(async { Ok("second") }).await, Ok("first"));
    }

    #[tokio::test]
    async fn renews_only_a_credential_with_too_little_left() {
        let cache = SingleFlight::default();
        cache.get(async { Ok("old") }).await.unwrap();
        tokio::time::sleep(BRAND_NEW).await;
        for (wanted, expected) in [(MINUTE, "old"), (15 * MINUTE, "new")] {
            assert_eq!(cache.lasting(wanted, |_| 10 * MINUTE, async { Ok("new") }).await, Ok(expected));
        }
    }
}
