//! Renewing and ending the lease of a secret, with whatever rights the login has.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Vault;
use super::api::{Api, is_denied, says};
use super::rights::{ById, Rights};
use super::token::Token;
use crate::host::Reply;
use crate::lease::{Handle, Life};
use crate::{Error, Result};

/// While we check on a lease, a login with less than this left is renewed.
const LOGIN_MARGIN: SignedDuration = SignedDuration::from_secs(10);
const GRANT_REVOKE: &str = "Grant `update` on `sys/leases/revoke`.";

#[derive(Clone, Deserialize, Serialize)]
pub struct Lease {
    pub path: String,
    /// None until Vault has answered.
    pub id: Option<String>,
    /// Of the token that was made for this lease alone.
    pub accessor: Option<String>,
    /// None for a static secret, and in the ledger.
    #[serde(skip)]
    pub live: Option<Live>,
}

#[derive(Clone)]
pub struct Live {
    pub login: Arc<Token>,
    pub child: Option<Arc<Token>>,
    pub rights: Rights,
    pub term: Term,
    /// Set once it was ended in a way whose answer does not say that the engine has done its part.
    pub watch: Arc<Mutex<Option<Watch>>>,
}

#[derive(Clone, Copy)]
pub struct Watch {
    due_at: Instant,
    was_seen_overdue: bool,
}

/// What Vault granted at first.
#[derive(Clone, Copy, Default)]
pub struct Term {
    pub start: Timestamp,
    pub seconds: u32,
    pub renewable: bool,
}

impl Term {
    pub fn end(self) -> Timestamp {
        self.start + SignedDuration::from_secs(self.seconds.into())
    }
}

impl Handle for Lease {
    const ENDS_BY_ITSELF: bool = false;

    fn describe(&self) -> String {
        self.id.as_ref().map_or_else(|| format!("A Vault lease under {}", self.path), |id| format!("Vault lease {id}"))
    }

    fn removal(&self) -> String {
        match (&self.id, &self.accessor) {
            (Some(id), _) => format!("To remove it, run: vault lease revoke {id}"),
            (_, Some(accessor)) => format!("To remove it, run: vault token revoke -accessor {accessor}"),
            _ => how_to_look(&self.path),
        }
    }

    fn is_revocable(&self) -> bool {
        self.live.is_some()
    }
}

pub fn how_to_look(path: &str) -> String {
    format!("To look for it, run: vault list sys/leases/lookup/{path}")
}

impl Live {
    /// The life of a lease that ends at `end`, once the tokens above it have been renewed.
    pub async fn life(&self, api: &Api, end: Timestamp) -> Result<Life> {
        let mut earliest = end;
        for token in self.child.iter().chain([&self.login]) {
            earliest = token.outlast(api, Some(earliest)).await?.map_or(earliest, |end| end.min(earliest));
        }
        Ok(if self.term.renewable || earliest < end { Life::until(earliest) } else { Life::fixed(end) })
    }

    /// Asks for the lease to end `seconds` from now, and returns when it will.
    async fn renew(&self, api: &Api, id: &str, seconds: u32) -> Result<Timestamp> {
        #[derive(Deserialize)]
        struct Renewed {
            lease_duration: u32,
        }
        let request = json!({ "lease_id": id, "increment": seconds });
        let reply = api.put("sys/leases/renew", &self.login.secret, request).await?;
        if reply.is_success() {
            return Ok(reply.sent_at + SignedDuration::from_secs(reply.json::<Renewed>()?.lease_duration.into()));
        }
        let error =
            self.login.refusal(&reply, "Vault did not renew the lease", "Grant `update` on `sys/leases/renew`.");
        Err(if says(&reply, "max TTL") { error.remedy("Raise the role's `max_ttl`.") } else { error })
    }

    async fn revoke_child(&self, api: &Api) -> Result<()> {
        match &self.child {
            Some(child) => child.revoke(api, Some(&self.login)).await,
            None => Ok(()),
        }
    }

    /// Tries each way in turn, the surest first. A policy can deny the first by its parameters,
    /// which Vault does not tell beforehand.
    async fn revoke(&self, api: &Api, id: &str, path: &str) -> Result<()> {
        let mut denial = self.rights.lacking(path);
        if let Some(how) = self.rights.by_id {
            let reply = revoke_by_id(api, &self.login, id, how).await?;
            match revoked(&self.login, &reply) {
                Ok(()) => return self.revoke_child(api).await,
                Err(_) if self.login.has_ended(api, &reply).await? => return Ok(()),
                Err(error) if is_denied(&reply) => denial = error,
                Err(error) => return Err(error),
            }
        }
        if self.child.is_none() && !self.term.renewable {
            return if self.rights.by_logout { Ok(()) } else { Err(denial) };
        }
        let due_at = Instant::now() + Duration::from_secs(if self.child.is_some() { 1 } else { 2 });
        *self.watch.lock().unwrap() = Some(Watch { due_at, was_seen_overdue: false });
        if self.child.is_some() {
            return self.revoke_child(api).await;
        }
        // Any token may renew a lease, and so cut it to its last second.
        match self.renew(api, id, 1).await {
            Err(error) if error.is_transient() => Err(error),
            Err(_) if self.is_gone(api, id).await != Ok(true) => Err(denial),
            _ => Ok(()),
        }
    }

