//! Access tokens, for the ephemeral resource and for the rotating one.

use std::collections::{BTreeMap, BTreeSet};

use http::{Method, StatusCode};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::{Collection, GitLab, Owner, Place};
use crate::host::Reply;
use crate::{Error, Result, Secret};

const DAY_SECONDS: i64 = 24 * 60 * 60;
/// The random part of the oldest format, with an empty prefix.
const SHORTEST_TOKEN: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("exactly_one_of" = [["project", "group", "user_id"]]))]
#[schemars(extend("at_most_one_of" = [["service_account_id", "user_id", "access_level"]]))]
pub struct TokenArgs {
    /// Path or numeric id of the project that the token, or the service account, belongs to.
    project: Option<String>,
    /// Path or numeric id of the group that the token, or the service account, belongs to.
    group: Option<String>,
    /// Make it for this service account of `project` or `group`, and not for a new bot user.
    #[schemars(range(min = 1))]
    service_account_id: Option<u64>,
    /// Make a personal token for this user or instance service account. Only an administrator can.
    #[schemars(range(min = 1))]
    user_id: Option<u64>,
    /// What the token may do, such as `read_api` or `write_repository`.
    #[schemars(length(min = 1))]
    scopes: Vec<String>,
    /// The role of a project or group token. Defaults to `reporter`, the lowest that can read a
    /// private repository.
    access_level: Option<AccessLevel>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AccessLevel {
    Guest = 10,
    Planner = 15,
    #[default]
    Reporter = 20,
    Developer = 30,
    Maintainer = 40,
    Owner = 50,
}

impl AccessLevel {
    pub fn from_number(number: u8) -> Option<Self> {
        let levels = [Self::Guest, Self::Planner, Self::Reporter, Self::Developer, Self::Maintainer, Self::Owner];
        levels.into_iter().find(|level| *level as u8 == number)
    }
}

impl TokenArgs {
    pub async fn owner(&self, gitlab: &GitLab) -> Result<Owner> {
        let place = || Place::either(&self.project, &self.group);
        let owner = match (self.user_id, self.service_account_id) {
            (Some(user), _) => Owner::User(user),
            (None, Some(user)) => Owner::ServiceAccount(place()?, user),
            (None, None) => Owner::Bot(place()?),
        };
        gitlab.locate_owner(&owner).await
    }

    /// Whether a token of the same owner has just the rights that these arguments ask for.
    pub fn are_met_by(&self, token: &Token) -> bool {
        BTreeSet::from_iter(&self.scopes) == BTreeSet::from_iter(&token.scopes)
            && self.level().is_none_or(|level| token.access_level == Some(level))
    }

    fn level(&self) -> Option<u8> {
        self.user_id.or(self.service_account_id).is_none().then(|| self.access_level.unwrap_or_default() as u8)
    }
}

/// What GitLab tells about an access token.
#[derive(Clone, Deserialize)]
pub struct Token {
    pub id: u64,
    pub name: String,
    pub scopes: Vec<String>,
    pub access_level: Option<u8>,
    pub created_at: Timestamp,
    #[serde(rename = "expires_at")]
    expires_on: Option<Date>,
    active: bool,
}

impl Token {
    /// None if it never expires.
    pub fn expires_at(&self) -> Option<Timestamp> {
        TimeZone::UTC.to_timestamp(self.expires_on?.into()).ok()
    }

    /// The earliest expiry after `needed_until`: a token dies at the start of a day in UTC.
    pub fn expiry_after(needed_until: Timestamp) -> Timestamp {
        let days = needed_until.as_second().div_euclid(DAY_SECONDS) + 1;
        Timestamp::UNIX_EPOCH + SignedDuration::from_secs(days * DAY_SECONDS)
    }
}

impl GitLab {
    pub async fn locate_owner(&self, owner: &Owner<String>) -> Result<Owner> {
        Ok(match owner {
            Owner::Bot(place) => Owner::Bot(self.locate(place).await?),
            Owner::ServiceAccount(place, user) => Owner::ServiceAccount(self.locate(place).await?, *user),
            Owner::User(user) => Owner::User(*user),
        })
    }

