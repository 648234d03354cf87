use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::{Method, StatusCode};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::Vault;
use super::api::segments;
use super::leases::{Lease, Live, cannot_revoke};
use super::mount::{Mount, Route};
use super::token::{SHORT_LIFE_SECONDS, Token};
use crate::lease::{Closing, Issued, Kind, Life, Renewal, Terms};
use crate::{Error, Result, Revealed, Secret};

/// Vault's own default limit. Some engines wait for a cloud to make the credential.
const ISSUE_TIMEOUT: Duration = Duration::from_secs(90);

/// A secret from any Vault or OpenBao engine, dynamic or static. A lease is renewed for as long as
/// the run needs it, together with each token above it, up to the maximum life that Vault allows.
///
/// The login needs `read` on `path` and Vault's `default` policy. For a leased secret, your own
/// token also needs `update` on `auth/token/create` or on `sys/leases/revoke`. With the first, the
/// lease ends within five minutes even if the machine is lost.
#[derive(JsonSchema)]
pub struct VaultSecret;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    /// The path as `vault read` takes it, such as `database/creds/app` or, for version 2 of the KV
    /// engine, `secret/data/app`.
    path: String,
    /// Parameters of the request, such as `version` or `ttl`.
    parameters: Option<BTreeMap<String, Secret>>,
    /// Ask as `vault write` does, for a path such as `pki/issue/web`. By default that is done only
    /// when there are `parameters` and Vault says that the path cannot be read.
    write: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// The secret's fields. One that is not a string is given as JSON.
    data: BTreeMap<String, Revealed>,
    /// The secret as a JSON object, with every type as it is.
    data_json: Revealed,
    /// The id of the lease. Null for a static secret.
    lease_id: Option<String>,
}

#[derive(Deserialize)]
struct Read {
    #[serde(default)]
    lease_id: String,
    #[serde(default)]
    lease_duration: u32,
    #[serde(default)]
    renewable: bool,
    data: Fields,
}

/// Left as Vault wrote them, so that no number loses a digit.
type Fields = BTreeMap<String, Box<RawValue>>;

#[async_trait]
impl Kind for VaultSecret {
    const NAME: &str = "vault_secret";
    const RENEWAL: Renewal = Renewal::Extend;
    const CLOSING: Closing = Closing::Revokes(
        "Closing revokes the lease and checks that it is gone. A static secret has none, and goes on working. \
         If the provider logged in itself and has only `read`, closing takes a second; and a lease that cannot be renewed \
         then ends with that login, unchecked.",
    );

    type Service = Vault;
    type Args = Args;
    type Output = Output;
    type Handle = Lease;

    async fn issue(vault: &Vault, args: &Args, terms: &Terms<Self>) -> Result<Issued<Self>> {
        let (api, kept) = (&vault.api, terms.is_kept());
        let path = segments(&args.path).collect::<Vec<_>>().join("/");
        let login = vault.login_for(kept).await?;
        let route = vault.route(&login, &path).await?;
        let is_endable = kept || route.can_create_tokens || route.by_id.is_some() || login.is_revocable();
        if route.is_leased && !is_endable {
            return Err(cannot_revoke(&path).at("path"));
        }

        let mut live =
            Live { login, child: None, by_id: route.by_id, start: Timestamp::now(), seconds: 0, renewable: false };
        let handle = |id: Option<&String>, live: &Live| Lease {
            path: path.clone(),
            id: id.cloned(),
            accessor: live.child.as_ref().map(|child| child.accessor.clone()),
            live: Some(live.clone()),
        };
        if route.can_create_tokens && !kept {
            let request = json!({ "ttl": SHORT_LIFE_SECONDS, "display_name": "lease" });
            let child = Token::ours(live.login.create(api, None, request).await?, live.start, Some(SHORT_LIFE_SECONDS));
            let end = child.end(api).await?;
            live.child = Some(Arc::new(child));
            terms.created(&handle(None, &live), end);
        } else if !route.is_static {
            terms.intend(&handle(None, &live), live.login.end(api).await?);
        }

        live.start = Timestamp::now();
        let read = read(vault, live.child.as_ref().unwrap_or(&live.login), &path, args, &route).await?;
        let lease_id = Some(read.lease_id).filter(|id| !id.is_empty() && !route.is_static);
        (live.seconds, live.renewable) = (read.lease_duration, read.renewable);
        let mut handle = handle(lease_id.as_ref(), &live);
        let life = if lease_id.is_some() {
            terms.created(&handle, Some(live.first_end()));
            if !is_endable {
                return Err(cannot_revoke(&path).at("path"));
            }
            if kept {
                vault.keep_login();
            }
            live.life(api, live.first_end()).await?
        } else {
            handle.live.take_if(|live| live.child.is_none());
            Life::default()
        };
        Ok(Issued { output: output(read.data, lease_id, &route), handle, life, bearer: None })
    }

