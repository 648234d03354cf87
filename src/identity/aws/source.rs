//! The logins that a chain can start from, and getting keys from each.

use std::time::Duration;

use aws_config::Region;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::{self, credentials::ImdsCredentialsProvider};
use aws_config::sso::SsoCredentialsProvider;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::process::Command;

use super::config::WebIdentity;
use super::{Aws, Keys, sdk};
use crate::host::{files, process};
use crate::{Error, Result, Secret};

/// A credential process may wait for a fingerprint or a browser.
const PROCESS_LIMIT: Duration = Duration::from_secs(120);

/// What AWS's instructions have users register for a CI system.
const OIDC_AUDIENCE: &str = "sts.amazonaws.com";

pub enum Source {
    Keys(Keys),
    WebIdentity(WebIdentity),
    Sso(Sso),
    Process {
        profile: String,
        command: String,
    },
    /// A session that the AWS CLI holds, and the command that starts it.
    Cli {
        profile: String,
        log_in: &'static str,
    },
    Container,
    Instance,
}

pub struct Sso {
    pub profile: String,
    pub session: Option<String>,
    pub start_url: String,
    pub region: String,
    pub account_id: String,
    pub role_name: String,
}

impl Source {
    pub async fn keys(&self, aws: &Aws) -> Result<Keys> {
        match self {
            Self::Keys(keys) => Ok(keys.clone()),
            Self::WebIdentity(login) => {
                let token = web_identity_token(login, aws).await?;
                aws.sts().await?.assume_role_with_web_identity(login, &token).await
            }
            Self::Sso(login) => login.keys(aws).await,
            Self::Process { profile, command } => {
                let mut shell = process::command("/bin/sh");
                shell.args(["-c", command]);
                let summary = format!("The credential_process of the AWS profile {profile:?} failed");
                printed_keys(shell).await.map_err(|error| error.context(summary))
            }
            Self::Cli { profile, log_in } => printed_keys(export(profile, aws)).await.map_err(|error| {
                error
                    .context(format!("The AWS CLI has no session for the profile {profile:?}"))
                    .remedy(format!("To start one, run: {log_in} --profile {profile:?}"))
            }),
            Self::Container => {
                let provider = EcsCredentialsProvider::builder().configure(&aws.sdk).build();
                provider.provide_credentials().await.map(Keys::from).map_err(|error| {
                    sdk::explain("Could not get the container's AWS role", &error)
                        .remedy("Check the AWS_CONTAINER_ variables, and that the task or pod has a role.")
                })
            }
            Self::Instance => {
                let provider = ImdsCredentialsProvider::builder().configure(&aws.sdk).imds_client(imds(aws)?).build();
                provider.provide_credentials().await.map(Keys::from).map_err(|error| no_instance_role(&error))
            }
        }
    }
}

async fn web_identity_token(login: &WebIdentity, aws: &Aws) -> Result<Secret> {
    let env = &aws.settings.env;
    match (&login.web_identity_token, &login.web_identity_token_file) {
        (Some(token), _) => Ok(token.clone()),
        // Every JWT starts so. The error about a missing file would print it.
        (_, Some(path)) if path.starts_with("eyJ") => Err(Error::new("A web identity token is given as a path")
            .remedy("Set `web_identity_token_file` or AWS_WEB_IDENTITY_TOKEN_FILE to the path of its file.")),
        (_, Some(path)) => files::read_secret("the web identity token", &env.path(path)),
        _ => login.oidc.clone().unwrap_or_default().token(env, Some(OIDC_AUDIENCE)).await,
    }
}