    async fn is_gone(&self, api: &Api, id: &str) -> Result<bool> {
        let Some(watch) = *self.watch.lock().unwrap() else { return Ok(true) };
        let is_overdue = Instant::now() > watch.due_at;
        self.login.outlast(api, Some(Timestamp::now() + LOGIN_MARGIN)).await?;
        let reply = look_up(api, &self.login, id).await?;
        if self.login.has_ended(api, &reply).await? {
            // Its leases end with it, as far as anyone can now tell.
            let unchecked = Error::new("The login ended before Vault had carried out the revocation").lasting();
            return if watch.was_seen_overdue { Err(unchecked) } else { Ok(true) };
        }
        let exists = exists(&self.login, &reply)?;
        *self.watch.lock().unwrap() = Some(Watch { was_seen_overdue: exists && is_overdue, ..watch });
        Ok(!exists)
    }
}

impl Lease {
    pub async fn extend(&self, api: &Api) -> Result<Life> {
        let (id, live) =
            self.id.as_ref().zip(self.live.as_ref()).ok_or_else(|| Error::new("The secret has no lease"))?;
        let end = if live.term.renewable { live.renew(api, id, live.term.seconds).await? } else { live.term.end() };
        live.life(api, end).await
    }

    pub async fn revoke(&self, vault: &Vault) -> Result<()> {
        match (&self.live, &self.id) {
            (None, _) => self.revoke_for_another_run(vault).await,
            (Some(live), Some(id)) => live.revoke(&vault.api, id, &self.path).await,
            (Some(live), None) if live.child.is_some() || live.rights.by_logout => live.revoke_child(&vault.api).await,
            (Some(_), None) => Err(lost_reply()),
        }
    }

    async fn revoke_for_another_run(&self, vault: &Vault) -> Result<()> {
        let (api, login) = (&vault.api, vault.login().await?);
        let by_accessor = async || match &self.accessor {
            Some(accessor) => login.revoke_accessor(api, accessor).await,
            None => Err(lost_reply()),
        };
        let Some(id) = &self.id else { return by_accessor().await };
        if let Some(how) = vault.route(&login, &self.path).await?.rights.by_id {
            let reply = revoke_by_id(api, &login, id, how).await?;
            // The token has nothing left, and only minutes to live.
            let _ = by_accessor().await;
            return revoked(&login, &reply);
        }
        if by_accessor().await.is_ok() || !exists(&login, &look_up(api, &login, id).await?)? {
            return Ok(());
        }
        Err(Error::new("This login may not revoke the leases of another").remedy(GRANT_REVOKE))
    }

    /// Revoking a token answers at once, also when one of its leases is stuck.
    pub async fn is_gone(&self, vault: &Vault) -> Result<bool> {
        match (&self.live, &self.id) {
            (Some(live), Some(id)) => live.is_gone(&vault.api, id).await,
            (None, Some(id)) => {
                let login = vault.login().await?;
                let reply = look_up(&vault.api, &login, id).await?;
                Ok(!exists(&login, &reply)?)
            }
            _ => Ok(true),
        }
    }
}

fn lost_reply() -> Error {
    Error::new("Vault's answer was lost, and with it the lease's id").untraceable()
}

/// Vault answers once the engine has revoked it.
async fn revoke_by_id(api: &Api, login: &Token, id: &str, how: ById) -> Result<Reply> {
    match how {
        ById::InBody => api.put("sys/leases/revoke", &login.secret, json!({ "lease_id": id })).await,
        ById::InPath => api.put(&format!("sys/leases/revoke/{id}"), &login.secret, json!({})).await,
    }
}

fn revoked(login: &Token, reply: &Reply) -> Result<()> {
    let refusal = || login.refusal(reply, "Vault did not revoke the lease", GRANT_REVOKE);
    match reply.status.as_u16() {
        200..300 => Ok(()),
        // The engine failed. If that does not pass, it fails again when the lease expires.
        400 => Err(refusal().remedy("Fix what the secrets engine objects to.").transient().lasting()),
        _ => Err(refusal()),
    }
}

async fn look_up(api: &Api, login: &Token, id: &str) -> Result<Reply> {
    api.put("sys/leases/lookup", &login.secret, json!({ "lease_id": id })).await
}

fn exists(login: &Token, lookup: &Reply) -> Result<bool> {
    if lookup.is_success() || says(lookup, "invalid lease") {
        return Ok(lookup.is_success());
    }
    Err(login.refusal(lookup, "Could not check that the lease is gone", "Grant `update` on `sys/leases/lookup`."))
}
