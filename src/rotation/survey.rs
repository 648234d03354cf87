//! What GitLab and the destinations hold right now. Looking changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;

use super::destination::{Content, Destination, Found, Target, take_turn};
use super::name::Name;
use super::state::{Record, Retiring, State};
use crate::resource::Services;
use crate::services::gitlab::{GitLab, Owner, Token};
use crate::{Error, Result, Secret};

/// The tokens that work, by owner and id. An owner that the login cannot see has None.
pub struct Tokens(BTreeMap<Owner, Option<BTreeMap<u64, Token>>>);

impl Tokens {
    /// Those of `owner`, and of every other owner that may still have a token of this state.
    pub async fn list(gitlab: &GitLab, owner: Owner, state: Option<&State>) -> Result<Self> {
        let records = state.into_iter().flat_map(State::records).filter(|record| !record.has_expired());
        let owners: BTreeSet<_> = records.map(|record| record.owner).chain([owner]).collect();
        let lists = try_join_all(owners.iter().map(|owner| gitlab.active_tokens(*owner))).await?;
        Ok(Self(owners.into_iter().zip(lists).collect()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Owner, &Token)> {
        self.0.iter().flat_map(|(owner, tokens)| tokens.iter().flat_map(BTreeMap::values).map(|token| (*owner, token)))
    }

    pub fn is_hidden(&self, owner: Owner) -> bool {
        matches!(self.0.get(&owner), Some(None))
    }

    /// The time of creation tells it from a token with the same id on another server.
    pub fn get(&self, record: &Record) -> Option<&Token> {
        let token = self.0.get(&record.owner)?.as_ref()?.get(&record.token_id)?;
        (Record::of(record.owner, token).created_at == record.created_at).then_some(token)
    }

    /// Lost access is no proof that a token is dead.
    pub fn may_work(&self, record: &Record) -> bool {
        self.get(record).is_some() || (self.is_hidden(record.owner) && !record.has_expired())
    }

    /// The state's earlier tokens, less those that are dead.
    pub fn retiring(&self, state: Option<&State>) -> Vec<Retiring> {
        state.into_iter().flat_map(|state| &state.retiring).filter(|old| self.may_work(&old.token)).copied().collect()
    }

    /// The tokens with a name of ours that are not in the state.
    pub fn strays(&self, state: Option<&State>, is_ours: impl Fn(&str) -> bool) -> Vec<Record> {
        let known: BTreeSet<_> = state.into_iter().flat_map(State::records).map(|record| record.token_id).collect();
        self.iter()
            .filter(|(_, token)| is_ours(&token.name) && !known.contains(&token.id))
            .map(|(owner, token)| Record::of(owner, token))
            .collect()
    }
}

/// One destination, and what is in it.
pub struct Slot {
    pub target: Target,
    pub destination: Box<dyn Destination>,
    pub content: Option<Content>,
    /// The token that the content is, if it is one that works.
    pub token_id: Option<u64>,
}

impl Slot {
    /// Whether it needs no write.
    pub fn has(&self, token_id: u64) -> bool {
        self.token_id == Some(token_id) && self.content.as_ref().is_some_and(|content| content.is_as_configured)
    }

    pub async fn write(&self, token: &Secret) -> Result<()> {
        let _turn = take_turn(self.destination.identity()).await;
        self.destination.write(token).await
    }

    /// Removes our key, unless another resource has taken it over: a replacement that came first,
    /// or one that the destination is moving to in this very apply.
    pub async fn clear(&self, ours: &[u64]) -> Result<()> {
        let Some(seen) = &self.content else { return Ok(()) };
        if self.token_id.is_some_and(|id| !ours.contains(&id)) {
            return Ok(());
        }
        let remove = async {
            let _turn = take_turn(self.destination.identity()).await;
            if self.destination.read().await?.is(&seen.value) { self.destination.remove().await } else { Ok(()) }
        };
        remove.await.map_err(|error| error.context(format!("Could not remove the token from {}", self.target)))
    }
}

#[derive(Default)]
pub struct Slots {
    /// Each place once, however the arguments spell it.
    pub found: Vec<Slot>,
    /// Those whose project, group or secrets engine is gone or out of sight.
    pub lost: Vec<Target>,
    /// The working tokens that are in them.
    pub tokens: Vec<Token>,
}

impl Slots {
    /// No slot has a `token_id` until [`Self::identify`].
    pub async fn read(services: &Services, targets: Vec<Target>) -> Result<Self> {
        let look = async |target: &Target| {
            let Some(destination) = target.open(services).await? else { return Ok(None) };
            Ok(match destination.read().await? {
                Found::Content(content) => Some((destination, Some(content))),
                Found::NoKey => Some((destination, None)),
                Found::NoPlace => None,
            })
        };
        let looks = targets.iter().map(|target| async move {
            look(target).await.map_err(|error: Error| error.context(format!("Could not read {target}")))
        });
        let (mut slots, mut seen) = (Self::default(), BTreeSet::new());
        for (found, target) in try_join_all(looks).await?.into_iter().zip(targets) {
            match found {
                None => slots.lost.push(target),
                Some((destination, content)) if seen.insert(destination.identity()) => {
                    slots.found.push(Slot { target, destination, content, token_id: None });
                }
                Some(_) => {}
            }
        }
        Ok(slots)
    }

    /// The state has no trace of a token's value, so GitLab is asked, once for each value. That
    /// shows it the values, so call this only when the answer matters.
    pub async fn identify(&mut self, gitlab: &GitLab) -> Result<()> {
        let values: Vec<_> = self.found.iter().map(|slot| Some(slot.content.as_ref()?.value.clone())).collect();
        let distinct: BTreeMap<_, _> = values.iter().flatten().map(|value| (value.expose(), value)).collect();
        let tokens = try_join_all(distinct.values().map(|value| gitlab.identify(value))).await?;
        let tokens: BTreeMap<_, _> = distinct.into_keys().zip(tokens).collect();
        for (slot, value) in self.found.iter_mut().zip(&values) {
            slot.token_id = value.as_ref().and_then(|value| Some(tokens[value.expose()].as_ref()?.id));
        }
        self.tokens = tokens.into_values().flatten().collect();
        Ok(())
    }

    pub fn name(&self, label: &str, owner: Owner, id: &str) -> Name {
        Name::new(label, owner, self.found.iter().map(|slot| slot.destination.identity()).collect(), id)
    }

    /// A token's value, from any destination that has it.
    pub fn value_of(&self, token_id: u64) -> Option<Secret> {
        let slot = self.found.iter().find(|slot| slot.token_id == Some(token_id))?;
        Some(slot.content.as_ref()?.value.clone())
    }

    /// For destinations that are being given up: there is no way to clear these.
    pub fn warnings(&self) -> impl Iterator<Item = Error> {
        self.lost.iter().map(|target| {
            target
                .not_found()
                .context("A destination could not be cleared")
                .detail("Our key is still in it if it exists.")
        })
    }
}
