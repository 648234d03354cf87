//! `lease_azure_rotating_secret`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde_json::json;

use super::{LISTING_LAG, shows_change, wait_until_unlisted};
use crate::host::clock::time_of_day;
use crate::host::readiness::{Attempt, Readiness, Ready};
use crate::lease::Connector;
use crate::resource::Services;
use crate::rotation::flag::Flag;
use crate::rotation::name::Name;
use crate::rotation::receipt::Receipt;
use crate::rotation::source::{Fields, Hint, Listed, Listing, Profile, Query, Source, SourceKind};
use crate::rotation::state::{CredentialId, Record};
use crate::schema::{Block, Value, decode};
use crate::services::azure::{Application, Azure, Password, no_application};
use crate::{Error, Result, Secret};

/// The limit of an application that personal Microsoft accounts can sign in to.
const SECRETS_WITH_PERSONAL_ACCOUNTS: usize = 2;
/// Entra's clock sets the start and ours the end, which must not bring the rotation forward.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(10);
/// A change reaches Entra's replicas one by one, usually within 20 seconds.
const PROPAGATION: Readiness =
    Readiness { successes: 5, interval: Duration::from_millis(500), limit: Duration::from_secs(300) };

const PROFILE: Profile = Profile {
    name: "azure_rotating_secret",
    service: "Entra ID",
    noun: "secret",
    still_active: "An Entra application's secret is still active",
    id_attribute: "key_id",
    fields: Fields { login: Some("client_id"), login_changes: false, secret: "client_secret" },
    longest_life: Some(SignedDuration::from_hours(3650 * 24)),
    has_capacity: true,
    listing_lag: LISTING_LAG,
};

/// An Entra application's client secret for running systems, which is replaced on a schedule and never
/// enters the state. Each new secret is written to the destinations once it works, and the old one
/// keeps working for `overlap`.
///
/// The credential has the fields `client_id` and `client_secret`. It has an end date, in case no apply
/// runs. The import id is `APPLICATION_ID:KEY_ID`, or that of an `azuread_application_password`.
/// [Rotation](../guides/rotating-tokens.md) lists the rights that it needs.
#[derive(JsonSchema)]
pub struct AzureSecret;

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only a schema")]
struct Args {
    /// The application's object id or client id, or the `id` of an `azuread_application`.
    application_id: String,
    /// The prefix of each secret's display name. The provider adds a suffix that identifies this
    /// resource.
    // Graph states no limit for a secret's name, and cuts a certificate's to 90 characters. The ending has 32.
    #[schemars(length(max = 58))]
    name: String,
}

#[derive(JsonSchema)]
#[expect(dead_code, reason = "only a schema")]
struct Id {
    /// The current secret's id in Entra ID.
    key_id: String,
}

#[async_trait]
impl SourceKind for AzureSecret {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn service(&self) -> Connector {
        Connector::of::<Azure>()
    }

    fn block(&self) -> Block {
        Block::of::<Self>().with_arguments(Block::of::<Args>())
    }

    fn id_block(&self) -> Block {
        Block::of::<Id>()
    }

    async fn connect(&self, services: &Services, config: &Value) -> Result<Box<dyn Source>> {
        Ok(Box::new(Secrets {
            azure: services.connect().await?,
            application_id: decode(config.get("application_id"))?,
        }))
    }

    async fn import(&self, services: &Services, id: &str) -> Result<(Listed, Value)> {
        let (application_id, key_id) = id.rsplit_once(':').or(id.split_once("/password/")).ok_or_else(|| {
            Error::new("Invalid import id")
                .remedy("Give the application's id and the secret's: `APPLICATION_ID:KEY_ID`.")
        })?;
        let application = find(&*services.connect().await?, application_id).await?;
        let passwords = &application.password_credentials;
        let password = passwords.iter().find(|it| it.key_id.eq_ignore_ascii_case(key_id)).ok_or_else(|| {
            Error::new(format!("The application has no secret {key_id}")).remedy("Give the secret's id, not its value.")
        })?;
        let config = json!({ "application_id": application_id, "name": password.display_name });
        Ok((listed(&application, password), config.into()))
    }
}

/// An owner is an application's object id.
struct Secrets {
    azure: Arc<Azure>,
    application_id: String,
}

#[async_trait]
impl Source for Secrets {
    async fn owner(&self) -> Result<String> {
        Ok(find(&self.azure, &self.application_id).await?.id)
    }

    async fn list(&self, owner: &str, _: Query<'_>) -> Result<Option<Listing>> {
        Ok(self.azure.application(owner).await?.map(|application| {
            let tags = application.tags.iter().filter_map(|tag| tag.split_once('='));
            let tags = tags.map(|(key, value)| (key.into(), value.into())).collect();
            let is_personal = application.sign_in_audience.as_ref().is_some_and(|it| it.contains("Personal"));
            Listing {
                credentials: application.password_credentials.iter().map(|it| listed(&application, it)).collect(),
                receipts: Receipt::from_tags(&tags),
                flags: Flag::from_tags(owner, &tags),
                capacity: is_personal.then_some(SECRETS_WITH_PERSONAL_ACCOUNTS),
                doubt: None,
            }
        }))
    }

