//! What can be known about a path before reading it.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::api::{Api, Data, success};
use super::token::Token;
use crate::Result;

/// Engines that only return what is stored. A cubbyhole also belongs to the token that reads it.
const STATIC_ENGINES: &[&str] =
    &["kv", "generic", "cubbyhole", "ns_cubbyhole", "system", "ns_system", "identity", "ns_identity"];
/// Engines whose `creds/` and `sts/` always come with a lease.
const LEASING_ENGINES: &[&str] = &[
    "alicloud",
    "aws",
    "azure",
    "consul",
    "database",
    "kubernetes",
    "ldap",
    "mongodbatlas",
    "nomad",
    "openldap",
    "rabbitmq",
];

/// A secrets engine.
#[derive(Clone, Deserialize)]
pub struct Mount {
    /// With a slash at the end.
    pub path: String,
    #[serde(rename = "type")]
    pub engine: String,
    /// No other mount has it, on this server or another.
    #[serde(default)]
    pub uuid: String,
    options: Option<HashMap<String, String>>,
}

impl Mount {
    /// Any token may ask this about a mount in which it has some right, as `vault kv` does.
    pub(super) async fn find(api: &Api, login: &Token, path: &str) -> Result<Option<Self>> {
        let reply = api.get(&format!("sys/internal/ui/mounts/{}", path.trim_matches('/')), &login.secret).await?;
        if matches!(reply.status.as_u16(), 400 | 403 | 404) {
            return Ok(None);
        }
        Ok(Some(success(reply, "Could not ask Vault about the path")?.json::<Data<Self>>()?.data))
    }

    pub fn is_kv2(&self) -> bool {
        self.engine == "kv"
            && self.options.as_ref().and_then(|options| options.get("version")).is_some_and(|version| version == "2")
    }

    /// The part of `path` below the mount. The path may start with a namespace.
    pub fn below<'a>(&self, path: &'a str) -> &'a str {
        path.split_once(&self.path).map_or("", |(_, below)| below)
    }
}

/// How to revoke a lease by its id.
#[derive(Clone, Copy)]
pub enum ById {
    InBody,
    /// For a policy that grants only `sys/leases/revoke/<path>/*`.
    InPath,
}

#[derive(Clone, Default)]
pub struct Route {
    pub mount: Option<Mount>,
    pub is_static: bool,
    pub is_leased: bool,
    pub can_create_tokens: bool,
    pub by_id: Option<ById>,
}

impl Route {
    pub async fn find(api: &Api, login: &Token, path: &str) -> Result<Self> {
        let mount = Mount::find(api, login, path).await?;
        let (engine, below) = mount.as_ref().map_or(("", ""), |mount| (&mount.engine, mount.below(path)));
        if STATIC_ENGINES.contains(&engine) || below.starts_with("static-cred") {
            return Ok(Self { mount, is_static: true, ..Self::default() });
        }
        let is_leased = LEASING_ENGINES.contains(&engine) && (below.starts_with("creds/") || below.starts_with("sts/"));
        let wanted = ["auth/token/create".into(), "sys/leases/revoke".into(), format!("sys/leases/revoke/{path}/id")];
        let asking = api.put("sys/capabilities-self", &login.secret, json!({ "paths": wanted }));
        let (reply, _) = tokio::try_join!(asking, login.end(api))?;
        let rights: Json = if super::api::is_denied(&reply) {
            Json::Null
        } else {
            success(reply, "Could not ask Vault what the token may do")?.json()?
        };
        let [can_create_tokens, in_body, in_path] = wanted.map(|path| {
            rights["data"][path].as_array().into_iter().flatten().any(|right| right == "update" || right == "root")
        });
        let by_id = in_body.then_some(ById::InBody).or(in_path.then_some(ById::InPath));
        Ok(Self { mount, is_static: false, is_leased, can_create_tokens, by_id })
    }
}
