//! `lease_gitlab_rotating_token`.

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::host::clock::time_of_day;
use crate::lease::Connector;
use crate::resource::Services;
use crate::rotation::flag::Flag;
use crate::rotation::name::{self, Name};
use crate::rotation::receipt::Receipt;
use crate::rotation::source::{Fields, Listed, Listing, Profile, Purpose, Query, Source, SourceKind};
use crate::rotation::state::{CredentialId, Record};
use crate::schema::{Block, Value, decode};
use crate::services::gitlab::{AccessLevel, Collection, GitLab, NewToken, Owner, Place, Selection, Token, TokenArgs};
use crate::{Error, Result, Secret};

/// GitLab allows 365 days, and rounding up to midnight takes one.
const LONGEST_LIFE: SignedDuration = SignedDuration::from_hours(364 * 24);

const PROFILE: Profile = Profile {
    name: "gitlab_rotating_token",
    service: "GitLab",
    noun: "token",
    still_active: "A GitLab token is still active",
    id_attribute: "token_id",
    fields: Fields { login: None, login_changes: false, secret: "token" },
    longest_life: Some(LONGEST_LIFE),
    has_capacity: false,
    listing_lag: SignedDuration::ZERO,
};

/// A GitLab access token for running systems, which is replaced on a schedule and never enters
/// the state. Each new token is written to the destinations, and the old one keeps working for
/// `overlap`.
///
/// The credential has one field, `token`. It expires at midnight in UTC, at most a year after it was
/// made. The import id is `project:PATH:ID`, `group:PATH:ID`, `group:PATH:service_account:USER_ID:ID`
/// (or `project:`) or `user:USER_ID:ID`, where ID is the token's.
/// [Rotation](../guides/rotating-tokens.md) lists the rights that it needs.
#[derive(JsonSchema)]
pub struct GitLabToken;

#[derive(Deserialize, JsonSchema)]
struct Args {
    #[serde(flatten)]
    token: TokenArgs,
    /// The prefix of each token's name in GitLab. The provider adds a suffix that identifies this
    /// resource.
    #[schemars(length(max = 200))]
    #[expect(dead_code, reason = "the core reads it")]
    name: String,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only a schema")]
struct Id {
    /// The current token's id in GitLab.
    token_id: u64,
}

#[async_trait]
impl SourceKind for GitLabToken {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn service(&self) -> Connector {
        Connector::of::<GitLab>()
    }

    fn block(&self) -> Block {
        Block::of::<Self>().with_arguments(Block::of::<Args>())
    }

    fn id_block(&self) -> Block {
        Block::of::<Id>()
    }

    async fn connect(&self, services: &Services, config: &Value) -> Result<Box<dyn Source>> {
        let args = decode::<Args>(config)?.token;
        Ok(Box::new(Tokens { gitlab: services.connect().await?, args, created: OnceLock::new() }))
    }

    async fn import(&self, services: &Services, id: &str) -> Result<(Listed, Value)> {
        let parsed = id.rsplit_once(':').and_then(|(owner, id)| Owner::parse(owner).zip(id.parse::<u64>().ok()));
        let (given, token_id) = parsed.ok_or_else(|| {
            Error::new("Invalid import id").remedy(
                "Give the owner and the token's id: `project:acme/app:123`, `group:acme:123`, `group:acme:service_account:7:123` or `user:7:123`.",
            )
        })?;
        let gitlab = services.connect::<GitLab>().await?;
        let owner = gitlab.locate_owner(&given).await?;
        let tokens = gitlab.recent_tokens(owner, Selection::Active).await?.ok_or_else(|| owner.not_found())?;
        let token = tokens.get(&token_id).ok_or_else(|| {
            Error::new(format!("GitLab has no active token {token_id} for {owner}"))
                .remedy("Check the id. A token that has expired or was revoked needs no import.")
        })?;
        let level = token.access_level.and_then(|number| AccessLevel(number).name());
        let mut config = json!({ "name": token.name, "scopes": token.scopes, "access_level": level });
        let mut set_place = |place: Place<String>| config[place.noun()] = json!(place.id());
        match given {
            Owner::Bot(place) => set_place(place),
            Owner::ServiceAccount(place, user) => {
                set_place(place);
                config["service_account_id"] = user.into();
            }
            Owner::User(user) => config["user_id"] = user.into(),
        }
        Ok((Listed::new(record(&stored(owner), token), token.name.clone()), config.into()))
    }
}

struct Tokens {
    gitlab: Arc<GitLab>,
    args: TokenArgs,
    /// An apply makes at most one token.
    created: OnceLock<Token>,
}

#[async_trait]
impl Source for Tokens {
    async fn owner(&self) -> Result<String> {
        Ok(stored(self.args.owner(&self.gitlab).await?))
    }

