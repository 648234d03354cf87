use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use http::{Method, StatusCode};
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::api::{explain, means_gone};
use super::client::OpenStack;
use super::conflicts;
use crate::lease::{self, Closing, Issued, Kind, Life, Renewal, Terms};
use crate::schema::{Duration, rfc3339};
use crate::{Error, Result, Revealed, Secret};

/// It cannot be extended, so it has to cover a long apply.
const DEFAULT_TTL: SignedDuration = SignedDuration::from_hours(12);
/// The description by which any later run knows an expired one as ours. It must never change.
const MARKER: &str = "Made by terraform-provider-lease for one run";
const KEPT_MARKER: &str = "Made by terraform-provider-lease and kept";
/// Few enough not to swamp a small Keystone.
const DELETES_AT_ONCE: usize = 8;

/// An application credential for the login's user and project, for runs that are longer than a
/// token's life: the `openstack` provider logs in with it as often as it needs to.
///
/// The login must be scoped to a project, and be a password, a token or an unrestricted
/// application credential. Expired credentials count against the user's limit, so those that
/// earlier runs left, on any machine, are deleted first.
#[derive(JsonSchema)]
pub struct OpenStackApplicationCredential;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    /// Names of its roles, out of those that the user has in the project. By default, all of them.
    #[schemars(length(min = 1))]
    roles: Option<Vec<String>>,
    /// A call that it may make. With no such block, it may make any that its roles allow.
    #[serde(default)]
    access_rules: Vec<AccessRule>,
    /// How long it works if it is not deleted. It cannot be extended. Defaults to `12h`.
    ttl: Option<Duration>,
    /// Let it create trusts and other application credentials, as Heat and Magnum need. Those are
    /// not deleted with it.
    #[serde(default)]
    unrestricted: bool,
}

#[derive(Deserialize, JsonSchema, Serialize)]
struct AccessRule {
    /// The service's type in the catalog, such as `compute`.
    service: String,
    /// The HTTP method.
    method: Verb,
    /// The path, such as `/v2.1/servers/*`. `*` stands for one segment, and `**` for any number.
    path: String,
}

#[derive(Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "UPPERCASE")]
enum Verb {
    Get,
    Head,
    Post,
    Put,
    Patch,
    Delete,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// Its id, for `application_credential_id`.
    id: String,
    /// Its secret, for `application_credential_secret`.
    secret: Revealed,
    /// Its name: `lease-` and random digits.
    name: String,
    /// Address of Keystone, ending in `/v3`.
    auth_url: String,
    /// The region that the block, `clouds.yaml` or the environment names, if any.
    region: Option<String>,
    /// Id of its project.
    project_id: String,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Handle {
    user_id: String,
    name: String,
    /// None until Keystone has answered.
    id: Option<String>,
}

impl lease::Handle for Handle {
    const OUTLASTS_EXPIRY: bool = true;

    fn describe(&self) -> String {
        let id = self.id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default();
        format!("OpenStack application credential {}{id}", self.name)
    }

    fn removal(&self) -> String {
        format!("To remove it, run as user {}: openstack application credential delete {}", self.user_id, self.name)
    }
}

#[async_trait]
impl Kind for OpenStackApplicationCredential {
    const NAME: &str = "openstack_application_credential";
    const RENEWAL: Renewal = Renewal::None;
    const CLOSING: Closing = Closing::Revokes(
        "Closing deletes it, which ends its tokens at once. If the login's own token has expired by then, the provider logs in again. A token or a TOTP code does not allow that, so the credential is reported and the next run deletes it.",
    );

    type Service = OpenStack;
    type Args = Args;
    type Output = Output;
    type Handle = Handle;

    fn check(args: &Args) -> Result<()> {
        match args.access_rules.iter().position(|rule| !rule.path.starts_with('/')) {
            Some(index) => Err(Error::new("Invalid argument")
                .detail("`path` must start with a slash.")
                .at("path")
                .at_index(index)
                .at("access_rules")),
            None => Ok(()),
        }
    }

