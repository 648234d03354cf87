//! A role in IAM Identity Center, through the login that `aws sso login` left.
//!
//! The SDK keeps the cached token. Its provider of credentials is not used, since that sends the
//! token to `AWS_ENDPOINT_URL` even when the user has said to ignore the variable.

use std::time::SystemTime;

use aws_config::sso::SsoTokenProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::provider::token::ProvideToken;
use aws_types::sdk_config::{RetryConfig, SharedTimeSource};
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::Mutex;

use super::{Aws, Keys, sdk};
use crate::{Error, Result, Secret};

/// Profiles share a login, and a refresh rewrites its file in place and replaces its refresh token.
static TOKEN_CACHE: Mutex<()> = Mutex::const_new(());

const NO_LOGIN: &str = "The AWS SSO login has expired or is missing";

pub struct Sso {
    pub profile: String,
    pub session: Option<String>,
    pub start_url: String,
    pub region: String,
    pub account_id: String,
    pub role_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Granted {
    role_credentials: Session,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Session {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    /// In milliseconds.
    expiration: i64,
}

impl Sso {
    pub async fn keys(&self, aws: &Aws) -> Result<Keys> {
        let url = aws.endpoints.sso(&self.region).await?.join(["federation", "credentials"])?;
        let request = aws.http.get(url).query("account_id", &self.account_id).query("role_name", &self.role_name);
        let reply = request.header("x-amz-sso_bearer_token", self.token(aws).await?.expose()).send().await?;
        if reply.status == StatusCode::UNAUTHORIZED {
            return Err(self.log_in(reply.error(NO_LOGIN)));
        }
        let reply = reply.success("Could not get AWS credentials through SSO").map_err(|error| {
            error.remedy(format!("Check that you have the role {} in account {}.", self.role_name, self.account_id))
        })?;
        let session = reply.json::<Granted>()?.role_credentials;
        let expires_at = Timestamp::from_millisecond(session.expiration).ok();
        Ok(Keys::new(&session.access_key_id, &session.secret_access_key, Some(&session.session_token), expires_at))
    }

    /// The cached token, refreshed if that is due.
    async fn token(&self, aws: &Aws) -> Result<Secret> {
        let config = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(sdk::client(&aws.http))
            .retry_config(RetryConfig::standard())
            .time_source(SharedTimeSource::default())
            .endpoint_url(aws.endpoints.sso_oidc(&self.region).await?.to_string())
            .build();
        let provider = SsoTokenProvider::builder()
            .configure(&config)
            .region(Region::new(self.region.clone()))
            .start_url(&self.start_url)
            // A legacy profile has no session, and its token is filed under the start URL.
            .session_name(self.session.as_ref().unwrap_or(&self.start_url))
            .build()
            .await;
        let _alone = TOKEN_CACHE.lock().await;
        let token = provider.provide_token().await.map_err(|error| self.log_in(sdk::explain(NO_LOGIN, &error)))?;
        if token.expiration().is_some_and(|end| end <= SystemTime::now()) {
            return Err(self.log_in(Error::new(NO_LOGIN).detail("Its token could not be refreshed.")));
        }
        Ok(Secret::new(token.token()))
    }

    fn log_in(&self, error: Error) -> Error {
        error.remedy(format!("To log in, run: aws sso login --profile {:?}", self.profile))
    }
}
