//! One Vault token: what it is, and revoking it if it is ours.

mod creation;
mod renewal;
mod warnings;

use std::sync::{Arc, OnceLock};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio::sync::{Mutex, OnceCell};

use super::Vault;
use super::api::{Api, Data, is_denied, says, segments};
use crate::host::Reply;
use crate::lease::{Life, OwnLogin};
use crate::services::Dialect;
use crate::{Error, Result, Secret};

/// The life of our own tokens, so that a lost machine cleans itself up.
pub const SHORT_LIFE_SECONDS: i64 = 300;
/// The display name of the tokens that we make and revoke. Vault puts `token-` before it.
pub const RUN_TOKEN_NAME: &str = "lease";

pub struct Token {
    pub secret: Secret,
    /// Empty for the user's token, and for a batch token, which cannot be revoked.
    pub accessor: String,
    /// Where the user's token came from. None for ours.
    pub source: Option<String>,
    /// What Vault warned of when it made the token.
    pub warnings: Vec<String>,
    /// Set for a login of our own.
    pub registration: OnceLock<OwnLogin>,
    /// The user's token is looked up when this is first needed.
    info: Arc<OnceCell<TokenInfo>>,
    /// Of the token that made this one. A child is bound to its parent's addresses.
    parent_info: Option<Arc<OnceCell<TokenInfo>>>,
    life: Mutex<TokenLife>,
}

/// What Vault says of a token, apart from its life.
#[derive(Clone, Copy, Default)]
pub struct TokenInfo {
    pub is_batch: bool,
    pub is_orphan: bool,
    /// Each call spends one use, and the last ends the token and its leases.
    pub is_use_limited: bool,
    /// A `lease_vault_token` that is revoked when it closes.
    pub ends_with_the_run: bool,
    /// How many levels the token's own namespace is above the configured namespace.
    pub levels_up: usize,
    was_looked_up: bool,
    /// The token may look itself up from any address, so a refused look-up means that it has ended.
    can_always_look_up: bool,
}

#[derive(Clone, Copy, Default)]
struct TokenLife {
    end: Option<Timestamp>,
    granted: SignedDuration,
    renewable: bool,
    /// What to ask for when renewing. By default Vault grants the first life again.
    increment: Option<i64>,
    was_renewed: bool,
    /// Vault has refused a renewal, or cut one down to the token's maximum life.
    is_capped: bool,
}