    async fn list(&self, owner: &str, query: Query<'_>) -> Result<Option<Listing>> {
        let list = async |selection| match query.purpose {
            Purpose::Plan => self.gitlab.recent_tokens(parsed(owner)?, selection).await,
            Purpose::Apply => self.gitlab.tokens(parsed(owner)?, selection).await,
        };
        let receipts = async {
            let Some(id) = query.receipts_of else { return Ok(Vec::new()) };
            let carriers = list(Selection::NamedWith(name::RECEIPT_MARK)).await?.unwrap_or_default();
            let ours = carriers.values().filter(|token| name::maker(&token.name) == Some(id));
            Ok(Receipt::from_descriptions(ours.filter_map(|token| token.description.as_deref())))
        };
        let (tokens, receipts) = tokio::try_join!(list(Selection::Active), receipts)?;
        Ok(tokens.map(|tokens| {
            let credentials: Vec<_> = tokens.values().map(|token| self.listed(owner, token)).collect();
            let flags = credentials.iter().filter_map(|it| Flag::from_carrier(&it.record, &it.name)).collect();
            Listing { credentials, receipts, flags, capacity: None, doubt: None }
        }))
    }

    async fn create(&self, owner: &str, name: &str, needed_until: Option<Timestamp>) -> Result<(Listed, Secret)> {
        let expiry = Token::expiry_after(needed_until.expect("the profile has a longest life"));
        let (token, secret) =
            self.gitlab.create_token(parsed(owner)?, &self.args.new_token(name.into(), expiry)).await?;
        Ok((self.listed(owner, self.created.get_or_init(|| token)), secret))
    }

    async fn check(&self, credential: &Listed, secret: &Secret) -> Result<Option<Error>> {
        self.gitlab.check_token(secret).await?;
        let Some(token) = self.created.get() else { return Ok(None) };
        self.gitlab.wait_for_access(parsed(&credential.record.owner)?, token, secret).await
    }

    async fn revoke(&self, credential: &Record, secret: Option<&Secret>) -> Result<()> {
        let (owner, id) = locate(credential)?;
        self.gitlab.revoke_with(Collection::AccessTokens(owner), id, secret).await
    }

    /// GitLab cannot change a token once it has made it, and a service account has nowhere else to keep
    /// text. So a receipt is the description of one more token, which is revoked at once and stays listed.
    async fn file(&self, receipt: &Receipt, anchor: &Record, name: &Name) -> Result<()> {
        let owner = parsed(&anchor.owner)?;
        for description in receipt.to_descriptions() {
            // The margin is for a clock that is behind GitLab's at midnight.
            let carrier = carrier(name.of_receipt(), Some(description), time_of_day() + SignedDuration::from_hours(1));
            let (token, secret) = self.gitlab.create_token(owner, &carrier).await?;
            self.gitlab.revoke_with(Collection::AccessTokens(owner), token.id, Some(&secret)).await?;
        }
        Ok(())
    }

    /// A flag is the name of one more token, whose secret nobody keeps.
    async fn set_flag(&self, flag: Flag, label: &str, needed_until: Option<Timestamp>) -> Result<Flag> {
        let carrier = carrier(flag.to_carrier_name(label), None, needed_until.expect("the profile has a longest life"));
        let (token, _) = self.gitlab.create_token(parsed(&flag.owner)?, &carrier).await?;
        Ok(Flag { carrier: Some(CredentialId::Number(token.id)), ..flag })
    }

    async fn clear_flag(&self, flag: &Flag) -> Result<()> {
        let id = flag.carrier.clone().expect("a flag in GitLab has a carrier");
        self.revoke(&Record::new(id, &flag.owner, flag.set_at, None), None).await
    }

    async fn is_secret_of(&self, credential: &Listed, secret: &Secret) -> Result<bool> {
        self.gitlab.is_token(locate(&credential.record)?.1, secret).await
    }

    fn describe(&self, credential: &Record) -> String {
        let owner = parsed(&credential.owner).map_or_else(|_| credential.owner.clone(), |owner| owner.to_string());
        format!("Access token {} of {owner}", credential.id)
    }

    fn removal(&self, credential: &Record) -> String {
        locate(credential).map(|(owner, id)| Collection::AccessTokens(owner).removal(id)).unwrap_or_default()
    }

    fn not_found(&self, owner: &str) -> Error {
        parsed(owner).map_or_else(|invalid| invalid, Owner::not_found)
    }
}

impl Tokens {
    fn listed(&self, owner: &str, token: &Token) -> Listed {
        Listed {
            has_wanted_rights: self.args.are_met_by(token),
            ..Listed::new(record(owner, token), token.name.clone())
        }
    }
}

/// A token with the fewest rights, which exists only for its name and its description.
fn carrier(name: String, description: Option<String>, needed_until: Timestamp) -> NewToken {
    let (scopes, expires_at) = (vec!["read_repository".into()], Token::expiry_after(needed_until));
    NewToken { name, description, scopes, access_level: AccessLevel::GUEST, expires_at }
}

fn record(owner: &str, token: &Token) -> Record {
    Record::new(CredentialId::Number(token.id), owner, token.created_at, token.expires_at())
}

fn stored(owner: Owner) -> String {
    json!(owner).as_str().expect("an owner is stored as text").into()
}

fn parsed(owner: &str) -> Result<Owner> {
    Owner::parse(owner).ok_or_else(|| Error::new("Invalid owner").quote(format!("{owner:?} is not a GitLab owner.")))
}

fn locate(credential: &Record) -> Result<(Owner, u64)> {
    let CredentialId::Number(id) = credential.id else { return Err(Error::new("The token's id is not a number")) };
    Ok((parsed(&credential.owner)?, id))
}
