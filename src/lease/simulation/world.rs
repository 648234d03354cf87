//! Simulated time, and the model driver that joins the machine to the service, the CLI and the ledger.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::oneshot::Receiver;

use super::cli::Cli;
use super::handle::{self, reply};
use super::promises::{Broken, Observations};
use super::scenario::{LeaseSpec, Millis, Mishap, SECOND, Scenario};
use super::service::{Call, Fate, Request, Truth};
use crate::Error;
use crate::host::clock::SteadyClock;
use crate::lease::machine::{Action, CredentialId, Event, Keep, LeaseId, Machine, Progress, Role, Terms};
use crate::lease::verdict::{Answer, Owed};
use crate::lease::{Expiry, Life, Renewal, Revocability};
use crate::plugin::deadlines::SHUTDOWN;

const START: Millis = 1_800_000_000 * SECOND;
pub const LOGIN: CredentialId = CredentialId { lease: 99, serial: 0 };

#[derive(Debug)]
pub enum Happening {
    Tell(Box<Event>),
    LoggedIn(CredentialId),
    PermitIsRead(CredentialId, Receiver<()>),
    Arrived(Request),
    Replied(Request),
    ExtensionTimedOut(CredentialId, u32),
    ConsumerAsks(LeaseId),
    WorkIsDone,
    Shutdown,
    Mishap(Mishap),
    Sweep,
}

pub struct World {
    pub scenario: Scenario,
    /// The true time since the start.
    pub now: Millis,
    agenda: BTreeMap<(Millis, u32), Happening>,
    planned: u32,
    /// None once the provider has exited or been killed.
    machine: Option<Machine>,
    steps: u32,
    has_drained_leases: bool,
    clock: SteadyClock,
    /// How far the time of day has gone back, and for how long the timers have stood still.
    stepped_back: Millis,
    pub slept: Millis,
    /// The machine's clock, less the true time.
    lead: Millis,
    wakes_at: Millis,
    pub cli: Cli,
    pub truths: BTreeMap<CredentialId, Truth>,
    pub ledger: BTreeMap<CredentialId, Owed>,
    /// The entries that are out of date on a full disk, which a mark beside the journal tells of.
    pub unwritten: BTreeMap<CredentialId, Option<Owed>>,
    is_disk_full: bool,
    pub seen: Observations,
    trace: Option<String>,
}

impl World {
    pub fn new(mut scenario: Scenario, is_traced: bool) -> Self {
        Self {
            trace: is_traced.then(|| format!("{scenario:#?}\n")),
            machine: Some(Machine::new(scenario.random.u64(..))),
            scenario,
            now: 0,
            agenda: BTreeMap::new(),
            planned: 0,
            steps: 0,
            has_drained_leases: false,
            clock: SteadyClock::default(),
            stepped_back: 0,
            slept: 0,
            lead: 0,
            wakes_at: 0,
            cli: Cli::default(),
            truths: BTreeMap::new(),
            ledger: BTreeMap::new(),
            unwritten: BTreeMap::new(),
            is_disk_full: false,
            seen: Observations::default(),
        }
    }

    pub fn run(&mut self) -> Result<(), Broken> {
        self.read_clock();
        for (time, mishap) in std::mem::take(&mut self.scenario.mishaps) {
            self.after(time, Happening::Mishap(mishap));
        }
        if self.scenario.has_login {
            self.log_in()?;
        }
        self.start_cli();
        loop {
            let wake_at =
                self.machine.as_ref().and_then(Machine::wake_at).map(|time| self.true_time(time).max(self.wakes_at));
            let next = self.agenda.first_key_value().map(|((time, _), _)| *time);
            let event = match (wake_at, next) {
                (Some(wake_at), next) if next.is_none_or(|next| wake_at < next) => {
                    self.now = self.now.max(wake_at);
                    Some(Event::Wake)
                }
                (_, None) => return self.check_end(self.machine.is_some()),
                _ => self.next_happening()?,
            };
            if let Some(event) = event {
                self.step(event)?;
                self.steps += 1;
                if Some(self.steps) == self.scenario.kill_after_steps {
                    self.exit();
                }
            }
            self.check_state(self.machine.is_some())?;
        }
    }

