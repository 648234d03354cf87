//! The model service, which knows what really exists, and the model kind that calls it.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::handle::{self, Handle};
use super::scenario::{LeaseSpec, Millis, SECOND, Weather};
use super::world::{Happening, World};
use crate::Error;
use crate::lease::machine::{CredentialId, Event, Progress, run_has_ended};
use crate::lease::verdict::Answer;
use crate::lease::{Expiry, Life, Record, Revocability};

/// What is true of one credential.
#[derive(Debug)]
pub struct Truth {
    pub spec: LeaseSpec,
    /// A create has been sent, and the service is going to carry it out.
    pub is_being_made: bool,
    made_at: Option<Millis>,
    ends_at: Millis,
    is_revoked: bool,
    /// The service fails at every attempt to revoke it, as with a database user that owns a table.
    is_stuck: bool,
    /// The call that is under way. The replies to any other are dropped.
    call: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Create,
    SecondStep,
    Extend,
    Revoke { by_name: bool },
}

/// What becomes of one call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Works,
    Refused {
        is_transient: bool,
    },
    RequestIsLost,
    ReplyIsLost,
    /// A gateway answers with a time-out, and the service goes on.
    FinishesLate,
    /// No reply ever comes.
    Hangs,
}

/// A call on its way.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    id: CredentialId,
    call: Call,
    fate: Fate,
    number: u32,
    sent_at: Millis,
    /// What the service found or granted.
    outcome: Option<Millis>,
}

impl Truth {
    pub fn new(spec: LeaseSpec, is_stuck: bool) -> Self {
        Self { spec, is_being_made: false, made_at: None, ends_at: 0, is_revoked: false, is_stuck, call: 0 }
    }

    pub fn works(&self, now: Millis) -> bool {
        let outlives_expiry = self.spec.expiry == Expiry::StartsRevocation && self.is_stuck;
        self.made_at.is_some() && !self.is_revoked && (now < self.ends_at || outlives_expiry)
    }

    /// Whether the service would still let it be extended to work now.
    pub fn could_work(&self, now: Millis) -> bool {
        self.made_at.is_some_and(|time| now < time + self.spec.max_ttl)
    }

    /// Returns the life that is granted.
    pub fn make(&mut self, now: Millis) -> Millis {
        (self.made_at, self.is_being_made) = (Some(now), false);
        self.grant(now)
    }

    fn grant(&mut self, now: Millis) -> Millis {
        let most = self.made_at.unwrap_or(now) + self.spec.max_ttl;
        self.ends_at = self.spec.ttl.map_or(Millis::MAX, |ttl| most.min(now + ttl));
        self.ends_at - now
    }

    /// None if there is nothing by that name.
    pub fn revoke(&mut self) -> Option<Millis> {
        self.is_revoked |=
            self.made_at.is_some() && !self.is_stuck && self.spec.revocability != Revocability::OnlyExpires;
        self.made_at
    }

    pub fn answer_to_revoke(&self, found: Option<Millis>) -> Answer {
        match found {
            None => Answer::NotFound,
            Some(_) if self.is_stuck => Answer::Failed(Error::new("Stuck").transient()),
            Some(_) => Answer::Done,
        }
    }

    pub fn handle(&self, has_id: bool) -> Arc<Handle> {
        let LeaseSpec { revocability, expiry, .. } = self.spec;
        Handle(Record { id: has_id.then(String::new), revocability, expiry, ..Record::default() }).into()
    }
}

impl World {
    pub fn start_issue(&mut self, id: CredentialId) {
        let is_stuck = matches!(self.scenario.weather, Weather::Faulty(_)) && self.scenario.random.u8(..8) == 0;
        self.truths.insert(id, Truth::new(self.scenario.leases[id.lease as usize], is_stuck));
        let login = self.latency(4 * SECOND);
        self.after(login, Happening::LoggedIn(id));
    }

    pub fn logged_in(&mut self, id: CredentialId) -> Option<Event> {
        let truth = &self.truths[&id];
        let end = truth.spec.ttl.map(|ttl| self.machine_time(self.now + ttl));
        let (reply, permit) = oneshot::channel();
        let intent = (truth.call == 0).then(|| Progress::Intend(truth.handle(false), end, reply))?;
        self.after(0, Happening::PermitIsRead(id, permit));
        Some(Event::Progress(id, intent))
    }

    /// A create that was permitted has been sent by now.
    pub fn permit_is_read(&mut self, id: CredentialId, mut permit: oneshot::Receiver<()>) {
        if permit.try_recv().is_err() {
            self.after(0, Happening::Tell(Event::Progress(id, Progress::Issued(Err(run_has_ended()))).into()));
        }
    }

    /// Drops the reply to the credential's call, unless that is in the driver's inbox already.
    pub fn abandon_call(&mut self, id: CredentialId) {
        self.truth(id).call += 1;
    }

    pub fn extension_timed_out(&mut self, id: CredentialId, number: u32) -> Option<Event> {
        (self.truths[&id].call == number).then(|| self.abandon_call(id))?;
        Some(Event::Progress(id, Progress::Extended(Err(Error::new("Too late").transient().uncertain()))))
    }

