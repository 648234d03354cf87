//! A create or an update: one path from whatever is there to what the arguments ask for.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use jiff::Timestamp;

use super::args::Args;
use super::destination::{Content, Target};
use super::name::{self, Name};
use super::orphans::{self, Orphans};
use super::state::{Record, Retiring, State};
use super::survey::{Slot, Slots, Tokens};
use crate::resource::Services;
use crate::schema::{Diagnostic, Value, decode};
use crate::services::gitlab::{GitLab, Owner};
use crate::{Error, Result, Secret};

const START_OVER: &str = "If its project or group has been deleted, so has the token: use `terraform state rm`. The next apply adopts the current token, with an overlap.";

/// `config` has only the arguments. `may_rotate` is false if the plan showed only a revocation.
pub async fn update(
    services: &Services,
    prior: Value,
    config: Value,
    may_rotate: bool,
    report: &mut Vec<Diagnostic>,
) -> Result<Value> {
    let mut run = Run::survey(services, &prior, &config).await?;
    report.extend(run.orphans.warnings().map(Diagnostic::warning));
    report.extend(run.orphans.unlisted.iter().map(orphans::left_alive).map(Diagnostic::warning));
    let starts_afresh = run.retiring.is_empty() && run.slots.found.iter().all(|slot| slot.content.is_none());
    let has_same_keepers = decode::<BTreeMap<String, String>>(prior.get("keepers"))? == run.args.keepers;

    let has_delivered = match run.current_with_value() {
        Some((current, value)) if !may_rotate || (has_same_keepers && run.is_good(&current)) => {
            run.write(current.token_id, &value).await;
            true
        }
        _ if may_rotate => run.rotate().await,
        _ => {
            let warning = Error::new("The revocation has been put off")
                .detail("Since the plan was made, the current token has been revoked or has left its destinations.")
                .remedy("Plan and apply again.");
            report.push(Diagnostic::warning(warning));
            true
        }
    };
    if has_delivered && run.is_everywhere() {
        report.extend(run.dropped.warnings().map(Diagnostic::warning));
        run.clear_dropped().await;
    }
    if run.is_everywhere() && run.dropped.found.is_empty() {
        run.retire().await;
    }

    let has_failed = !run.failures.is_empty();
    report.extend(run.failures.into_iter().map(Diagnostic::from));
    let Some(current) = run.current else { return Ok(Value::Null) };
    // The CLI taints a create that fails, and destroys it before it tries again. That would cut off
    // whoever was already reading the destinations, so then the next create adopts the token.
    if has_failed && prior.is_null() && !starts_afresh {
        let reason = Error::new("It is in some of the destinations, but not in the state")
            .remedy("The next apply with the same owner, name and destinations adopts it.");
        report.push(Diagnostic::warning(current.left_alive(reason)));
        return Ok(Value::Null);
    }
    let state = State::scheduled(run.id, current, run.retiring, run.args.schedule);
    let state = if has_failed { state.unfinished() } else { state };
    // Arguments that no token was made for stay a change, and so does a key that is still to be removed.
    let dropped = run.dropped.found.iter().map(|slot| &slot.target);
    Ok(state.over(if has_delivered { dropped.fold(config, |config, target| target.added_to(config)) } else { prior }))
}

struct Run {
    gitlab: Arc<GitLab>,
    args: Args,
    id: String,
    owner: Owner,
    name: Name,
    tokens: Tokens,
    slots: Slots,
    /// The destinations that are in the state and no longer in the arguments.
    dropped: Slots,
    orphans: Orphans,
    current: Option<Record>,
    retiring: Vec<Retiring>,
    failures: Vec<Error>,
}

impl Run {
    /// Reads everything first, so that most mistakes are reported before a token exists.
    async fn survey(services: &Services, prior: &Value, config: &Value) -> Result<Self> {
        let (args, gitlab) = (decode::<Args>(config)?, services.connect::<GitLab>().await?);
        let state = prior.is_set().then(|| decode::<State>(prior)).transpose()?;
        let state = state.as_ref();
        let targets = Target::all_in(config)?;
        let mut former = Target::all_in(prior)?;
        former.retain(|target| !targets.contains(target));
        let list = async {
            let owner = args.token.owner(&gitlab).await?;
            Ok((owner, Tokens::list(&gitlab, owner, state).await?))
        };
        let ((owner, tokens), mut slots, mut dropped) =
            tokio::try_join!(list, Slots::read(services, targets), Slots::read(services, former))?;
        if tokens.is_hidden(owner) {
            return Err(owner.not_found());
        }
        if let Some(target) = slots.lost.first() {
            return Err(target.not_found());
        }
        let is_kept =
            |old: &Slot| slots.found.iter().any(|slot| slot.destination.identity() == old.destination.identity());
        dropped.found.retain(|old| !is_kept(old));

        let id = state.map_or_else(name::new_id, |state| state.id.clone());
        let name = slots.name(&args.name, owner, &id);
        let mut retiring = tokens.retiring(state);
        retiring.extend(tokens.strays(state, |token_name| name.claims(token_name)).into_iter().map(Retiring::new));
        let current = state.map(|state| state.current);
        if retiring.iter().map(|old| old.token).chain(current).any(|token| tokens.get(&token).is_some()) {
            slots.identify(&gitlab).await?;
        }
        dropped.identify(&gitlab).await?;
        // Someone has put it back, so readers may have it again.
        for old in retiring.iter_mut().filter(|old| slots.value_of(old.token.token_id).is_some()) {
            old.replaced_at = None;
        }
        let orphans = state.map(|state| Orphans::find(state, &name, &tokens, &slots)).unwrap_or_default();
        Ok(Self {
            gitlab,
            args,
            id,
            owner,
            name,
            tokens,
            slots,
            dropped,
            orphans,
            current,
            retiring,
            failures: Vec::new(),
        })
    }

