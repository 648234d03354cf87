//! The short-lived token that secrets are read with. Their leases end when it does, even if this
//! machine is lost or Vault's answer is.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value as Json, json};
use tokio::sync::{MutexGuard, OnceCell};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::api::Api;
use super::token::{RUN_TOKEN_NAME, SHORT_LIFE_SECONDS, Token};
use crate::Result;
use crate::host::clock;

/// Vault marks a token's leases one by one before it answers the revocation.
const MAX_LEASES: u32 = 256;
/// A token is shared only while this much of its first life is left. Nothing renews it during a read,
/// so it has to outlast the slowest; and an older one would take a new lease with it at its max TTL.
const LIFE_TO_SHARE: SignedDuration = SignedDuration::from_secs(200);
/// How long a closed lease waits for the next Close. The Closes of one block are far closer together.
const LINGER: Duration = Duration::from_millis(500);

struct Child {
    token: Arc<Token>,
    parent: Arc<Token>,
    first_end: Option<Timestamp>,
    /// How long the call that created the token took.
    round_trip: Duration,
    usage: Mutex<Usage>,
    all_left: CancellationToken,
    evicted: OnceCell<()>,
    revoked: OnceCell<()>,
}

struct Usage {
    joined: u32,
    left: u32,
    changed_at: Instant,
}

/// One lease's share in a child token. The last lease to leave revokes the token.
pub struct Share {
    child: Arc<Child>,
    was_last: OnceLock<bool>,
}

/// The child tokens of one connection.
#[derive(Default)]
pub struct Children {
    /// The token that the next lease can join.
    joinable: tokio::sync::Mutex<Option<Arc<Child>>>,
    has_asked: AtomicBool,
}

/// A token that was made before the login's rights were known. Other leases wait to see whether
/// they can join it.
pub struct EarlyChild<'a> {
    pub share: Arc<Share>,
    joinable: MutexGuard<'a, Option<Arc<Child>>>,
}

impl Children {
    /// Tries to make the connection's first token while the login's rights are still being asked,
    /// which saves a round trip.
    pub async fn make_early(&self, api: &Api, login: &Arc<Token>) -> Option<EarlyChild<'_>> {
        // An agent may force its own token on every call, and the child could then not revoke itself.
        if api.agent.is_likely() || self.has_asked.swap(true, Ordering::Relaxed) {
            return None;
        }
        let (joinable, start) = (self.joinable.lock().await, Instant::now());
        let token = login.try_create(api, settings()).await?;
        Some(EarlyChild { share: Share::first(token, login, start.elapsed()).await.into(), joinable })
    }

    /// A share in a token that other leases may have too, unless the lease `needs_own_token`.
    pub async fn share(&self, api: &Api, login: &Arc<Token>, needs_own_token: bool) -> Result<Share> {
        self.has_asked.store(true, Ordering::Relaxed);
        if needs_own_token {
            return Share::in_new_token(api, login).await;
        }
        let mut joinable = self.joinable.lock().await;
        if let Some(child) = joinable.as_ref().filter(|child| Arc::ptr_eq(&child.parent, login))
            && child.first_end.is_some_and(|end| end > clock::now() + LIFE_TO_SHARE)
            && child.admit()
        {
            return Ok(Share { child: child.clone(), was_last: OnceLock::new() });
        }
        let share = Share::in_new_token(api, login).await?;
        *joinable = Some(share.child.clone());
        Ok(share)
    }
}

impl EarlyChild<'_> {
    /// Takes the token into use, as if [`Children::share`] had made it.
    pub fn adopt(mut self, needs_own_token: bool) -> Arc<Share> {
        if !needs_own_token {
            *self.joinable = Some(self.share.child.clone());
        }
        self.share
    }
}

fn settings() -> Json {
    json!({ "ttl": SHORT_LIFE_SECONDS, "display_name": RUN_TOKEN_NAME })
}

impl Child {
    fn admit(&self) -> bool {
        let mut usage = self.usage.lock().unwrap();
        let has_room = usage.left < usage.joined && usage.joined < MAX_LEASES;
        usage.joined += u32::from(has_room);
        has_room
    }

    /// Returns whether the last lease has now left.
    fn release(&self) -> bool {
        let mut usage = self.usage.lock().unwrap();
        usage.left += 1;
        usage.changed_at = Instant::now();
        if usage.left == usage.joined {
            self.all_left.cancel();
        }
        self.all_left.is_cancelled()
    }
}

impl Share {
    async fn in_new_token(api: &Api, login: &Arc<Token>) -> Result<Self> {
        let start = Instant::now();
        let token = login.create(api, None, settings()).await?;
        Ok(Self::first(token, login, start.elapsed()).await)
    }

    async fn first(token: Token, parent: &Arc<Token>, round_trip: Duration) -> Self {
        let child = Child {
            first_end: token.end().await,
            token: Arc::new(token),
            parent: parent.clone(),
            round_trip,
            usage: Mutex::new(Usage { joined: 1, left: 0, changed_at: Instant::now() }),
            all_left: CancellationToken::new(),
            evicted: OnceCell::new(),
            revoked: OnceCell::new(),
        };
        Self { child: Arc::new(child), was_last: OnceLock::new() }
    }

    pub fn token(&self) -> &Arc<Token> {
        &self.child.token
    }

    /// Takes the token out of an agent's cache, unless another lease has done so.
    pub async fn evict(&self, api: &Api) {
        self.child.evicted.get_or_init(|| self.token().evict(api)).await;
    }

    /// Gives up the share, and revokes the token if it was the last. After a failure, call it again.
    pub async fn leave(&self, api: &Api) -> Result<()> {
        if *self.was_last.get_or_init(|| self.child.release()) {
            self.child.revoked.get_or_try_init(|| self.child.token.revoke(api, Some(&self.child.parent))).await?;
        }
        Ok(())
    }

    /// When the last lease left, and revoking the token began.
    pub fn ended_at(&self) -> Option<Instant> {
        let usage = self.child.usage.lock().unwrap();
        (usage.left == usage.joined).then_some(usage.changed_at)
    }

    /// Waits for as long as the other leases keep leaving, since one call would then end them all.
    pub async fn wait_for_others(&self) {
        let patience = || LINGER.checked_sub(self.child.usage.lock().unwrap().changed_at.elapsed());
        while let Some(patience) = patience()
            && timeout(patience, self.child.all_left.cancelled()).await.is_err()
        {}
    }

    /// How long after the token's end a check is likely to find its leases gone, if Vault takes
    /// `time_for_each` of them. A distant server gets that time while connections to it are opened.
    pub fn time_to_revoke(&self, time_for_each: Duration) -> Duration {
        (time_for_each * self.child.usage.lock().unwrap().joined).saturating_sub(self.child.round_trip)
    }
}
