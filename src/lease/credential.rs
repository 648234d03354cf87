//! What the engine knows about one credential, of whatever kind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::host::clock;
use crate::schema::Value;
use crate::{Error, Result, Secret};

/// The stored part of what it takes to extend or revoke one credential: ids and names.
///
/// A handle is written to the ledger, and later releases must read it, so add a field only with a
/// default. Secrets and clients belong in the live part of a [`WithLive`].
pub trait Handle: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// The service's own id for the credential. Without one, reports use the name that we gave it.
    fn id(&self) -> Option<String> {
        None
    }

    /// Names the credential with its id, to start a sentence: "Atlas API key 649d1960".
    fn describe(&self) -> String;

    /// A sentence on how to remove the credential by hand.
    fn removal(&self) -> String;

    fn revocability(&self) -> Revocability {
        Revocability::ById
    }

    fn expiry(&self) -> Expiry {
        Expiry::EndsIt
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Revocability {
    /// Any process with the stored handle and a login can revoke the credential.
    ById,
    /// Revoking follows a request or a command from the configuration, which the ledger never stores.
    /// A later run can revoke the credential through [`Kind::take_over`](super::Kind::take_over).
    ByNextRun,
    /// Revoking takes an id or a secret that never arrived.
    Unidentified,
    /// Revoking takes the secret itself, which only the process that received it has.
    WithSecret,
    /// `revoke` only cleans up around the credential, which works until it expires. If the run dies,
    /// the ledger lists the credential until then.
    OnlyExpires,
    /// There is nothing to revoke and nothing to list, as with an AWS session or a static secret.
    #[default]
    NotOwed,
}

/// What happens when a credential's life is over.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Expiry {
    #[default]
    EndsIt,
    /// The credential stops working, and leaves an object that `revoke` removes.
    LeavesObject,
    /// The service then tries to revoke the credential, which works until that succeeds.
    StartsRevocation,
    /// The secret was only read, and is meant to outlive the run. The ledger never lists one.
    Static,
}

impl Handle for () {
    fn describe(&self) -> String {
        "The credential".into()
    }

    fn removal(&self) -> String {
        "It cannot be revoked.".into()
    }

    fn revocability(&self) -> Revocability {
        Revocability::NotOwed
    }
}

/// A stored handle together with what only this process has, such as the secret.
#[derive(Clone, Deserialize, Serialize)]
#[serde(transparent)]
pub struct WithLive<H, L> {
    pub stored: H,
    /// None in a handle that came from the ledger.
    #[serde(skip, default = "Option::default")]
    pub live: Option<L>,
}

impl<H, L> WithLive<H, L> {
    pub fn new(stored: H, live: L) -> Self {
        Self { stored, live: Some(live) }
    }

    /// For a credential whose live part has not arrived yet.
    pub fn only(stored: H) -> Self {
        Self { stored, live: None }
    }

    /// The live part, for a call that cannot be made without it.
    pub fn live(&self) -> Result<&L> {
        self.live.as_ref().ok_or_else(|| Error::new("Revoking it takes the token, which the provider does not have"))
    }
}

impl<H: Handle, L: Clone + Send + Sync + 'static> Handle for WithLive<H, L> {
    fn id(&self) -> Option<String> {
        self.stored.id()
    }

    fn describe(&self) -> String {
        self.stored.describe()
    }

    fn removal(&self) -> String {
        self.stored.removal()
    }

    fn revocability(&self) -> Revocability {
        self.stored.revocability()
    }

    fn expiry(&self) -> Expiry {
        self.stored.expiry()
    }
}

/// All that a [`Handle`] says, as plain data.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Record {
    /// The name of the kind whose `revoke` takes `handle`.
    pub kind: String,
    pub id: Option<String>,
    pub description: String,
    pub removal: String,
    pub revocability: Revocability,
    pub expiry: Expiry,
    pub handle: serde_json::Value,
}

impl Record {
    pub fn of(kind: &str, handle: &impl Handle) -> Self {
        Self {
            kind: kind.into(),
            id: handle.id(),
            description: handle.describe(),
            removal: handle.removal(),
            revocability: handle.revocability(),
            expiry: handle.expiry(),
            handle: serde_json::json!(handle),
        }
    }

