//! One Vault token: how long it lives, renewing it, and revoking it if it is ours.

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio::sync::Mutex;

use super::api::{Api, Data, explain, is_denied, says, success};
use crate::host::Reply;
use crate::{Result, Secret};

/// The life of our own tokens, so that a lost machine cleans itself up.
pub const SHORT_LIFE_SECONDS: i64 = 300;

/// The reply to a login, a creation or a renewal.
#[derive(Deserialize)]
pub struct Auth {
    pub auth: Granted,
}

#[derive(Deserialize)]
pub struct Granted {
    client_token: Secret,
    accessor: String,
    lease_duration: u32,
    renewable: bool,
    pub policies: Option<Vec<String>>,
    #[serde(default)]
    pub orphan: bool,
}

pub struct Token {
    pub secret: Secret,
    /// Empty for the user's token, and for a batch token, which cannot be revoked.
    pub accessor: String,
    /// Where the user's token came from. None for ours.
    pub source: Option<String>,
    /// Whether it may look itself up and revoke itself, as the `default` policy allows.
    manages_itself: bool,
    /// None until the user's token has been looked up.
    life: Mutex<Option<TokenLife>>,
}

#[derive(Clone, Copy, Default)]
struct TokenLife {
    end: Option<Timestamp>,
    granted: SignedDuration,
    renewable: bool,
    /// What to ask for when renewing. By default Vault grants the first life again.
    increment: Option<i64>,
}

impl TokenLife {
    fn starting(start: Timestamp, seconds: u32, renewable: bool, increment: Option<i64>) -> Self {
        let granted = SignedDuration::from_secs(seconds.into());
        Self { end: (seconds > 0).then(|| start + granted), granted, renewable, increment }
    }
}

impl Token {
    pub fn users(secret: Secret, source: &str) -> Self {
        Self {
            secret,
            accessor: String::new(),
            source: Some(source.into()),
            manages_itself: true,
            life: Mutex::default(),
        }
    }

    pub fn ours(Auth { auth }: Auth, start: Timestamp, increment: Option<i64>) -> Self {
        Self {
            manages_itself: auth.policies.iter().flatten().any(|policy| policy == "default" || policy == "root"),
            life: Mutex::new(Some(TokenLife::starting(start, auth.lease_duration, auth.renewable, increment))),
            secret: auth.client_token,
            accessor: auth.accessor,
            source: None,
        }
    }

    /// Makes a token below this one, through a token role if there is one.
    pub async fn create(&self, api: &Api, role: Option<&str>, request: Json) -> Result<Auth> {
        let path = ["auth", "token", "create"].into_iter().chain(role);
        let reply = api.send(api.request(Method::POST, path, Some(&self.secret))?.json(&request)).await?;
        if reply.is_success() {
            return reply.json();
        }
        let path = format!("auth/token/create{}", role.map(|role| format!("/{role}")).unwrap_or_default());
        Err(self.refusal(&reply, "Could not create a Vault token", &format!("Grant `update` on `{path}`.")))
    }

    /// An error for a call that this token made, with `grant` as the remedy if a right is missing.
    pub fn refusal(&self, reply: &Reply, summary: &str, grant: &str) -> crate::Error {
        let error = explain(reply, summary);
        match &self.source {
            Some(source) if says(reply, "invalid token") => {
                error.remedy(format!("The token from {source} is wrong, expired or for another server. Log in again."))
            }
            Some(source) if is_denied(reply) => {
                error.remedy(format!("{grant} Also check that the token from {source} is valid in this namespace."))
            }
            _ if is_denied(reply) => error.remedy(grant),
            _ => error,
        }
    }

    pub fn is_revocable(&self) -> bool {
        !self.accessor.is_empty()
    }

    /// When it ends. None if it never does, or if it may not ask.
    pub async fn end(&self, api: &Api) -> Result<Option<Timestamp>> {
        #[derive(Deserialize)]
        struct Lookup {
            ttl: u32,
            creation_ttl: u32,
            #[serde(default)]
            renewable: bool,
            expire_time: Option<String>,
        }
        let mut life = self.life.lock().await;
        if life.is_none() {
            let start = Timestamp::now();
            let reply = api.get("auth/token/lookup-self", &self.secret).await?;
            *life = Some(if is_denied(&reply) {
                TokenLife::default()
            } else {
                let found = success(reply, "Could not look up the Vault token")?.json::<Data<Lookup>>()?.data;
                let end = found.expire_time.map(|_| start + SignedDuration::from_secs(found.ttl.into()));
                TokenLife {
                    end,
                    granted: SignedDuration::from_secs(found.creation_ttl.into()),
                    renewable: found.renewable,
                    increment: None,
                }
            });
        }
        Ok(life.and_then(|life| life.end))
    }

