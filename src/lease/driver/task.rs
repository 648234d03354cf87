//! Carrying out the machine's actions.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::Lease;
use crate::host::clock;
use crate::lease::context::PendingIssue;
use crate::lease::machine::{Action, CredentialId, Event, LeaseId, Machine, Progress};
use crate::lease::report;
use crate::lease::trail::Trail;
use crate::lease::verdict::Answer;
use crate::{Error, Result};

/// An event, with the lease that it opens.
pub type Message = (Option<Arc<Lease>>, Event);

#[derive(Default)]
pub struct Task {
    leases: HashMap<LeaseId, Arc<Lease>>,
    /// The trail of a credential that was given up stays, for a later release to report.
    trails: HashMap<CredentialId, Trail>,
    calls: HashMap<CredentialId, AbortOnDropHandle<()>>,
}

impl Task {
    pub async fn run(mut messages: UnboundedReceiver<Message>) {
        let (mut task, mut machine) = (Self::default(), Machine::new(fastrand::u64(..)));
        loop {
            let (new_lease, event) = tokio::select! {
                biased;
                Some(message) = messages.recv() => message,
                () = clock::sleep_until(machine.wake_at()) => (None, Event::Wake),
            };
            task.leases.extend(new_lease.map(|lease| (lease.number, lease)));
            if let Event::Progress(id, progress) = &event {
                task.trails.get(id).inspect(|trail| trail.log_failure(progress));
            }
            machine.step(clock::now(), event).into_iter().for_each(|action| task.perform(action));
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::List(id, owed) => _ = self.trails.entry(id).and_modify(|trail| trail.list(owed)),
            Action::Note(id, milestone, owed) => _ = self.trails.entry(id).and_modify(|it| it.note(&milestone, owed)),
            Action::Forget(id) if self.trails[&id].is_in_ledger() => drop(self.calls.remove(&id)),
            Action::Forget(id) => drop((self.calls.remove(&id), self.trails.remove(&id))),
            Action::Issue(id, is_kept) => {
                let (lease, report) = (self.leases[&id.lease].clone(), Box::new(self.reporter(id)));
                let trail = self.trails.entry(id).or_insert(Trail::new(lease.connection.clone(), is_kept));
                let Some(issuer) = lease.source.as_ref().map(|source| source.issuer.clone()) else { return };
                let (origin, warnings) = (lease.connection.origin.clone(), lease.warnings.clone());
                let pending = PendingIssue { name: trail.name.clone(), is_kept, origin, warnings, report };
                self.call(id, async move { issuer.issue(pending.into()).await }, Progress::Issued);
            }
            Action::Extend(id, handle, limit) => {
                let late = |_| Error::new("The service did not renew it in time").transient().uncertain();
                self.call(id, async move { timeout(limit, handle.extend()).await.map_err(late)? }, Progress::Extended);
            }
            Action::Revoke(id, handle) => {
                let (connection, report) = (self.leases[&id.lease].connection.clone(), self.reporter(id));
                let attempt = async move { Ok(connection.revoke(&*handle, || report(Progress::Accepted)).await) };
                self.call(id, attempt, |answer| Progress::Answered(answer.unwrap_or_else(Answer::Failed)));
            }
            Action::Opened(_, reply, opened) => drop(reply.send(opened)),
            Action::Supply(_, reply, current) => drop(reply.send(current)),
            Action::Released(_, reply, unrevoked) => {
                let listed = unrevoked.into_iter().map(|one| (self.trails[&one.id].listing(), one));
                let _ = reply.send(report::unrevoked(listed.collect()));
            }
            Action::Permit(_, reply) | Action::Drained(reply) => _ = reply.send(()),
            Action::Scheduled(id, time) => _ = self.leases[&id].renew_at.send_replace(time),
            Action::Warn(id, trouble, record) => {
                let Lease { source: Some(source), warnings, .. } = &*self.leases[&id] else { return };
                warnings.set("life", trouble.map(|trouble| report::trouble(trouble, &record, &source.delivery_advice)));
            }
            Action::Withdraw(id) => drop(self.leases[&id].attachments.lock().unwrap().take()),
            Action::Ended(id) => drop(self.leases.remove(&id)),
        }
    }

    /// Starts a credential's call, and abandons the one before. A call that panics may have worked.
    fn call<T: 'static>(
        &mut self,
        id: CredentialId,
        call: impl Future<Output = Result<T>> + Send + 'static,
        to_progress: fn(Result<T>) -> Progress,
    ) {
        let outcome = AssertUnwindSafe(call).catch_unwind().unwrap_or_else(|_| Err(report::crashed().uncertain()));
        self.calls.insert(id, AbortOnDropHandle::new(tokio::spawn(outcome.map(to_progress).map(self.reporter(id)))));
    }

    fn reporter(&self, id: CredentialId) -> impl Fn(Progress) + Send + Sync + use<> {
        let driver = self.leases[&id.lease].driver.clone();
        move |progress| driver.send(Event::Progress(id, progress))
    }
}
