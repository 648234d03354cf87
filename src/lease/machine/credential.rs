//! The stages of one credential, from its create to its verdict.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Action, CredentialId, Milestone, Obstacle, Progress, Turn, Unrevoked};
use crate::Error;
use crate::lease::credential::{Credential, Record, Revocability};
use crate::lease::schedule::retry_pause;
use crate::lease::verdict::{Answer, Owed, Verdict};
use Stage::*;

/// A credential that expired this long ago by our clock has expired by the service's clock too.
const CLOCK_SKEW: Duration = Duration::from_mins(15);

#[derive(Default)]
pub struct CredentialState {
    id: CredentialId,
    stage: Stage,
    handle: Option<Arc<dyn Credential>>,
    /// All that is known of the credential. Until a create is sent, there is nothing to revoke.
    pub owed: Owed,
    /// What the ledger was last told.
    listed: Option<Owed>,
    /// When the latest call to create, extend or revoke the credential began.
    called_at: Timestamp,
    /// The longest life that a create or an extension has granted, or that an extension asks for.
    longest_life: Duration,
    /// The leeway before the extension that is under way.
    leeway_before_extension: u64,
    /// When the latest extension that had no answer was sent.
    unanswered_at: Option<Timestamp>,
    /// Why the latest revocation failed. Each failure in a row lengthens the next pause.
    pub failure: Option<Error>,
    failure_count: u32,
    /// The service has agreed at least once to revoke the credential in the background.
    was_accepted: bool,
    /// A release has reported that the revocation failed.
    was_reported: bool,
}

#[derive(Default, PartialEq)]
enum Stage {
    /// The kind is logging in, or looking things up.
    #[default]
    Preparing,
    /// A create has been sent.
    Creating,
    /// A further create has been sent, after a step that surely made something.
    CreatingMore,
    /// The credential exists, and the kind has more steps to take.
    Created,
    Valid,
    /// The next attempt to revoke is due at this time.
    Due(Timestamp),
    Revoking,
    /// The service is revoking the credential in the background.
    Confirming,
    Finished(Verdict),
}

impl CredentialState {
    pub fn new(id: CredentialId, now: Timestamp) -> Self {
        Self { id, called_at: now, ..Self::default() }
    }

    /// The transitions that news of a call causes. Returns false if the call had been abandoned.
    pub fn hear(&mut self, progress: &Progress, turn: &mut Turn) -> bool {
        let is_being_issued = matches!(self.stage, Preparing | Creating | CreatingMore | Created);
        self.stage = match (&self.stage, progress) {
            (stage, Progress::Intend(handle, end, _)) if is_being_issued => {
                (self.handle, self.called_at) = (Some(handle.clone()), turn.now);
                self.owed = Owed::intended(handle.record(), *end, turn.now);
                if matches!(stage, Created | CreatingMore) { CreatingMore } else { Creating }
            }
            (_, Progress::Created(handle, end)) if is_being_issued => {
                self.handle = Some(handle.clone());
                self.granted(handle.record(), *end, None, turn);
                Created
            }
            (_, Progress::Issued(Ok(issued))) if is_being_issued => {
                let milestone = if issued.is_reused { Milestone::Reused } else { Milestone::Issued };
                (self.handle, self.longest_life) = (Some(issued.credential.clone()), issued.life.longest_extension);
                self.granted(issued.credential.record(), issued.life.expires_at, Some(milestone), turn);
                Valid
            }
            (Creating | CreatingMore, Progress::Issued(Err(failure))) if failure.is_uncertain() => Due(turn.now),
            (Preparing | Creating, Progress::Issued(Err(_))) => Finished(Verdict::NeverMade),
            (CreatingMore | Created | Valid, Progress::Issued(Err(_))) => {
                self.owed.create_ends_by = None;
                Due(turn.now)
            }
            (Valid, Progress::Extended(life)) => {
                match life {
                    Ok(life) => self.granted(self.owed.record.clone(), life.expires_at, Some(Milestone::Renewed), turn),
                    Err(failure) if failure.is_uncertain() => self.unanswered_at = Some(self.called_at),
                    Err(_) => self.owed.leeway_seconds = self.leeway_before_extension,
                }
                Valid
            }
            (Revoking | Confirming, Progress::Accepted) => {
                // A revocation that failed in the background makes no progress just by being accepted again.
                if !std::mem::replace(&mut self.was_accepted, true) {
                    (self.failure, self.failure_count, turn.progress_at) = (None, 0, turn.now);
                }
                Confirming
            }
            (Revoking | Confirming, Progress::Answered(answer)) => self.judge(answer, turn),
            _ => return false,
        };
        true
    }

