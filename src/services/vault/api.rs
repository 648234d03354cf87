//! Vault's HTTP conventions.

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::host::{Http, Reply, Request, Tls};
use crate::schema::Address;
use crate::{Error, Result, Secret};

pub struct Api {
    http: Http,
    pub address: Address,
    pub namespace: Option<String>,
}

/// The wrapper around most replies.
#[derive(Deserialize)]
pub struct Data<T> {
    pub data: T,
}

impl Api {
    pub fn new(address: Address, namespace: Option<String>, tls: &Tls) -> Result<Self> {
        Ok(Self { http: Http::new("Vault", tls)?, address, namespace })
    }

    pub fn request<'a>(
        &self,
        method: Method,
        path: impl IntoIterator<Item = &'a str>,
        token: Option<&Secret>,
    ) -> Result<Request> {
        let mut request = self
            .http
            .request(method, self.address.join(["v1"].into_iter().chain(path))?)
            // Vault Agent and Vault Proxy can be set to insist on it.
            .header("x-vault-request", "true")
            // Vault's own 503, when sealed or without a leader, comes before it does anything.
            .refused_when(|reply| reply.status == StatusCode::SERVICE_UNAVAILABLE && errors(reply).is_some());
        if let Some(namespace) = &self.namespace {
            request = request.header("x-vault-namespace", namespace);
        }
        Ok(match token {
            Some(token) => request.header("x-vault-token", token.expose()),
            None => request,
        })
    }

    /// Sends a request, and follows a standby's redirect to the active node.
    pub async fn send(&self, request: Request) -> Result<Reply> {
        let reply = request.send().await?;
        let asked = request.url();
        // Any other redirect, such as one to a login page, is not trusted with the token.
        let active = reply.header("location").and_then(|location| asked.join(location).ok()).filter(|active| {
            reply.status == StatusCode::TEMPORARY_REDIRECT
                && active.path() == asked.path()
                && (active.scheme() == "https" || asked.scheme() == "http")
        });
        match active {
            Some(mut active) => {
                active.set_query(asked.query());
                request.redirected(active).send().await
            }
            None => Ok(reply),
        }
    }

    pub async fn get(&self, path: &str, token: &Secret) -> Result<Reply> {
        self.send(self.request(Method::GET, segments(path), Some(token))?).await
    }

    /// A write that is safe to repeat.
    pub async fn put(&self, path: &str, token: &Secret, body: Json) -> Result<Reply> {
        self.send(self.request(Method::PUT, segments(path), Some(token))?.json(&body)).await
    }
}

/// The parts of a path as the `vault` command takes it.
pub fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.trim().trim_matches('/').split('/')
}

fn errors(reply: &Reply) -> Option<String> {
    #[derive(Deserialize)]
    struct Errors {
        errors: Vec<String>,
    }
    reply.json::<Errors>().ok().map(|body| body.errors.join("; "))
}

pub fn says(reply: &Reply, words: &str) -> bool {
    errors(reply).is_some_and(|errors| errors.contains(words))
}

pub fn is_denied(reply: &Reply) -> bool {
    reply.status == StatusCode::FORBIDDEN
}

/// An error that quotes what Vault said.
pub fn explain(reply: &Reply, summary: impl Into<String>) -> Error {
    match errors(reply) {
        Some(errors) => reply.error_saying(summary, errors.replace("1 error occurred:\n\t* ", "")),
        None if reply.status.is_redirection() => {
            reply.error(summary).remedy("Only a standby's redirect is followed. Set the address to Vault's own.")
        }
        None => reply.error(summary),
    }
}

/// This reply if it is a success.
pub fn success(reply: Reply, summary: &str) -> Result<Reply> {
    if reply.is_success() { Ok(reply) } else { Err(explain(&reply, summary)) }
}
