//! Making a token below another.

use http::Method;
use serde_json::Value as Json;

use super::Token;
use crate::Result;
use crate::host::{Reply, Request};
use crate::services::vault::api::{Api, is_denied, says};

impl Token {
    /// Makes a token below this one, through a token role if there is one.
    pub async fn create(&self, api: &Api, role: Option<&str>, settings: Json) -> Result<Self> {
        let info = self.info(api).await?;
        let create = async |api: &Api| api.send_as(&self.secret, request(api, role, settings.clone())?).await;
        // A token inherits policies only in its parent's namespace. Roles and policies that the user
        // names are those of the configured namespace, if the login may make tokens there.
        let inherits = role.is_none() && settings["policies"].is_null();
        let home = api.ancestor(info.levels_up);
        let mut reply = create(if inherits { &home } else { api }).await?;
        if !inherits && info.levels_up > 0 && (is_denied(&reply) || says(&reply, "sudo privileges required")) {
            reply = create(&home).await?;
        }
        if reply.is_success() {
            return self.child(&reply, role, &settings);
        }
        let grant = format!("Grant `update` on `{}`.", route(role).collect::<Vec<_>>().join("/"));
        let error = self.refusal(&reply, "Could not create a Vault token", &grant);
        if info.is_batch || info.is_use_limited {
            return Err(error.remedy("Log in with `token_type=service` and `token_num_uses=0`."));
        }
        Err(error)
    }

    /// Makes one attempt in the configured namespace, without waiting to learn what this token is.
    pub async fn try_create(&self, api: &Api, settings: Json) -> Option<Self> {
        let reply = api.send_once_as(&self.secret, request(api, None, settings.clone()).ok()?.once()).await;
        self.child(&reply.ok().filter(Reply::is_success)?, None, &settings).ok()
    }

    fn child(&self, reply: &Reply, role: Option<&str>, settings: &Json) -> Result<Self> {
        let token = Self::granted(reply, settings["ttl"].as_i64(), role.is_some())?;
        Ok(Self { parent_info: Some(self.info.clone()), ..token })
    }
}

fn route(role: Option<&str>) -> impl Iterator<Item = &str> {
    ["auth", "token", "create"].into_iter().chain(role)
}

fn request(api: &Api, role: Option<&str>, mut settings: Json) -> Result<Request> {
    // The audit log shows a token's metadata with each of its calls.
    for (key, value) in api.origin.tags("lease_") {
        if settings["meta"][&key].is_null() {
            settings["meta"][key] = value.into();
        }
    }
    Ok(api.request(Method::POST, route(role))?.json(&settings))
}
