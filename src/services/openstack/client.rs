//! The connection to Keystone, and the login that application credentials share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use serde_json::Value as Json;
use tokio::sync::OnceCell;

use super::config::Config;
use super::errors::{V3, means_gone};
use super::login::{Login, Method};
use super::settings::Settings;
use super::token_info::{Named, Token};
use super::tokens;
use crate::host::{Env, Http, Reply, clock, sha256_hex};
use crate::lease::{Credential, Life, OwnLogins, Record, Revocation, Service};
use crate::services::{Api, LoginCache};
use crate::single_flight::{Keyed, SingleFlight};
use crate::{Error, Result, Secret};

/// How long a token's look-up is cached. A newer one would prove no more, since a token can be revoked
/// a moment after any look-up.
const LOOK_UP_LIFE: Duration = Duration::from_secs(10);

pub const TOKEN_REMOVAL: &str =
    "To end it sooner, change the user's password, or delete the application credential that it came from.";

pub struct OpenStack {
    pub(super) api: Api,
    pub(super) login: Login,
    pub(super) region: Option<String>,
    pub(super) env: Env,
    /// Set once the expired application credentials have been deleted.
    pub(super) expired_deleted: OnceCell<()>,
    /// By the token's hash.
    look_ups: Keyed<String, SingleFlight<Option<Arc<Token>>>>,
    /// A refused login is not repeated, since clouds lock a user out after a few refusals.
    session: LoginCache<Token>,
    own_logins: OwnLogins,
}

#[async_trait]
impl Service for OpenStack {
    const NAME: &str = "openstack";
    const TITLE: &str = "OpenStack";
    const ADDRESS: &[&str] = Config::ADDRESS;
    const LOGIN: &[&str] = Config::LOGIN;
    const DISPLACES: &[(&[&str], &[&str])] = Config::DISPLACES;

    type Config = Config;

    async fn connect(config: Config, env: &Env) -> Result<Self> {
        let settings = Settings::load(config, env)?;
        let address = settings.address()?;
        Ok(Self {
            api: Api::new::<V3>(Http::new("Keystone", &settings.tls(env)?)?, address),
            login: Login::new(&settings)?,
            region: settings.get("region_name").map(|region| region.text.clone()),
            env: env.clone(),
            expired_deleted: OnceCell::new(),
            look_ups: Keyed::default(),
            session: LoginCache::default(),
            own_logins: OwnLogins::default(),
        })
    }

    fn address(&self) -> String {
        self.api.address.to_string()
    }

    fn own_logins(&self) -> Option<&OwnLogins> {
        Some(&self.own_logins)
    }
}

struct OwnToken(Api, Token);

#[async_trait]
impl Credential for OwnToken {
    fn record(&self) -> Record {
        let description = format!("The provider's own {}", self.1.describe());
        Record { id: self.1.audit_id(), ..Record::of_login("openstack_login", description, TOKEN_REMOVAL) }
    }

    async fn revoke(&self) -> Result<Revocation> {
        tokens::revoke(&self.0, &self.1).await.map(|()| Revocation::Done)
    }
}

impl OpenStack {
    /// A new token, for the caller to revoke.
    pub(super) async fn new_token(&self) -> Result<Token> {
        self.session.unshared(self.log_in()).await
    }

    /// Like [`tokens::look_up`], once for the leases that open together.
    pub(super) async fn recent_look_up(&self, secret: &Secret) -> Result<Option<Arc<Token>>> {
        let is_usable = |token: &Option<Arc<Token>>, came: Instant| {
            came.elapsed() < LOOK_UP_LIFE && token.as_ref().is_none_or(|token| token.expires_at > clock::now())
        };
        let look_up = async { Ok(tokens::look_up(&self.api, secret).await?.map(Arc::new)) };
        self.look_ups.of(sha256_hex(secret.expose())).get_if(is_usable, look_up).await
    }

    async fn log_in(&self) -> Result<Token> {
        // Asked for no scope, Keystone would drop the scope of the token that the provider logs in with.
        let keeps_scope = self.login.method == Method::Token && self.login.scope.is_null();
        let scope = if keeps_scope {
            self.recent_look_up(&self.login.secret).await?.ok_or_else(|| self.dead_token())?.scope()
        } else {
            self.login.scope.clone()
        };
        let token = tokens::create(&self.api, &self.login, &scope).await?;
        let (Some((field, expected)), Some(project)) = (&self.login.expected_project, &token.info.project) else {
            return Ok(token);
        };
        if expected.eq_ignore_ascii_case(if *field == "id" { &project.id } else { &project.name }) {
            return Ok(token);
        }
        self.revoke_at_the_end(&token);
        Err(Error::new("The application credential is for another project")
            .detail(format!(
                "`tenant_{field}` is {expected:?}, but the credential works only in {:?} ({}).",
                project.name, project.id
            ))
            .remedy("Use an application credential of that project, or log in with a password."))
    }

    /// The user's own token if it is for the right project, since clouds ration or forbid exchanges.
    async fn borrow_or_log_in(&self) -> Result<Token> {
        if self.login.method == Method::Token {
            let token = tokens::look_up(&self.api, &self.login.secret).await?.ok_or_else(|| self.dead_token())?;
            let wanted = &self.login.scope;
            let is_wanted = |project: &Named| project.is_meant_by(&wanted["project"]);
            if wanted.is_null() || token.info.project.as_ref().is_some_and(is_wanted) {
                return Ok(token);
            }
        }
        let token = self.log_in().await?;
        self.revoke_at_the_end(&token);
        Ok(token)
    }

    fn revoke_at_the_end(&self, token: &Token) {
        self.own_logins.register(OwnToken(self.api.clone(), token.clone()), Life::fixed(token.expires_at));
    }

    fn dead_token(&self) -> Error {
        Error::new("Keystone refused the login")
            .detail(format!("Sent to {}: {}.", self.api.address, self.login.sent.join(", ")))
            .remedy("The token has expired or was revoked. Get a new one.")
    }

    /// The token that our own calls share, logging in first if there is no valid one.
    pub(super) async fn session(&self) -> Result<Arc<Token>> {
        self.session.get(self.borrow_or_log_in()).await
    }

    /// Makes a call with the shared token, and repeats it with a new token if the shared one was revoked.
    /// A 404 in the result is therefore about the path, and not about the token.
    pub(super) async fn call(&self, method: http::Method, path: &[&str], body: Option<&Json>) -> Result<Reply> {
        let request = self.api.json_request(method, path, body)?;
        let send = async |token: &Token| request.clone().header(tokens::LOGIN, token.secret.expose()).send().await;
        let token = self.session().await?;
        let reply = send(&token).await?;
        if !means_gone(&reply) || tokens::look_up(&self.api, &token.secret).await?.is_some() {
            return Ok(reply);
        }
        send(&*self.session.replace(&token, self.borrow_or_log_in()).await?).await
    }
}
