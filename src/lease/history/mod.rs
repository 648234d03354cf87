//! What was issued, by which run, and how it ended. The history holds ids and no secrets.
//!
//! The ledger forgets a credential once it is gone, and the history does not. No revocation depends on
//! the history, so a run goes on if it cannot be written. `docs/guides/history.md` has the format.

mod format;
mod listing;
mod segments;
#[cfg(test)]
mod tests;

use std::sync::Mutex;

use super::ledger::Scope;
use super::verdict::{Owed, Verdict};
use crate::Result;
use crate::host::{Env, clock};
use format::Line;
pub(super) use format::{Fate, Identity, Stage};
pub use listing::{Entry, Outcome};
use segments::Segments;

pub struct History {
    /// None if there is no state folder.
    segments: Mutex<Option<Segments>>,
}

impl History {
    /// Fails only for a limit that cannot be read, since a default in its place could delete records.
    pub fn new(env: &Env) -> Result<Self> {
        Ok(Self { segments: Mutex::new(Segments::new(env)?) })
    }

    /// Records the verdict with which a sweep settled a ledger entry.
    pub(super) fn swept(&self, scope: &Scope, name: &str, owed: &Owed, verdict: &Verdict) {
        let stage = match verdict {
            Verdict::Revoked => Stage::Revoked,
            Verdict::NeverMade => Stage::NeverMade,
            Verdict::Expired => Stage::Expiring,
            Verdict::Clutter | Verdict::RunsOut | Verdict::Kept | Verdict::Alive(_) => return,
        };
        if stage == Stage::Revoked {
            tracing::info!("revoked: {}", subject(name, owed));
        }
        self.append(name, Some(Identity::of(scope, owed)), Fate { is_swept: true, ..Fate::of(stage, owed) });
    }

    /// Records that a person dropped a ledger entry, with no word from the service.
    pub fn forgot(&self, scope: &Scope, name: &str, owed: &Owed) {
        self.append(name, Some(Identity::of(scope, owed)), Fate::of(Stage::Forgotten, owed));
    }

    pub(super) fn append(&self, name: &str, identity: Option<Identity>, fate: Fate) {
        let Some(segments) = &mut *self.segments.lock().unwrap() else { return };
        if let Err(error) = segments.append(&Line::new(name, identity, fate).to_text(), clock::now()) {
            tracing::warn!("could not write to the history: {error}");
        }
    }
}

/// Names a credential in the log, with the id that `history` and `status` show.
pub(super) fn subject(name: &str, owed: &Owed) -> String {
    format!("lease_{} {}", owed.record.kind, owed.id(name))
}
