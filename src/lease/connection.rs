//! What the leases with the same connection settings share.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;

use super::ledger::{Journal, Ledger, Scope};
use super::revocation::Queue;
use super::{AnyService, Connector, Service, schedule};
use crate::host::Env;
use crate::host::retry::Backoff;
use crate::schema::Value;
use crate::{Error, Result};

/// It runs after the revocations, within the same Shutdown.
const LOG_OUT_LIMIT: Duration = Duration::from_secs(3);

pub struct Connection {
    client: Arc<dyn AnyService>,
    pub(super) journal: Journal,
    pub(super) queue: Queue,
    is_kept_alive: AtomicBool,
}

impl Connection {
    pub async fn open(service: Connector, settings: &Value, env: &Env) -> Result<Arc<Self>> {
        let client = (service.connect)(settings, env).await?;
        let journal = Ledger::new(env).journal(Scope { service: service.name.into(), address: client.address() });
        Ok(Arc::new(Self { client, journal, queue: Queue::default(), is_kept_alive: false.into() }))
    }

    pub fn client<S: Service>(&self) -> Arc<S> {
        let client: Arc<dyn Any + Send + Sync> = self.client.clone();
        client.downcast().expect("a connection is used only with the service that opened it")
    }

    pub fn scope(&self) -> &Scope {
        &self.journal.scope
    }

    /// Renews the login for as long as it can be, so that later leases need no new one.
    pub(super) async fn keep_alive(self: Arc<Self>) {
        if self.is_kept_alive.swap(true, Ordering::Relaxed) {
            return;
        }
        let mut backoff = Backoff::default();
        loop {
            match self.client.keep_alive().await {
                Ok(Some(end)) if end > Timestamp::now() => {
                    backoff = Backoff::default();
                    schedule::sleep_until(schedule::next(Some(end), None)).await;
                }
                Err(error) if error.is_transient() => backoff.wait().await,
                _ => break,
            }
        }
        self.is_kept_alive.store(false, Ordering::Relaxed);
    }

    /// Logs out. Nobody is listening by now, so a failure is left for the next run to show.
    pub async fn close(&self) {
        let outcome = tokio::time::timeout(LOG_OUT_LIMIT, self.client.log_out()).await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::new("The service did not answer in time"))) {
            tracing::warn!("could not log out: {}", error.cause());
            self.journal.note("login", &error.context("The provider's own login is active until it expires"));
        }
        self.journal.close();
    }
}
