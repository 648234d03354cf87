//! Revoking one credential, in a task of its own that outlasts the call that waits for it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, watch};
use tokio_util::task::TaskTracker;

use super::held::Held;
use crate::host::retry::Backoff;
use crate::{Error, Result};

/// With Renew's limit, this stays within the 8 s that keep OpenTofu from panicking.
pub const CLOSE_LIMIT: Duration = Duration::from_secs(6);
/// A queue in which nothing has finished for this long is stuck.
const STALL: Duration = Duration::from_secs(4);
/// Enough to keep a server busy, and few enough not to swamp it.
const CALLS_AT_ONCE: usize = 16;

/// The revocations of one connection.
pub struct Queue {
    calls: Semaphore,
    moved_at: Mutex<Option<Instant>>,
}

impl Default for Queue {
    fn default() -> Self {
        Self { calls: Semaphore::new(CALLS_AT_ONCE), moved_at: Mutex::default() }
    }
}

impl Queue {
    pub fn is_moving(&self) -> bool {
        self.moved_at.lock().unwrap().is_some_and(|time| time.elapsed() < STALL)
    }
}

#[derive(Clone)]
enum Progress {
    Queued,
    Sent(Instant),
    Retrying(Error),
    /// The service has agreed, and revokes it in the background.
    Accepted,
    Finished(Result<()>),
}

#[derive(Clone)]
pub struct Revocation {
    held: Held,
    progress: watch::Sender<Progress>,
}

impl Revocation {
    /// Tries until it works, is refused or the credential expires, and updates the ledger.
    pub fn start(held: Held, tasks: &TaskTracker) -> Self {
        let revocation = Self::new(held);
        let this = revocation.clone();
        tasks.spawn(async move {
            let outcome = this.persist().await;
            this.progress.send_replace(Progress::Finished(outcome));
        });
        revocation
    }

    async fn persist(&self) -> Result<()> {
        let (held, mut backoff) = (&self.held, Backoff::default());
        loop {
            let Err(failure) = self.attempt().await else {
                held.forget();
                return Ok(());
            };
            let no_longer_works = held.has_expired() && !failure.is_lasting();
            if failure.is_untraceable() || (no_longer_works && !held.credential.outlasts_expiry()) {
                held.forget();
            } else {
                held.record(Some(&failure));
            }
            if no_longer_works {
                return Ok(());
            }
            if !failure.is_transient() {
                return Err(failure);
            }
            self.progress.send_replace(Progress::Retrying(failure));
            backoff.wait().await;
        }
    }

    pub fn new(held: Held) -> Self {
        Self { held, progress: watch::Sender::new(Progress::Queued) }
    }

    /// Asks the service once, and waits until it has done it.
    pub async fn attempt(&self) -> Result<()> {
        let (credential, queue) = (&self.held.credential, &self.held.connection.queue);
        let call = queue.calls.acquire().await;
        if matches!(*self.progress.borrow(), Progress::Queued) {
            self.progress.send_replace(Progress::Sent(Instant::now()));
        }
        let outcome = credential.revoke().await;
        drop(call);
        outcome.inspect_err(|failure| {
            tracing::warn!("could not revoke a lease_{}: {}", credential.kind(), failure.cause())
        })?;
        self.progress.send_replace(Progress::Accepted);
        let accepted = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(300));
        while !self.is_gone().await? {
            if accepted.elapsed() > STALL && !queue.is_moving() {
                return Err(Error::new("The service accepted the revocation but has not carried it out")
                    .remedy("Its log says why.")
                    .lasting());
            }
            backoff.wait().await;
        }
        tracing::info!("revoked a lease_{}", credential.kind());
        *queue.moved_at.lock().unwrap() = Some(Instant::now());
        Ok(())
    }

    async fn is_gone(&self) -> Result<bool> {
        let _call = self.held.connection.queue.calls.acquire().await;
        self.held.credential.is_gone().await
    }

    pub async fn accepted(&self) {
        let _ = self
            .progress
            .subscribe()
            .wait_for(|progress| matches!(progress, Progress::Accepted | Progress::Finished(_)))
            .await;
    }

    pub async fn finished(&self) {
        let _ = self.progress.subscribe().wait_for(|progress| matches!(progress, Progress::Finished(_))).await;
    }

    pub fn is_accepted(&self) -> bool {
        matches!(*self.progress.borrow(), Progress::Accepted)
    }

    /// Whether it is unfinished only because others are ahead of it.
    pub fn is_waiting_its_turn(&self) -> bool {
        let waiting = match *self.progress.borrow() {
            Progress::Queued | Progress::Accepted => true,
            Progress::Sent(time) => time.elapsed() < STALL,
            Progress::Retrying(_) | Progress::Finished(_) => false,
        };
        waiting && self.held.connection.queue.is_moving()
    }

    /// What to tell the user if we stop waiting now.
    pub fn failure(&self) -> Option<Error> {
        let failure = match self.progress.borrow().clone() {
            Progress::Finished(Ok(())) => return None,
            Progress::Finished(Err(failure)) | Progress::Retrying(failure) => failure,
            _ => Error::new(format!("The service did not finish revoking it within {CLOSE_LIMIT:?}")),
        };
        Some(self.held.left_alive(failure))
    }
}
