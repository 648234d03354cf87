//! One lease, as the session and delivery see it.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;

use super::{Driver, Source};
use crate::Result;
use crate::host::clock;
use crate::lease::connection::Connection;
use crate::lease::credential::Current;
use crate::lease::machine::{Event, LeaseId, Patience};
use crate::lease::report::{crashed, lease_has_ended};
use crate::lease::warnings::Warnings;
use crate::schema::Diagnostic;

pub struct Lease {
    /// Names the lease outside this process, where it must not be guessed.
    pub id: String,
    /// Names the lease to the machine.
    pub number: LeaseId,
    pub connection: Arc<Connection>,
    pub warnings: Arc<Warnings>,
    pub(super) driver: Driver,
    /// None for a login, which its client has issued.
    pub(super) source: Option<Source>,
    pub(super) renew_at: watch::Sender<Option<Timestamp>>,
    /// None once the lease is ending.
    pub(super) attachments: Mutex<Option<Vec<Box<dyn Any + Send>>>>,
}

impl Lease {
    /// Keeps a file or a server until the lease ends, and then drops it.
    pub fn attach(&self, attachment: impl Any + Send) {
        if let Some(attachments) = &mut *self.attachments.lock().unwrap() {
            attachments.push(Box::new(attachment));
        }
    }

    /// The newest credential, reissued first if that is due. Callers share one reissue.
    pub async fn current(&self) -> Result<Current> {
        self.driver.ask(|reply| Event::Wanted(self.number, reply)).await.map_err(|_| lease_has_ended())?
    }

    pub fn renew_at(&self) -> Option<Timestamp> {
        *self.renew_at.borrow()
    }

    /// When the next renewal is due. If one is due now, this waits up to `limit` for it to be tried,
    /// and returns None if it is not, as with a reissue that no consumer asks for.
    pub async fn next_renewal(&self, limit: Duration) -> Option<Timestamp> {
        let mut renew_at = self.renew_at.subscribe();
        let due = (*renew_at.borrow_and_update())?;
        if clock::time_until(due) < Duration::from_millis(50) {
            tokio::time::timeout(limit, renew_at.changed()).await.ok()?.ok()?;
        }
        self.renew_at()
    }

    /// Says that a lease which was issued will not be handed over.
    pub fn reject(&self) {
        self.driver.send(Event::Reject(self.number));
    }

    /// Returns the lease's warnings, and a report of each credential that is not known to be gone.
    pub async fn release(&self, patience: Patience) -> Vec<Diagnostic> {
        let report = self.driver.ask(|reply| Event::Release(self.number, patience, reply)).await;
        let warnings = self.warnings.take().into_iter().map(Diagnostic::warning);
        warnings.chain(report.unwrap_or_else(|_| vec![crashed().into()])).collect()
    }
}
