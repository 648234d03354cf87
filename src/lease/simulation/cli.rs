//! The model CLI. It opens a lease after its parent, closes leases in any order, and skips every
//! Close after a failure or a signal.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::oneshot;

use super::handle::reply;
use super::scenario::{Ending, Millis, SECOND};
use super::world::{Happening, World};
use crate::Result;
use crate::lease::machine::{Event, LeaseId, Patience, Role, Terms};
use crate::lease::{Current, Lineage};
use crate::plugin::deadlines::{CLOSE, FAILED_OPEN, SHUTDOWN};

#[derive(Default)]
pub struct Cli {
    lineage: Lineage,
    /// The leases whose Open has not been answered.
    opening: BTreeSet<LeaseId>,
    pub open: Vec<LeaseId>,
    /// The consumers that wait for a credential.
    pub consumers: BTreeMap<LeaseId, oneshot::Receiver<Result<Current>>>,
    /// The releases that have not been answered, with the time of each.
    pub releasing: Vec<(LeaseId, Millis)>,
    has_failed: bool,
    pub shutdown_at: Option<Millis>,
}

impl World {
    pub fn start_cli(&mut self) {
        self.open_children_of(None);
        // A user who waits in vain for an Open presses Ctrl-C too.
        let patience = self.scenario.work + 200 * SECOND;
        self.after(if let Ending::Signal(time) = self.scenario.ending { time } else { patience }, Happening::Shutdown);
    }

    fn open_children_of(&mut self, parent: Option<usize>) {
        let secret = |index| format!("secret-of-lease-{index}");
        let children: Vec<_> =
            (0..self.scenario.leases.len()).filter(|index| self.scenario.leases[*index].parent == parent).collect();
        if let Some(parent) = parent.filter(|_| !children.is_empty()) {
            self.cli.lineage.add(parent as LeaseId, &secret(parent));
        }
        for index in children {
            let prefix = if self.scenario.random.bool() { "Bearer " } else { "" };
            let config = parent.map(|parent| prefix.to_owned() + &secret(parent));
            let parents = self.cli.lineage.parents(config.as_deref().into_iter());
            let terms = Terms { parents, keep: self.scenario.leases[index].keep, ..Terms::default() };
            self.cli.opening.insert(index as LeaseId);
            self.after(0, Happening::Tell(Event::Open(index as LeaseId, terms, reply()).into()));
        }
    }

    pub fn opened(&mut self, id: LeaseId, has_worked: bool) {
        if !has_worked {
            self.cli.has_failed = true;
            return self.release(id, FAILED_OPEN);
        }
        self.cli.open.push(id);
        if self.scenario.leases[id as usize].has_consumer {
            self.after(0, Happening::ConsumerAsks(id));
        }
        self.open_children_of(Some(id as usize));
        self.open_answered(id);
    }

    pub fn consumer_asks(&mut self, id: LeaseId) -> Option<Event> {
        let (reply, answer) = self.cli.open.contains(&id).then(oneshot::channel)?;
        self.cli.consumers.insert(id, answer);
        Some(Event::Wanted(id, reply))
    }

    fn open_answered(&mut self, id: LeaseId) {
        if self.cli.opening.remove(&id) && self.cli.opening.is_empty() {
            let skips_closes = self.cli.has_failed || self.scenario.ending == Ending::ConsumerFails;
            self.after(self.scenario.work, if skips_closes { Happening::Shutdown } else { Happening::WorkIsDone });
        }
    }

    pub fn close_next(&mut self) {
        if self.cli.open.is_empty() && self.cli.releasing.is_empty() {
            self.after(0, Happening::Shutdown);
        }
        while !self.cli.open.is_empty() && self.cli.shutdown_at.is_none() {
            let id = self.cli.open.swap_remove(self.scenario.random.usize(..self.cli.open.len()));
            self.release(id, CLOSE);
            if self.scenario.closes_in_turn {
                break;
            }
        }
    }

    fn release(&mut self, id: LeaseId, patience: Patience) {
        self.cli.releasing.push((id, self.now));
        self.after(0, Happening::Tell(Event::Release(id, patience, reply()).into()));
    }

    /// Returns whether that was the last Close of a run that skipped none.
    pub fn released(&mut self, id: LeaseId) -> bool {
        self.cli.releasing.retain(|(other, _)| *other != id);
        if self.cli.opening.contains(&id) {
            self.open_answered(id);
            return false;
        }
        self.close_next();
        self.cli.open.is_empty() && self.cli.releasing.is_empty() && self.cli.shutdown_at.is_none()
    }

    pub fn shut_down(&mut self) -> Option<Event> {
        self.cli.shutdown_at.is_none().then(|| {
            self.cli.shutdown_at = Some(self.now);
            self.cli.open.clear();
            Event::Drain(Role::Lease, SHUTDOWN, reply())
        })
    }
}