    /// Renews it if it would end before `horizon`, and returns when it ends.
    ///
    /// The first quarter of a life is let pass, so that many leases cause one renewal and the
    /// user's token is never shortened.
    pub async fn outlast(&self, api: &Api, horizon: Option<Timestamp>) -> Result<Option<Timestamp>> {
        self.end(api).await?;
        let mut guard = self.life.lock().await;
        let life = guard.get_or_insert_default();
        let is_due = |end: Timestamp| {
            horizon.is_none_or(|horizon| end < horizon) && end < Timestamp::now() + life.granted * 3 / 4
        };
        if life.renewable && life.end.is_some_and(is_due) {
            // A token that cannot be renewed only makes the lease end sooner, which is reported.
            match self.renewed(api, life.increment, None).await {
                Ok(renewed) => *life = renewed,
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => tracing::warn!("{}", error.cause()),
            }
        }
        Ok(life.end)
    }

    /// Renews it now: by itself, or through `parent` if it may not.
    pub async fn renew(&self, api: &Api, parent: &Self) -> Result<Option<Timestamp>> {
        let mut guard = self.life.lock().await;
        let life = guard.get_or_insert_default();
        if life.renewable {
            *life = self.renewed(api, life.increment, Some(parent)).await?;
        }
        Ok(life.end)
    }

    /// Cuts a login's life down to ours. Vault takes an increment as the new time to live.
    pub async fn shorten(&self, api: &Api) {
        let mut life = self.life.lock().await;
        if life.is_some_and(|life| life.renewable && life.granted.as_secs() > SHORT_LIFE_SECONDS) {
            match self.renewed(api, Some(SHORT_LIFE_SECONDS), None).await {
                Ok(shortened) => *life = Some(shortened),
                Err(error) => tracing::warn!("{}", error.cause()),
            }
        }
    }

    async fn renewed(&self, api: &Api, increment: Option<i64>, parent: Option<&Self>) -> Result<TokenLife> {
        let start = Timestamp::now();
        let mut reply = api.put("auth/token/renew-self", &self.secret, json!({ "increment": increment })).await?;
        if let Some(parent) = parent.filter(|_| is_denied(&reply) && !self.manages_itself) {
            reply = api
                .put(
                    "auth/token/renew-accessor",
                    &parent.secret,
                    json!({ "accessor": self.accessor, "increment": increment }),
                )
                .await?;
        }
        let auth = success(reply, "Could not renew a Vault token")?.json::<Auth>()?.auth;
        // To Vault a duration of zero is no end, but after a renewal it is less than a second.
        Ok(TokenLife {
            end: Some(start + SignedDuration::from_secs(auth.lease_duration.into())),
            ..TokenLife::starting(start, auth.lease_duration, auth.renewable, increment)
        })
    }

    /// Revokes it, and with it all that it made: by itself, or through `parent` if it may not.
    pub async fn revoke(&self, api: &Api, parent: Option<&Self>) -> Result<()> {
        let reply = api.put("auth/token/revoke-self", &self.secret, json!({})).await?;
        if reply.is_success() || self.is_dead(api, &reply).await? {
            return Ok(());
        }
        match parent.filter(|_| is_denied(&reply)) {
            Some(parent) => parent.revoke_accessor(api, &self.accessor).await,
            None => Err(explain(&reply, "Could not revoke a Vault token")),
        }
    }

    pub async fn revoke_accessor(&self, api: &Api, accessor: &str) -> Result<()> {
        let reply = api.put("auth/token/revoke-accessor", &self.secret, json!({ "accessor": accessor })).await?;
        if reply.is_success() || says(&reply, "invalid accessor") {
            return Ok(());
        }
        Err(self.refusal(&reply, "Could not revoke a Vault token", "Grant `update` on `auth/token/revoke-accessor`."))
    }

    /// Whether a refusal means that the token has ended, and with it all that it made.
    pub async fn is_dead(&self, api: &Api, refusal: &Reply) -> Result<bool> {
        if !is_denied(refusal) || !says(refusal, "") {
            return Ok(false);
        }
        // Older servers and OpenBao do not tell a dead token from a missing right.
        Ok(says(refusal, "invalid token")
            || (self.manages_itself && is_denied(&api.get("auth/token/lookup-self", &self.secret).await?)))
    }
}
