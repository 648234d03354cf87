//! The connection to Vault, and the login that its leases share.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::sync::OnceCell;

use super::api::{Api, segments};
use super::child::{Children, Share};
use super::config::Config;
use super::confirmation::Queue;
use super::login::Method;
use super::mount::Mount;
use super::own_token::OwnToken;
use super::route::Routes;
use super::token::Token;
use super::unleased::Denials;
use crate::Result;
use crate::host::{Env, Reply, Request};
use crate::lease::{Life, OwnLogins, Service};
use crate::origin::Origin;
use crate::services::{Expiring, LoginCache};
use crate::single_flight::Keyed;

pub struct Vault {
    pub(super) api: Arc<Api>,
    pub(super) env: Env,
    pub(super) queue: Arc<Queue>,
    pub(super) routes: Routes,
    pub(super) children: Children,
    pub(super) denials: Denials,
    method: Method,
    logins: LoginCache<Login>,
    /// A lease dies with the token that made it, so the leases that are kept have a login of their own.
    lasting_login: OnceCell<Login>,
    own_logins: OwnLogins,
}

struct Login {
    token: Arc<Token>,
}

impl Expiring for Login {
    /// Renewal moves the end, so [`Vault::login`] asks the token itself.
    fn expires_at(&self) -> Option<Timestamp> {
        None
    }
}

#[async_trait]
impl Service for Vault {
    const NAME: &str = "vault";
    const TITLE: &str = "Vault";
    const ADDRESS: &[&str] = &["address"];
    const LOGIN: &[&str] = Config::LOGIN;

    type Config = Config;

    async fn connect(config: Config, env: &Env) -> Result<Self> {
        let (server, method) = config.resolve(env)?;
        Ok(Self {
            queue: env.shared::<Keyed<String, Queue>>().of(server.endpoint.to_string()),
            api: Arc::new(Api::new(server, Origin::of(env))?),
            env: env.clone(),
            method,
            logins: LoginCache::default(),
            lasting_login: OnceCell::new(),
            own_logins: OwnLogins::default(),
            routes: Routes::default(),
            children: Children::default(),
            denials: Denials::default(),
        })
    }

    fn address(&self) -> String {
        let namespace = self.api.namespace.as_ref().map(|name| format!(" (namespace {name})"));
        format!("{}{}", self.api.endpoint, namespace.unwrap_or_default())
    }

    fn own_logins(&self) -> Option<&OwnLogins> {
        Some(&self.own_logins)
    }
}

impl Vault {
    /// The shared token, after logging in if there is none or ours has expired.
    pub(super) async fn login(&self) -> Result<Arc<Token>> {
        let mut login = self.logins.get(self.log_in(false)).await?;
        if self.method.makes_token() && Life::fixed(login.token.end().await).has_expired() {
            login = self.logins.replace(&login, self.log_in(false)).await?;
        }
        Ok(login.token.clone())
    }

    /// The token to make a credential with.
    pub(super) async fn login_for(&self, kept: bool) -> Result<Arc<Token>> {
        if !kept || !self.method.makes_token() {
            return self.login().await;
        }
        let log_in = || Box::pin(self.logins.unshared(self.log_in(true)));
        Ok(self.lasting_login.get_or_try_init(log_in).await?.token.clone())
    }

    async fn log_in(&self, is_lasting: bool) -> Result<Login> {
        let token = Arc::new(self.method.log_in(&self.api, &self.env).await?);
        if self.method.makes_token() {
            let listed = self.own_logins.created(self.own(&token), token.end().await);
            token.evict(&self.api).await;
            let life = if is_lasting {
                Life::fixed(token.end().await)
            } else {
                token.shorten(&self.api).await?;
                Life::until(token.end().await)
            };
            let _ = token.registration.set(listed.ready(life));
        }
        Ok(Login { token })
    }

    fn own(&self, token: &Arc<Token>) -> OwnToken {
        OwnToken { api: self.api.clone(), token: token.clone() }
    }

    /// Gives up a share that no lease needs any more. Until now the lease's entry in the ledger has
    /// named the token, so a token that cannot be revoked gets an entry of its own.
    pub(super) async fn release_child(&self, child: Option<&Share>) {
        if let Some(child) = child
            && child.leave(&self.api).await.is_err()
        {
            self.own_logins.register(self.own(child.token()), Life::fixed(child.token().end().await));
        }
    }

    /// Spares the login of a kept credential, which would die with it.
    pub(super) fn keep_login(&self) {
        if let Some(registration) = self.lasting_login.get().and_then(|login| login.token.registration.get()) {
            registration.disown();
        }
    }

    /// The secrets engine behind a path. None if the login has no right there.
    pub async fn mount(&self, path: &str) -> Result<Option<Mount>> {
        Mount::find(&self.api, &*self.login().await?, path).await
    }

    /// Any call, made with the login. Only a POST or a PATCH is not repeated after a fault.
    pub async fn call(&self, method: http::Method, path: &str, json: Option<String>) -> Result<Reply> {
        // A late copy of a write could undo a newer one.
        let may_overlap = method == http::Method::GET;
        let request = self.api.request(method, segments(path))?.may_overlap(may_overlap);
        let request = request.header("content-type", "application/json");
        self.api.send_as(&self.login().await?.secret, json.into_iter().fold(request, Request::body)).await
    }
}
