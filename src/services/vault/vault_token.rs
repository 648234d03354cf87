use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Vault;
use super::api::Api;
use super::handle::how_to_remove_token;
use super::token::{RUN_TOKEN_NAME, SHORT_LIFE_SECONDS, Token};
use crate::host::clock;
use crate::lease::{self, Closing, IssueContext, Issued, Kind, Life, Renewal, Revocability, Revocation, WithLive};
use crate::schema::Duration;
use crate::{Error, Result, Revealed};

/// A Vault or OpenBao token for the run, for the `vault` provider or any other client. The provider
/// renews the token and its parent token, up to the maximum life that Vault allows.
///
/// The login needs `update` on `auth/token/create`, or on `auth/token/create/<role>`. The new
/// token renews and revokes itself through the `default` policy. If a role withholds that policy, the
/// login needs `auth/token/renew-accessor` and `auth/token/revoke-accessor`.
#[derive(JsonSchema)]
pub struct VaultToken;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    /// The token's policies. By default, those of the role or of the login.
    #[schemars(length(min = 1))]
    policies: Option<Vec<String>>,
    /// A token role to create it with.
    role: Option<String>,
    /// How long the token lives after its creation and after each renewal. Defaults to five minutes, or
    /// to Vault's default with `revoke_on_close = false`.
    ttl: Option<Duration>,
    /// Labels for Vault's audit log, beside [those that name the run](../guides/history.md#in-the-services-own-audit-log).
    metadata: Option<BTreeMap<String, String>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// The token.
    token: Revealed,
    /// The token's accessor.
    accessor: String,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Stored {
    /// None until Vault has answered, and empty for a batch token.
    accessor: Option<String>,
    #[serde(default)]
    namespace: Option<String>,
}

#[derive(Clone)]
pub struct Live {
    token: Arc<Token>,
    parent: Arc<Token>,
    is_orphan: bool,
}

impl lease::Handle for Stored {
    fn id(&self) -> Option<String> {
        self.accessor.clone()
    }

    fn describe(&self) -> String {
        self.accessor.as_ref().map_or("A Vault token that nobody received".into(), |accessor| {
            format!("Vault token with accessor {accessor}")
        })
    }

    fn removal(&self) -> String {
        match &self.accessor {
            Some(accessor) => how_to_remove_token(self.namespace.as_deref(), accessor),
            None => "It has the display name token-lease, and ends after its `ttl`.".into(),
        }
    }

    fn revocability(&self) -> Revocability {
        match self.accessor.as_deref() {
            None => Revocability::WithSecret,
            Some("") => Revocability::NotOwed,
            Some(_) => Revocability::ById,
        }
    }
}

impl Live {
    async fn life(&self, api: &Api, end: Option<Timestamp>) -> Result<Life> {
        let parent_end = if self.is_orphan { None } else { self.parent.renew_if_due(api, end).await? };
        Ok(Life::until(end.into_iter().chain(parent_end).min()))
    }

    /// Whether the token ends with a login that cannot be renewed, so that renewing it gains nothing.
    async fn is_cut_short(&self) -> bool {
        let own_end = self.token.end().await;
        !self.is_orphan && self.parent.final_end().await.is_some_and(|end| own_end.is_none_or(|own_end| end < own_end))
    }
}

#[async_trait]
impl Kind for VaultToken {
    const NAME: &str = "vault_token";
    const RENEWAL: Renewal = Renewal::Extend;
    const CLOSING: Closing =
        Closing::Revokes("Closing revokes the token, and with it every token and lease that was made with it.");

    type Service = Vault;
    type Args = Args;
    type Output = Output;
    type Handle = WithLive<Stored, Live>;

    async fn issue(vault: &Vault, args: &Args, context: &IssueContext<Self::Handle>) -> Result<Issued<Self>> {
        let (api, kept) = (&vault.api, context.is_kept());
        let parent = vault.login_for(kept).await?;
        // A look-up that failed after the intent would be taken for a create that may have worked.
        parent.info(api).await?;
        let ttl = args.ttl.map(Duration::seconds).or((!kept).then_some(SHORT_LIFE_SECONDS));
        let name = if kept { "lease-kept" } else { RUN_TOKEN_NAME };
        let request = json!({ "policies": args.policies, "ttl": ttl, "meta": args.metadata, "display_name": name });

        let stored = |accessor| Stored { accessor, namespace: api.namespace.clone() };
        let latest_end = ttl.map(|ttl| clock::now() + SignedDuration::from_secs(ttl));
        context.intend(&WithLive::only(stored(None)), latest_end).await?;
        let token = Arc::new(parent.create(api, args.role.as_deref(), request).await?);
        let info = token.info(api).await?;
        let live = Live { is_orphan: info.is_orphan, token, parent };
        let output = Output { token: live.token.secret.reveal(), accessor: live.token.accessor.clone() };
        let handle = WithLive::new(stored(Some(output.accessor.clone())), live.clone());
        let end = live.token.end().await;
        context.created(&handle, end);
        live.token.evict(api).await;

        if !kept && !live.token.is_revocable() {
            return Err(Error::new("The role makes batch tokens, which cannot be revoked")
                .remedy("Use a role with `token_type=service`, or set `revoke_on_close = false`.")
                .at("role"));
        }
        if kept && !live.is_orphan {
            vault.keep_login();
            live.parent.warn_if_not_kept(api, context).await?;
        }
        // Vault makes the token all the same, and the consumer then meets a bare "permission denied".
        for warning in live.token.warnings.iter().filter(|warning| warning.ends_with("does not exist")) {
            context
                .warn(Error::new("The Vault token has an unknown policy").quote(warning).remedy("Check its spelling."));
        }
        if info.is_use_limited {
            context.warn(
                Error::new("The Vault token has a limited number of uses")
                    .detail("Each renewal spends one of them.")
                    .remedy("Give the role `token_num_uses=0`, or set a `ttl` that covers the run."),
            );
        }
        let life = live.life(api, end).await?;
        if live.is_cut_short().await {
            live.parent.warn_if_brief(context).await;
        }
        Ok(Issued::new(output, handle, life))
    }

    async fn extend(vault: &Vault, handle: &Self::Handle) -> Result<Life> {
        let live = handle.live()?;
        if live.is_cut_short().await {
            return Err(live.parent.cannot_be_renewed().await);
        }
        let end = live.token.renew(&vault.api, &live.parent).await?;
        // The token now lives longer, whatever becomes of its parent's renewal.
        live.life(&vault.api, end).await.map_err(Error::uncertain)
    }

    async fn revoke(vault: &Vault, handle: &Self::Handle) -> Result<Revocation> {
        match (&handle.live, &handle.stored.accessor) {
            (Some(live), _) if !live.token.is_revocable() => Ok(()),
            (Some(live), _) => live.token.revoke(&vault.api, Some(&live.parent)).await,
            (_, Some(accessor)) => vault.login().await?.revoke_accessor(&vault.api, accessor).await,
            _ => Err(Error::new("Vault's answer was lost, and with it the token")),
        }?;
        Ok(Revocation::Done)
    }
}
