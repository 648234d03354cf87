//! Tokens for whoever is logged in to the Azure CLI.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use crate::host::{Env, process};
use crate::identity::jwt;
use crate::identity::oauth2::Token;
use crate::{Error, Result, Secret};

/// It takes seconds just to start on a busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(60);

pub struct AzureCli {
    /// `--tenant` or `--subscription`. The CLI refuses both together.
    account: Option<String>,
}

#[derive(Deserialize)]
struct Printed {
    #[serde(rename = "accessToken")]
    token: Secret,
    /// Since version 2.54. The older `expiresOn` is a local time with no zone.
    expires_on: Option<i64>,
}

impl AzureCli {
    pub fn new(tenant: Option<&str>, env: &Env) -> Result<Self> {
        // Cloud Shell's login refuses `--tenant`.
        let is_cloud_shell = env.var("AZUREPS_HOST_ENVIRONMENT").is_some_and(|host| host.starts_with("cloud-shell"));
        let default_tenant = env.first(&["ARM_TENANT_ID", "AZURE_TENANT_ID"]).filter(|_| !is_cloud_shell);
        let account = (tenant.map(|tenant| ("tenant", tenant)))
            .or(env.var("ARM_SUBSCRIPTION_ID").map(|id| ("subscription", id)))
            .or(default_tenant.map(|(_, tenant)| ("tenant", tenant)));
        Ok(Self { account: account.map(|(name, value)| option(name, value)).transpose()? })
    }

    pub async fn token(&self, scope: &str) -> Result<Token> {
        let mut command = process::command("az");
        command.args(["account", "get-access-token", "--output=json", &option("scope", scope)?]).args(&self.account);
        let output = process::run(command, None, TIME_LIMIT).await.map_err(|error| {
            error
                .context("Could not get a token from the Azure CLI")
                .remedy("Run `az login`, or give another login in an `azure` block or with the ARM_ variables.")
        })?;
        let printed: Printed = serde_json::from_slice(&output).map_err(|_| unexpected("JSON with an `accessToken`"))?;
        let stated = printed.expires_on.and_then(|time| Timestamp::from_second(time).ok());
        let expires_at = stated.or_else(|| jwt::expiry(&printed.token)).ok_or_else(|| unexpected("`expires_on`"))?;
        Ok(Token { secret: printed.token, expires_at: Some(expires_at) })
    }
}

fn option(name: &str, value: &str) -> Result<String> {
    // The CLI would put the contents of the file `@path` in its place.
    if value.contains('@') {
        return Err(Error::new(format!("Invalid Azure {name}")).remedy("Remove the `@` from it."));
    }
    Ok(format!("--{name}={}", value.trim()))
}

fn unexpected(what: &str) -> Error {
    Error::new("Unexpected output from the Azure CLI")
        .detail(format!("`az account get-access-token` did not print {what}."))
        .remedy("Use version 2.54 or later.")
}
