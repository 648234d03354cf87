//! What a kind learns from the engine while it issues, and what it tells it.

use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::erased::{Credential, Typed};
use super::held::Held;
use super::{Connection, Kind};
use crate::Error;
use crate::host::random_hex;

pub struct Terms<K: Kind> {
    pub(super) client: Arc<K::Service>,
    pub(super) draft: Arc<Draft>,
}

impl<K: Kind> Terms<K> {
    /// A name that no other credential has: `lease-` and 16 hex digits.
    pub fn unique_name(&self) -> &str {
        &self.draft.name
    }

    /// Whether the user asked for it to outlive the run.
    pub fn is_kept(&self) -> bool {
        self.draft.kept
    }

    /// Call this just before a create, with a handle that lets `revoke` find the credential by
    /// name. It is revoked if the call's outcome is uncertain, or this process is killed.
    pub fn intend(&self, handle: &K::Handle, expires_at: Option<Timestamp>) {
        self.draft.record(self.credential(handle), expires_at, false);
    }

    /// Call this after a create that more steps follow. It is revoked if one of them fails, and
    /// they may be cancelled.
    pub fn created(&self, handle: &K::Handle, expires_at: Option<Timestamp>) {
        self.draft.record(self.credential(handle), expires_at, true);
    }

    pub fn warn(&self, warning: Error) {
        self.draft.warnings.lock().unwrap().push(warning);
    }

    pub(super) fn credential(&self, handle: &K::Handle) -> Arc<dyn Credential> {
        Arc::new(Typed::<K> { client: self.client.clone(), handle: handle.clone() })
    }
}

/// A credential in the making.
pub struct Draft {
    name: String,
    kept: bool,
    connection: Arc<Connection>,
    progress: watch::Sender<Progress>,
    /// Shutdown waits for these, since only its answer tells what a create has made.
    creates: TaskTracker,
    pub(super) warnings: Mutex<Vec<Error>>,
}

#[derive(Default)]
struct Progress {
    /// What may exist so far.
    held: Option<Held>,
    /// Some of it surely does.
    exists: bool,
    unanswered_create: Option<TaskTrackerToken>,
}

impl Draft {
    pub(super) fn new(connection: Arc<Connection>, kept: bool, creates: TaskTracker) -> Arc<Self> {
        let name = format!("lease-{}", random_hex(8));
        Arc::new(Self {
            name,
            kept,
            connection,
            progress: watch::Sender::default(),
            creates,
            warnings: Mutex::default(),
        })
    }

    pub(super) fn record(&self, credential: Arc<dyn Credential>, expires_at: Option<Timestamp>, exists: bool) -> Held {
        let held = Held { name: self.name.clone(), connection: self.connection.clone(), credential, expires_at };
        held.record(None);
        self.progress.send_modify(|progress| {
            progress.held = Some(held.clone());
            progress.exists |= exists;
            progress.unanswered_create = (!exists).then(|| self.creates.token());
        });
        held
    }

    /// Returns once there is a handle that undoes whatever `issue` does next.
    pub(super) async fn undoable(&self) {
        let _ = self
            .progress
            .subscribe()
            .wait_for(|progress| progress.exists && progress.unanswered_create.is_none())
            .await;
    }

    /// What has to be revoked now that `issue` has failed.
    pub(super) fn remains(&self, failure: &Error) -> Option<Held> {
        let Progress { held, exists, .. } = self.progress.send_replace(Progress::default());
        let held = held?;
        if exists || failure.is_uncertain() {
            return Some(held);
        }
        held.forget();
        None
    }
}
