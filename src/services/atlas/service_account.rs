//! Logging in as a service account. Atlas grants one as few as ten tokens a minute, and a hundred
//! at a time, so all leases share a token and it is given back at the end.

use base64::prelude::*;
use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::client::Atlas;
use super::errors::is_unauthenticated;
use crate::host::{Reply, Request};
use crate::{Error, Result, Secret};

pub const CLIENT_ID_PREFIX: &str = "mdb_sa_id_";

pub struct ServiceAccount {
    pub client_id: String,
    secret: Secret,
    session: Mutex<Session>,
}

#[derive(Default)]
struct Session {
    /// The newest comes last. Calls may still be under way with the others.
    tokens: Vec<Token>,
    refusal: Option<Error>,
}

struct Token {
    secret: Secret,
    replace_at: Timestamp,
    expires_at: Timestamp,
}

impl ServiceAccount {
    pub fn new(client_id: String, secret: Secret) -> Self {
        Self { client_id, secret, session: Mutex::default() }
    }

    pub async fn send(&self, atlas: &Atlas, request: &Request) -> Result<Reply> {
        let token = self.token(atlas, None).await?;
        let reply = request.clone().bearer(&token).send().await?;
        if !is_unauthenticated(&reply) {
            return Ok(reply);
        }
        request.clone().bearer(&self.token(atlas, Some(&token)).await?).send().await
    }

    /// The shared token, or a new one if that is near its end or is the `rejected` one.
    async fn token(&self, atlas: &Atlas, rejected: Option<&Secret>) -> Result<Secret> {
        let mut session = self.session.lock().await;
        let usable = session.tokens.last().filter(|token| {
            token.expires_at > Timestamp::now()
                && rejected.is_none_or(|rejected| rejected.expose() != token.secret.expose())
        });
        let usable = usable.map(|token| (token.secret.clone(), token.replace_at));
        if let Some((token, _)) = usable.as_ref().filter(|(_, replace_at)| *replace_at > Timestamp::now()) {
            return Ok(token.clone());
        }
        let outcome = match session.refusal.clone() {
            Some(refusal) => Err(refusal),
            None => self.log_in(atlas).await,
        };
        match outcome {
            Ok(token) => Ok(session.tokens.push_mut(token).secret.clone()),
            Err(failure) => {
                session.refusal = Some(failure.clone()).filter(|failure| !failure.is_transient());
                usable.map(|(token, _)| token).ok_or(failure)
            }
        }
    }

    async fn log_in(&self, atlas: &Atlas) -> Result<Token> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: Secret,
            expires_in: u32,
        }
        let start = Timestamp::now();
        let reply = self.post(atlas, "token", &[("grant_type", "client_credentials")]).await?;
        if !reply.is_success() {
            let error = reply.error("Atlas refused the service account's login");
            return Err(match error.is_transient() {
                true => error,
                false => error.remedy("Check the client id and the secret, and that the secret has not expired."),
            });
        }
        let granted: Granted = reply.json()?;
        let life = SignedDuration::from_secs(granted.expires_in.into());
        // Ten minutes of the usual hour are kept in hand.
        Ok(Token { secret: granted.access_token, replace_at: start + life * 5 / 6, expires_at: start + life })
    }

    pub async fn log_out(&self, atlas: &Atlas) -> Result<()> {
        let tokens = std::mem::take(&mut self.session.lock().await.tokens);
        let revoke = async |token: &Token| {
            let form = [("token", token.secret.expose()), ("token_type_hint", "access_token")];
            self.post(atlas, "revoke", &form)
                .await?
                .success("Atlas refused to revoke the service account's token")
                .map(drop)
        };
        join_all(tokens.iter().filter(|token| token.expires_at > Timestamp::now()).map(revoke))
            .await
            .into_iter()
            .collect()
    }

    async fn post(&self, atlas: &Atlas, action: &str, form: &[(&str, &str)]) -> Result<Reply> {
        let request =
            atlas.http.post(atlas.address.join(["api", "oauth", action])?).header("accept", "application/json");
        request.basic(&self.client_id, &self.secret).form(form).repeatable(true).send().await
    }
}

/// The service account that an access token names as its subject.
pub fn client_id_of(token: &Secret) -> Option<String> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.expose().split('.').nth(1)?).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    claims["sub"].as_str().filter(|subject| subject.starts_with(CLIENT_ID_PREFIX)).map(String::from)
}