impl Sso {
    async fn keys(&self, aws: &Aws) -> Result<Keys> {
        let mut provider = SsoCredentialsProvider::builder()
            .configure(&aws.sdk)
            .start_url(&self.start_url)
            .region(Region::new(self.region.clone()))
            .account_id(&self.account_id)
            .role_name(&self.role_name);
        provider.set_session_name(self.session.clone());
        provider.build().provide_credentials().await.map(Keys::from).map_err(|error| {
            let log_in = format!("To log in, run: aws sso login --profile {:?}", self.profile);
            if matches!(error, CredentialsError::SourceExpired(_) | CredentialsError::NonRecoverable(_)) {
                return sdk::explain("The AWS SSO login has expired or is missing", &error).remedy(log_in);
            }
            sdk::explain("Could not get AWS credentials through SSO", &error)
                .remedy(format!("Check that you have the role {} in account {}.", self.role_name, self.account_id))
                .remedy(log_in)
        })
    }
}

fn export(profile: &str, aws: &Aws) -> Command {
    let mut cli = process::command("aws");
    cli.args(["configure", "export-credentials", "--format=process", &format!("--profile={profile}")]);
    cli.envs(aws.settings.config_files.last().map(|path| ("AWS_CONFIG_FILE", path)));
    cli.envs(aws.settings.credentials_files.last().map(|path| ("AWS_SHARED_CREDENTIALS_FILE", path)));
    cli
}

/// The SDK's runner has no time limit, and hands the CLI's stdin to the program.
async fn printed_keys(command: Command) -> Result<Keys> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Printed {
        version: u8,
        access_key_id: String,
        secret_access_key: String,
        session_token: Option<String>,
        expiration: Option<Timestamp>,
    }
    let output = process::run(command, None, PROCESS_LIMIT).await?;
    let printed = serde_json::from_slice::<Printed>(&output).ok().filter(|printed| printed.version == 1);
    let keys = printed.ok_or_else(|| {
        Error::new("It printed something other than credentials").remedy(
            r#"It must print only JSON, with "Version": 1, "AccessKeyId" and "SecretAccessKey". An "Expiration" must be in RFC 3339 form."#,
        )
    })?;
    Ok(Keys::new(&keys.access_key_id, &keys.secret_access_key, keys.session_token.as_deref(), keys.expiration))
}

pub async fn instance_region(aws: &Aws) -> Result<String> {
    let region = imds(aws)?.get("/latest/meta-data/placement/region").await;
    super::endpoint::region(region.map_err(|error| no_instance_role(&error))?.as_ref())
}

fn imds(aws: &Aws) -> Result<imds::Client> {
    let settings = &aws.settings;
    if settings.env.flag(&["AWS_EC2_METADATA_DISABLED"])? == Some(true) {
        return Err(no_login(Error::new("AWS_EC2_METADATA_DISABLED rules out an instance's role")));
    }
    let invalid = |name| Error::new("Invalid AWS setting").detail(format!("`{name}` has a value that it cannot take."));
    let number = |name| settings.get(name).map(str::parse::<u16>).transpose().map_err(|_| invalid(name));
    // Off EC2 nothing answers, so the wait is short. A second attempt covers a throttled call.
    let timeout = Duration::from_secs(number("metadata_service_timeout")?.unwrap_or(1).into());
    let attempts = number("metadata_service_num_attempts")?.unwrap_or(2).max(1);
    let client = imds::Client::builder().configure(&aws.sdk).max_attempts(attempts.into());
    let mut client = client.connect_timeout(timeout).read_timeout(timeout);
    if let Some(mode) = settings.get("ec2_metadata_service_endpoint_mode") {
        client = client.endpoint_mode(mode.parse().map_err(|_| invalid("ec2_metadata_service_endpoint_mode"))?);
    }
    if let Some(address) = settings.get("ec2_metadata_service_endpoint") {
        client = client.endpoint(address).map_err(|_| invalid("ec2_metadata_service_endpoint"))?;
    }
    Ok(client.build())
}

fn no_instance_role(error: &(dyn std::error::Error + 'static)) -> Error {
    no_login(Error::new("The instance metadata service gave no role").detail(sdk::explain("It failed", error).cause()))
        .remedy("On EC2, give the instance a role. A container there needs a metadata hop limit of 2.")
}

fn no_login(error: Error) -> Error {
    error.context("No AWS login").remedy(
        "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or give a login in an `aws` block. A block with its own `endpoints` does not inherit the provider's login.",
    )
}
