use async_trait::async_trait;
use futures_util::FutureExt;
use http::Method;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Atlas;
use super::errors::{check, check_id, has_code};
use super::label::PUNCTUATION;
use crate::host::{clock, random_hex};
use crate::lease::{self, Closing, IssueContext, Issued, Kind, Life, Renewal, Revocation, WithLive};
use crate::origin::{MADE_FOR, Origin};
use crate::schema::{Duration, rfc3339};
use crate::{Error, Result, Revealed, Secret};

const ROLE: &str = "Project Database Access Admin";
const MAX_DESCRIPTION_CHARS: usize = 100;
/// Where Atlas keeps every user that has a password.
const AUTH_DATABASE: &str = "admin";
const DEFAULT_TTL: SignedDuration = SignedDuration::from_hours(1);
/// Atlas refuses a `deleteAfterDate` that is further ahead.
const MAX_TTL: SignedDuration = SignedDuration::from_hours(7 * 24);
/// Clusters usually take seconds, but their status also waits for unrelated changes.
const DEFAULT_WAIT: SignedDuration = SignedDuration::from_mins(5);

/// A MongoDB Atlas database user with a generated name and password. Atlas deletes the user by itself
/// if the lease is not renewed. The user authenticates against the `admin` database.
///
/// The provider waits until every cluster that is not paused has applied the user, so the password
/// works at once. The login needs the Project Database Access Admin role. The provider does not change
/// the project's IP access list, which must already admit this machine. Atlas allows a project 100
/// database users unless its limit has been raised.
#[derive(JsonSchema)]
pub struct AtlasDatabaseUser;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    /// Id of the project.
    project_id: String,
    /// A role of the user.
    roles: Vec<Role>,
    /// Names of the clusters that the user may reach. By default, all of the project's.
    #[schemars(length(min = 1))]
    clusters: Option<Vec<String>>,
    /// How long Atlas keeps the user after its creation and after each renewal. Defaults to one hour,
    /// and is at most `7d`.
    ttl: Option<Duration>,
    /// How long to wait for the clusters before deleting the user and failing. Defaults to five
    /// minutes.
    wait_timeout: Option<Duration>,
}

#[derive(Deserialize, JsonSchema)]
struct Role {
    /// A built-in role, such as `readWrite`, or a custom one.
    role_name: String,
    /// The database that the role applies to. Use `admin` for a custom role, and for a role that covers
    /// all databases.
    database_name: String,
    /// Limits `read` or `readWrite` to one collection.
    collection_name: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// The user's name.
    username: String,
    /// The user's password, which needs no escaping in a connection string.
    password: Revealed,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Handle {
    project_id: String,
    username: String,
}

/// The user without its date and password. Atlas needs all of it again with each renewal.
#[derive(Clone)]
pub struct Template {
    user: Json,
    ttl: SignedDuration,
}

impl lease::Handle for Handle {
    fn describe(&self) -> String {
        format!("Atlas database user {}", self.username)
    }

    fn removal(&self) -> String {
        format!("To remove it, run: atlas dbusers delete {} --projectId {}", self.username, self.project_id)
    }
}

impl Handle {
    fn path(&self) -> [&str; 5] {
        ["groups", &self.project_id, "databaseUsers", AUTH_DATABASE, &self.username]
    }
}

impl Template {
    /// The user with a date that is `ttl` ahead, and that same time by our clock.
    fn dated(&self, atlas: &Atlas) -> (Json, Timestamp) {
        let mut user = self.user.clone();
        user["deleteAfterDate"] = rfc3339(atlas.now() + self.ttl).into();
        // The date drops fractions of a second, and so does our reading of the server's clock.
        (user, clock::now() + self.ttl - SignedDuration::from_secs(2))
    }
}

#[async_trait]
impl Kind for AtlasDatabaseUser {
    const NAME: &str = "atlas_database_user";
    const RENEWAL: Renewal = Renewal::Extend;
    const CLOSING: Closing = Closing::Revokes(
        "Closing deletes the user. The clusters take about as long to drop it as they took to add it.",
    );

    type Service = Atlas;
    type Args = Args;
    type Output = Output;
    type Handle = WithLive<Handle, Template>;

    fn check(args: &Args) -> Result<()> {
        if args.ttl.is_some_and(|ttl| ttl.0 > MAX_TTL) {
            return Err(Error::new("Invalid argument")
                .detail(
                    r#"`ttl` must be at most "7d", which is Atlas's limit. Renewal keeps the user for longer runs."#,
                )
                .at("ttl"));
        }
        check_id("project_id", &args.project_id)
    }

