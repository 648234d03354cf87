//! How long to wait between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Pauses that grow by a third each time, with jitter, and never run out.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let builder = ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest);
        Self(builder.with_factor(1.33).with_jitter().without_max_times().build())
    }

    pub fn pause(&mut self) -> Duration {
        self.0.next().expect("there is no limit")
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.pause()).await;
    }
}

impl Default for Backoff {
    /// Starts low enough to fit several attempts into a life of a few seconds.
    fn default() -> Self {
        Self::new(Duration::from_millis(60), Duration::from_secs(15))
    }
}
