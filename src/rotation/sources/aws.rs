//! `lease_aws_rotating_access_key`.
//!
//! A key has no name, so its name is a tag of its user. Only that tag or the state proves that a
//! key is ours. If an apply is killed between making a key and tagging it, the intent that it
//! recorded explains the key, but someone else could have made one in the same second.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde_json::json;

use super::{LISTED, LISTING_LAG, shows_change, wait_until_unlisted};
use crate::host::clock::time_of_day;
use crate::host::readiness::{Attempt, Readiness, Ready};
use crate::identity::aws::Keys;
use crate::lease::Connector;
use crate::resource::Services;
use crate::rotation::flag::Flag;
use crate::rotation::name::Name;
use crate::rotation::receipt::Receipt;
use crate::rotation::source::{Fields, Hint, Listed, Listing, Profile, Query, Source, SourceKind};
use crate::rotation::state::{CredentialId, Record};
use crate::schema::{Block, Value, decode, rfc3339};
use crate::services::aws::{AccessKey, Amazon};
use crate::{Error, Result, Secret};

const KEYS_PER_USER: usize = 2;
/// Followed by a key's id. The value is the key's name.
const NAME_TAG: &str = "lease:v1:key:";
/// The value is the time, and then the ids of the keys that the user had.
const INTENT_TAG: &str = "lease:v1:intent";
/// A new key is refused for up to about 15 seconds, and by some of AWS's servers before others.
const PROPAGATION: Readiness =
    Readiness { successes: 5, interval: Duration::from_millis(500), limit: Duration::from_secs(120) };

const PROFILE: Profile = Profile {
    name: "aws_rotating_access_key",
    service: "IAM",
    noun: "access key",
    still_active: "An AWS access key is still active",
    id_attribute: "access_key_id",
    fields: Fields { login: Some("access_key_id"), login_changes: true, secret: "secret_access_key" },
    longest_life: None,
    has_capacity: true,
    listing_lag: LISTING_LAG,
};

/// An IAM user's access key for running systems, which is replaced on a schedule and never enters
/// the state. Each new key is written to the destinations once it works, and the old one keeps
/// working for `overlap`.
///
/// The credential has the fields `access_key_id` and `secret_access_key`, and never expires. The
/// resource needs both of the user's two keys. The import id is `USER:ACCESS_KEY_ID`, or the key's id
/// alone if the login has `iam:GetAccessKeyLastUsed`.
/// [Rotation](../guides/rotating-tokens.md) lists the rights that it needs.
#[derive(JsonSchema)]
pub struct AwsAccessKey;

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only a schema")]
struct Args {
    /// The name of the IAM user, in the account of the connection's login.
    #[schemars(length(max = 64))]
    user: String,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only a schema")]
struct Id {
    /// The current key's id, which is not secret.
    access_key_id: String,
}

#[async_trait]
impl SourceKind for AwsAccessKey {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn service(&self) -> Connector {
        Connector::of::<Amazon>()
    }

    fn block(&self) -> Block {
        Block::of::<Self>().with_arguments(Block::of::<Args>())
    }

    fn id_block(&self) -> Block {
        Block::of::<Id>()
    }

    async fn connect(&self, services: &Services, config: &Value) -> Result<Box<dyn Source>> {
        Ok(Box::new(User { amazon: services.connect().await?, name: decode(config.get("user"))? }))
    }

    async fn import(&self, services: &Services, id: &str) -> Result<(Listed, Value)> {
        let amazon = services.connect::<Amazon>().await?;
        let (name, id) = match id.rsplit_once(':') {
            Some((owner, id)) => (user_of(owner).to_owned(), id),
            None => (amazon.user_of_key(id).await.map_err(|it| it.remedy("Give the id as `USER:ACCESS_KEY_ID`."))?, id),
        };
        let key = amazon.access_keys(&name).await?.into_iter().find(|key| key.id == id).ok_or_else(|| {
            Error::new(format!("IAM has no access key {id} for the user {name}"))
                .remedy("Check the id, the user and the login's account.")
        })?;
        let tags = amazon.user_tags(&name).await?;
        let label = tags.get(&format!("{NAME_TAG}{id}")).map_or("", String::as_str);
        let config = json!({ "user": name }).into();
        Ok((listed(&User { amazon, name }.owner().await?, key, label), config))
    }
}

/// An owner is `ACCOUNT:USER`, so that a login for another account never takes our keys for deleted.
struct User {
    amazon: Arc<Amazon>,
    name: String,
}

#[async_trait]
impl Source for User {
    async fn owner(&self) -> Result<String> {
        Ok(format!("{}:{}", self.amazon.account().await?, self.name.trim()))
    }