    fn next_happening(&mut self) -> Result<Option<Event>, Broken> {
        let Some(((time, _), happening)) = self.agenda.pop_first() else { return Ok(None) };
        self.now = time;
        let is_elsewhere = matches!(happening, Happening::Arrived(_) | Happening::Sweep);
        if !is_elsewhere && self.machine.is_none() {
            return Ok(None);
        }
        if !is_elsewhere && time < self.wakes_at {
            self.after(self.wakes_at - time, happening);
            return Ok(None);
        }
        self.log(&happening);
        match happening {
            Happening::Tell(event) => return Ok(Some(*event)),
            Happening::LoggedIn(id) => return Ok(self.logged_in(id)),
            Happening::PermitIsRead(id, permit) => self.permit_is_read(id, permit),
            Happening::Replied(request) => self.replied(request),
            Happening::ExtensionTimedOut(id, call) => return Ok(self.extension_timed_out(id, call)),
            Happening::ConsumerAsks(id) => {
                return Ok(self.consumer_asks(id));
            }
            Happening::Shutdown => return Ok(self.shut_down()),
            Happening::Arrived(request) => self.arrived(request),
            Happening::WorkIsDone => self.close_next(),
            Happening::Mishap(Mishap::ClockGoesBack(step)) => {
                // A step that undoes a suspend before the clock is read again cannot be seen.
                self.read_clock();
                self.stepped_back += step;
            }
            Happening::Mishap(Mishap::Suspend(time)) => {
                self.read_clock();
                (self.slept, self.wakes_at) = (self.slept + time, self.now + time);
            }
            Happening::Mishap(Mishap::DiskIsFull(is_full)) => self.is_disk_full = is_full,
            Happening::Sweep => self.sweep()?,
        }
        Ok(None)
    }

    fn step(&mut self, event: Event) -> Result<(), Broken> {
        let now = self.read_clock();
        self.log(&event);
        self.observe_event(&event);
        for action in self.machine.as_mut().map(|machine| machine.step(now, event)).unwrap_or_default() {
            self.log(&action);
            self.check_action(&action)?;
            self.perform(action)?;
        }
        Ok(())
    }

    fn perform(&mut self, action: Action) -> Result<(), Broken> {
        match action {
            Action::Issue(id, _) if id != LOGIN => self.start_issue(id),
            Action::Permit(id, reply) => _ = (reply.send(()), self.send(id, Call::Create)),
            Action::Extend(id, _, limit) => {
                let call = self.send(id, Call::Extend);
                self.after(limit.as_millis() as Millis, Happening::ExtensionTimedOut(id, call));
            }
            Action::Forget(id) => self.abandon_call(id),
            Action::Revoke(id, handle) => drop(self.send(id, Call::Revoke { by_name: handle.record().id.is_none() })),
            Action::List(id, owed) => {
                self.unwritten.insert(id, owed);
                for (id, owed) in if self.is_disk_full { BTreeMap::new() } else { std::mem::take(&mut self.unwritten) }
                {
                    self.write(id, owed);
                }
            }
            Action::Opened(id, _, opened) if id != LOGIN.lease => self.opened(id, opened.is_ok()),
            Action::Supply(id, _, current) => {
                self.cli.consumers.remove(&id);
                let pause = match current {
                    Ok(current) => current.refresh_at.map(|time| (self.true_time(time) - self.now).max(50)),
                    Err(_) => Some(self.scenario.work / 4 + SECOND),
                };
                pause.into_iter().for_each(|pause| self.after(pause, Happening::ConsumerAsks(id)));
            }
            Action::Released(id, ..) if self.released(id) => self.check_all_is_reported()?,
            Action::Drained(_) if std::mem::replace(&mut self.has_drained_leases, true) => {
                self.check_drained()?;
                self.exit();
            }
            Action::Drained(_) => self.after(0, Happening::Tell(Event::Drain(Role::Login, SHUTDOWN, reply()).into())),
            _ => {}
        }
        Ok(())
    }

