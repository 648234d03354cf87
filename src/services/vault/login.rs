//! The ways to log in to Vault.

use std::path::PathBuf;

use base64::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::Vault;
use super::api::{Api, says, segments};
use super::token::Token;
use super::token_helper;
use crate::host::{Env, files};
use crate::identity::aws::{self, Aws, GLOBAL_REGION, ONE_CALL, Signer};
use crate::identity::ci_oidc::Oidc;
use crate::services::Dialect;
use crate::single_flight::SingleFlight;
use crate::{Error, Result, Secret};

const SERVICE_ACCOUNT_TOKEN: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

pub enum Method {
    Token {
        token: Secret,
        source: String,
    },
    TokenHelper(PathBuf),
    /// No token is sent, and an agent adds its own.
    Agent,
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
    /// The secret id, unless the role needs none. Each plan and each apply uses it once. It may be
    /// a response-wrapping token, which works for one plan or for the apply of a saved plan.
    secret_id: Option<Secret>,
    /// Where the auth method is mounted. Defaults to `approle`.
    mount: Option<String>,
    #[serde(skip)]
    unwrapped: Box<SingleFlight<Secret>>,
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

impl AppRole {
    async fn secret_id(&self, api: &Api) -> Result<Option<Secret>> {
        match &self.secret_id {
            Some(wrapper) if is_token(wrapper.expose().trim()) => {
                self.unwrapped.get(unwrap_secret_id(api, wrapper)).await.map(Some)
            }
            plain => Ok(plain.clone()),
        }
    }
}

/// Service tokens have one of these prefixes, and at least 24 more characters. A secret id is a UUID.
fn is_token(text: &str) -> bool {
    ["hvs.", "s."].iter().filter_map(|prefix| text.strip_prefix(prefix)).any(|rest| rest.len() >= 24)
}

async fn unwrap_secret_id(api: &Api, wrapper: &Secret) -> Result<Secret> {
    let request = api.request(http::Method::POST, segments("sys/wrapping/unwrap"))?;
    let reply = api.send_once_as(&Secret::new(wrapper.expose().trim()), request).await?;
    if !reply.is_success() {
        let error = Vault::explain(&reply, "Could not unwrap the secret id");
        return Err(match says(&reply, "wrapping token is not valid") {
            true => error.remedy(
                "A wrapping token works once, and a plan and its apply each log in. Save the plan and apply it with a new \
                 wrapping token, or run `vault unwrap` first. If this was its first use, someone else may have the secret id.",
            ),
            false => error,
        });
    }
    reply.json::<Json>()?["data"]["secret_id"].as_str().map(Secret::new).ok_or_else(|| {
        Error::new("The wrapping token does not hold a secret id")
            .remedy("Make it with `vault write -wrap-ttl=5m -f auth/approle/role/ROLE/secret-id`.")
    })
}

impl AwsIam {
    /// A signed GetCallerIdentity, which Vault sends to STS to learn who we are.
    async fn proof(&self, env: &Env) -> Result<Json> {
        const BODY: &str = "Action=GetCallerIdentity&Version=2011-06-15";
        let aws = Aws::new(self.aws.clone().unwrap_or_default(), env)?;
        let region = self.sts_region.as_deref();
        let url = aws.endpoints.public_sts(region)?.url().to_string();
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
    /// Whether logging in makes a token of our own.
    pub fn makes_token(&self) -> bool {
        !matches!(self, Self::Token { .. } | Self::TokenHelper(_) | Self::Agent)
    }

    pub async fn log_in(&self, api: &Api, env: &Env) -> Result<Token> {
        let (block, mount, user, body) = match self {
            Self::Token { token, source } => return Ok(Token::from_user(token.clone(), source)),
            Self::TokenHelper(program) => {
                return Ok(Token::from_user(token_helper::get(program, &api.endpoint, env).await?, "the token helper"));
            }
            Self::Agent => return Token::from_agent(api).await,
            Self::AppRole(login) => {
                let secret_id = login.secret_id(api).await?;
                let body =
                    json!({ "role_id": login.role_id.expose(), "secret_id": secret_id.as_ref().map(Secret::expose) });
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
        let reply = api.send(api.request(http::Method::POST, path)?.json(&body)).await?;
        if !reply.is_success() {
            return Err(Vault::explain(&reply, "Could not log in to Vault")
                .remedy(format!("Check the `{block}` block, its `mount`, and the namespace.")));
        }
        // Vault then answers with a challenge in place of a token.
        if reply.json::<Json>()?["auth"]["mfa_requirement"].is_object() {
            return Err(Error::new("The Vault login needs multi-factor authentication")
                .detail(format!("Vault accepted the `{block}` login and asks for a second factor, which a provider cannot prompt for."))
                .remedy("Run `vault login` and remove the block, or set VAULT_MFA for a method that needs no passcode."));
        }
        Token::from_login(&reply)
    }
}
