//! Delivery to anything that rereads a file.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::{Outlet, text};
use crate::Result;
use crate::host::files;
use crate::host::retry::Backoff;
use crate::lease::{Current, Lease};
use crate::schema::{Value, decode};

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    /// Keep the current token in a file that only you can read, until the lease ends.
    #[serde(default)]
    write_token_file: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// Path of the file that holds the current token. Null unless `write_token_file` is set.
    token_file: Option<String>,
}

pub async fn start(outlet: &Outlet<'_>, config: &Value) -> Result<Output> {
    if !decode::<Args>(config)?.write_token_file {
        return Ok(Output { token_file: None });
    }
    let current = outlet.lease.current().await?;
    let path = outlet.write("token", current.bearer.expose())?;
    let writer = tokio::spawn(rewrite(outlet.lease.clone(), path.clone(), current));
    outlet.lease.attach(AbortOnDropHandle::new(writer));
    Ok(Output { token_file: Some(text(&path)) })
}

async fn rewrite(lease: Arc<Lease>, path: PathBuf, mut written: Current) {
    let mut backoff = Backoff::default();
    loop {
        let outcome = lease.next(&written).await.and_then(|current| {
            files::write_private(&path, current.bearer.expose()).map_err(super::unwritable)?;
            Ok(current)
        });
        match outcome {
            Ok(current) => (written, backoff) = (current, Backoff::default()),
            Err(error) => {
                tracing::warn!("could not update a token file: {}", error.cause());
                backoff.wait().await;
            }
        }
    }
}
