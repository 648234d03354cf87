//! The phase of every lease, as a value with no I/O, lock or clock.
//!
//! [`Machine::step`] applies an event to one lease, and then lets that lease do whatever has become
//! due. `docs/architecture.md` has the tables of transitions.

mod credential;
mod event;
mod lease;
mod release;
mod supply;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

pub use event::*;
use lease::LeaseState;
pub use lease::run_has_ended;
use release::Waiting;
pub use release::{DrainLimits, Load, Patience, Wait};

#[derive(Default)]
pub struct Machine {
    leases: BTreeMap<LeaseId, LeaseState>,
    /// When each lease next has something due.
    timers: BTreeSet<(Timestamp, LeaseId)>,
    waiting: Waiting,
    turn: Turn,
}

impl Machine {
    /// The seed decides the jitter.
    pub fn new(seed: u64) -> Self {
        Self { turn: Turn { random: fastrand::Rng::with_seed(seed), ..Turn::default() }, ..Self::default() }
    }

    /// `now` must never go back.
    pub fn step(&mut self, now: Timestamp, event: Event) -> Vec<Action> {
        self.turn.now = now;
        match event {
            Event::Open(id, terms, reply) if self.turn.drain.is_some() && terms.role == Role::Lease => {
                self.turn.actions.extend([Action::Opened(id, reply, Err(run_has_ended())), Action::Ended(id)]);
            }
            Event::Open(id, mut terms, reply) => {
                terms.parents.retain(|id| self.leases.get_mut(id).map(|parent| parent.dependents += 1).is_some());
                self.leases.insert(id, LeaseState::opening(id, terms, reply, &mut self.turn));
            }
            Event::Progress(id, progress) => self.apply(id.lease, |lease, turn| lease.hear(id, progress, turn)),
            Event::Reject(id) => self.apply(id, |lease, _| lease.reject()),
            Event::Disown(id) => self.apply(id, |lease, _| lease.disown()),
            Event::Wanted(id, reply) => self.apply(id, |lease, turn| lease.wanted(reply, turn)),
            Event::Release(id, patience, reply) => self.release(id, patience, reply),
            Event::Drain(role, limits, reply) => self.drain(role, limits, reply),
            Event::Wake => {}
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(time, _)| *time <= now) {
            self.advance(id);
        }
        self.answer_waiting();
        // The history gets a credential before the ledger drops it, and no call is ever ahead of the ledger.
        self.turn.actions.sort_by_key(|it| (!matches!(it, Action::Note(..)), !matches!(it, Action::List(..))));
        std::mem::take(&mut self.turn.actions)
    }

    /// When the machine next needs an [`Event::Wake`].
    pub fn wake_at(&self) -> Option<Timestamp> {
        let deadlines = self.waiting.releases.iter().map(|(_, _, deadline, _)| *deadline);
        deadlines.chain(self.timers.first().map(|(time, _)| *time)).min()
    }

    /// A late event for a lease that has ended is dropped.
    fn apply(&mut self, id: LeaseId, change: impl FnOnce(&mut LeaseState, &mut Turn)) {
        self.leases.entry(id).and_modify(|lease| change(lease, &mut self.turn));
        self.advance(id);
    }

    /// Lets a lease do what is due. If that ends it, its parents may be free to end too.
    fn advance(&mut self, id: LeaseId) {
        let Some(lease) = self.leases.get_mut(&id) else { return };
        lease.advance(&mut self.turn);
        self.waiting.observe(id, lease);
        if let Some(old) = std::mem::replace(&mut lease.wake_at, self.turn.wake_at.take()) {
            self.timers.remove(&(old, id));
        }
        if !lease.has_ended() {
            return self.timers.extend(lease.wake_at.map(|time| (time, id)));
        }
        self.turn.act(Action::Ended(id));
        for parent in self.leases.remove(&id).into_iter().flat_map(|lease| lease.terms.parents) {
            self.leases.entry(parent).and_modify(|parent| parent.dependents -= 1);
            self.advance(parent);
        }
    }
}

/// What the parts of the machine share while they handle an event.
#[derive(Default)]
struct Turn {
    now: Timestamp,
    random: fastrand::Rng,
    actions: Vec<Action>,
    /// The credentials that were given up, for the next release to report.
    given_up: Vec<Unrevoked>,
    /// When the latest drain began, and its limits. None until the run is ending.
    drain: Option<(Timestamp, DrainLimits)>,
    /// When a revocation was last begun, accepted or finished.
    progress_at: Timestamp,
    /// The earliest future time that [`Self::is_due`] was given while the current lease advanced.
    wake_at: Option<Timestamp>,
}

impl Turn {
    fn act(&mut self, action: Action) {
        self.actions.push(action);
    }

    fn has_passed(&self, time: Option<Timestamp>) -> bool {
        time.is_some_and(|time| time <= self.now)
    }

    /// Returns whether `time` has come. If it has not, the current lease is woken at that time.
    fn is_due(&mut self, time: Option<Timestamp>) -> bool {
        self.wake_at = time.filter(|time| *time > self.now).into_iter().chain(self.wake_at).min();
        self.has_passed(time)
    }

    /// Zero if the time has passed.
    fn until(&self, time: Timestamp) -> Duration {
        time.duration_since(self.now).try_into().unwrap_or_default()
    }
}
