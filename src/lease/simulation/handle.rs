//! The values that only pass through the machine: handles, secrets and replies.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

use crate::lease::credential::{Credential, Current, Fields, IssuedCredential, Life, Record, Renewal, Revocation};
use crate::lease::machine::{CredentialId, Reply};
use crate::{Error, Result, Secret};

const TOKEN_PREFIX: &str = "simulated-token-";

pub struct Handle(pub Record);

#[async_trait]
impl Credential for Handle {
    fn record(&self) -> Record {
        self.0.clone()
    }

    async fn revoke(&self) -> Result<Revocation> {
        Err(Error::new("The model driver makes the calls itself"))
    }
}

impl fmt::Debug for dyn Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.record().fmt(f)
    }
}

/// A reply that nobody listens to, for an answer that the models read in its action.
pub fn reply<T>() -> Reply<T> {
    tokio::sync::oneshot::channel().0
}

/// The token has the credential's serial, so that a consumer can tell which one it got.
pub fn issued(id: CredentialId, handle: Arc<Handle>, life: Life, renewal: Renewal) -> IssuedCredential {
    let fields = Fields::default().with(Fields::TOKEN, Secret::new(format!("{TOKEN_PREFIX}{}", id.serial)));
    IssuedCredential { fields, ..IssuedCredential::bare(handle, life, renewal) }
}

pub fn serial_of(current: &Current) -> u32 {
    current.fields.get(Fields::TOKEN).unwrap().expose()[TOKEN_PREFIX.len()..].parse().unwrap()
}
