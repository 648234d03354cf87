//! Database users, and the clusters that take a while to apply them.

use axum::Json;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::login::Caller;
use super::wire::{Answer, Refusal, no_content, ok, page, parse, refuse};
use super::{Org, PROJECT};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct User {
    pub group_id: String,
    pub database_name: String,
    pub username: String,
    pub roles: Vec<Role>,
    #[serde(skip_serializing)]
    pub password: Option<String>,
    pub delete_after_date: Option<Timestamp>,
    pub description: Option<String>,
    /// Empty means every cluster.
    #[serde(default)]
    pub scopes: Vec<Scope>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Role {
    pub role_name: String,
    pub database_name: String,
    pub collection_name: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Scope {
    pub name: String,
    pub r#type: String,
}

#[derive(Default)]
pub struct Cluster {
    pub name: &'static str,
    /// A Flex cluster is in a list of its own.
    pub is_flex: bool,
    pub is_paused: bool,
    /// It applies nothing until the test says so.
    pub is_busy: bool,
    /// Otherwise it applies a new user once it has been seen to be `PENDING`.
    pub is_pending: bool,
}

impl Org {
    pub(super) fn list_clusters(&self, uri: &Uri, flex: bool) -> Answer {
        let clusters = self.clusters.iter().filter(|cluster| cluster.is_flex == flex);
        page(uri, clusters.map(|cluster| json!({ "name": cluster.name, "paused": cluster.is_paused })).collect())
    }

    pub(super) fn cluster_status(&mut self, name: &str) -> Answer {
        let Some(cluster) = self.clusters.iter_mut().find(|cluster| cluster.name == name) else {
            return refuse(404, "CLUSTER_NOT_FOUND", format!("No cluster named {name} exists in group {PROJECT}."));
        };
        let status = if cluster.is_pending { "PENDING" } else { "APPLIED" };
        cluster.is_pending &= cluster.is_busy || cluster.is_paused;
        ok(json!({ "changeStatus": status }))
    }

    /// Whether a driver could log in to the cluster.
    pub fn admits(&self, cluster: &str, username: &str, password: &str) -> bool {
        let reaches = |user: &User| user.scopes.is_empty() || user.scopes.iter().any(|scope| scope.name == cluster);
        self.clusters.iter().any(|found| found.name == cluster && !found.is_pending)
            && self
                .users
                .iter()
                .any(|user| user.username == username && user.password.as_deref() == Some(password) && reaches(user))
    }

    fn user_body(&self, body: &[u8]) -> Result<User, Refusal> {
        let user: User = parse(body)?;
        if user.group_id != PROJECT || user.database_name != "admin" || user.roles.is_empty() {
            return refuse(400, "INVALID_ATTRIBUTE", "Invalid database user.");
        }
        let week = self.now()..=self.now() + SignedDuration::from_hours(7 * 24);
        if user.delete_after_date.is_some_and(|date| !week.contains(&date)) {
            return refuse(400, "INVALID_ATTRIBUTE", "deleteAfterDate must be within the next week.");
        }
        Ok(user)
    }

    fn user(&mut self, name: &str) -> Result<&mut User, Refusal> {
        let user = self.users.iter_mut().find(|user| user.username == name);
        user.ok_or_else(|| Refusal(404, "USERNAME_NOT_FOUND", format!("No user with username {name} exists.")))
    }

    pub(super) fn database_users(&mut self, caller: &Caller, method: &str, path: &[&str], body: &[u8]) -> Answer {
        caller.needs(&["GROUP_OWNER", "GROUP_DATABASE_ACCESS_ADMIN"])?;
        match (method, path) {
            ("POST", []) => {
                let user = self.user_body(body)?;
                let Some(password) = user.password.clone().filter(|password| password.len() >= 8) else {
                    return refuse(400, "WEAK_PASSWORD", "The specified password is too weak.");
                };
                if self.user(&user.username).is_ok() {
                    return refuse(409, "USER_ALREADY_EXISTS", "The specified user already exists.");
                }
                for cluster in &mut self.clusters {
                    cluster.is_pending = true;
                }
                self.secrets.push(password);
                self.created.push(user.username.clone());
                self.users.push(user.clone());
                Ok((StatusCode::CREATED, Json(user)).into_response())
            }
            ("PATCH", ["admin", name]) => {
                let (change, user) = (self.user_body(body)?, self.user(name)?);
                user.roles = change.roles;
                user.delete_after_date = change.delete_after_date;
                user.password = change.password.or(user.password.take());
                ok(json!(user))
            }
            ("DELETE", ["admin", name]) => {
                self.user(name)?;
                self.users.retain(|user| user.username != *name);
                no_content()
            }
            _ => refuse(404, "RESOURCE_NOT_FOUND", "Cannot find resource."),
        }
    }
}
