//! The socket on which the helper asks the running provider for a credential.
//!
//! The helper sends a lease's id on one line; the provider answers with JSON.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio_util::task::AbortOnDropHandle;

use crate::host::clock;
use crate::host::files::RunDir;
use crate::host::retry::Backoff;
use crate::host::sockets::{PrivateListener, PrivateStream, is_own_user};
use crate::lease::Lease;
use crate::lease::report::lease_has_ended;
use crate::{Error, Revealed};

const MAX_ID_BYTES: u64 = 64;

#[derive(Deserialize, Serialize)]
pub enum Answer {
    Credential { fields: BTreeMap<String, Revealed>, refresh_at: Option<Timestamp> },
    Refused(String),
}

type Leases = Arc<Mutex<HashMap<String, Weak<Lease>>>>;

pub struct Socket {
    folder: RunDir,
    path: PathBuf,
    leases: Leases,
    _server: AbortOnDropHandle<()>,
}

impl Socket {
    pub fn listen() -> io::Result<Self> {
        RunDir::remove_abandoned();
        let folder = RunDir::create()?;
        let listener = PrivateListener::bind(&folder)?;
        let (path, leases) = (listener.path().into(), Leases::default());
        let server = tokio::spawn(accept(listener, leases.clone()));
        Ok(Self { folder, path, leases, _server: AbortOnDropHandle::new(server) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder for the files that consumers read. It is removed together with the socket.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn serve(&self, lease: &Arc<Lease>) {
        self.leases.lock().unwrap().insert(lease.id.clone(), Arc::downgrade(lease));
    }
}

async fn accept(mut listener: PrivateListener, leases: Leases) {
    loop {
        match listener.accept().await {
            Ok(stream) => drop(tokio::spawn(answer(stream, leases.clone()))),
            // Out of file descriptors, for now.
            Err(_) => Backoff::default().wait().await,
        }
    }
}

async fn answer(mut stream: PrivateStream, leases: Leases) -> io::Result<()> {
    let mut id = String::new();
    BufReader::new((&mut stream).take(MAX_ID_BYTES)).read_line(&mut id).await?;
    let lease = leases.lock().unwrap().get(id.trim_end()).and_then(Weak::upgrade);
    let current = match lease {
        _ if !is_own_user(&stream)? => Err(other_user()),
        Some(lease) => lease.current().await,
        None => Err(lease_has_ended()),
    };
    let answer = match current {
        Ok(current) => Answer::Credential {
            fields: current.fields.iter().map(|(name, value)| (name.into(), value.reveal())).collect(),
            refresh_at: current.refresh_at.map(clock::to_time_of_day),
        },
        Err(error) => Answer::Refused(error.to_string()),
    };
    stream.write_all(&serde_json::to_vec(&answer)?).await
}

pub fn other_user() -> Error {
    Error::new("The lease belongs to another user")
        .remedy("Run the consumer as the user who runs Terraform or OpenTofu.")
}
