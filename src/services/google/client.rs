//! The calls that turn a login into an access token.

use std::time::Duration;

use async_trait::async_trait;
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use jsonwebtoken::Header;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use url::Url;

use super::config::{Config, Endpoints, NO_LOGIN_REMEDY};
use super::credentials::{Impersonation, Login, Source, account_in};
use crate::host::{Env, Http, Reply, Request, Tls};
use crate::identity::oauth2::{ClientAuth, Token};
use crate::lease::Service;
use crate::schema::Address;
use crate::{Error, Result, Secret};

pub const CLOUD_PLATFORM: &str = "https://www.googleapis.com/auth/cloud-platform";
/// Without this scope, a GKE cluster's RBAC sees a service account's number and not its address.
const EMAIL: &str = "https://www.googleapis.com/auth/userinfo.email";

const OAUTH2: &str = "https://oauth2.googleapis.com";
const STS: &str = "https://sts.googleapis.com/v1";
const IAM_CREDENTIALS: &str = "https://iamcredentials.googleapis.com/v1";

/// Off Google Cloud, the metadata address may swallow a connection without refusing it.
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Google {
    pub(super) login: Login,
    pub(super) env: Env,
    endpoints: Endpoints,
    http: Http,
}

#[async_trait]
impl Service for Google {
    const NAME: &str = "google";
    const TITLE: &str = "Google Cloud";
    const ADDRESS: &[&str] = Config::ADDRESS;
    const LOGIN: &[&str] = Config::LOGIN;

    type Config = Config;

    async fn connect(config: Config, env: &Env) -> Result<Self> {
        let tls = Tls::trusting(config.ca_cert_file.as_deref(), env)?;
        Ok(Self {
            endpoints: config.endpoints(env)?,
            login: config.login(env)?,
            env: env.clone(),
            http: Http::new("Google", &tls)?,
        })
    }

    fn address(&self) -> String {
        "googleapis.com".into()
    }
}

impl Google {
    /// Gets the login's token and trades it along `chain`. `scopes` are for the last token; those
    /// before it get only what impersonating takes.
    pub(super) async fn token(&self, chain: &[Impersonation], scopes: Option<&[String]>) -> Result<Token> {
        let wanted = scopes.map_or(vec![CLOUD_PLATFORM, EMAIL], |scopes| scopes.iter().map(String::as_str).collect());
        let scopes_after = |steps| if steps == chain.len() { &wanted[..] } else { &[CLOUD_PLATFORM] };
        let first = self.log_in(scopes_after(0), chain.is_empty(), scopes.is_some()).await;
        let mut token = first.map_err(|error| error.detail(format!("The login came from {}.", self.login.origin)))?;
        for (index, step) in chain.iter().enumerate() {
            token = self.impersonate(&token.secret, step, scopes_after(index + 1)).await?;
        }
        Ok(token)
    }

    pub(super) fn impersonation_url(&self, account: &str) -> Result<Url> {
        let account = account.trim().trim_start_matches(ACCOUNTS);
        let mut url = address(&self.endpoints.iam_credentials, IAM_CREDENTIALS).join([
            "projects",
            "-",
            "serviceAccounts",
            account,
        ])?;
        url.set_path(&format!("{}:generateAccessToken", url.path().replace("%40", "@")));
        Ok(url)
    }

