//! What has to hold after every step.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::oneshot::error::TryRecvError;

use super::handle::serial_of;
use super::scenario::{Millis, SECOND, Weather};
use super::service::Truth;
use super::world::{LOGIN, World};
use crate::lease::machine::{Action, CredentialId, Event, Keep, LeaseId, Milestone, Obstacle, Progress};
use crate::lease::verdict::Verdict;
use crate::lease::{Renewal, Revocability};

/// With the 1.5 s of a Renew before it, a longer Close comes too near to OpenTofu's panic at 10 s.
const CLOSE_BOUND: Millis = 6500;
/// A create that is under way, and then a silent service, for each of a chain's leases and the login.
const SHUTDOWN_BOUND_FOR_EACH_LEASE: Millis = 87 * SECOND;

/// Says which promise was broken.
pub type Broken = String;

#[derive(Default)]
pub struct Observations {
    /// Until when `status` lists each credential, by what is on disk.
    listed_until: BTreeMap<CredentialId, Millis>,
    /// The credentials that the user asked to keep, or was told would run out.
    excused: BTreeSet<CredentialId>,
    reported: BTreeSet<CredentialId>,
    /// The finished credentials that are not listed, of which the driver keeps nothing.
    forgotten: BTreeSet<CredentialId>,
    /// The leases that were opened and have not ended.
    live: BTreeSet<LeaseId>,
}

impl Observations {
    pub fn list(&mut self, id: CredentialId, until: Option<Millis>) {
        self.listed_until.insert(id, until.unwrap_or(Millis::MIN));
    }
}

fn require(holds: bool, promise: &str, subject: impl std::fmt::Debug) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(format!("Broken: {promise} ({subject:?})")) }
}

impl World {
    pub fn observe_event(&mut self, event: &Event) {
        match event {
            Event::Open(id, ..) if *id != LOGIN.lease => drop(self.seen.live.insert(*id)),
            Event::Progress(id, Progress::Issued(Ok(_))) if self.truths[id].spec.keep != Keep::No => {
                self.seen.excused.insert(*id);
            }
            _ => {}
        }
    }

    pub fn check_action(&mut self, action: &Action) -> Result<(), Broken> {
        let now = self.now;
        match action {
            Action::Permit(id, _) => {
                // A parent may be reissued for the revocation of its children.
                let is_allowed = self.cli.shutdown_at.is_none() || self.has_live_child(id.lease);
                require(is_allowed, "no create starts once the run is ending", id)?;
                let is_listed = self.ledger.contains_key(id) || self.unwritten.contains_key(id);
                let is_owed = self.truths[id].spec.revocability != Revocability::NotOwed;
                require(is_listed || !is_owed, "no create is ahead of the ledger", id)
            }
            Action::Revoke(LOGIN, _) => {
                require(self.seen.live.is_empty(), "a login ends after every lease", &self.seen.live)
            }
            Action::Withdraw(id) => require(!self.has_live_child(*id), "children end before their parents", id),
            Action::Opened(id, _, Ok(_)) => require(
                self.truths[&CredentialId { lease: *id, serial: 0 }].works(now),
                "Open hands over a credential that works",
                id,
            ),
            Action::Opened(id, _, Err(_)) => {
                self.seen.excused.remove(&CredentialId { lease: *id, serial: 0 });
                require(
                    !self.is_healthy() || self.cli.shutdown_at.is_some(),
                    "a slow and healthy service fails no Open",
                    id,
                )
            }
            Action::Supply(lease, _, Ok(current)) => {
                let id = CredentialId { lease: *lease, serial: serial_of(current) };
                require(self.truths[&id].works(now), "a consumer gets a credential that works", id)
            }
            Action::Supply(id, _, Err(failure)) => {
                require(!self.can_renew() || !self.cli.open.contains(id), "a consumer is kept supplied", (id, failure))
            }
            Action::Note(id, Milestone::Finished(verdict), _) => self.check_finish(*id, verdict),
            Action::Forget(id) => {
                let is_listed = self.unwritten.get(id).map_or(self.ledger.contains_key(id), Option::is_some);
                require(is_listed || self.seen.forgotten.insert(*id), "a credential is forgotten once", id)
            }
            Action::Ended(id) => {
                self.seen.live.remove(id);
                Ok(())
            }
            Action::Released(.., unrevoked) => {
                self.seen.reported.extend(unrevoked.iter().map(|one| one.id));
                let unknown = unrevoked.iter().find(|one| self.seen.forgotten.contains(&one.id));
                require(unknown.is_none(), "the driver still knows each credential that is reported", unknown)?;
                let has_failed = unrevoked.iter().any(|one| !matches!(one.obstacle, Obstacle::UnderWay));
                require(!has_failed || !self.is_healthy(), "a slow and healthy service fails no Close", unrevoked)
            }
            _ => Ok(()),
        }
    }

