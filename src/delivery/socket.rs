//! The socket on which the helper asks the running provider for a credential.
//!
//! The helper sends a lease's id and closes its side; the provider answers with JSON.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use crate::Revealed;
use crate::host::files::RunDir;
use crate::host::process::user_id;
use crate::host::retry::Backoff;
use crate::lease::Lease;

const MAX_ID_BYTES: u64 = 64;

#[derive(Deserialize, Serialize)]
pub enum Answer {
    Credential { bearer: Revealed, refresh_at: Option<Timestamp> },
    Refused(String),
}

type Leases = Arc<Mutex<HashMap<String, Weak<Lease>>>>;

pub struct Socket {
    folder: RunDir,
    leases: Leases,
    _server: AbortOnDropHandle<()>,
}

impl Socket {
    const NAME: &str = "socket";

    pub fn listen() -> io::Result<Self> {
        RunDir::remove_abandoned();
        let folder = RunDir::create()?;
        let listener = UnixListener::bind(folder.path().join(Self::NAME))?;
        let leases = Leases::default();
        let server = tokio::spawn(accept(listener, leases.clone()));
        Ok(Self { folder, leases, _server: AbortOnDropHandle::new(server) })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join(Self::NAME)
    }

    pub fn serve(&self, lease: &Arc<Lease>) {
        self.leases.lock().unwrap().insert(lease.id.clone(), Arc::downgrade(lease));
    }
}

async fn accept(listener: UnixListener, leases: Leases) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(answer(stream, leases.clone()))),
            // Out of file descriptors, for now.
            Err(_) => Backoff::default().wait().await,
        }
    }
}

async fn answer(mut stream: UnixStream, leases: Leases) -> io::Result<()> {
    let mut id = String::new();
    (&mut stream).take(MAX_ID_BYTES).read_to_string(&mut id).await?;
    let lease = leases.lock().unwrap().get(&id).and_then(Weak::upgrade);
    let current = match lease {
        _ if stream.peer_cred()?.uid() != user_id() => Err(super::helper::other_user()),
        Some(lease) => lease.current().await,
        None => Err(Lease::ended()),
    };
    let answer = match current {
        Ok(current) => Answer::Credential { bearer: current.bearer.reveal(), refresh_at: current.refresh_at },
        Err(error) => Answer::Refused(error.to_string()),
    };
    stream.write_all(&serde_json::to_vec(&answer)?).await
}