    async fn list(&self, owner: &str, query: Query<'_>) -> Result<Option<Listing>> {
        let user = user_of(owner);
        let (is_here, keys, tags) =
            tokio::join!(self.is_in_account(owner), self.amazon.access_keys(user), self.amazon.user_tags(user));
        if !is_here? {
            return Ok(None);
        }
        let (mut keys, mut tags, mut doubt) = (keys?, tags?, None);
        // A user that is renamed keeps its keys and its tags.
        if keys.is_empty() && !query.known.is_empty() && !self.amazon.has_user(user).await? {
            match self.present_user_of(query.known).await? {
                Some(user) => {
                    (keys, tags) = tokio::try_join!(self.amazon.access_keys(&user), self.amazon.user_tags(&user))?
                }
                None => doubt = Some(may_be_renamed(user, query.known)),
            }
        }
        let with_tags = |key: AccessKey| match tags.get(&format!("{NAME_TAG}{}", key.id)) {
            Some(name) => listed(owner, key, name),
            None => Listed { origin: origin(&key, &tags), ..listed(owner, key, "") },
        };
        let credentials = keys.into_iter().map(with_tags).collect();
        let (receipts, flags) = (Receipt::from_tags(&tags), Flag::from_tags(owner, &tags));
        Ok(Some(Listing { credentials, receipts, flags, capacity: Some(KEYS_PER_USER), doubt }))
    }

    async fn create(&self, owner: &str, name: &str, _: Option<Timestamp>) -> Result<(Listed, Secret)> {
        let (amazon, user) = (&self.amazon, user_of(owner));
        let existing = amazon.access_keys(user).await?.into_iter().map(|key| key.id);
        let intent = [rfc3339(time_of_day())].into_iter().chain(existing).collect::<Vec<_>>().join(" ");
        // This also shows that the login may tag, before there is a key that needs it.
        amazon.tag_user(user, &[(INTENT_TAG.into(), intent)]).await?;
        let (key, secret) = amazon.create_access_key(user).await?;
        let key = listed(owner, key, name);
        if let Err(error) = amazon.tag_user(user, &[(format!("{NAME_TAG}{}", key.record.id), name.into())]).await {
            return Err(if self.revoke(&key.record, None).await.is_ok() { error } else { error.uncertain() });
        }
        // An intent that stays does no harm, and the next one replaces it.
        let _ = amazon.untag_user(user, &[INTENT_TAG.into()]).await;
        Ok((key, secret))
    }

    async fn check(&self, credential: &Listed, secret: &Secret) -> Result<Option<Error>> {
        let (user, id) = (user_of(&credential.record.owner), credential.record.id.to_string());
        let name_tag = format!("{NAME_TAG}{id}");
        let keys = Keys { access_key: id.clone(), secret_key: secret.clone(), session_token: None, expires_at: None };
        let (login, ..) = tokio::join!(
            PROPAGATION.wait(|| self.amazon.try_keys(&keys)),
            LISTED.wait(|| self.lists_key(user, &id, true)),
            self.wait_for_tag(user, &name_tag, !credential.name.is_empty()),
        );
        match login? {
            Ready::Confirmed => Ok(None),
            Ready::Unchecked(cause) => Err(cause),
        }
    }

    async fn revoke(&self, credential: &Record, _: Option<&Secret>) -> Result<()> {
        let (mut user, id) = (user_of(&credential.owner).to_owned(), credential.id.to_string());
        if !self.is_in_account(&credential.owner).await? {
            return Err(self.not_found(&credential.owner));
        }
        if !self.amazon.delete_access_key(&user, &id).await? && !self.amazon.has_user(&user).await? {
            user = self.amazon.user_of_key(&id).await?;
            self.amazon.delete_access_key(&user, &id).await?;
        }
        let delete = || self.amazon.delete_access_key(&user, &id);
        let (removal, tags) = tokio::join!(
            wait_until_unlisted(|| self.lists_key(&user, &id, false), delete),
            self.amazon.user_tags(&user)
        );
        // Without its tag, a key that is still listed would look like a stranger's.
        if !removal? {
            return Ok(());
        }
        let is_spent = |key: &String| key.strip_prefix(NAME_TAG).or(Receipt::subject_of_tag(key)) == Some(&id);
        let spent: Vec<_> = tags.unwrap_or_default().into_keys().filter(is_spent).collect();
        // The key is gone, so a tag that stays is only untidy.
        if !spent.is_empty() {
            let _ = self.amazon.untag_user(&user, &spent).await;
        }
        Ok(())
    }