    async fn extend(vault: &Vault, lease: &Lease) -> Result<Life> {
        lease.extend(&vault.api).await
    }

    async fn revoke(vault: &Vault, lease: &Lease) -> Result<()> {
        lease.revoke(vault).await
    }

    async fn is_gone(vault: &Vault, lease: &Lease) -> Result<bool> {
        lease.is_gone(vault).await
    }
}

async fn read(vault: &Vault, token: &Token, path: &str, args: &Args, route: &Route) -> Result<Read> {
    let api = &vault.api;
    let parameters = || args.parameters.iter().flatten().map(|(name, value)| (name, value.expose()));
    let request =
        |method| Ok::<_, Error>(api.request(method, segments(path), Some(&token.secret))?.timeout(ISSUE_TIMEOUT));
    let write = async || api.send(request(Method::POST)?.json(&json!(parameters().collect::<BTreeMap<_, _>>()))).await;
    let is_stored = route.mount.as_ref().is_some_and(|mount| ["kv", "generic", "cubbyhole"].contains(&&*mount.engine));
    let (reply, right) = if args.write == Some(true) {
        if is_stored {
            return Err(Error::new("Writing would replace the stored secret").remedy("Remove `write`.").at("write"));
        }
        (write().await?, "update")
    } else {
        let get = parameters().fold(request(Method::GET)?, |get, (name, value)| get.query(name, value));
        match api.send(get.repeatable(route.is_static)).await? {
            reply
                if reply.status == StatusCode::METHOD_NOT_ALLOWED
                    && args.parameters.is_some()
                    && args.write.is_none()
                    && !is_stored =>
            {
                (write().await?, "update")
            }
            reply => (reply, "read"),
        }
    };
    let summary = format!("Could not read {path} from Vault");
    let grant = format!("Grant `{right}` on `{path}`. If the path is one for `vault write`, set `write = true`.");
    let error = match reply.status.as_u16() {
        200 => return reply.json(),
        204 => Error::new(summary).detail("Vault returned no data.").remedy("Check the path."),
        // The body may be a deleted version's metadata.
        404 => {
            reply.error_saying(summary, "there is no secret at this path").remedy("Check the path and the namespace.")
        }
        400 => {
            token.refusal(&reply, &summary, &grant).remedy("Check the path, the role that it names, and `parameters`.")
        }
        405 => {
            token.refusal(&reply, &summary, &grant).remedy("If the path is one for `vault write`, set `write = true`.")
        }
        _ => token.refusal(&reply, &summary, &grant),
    };
    Err(match route.mount.as_ref().filter(|mount| mount.is_kv2() && !mount.below(path).starts_with("data/")) {
        Some(mount) => error.remedy(format!(
            "Version 2 of the KV engine keeps its secrets under `data/`: use `{}data/{}`.",
            mount.path,
            mount.below(path)
        )),
        None => error,
    }
    .at("path"))
}

fn output(mut data: Fields, lease_id: Option<String>, route: &Route) -> Output {
    if route.mount.as_ref().is_none_or(Mount::is_kv2)
        && data.contains_key("metadata")
        && let Some(Ok(stored)) = data.get("data").map(|stored| serde_json::from_str(stored.get()))
    {
        data = stored;
    }
    let text = |value: &RawValue| serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned());
    Output {
        data: data.iter().map(|(name, value)| (name.clone(), Secret::new(text(value)).reveal())).collect(),
        data_json: Secret::new(serde_json::to_string(&data).expect("it came from JSON")).reveal(),
        lease_id,
    }
}
