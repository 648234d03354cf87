//! Keeping an open lease's credential valid, and handing it to consumers.

use std::time::Duration;

use jiff::Timestamp;

use super::credential::CredentialState;
use super::{Action, CredentialId, Reply, Trouble, Turn};
use crate::lease::credential::{Current, Fields, IssuedCredential, Life, Renewal};
use crate::lease::schedule::{renewal_delay, retry_pause};
use crate::{Error, Result};

/// How long a consumer waits for a reissue while the old credential would still do.
const SHORT_WAIT: Duration = Duration::from_secs(5);
/// The AWS SDK for Go gives a credential process a minute.
const LONG_WAIT: Duration = Duration::from_secs(55);
/// A credential with less than this left is of no use to a consumer.
const LAST_MOMENT: Duration = Duration::from_secs(1);
/// Each attempt at a reissue may make a credential, so its retries skip the pauses under half a second.
const SKIPPED_PAUSES: u32 = 7;

#[derive(Default)]
pub struct Supply {
    pub current: CredentialId,
    fields: Fields,
    life: Life,
    /// `ExtendThenReissue` becomes `Reissue` at the service's maximum.
    renewal: Renewal,
    /// The life that the current credential was issued with.
    full_life: Duration,
    pub renew_every: Option<Duration>,
    /// When the next renewal, or the next attempt at one, is due.
    due: Option<Timestamp>,
    /// From this time on, a consumer's request starts the reissue. It is slightly before `due`, so that
    /// no consumer is told to ask again in a moment.
    stale_at: Option<Timestamp>,
    is_renewing: bool,
    /// Why the latest renewal failed. Each failure in a row lengthens the next pause.
    failure: Option<Error>,
    failure_count: u32,
    /// The consumers that wait for a reissue, each until its deadline.
    consumers: Vec<(Reply<Result<Current>>, Timestamp)>,
    /// A consumer has asked for the credential at least once.
    was_delivered: bool,
    trouble: Option<Trouble>,
    /// The trouble that the lease last warned of.
    warned: Option<Trouble>,
}

impl Supply {
    pub fn reissued(&mut self, id: CredentialId, issued: &IssuedCredential, turn: &mut Turn) {
        (self.current, self.fields, self.renewal) = (id, issued.fields.clone(), issued.renewal);
        self.full_life = issued.life.renew_by.map(|end| turn.until(end)).unwrap_or_default();
        self.renewed(issued.life, turn);
    }

    pub fn renewed(&mut self, life: Life, turn: &mut Turn) {
        (self.life, self.failure, self.failure_count, self.trouble) = (life, None, 0, None);
        let left = life.renew_by.map(|end| turn.until(end));
        // An extension that falls well short of a full life has reached the service's maximum.
        if self.renewal == Renewal::ExtendThenReissue && left.is_none_or(|left| left < self.full_life * 2 / 3) {
            (self.renewal, self.life.renew_by) = (Renewal::Reissue, life.expires_at);
        }
        let delay = renewal_delay(self.life.renew_by.map(|end| turn.until(end)), self.renew_every, turn.random.f64());
        let planned = delay.map(|delay| turn.now + delay);
        let due = match self.renewal {
            Renewal::Reissue => planned.into_iter().chain(life.usable_until()).min(),
            _ => planned.filter(|_| self.extends() && life.renew_by.is_some()),
        };
        let stale_at = due.map(|due| due - (turn.until(due) / 10).min(SHORT_WAIT));
        self.stale_at = stale_at.filter(|_| self.renewal == Renewal::Reissue);
        self.end_attempt(due, turn);
    }

    pub fn failed(&mut self, failure: &Error, turn: &mut Turn) {
        match self.renewal {
            _ if failure.voids_earlier() => {
                self.life.presumed_end = Some(turn.now);
                self.trouble = Some(Trouble::NotRenewed(failure.clone(), None));
            }
            _ if failure.is_transient() => {}
            Renewal::Extend => self.trouble = Some(Trouble::NotRenewed(failure.clone(), self.life.expires_at)),
            Renewal::ExtendThenReissue => return self.renewed(Life::fixed(self.life.expires_at), turn),
            Renewal::Reissue | Renewal::None => {}
        }
        let (skipped, end) =
            if self.extends() { (0, self.life.renew_by) } else { (SKIPPED_PAUSES, self.life.usable_until()) };
        let pause = retry_pause(self.failure_count + skipped, end.map(|end| turn.until(end)), turn.random.f64());
        (self.failure, self.failure_count) = (Some(failure.clone()), self.failure_count + 1);
        self.end_attempt(Some(turn.now + pause), turn);
    }

