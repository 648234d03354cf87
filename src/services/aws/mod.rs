//! Amazon Web Services. The login is in `identity`, since Vault uses it too.

mod credentials;
mod eks_token;
mod rds_token;

use async_trait::async_trait;

pub use credentials::AwsCredentials;
pub use eks_token::EksToken;
pub use rds_token::RdsToken;

use crate::Result;
use crate::host::Env;
use crate::identity::aws::{Aws, Config};
use crate::lease::Service;

#[async_trait]
impl Service for Aws {
    const NAME: &str = "aws";
    const TITLE: &str = "AWS";
    const ADDRESS: &[&str] = &["endpoints"];
    const LOGIN: &[&str] = Config::LOGIN;
    const DISPLACES: &[(&[&str], &[&str])] = &[(Config::LOGIN, &["assume_role"])];

    type Config = Config;

    async fn connect(config: Config, env: &Env) -> Result<Self> {
        Self::new(config, env)
    }

    fn address(&self) -> String {
        self.known_region().unwrap_or("global").into()
    }
}