    /// The record of a client's own token. It has no handle, because revoking it takes the token itself.
    pub fn of_login(kind: &str, description: String, removal: &str) -> Self {
        Self { description, removal: removal.into(), revocability: Revocability::WithSecret, ..Self::of(kind, &()) }
    }
}

/// A handle joined to the client that can act on it.
#[async_trait]
pub trait Credential: Send + Sync {
    fn record(&self) -> Record;

    async fn extend(&self) -> Result<Life> {
        Err(Error::new("This credential cannot be extended"))
    }

    async fn revoke(&self) -> Result<Revocation>;
}

#[cfg_attr(test, derive(Debug))]
pub struct IssuedCredential {
    pub results: Value,
    pub credential: Arc<dyn Credential>,
    pub life: Life,
    pub renewal: Renewal,
    pub fields: Fields,
    /// An earlier run issued the credential and kept it.
    pub is_reused: bool,
}

impl IssuedCredential {
    /// A credential with no results and nothing to deliver.
    pub fn bare(credential: Arc<dyn Credential>, life: Life, renewal: Renewal) -> Self {
        Self { results: Value::Null, credential, life, renewal, fields: Fields::default(), is_reused: false }
    }
}

/// A credential for a consumer.
#[derive(Debug)]
pub struct Current {
    pub fields: Fields,
    /// When to ask again, which is no later than the next reissue.
    pub refresh_at: Option<Timestamp>,
}

/// What came of asking the service to revoke a credential.
pub enum Revocation {
    /// The service confirmed that the credential is gone, by this call or an earlier one.
    Done,
    /// Nothing has the name that a create was going to use. That create may still finish.
    NotFound,
    /// The service revokes in the background. The future finds out how that ends, and gives up with
    /// an error when the revocation is stuck.
    Accepted(BoxFuture<'static, Result<Revocation>>),
    /// The login may not revoke this kind of credential, which is a warning and not a failed run.
    NotAllowed(Error),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Renewal {
    #[default]
    None,
    /// Keeps the secret and lengthens its life.
    Extend,
    /// Makes a new secret with `issue`, which only delivery can pass on.
    Reissue,
    /// Extends for as long as the service grants a full life, and then reissues.
    ExtendThenReissue,
}

/// All times are by [`clock::now`], and err on the early side.
#[derive(Clone, Copy, Debug, Default)]
pub struct Life {
    /// When the credential stops working unless it is renewed. None if it never does, or nobody knows.
    pub expires_at: Option<Timestamp>,
    /// The time by which the credential has to be renewed. None if renewing would not help.
    pub renew_by: Option<Timestamp>,
    /// When the user says that the credential stops working. It is not handed out after that, but
    /// neither does it count as gone.
    pub presumed_end: Option<Timestamp>,
    /// The life that an extension asks for, where that may be longer than this one.
    pub longest_extension: Duration,
}

impl Life {
    /// A life that ends at `end`, and that renewal can lengthen.
    pub fn until(end: impl Into<Option<Timestamp>>) -> Self {
        let end = end.into();
        Self { expires_at: end, renew_by: end, ..Self::default() }
    }

    /// A life that ends at `end`, and that renewal cannot lengthen.
    pub fn fixed(end: impl Into<Option<Timestamp>>) -> Self {
        Self { expires_at: end.into(), ..Self::default() }
    }

    pub fn usable_until(self) -> Option<Timestamp> {
        self.expires_at.into_iter().chain(self.presumed_end).min()
    }

    pub fn has_expired(self) -> bool {
        self.usable_until().is_some_and(|end| end <= clock::now())
    }
}

/// The named parts of a credential, which delivery passes to consumers.
#[derive(Clone, Debug, Default)]
pub struct Fields(BTreeMap<&'static str, Secret>);

impl Fields {
    pub const TOKEN: &str = "token";
    pub const ACCESS_KEY_ID: &str = "access_key_id";
    pub const SECRET_ACCESS_KEY: &str = "secret_access_key";
    pub const SESSION_TOKEN: &str = "session_token";

    pub fn with(mut self, name: &'static str, value: impl Into<Option<Secret>>) -> Self {
        self.0.extend(value.into().map(|value| (name, value)));
        self
    }

    pub fn get(&self, name: &str) -> Result<&Secret> {
        self.0.get(name).ok_or_else(|| Error::new(format!("This lease has no `{name}`")))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &Secret)> {
        self.0.iter().map(|(name, value)| (*name, value))
    }
}
