//! The ways to log in to Vault.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::api::{Api, explain, segments};
use super::token::{Auth, Token};
use crate::host::{Env, files};
use crate::{Result, Secret};

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

pub enum Method {
    Token { token: Secret, source: String },
    AppRole(AppRole),
    Jwt(Jwt),
    Kubernetes(Kubernetes),
    Userpass(Userpass),
    Cert(Cert),
}

/// Log in with AppRole.
#[derive(Deserialize, JsonSchema)]
pub struct AppRole {
    /// The role's id.
    role_id: Secret,
    /// The secret id, unless the role needs none. Each plan and each apply uses it once.
    secret_id: Option<Secret>,
    /// Where the auth method is mounted. Defaults to `approle`.
    mount: Option<String>,
}

/// Log in with a JWT or an OIDC token.
#[derive(Deserialize, JsonSchema)]
pub struct Jwt {
    /// The role. Defaults to the auth method's default role.
    role: Option<String>,
    /// The token.
    jwt: Secret,
    /// Where the auth method is mounted. Defaults to `jwt`.
    mount: Option<String>,
}

/// Log in with a Kubernetes service account.
#[derive(Deserialize, JsonSchema)]
pub struct Kubernetes {
    /// The role.
    role: String,
    /// Path of the service account's token. Defaults to the pod's own.
    token_file: Option<String>,
    /// Where the auth method is mounted. Defaults to `kubernetes`.
    mount: Option<String>,
}

/// Log in with a user name and password. With `mount`, this also serves LDAP.
#[derive(Deserialize, JsonSchema)]
pub struct Userpass {
    /// The user's name.
    username: String,
    /// The user's password.
    password: Secret,
    /// Where the auth method is mounted. Defaults to `userpass`.
    mount: Option<String>,
}

/// Log in with the TLS client certificate.
#[derive(Deserialize, JsonSchema)]
pub struct Cert {
    /// The certificate role. By default Vault tries each.
    role: Option<String>,
    /// Where the auth method is mounted. Defaults to `cert`.
    mount: Option<String>,
}

impl Method {
    pub async fn log_in(&self, api: &Api, env: &Env) -> Result<Token> {
        let (block, mount, user, body) = match self {
            Self::Token { token, source } => return Ok(Token::users(token.clone(), source)),
            Self::AppRole(login) => {
                let body = json!({ "role_id": login.role_id.expose(), "secret_id": login.secret_id.as_ref().map(Secret::expose) });
                ("approle", &login.mount, None, body)
            }
            Self::Jwt(login) => {
                ("jwt", &login.mount, None, json!({ "role": login.role, "jwt": login.jwt.expose().trim() }))
            }
            Self::Kubernetes(login) => {
                let path =
                    login.token_file.as_ref().map_or(PathBuf::from(SERVICE_ACCOUNT_TOKEN), |path| env.path(path));
                let jwt = files::read_secret("the service account's token", &path)?;
                ("kubernetes", &login.mount, None, json!({ "role": login.role, "jwt": jwt.expose() }))
            }
            Self::Userpass(login) => (
                "userpass",
                &login.mount,
                Some(login.username.as_str()),
                json!({ "password": login.password.expose() }),
            ),
            Self::Cert(login) => ("cert", &login.mount, None, json!({ "name": login.role })),
        };
        let mount = mount.as_deref().unwrap_or(block).trim_matches('/');
        let path = ["auth"]
            .into_iter()
            .chain(segments(mount.strip_prefix("auth/").unwrap_or(mount)))
            .chain(["login"])
            .chain(user);
        let started = jiff::Timestamp::now();
        let reply = api.send(api.request(http::Method::POST, path, None)?.json(&body)).await?;
        if !reply.is_success() {
            return Err(explain(&reply, "Could not log in to Vault")
                .remedy(format!("Check the `{block}` block, its `mount`, and the namespace.")));
        }
        Ok(Token::ours(reply.json::<Auth>()?, started, None))
    }
}