    async fn issue(openstack: &OpenStack, args: &Args, terms: &Terms<Self>) -> Result<Issued<Self>> {
        let login = openstack.session().await?;
        // Keystone would make one that can never be used.
        let project = login.facts.project.as_ref().ok_or_else(|| {
            Error::new("An application credential needs a project")
                .detail(format!("The login gave an {}.", login.describe()))
                .remedy("Set `tenant_name` or `tenant_id` in the `openstack` block.")
        })?;
        if login.is_restricted() {
            return Err(Error::new("A restricted application credential cannot make another").remedy(
                "Log in with a password or an unrestricted application credential, or use `lease_openstack_token`.",
            ));
        }
        let user_id = &login.facts.user.id;
        let tidy = async || delete_expired(openstack, user_id).await.unwrap_or_else(|error| terms.warn(error));
        openstack.tidied.get_or_init(tidy).await;

        let end = Timestamp::now() + args.ttl.map_or(DEFAULT_TTL, |ttl| ttl.0);
        // Keystone takes whole seconds, so round up.
        let servers_end = end + login.clock_skew() + SignedDuration::from_secs(1);
        let mut request = json!({
            "name": terms.unique_name(),
            "description": if terms.is_kept() { KEPT_MARKER } else { MARKER },
            "expires_at": rfc3339(servers_end),
            "roles": args.roles.iter().flatten().map(|name| json!({ "name": name })).collect::<Vec<_>>(),
            "unrestricted": args.unrestricted,
        });
        if !args.access_rules.is_empty() {
            request["access_rules"] = json!(args.access_rules);
        }
        let mut handle = Handle { user_id: user_id.clone(), name: terms.unique_name().into(), id: None };
        terms.intend(&handle, Some(end));
        let body = json!({ "application_credential": request });
        let reply = openstack.call(Method::POST, &collection(user_id), Some(&body)).await?;
        if !reply.is_success() {
            let error = explain(&reply, "Keystone did not make the application credential");
            return Err(match reply.status.as_u16() {
                400 | 404 if args.roles.is_some() => error.remedy("`roles` can name only roles that the user has in the project."),
                403 => error.remedy("If the user's limit is reached, delete some of those that `openstack application credential list` shows."),
                _ => error,
            });
        }
        let Created { id, secret } = reply.json::<CreatedBody>()?.application_credential;
        handle.id = Some(id.clone());
        conflicts::with_application_credential(&openstack.env).for_each(|warning| terms.warn(warning));
        let output = Output {
            id,
            secret: secret.reveal(),
            name: handle.name.clone(),
            auth_url: openstack.api.address.to_string(),
            region: openstack.region.clone(),
            project_id: project.id.clone(),
        };
        Ok(Issued { output, handle, life: Life::fixed(end), bearer: None })
    }

    async fn revoke(openstack: &OpenStack, handle: &Handle) -> Result<()> {
        let id = match &handle.id {
            Some(id) => Some(id.clone()),
            None => list(openstack, &handle.user_id)
                .await?
                .into_iter()
                .find(|found| found.name == handle.name)
                .map(|found| found.id),
        };
        if let Some(id) = id { delete(openstack, &handle.user_id, &id).await } else { Ok(()) }
    }
}

#[derive(Deserialize)]
struct CreatedBody {
    application_credential: Created,
}

#[derive(Deserialize)]
struct Created {
    id: String,
    secret: Secret,
}

#[derive(Deserialize)]
struct Listed {
    id: String,
    name: String,
    description: Option<String>,
    /// In UTC, but with no zone.
    expires_at: Option<String>,
    /// By Keystone's clock.
    #[serde(skip)]
    has_expired: bool,
}

fn collection(user_id: &str) -> [&str; 3] {
    ["users", user_id, "application_credentials"]
}

/// Keystone does not page this list.
async fn list(openstack: &OpenStack, user_id: &str) -> Result<Vec<Listed>> {
    #[derive(Deserialize)]
    struct Body {
        application_credentials: Vec<Listed>,
    }
    let reply = openstack.call(Method::GET, &collection(user_id), None).await?;
    if !reply.is_success() {
        return Err(explain(&reply, "Keystone did not list the application credentials"));
    }
    let (mut all, now) = (reply.json::<Body>()?.application_credentials, reply.date().unwrap_or_else(Timestamp::now));
    for found in &mut all {
        let end = found.expires_at.as_ref().and_then(|end| format!("{}Z", end.trim_end_matches('Z')).parse().ok());
        found.has_expired = end.is_some_and(|end: Timestamp| end <= now);
    }
    Ok(all)
}

async fn delete(openstack: &OpenStack, user_id: &str, id: &str) -> Result<()> {
    let reply = openstack.call(Method::DELETE, &[&collection(user_id)[..], &[id]].concat(), None).await?;
    if reply.is_success() || (reply.status == StatusCode::NOT_FOUND && means_gone(&reply)) {
        return Ok(());
    }
    Err(explain(&reply, format!("Keystone did not delete application credential {id}")))
}

async fn delete_expired(openstack: &OpenStack, user_id: &str) -> Result<()> {
    let is_spent = |found: &Listed| found.has_expired && found.description.as_deref() == Some(MARKER);
    let deleted = async {
        let spent: Vec<_> =
            list(openstack, user_id).await?.into_iter().filter(is_spent).map(|found| found.id).collect();
        let deletes = stream::iter(spent).map(|id| async move { delete(openstack, user_id, &id).await });
        deletes.buffer_unordered(DELETES_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect::<Result<()>>()
    };
    deleted.await.map_err(|error| {
        error
            .context("Expired application credentials could not be deleted")
            .remedy("They do not work, but count against the user's limit.")
    })
}
