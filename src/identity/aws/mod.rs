//! An AWS identity, found as the AWS CLI finds it and kept fresh.
//!
//! The SDK does the talking, over our HTTP client. The choice of a login is made here, because the
//! SDK's chain has another order than the CLI's and moves on when a named profile is missing.

mod chain;
mod config;
mod endpoint;
mod keys;
mod profiles;
mod sdk;
mod settings;
mod sign;
mod source;
mod sts;

use std::time::Duration;

use aws_config::provider_config::ProviderConfig;
use futures_util::FutureExt;
use tokio::sync::OnceCell;

pub use config::Config;
pub use endpoint::Endpoints;
pub use keys::Keys;
pub use sign::{SIGNATURE_LIFE, Signer};

use crate::host::{Env, Http};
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
    settings: Settings,
    chain: Chain,
    sdk: ProviderConfig,
    region: OnceCell<Option<String>>,
    /// The keys of the chain's source, where roles follow it.
    login: Cache,
    /// The keys at the chain's end.
    session: Cache,
}

impl Aws {
    /// Reads the environment and the shared files, and sends nothing.
    pub fn new(config: Config, env: &Env) -> Result<Self> {
        let settings = Settings::load(&config, env)?;
        let http = Http::new("AWS", &settings.tls(&config)?)?;
        let endpoints = Endpoints::new(&config, &settings)?;
        let sdk = ProviderConfig::without_region()
            .with_http_client(sdk::client(&http))
            .with_use_fips(Some(endpoints.fips))
            .with_use_dual_stack(Some(endpoints.dual_stack));
        let region = OnceCell::new_with(settings.region(&config)?.map(Some));
        let chain = Chain::choose(config, &settings)?;
        Ok(Self { http, endpoints, settings, chain, sdk, region, login: Cache::default(), session: Cache::default() })
    }

    /// The identity's keys, renewed first if they have less than `wanted` left.
    pub async fn keys(&self, wanted: Duration) -> Result<Keys> {
        let Chain { source, roles } = &self.chain;
        let renewed = async {
            if roles.is_empty() {
                return source.keys(self).await;
            }
            let mut keys = self.login.get(ONE_CALL, source.keys(self).boxed()).await?;
            let sts = self.sts().await?;
            for role in roles {
                keys = sts.assume_role(role, &keys).await?;
            }
            Ok(keys)
        };
        // The SDK's futures nest too deeply for the compiler to lay out inside a caller's.
        self.session.get(wanted, renewed.boxed()).await
    }

    /// The region that is set, or else that of the instance whose role is the login.
    pub async fn region(&self) -> Result<Option<&str>> {
        let find = async || match self.chain.source {
            Source::Instance => source::instance_region(self).await.map(Some),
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
