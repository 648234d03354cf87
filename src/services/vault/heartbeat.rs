//! Telling a server that has fallen silent from an engine that takes its time.

use std::time::Duration;

use http::Method;
use tokio::time::{sleep, timeout};

use super::api::Api;
use crate::Error;
use crate::single_flight::SingleFlight;

/// Together these stay below the time for which a Close waits.
const INTERVAL: Duration = Duration::from_secs(1);
const TIME_LIMIT: Duration = Duration::from_secs(4);

/// Whether the server answered when it was last asked.
#[derive(Default)]
pub struct Heartbeat(SingleFlight<bool>);

impl Heartbeat {
    /// Returns once the server does not answer even a call that needs no token, no lock and no engine.
    pub async fn stopped(&self, api: &Api) -> Error {
        let ask = async || {
            let request = api.client.request(Method::GET, &["sys", "seal-status"])?.once();
            Ok(timeout(TIME_LIMIT, request.send()).await.is_ok())
        };
        loop {
            sleep(INTERVAL).await;
            if self.0.get_if(|_, answered_at| answered_at.elapsed() < INTERVAL, ask()).await == Ok(false) {
                return Error::new("Vault does not answer").remedy("Check that it can be reached.").transient();
            }
        }
    }
}
