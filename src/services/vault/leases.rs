//! Renewing and ending the lease of a secret, with whatever rights the login has.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Vault;
use super::api::{Api, explain, is_denied, says, success};
use super::mount::ById;
use super::token::Token;
use crate::lease::{Handle, Life};
use crate::{Error, Result};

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
    pub by_id: Option<ById>,
    pub start: Timestamp,
    pub seconds: u32,
    pub renewable: bool,
}

impl Handle for Lease {
    fn describe(&self) -> String {
        self.id.as_ref().map_or_else(|| format!("A Vault lease under {}", self.path), |id| format!("Vault lease {id}"))
    }

    fn removal(&self) -> String {
        match (&self.id, &self.accessor) {
            (Some(id), _) => format!("To remove it, run: vault lease revoke {id}"),
            (_, Some(accessor)) => format!("To remove it, run: vault token revoke -accessor {accessor}"),
            _ => format!("To look for it, run: vault list sys/leases/lookup/{}", self.path),
        }
    }

    fn is_revocable(&self) -> bool {
        self.live.is_some()
    }
}

impl Live {
    /// The life of a lease that ends at `end`, once the tokens above it have been renewed.
    pub async fn life(&self, api: &Api, end: Timestamp) -> Result<Life> {
        let mut earliest = end;
        for token in self.child.iter().chain([&self.login]) {
            earliest = token.outlast(api, Some(earliest)).await?.map_or(earliest, |end| end.min(earliest));
        }
        Ok(if self.renewable || earliest < end { Life::until(earliest) } else { Life::fixed(end) })
    }

    pub fn first_end(&self) -> Timestamp {
        self.start + SignedDuration::from_secs(self.seconds.into())
    }

    /// Asks for the lease to end `seconds` from now, and returns when it will.
    async fn renew(&self, api: &Api, id: &str, seconds: u32) -> Result<Timestamp> {
        #[derive(Deserialize)]
        struct Renewed {
            lease_duration: u32,
        }
        let start = Timestamp::now();
        let reply =
            api.put("sys/leases/renew", &self.login.secret, json!({ "lease_id": id, "increment": seconds })).await?;
        if !reply.is_success() {
            return Err(self.login.refusal(
                &reply,
                "Vault did not renew the lease",
                "Grant `update` on `sys/leases/renew`.",
            ));
        }
        Ok(start + SignedDuration::from_secs(reply.json::<Renewed>()?.lease_duration.into()))
    }
}

impl Lease {
    pub async fn extend(&self, api: &Api) -> Result<Life> {
        let (id, live) =
            self.id.as_ref().zip(self.live.as_ref()).ok_or_else(|| Error::new("The secret has no lease"))?;
        if !live.renewable {
            return live.life(api, live.first_end()).await;
        }
        live.life(api, live.renew(api, id, live.seconds).await?).await
    }

    pub async fn revoke(&self, vault: &Vault) -> Result<()> {
        let api = &vault.api;
        let Some(live) = &self.live else { return self.revoke_for_another_run(vault).await };
        match (&self.id, live.by_id, &live.child) {
            (Some(id), Some(how), child) => {
                let outcome = revoke_by_id(api, &live.login, id, how).await;
                match child {
                    Some(child) if !outcome.as_ref().is_err_and(Error::is_transient) => {
                        outcome.and(child.revoke(api, Some(&live.login)).await)
                    }
                    _ => outcome,
                }
            }
            (_, _, Some(child)) => child.revoke(api, Some(&live.login)).await,
            // Any token may renew a lease, and so cut it to its last second.
            (Some(id), None, None) if live.renewable => match live.renew(api, id, 1).await {
                Err(error) if !is_gone(api, &live.login, id).await? => Err(error),
                _ => Ok(()),
            },
            // It goes with our login, which is revoked next.
            (_, _, None) if live.login.is_revocable() => Ok(()),
            (Some(_), None, None) => Err(cannot_revoke(&self.path)),
            (None, _, None) => Err(lost_reply()),
        }
    }

    async fn revoke_for_another_run(&self, vault: &Vault) -> Result<()> {
        let (api, login) = (&vault.api, vault.login().await?);
        let by_id = vault.route(&login, &self.path).await?.by_id;
        let by_accessor = async || match &self.accessor {
            Some(accessor) => login.revoke_accessor(api, accessor).await,
            None => Err(lost_reply()),
        };
        let Some(id) = &self.id else { return by_accessor().await };
        if let Some(how) = by_id {
            let reply = send_revocation(api, &login, id, how).await?;
            // The token has nothing left, and only minutes to live.
            let _ = by_accessor().await;
            return revoked(&reply);
        }
        if by_accessor().await.is_ok() || lookup(api, &login, id).await? == Some(false) {
            return Ok(());
        }
        Err(Error::new("This login may not revoke the leases of another")
            .remedy("Grant `update` on `sys/leases/revoke`."))
    }

    /// Revoking a token answers at once, also when one of its leases is stuck.
    pub async fn is_gone(&self, vault: &Vault) -> Result<bool> {
        match (&self.id, &self.live) {
            (Some(id), None) => is_gone(&vault.api, &*vault.login().await?, id).await,
            (Some(id), Some(live)) if live.by_id.is_none() && (live.child.is_some() || live.renewable) => {
                is_gone(&vault.api, &live.login, id).await
            }
            _ => Ok(true),
        }
    }
}

pub fn cannot_revoke(path: &str) -> Error {
    Error::new("The Vault login could not revoke this secret")
        .detail(format!("`{path}` issues a credential with a lease, which would outlive the run."))
        .remedy("Grant `update` on `auth/token/create` or on `sys/leases/revoke`, keeping the `default` policy. Or set `revoke_on_close = false`.")
}

fn lost_reply() -> Error {
    Error::new("Vault's answer was lost, and with it the lease's id").untraceable()
}

async fn send_revocation(api: &Api, login: &Token, id: &str, how: ById) -> Result<crate::host::Reply> {
    match how {
        ById::InBody => api.put("sys/leases/revoke", &login.secret, json!({ "lease_id": id, "sync": true })).await,
        ById::InPath => api.put(&format!("sys/leases/revoke/{id}"), &login.secret, json!({ "sync": true })).await,
    }
}

/// `login` made the lease, which has ended if `login` has.
async fn revoke_by_id(api: &Api, login: &Token, id: &str, how: ById) -> Result<()> {
    let reply = send_revocation(api, login, id, how).await?;
    if login.is_dead(api, &reply).await? { Ok(()) } else { revoked(&reply) }
}

fn revoked(reply: &crate::host::Reply) -> Result<()> {
    let refusal = || explain(reply, "Vault did not revoke the lease");
    match reply.status.as_u16() {
        200..300 => Ok(()),
        // The engine failed, as it will again when the lease expires.
        400 => Err(refusal().remedy("Fix what the secrets engine objects to.").lasting()),
        _ => Err(refusal()),
    }
}

/// Whether the lease exists. None if the token may not ask.
async fn lookup(api: &Api, login: &Token, id: &str) -> Result<Option<bool>> {
    let reply = api.put("sys/leases/lookup", &login.secret, json!({ "lease_id": id })).await?;
    match () {
        () if says(&reply, "invalid lease") => Ok(Some(false)),
        () if is_denied(&reply) => Ok(None),
        () => success(reply, "Could not look up the lease").map(|_| Some(true)),
    }
}

async fn is_gone(api: &Api, login: &Token, id: &str) -> Result<bool> {
    Ok(lookup(api, login, id).await? != Some(true))
}