    fn write(&mut self, id: CredentialId, owed: Option<Owed>) {
        self.seen.list(id, owed.as_ref().map(|owed| owed.ends_by().map_or(Millis::MAX, |end| self.true_time(end))));
        let _ = match owed {
            Some(owed) => self.ledger.insert(id, owed),
            None => self.ledger.remove(&id),
        };
    }

    fn log_in(&mut self) -> Result<(), Broken> {
        let (renewal, revocability, expiry) = (Renewal::Extend, Revocability::ById, Expiry::EndsIt);
        let ttl = 3600 * SECOND;
        let spec = LeaseSpec {
            renewal,
            revocability,
            expiry,
            keep: Keep::No,
            ttl: Some(ttl),
            max_ttl: 1000 * ttl,
            parent: None,
            ..self.scenario.leases[0]
        };
        let mut truth = Truth::new(spec, false);
        let life = Life::until(self.machine_time(truth.make(self.now)));
        let issued = Progress::Issued(Ok(handle::issued(LOGIN, truth.handle(true), life, renewal)));
        self.truths.insert(LOGIN, truth);
        let terms = Terms { role: Role::Login, ..Terms::default() };
        self.step(Event::Open(LOGIN.lease, terms, reply()))?;
        self.step(Event::Progress(LOGIN, issued))
    }

    /// A sweep follows at once, another soon after, and a third when every create has surely finished.
    fn exit(&mut self) {
        if self.machine.take().is_some() {
            [0, 4 * SECOND, 600 * SECOND].into_iter().for_each(|delay| self.after(delay, Happening::Sweep));
        }
    }

    /// A new process, which has only the ledger and the time of day.
    fn sweep(&mut self) -> Result<(), Broken> {
        let now = timestamp(self.now - self.stepped_back);
        for (id, owed) in self.ledger.clone() {
            let can_find = owed.record.id.is_some() || self.truths[&id].spec.is_findable;
            let is_asked = !owed.is_over(now) && owed.record.revocability != Revocability::WithSecret && can_find;
            let is_answered = is_asked && self.fate() == Fate::Works;
            let answer = match self.truths.get_mut(&id).filter(|_| is_answered) {
                Some(truth) => {
                    let found = truth.revoke();
                    truth.answer_to_revoke(found)
                }
                None => Answer::Failed(Error::new("Not revoked")),
            };
            let verdict = owed.judge(answer, now, now);
            self.log(&(id, &verdict));
            self.check_verdict(id, &verdict)?;
            if verdict.settles_entry() {
                self.write(id, None);
            }
        }
        Ok(())
    }

    pub fn after(&mut self, delay: Millis, happening: Happening) {
        self.planned += 1;
        self.agenda.insert((self.now + delay, self.planned), happening);
    }

    fn read_clock(&mut self) -> Timestamp {
        let elapsed = Duration::from_millis((self.now - self.slept) as u64);
        let now = self.clock.read(timestamp(self.now - self.stepped_back), elapsed);
        self.lead = now.as_millisecond() - START - self.now;
        now
    }

    pub fn machine_time(&self, time: Millis) -> Timestamp {
        timestamp(time + self.lead)
    }

    /// Rounded up, so that a timer never fires early.
    fn true_time(&self, time: Timestamp) -> Millis {
        time.as_millisecond() + Millis::from(time.subsec_nanosecond() % 1_000_000 != 0) - START - self.lead
    }

    fn log(&mut self, what: &dyn std::fmt::Debug) {
        if let Some(trace) = &mut self.trace {
            *trace += &format!("{:>9} {what:?}\n", self.now);
        }
    }

    pub fn trace(&self) -> &str {
        self.trace.as_deref().unwrap_or_default()
    }
}

fn timestamp(time: Millis) -> Timestamp {
    Timestamp::from_millisecond(START + time).expect("a run lasts hours")
}
