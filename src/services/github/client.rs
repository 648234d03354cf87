//! The `github` block, and calls made as the App.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};

use async_trait::async_trait;
use http::{Method, StatusCode};
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tokio::sync::OnceCell;
use url::Url;

use crate::host::{Env, Http, Reply, Request, Tls};
use crate::identity::jwt::SigningKey;
use crate::lease::Service;
use crate::schema::Address;
use crate::{Error, Result, Secret};

/// The GitHub App to act as, and where it is installed.
#[derive(Deserialize, JsonSchema)]
pub struct Config {
    /// Address of a GitHub Enterprise server, with or without `/api/v3`, or of a `ghe.com` site.
    /// Defaults to `GITHUB_BASE_URL`, or github.com.
    base_url: Option<Address>,
    /// The App's id or client id. Defaults to `GITHUB_APP_ID`.
    app_id: Option<String>,
    /// The App's private key, in PKCS#1 or PKCS#8 PEM form; `\n` may stand for a line break.
    /// Defaults to `GITHUB_APP_PEM_FILE`, which despite its name holds the key and not a path.
    private_key: Option<Secret>,
    /// The organization or user where the App is installed. Defaults to `GITHUB_OWNER`, or
    /// `GITHUB_ORGANIZATION`.
    owner: Option<String>,
    /// The installation's id, which saves looking it up from `owner`. Unless `owner` is set here,
    /// it defaults to `GITHUB_APP_INSTALLATION_ID`.
    installation_id: Option<String>,
    /// Path of the CA certificates to trust in place of the system's.
    ca_cert_file: Option<String>,
}

pub struct Github {
    /// Where the API may be, the likeliest first, and which of them has answered.
    candidates: Vec<Address>,
    found: OnceLock<Address>,
    pub http: Http,
    app_id: String,
    key: SigningKey,
    owner: Option<String>,
    installation: OnceCell<String>,
    /// How many seconds GitHub's clock is ahead of ours, once it has refused our time.
    skew: AtomicI64,
}

#[async_trait]
impl Service for Github {
    const NAME: &str = "github";
    const TITLE: &str = "GitHub";
    const ADDRESS: &[&str] = &["base_url"];
    const LOGIN: &[&str] = &["app_id", "private_key"];
    const DISPLACES: &[(&[&str], &[&str])] = &[(&["owner"], &["installation_id"])];

    type Config = Config;

    async fn connect(config: Config, env: &Env) -> Result<Self> {
        let base = config.base_url.map_or_else(|| env.address(&["GITHUB_BASE_URL"]), |base| Ok(Some(base)))?;
        let (app_id, key) = config
            .app_id
            .or_else(|| env.text(&["GITHUB_APP_ID"]))
            .zip(config.private_key.or_else(|| env.secret(&["GITHUB_APP_PEM_FILE"])))
            .ok_or_else(|| {
                Error::new("No GitHub App").remedy(
                    "Set GITHUB_APP_ID and GITHUB_APP_PEM_FILE, or `app_id` and `private_key` in a `github` block.",
                )
            })?;
        let installation = config
            .installation_id
            .or_else(|| env.text(&["GITHUB_APP_INSTALLATION_ID"]).filter(|_| config.owner.is_none()));
        Ok(Self {
            candidates: api_addresses(base)?,
            found: OnceLock::new(),
            http: Http::new("GitHub", &Tls::trusting(config.ca_cert_file.as_deref(), env)?)?,
            app_id,
            key: SigningKey::from_pem(&key)?,
            owner: config.owner.or_else(|| env.text(&["GITHUB_OWNER", "GITHUB_ORGANIZATION"])),
            installation: OnceCell::new_with(installation),
            skew: 0.into(),
        })
    }

    fn address(&self) -> String {
        self.candidates[0].to_string()
    }
}

/// github.com and ghe.com serve the API on a host of its own. Any other address is an Enterprise
/// Server, which serves it under `/api/v3`, or a gateway to one of those hosts.
fn api_addresses(base: Option<Address>) -> Result<Vec<Address>> {
    let host = base.as_ref().and_then(|base| base.url().host_str()).unwrap_or("github.com");
    let site = host.strip_prefix("api.").unwrap_or(host);
    let has_api_host = site == "github.com" || site.ends_with(".ghe.com");
    let addresses = match base.as_ref().map(Address::to_string) {
        Some(base) if !has_api_host && base.ends_with("/api/v3") => vec![base],
        Some(base) if !has_api_host => vec![format!("{base}/api/v3"), base],
        _ => vec![format!("https://api.{site}")],
    };
    addresses.iter().map(|address| Address::from_source("`base_url`", address)).collect()
}