    fn check_finish(&mut self, id: CredentialId, verdict: &Verdict) -> Result<(), Broken> {
        let spec = self.truths[&id].spec;
        match verdict {
            Verdict::Kept => require(spec.keep != Keep::No, "only what the user asked for is kept", id),
            _ if spec.revocability == Revocability::NotOwed => Ok(()),
            Verdict::RunsOut => {
                self.seen.excused.insert(id);
                require(spec.revocability == Revocability::OnlyExpires, "only what cannot be revoked runs out", id)
            }
            verdict => self.check_verdict(id, verdict),
        }
    }

    pub fn check_verdict(&self, id: CredentialId, verdict: &Verdict) -> Result<(), Broken> {
        let is_called_gone = verdict.settles_entry() && !self.unwritten.contains_key(&id);
        let is_gone = !self.truths[&id].works(self.now) && !self.truths[&id].is_being_made;
        require(!is_called_gone || is_gone, "nothing is called gone that is not", (id, verdict))
    }

    pub fn check_state(&mut self, is_running: bool) -> Result<(), Broken> {
        for (id, truth) in &self.truths {
            let is_listed = || self.seen.listed_until.get(id).is_some_and(|until| self.now < *until);
            let is_accounted_for = !self.is_owed(id, truth) || is_listed() || self.unwritten.contains_key(id);
            require(is_accounted_for, "each credential is revoked, expired or listed", id)?;
            let must_work = is_running && truth.spec.renewal == Renewal::Extend && self.cli.open.contains(&id.lease);
            let has_lapsed = must_work && self.can_renew() && truth.could_work(self.now) && !truth.works(self.now);
            require(!has_lapsed, "a credential is valid for as long as the service allows", id)?;
        }
        for (id, answer) in self.cli.consumers.iter_mut().filter(|(id, _)| is_running && self.cli.open.contains(id)) {
            require(matches!(answer.try_recv(), Err(TryRecvError::Empty)), "an open lease refuses no consumer", id)?;
        }
        let awake_since = |time: Millis| self.now - time - self.slept;
        for (id, time) in self.cli.releasing.iter().filter(|_| is_running) {
            require(awake_since(*time) <= CLOSE_BOUND, "Close answers within its bound", id)?;
        }
        let bound = SHUTDOWN_BOUND_FOR_EACH_LEASE * (self.scenario.leases.len() as Millis + 1);
        require(!is_running || self.cli.shutdown_at.is_none_or(|time| awake_since(time) <= bound), "Shutdown ends", ())
    }

    /// After the last Close, which is the last chance to tell the user.
    pub fn check_all_is_reported(&self) -> Result<(), Broken> {
        let mut unreported = self.owed().filter(|id| *id != LOGIN && !self.seen.reported.contains(id));
        unreported.next().map_or(Ok(()), |id| require(false, "the Closes report all that may be alive", id))
    }

    pub fn check_drained(&self) -> Result<(), Broken> {
        let left = self.owed().next().filter(|_| self.is_healthy());
        require(left.is_none(), "a slow and healthy service is left with nothing", left)
    }

    pub fn check_end(&self, is_running: bool) -> Result<(), Broken> {
        require(!is_running, "the provider exits", ())?;
        let can_be_swept = |id: &CredentialId| {
            let spec = self.truths[id].spec;
            spec.is_findable && spec.revocability == Revocability::ById && self.ledger.contains_key(id)
        };
        let left = self.owed().find(can_be_swept).filter(|_| self.is_healthy());
        require(left.is_none(), "a sweep revokes what a healthy service can find", left)
    }

    fn owed(&self) -> impl Iterator<Item = CredentialId> {
        self.truths.iter().filter(|(id, truth)| self.is_owed(id, truth)).map(|(id, _)| *id)
    }

    /// Whether the credential works or is going to, although it is meant to end with the run.
    fn is_owed(&self, id: &CredentialId, truth: &Truth) -> bool {
        (truth.is_being_made || truth.works(self.now))
            && truth.spec.revocability != Revocability::NotOwed
            && !self.seen.excused.contains(id)
    }

    fn has_live_child(&self, parent: LeaseId) -> bool {
        self.seen.live.iter().any(|id| self.scenario.leases[*id as usize].parent == Some(parent as usize))
    }

    fn is_healthy(&self) -> bool {
        matches!(self.scenario.weather, Weather::Fine | Weather::Slow) && self.slept == 0
    }

    fn can_renew(&self) -> bool {
        !matches!(self.scenario.weather, Weather::Faulty(_)) && self.slept == 0
    }
}
