//! An AWS identity, found as the AWS CLI finds it and kept fresh.
//!
//! The SDK does most of the talking, over our HTTP client. The choice of a login is made here,
//! because its chain has another order than the CLI's and moves on when a named profile is missing.

mod chain;
mod config;
mod endpoint;
mod instance;
mod keys;
mod profiles;
mod sdk;
mod settings;
mod sign;
mod source;
mod sso;
mod sts;

use std::path::PathBuf;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::OnceCell;

pub use config::Config;
pub use endpoint::Endpoints;
pub use keys::Keys;
pub use sign::{SIGNATURE_LIFE, Signer};

use crate::host::{Env, Http, Tls, files};
use crate::{Error, Result};
use chain::Chain;
use keys::Cache;
use settings::Settings;
use source::Source;
use sts::Sts;

/// What a request is signed for when no region is set, as for the global STS endpoint.
pub const GLOBAL_REGION: &str = "us-east-1";

/// Enough life for keys that sign one call.
pub const ONE_CALL: Duration = Duration::from_secs(60);

pub struct Aws {
    pub http: Http,
    pub endpoints: Endpoints,
    pub ca_bundle: Option<PathBuf>,
    settings: Settings,
    chain: Chain,
    region: OnceCell<Option<String>>,
    /// The keys of the chain's source.
    login: Cache,
    /// The keys of its last role.
    session: Cache,
}

impl Aws {
    /// Reads the environment and the shared files, and sends nothing.
    pub fn new(config: Config, env: &Env) -> Result<Self> {
        let settings = Settings::load(&config, env)?;
        let ca_bundle = settings.ca_bundle(&config);
        let ca = ca_bundle.as_ref().map(|path| files::read_text("the AWS CA bundle", path)).transpose()?;
        let http = Http::new("AWS", &Tls { ca, ..Tls::default() })?;
        let endpoints = Endpoints::new(&config, &settings)?;
        let region = OnceCell::new_with(settings.region(&config)?.map(Some));
        let chain = Chain::choose(config, &settings)?;
        Ok(Self {
            http,
            endpoints,
            ca_bundle,
            settings,
            chain,
            region,
            login: Cache::default(),
            session: Cache::default(),
        })
    }

    /// The identity's keys, renewed first if they have less than `wanted` left.
    pub async fn keys(&self, wanted: Duration) -> Result<Keys> {
        let roles = &self.chain.roles;
        if roles.is_empty() {
            return self.login_keys(wanted).await;
        }
        let renewed = async {
            let mut keys = self.login_keys(ONE_CALL).await?;
            let sts = self.sts().await?;
            for role in roles {
                keys = sts.assume_role(role, &keys).await?;
            }
            Ok(keys)
        };
        // The SDK's futures nest too deeply for the compiler to lay out inside a caller's.
        self.session.get(wanted, renewed.boxed()).await
    }

    async fn login_keys(&self, wanted: Duration) -> Result<Keys> {
        let fetched = self.chain.source.keys(self).boxed();
        match self.chain.source {
            // The file does not say when its keys end, so the cache would keep them for ever.
            Source::CredentialsFile { .. } => fetched.await,
            _ => self.login.get(wanted, fetched).await,
        }
    }

    /// The region that is set, or else that of the instance whose role is the login.
    pub async fn region(&self) -> Result<Option<&str>> {
        let find = async || match self.chain.source {
            Source::Instance => instance::region(self).await,
            _ => Ok(None),
        };
        Ok(self.region.get_or_try_init(find).await?.as_deref())
    }

    /// For what cannot be done without one.
    pub async fn required_region(&self) -> Result<&str> {
        self.region().await?.ok_or_else(|| {
            Error::new("No AWS region").remedy("Set `region` in an `aws` block, AWS_REGION, or the profile's `region`.")
        })
    }

    /// The region, if it is set or has been looked up.
    pub fn known_region(&self) -> Option<&str> {
        self.region.get()?.as_deref()
    }

    async fn sts(&self) -> Result<Sts> {
        let region = self.region().await?.unwrap_or(GLOBAL_REGION);
        Ok(Sts::new(&self.http, &self.endpoints.sts(region).await?, region))
    }
}
