//! Vault's HTTP conventions: tokens, namespaces and standbys.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value as Json;

use super::Vault;
use super::agent::Agent;
use super::config::Server;
use crate::host::retry::Backoff;
use crate::host::{Http, Reply, Request, Route, random_hex};
use crate::origin::Origin;
use crate::schema::Endpoint;
use crate::services::{self, Dialect};
use crate::single_flight::Keyed;
use crate::{Result, Secret};

/// How long a standby may take to learn of a new token. Until then it answers 403.
const STANDBY_LAG: Duration = Duration::from_secs(2);
/// Vault's own default limit on a request. Some engines wait for a cloud or a busy database.
pub const SLOWEST_CALL: Duration = Duration::from_secs(90);
const INDEX_HEADER: &str = "x-vault-index";

/// One server's API, in one namespace.
#[derive(Clone)]
pub struct Api {
    pub client: services::Api,
    pub endpoint: Endpoint,
    /// Without a slash at either end. None is the root namespace.
    pub namespace: Option<String>,
    pub agent: Arc<Agent>,
    /// Goes into the metadata of each token that is created.
    pub origin: Origin,
    replication: Arc<Replication>,
}

#[derive(Default)]
struct Replication {
    /// Names our latest write. A standby that has not seen that write answers 412, and is asked again.
    index: Mutex<Option<String>>,
    /// When each token was first used. The user's token may be brand new too.
    first_use: Keyed<Secret, std::sync::OnceLock<Instant>>,
}

/// The wrapper around most replies.
#[derive(Deserialize)]
pub struct Data<T> {
    pub data: T,
}

impl Dialect for Vault {
    const PREFIX: &[&str] = &["v1"];

    fn prepare(request: Request) -> Request {
        request
            // Vault Agent and Vault Proxy can be set to insist on it.
            .header("x-vault-request", "true")
            // Their cache answers a request that it has seen before with the earlier credential.
            .header("x-request-id", random_hex(16))
            // Vault's own 503, when sealed or without a leader, comes before it does anything.
            .refused_when(|reply| reply.status == StatusCode::SERVICE_UNAVAILABLE && Self::message(reply).is_some())
    }

    fn message(reply: &Reply) -> Option<String> {
        #[derive(Deserialize)]
        struct Errors {
            errors: Vec<String>,
        }
        Some(reply.json::<Errors>().ok()?.errors.join("; ").replace("1 error occurred:\n\t* ", ""))
    }

    fn remedy(reply: &Reply) -> Option<&'static str> {
        reply
            .status
            .is_redirection()
            .then_some("Only a standby's redirect is followed. Set the address to Vault's own.")
    }
}

impl Api {
    pub fn new(server: Server, origin: Origin) -> Result<Self> {
        let (address, route) = match &server.endpoint {
            Endpoint::Url(address) => (address.clone(), server.route),
            Endpoint::Socket(path) => ("http://localhost".parse().expect("it is a URL"), Route::Socket(path.clone())),
        };
        let http = Http::routed("Vault", &server.tls, route)?;
        Ok(Self {
            client: services::Api::new::<Vault>(http, address).with_headers(server.headers),
            endpoint: server.endpoint,
            namespace: server.namespace,
            agent: Arc::new(Agent::new(server.is_agent)),
            origin,
            replication: Arc::default(),
        })
    }

    pub fn namespace_segments(&self) -> Vec<&str> {
        self.namespace.iter().flat_map(|namespace| segments(namespace)).collect()
    }

    /// The same server in a namespace that is `levels` above this one.
    pub fn ancestor(&self, levels: usize) -> Self {
        let mut names = self.namespace_segments();
        names.truncate(names.len().saturating_sub(levels));
        Self { namespace: (!names.is_empty()).then(|| names.join("/")), ..self.clone() }
    }

    pub fn request<'a>(&self, method: Method, path: impl IntoIterator<Item = &'a str>) -> Result<Request> {
        let request = self.client.request(method, &path.into_iter().collect::<Vec<_>>())?;
        Ok(self.namespace.iter().fold(request, |request, namespace| request.header("x-vault-namespace", namespace)))
    }

    /// Sends a request with a token. While the token is new, a denial may come from a standby that
    /// lags, so the request is repeated.
    pub fn send_as<'a>(&'a self, token: &'a Secret, request: Request) -> BoxFuture<'a, Result<Reply>> {
        // The box keeps several copies of the request out of each waiting confirmation.
        Box::pin(async move {
            let first_use = *self.replication.first_use.of(token.clone()).get_or_init(Instant::now);
            let mut backoff = Backoff::new(Duration::from_millis(100), STANDBY_LAG / 4);
            loop {
                let reply = self.send_once_as(token, request.clone()).await?;
                if !is_denied(&reply) || first_use.elapsed() > STANDBY_LAG {
                    return Ok(reply);
                }
                backoff.wait().await;
            }
        })
    }

    /// For a request that may well be denied. An empty token is not sent, so that an agent adds its own.
    pub async fn send_once_as(&self, token: &Secret, request: Request) -> Result<Reply> {
        let token = Some(token.expose()).filter(|token| !token.is_empty());
        self.send(token.into_iter().fold(request, |request, token| request.header("x-vault-token", token))).await
    }

    /// Sends a request as it is, and follows a standby's redirect to the active node.
    pub async fn send(&self, request: Request) -> Result<Reply> {
        let index = self.replication.index.lock().unwrap().clone();
        let request = index.into_iter().fold(request, |request, index| request.header(INDEX_HEADER, index));
        let mut reply = request.send().await?;
        let asked = request.url();
        // Any other redirect, such as one to a login page, is not trusted with the token.
        let active = reply.header("location").and_then(|location| asked.join(location).ok()).filter(|active| {
            reply.status == StatusCode::TEMPORARY_REDIRECT
                && active.path() == asked.path()
                && (active.scheme() == "https" || asked.scheme() == "http")
        });
        if let Some(mut active) = active {
            active.set_query(asked.query());
            reply = request.redirected(active).send().await?;
        }
        if let Some(index) = reply.header(INDEX_HEADER) {
            *self.replication.index.lock().unwrap() = Some(index.into());
        }
        self.agent.observe(&reply);
        Ok(reply)
    }

    pub async fn get(&self, path: &str, token: &Secret) -> Result<Reply> {
        self.send_as(token, self.request(Method::GET, segments(path))?).await
    }

    /// A write that is safe to repeat.
    pub async fn put(&self, path: &str, token: &Secret, body: Json) -> Result<Reply> {
        self.send_as(token, self.request(Method::PUT, segments(path))?.json(&body).may_overlap(true)).await
    }
}

/// The parts of a path as the `vault` command takes it.
pub fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.trim().trim_matches('/').split('/')
}

pub fn says(reply: &Reply, words: &str) -> bool {
    Vault::message(reply).is_some_and(|message| message.contains(words))
}

/// Whether Vault itself says that the call failed, in which case it made nothing. An agent or a
/// standby that lost the answer of the server behind it says something else.
pub fn is_vaults_own(reply: &Reply) -> bool {
    let is_relayed =
        |message: &str| ["failed to get the response", "forward"].iter().any(|words| message.contains(words));
    Vault::message(reply).is_some_and(|message| !is_relayed(&message))
}

pub fn is_denied(reply: &Reply) -> bool {
    reply.status == StatusCode::FORBIDDEN
}