    /// `expires_at` comes from [`Token::expiry_after`].
    pub async fn create_token(
        &self,
        owner: Owner,
        args: &TokenArgs,
        name: &str,
        expires_at: Timestamp,
    ) -> Result<(Token, Secret)> {
        #[derive(Deserialize)]
        struct Value {
            token: Secret,
        }
        let date = TimeZone::UTC.to_datetime(expires_at).date();
        let mut body = json!({ "name": name, "scopes": args.scopes, "expires_at": date });
        if let Some(level) = args.level() {
            body["access_level"] = level.into();
        }
        let reply = self.create(Collection::AccessTokens(owner), &body).await?;
        let (secret, token) = (reply.json::<Value>()?.token, reply.json::<Token>()?);
        // GitLab accepts a date that has passed.
        if !token.active {
            return Err(Error::new("GitLab made a token that has already expired")
                .detail(format!("It was to last until {date}, and GitLab's time is {:.0}.", token.created_at))
                .remedy("Check this machine's clock."));
        }
        Ok((token, secret))
    }

    /// The tokens that work, by id. None if the login cannot see the owner.
    pub async fn active_tokens(&self, owner: Owner) -> Result<Option<BTreeMap<u64, Token>>> {
        let tokens = self.list(Collection::AccessTokens(owner), |token: &Token| token.id).await?;
        // Older versions ignore the filter.
        Ok(tokens.map(|tokens| tokens.into_iter().filter(|(_, token)| token.active).collect()))
    }

    /// Which token a value is. None if GitLab does not take it for one.
    pub async fn identify(&self, value: &Secret) -> Result<Option<Token>> {
        if !may_be_a_token(value.expose()) {
            return Ok(None);
        }
        let reply = self.as_token(Method::GET, value).await?;
        // An OAuth token gets 400, and that of a blocked user 403.
        if matches!(reply.status, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Ok(None);
        }
        Self::success(reply, "Could not ask GitLab about a token")?.json().map(Some)
    }

    /// Revokes with the login and, if that fails, with the token itself: the login may be a lease
    /// that has already gone.
    pub async fn revoke_with(&self, collection: Collection, id: u64, token: Option<&Secret>) -> Result<()> {
        match (self.revoke(collection, id).await, token) {
            (Err(_), Some(token)) if self.revokes_itself(token).await => Ok(()),
            (outcome, _) => outcome,
        }
    }

    /// Returns whether the token is dead now.
    pub async fn revokes_itself(&self, token: &Secret) -> bool {
        // Another refusal is no proof: a blocked user's token works again later.
        let is_dead = |reply: &Reply| reply.json::<Json>().is_ok_and(|body| body["error"] == "invalid_token");
        self.as_token(Method::DELETE, token).await.is_ok_and(|reply| reply.is_success() || is_dead(&reply))
    }

    /// A token of any scope may look itself up and revoke itself.
    async fn as_token(&self, method: Method, token: &Secret) -> Result<Reply> {
        self.request(method, "personal_access_tokens/self", None)?.bearer(token).send().await
    }
}

/// Keeps most passwords from being sent to GitLab. An administrator chooses the prefix, so only the
/// length and the characters that GitLab allows are certain.
fn may_be_a_token(text: &str) -> bool {
    text.len() >= SHORTEST_TOKEN && text.chars().all(|c| c.is_ascii_alphanumeric() || "_+=/@:.-".contains(c))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_expiry_is_the_first_midnight_that_covers_the_need(
            day in 19_000..30_000_i64,
            second in prop_oneof![Just(0), Just(DAY_SECONDS - 1), 0..DAY_SECONDS],
        ) {
            let needed = Timestamp::from_second(day * DAY_SECONDS + second).unwrap();
            let expiry = TimeZone::UTC.to_datetime(Token::expiry_after(needed));
            prop_assert_eq!(expiry, TimeZone::UTC.to_datetime(needed).date().tomorrow().unwrap().at(0, 0, 0, 0));
        }
    }
}
