//! Calls made as a GitHub App.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};

use async_trait::async_trait;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::config::{Config, Installation};
use super::rate_limit;
use crate::host::{Env, Http, Reply, Request, Tls, clock};
use crate::identity::jwt::SigningKey;
use crate::lease::Service;
use crate::services::{Api, Dialect};
use crate::single_flight::SingleFlight;
use crate::{Error, Result, Secret};

pub struct Github {
    /// Where the API may be, the likeliest first.
    candidates: Vec<Api>,
    /// The candidate that has answered.
    found: OnceLock<Api>,
    app_id: String,
    key: SigningKey,
    /// The App's JWT, and the Unix time at which it was signed, by GitHub's clock.
    app_token: SingleFlight<(Secret, i64)>,
    installation: Option<Installation>,
    owners_installation: SingleFlight<String>,
    /// How many seconds GitHub's clock is ahead of ours, which is learnt when GitHub refuses a JWT's times.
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
        let (app_id, key) = config.app(env)?;
        let http = Http::new("GitHub", &Tls::trusting(config.ca_cert_file.as_deref(), env)?)?;
        let addresses = config.api_addresses(env)?.into_iter();
        Ok(Self {
            candidates: addresses.map(|address| Api::new::<Self>(http.clone(), address)).collect(),
            found: OnceLock::new(),
            app_id,
            key,
            app_token: SingleFlight::default(),
            installation: config.installation(env),
            owners_installation: SingleFlight::default(),
            skew: 0.into(),
        })
    }

    fn address(&self) -> String {
        self.candidates[0].address.to_string()
    }
}

impl Dialect for Github {
    const MESSAGE: &[&str] = &["/message"];

    fn prepare(request: Request) -> Request {
        // With no version header each server uses its oldest, in which these calls are the same.
        request.header("accept", "application/vnd.github+json").limited_when(rate_limit::pause)
    }

    fn remedy(reply: &Reply) -> Option<&'static str> {
        Some(match reply.status.as_u16() {
            403 | 429 if rate_limit::has_no_calls_left(reply) => "Wait until the hourly rate limit is reset.",
            401 => "Check that the private key is one of this App's.",
            404 => "Check the address, the App's id, and that the App is installed for this owner.",
            422 => "Ask only for `repositories` and `permissions` that the installation has.",
            _ => return None,
        })
    }
}

impl Github {
    pub fn api(&self) -> &Api {
        self.found.get().unwrap_or(&self.candidates[0])
    }

    /// Makes a call as the App. Until one call has succeeded, each candidate address is tried in turn.
    pub async fn as_app(&self, method: Method, path: &[&str], body: Option<&Json>) -> Result<Reply> {
        let mut not_found = None;
        for api in self.found.get().map_or(&self.candidates[..], std::slice::from_ref) {
            let reply = self.signed(api.json_request(method.clone(), path, body)?).await?;
            // An Enterprise Server's web pages refuse an API call in various ways.
            let is_from_api = not_found.is_none() || reply.json::<Json>().is_ok();
            // A gateway's error page may hide a call that worked.
            if reply.status != StatusCode::NOT_FOUND && (is_from_api || reply.status.is_server_error()) {
                if reply.is_success() {
                    let _ = self.found.set(api.clone());
                }
                return Ok(reply);
            }
            not_found.get_or_insert(reply);
        }
        Ok(not_found.expect("there is a candidate"))
    }

    /// If GitHub objects to our clock, the call is repeated with a JWT that is dated by GitHub's clock.
    async fn signed(&self, request: Request) -> Result<Reply> {
        let call = async || request.clone().bearer(&self.app_token().await?).send().await;
        let reply = call().await?;
        let blames_clock = reply.status == StatusCode::UNAUTHORIZED
            && ["('exp')", "('iat')"].iter().any(|claim| reply.message("/message").contains(claim));
        let Some(their_time) = reply.date().filter(|_| blames_clock) else { return Ok(reply) };
        self.skew.store(their_time.duration_since(clock::time_of_day()).as_secs(), Ordering::Relaxed);
        call().await
    }

    /// GitHub takes a token that was issued in its past and ends within its next ten minutes.
    /// Signing costs more than the rest of a lease, so each token is used for a minute.
    async fn app_token(&self) -> Result<Secret> {
        let their_time = || clock::time_of_day().as_second() + self.skew.load(Ordering::Relaxed);
        let sign = async {
            let now = their_time();
            let issuer = self.app_id.parse::<u64>().map_or_else(|_| json!(self.app_id), |id| json!(id));
            let claims = json!({ "iss": issuer, "iat": now - 60, "exp": now + 300 });
            Ok((self.key.sign(Default::default(), &claims)?, now))
        };
        let is_recent = |(_, signed): &(Secret, i64), _| (0..60).contains(&(their_time() - signed));
        let (token, _) = self.app_token.get_if(is_recent, sign).await?;
        Ok(token)
    }

    /// The installation's id.
    pub async fn installation(&self) -> Result<String> {
        match &self.installation {
            Some(Installation::Id(id)) => Ok(id.clone()),
            Some(Installation::OfOwner(owner)) => self.owners_installation.get(self.find_installation(owner)).await,
            None => Err(Error::new("No GitHub owner")
                .remedy("Set GITHUB_OWNER, or `owner` or `installation_id` in a `github` block.")),
        }
    }

    async fn find_installation(&self, owner: &str) -> Result<String> {
        #[derive(Deserialize)]
        struct Found {
            id: u64,
        }
        // The route for users finds organizations too. GitHub's own action relies on that, but the docs do not say it.
        let mut reply = self.as_app(Method::GET, &["users", owner, "installation"], None).await?;
        if reply.status == StatusCode::NOT_FOUND {
            reply = self.as_app(Method::GET, &["orgs", owner, "installation"], None).await?;
        }
        let reply = Self::success(reply, format!("Could not find the App's installation for {owner}"))?;
        Ok(reply.json::<Found>()?.id.to_string())
    }
}
