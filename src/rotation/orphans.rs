//! The tokens of a killed update whose arguments are neither in the state nor in the configuration.
//! Nothing records that update's owner or destinations.

use std::collections::{BTreeMap, BTreeSet};

use super::name::{self, Name};
use super::state::{State, token_still_active};
use super::survey::{Slots, Tokens};
use crate::Error;
use crate::services::gitlab::Token;

#[derive(Default)]
pub struct Orphans {
    all: BTreeMap<u64, Token>,
    /// Those of an owner that was not listed. Only a destination has shown them.
    pub unlisted: Vec<Token>,
}

impl Orphans {
    pub fn find(state: &State, name: &Name, tokens: &Tokens, slots: &Slots) -> Self {
        let recorded: BTreeSet<_> = state.records().map(|record| record.token_id).collect();
        let mut usual_names: BTreeSet<_> =
            state.records().filter_map(|record| Some(tokens.get(&record)?.name.clone())).collect();
        usual_names.insert(name.in_full());
        let is_orphan = |token: &&Token| {
            name::is_made_by(&state.id, &token.name)
                && !recorded.contains(&token.id)
                && !usual_names.contains(&token.name)
        };
        let by_id = |token: &Token| (token.id, token.clone());
        let mut all: BTreeMap<_, _> = tokens.iter().map(|(_, token)| token).filter(is_orphan).map(by_id).collect();
        let unlisted: Vec<_> =
            slots.tokens.iter().filter(is_orphan).filter(|token| !all.contains_key(&token.id)).cloned().collect();
        all.extend(unlisted.iter().map(by_id));
        Self { all, unlisted }
    }

    pub fn warnings(&self) -> impl Iterator<Item = Error> {
        self.all.values().map(|token| {
            Error::new("An unfinished apply had other arguments")
                .detail(format!("It made access token {}, which no rotation will replace.", token.id))
                .remedy("If that apply added a destination, remove the key from it or add it again.")
        })
    }
}

/// Tells the user that an unlisted one is still alive, and what to do.
pub fn left_alive(token: &Token) -> Error {
    let error = Error::new("It was made for another owner, and cannot be kept in the state");
    token_still_active(error, format!("{} ({:?})", token.id, token.name), token.expires_at())
        .remedy("Revoke it in GitLab.")
}
