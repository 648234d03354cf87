//! The login that all leases of one connection share.

use std::sync::Arc;

use futures_util::TryFutureExt;
use jiff::Timestamp;
use tokio::sync::Mutex;

use crate::host::clock;
use crate::single_flight::SingleFlight;
use crate::{Error, Result};

/// What logging in gives, such as a token.
pub trait Expiring {
    /// Whether a login that was refused is never tried again, because the service locks the user out
    /// after a few refusals or rations logins. A transient failure is not a refusal.
    const REFUSAL_IS_FINAL: bool = true;

    /// None if it does not expire, or its end is not known.
    fn expires_at(&self) -> Option<Timestamp>;

    /// When to log in again, so that no call is under way as the session ends.
    fn replace_at(&self) -> Option<Timestamp> {
        self.expires_at()
    }
}

/// Each method takes the login as a future, which is run only if it is needed. Callers who wait
/// together share one login and its outcome.
pub struct LoginCache<S> {
    current: SingleFlight<Arc<S>>,
    last_outcome: Mutex<Outcome>,
}

#[derive(Clone)]
enum Outcome {
    /// Logins go one at a time until the service has judged one, so a wrong password is sent once.
    Untried,
    Accepted,
    Refused(Error),
}

impl<S: Expiring> LoginCache<S> {
    /// The shared session, logging in first if there is none or it is due to be replaced. If that
    /// login fails, the old session serves until it expires.
    pub fn get(&self, log_in: impl Future<Output = Result<S>>) -> impl Future<Output = Result<Arc<S>>> {
        self.shared_if(|session| is_ahead(session.replace_at()), log_in).or_else(|failure| async {
            self.current().await.filter(|session| is_ahead(session.expires_at())).ok_or(failure)
        })
    }

    /// A session in place of one that the service has rejected. Of the callers that were rejected
    /// with the same session, only the first logs in.
    pub fn replace(
        &self,
        rejected: &Arc<S>,
        log_in: impl Future<Output = Result<S>>,
    ) -> impl Future<Output = Result<Arc<S>>> {
        self.shared_if(|session| !Arc::ptr_eq(session, rejected), log_in)
    }

    /// A new session for the caller alone. It is not cached, but a refusal counts for every caller.
    pub async fn unshared(&self, log_in: impl Future<Output = Result<S>>) -> Result<S> {
        let mut last = self.last_outcome.lock().await;
        let session = match last.clone() {
            Outcome::Refused(refusal) => return Err(refusal),
            Outcome::Untried => log_in.await,
            Outcome::Accepted => {
                drop(last);
                let session = log_in.await;
                last = self.last_outcome.lock().await;
                session
            }
        };
        match &session {
            Ok(_) => *last = Outcome::Accepted,
            Err(refusal) if S::REFUSAL_IS_FINAL && !refusal.is_transient() => *last = Outcome::Refused(refusal.clone()),
            Err(_) => {}
        }
        session
    }

    /// The shared session, even if it has expired. This never logs in.
    pub async fn current(&self) -> Option<Arc<S>> {
        self.current.last().await
    }

    fn shared_if(
        &self,
        is_usable: impl FnOnce(&Arc<S>) -> bool,
        log_in: impl Future<Output = Result<S>>,
    ) -> impl Future<Output = Result<Arc<S>>> {
        self.current.get_if(|session, _| is_usable(session), self.unshared(log_in).map_ok(Arc::new))
    }
}

impl<S> Default for LoginCache<S> {
    fn default() -> Self {
        Self { current: SingleFlight::default(), last_outcome: Mutex::new(Outcome::Untried) }
    }
}

fn is_ahead(time: Option<Timestamp>) -> bool {
    time.is_none_or(|time| time > clock::now())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use futures_util::future::join_all;
    use jiff::SignedDuration;

    use super::*;

    /// A token with this many minutes left, which is replaced ten minutes before its end.
    struct Token<const FINAL: bool = true>(i64);

    impl<const FINAL: bool> Expiring for Token<FINAL> {
        const REFUSAL_IS_FINAL: bool = FINAL;

        fn expires_at(&self) -> Option<Timestamp> {
            Some(clock::now() + SignedDuration::from_mins(self.0))
        }

        fn replace_at(&self) -> Option<Timestamp> {
            Some(self.expires_at()? - SignedDuration::from_mins(10))
        }
    }

    #[tokio::test]
    async fn a_session_is_replaced_near_its_end_and_serves_until_then_if_that_fails() {
        for (left, next, expected) in [
            (30, Ok(60), Some(30)),
            (5, Ok(60), Some(60)),
            (5, Err(Error::new("Refused")), Some(5)),
            (-1, Err(Error::new("Refused")), None),
        ] {
            let cache = LoginCache::<Token>::default();
            cache.get(async { Ok(Token(left)) }).await.unwrap();
            assert_eq!(cache.get(async { next.map(Token) }).await.ok().map(|token| token.0), expected);
        }
    }

    #[tokio::test]
    async fn a_rejected_session_is_replaced_once() {
        let cache = LoginCache::<Token>::default();
        let rejected = cache.get(async { Ok(Token(30)) }).await.unwrap();
        for minutes in [40, 50] {
            assert_eq!(cache.replace(&rejected, async { Ok(Token(minutes)) }).await.unwrap().0, 40);
        }
    }

    #[tokio::test]
    async fn a_refused_login_is_sent_once_where_that_is_final() {
        async fn attempts<const FINAL: bool>(failure: Error) -> usize {
            let (cache, attempts) = (LoginCache::<Token<FINAL>>::default(), AtomicUsize::new(0));
            let log_in = async || {
                attempts.fetch_add(1, Ordering::Relaxed);
                tokio::task::yield_now().await;
                Err(failure.clone())
            };
            join_all((0..3).map(|_| cache.unshared(log_in()))).await;
            assert_eq!(cache.get(log_in()).await.err().as_ref(), Some(&failure));
            attempts.into_inner()
        }
        assert_eq!(attempts::<true>(Error::new("Refused")).await, 1);
        assert_eq!(attempts::<true>(Error::new("Unreachable").transient()).await, 4);
        assert_eq!(attempts::<false>(Error::new("Refused")).await, 4);
    }
}
