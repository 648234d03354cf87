//! The rules about time that the simulation's promises leave open.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::*;
use crate::Error;
use crate::lease::simulation::handle::{self, Handle, reply};
use crate::lease::verdict::{Answer, CALL_WINDOW};
use crate::lease::{Life, Record, Renewal, Revocability};
use crate::plugin::deadlines::{CLOSE, SHUTDOWN};

const EARLY: CredentialId = CredentialId { lease: 0, serial: 0 };
const LATE: CredentialId = CredentialId { lease: 1, serial: 0 };
const START: Timestamp = Timestamp::UNIX_EPOCH;

fn revocable() -> Arc<Handle> {
    Handle(Record { revocability: Revocability::ById, ..Record::default() }).into()
}

fn open(machine: &mut Machine, id: CredentialId, life: Life, renewal: Renewal) {
    let issued = Progress::Issued(Ok(handle::issued(id, revocable(), life, renewal)));
    machine.step(START, Event::Open(id.lease, Terms::default(), reply()));
    machine.step(START, Event::Progress(id, issued));
}

/// A machine with two leases, of which the first is closed and its revocation has failed `failures` times.
fn after_an_outage(failures: usize) -> (Machine, Timestamp) {
    let (mut machine, mut now) = (Machine::new(1), START);
    for id in [EARLY, LATE] {
        open(&mut machine, id, Life::default(), Renewal::None);
    }
    let mut actions = machine.step(now, Event::Release(0, Patience { rule: |_| Wait::Nothing, ..CLOSE }, reply()));
    for _ in 0..failures {
        while !revokes_early(&actions) {
            now = machine.wake_at().unwrap();
            actions = machine.step(now, Event::Wake);
        }
        let answer = Answer::Failed(Error::new("Sealed").transient());
        actions = machine.step(now, Event::Progress(EARLY, Progress::Answered(answer)));
    }
    (machine, now)
}

fn revokes_early(actions: &[Action]) -> bool {
    actions.iter().any(|action| matches!(action, Action::Revoke(EARLY, _)))
}

#[test]
fn the_last_close_and_shutdown_retry_at_once_what_failed_in_an_outage() {
    for event in [Event::Release(1, CLOSE, reply()), Event::Drain(Role::Lease, SHUTDOWN, reply())] {
        let (mut machine, now) = after_an_outage(25);
        assert!(machine.wake_at().unwrap() > now + Duration::from_secs(10), "the pause is longer than a Close");
        assert!(revokes_early(&machine.step(now, event)));
    }
}

#[test]
fn shutdown_waits_only_briefly_for_a_retry_that_hangs() {
    let (mut machine, now) = after_an_outage(1);
    machine.step(now, Event::Drain(Role::Lease, SHUTDOWN, reply()));
    machine.step(now, Event::Progress(LATE, Progress::Answered(Answer::Done)));
    assert!(matches!(machine.step(now + SHUTDOWN.retries, Event::Wake).last(), Some(Action::Drained(_))));
}

/// When the next extension is sent, and the end that the ledger then allows for.
fn next_extension(machine: &mut Machine) -> (Timestamp, Timestamp) {
    let now = machine.wake_at().unwrap();
    let ends_by = machine.step(now, Event::Wake).into_iter().find_map(|action| match action {
        Action::List(_, owed) => owed?.ends_by(),
        _ => None,
    });
    (now, ends_by.unwrap())
}

#[test]
fn the_ledger_allows_for_a_first_extension_that_asks_for_a_longer_life() {
    let (mut machine, hour) = (Machine::new(1), Duration::from_hours(1));
    let life = Life { longest_extension: hour, ..Life::until(START + Duration::from_secs(300)) };
    open(&mut machine, EARLY, life, Renewal::Extend);
    let (now, ends_by) = next_extension(&mut machine);
    assert!(ends_by > now + hour);
}