    /// Returns the number of the call.
    pub fn send(&mut self, id: CredentialId, call: Call) -> u32 {
        self.abandon_call(id);
        let spec = self.truths[&id].spec;
        let fate = match call {
            Call::Revoke { by_name: true } if !spec.is_findable => Fate::Refused { is_transient: false },
            _ => self.fate(),
        };
        let request = Request { id, call, fate, number: self.truths[&id].call, sent_at: self.now, outcome: None };
        let delay = self.latency(if matches!(call, Call::Create | Call::Revoke { .. }) { 10 * SECOND } else { 50 });
        let is_carried_out = matches!(fate, Fate::Works | Fate::ReplyIsLost | Fate::FinishesLate | Fate::Hangs);
        self.truth(id).is_being_made |= is_carried_out && matches!(call, Call::Create);
        match fate {
            Fate::FinishesLate => {
                let late = self.scenario.random.i64(delay..90 * SECOND);
                self.after(delay, Happening::Replied(request));
                self.after(late, Happening::Arrived(request));
            }
            _ if is_carried_out => self.after(delay, Happening::Arrived(request)),
            _ => self.after(delay, Happening::Replied(request)),
        }
        request.number
    }

    pub fn arrived(&mut self, mut request: Request) {
        let (now, in_background) = (self.now, self.truths[&request.id].spec.revokes_in_background);
        if let (Call::Revoke { by_name: false }, Fate::Works, None, true) =
            (request.call, request.fate, request.outcome, in_background)
        {
            let later = self.latency(10 * SECOND) + 10;
            self.after(1, Happening::Tell(Event::Progress(request.id, Progress::Accepted).into()));
            return self.after(later, Happening::Arrived(Request { outcome: Some(0), ..request }));
        }
        let truth = self.truth(request.id);
        request.outcome = match request.call {
            Call::Create => Some(truth.make(now)),
            Call::SecondStep => Some(truth.ends_at - now),
            Call::Extend => (now < truth.ends_at && !truth.is_revoked).then(|| truth.grant(now)),
            Call::Revoke { .. } => truth.revoke(),
        };
        if matches!(request.fate, Fate::Works | Fate::ReplyIsLost) {
            let delay = self.scenario.random.i64(1..20);
            self.after(delay, Happening::Replied(request));
        }
    }

    pub fn replied(&mut self, Request { id, call, fate, number, sent_at, outcome }: Request) {
        let granted = match (fate, outcome) {
            (Fate::Works, granted) => granted.ok_or_else(|| Error::new("Not found")),
            (Fate::Refused { is_transient: true }, _) => Err(Error::new("Unavailable").transient()),
            (Fate::Refused { is_transient: false }, _) => Err(Error::new("Denied")),
            _ => Err(Error::new("No answer").transient().uncertain()),
        };
        let Truth { spec, call: current, .. } = self.truths[&id];
        if current != number {
            return;
        }
        self.abandon_call(id);
        // A kind counts a life from when it sent the call.
        let life = granted.map(|granted| Life::until(spec.ttl.map(|_| self.machine_time(sent_at + granted))));
        let handle = self.truths[&id].handle(true);
        let progress = match (call, life) {
            (Call::Revoke { .. }, Err(failure)) if fate != Fate::Works => Progress::Answered(Answer::Failed(failure)),
            (Call::Revoke { .. }, _) => Progress::Answered(self.truths[&id].answer_to_revoke(outcome)),
            (Call::Extend, life) => Progress::Extended(life),
            (Call::Create, Ok(life)) if spec.has_second_step => {
                self.send(id, Call::SecondStep);
                Progress::Created(handle, life.expires_at)
            }
            (_, life) => Progress::Issued(life.map(|life| handle::issued(id, handle, life, spec.renewal))),
        };
        // The machine may take other steps before it reads the news, and abandon the call meanwhile.
        self.after(0, Happening::Tell(Event::Progress(id, progress).into()));
    }

    pub fn fate(&mut self) -> Fate {
        let random = &mut self.scenario.random;
        match self.scenario.weather {
            Weather::Outage(start) if (start..start + 3 * SECOND).contains(&self.now) => {
                Fate::Refused { is_transient: true }
            }
            Weather::Faulty(percent) if random.u8(..100) < percent => match random.u8(..12) {
                0..3 => Fate::Refused { is_transient: true },
                3..5 => Fate::Refused { is_transient: false },
                5..7 => Fate::RequestIsLost,
                7..9 => Fate::ReplyIsLost,
                9..11 => Fate::FinishesLate,
                _ => Fate::Hangs,
            },
            _ => Fate::Works,
        }
    }

    fn latency(&mut self, when_slow: Millis) -> Millis {
        let is_slow = match self.scenario.weather {
            Weather::Slow => true,
            Weather::Faulty(_) => self.scenario.random.u8(..4) == 0,
            Weather::Fine | Weather::Outage(_) => false,
        };
        self.scenario.random.i64(1..if is_slow { when_slow } else { 50 })
    }

    fn truth(&mut self, id: CredentialId) -> &mut Truth {
        self.truths.get_mut(&id).expect("the machine acts only on credentials that it began to issue")
    }
}