    fn current_with_value(&self) -> Option<(Record, Secret)> {
        self.current.and_then(|current| Some((current, self.slots.value_of(current.token_id)?)))
    }

    /// The name stands for the owner and the destinations too.
    fn is_good(&self, current: &Record) -> bool {
        self.tokens
            .get(current)
            .is_some_and(|token| token.name == self.name.in_full() && self.args.token.are_met_by(token))
            && Timestamp::now() < self.args.schedule.rotate_at(current)
    }

    fn is_everywhere(&self) -> bool {
        self.current.is_some_and(|current| self.slots.found.iter().all(|slot| slot.has(current.token_id)))
    }

    /// Returns whether there is a new current token.
    async fn rotate(&mut self) -> bool {
        let expiry = self.args.schedule.expiry(Timestamp::now());
        let created = self.gitlab.create_token(self.owner, &self.args.token, &self.name.in_full(), expiry).await;
        let (new, value) = match created {
            Ok((token, value)) => (Record::of(self.owner, &token), value),
            Err(error) => {
                self.undo_create(error).await;
                return false;
            }
        };
        let is_in_use = match self.check(&new, &value).await {
            Ok(()) => self.write(new.token_id, &value).await,
            Err(error) => {
                self.failures.push(error.context("The new token does not work"));
                false
            }
        };
        if is_in_use {
            let old = self.current.replace(new).filter(|old| self.tokens.may_work(old));
            self.retiring.extend(old.map(Retiring::new));
        } else {
            self.discard(new, Some(&value)).await;
        }
        is_in_use
    }

    async fn check(&self, new: &Record, value: &Secret) -> Result<()> {
        match self.gitlab.identify(value).await? {
            Some(token) if token.id == new.token_id => Ok(()),
            _ => Err(Error::new("GitLab refused the token that it had just made")
                .remedy("Check that its user is not blocked, and that no rule keeps this machine's address out.")),
        }
    }

    /// A create whose reply was lost may have made a token, which nobody has.
    async fn undo_create(&mut self, error: Error) {
        if !error.is_uncertain() {
            return self.failures.push(error);
        }
        let name = self.name.in_full();
        let Ok(Some(now)) = self.gitlab.active_tokens(self.owner).await else {
            return self
                .failures
                .push(error.remedy(format!("A token named {name:?} may exist. The next apply finds it.")));
        };
        self.failures.push(error);
        for token in now.values().filter(|token| token.name == name) {
            let record = Record::of(self.owner, token);
            if self.tokens.get(&record).is_none() {
                self.discard(record, None).await;
            }
        }
    }

    /// Revokes a token that no destination has ever held.
    async fn discard(&mut self, token: Record, value: Option<&Secret>) {
        if let Err(error) = self.gitlab.revoke_with(token.collection(), token.token_id, value).await {
            self.failures.push(token.left_alive(error));
            self.retiring.push(Retiring::new(token));
        }
    }

    /// Writes each destination that lacks the token. Returns whether one of those may have it now.
    async fn write(&mut self, token_id: u64, value: &Secret) -> bool {
        let write = async |slot: &mut Slot| {
            let Err(error) = slot.write(value).await else {
                slot.content = Some(Content { value: value.clone(), is_as_configured: true });
                slot.token_id = Some(token_id);
                return (true, None);
            };
            // A refusal may follow an attempt that worked and got no answer.
            let may_hold_it =
                error.is_uncertain() || slot.destination.read().await.map_or(true, |found| found.is(value));
            (may_hold_it, Some(error.context(format!("Could not write the token to {}", slot.target))))
        };
        let outcomes = join_all(self.slots.found.iter_mut().filter(|slot| !slot.has(token_id)).map(write)).await;
        let is_in_use = outcomes.iter().any(|(may_hold_it, _)| *may_hold_it);
        self.failures.extend(outcomes.into_iter().filter_map(|(_, failure)| failure));
        is_in_use
    }

    async fn clear_dropped(&mut self) {
        let ours = self.retiring.iter().map(|old| old.token).chain(self.current);
        let ours: Vec<_> = ours.map(|token| token.token_id).collect();
        let outcomes = join_all(self.dropped.found.iter().map(|slot| slot.clear(&ours))).await;
        self.dropped.found =
            keep_failed(std::mem::take(&mut self.dropped.found), outcomes, |_, error| self.failures.push(error));
    }

    /// Starts the overlaps that have not begun, and ends those that are over.
    async fn retire(&mut self) {
        let (now, schedule) = (Timestamp::now(), self.args.schedule);
        self.retiring.iter_mut().for_each(|old| old.start_overlap(now));
        let is_over = |old: &mut Retiring| old.replaced_at.is_some_and(|time| schedule.revoke_at(time) <= now);
        let over: Vec<_> = self.retiring.extract_if(.., is_over).collect();
        let outcomes =
            join_all(over.iter().map(|old| self.gitlab.revoke(old.token.collection(), old.token.token_id))).await;
        self.retiring.extend(keep_failed(over, outcomes, |old, error| {
            let error = old.token.left_alive(error).remedy("It stays in the state, and the next apply tries again.");
            self.failures.push(if self.tokens.is_hidden(old.token.owner) { error.remedy(START_OVER) } else { error });
        }));
    }
}

/// The items whose outcome is an error, each of which is passed to `fail`.
fn keep_failed<T>(items: Vec<T>, outcomes: Vec<Result<()>>, mut fail: impl FnMut(&T, Error)) -> Vec<T> {
    let failed = items.into_iter().zip(outcomes).filter_map(|(item, outcome)| {
        fail(&item, outcome.err()?);
        Some(item)
    });
    failed.collect()
}