    async fn log_in(&self, scopes: &[&str], is_result: bool, has_chosen_scopes: bool) -> Result<Token> {
        let scope = scopes.join(" ");
        let refresh = async |post, client, token: &Secret| {
            let mut grant = vec![("grant_type", "refresh_token"), ("refresh_token", token.expose())];
            // A user's token has the scopes of their login, and can only be narrowed.
            grant.extend((is_result && has_chosen_scopes).then_some(("scope", scope.as_str())));
            Token::request(post, client, &grant, "Log in again with: gcloud auth application-default login").await
        };
        match &self.login.source {
            Source::AccessToken(token) if is_result => self.inspect(token).await,
            Source::AccessToken(token) => Ok(Token { secret: token.clone(), expires_at: None }),
            Source::Key { email, key, key_id, token_url } => {
                // Google refuses an assertion from the future, or one that lasts over an hour.
                let start = Timestamp::now().as_second() - 30;
                let claims = json!({ "iss": email, "aud": format!("{OAUTH2}/token"), "scope": scope, "iat": start, "exp": start + 3600 });
                let assertion = key.sign(Header { kid: key_id.clone(), ..Header::default() }, &claims)?;
                let grant =
                    [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", assertion.expose())];
                let post = self.post(&self.endpoints.oauth2, token_url, OAUTH2, "token")?;
                let remedy =
                    "Check that the service account and its key are enabled, the scopes, and this machine's clock.";
                Token::request(post, &ClientAuth::Public { id: None }, &grant, remedy).await
            }
            Source::User { client, refresh_token, token_url } => {
                refresh(self.post(&self.endpoints.oauth2, token_url, OAUTH2, "token")?, client, refresh_token).await
            }
            Source::WorkforceUser { client, refresh_token, token_url } => {
                refresh(self.post(&self.endpoints.sts, token_url, STS, "oauthtoken")?, client, refresh_token).await
            }
            Source::Federation(federation) => {
                let post = self.post(&self.endpoints.sts, &federation.token_url, STS, "token")?;
                federation.exchange(post, &scope, &self.env).await
            }
            Source::Metadata(server) => {
                let url = server.join("computeMetadata/v1/instance/service-accounts/default/token".split('/'))?;
                let request = self.http.get(url).query("scopes", scopes.join(",")).header("metadata-flavor", "Google");
                let remedy = "On Google Cloud, attach a service account to this machine.";
                let token =
                    request.timeout(METADATA_TIMEOUT).send().await.and_then(|reply| Token::read(&reply, remedy));
                token.map_err(|error| error.context("No Google login").remedy(NO_LOGIN_REMEDY))
            }
        }
    }

    /// A call to the block's endpoint, or else to the file's URL, or else to the usual one.
    fn post(&self, endpoint: &Option<Address>, in_file: &Option<Address>, usual: &str, path: &str) -> Result<Request> {
        let url = match (endpoint, in_file) {
            (None, Some(url)) => url.url().clone(),
            _ => address(endpoint, usual).join([path])?,
        };
        // No token is ever revoked here, so one whose reply is lost is no worse than any other.
        Ok(self.http.post(url).repeatable(true))
    }

    /// Asks when a token that we were given ends. Google does not tell that of every type that works.
    async fn inspect(&self, token: &Secret) -> Result<Token> {
        let post = self.post(&self.endpoints.oauth2, &None, OAUTH2, "tokeninfo")?;
        let reply = post.form(&[("access_token", token.expose())]).send().await?;
        if reply.status == StatusCode::BAD_REQUEST {
            return Ok(Token { secret: token.clone(), expires_at: None });
        }
        let reply = reply.success("Could not learn when the access token expires")?;
        let left = reply.json::<Json>()?["expires_in"].as_str().and_then(|seconds| seconds.parse().ok());
        let expires_at = left.and_then(|seconds| reply.sent_at.checked_add(SignedDuration::from_secs(seconds)).ok());
        Ok(Token { secret: token.clone(), expires_at })
    }

    async fn impersonate(&self, caller: &Secret, step: &Impersonation, scopes: &[&str]) -> Result<Token> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Generated {
            access_token: Secret,
            expire_time: Timestamp,
        }

        let delegates: Vec<_> = step
            .delegates
            .iter()
            .map(|account| format!("{ACCOUNTS}{}", account.trim_start_matches(ACCOUNTS)))
            .collect();
        let lifetime = format!("{}s", step.seconds.unwrap_or(3600));
        let body = json!({ "scope": scopes, "lifetime": lifetime, "delegates": delegates });
        let reply = self.http.post(step.url.clone()).bearer(caller).json(&body).repeatable(true).send().await?;
        if !reply.is_success() {
            return Err(
                impersonation_refused(&reply, step).detail(format!("The login came from {}.", self.login.origin))
            );
        }
        let Generated { access_token, expire_time } = reply.json()?;
        Ok(Token { secret: access_token, expires_at: Some(reply.by_our_clock(expire_time)) })
    }
}

const ACCOUNTS: &str = "projects/-/serviceAccounts/";

fn address(endpoint: &Option<Address>, usual: &str) -> Address {
    endpoint.clone().unwrap_or_else(|| usual.parse().expect("it is one of our constants"))
}

fn impersonation_refused(reply: &Reply, step: &Impersonation) -> Error {
    let account = account_in(step.url.path());
    let message = reply.message("/error/message");
    reply.error_saying(format!("Could not impersonate {account}"), message).remedy(match reply.status.as_u16() {
        400 if step.seconds > Some(3600) => "A life above an hour needs the organization policy iam.allowServiceAccountCredentialLifetimeExtension.",
        401 => "The login's own token was refused. If you gave an access token, it may have expired.",
        _ => "Check that the account exists, that the IAM Service Account Credentials API is enabled, and that the login has roles/iam.serviceAccountTokenCreator on the account, or roles/iam.workloadIdentityUser if it is federated.",
    })
}