    async fn issue(atlas: &Atlas, args: &Args, context: &IssueContext<Self::Handle>) -> Result<Issued<Self>> {
        let sweep = async { atlas.delete_abandoned_keys(&atlas.organization_of(&args.project_id).await.ok()?).await };
        let clusters = atlas.running_clusters(&args.project_id, args.clusters.as_deref()).shared();
        let (issued, _, warning) = tokio::join!(create(atlas, args, clusters.clone(), context), clusters, sweep);
        warning.into_iter().for_each(|warning| context.warn(warning));
        issued
    }

    async fn extend(atlas: &Atlas, handle: &Self::Handle) -> Result<Life> {
        let (user, end) = handle.live()?.dated(atlas);
        let reply = atlas.update(Method::PATCH, &handle.stored.path(), &user).await?;
        check(&reply, "extend the database user", ROLE).map(|()| Life::until(end))
    }

    async fn revoke(atlas: &Atlas, handle: &Self::Handle) -> Result<Revocation> {
        let reply = atlas.delete(&handle.stored.path()).await?;
        // Not RESOURCE_NOT_FOUND or NOT_IN_GROUP, which a wrong address or lost access gives too.
        if has_code(&reply, &["USERNAME_NOT_FOUND", "USER_NOT_FOUND", "GROUP_NOT_FOUND"]) {
            return Ok(Revocation::NotFound);
        }
        check(&reply, "delete the database user", ROLE).map(|()| Revocation::Done)
    }
}

/// Creates the user and waits for `clusters`, which are being listed meanwhile.
async fn create(
    atlas: &Atlas,
    args: &Args,
    clusters: impl Future<Output = Result<Vec<String>>> + Clone,
    context: &IssueContext<WithLive<Handle, Template>>,
) -> Result<Issued<AtlasDatabaseUser>> {
    // The user's date is by Atlas's clock, so the create has to follow some reply.
    if !atlas.fetch_spare_challenge().await {
        clusters.clone().await?;
    }
    let (username, password) = (context.unique_name(), Secret::new(random_hex(24)));
    let ttl = args.ttl.map_or(DEFAULT_TTL, |ttl| ttl.0);
    let handle = WithLive::new(
        Handle { project_id: args.project_id.clone(), username: username.into() },
        Template { user: user(args, username, context.origin()), ttl },
    );
    let (mut user, end) = handle.live()?.dated(atlas);
    user["password"] = password.expose().into();
    context.intend(&handle, Some(end)).await?;
    check(&atlas.create(&handle.stored.path()[..3], &user).await?, "create the database user", ROLE)?;
    context.created(&handle, Some(end));

    let (mut life, applied) = (Life::until(end), CancellationToken::new());
    // The engine renews only what has been opened, and the wait may be longer than `ttl`.
    let renewing = async {
        while applied.run_until_cancelled(sleep((ttl / 3).unsigned_abs())).await.is_some() {
            context.intend(&handle, Some(clock::now() + ttl)).await?;
            life = AtlasDatabaseUser::extend(atlas, &handle).await?;
            context.created(&handle, life.expires_at);
        }
        Ok(())
    };
    let limit = args.wait_timeout.map_or(DEFAULT_WAIT, |wait| wait.0);
    let waiting =
        async { atlas.wait_for_clusters(&args.project_id, clusters.await?, limit).await.map(|()| applied.cancel()) };
    tokio::try_join!(waiting, renewing)?;
    Ok(Issued::new(Output { username: username.into(), password: password.reveal() }, handle, life))
}

fn user(args: &Args, username: &str, origin: &Origin) -> Json {
    let description = origin.label(MADE_FOR, MAX_DESCRIPTION_CHARS, PUNCTUATION);
    let role = |role: &Role| {
        let mut json = json!({ "roleName": role.role_name, "databaseName": role.database_name });
        if let Some(collection) = &role.collection_name {
            json["collectionName"] = json!(collection);
        }
        json
    };
    json!({
        "groupId": args.project_id,
        "databaseName": AUTH_DATABASE,
        "username": username,
        "description": description.unwrap_or_else(|| format!("{MADE_FOR}one run")),
        "roles": args.roles.iter().map(role).collect::<Json>(),
        "scopes": args.clusters.iter().flatten().map(|name| json!({ "name": name, "type": "CLUSTER" })).collect::<Json>(),
    })
}