#[test]
fn the_life_that_a_login_had_before_it_was_shortened_does_not_count_for_an_extension() {
    let (mut machine, short) = (Machine::new(1), Duration::from_mins(5));
    machine.step(START, Event::Open(0, Terms { role: Role::Login, ..Terms::default() }, reply()));
    machine
        .step(START, Event::Progress(EARLY, Progress::Created(revocable(), Some(START + Duration::from_hours(768)))));
    let issued = handle::issued(EARLY, revocable(), Life::until(START + short), Renewal::Extend);
    machine.step(START, Event::Progress(EARLY, Progress::Issued(Ok(issued))));
    let (now, ends_by) = next_extension(&mut machine);
    assert!(ends_by <= now + CALL_WINDOW + short + Duration::from_secs(1), "{ends_by}");
}

#[test]
fn a_credential_is_not_supplied_once_its_login_is_known_to_be_dead() {
    let mut machine = Machine::new(1);
    open(&mut machine, EARLY, Life::until(START + Duration::from_secs(900)), Renewal::Reissue);
    let now = START + Duration::from_secs(700);
    machine.step(now, Event::Wanted(0, reply()));
    let dead = Error::new("The session has expired").voiding_earlier();
    let actions = machine.step(now, Event::Progress(CredentialId { serial: 1, ..EARLY }, Progress::Issued(Err(dead))));
    assert!(actions.iter().any(|action| matches!(action, Action::Supply(0, _, Err(_)))), "{actions:?}");
}

#[test]
fn an_answer_that_was_on_its_way_does_not_revive_an_issue_that_was_abandoned() {
    let mut machine = Machine::new(1);
    machine.step(START, Event::Open(0, Terms { keep: Keep::Always, ..Terms::default() }, reply()));
    machine.step(START, Event::Progress(EARLY, Progress::Created(revocable(), None)));
    assert!(revokes_early(&machine.step(START, Event::Drain(Role::Lease, SHUTDOWN, reply()))));
    let late = Progress::Issued(Ok(handle::issued(EARLY, revocable(), Life::default(), Renewal::None)));
    let actions = machine.step(START, Event::Progress(EARLY, late));
    assert!(actions.is_empty(), "{actions:?}");
}

#[test]
fn a_credential_that_arrives_after_the_run_has_ended_is_recorded_as_issued_and_revoked() {
    let mut machine = Machine::new(1);
    machine.step(START, Event::Open(0, Terms::default(), reply()));
    machine.step(START, Event::Drain(Role::Lease, SHUTDOWN, reply()));
    let late = Progress::Issued(Ok(handle::issued(EARLY, revocable(), Life::default(), Renewal::None)));
    let actions = machine.step(START, Event::Progress(EARLY, late));
    assert!(matches!(actions[0], Action::Note(EARLY, Milestone::Issued, _)), "{actions:?}");
    assert!(revokes_early(&actions), "{actions:?}");
}

#[test]
fn a_kept_credential_is_in_the_ledger_before_its_create_and_in_the_history_before_it_leaves_the_ledger() {
    let mut machine = Machine::new(1);
    machine.step(START, Event::Open(0, Terms { keep: Keep::Always, ..Terms::default() }, reply()));
    let actions = machine.step(START, Event::Progress(EARLY, Progress::Intend(revocable(), None, reply())));
    assert!(matches!(actions[..], [Action::List(_, Some(_)), Action::Permit(..)]), "{actions:?}");
    let issued = Progress::Issued(Ok(handle::issued(EARLY, revocable(), Life::default(), Renewal::None)));
    let actions = machine.step(START, Event::Progress(EARLY, issued));
    assert!(matches!(actions[..], [Action::Note(_, Milestone::Issued, _), Action::List(_, None), ..]), "{actions:?}");
}

#[test]
fn a_further_create_that_is_refused_leaves_the_first_step_to_revoke_however_often_it_was_sent() {
    for attempts in 1..=2 {
        let mut machine = Machine::new(1);
        machine.step(START, Event::Open(0, Terms::default(), reply()));
        machine.step(START, Event::Progress(EARLY, Progress::Created(revocable(), None)));
        for _ in 0..attempts {
            machine.step(START, Event::Progress(EARLY, Progress::Intend(revocable(), None, reply())));
        }
        let actions = machine.step(START, Event::Progress(EARLY, Progress::Issued(Err(Error::new("Refused")))));
        assert!(revokes_early(&actions), "{actions:?}");
    }
}