    async fn file(&self, receipt: &Receipt, anchor: &Record, _: &Name) -> Result<()> {
        // An owner that does not exist is not waited for.
        let user = user_of(&anchor.owner);
        if !self.is_in_account(&anchor.owner).await? || self.amazon.access_keys(user).await?.is_empty() {
            return Err(self.not_found(&anchor.owner));
        }
        let tags = receipt.to_tags(anchor);
        self.amazon.tag_user(user, &tags).await?;
        self.wait_for_tag(user, &tags[0].0, true).await;
        Ok(())
    }

    async fn set_flag(&self, flag: Flag, _: &str, _: Option<Timestamp>) -> Result<Flag> {
        self.amazon.tag_user(user_of(&flag.owner), &[flag.to_tag()]).await.map(|()| flag)
    }

    async fn clear_flag(&self, flag: &Flag) -> Result<()> {
        let (user, (key, _)) = (user_of(&flag.owner), flag.to_tag());
        self.amazon.untag_user(user, std::slice::from_ref(&key)).await?;
        self.wait_for_tag(user, &key, false).await;
        Ok(())
    }

    fn describe(&self, credential: &Record) -> String {
        format!("Access key {} of the IAM user {}", credential.id, user_of(&credential.owner))
    }

    fn removal(&self, credential: &Record) -> String {
        let (user, id) = (user_of(&credential.owner), &credential.id);
        format!("To remove it, run: aws iam delete-access-key --user-name {user} --access-key-id {id}")
    }

    fn not_found(&self, owner: &str) -> Error {
        Error::new(format!("The login cannot see the IAM user {owner}")).remedy("Log in to that user's account.")
    }
}

impl User {
    async fn is_in_account(&self, owner: &str) -> Result<bool> {
        Ok(owner.starts_with(&format!("{}:", self.amazon.account().await?)))
    }

    /// None if the keys are gone or the login may not ask, which IAM's refusal does not tell apart.
    async fn present_user_of(&self, keys: &[&Record]) -> Result<Option<String>> {
        for key in keys {
            match self.amazon.user_of_key(&key.id.to_string()).await {
                Err(refusal) if !refusal.is_transient() => {}
                user => return user.map(Some),
            }
        }
        Ok(None)
    }

    async fn lists_key(&self, user: &str, id: &str, expected: bool) -> Attempt {
        shows_change(self.amazon.access_keys(user).await.map(|keys| keys.iter().any(|key| key.id == id) == expected))
    }

    /// Gives the next run time to see a change of tags. The change has been made even if the wait fails.
    async fn wait_for_tag(&self, user: &str, key: &str, expected: bool) {
        let look = async || shows_change(self.amazon.user_tags(user).await.map(|it| it.contains_key(key) == expected));
        let _ = LISTED.wait(look).await;
    }
}

fn may_be_renamed(user: &str, keys: &[&Record]) -> Error {
    let ids: Vec<_> = keys.iter().map(|key| key.id.to_string()).collect();
    Error::new(format!("The IAM user {user} was deleted or renamed"))
        .detail(format!("A renamed user keeps its access keys, so these may still work: {}.", ids.join(", ")))
        .remedy("If the user was renamed, set `user` to the new name, or delete those keys by hand.")
        .remedy("A login that has `iam:GetAccessKeyLastUsed` follows a renamed user.")
}

fn user_of(owner: &str) -> &str {
    owner.split_once(':').map_or(owner, |(_, user)| user)
}

fn listed(owner: &str, key: AccessKey, name: &str) -> Listed {
    let record = Record::new(CredentialId::Text(key.id.clone()), owner, key.created_at, None);
    Listed {
        is_active: key.is_active,
        login: Some(key.id),
        hint: Some(Hint::Login),
        ..Listed::new(record, name.into())
    }
}

fn origin(key: &AccessKey, tags: &BTreeMap<String, String>) -> Option<String> {
    let mut intent = tags.get(INTENT_TAG)?.split(' ');
    let time = rfc3339(intent.next()?.parse().ok()?);
    intent.all(|earlier| earlier != key.id).then(|| {
        format!("An apply asked for a key at {time} and did not record it. If this is that key, nobody has its secret.")
    })
}