/// The reply to a login, a creation or a renewal.
#[derive(Deserialize)]
struct Auth {
    auth: Granted,
    warnings: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Granted {
    client_token: Secret,
    accessor: String,
    lease_duration: u32,
    renewable: bool,
    #[serde(default)]
    orphan: bool,
    #[serde(default)]
    num_uses: i64,
    policies: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Lookup {
    ttl: u32,
    creation_ttl: u32,
    expire_time: Option<String>,
    #[serde(default)]
    renewable: bool,
    #[serde(rename = "type")]
    token_type: String,
    num_uses: i64,
    orphan: bool,
    display_name: String,
    bound_cidrs: Option<Vec<Json>>,
    /// Absent in the root namespace.
    namespace_path: Option<String>,
}

fn seconds(count: u32) -> SignedDuration {
    SignedDuration::from_secs(count.into())
}

impl Token {
    pub fn from_user(secret: Secret, source: &str) -> Self {
        let source = Some(source.into());
        Self {
            secret,
            accessor: String::new(),
            source,
            warnings: Vec::new(),
            registration: OnceLock::new(),
            info: Arc::default(),
            parent_info: None,
            life: Mutex::default(),
        }
    }

    /// The token that an agent adds to a request that has none.
    pub async fn from_agent(api: &Api) -> Result<Self> {
        let token = Self::from_user(Secret::new(""), "the agent");
        if token.info(api).await?.was_looked_up {
            return Ok(token);
        }
        Err(Error::new("No Vault login").remedy(
            "Set VAULT_TOKEN, run `vault login`, or give a login in a `vault` block. \
             An agent or a proxy adds its own token only with `use_auto_auth_token`.",
        ))
    }

    pub fn from_login(reply: &Reply) -> Result<Self> {
        Self::granted(reply, None, true)
    }

    /// A login's method or a token's role may bind the token to addresses, and the reply does not say so.
    fn granted(reply: &Reply, increment: Option<i64>, may_be_bound: bool) -> Result<Self> {
        let Auth { auth, warnings } = reply.json()?;
        let has_default_policy = auth.policies.iter().flatten().any(|name| name == "default" || name == "root");
        let info = TokenInfo {
            is_batch: auth.accessor.is_empty(),
            is_orphan: auth.orphan,
            is_use_limited: auth.num_uses != 0,
            can_always_look_up: !may_be_bound && has_default_policy,
            ..TokenInfo::default()
        };
        let granted = seconds(auth.lease_duration);
        let end = granted.is_positive().then(|| reply.sent_at + granted);
        let life = Mutex::new(TokenLife { end, granted, renewable: auth.renewable, increment, ..TokenLife::default() });
        Ok(Self {
            secret: auth.client_token,
            accessor: auth.accessor,
            source: None,
            warnings: warnings.unwrap_or_default(),
            registration: OnceLock::new(),
            info: Arc::new(info.into()),
            parent_info: None,
            life,
        })
    }

    /// An error for a call that this token made, with `grant` as the remedy if a right is missing.
    pub fn refusal(&self, reply: &Reply, summary: &str, grant: &str) -> Error {
        let error = Vault::explain(reply, summary);
        match &self.source {
            Some(source) if says(reply, "invalid token") => {
                error.remedy(format!("The token from {source} is wrong, expired or for another server. Log in again."))
            }
            Some(source) if is_denied(reply) => error.remedy(format!(
                "{grant} Also check that the token from {source} is valid in this namespace and from this address."
            )),
            _ if is_denied(reply) => error.remedy(grant),
            _ => error,
        }
    }

    pub fn is_revocable(&self) -> bool {
        !self.accessor.is_empty()
    }

    /// Returns the defaults for a token that may not look itself up.
    pub async fn info(&self, api: &Api) -> Result<TokenInfo> {
        self.info.get_or_try_init(|| self.look_up(api)).await.copied()
    }

    async fn look_up(&self, api: &Api) -> Result<TokenInfo> {
        let reply = api.get("auth/token/lookup-self", &self.secret).await?;
        if is_denied(&reply) {
            return Ok(TokenInfo::default());
        }
        let start = reply.sent_at;
        let found = Vault::success(reply, "Could not look up the Vault token")?.json::<Data<Lookup>>()?.data;
        *self.life.lock().await = TokenLife {
            end: found.expire_time.map(|_| start + seconds(found.ttl)),
            granted: seconds(found.creation_ttl),
            renewable: found.renewable,
            ..TokenLife::default()
        };
        let home: Vec<_> =
            found.namespace_path.iter().flat_map(|path| segments(path)).filter(|name| !name.is_empty()).collect();
        Ok(TokenInfo {
            levels_up: api.namespace_segments().strip_prefix(&home[..]).map_or(0, <[_]>::len),
            was_looked_up: true,
            is_batch: found.token_type == "batch",
            is_orphan: found.orphan,
            is_use_limited: found.num_uses != 0,
            ends_with_the_run: found.display_name.strip_prefix("token-") == Some(RUN_TOKEN_NAME),
            can_always_look_up: found.bound_cidrs.is_none_or(|addresses| addresses.is_empty()),
        })
    }

    /// Call this for each new token, once the ledger has it.
    pub async fn evict(&self, api: &Api) {
        api.evict("token_accessor", &self.accessor).await;
    }

    /// An agent caches a lease only if it holds the token, and it holds none of ours.
    pub async fn evict_lease(&self, api: &Api, id: &str) {
        if self.source.is_some() {
            api.evict("lease", id).await;
        }
    }

    /// Revokes the token and all that it made: by its own call, or through `parent` if it may not revoke itself.
    pub async fn revoke(&self, api: &Api, parent: Option<&Self>) -> Result<()> {
        if api.replaces_tokens().await? {
            return parent.unwrap_or(self).revoke_accessor(api, &self.accessor).await;
        }
        let reply = api.put("auth/token/revoke-self", &self.secret, json!({})).await?;
        if reply.is_success() || self.has_ended(api, &reply).await? {
            return Ok(());
        }
        match parent.filter(|_| is_denied(&reply)) {
            Some(parent) => parent.revoke_accessor(api, &self.accessor).await,
            None => Err(Vault::explain(&reply, "Could not revoke a Vault token")),
        }
    }

    pub async fn revoke_accessor(&self, api: &Api, accessor: &str) -> Result<()> {
        let reply =
            self.put_in_either_namespace(api, "auth/token/revoke-accessor", json!({ "accessor": accessor })).await?;
        if reply.is_success() || says(&reply, "invalid accessor") {
            return Ok(());
        }
        Err(self.refusal(&reply, "Could not revoke a Vault token", "Grant `update` on `auth/token/revoke-accessor`."))
    }

    /// For a call that works in both the configured namespace and the token's, since a policy may grant only one.
    async fn put_in_either_namespace(&self, api: &Api, path: &str, body: Json) -> Result<Reply> {
        let reply = api.put(path, &self.secret, body.clone()).await?;
        if is_denied(&reply)
            && api.namespace.is_some()
            && let levels_up @ 1.. = Box::pin(self.info(api)).await?.levels_up
        {
            return api.ancestor(levels_up).put(path, &self.secret, body).await;
        }
        Ok(reply)
    }

    /// Whether a refusal means that the token has ended, and with it all that it made.
    pub async fn has_ended(&self, api: &Api, refusal: &Reply) -> Result<bool> {
        if says(refusal, "invalid token") {
            return Ok(true);
        }
        // Older servers and OpenBao say only this, as all do for a missing right or a wrong address.
        if !says(refusal, "permission denied") {
            return Ok(false);
        }
        if Life::fixed(self.end().await).has_expired() {
            return Ok(true);
        }
        let mut lineage = self.parent_info.iter().chain([&self.info]);
        Ok(lineage.all(|info| info.get().is_some_and(|info| info.can_always_look_up))
            && is_denied(&api.get("auth/token/lookup-self", &self.secret).await?))
    }
}
