//! The ways to log in to Vault.

use std::path::PathBuf;

use base64::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::api::{Api, explain, segments};
use super::token::Token;
use super::token_helper;
use crate::host::{Env, files};
use crate::identity::aws::{self, Aws, GLOBAL_REGION, ONE_CALL, Signer};
use crate::identity::ci_oidc::Oidc;
use crate::{Result, Secret};

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

pub enum Method {
    Token { token: Secret, source: String },
    TokenHelper(PathBuf),
    AppRole(AppRole),
    Jwt(Jwt),
    Kubernetes(Kubernetes),
    Userpass(Userpass),
    Cert(Cert),
    AwsIam(Box<AwsIam>),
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
#[schemars(extend("exactly_one_of" = [["jwt", "oidc"]]))]
pub struct Jwt {
    /// The role. Defaults to the auth method's default role.
    role: Option<String>,
    /// The token.
    jwt: Option<Secret>,
    oidc: Option<Oidc>,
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

/// Log in with an AWS identity: that of the `aws` block in here, or else the one that the AWS CLI
/// would use. The provider's own `aws` block does not apply.
#[derive(Deserialize, JsonSchema)]
pub struct AwsIam {
    /// The role. Defaults to the name of the IAM role or user.
    role: Option<String>,
    /// The auth method's `iam_server_id_header_value`, if it has one.
    header_value: Option<String>,
    /// The auth method's `sts_region`, if it has one. By default the request is signed for the
    /// global STS endpoint, where Vault sends it.
    sts_region: Option<String>,
    /// Where the auth method is mounted. Defaults to `aws`.
    mount: Option<String>,
    /// Which identity to use, as in [the `aws` block](aws-block.md).
    aws: Option<aws::Config>,
}

impl AwsIam {
    /// A signed GetCallerIdentity, which Vault sends to STS to learn who we are.
    async fn proof(&self, env: &Env) -> Result<Json> {
        const BODY: &str = "Action=GetCallerIdentity&Version=2011-06-15";
        let aws = Aws::new(self.aws.clone().unwrap_or_default(), env)?;
        let region = self.sts_region.as_deref();
        let url = aws.endpoints.public_sts(region).await?.url().to_string();
        let mut headers = vec![("content-type", "application/x-www-form-urlencoded; charset=utf-8")];
        headers.extend(self.header_value.as_deref().map(|value| ("x-vault-aws-iam-server-id", value)));
        let keys = aws.keys(ONE_CALL).await?;
        let headers =
            Signer::new(&keys, "sts", region.unwrap_or(GLOBAL_REGION)).headers("POST", &url, &headers, BODY)?;
        let headers = Secret::new(BASE64_STANDARD.encode(Json::from_iter(headers).to_string()));
        Ok(json!({
            "role": self.role,
            "iam_http_request_method": "POST",
            "iam_request_url": BASE64_STANDARD.encode(url),
            "iam_request_body": BASE64_STANDARD.encode(BODY),
            "iam_request_headers": headers.expose(),
        }))
    }
}

impl Method {
    pub async fn log_in(&self, api: &Api, env: &Env) -> Result<Token> {
        let (block, mount, user, body) = match self {
            Self::Token { token, source } => return Ok(Token::users(token.clone(), source)),
            Self::TokenHelper(program) => {
                return Ok(Token::users(token_helper::get(program, &api.address, env).await?, "the token helper"));
            }
            Self::AppRole(login) => {
                let body = json!({ "role_id": login.role_id.expose(), "secret_id": login.secret_id.as_ref().map(Secret::expose) });
                ("approle", &login.mount, None, body)
            }
            Self::Jwt(login) => {
                let jwt = match &login.jwt {
                    Some(jwt) => jwt.clone(),
                    None => login.oidc.clone().unwrap_or_default().token(env, None).await?,
                };
                ("jwt", &login.mount, None, json!({ "role": login.role, "jwt": jwt.expose().trim() }))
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
            Self::AwsIam(login) => ("aws_iam", &login.mount, None, login.proof(env).await?),
        };
        let mount = mount.as_deref().unwrap_or(block.trim_end_matches("_iam")).trim_matches('/');
        let path = ["auth"]
            .into_iter()
            .chain(segments(mount.strip_prefix("auth/").unwrap_or(mount)))
            .chain(["login"])
            .chain(user);
        let reply = api.send(api.request(http::Method::POST, path, None)?.json(&body)).await?;
        if !reply.is_success() {
            return Err(explain(&reply, "Could not log in to Vault")
                .remedy(format!("Check the `{block}` block, its `mount`, and the namespace.")));
        }
        Token::ours(&reply)
    }
}