impl Github {
    pub fn api(&self) -> &Address {
        self.found.get().unwrap_or(&self.candidates[0])
    }

    pub fn request(&self, method: Method, url: Url, token: &Secret) -> Request {
        // With no version header each server uses its oldest, in which these calls are the same.
        let request = self.http.request(method, url).bearer(token).header("accept", "application/vnd.github+json");
        request.refused_when(|reply| reply.status == StatusCode::FORBIDDEN && reply.header("retry-after").is_some())
    }

    /// A call as the App. The first to succeed settles where the API is.
    pub async fn as_app(&self, method: Method, path: &[&str], body: Option<&Json>) -> Result<Reply> {
        let mut not_found = None;
        for api in self.found.get().map_or(&self.candidates[..], std::slice::from_ref) {
            let reply = self.signed(&method, api.join(path)?, body).await?;
            // An Enterprise Server's web pages refuse an API call in various ways.
            let is_from_api = not_found.is_none() || reply.json::<Json>().is_ok();
            if reply.status != StatusCode::NOT_FOUND && is_from_api {
                if reply.is_success() {
                    let _ = self.found.set(api.clone());
                }
                return Ok(reply);
            }
            not_found.get_or_insert(reply);
        }
        Ok(not_found.expect("there is a candidate"))
    }

    /// If GitHub objects to our clock, the call is repeated by GitHub's.
    async fn signed(&self, method: &Method, url: Url, body: Option<&Json>) -> Result<Reply> {
        let call = async || {
            let mut request = self.request(method.clone(), url.clone(), &self.app_token()?);
            if let Some(body) = body {
                request = request.json(body);
            }
            request.send().await
        };
        let reply = call().await?;
        let blames_clock = reply.status == StatusCode::UNAUTHORIZED
            && ["('exp')", "('iat')"].iter().any(|claim| reply.message("/message").contains(claim));
        let Some(their_time) = reply.date().filter(|_| blames_clock) else { return Ok(reply) };
        self.skew.store(their_time.duration_since(Timestamp::now()).as_secs(), Ordering::Relaxed);
        call().await
    }

    /// GitHub takes a token that was issued in its past and ends within its next ten minutes.
    fn app_token(&self) -> Result<Secret> {
        let now = (Timestamp::now() + SignedDuration::from_secs(self.skew.load(Ordering::Relaxed))).as_second();
        let issuer = self.app_id.parse::<u64>().map_or_else(|_| json!(self.app_id), |id| json!(id));
        self.key.sign(Default::default(), &json!({ "iss": issuer, "iat": now - 60, "exp": now + 300 }))
    }

    pub async fn installation(&self) -> Result<&str> {
        #[derive(Deserialize)]
        struct Installation {
            id: u64,
        }
        let find = async || {
            let owner = self.owner.as_deref().ok_or_else(|| {
                Error::new("No GitHub owner")
                    .remedy("Set GITHUB_OWNER, or `owner` or `installation_id` in a `github` block.")
            })?;
            let mut reply = self.as_app(Method::GET, &["orgs", owner, "installation"], None).await?;
            if reply.status == StatusCode::NOT_FOUND {
                reply = self.as_app(Method::GET, &["users", owner, "installation"], None).await?;
            }
            if !reply.is_success() {
                return Err(explain(&reply, &format!("Could not find the App's installation for {owner}")));
            }
            Ok(reply.json::<Installation>()?.id.to_string())
        };
        Ok(self.installation.get_or_try_init(find).await?)
    }
}

pub fn explain(reply: &Reply, summary: &str) -> Error {
    let error = reply.error_saying(summary, reply.message("/message"));
    match reply.status.as_u16() {
        403 | 429 if reply.header("x-ratelimit-remaining") == Some("0") => {
            error.remedy("Wait until the hourly rate limit is reset.")
        }
        401 => error.remedy("Check that the private key is one of this App's."),
        404 => error.remedy("Check the address, the App's id, and that the App is installed for this owner."),
        422 => error.remedy("Ask only for `repositories` and `permissions` that the installation has."),
        _ => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_api_from_any_spelling_of_the_address() {
        for (base, api) in [
            (None, "https://api.github.com"),
            (Some("https://github.com/"), "https://api.github.com"),
            (Some("https://api.github.com/"), "https://api.github.com"),
            (Some("https://corp.ghe.com"), "https://api.corp.ghe.com"),
            (Some("https://git.example.test/"), "https://git.example.test/api/v3"),
            (Some("https://git.example.test/api/v3/"), "https://git.example.test/api/v3"),
        ] {
            assert_eq!(api_addresses(base.map(|base| base.parse().unwrap())).unwrap()[0].to_string(), api);
        }
    }
}
