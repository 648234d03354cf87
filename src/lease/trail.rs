//! Follows one credential through its run, and reports each step to the ledger, the log and the history.

use std::sync::Arc;

use jiff::Timestamp;

use crate::host::{clock, random_hex};
use crate::lease::connection::Connection;
use crate::lease::credential::{Expiry, Revocability};
use crate::lease::history::{Fate, Identity, Stage, subject};
use crate::lease::ledger::Entry;
use crate::lease::machine::{Milestone, Progress};
use crate::lease::report::Listing;
use crate::lease::verdict::{Answer, Owed, Verdict};
use crate::origin::Origin;

pub struct Trail {
    /// Names the credential in the ledger and the history: `lease-` and 16 hex digits.
    pub name: String,
    /// Names the credential in the log.
    subject: String,
    connection: Arc<Connection>,
    issued_at: Timestamp,
    is_kept: bool,
    is_in_ledger: bool,
    /// The stage in the history's latest line.
    recorded: Option<Stage>,
    /// An earlier run issued the credential, and has it in the history.
    is_reused: bool,
}

impl Trail {
    pub fn new(connection: Arc<Connection>, is_kept: bool) -> Self {
        let (name, subject, issued_at) = (format!("lease-{}", random_hex(8)), "a credential".into(), clock::now());
        Self { name, subject, connection, issued_at, is_kept, is_in_ledger: false, recorded: None, is_reused: false }
    }

    /// Writes the credential's entry in the ledger, or settles it.
    pub fn list(&mut self, owed: Option<Owed>) {
        self.is_in_ledger = owed.is_some();
        match owed.map(|owed| self.learn(owed)) {
            Some(owed) => self.connection.journal.put(&self.name, Entry::Owed(owed)),
            None => self.connection.journal.remove(&self.name),
        }
    }

    pub fn note(&mut self, milestone: &Milestone, owed: Owed) {
        let owed = self.learn(owed);
        let is_owed = owed.record.revocability != Revocability::NotOwed;
        let is_static = owed.record.expiry == Expiry::Static;
        let (what, stage) = match milestone {
            Milestone::Issued if self.is_kept || is_static => ("issued", Stage::Kept),
            Milestone::Issued => ("issued", if is_owed { Stage::Owed } else { Stage::Expiring }),
            Milestone::Reused => ("reused", Stage::Kept),
            Milestone::Renewed => ("renewed", self.recorded.unwrap_or(Stage::Owed)),
            // An issue that failed is worth a line only if it left something to revoke.
            Milestone::Finished(verdict) if self.recorded.is_none() && (*verdict == Verdict::NeverMade || !is_owed) => {
                return;
            }
            Milestone::Finished(Verdict::NeverMade) => ("never made", Stage::NeverMade),
            Milestone::Finished(Verdict::Revoked) => ("revoked", Stage::Revoked),
            Milestone::Finished(Verdict::Alive(_)) => ("not revoked", Stage::Left),
            Milestone::Finished(verdict) if *verdict == Verdict::Kept || is_static => ("kept", Stage::Kept),
            Milestone::Finished(_) => ("left to expire", Stage::Expiring),
        };
        tracing::info!("{what}: {}", self.subject);
        self.is_reused |= matches!(milestone, Milestone::Reused);
        // If the run is killed, the ledger has the expiry of the credentials that it lists.
        let has_new_expiry = matches!(milestone, Milestone::Renewed) && !self.is_in_ledger;
        let earlier = self.recorded.replace(stage);
        if !self.is_reused && (earlier != Some(stage) || has_new_expiry) {
            let identity = earlier.is_none().then(|| Identity::of(self.connection.scope(), &owed));
            self.connection.history.append(&self.name, identity, Fate::of(stage, &owed));
        }
    }

    pub fn log_failure(&self, progress: &Progress) {
        let (verb, failure) = match progress {
            Progress::Issued(Err(failure)) => ("issue", failure),
            Progress::Extended(Err(failure)) => ("renew", failure),
            Progress::Answered(Answer::Failed(failure)) => ("revoke", failure),
            _ => return,
        };
        tracing::warn!("could not {verb} {}: {}", self.subject, failure.cause());
    }

    pub fn is_in_ledger(&self) -> bool {
        self.is_in_ledger
    }

    pub fn listing(&self) -> Listing {
        Listing { name: self.name.clone(), is_on_disk: self.connection.journal.failure().is_none() }
    }

    fn learn(&mut self, owed: Owed) -> Owed {
        self.subject = subject(&self.name, &owed);
        Owed { issued_at: Some(self.issued_at), origin: Some(Origin::clone(&self.connection.origin).into()), ..owed }
    }
}
