//! The clusters of a project, which apply a change to its users some time after Atlas accepts it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use jiff::SignedDuration;
use serde::Deserialize;

use super::Atlas;
use super::config::is_government;
use super::errors::check;
use crate::host::retry::Backoff;
use crate::{Error, Result};

const ROLE: &str = "Project Read Only";

#[derive(Deserialize)]
struct Cluster {
    name: String,
    #[serde(default)]
    paused: bool,
}

impl Atlas {
    /// Those of `names`, or of all clusters, that are not paused.
    pub(super) async fn running_clusters(&self, project_id: &str, names: Option<&[String]>) -> Result<Vec<String>> {
        // Flex clusters have a list of their own, and Atlas for Government has none.
        let lists: &[_] = if is_government(&self.address) { &["clusters"] } else { &["clusters", "flexClusters"] };
        let list =
            async |list: &&str| self.list::<Cluster>(&["groups", project_id, list], "list the clusters", ROLE).await;
        let clusters = try_join_all(lists.iter().map(list)).await?.into_iter().flatten();
        let mut is_paused: BTreeMap<_, _> = clusters.map(|cluster| (cluster.name, cluster.paused)).collect();
        if let Some(names) = names {
            if !names.iter().all(|name| is_paused.contains_key(name)) {
                return Err(Error::new("The project has no such cluster")
                    .quote(format!("Its clusters are {:?}.", is_paused.keys()))
                    .remedy("Check the names in `clusters`. If this run creates the cluster, apply that first, with `-target`.")
                    .at("clusters"));
            }
            is_paused.retain(|name, _| names.contains(name));
        }
        Ok(is_paused.into_iter().filter_map(|(name, paused)| (!paused).then_some(name)).collect())
    }

    /// Returns when each of `pending` has applied every change so far.
    pub(super) async fn wait_for_clusters(
        &self,
        project_id: &str,
        mut pending: Vec<String>,
        limit: SignedDuration,
    ) -> Result<()> {
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(2));
        let polling = async {
            loop {
                match try_join_all(pending.iter().map(|name| self.if_pending(project_id, name))).await {
                    Ok(still) => pending = still.into_iter().flatten().collect(),
                    Err(failure) if failure.is_transient() => {
                        tracing::warn!("could not poll a cluster: {}", failure.cause())
                    }
                    Err(failure) => return Err(failure),
                }
                if pending.is_empty() {
                    return Ok(());
                }
                backoff.wait().await;
            }
        };
        tokio::time::timeout(limit.unsigned_abs(), polling).await.unwrap_or_else(|_| {
            Err(Error::new("The clusters did not apply the database user in time")
                .quote(format!("After {limit:#}, these had not reported it as applied: {}.", pending.join(", ")))
                .remedy("Any other change to a cluster holds this up too. Raise `wait_timeout`, or name only the clusters that you need in `clusters`."))
        })
    }

    async fn if_pending(&self, project_id: &str, name: &str) -> Result<Option<String>> {
        let reply = self.get(&["groups", project_id, "clusters", name, "status"]).await?;
        check(&reply, "show the status of a cluster", ROLE)?;
        Ok((reply.json::<serde_json::Value>()?["changeStatus"] != "APPLIED").then(|| name.into()))
    }
}