    async fn create(&self, owner: &str, name: &str, needed_until: Option<Timestamp>) -> Result<(Listed, Secret)> {
        let application = self.azure.application(owner).await?.ok_or_else(|| no_application(owner))?;
        let end = needed_until.expect("the profile has a longest life") + CLOCK_SKEW;
        let password = self.azure.add_password(owner, name, end).await?;
        let secret =
            password.secret_text.clone().ok_or_else(|| Error::new("Graph did not return the secret").uncertain())?;
        Ok((listed(&application, &password), secret))
    }

    /// The secret has to be listed too, or the next plan would take it for revoked.
    async fn check(&self, credential: &Listed, secret: &Secret) -> Result<Option<Error>> {
        let client_id = credential.login.as_deref().unwrap_or_default();
        let (listing, login) = tokio::try_join!(
            PROPAGATION.wait(|| self.is_listed(&credential.record, true)),
            PROPAGATION.wait(|| self.azure.try_secret(client_id, secret)),
        )?;
        match (listing, login) {
            (_, Ready::Confirmed) => Ok(None),
            (Ready::Confirmed, Ready::Unchecked(cause)) if !cause.is_transient() => Ok(Some(
                cause
                    .context("The new secret could not be tried")
                    .detail("Graph lists it, so it is written to the destinations."),
            )),
            (_, Ready::Unchecked(cause)) => Err(cause),
        }
    }

    async fn revoke(&self, credential: &Record, _: Option<&Secret>) -> Result<()> {
        let (owner, id) = (&credential.owner, credential.id.to_string());
        self.azure.remove_password(owner, &id).await?;
        wait_until_unlisted(|| self.is_listed(credential, false), || self.azure.remove_password(owner, &id)).await?;
        // The secret is gone, so the rest only keeps the application tidy.
        let is_spent = |tag: &String| Receipt::subject_of_tag(tag) == Some(&id);
        if let Ok(Some(application)) = self.azure.application(owner).await
            && application.tags.iter().any(is_spent)
        {
            let _ = self.azure.edit_tags(owner, |tags| tags.retain(|tag| !is_spent(tag))).await;
        }
        Ok(())
    }

    async fn file(&self, receipt: &Receipt, anchor: &Record, _: &Name) -> Result<()> {
        let parts = receipt.to_tags(anchor).into_iter().map(joined);
        self.azure.edit_tags(&anchor.owner, |tags| tags.extend(parts)).await
    }

    async fn set_flag(&self, flag: Flag, _: &str, _: Option<Timestamp>) -> Result<Flag> {
        self.azure.edit_tags(&flag.owner, |tags| tags.push(joined(flag.to_tag()))).await.map(|()| flag)
    }

    async fn clear_flag(&self, flag: &Flag) -> Result<()> {
        self.azure.edit_tags(&flag.owner, |tags| tags.retain(|tag| *tag != joined(flag.to_tag()))).await
    }

    fn describe(&self, credential: &Record) -> String {
        format!("Secret {} of the application {}", credential.id, credential.owner)
    }

    fn removal(&self, credential: &Record) -> String {
        format!("To remove it, run: az ad app credential delete --id {} --key-id {}", credential.owner, credential.id)
    }

    fn not_found(&self, owner: &str) -> Error {
        no_application(owner)
    }
}

impl Secrets {
    async fn is_listed(&self, credential: &Record, expected: bool) -> Attempt {
        let has_it = |it: Application| it.password_credentials.iter().any(|it| it.key_id == credential.id.to_string());
        shows_change(self.azure.application(&credential.owner).await.map(|it| it.is_some_and(has_it) == expected))
    }
}

/// An application's tag is one text.
fn joined((key, value): (String, String)) -> String {
    format!("{key}={value}")
}

async fn find(azure: &Azure, given: &str) -> Result<Application> {
    let id = given.trim().trim_start_matches("/applications/");
    match azure.application(id).await? {
        Some(application) => Ok(application),
        None => azure.application_of_client(id).await?.ok_or_else(|| no_application(id)),
    }
}

fn listed(application: &Application, password: &Password) -> Listed {
    let (id, start) = (CredentialId::Text(password.key_id.clone()), password.start_date_time.unwrap_or_default());
    let record = Record::new(id, &application.id, start, password.end_date_time);
    Listed {
        is_active: !record.has_expired(time_of_day()),
        login: Some(application.app_id.clone()),
        hint: password.hint.clone().filter(|hint| !hint.is_empty()).map(Hint::SecretPrefix),
        ..Listed::new(record, password.display_name.clone().unwrap_or_default())
    }
}
