//! Releasing one lease and draining them all, and how long the callers wait for the revocations.

use std::collections::BTreeSet;
use std::mem::take;
use std::time::Duration;

use jiff::Timestamp;

use super::{Action, LeaseId, LeaseState, Machine, Reply, Role};
use crate::schema::Diagnostic;

/// What the release of a lease waits for, and for how long at most.
#[derive(Clone, Copy, Debug)]
pub struct Patience {
    pub rule: fn(Load) -> Wait,
    pub limit: Duration,
}

/// How many other leases are open, and how many are unanswered, at the moment when one is released.
pub struct Load {
    pub open: usize,
    pub unanswered: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Nothing,
    /// Until the service has finished or accepted this lease's revocations.
    OwnAnswer,
    /// Until every lease that was released so far has ended.
    All,
}

#[derive(Clone, Copy, Debug)]
pub struct DrainLimits {
    /// How long a create that is under way may take, before it is treated as lost.
    pub create: Duration,
    /// How long failed revocations are tried again while no revocation makes progress.
    pub retries: Duration,
    /// How long a revocation that has not failed is waited for while no revocation makes progress.
    pub silence: Duration,
}

/// The callers who wait, and the sets of leases that spare each event a visit to every lease.
#[derive(Default)]
pub(super) struct Waiting {
    pub releases: Vec<(LeaseId, Wait, Timestamp, Reply<Vec<Diagnostic>>)>,
    drains: Vec<Reply<()>>,
    /// The leases that were handed over and have not been released.
    open: BTreeSet<LeaseId>,
    /// The leases with a revocation that the service has neither finished nor accepted.
    unanswered: BTreeSet<LeaseId>,
    /// The leases that were released, and whose outcome no release has reported.
    unreported: BTreeSet<LeaseId>,
    /// The leases that a drain has closed.
    draining: BTreeSet<LeaseId>,
}

impl Waiting {
    pub fn observe(&mut self, id: LeaseId, lease: &LeaseState) {
        for (set, is_member) in [(&mut self.open, lease.is_open()), (&mut self.unanswered, lease.is_unanswered())] {
            let _ = if is_member { set.insert(id) } else { set.remove(&id) };
        }
        if lease.has_ended() {
            self.unreported.remove(&id);
            self.draining.remove(&id);
        }
    }
}

impl Machine {
    pub(super) fn release(&mut self, id: LeaseId, patience: Patience, reply: Reply<Vec<Diagnostic>>) {
        let Waiting { releases, open, unanswered, unreported, .. } = &mut self.waiting;
        open.remove(&id);
        let wait = (patience.rule)(Load { open: open.len(), unanswered: unanswered.len() });
        releases.push((id, wait, self.turn.now + patience.limit, reply));
        unreported.extend(self.leases.contains_key(&id).then_some(id));
        let waited_for = if wait == Wait::All { unreported.clone() } else { [id].into() };
        waited_for.into_iter().for_each(|id| self.apply(id, LeaseState::close));
    }

    pub(super) fn drain(&mut self, role: Role, limits: DrainLimits, reply: Reply<()>) {
        (self.turn.drain, self.turn.progress_at) = (Some((self.turn.now, limits)), self.turn.now);
        self.waiting.drains.push(reply);
        self.waiting.draining.extend(self.leases.iter().filter(|(_, it)| it.terms.role == role).map(|(id, _)| id));
        self.waiting.draining.clone().into_iter().for_each(|id| self.apply(id, LeaseState::close));
    }

    /// Every release reports the credentials that were given up since the last one. A release whose
    /// time has run out adds those that it waited for, unless a later release can still report them.
    pub(super) fn answer_waiting(&mut self) {
        let Waiting { releases, drains, open, unanswered, unreported, draining } = &mut self.waiting;
        for (id, wait, deadline, reply) in take(releases) {
            let is_unanswered = wait == Wait::OwnAnswer && unanswered.contains(&id);
            if (is_unanswered || wait == Wait::All && !unreported.is_empty()) && self.turn.now < deadline {
                releases.push((id, wait, deadline, reply));
                continue;
            }
            let has_failed = || self.leases[&id].credentials.values().any(|credential| credential.failure.is_some());
            let overdue = match wait {
                Wait::All => take(unreported),
                _ if is_unanswered && (open.is_empty() || has_failed()) => unreported.take(&id).into_iter().collect(),
                _ => BTreeSet::new(),
            };
            let mut report = take(&mut self.turn.given_up);
            for id in overdue {
                let credentials = self.leases.get_mut(&id).into_iter().flat_map(|lease| lease.credentials.values_mut());
                report.extend(credentials.filter_map(|credential| credential.report()));
            }
            self.turn.act(Action::Released(id, reply, report));
        }
        if draining.is_empty() {
            self.turn.actions.extend(drains.drain(..).map(Action::Drained));
        }
    }
}
