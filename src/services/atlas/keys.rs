//! The keys of an organization.

use serde::Deserialize;

use super::client::Atlas;
use super::errors::{check, has_code};
use super::organization::OWNER;
use crate::Result;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Key {
    pub id: String,
    #[serde(default)]
    pub desc: String,
    pub public_key: String,
}

impl Atlas {
    pub(super) async fn keys(&self, org_id: &str) -> Result<Vec<Key>> {
        self.list(&["orgs", org_id, "apiKeys"], "list the API keys", OWNER).await
    }

    /// The project's route would answer with success too, and only unassign the key.
    pub(super) async fn delete_key(&self, org_id: &str, id: &str) -> Result<()> {
        let reply = self.delete(&["orgs", org_id, "apiKeys", id]).await?;
        if has_code(&reply, &["API_KEY_NOT_FOUND"]) {
            return Ok(());
        }
        check(&reply, &format!("delete API key {id}"), OWNER)
    }
}