    /// The transitions that time and the lease cause. The lease has no `current` credential once it is
    /// ending. Returns whether there is more to do.
    pub fn advance(&mut self, current: Option<CredentialId>, is_kept: bool, turn: &mut Turn) -> bool {
        let long_expired_at = self.owed.expires_at.and_then(|end| end.checked_add(CLOCK_SKEW).ok());
        let is_owed = self.owed.record.revocability != Revocability::NotOwed;
        match self.stage {
            Valid if current == Some(self.id) => {}
            Valid if is_kept => self.stage = Finished(Verdict::Kept),
            Valid | Due(_) if !is_owed => self.stage = Finished(Verdict::RunsOut),
            // Consumers cache, so a credential stays valid after a newer one has been issued.
            Valid if current.is_none() || turn.is_due(long_expired_at) => self.revoke(turn),
            Due(time) if !self.is_out_of_time(turn) && turn.is_due(Some(time)) => self.revoke(turn),
            _ => {}
        }
        if matches!(self.stage, Due(_) | Revoking | Confirming) && self.is_out_of_time(turn) {
            let silence = || Error::new("The service did not finish revoking it before the run ended");
            self.stage = self.give_up(self.failure.clone().unwrap_or_else(silence), Obstacle::Failed, turn);
        }
        let is_settled = matches!(&self.stage, Finished(it) if it.settles_entry() || *it == Verdict::RunsOut);
        // Only news is written, so that an outage does not fill the journal.
        let entry = Some(&self.owed).filter(|_| is_owed && !is_settled && !(is_kept && self.stage == Valid));
        if entry != self.listed.as_ref() {
            self.listed = entry.cloned();
            turn.act(Action::List(self.id, self.listed.clone()));
        }
        let Finished(verdict) = &self.stage else { return true };
        turn.progress_at = if is_settled { turn.now } else { turn.progress_at };
        turn.act(Action::Note(self.id, Milestone::Finished(verdict.clone()), self.owed.clone()));
        turn.act(Action::Forget(self.id));
        false
    }

    /// Whether an ending lease stops waiting for the issue. Only the answer to a create tells what that has made.
    pub fn is_abandoned(&self, turn: &mut Turn) -> bool {
        let deadline = turn.drain.map(|(start, limits)| start + limits.create);
        self.stage == Created || matches!(self.stage, Preparing | Creating | CreatingMore) && turn.is_due(deadline)
    }

    pub fn extend(&mut self, limit: Duration, turn: &mut Turn) {
        (self.leeway_before_extension, self.called_at) = (self.owed.leeway_seconds, turn.now);
        self.owed.allow_for_extension(self.longest_life, turn.now);
        turn.actions.extend(self.handle.clone().map(|handle| Action::Extend(self.id, handle, limit)));
    }

    fn granted(&mut self, record: Record, end: Option<Timestamp>, milestone: Option<Milestone>, turn: &mut Turn) {
        let took = turn.now.duration_since(self.called_at).unsigned_abs();
        self.longest_life = self.longest_life.max(end.map(|end| turn.until(end) + took).unwrap_or_default());
        self.owed = Owed::granted(record, end, took);
        if let Some(sent_at) = self.unanswered_at {
            self.owed.allow_for_extension(self.longest_life, sent_at);
        }
        turn.actions.extend(milestone.map(|milestone| Action::Note(self.id, milestone, self.owed.clone())));
    }

    fn revoke(&mut self, turn: &mut Turn) {
        (self.stage, self.called_at) = (Revoking, turn.now);
        turn.progress_at = if self.failure.is_none() { turn.now } else { turn.progress_at };
        turn.actions.extend(self.handle.clone().map(|handle| Action::Revoke(self.id, handle)));
    }

    fn judge(&mut self, answer: &Answer, turn: &mut Turn) -> Stage {
        let is_not_allowed = matches!(answer, Answer::NotAllowed(_));
        // No release follows a drain, so the next run has to tell of a refusal.
        self.owed.is_refusal_shown = is_not_allowed && turn.drain.is_none();
        match self.owed.judge(answer.clone(), self.called_at, turn.now) {
            Verdict::Alive(refusal) if is_not_allowed => self.give_up(refusal, Obstacle::NotAllowed, turn),
            Verdict::Alive(failure) if failure.is_transient() || turn.has_passed(self.owed.expires_at) => {
                let pause = retry_pause(self.failure_count, None, turn.random.f64());
                (self.owed.failure, self.failure) = (Some(failure.cause()), Some(failure));
                self.failure_count += 1;
                Due(turn.now + pause)
            }
            Verdict::Alive(failure) => self.give_up(failure, Obstacle::Failed, turn),
            verdict => Finished(verdict),
        }
    }

    pub fn retry_now(&mut self, turn: &Turn) {
        if matches!(self.stage, Due(_)) {
            (self.stage, self.failure_count) = (Due(turn.now), 0);
        }
    }

    /// While no revocation makes progress, a drain waits long for a slow service and briefly for one that has failed.
    fn is_out_of_time(&self, turn: &mut Turn) -> bool {
        let limit = turn.drain.map(|(_, limits)| if self.failure.is_some() { limits.retries } else { limits.silence });
        let has_begun = self.failure.is_some() || !matches!(self.stage, Due(_));
        has_begun && turn.is_due(limit.map(|limit| turn.progress_at + limit))
    }

    /// Leaves the entry in the ledger, for the next release to report and a sweep to retry.
    fn give_up(&mut self, reason: Error, to_obstacle: fn(Error) -> Obstacle, turn: &mut Turn) -> Stage {
        self.owed.failure = Some(reason.cause());
        let unrevoked = Unrevoked { id: self.id, owed: self.owed.clone(), obstacle: to_obstacle(reason.clone()) };
        turn.given_up.extend(Some(unrevoked).filter(|_| !self.was_reported));
        Finished(Verdict::Alive(reason))
    }

    pub fn is_being_confirmed(&self) -> bool {
        self.stage == Confirming && self.failure.is_none()
    }

    /// What to tell a release that stops waiting now. A failed revocation is reported only once.
    pub fn report(&mut self) -> Option<Unrevoked> {
        let owed = self.listed.clone().filter(|_| !self.was_reported)?;
        self.was_reported = self.failure.is_some();
        let obstacle = self.failure.clone().map_or(Obstacle::UnderWay, Obstacle::Failed);
        Some(Unrevoked { id: self.id, owed, obstacle })
    }
}
