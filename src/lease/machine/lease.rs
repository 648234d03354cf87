//! The phases of one lease.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::credential::CredentialState;
use super::supply::Supply;
use super::{Action, CredentialId, Keep, LeaseId, Progress, Reply, Role, Terms, Turn};
use crate::lease::credential::{Current, IssuedCredential, Life};
use crate::schema::{Value, rfc3339};
use crate::{Error, Result};

#[derive(Default)]
pub struct LeaseState {
    /// The credential whose issue began last.
    newest: CredentialId,
    pub terms: Terms,
    phase: Phase,
    supply: Supply,
    /// The caller who waits for the first credential.
    opener: Option<Reply<Result<(Value, Life)>>>,
    /// The lease was released or drained. It stays valid while it has dependents, whose revocation may need it.
    is_closed: bool,
    /// How many leases that were made with this one have not ended.
    pub dependents: usize,
    /// The lease's entry in the machine's timers.
    pub wake_at: Option<Timestamp>,
    /// The values are boxed, because a `BTreeMap` allocates room for eleven at a time.
    pub credentials: BTreeMap<CredentialId, Box<CredentialState>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Opening,
    Open,
    /// The lease has ended when it has no credential left.
    Ending,
}

impl LeaseState {
    pub fn opening(id: LeaseId, terms: Terms, reply: Reply<Result<(Value, Life)>>, turn: &mut Turn) -> Self {
        let mut lease = Self { terms, opener: Some(reply), ..Self::default() };
        lease.supply.renew_every = lease.terms.renew_every;
        lease.issue(CredentialId { lease: id, serial: 0 }, turn);
        lease
    }

    fn issue(&mut self, id: CredentialId, turn: &mut Turn) {
        self.newest = id;
        self.credentials.insert(id, CredentialState::new(id, turn.now).into());
        turn.act(Action::Issue(id, self.terms.keep != Keep::No));
    }

    pub fn hear(&mut self, id: CredentialId, progress: Progress, turn: &mut Turn) {
        // A credential that nobody can use is recorded as issued, and then its issue counts as failed.
        if let Progress::Issued(Ok(issued)) = &progress
            && let Some(failure) = self.why_useless(issued, turn)
        {
            self.credentials.entry(id).and_modify(|credential| _ = credential.hear(&progress, turn));
            return self.hear(id, Progress::Issued(Err(failure)), turn);
        }
        let is_refused = self.phase == Phase::Ending && matches!(progress, Progress::Intend(..));
        if is_refused || !self.credentials.get_mut(&id).is_some_and(|credential| credential.hear(&progress, turn)) {
            return;
        }
        match (self.phase, &progress) {
            (Phase::Opening | Phase::Open, Progress::Issued(Ok(issued))) => {
                self.phase = Phase::Open;
                self.supply.reissued(id, issued, turn);
            }
            (Phase::Opening, Progress::Issued(Err(_))) => self.phase = Phase::Ending,
            (Phase::Open, Progress::Extended(Ok(life))) => self.supply.renewed(*life, turn),
            (Phase::Open, Progress::Issued(Err(why)) | Progress::Extended(Err(why))) => self.supply.failed(why, turn),
            _ => {}
        }
        if let Progress::Intend(.., reply) = progress {
            turn.act(Action::Permit(id, reply));
        } else if let Progress::Issued(issued) = progress {
            let opened = issued.map(|issued| (issued.results, issued.life));
            turn.actions.extend(self.opener.take().map(|reply| Action::Opened(id.lease, reply, opened)));
        }
    }

    fn why_useless(&self, issued: &IssuedCredential, turn: &Turn) -> Option<Error> {
        let is_too_late = self.phase == Phase::Ending && self.terms.keep != Keep::Always;
        issued.life.expires_at.filter(|end| *end <= turn.now).map(already_expired).or(is_too_late.then(run_has_ended))
    }

    pub fn wanted(&mut self, reply: Reply<Result<Current>>, turn: &mut Turn) {
        if self.phase == Phase::Open {
            self.supply.wanted(reply, turn);
        }
    }

    pub fn reject(&mut self) {
        if self.terms.keep == Keep::IfHandedOver {
            self.terms.keep = Keep::No;
        }
    }

    pub fn disown(&mut self) {
        (self.terms.keep, self.is_closed) = (Keep::Always, true);
    }

    /// Also retries the failed revocations now, since their pauses can be longer than anyone will wait.
    pub fn close(&mut self, turn: &mut Turn) {
        self.is_closed = true;
        self.credentials.values_mut().for_each(|credential| credential.retry_now(turn));
    }

    /// Does whatever is due.
    pub fn advance(&mut self, turn: &mut Turn) {
        if self.is_closed && self.dependents == 0 && self.phase != Phase::Ending {
            (self.phase, self.supply) = (Phase::Ending, Supply::default());
            turn.act(Action::Withdraw(self.newest.lease));
        }
        if self.phase == Phase::Ending && self.credentials.get(&self.newest).is_some_and(|it| it.is_abandoned(turn)) {
            self.hear(self.newest, Progress::Issued(Err(run_has_ended().uncertain())), turn);
        }
        let current = (self.phase == Phase::Open).then_some(self.supply.current);
        if current.and_then(|id| self.credentials.get_mut(&id)).is_some_and(|it| self.supply.advance(it, turn)) {
            self.issue(CredentialId { serial: self.newest.serial + 1, ..self.newest }, turn);
        }
        self.credentials.retain(|_, credential| credential.advance(current, self.terms.keep != Keep::No, turn));
    }

    pub fn is_open(&self) -> bool {
        self.terms.role == Role::Lease && self.phase == Phase::Open && !self.is_closed
    }

    pub fn is_unanswered(&self) -> bool {
        self.phase == Phase::Ending && !self.credentials.values().all(|credential| credential.is_being_confirmed())
    }

    pub fn has_ended(&self) -> bool {
        self.phase == Phase::Ending && self.credentials.is_empty()
    }
}

pub fn run_has_ended() -> Error {
    Error::new("The run ended before the credential was ready")
}

fn already_expired(end: Timestamp) -> Error {
    Error::new("The new credential has already expired")
        .detail(format!("It expired at {}.", rfc3339(end)))
        .remedy("Check this machine's clock, and that the login has not expired.")
}