    /// Schedules the next renewal, and ends the wait of the consumers.
    fn end_attempt(&mut self, due: Option<Timestamp>, turn: &mut Turn) {
        let is_in_time = |due: &Timestamp| self.life.expires_at.is_none_or(|end| *due < end);
        (self.due, self.is_renewing) = (due.filter(|due| self.renewal == Renewal::Reissue || is_in_time(due)), false);
        turn.act(Action::Scheduled(self.current.lease, self.due));
        std::mem::take(&mut self.consumers).into_iter().for_each(|(reply, _)| self.answer(reply, turn));
    }

    pub fn wanted(&mut self, reply: Reply<Result<Current>>, turn: &mut Turn) {
        self.was_delivered = true;
        self.trouble.take_if(|trouble| matches!(trouble, Trouble::NotDelivered(_)));
        if !turn.has_passed(self.stale_at) {
            return self.answer(reply, turn);
        }
        let left = self.life.usable_until().map(|end| turn.until(end));
        let patience = match self.failure {
            _ if left.is_some_and(|left| left < LAST_MOMENT) => LONG_WAIT,
            Some(_) => Duration::ZERO,
            None => self.short_wait(turn),
        };
        // After a failure the pause is kept, unless the old credential is of no use any more.
        if self.failure.is_none() || left == Some(Duration::ZERO) {
            self.due = Some(turn.now);
        }
        self.consumers.push((reply, turn.now + patience));
    }

    /// Does whatever is due, and returns whether the lease has to start a reissue.
    pub fn advance(&mut self, current: &mut CredentialState, turn: &mut Turn) -> bool {
        // A reissue is made only for a consumer, and is retried while the old credential works.
        let is_retried = self.failure.is_some() && !turn.has_passed(self.life.usable_until());
        let is_wanted = self.extends() || !self.consumers.is_empty() || is_retried;
        let starts = !self.is_renewing && is_wanted && turn.is_due(self.due);
        self.is_renewing |= starts;
        let overdue: Vec<_> = self.consumers.extract_if(.., |(_, deadline)| turn.is_due(Some(*deadline))).collect();
        overdue.into_iter().for_each(|(reply, _)| self.answer(reply, turn));
        if let Some(end) = self.life.usable_until().filter(|end| turn.is_due(Some(*end))) {
            match self.renewal {
                Renewal::Reissue if !self.was_delivered => self.trouble = Some(Trouble::NotDelivered(end)),
                Renewal::Reissue => {}
                Renewal::ExtendThenReissue if !self.is_renewing => self.renewed(Life::fixed(end), turn),
                _ => self.trouble = Some(Trouble::Expired(end, self.failure.clone())),
            }
        }
        if self.trouble != self.warned {
            self.warned = self.trouble.clone();
            turn.act(Action::Warn(self.current.lease, self.trouble.clone(), current.owed.record.clone()));
        }
        if starts && self.extends() {
            // An extension that hangs must leave time for another.
            let limit = self.life.renew_by.map(|end| turn.until(end) / 2).unwrap_or_default();
            current.extend(limit.max(LAST_MOMENT), turn);
        }
        starts && !self.extends()
    }

    /// Gives a consumer the current credential and the time at which to ask again, unless it has expired.
    fn answer(&self, reply: Reply<Result<Current>>, turn: &mut Turn) {
        let answer = if turn.has_passed(self.life.usable_until()) {
            let failure = self.failure.clone().unwrap_or_else(|| Error::new("The service did not answer in time"));
            Err(failure.context("The credential has expired and could not be reissued"))
        } else if turn.has_passed(self.stale_at.or(self.due)) {
            Ok(Current { fields: self.fields.clone(), refresh_at: Some(turn.now + self.short_wait(turn)) })
        } else {
            Ok(Current { fields: self.fields.clone(), refresh_at: self.due.or(self.life.usable_until()) })
        };
        turn.act(Action::Supply(self.current.lease, reply, answer));
    }

    fn extends(&self) -> bool {
        matches!(self.renewal, Renewal::Extend | Renewal::ExtendThenReissue)
    }

    fn short_wait(&self, turn: &Turn) -> Duration {
        self.life.usable_until().map_or(SHORT_WAIT, |end| SHORT_WAIT.min(turn.until(end) / 2))
    }
}
