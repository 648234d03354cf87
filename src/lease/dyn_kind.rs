//! Object-safe versions of [`Kind`], so that the engine is compiled once and not for each kind.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::connection::Connection;
use super::connector::Connector;
use super::context::{IssueContext, PendingIssue};
use super::credential::{Credential, IssuedCredential, Life, Record, Renewal, Revocation};
use super::kind::{Closing, Issued, Kind, ReuseKey, Reused};
use crate::schema::{Block, Value, decode};
use crate::{Error, Result};

pub trait AnyKind: Sync {
    fn name(&self) -> &'static str;
    fn renewal(&self) -> Renewal;
    fn closing(&self) -> Closing;
    fn is_reusable(&self) -> bool;
    fn service(&self) -> Connector;
    /// The kind's own arguments and results, without those that the session and delivery add.
    fn block(&self) -> Block;
    /// Any part of `config` may be unknown.
    fn check(&self, config: &Value) -> Result<()>;
    fn issuer(&self, connection: &Connection, config: &Value) -> Result<Arc<dyn Issuer>>;
    /// A credential from its handle in the ledger.
    fn recall(&self, connection: &Connection, handle: &Json) -> Result<Arc<dyn Credential>>;
}

/// A kind with its client and arguments.
#[async_trait]
pub trait Issuer: Send + Sync {
    async fn issue(&self, pending: Arc<PendingIssue>) -> Result<IssuedCredential>;
    fn revoker(&self) -> Option<String> {
        None
    }
    /// A dead run's credential, if these arguments say how to revoke it.
    fn take_over(&self, _record: &Record) -> Option<Arc<dyn Credential>> {
        None
    }
    async fn reuse_key(&self) -> Result<ReuseKey>;
    async fn resume(&self, pending: Arc<PendingIssue>, token: Reused) -> Result<Option<IssuedCredential>>;
}

impl<K: Kind> AnyKind for K {
    fn name(&self) -> &'static str {
        K::NAME
    }

    fn renewal(&self) -> Renewal {
        K::RENEWAL
    }

    fn closing(&self) -> Closing {
        K::CLOSING
    }

    fn is_reusable(&self) -> bool {
        K::REUSABLE
    }

    fn service(&self) -> Connector {
        Connector::of::<K::Service>()
    }

    fn block(&self) -> Block {
        Block::of::<K>().with_arguments(Block::of::<K::Args>()).with_results(Block::of::<K::Output>())
    }

    fn check(&self, config: &Value) -> Result<()> {
        K::check_known_parts(config)?;
        if config.is_wholly_known() { K::check(&decode(config)?) } else { Ok(()) }
    }

    fn issuer(&self, connection: &Connection, config: &Value) -> Result<Arc<dyn Issuer>> {
        Ok(Arc::new(KindIssuer::<K> { client: connection.client(), args: decode(config)? }))
    }

    fn recall(&self, connection: &Connection, handle: &Json) -> Result<Arc<dyn Credential>> {
        let handle =
            K::Handle::deserialize(handle).map_err(|_| Error::new("Its entry in the ledger cannot be read"))?;
        Ok(Arc::new(KindCredential::<K> { client: connection.client(), handle }))
    }
}

struct KindIssuer<K: Kind> {
    client: Arc<K::Service>,
    args: K::Args,
}

impl<K: Kind> KindIssuer<K> {
    fn context(&self, pending: Arc<PendingIssue>) -> IssueContext<K::Handle> {
        let client = self.client.clone();
        let join_to_client = move |handle: &K::Handle| {
            Arc::new(KindCredential::<K> { client: client.clone(), handle: handle.clone() }) as _
        };
        IssueContext { pending, join_to_client: Box::new(join_to_client) }
    }

    fn erase(&self, Issued { output, handle, life, renewal, fields }: Issued<K>) -> IssuedCredential {
        let credential = Arc::new(KindCredential::<K> { client: self.client.clone(), handle });
        IssuedCredential { results: json!(output).into(), credential, life, renewal, fields, is_reused: false }
    }
}

#[async_trait]
impl<K: Kind> Issuer for KindIssuer<K> {
    async fn issue(&self, pending: Arc<PendingIssue>) -> Result<IssuedCredential> {
        Ok(self.erase(K::issue(&self.client, &self.args, &self.context(pending)).await?))
    }

    fn revoker(&self) -> Option<String> {
        K::revoker(&self.args)
    }

    fn take_over(&self, record: &Record) -> Option<Arc<dyn Credential>> {
        let handle = K::Handle::deserialize(&record.handle).ok().filter(|_| record.kind == K::NAME)?;
        Some(Arc::new(KindCredential::<K> { client: self.client.clone(), handle: K::take_over(&self.args, handle)? }))
    }

    async fn reuse_key(&self) -> Result<ReuseKey> {
        let key = K::reuse_key(&self.client, &self.args).await?;
        Ok(ReuseKey { subject: json!([K::NAME, key.subject]), ..key })
    }

    async fn resume(&self, pending: Arc<PendingIssue>, token: Reused) -> Result<Option<IssuedCredential>> {
        let resumed = K::resume(&self.client, &self.args, &self.context(pending), token).await?;
        Ok(resumed.map(|issued| IssuedCredential { is_reused: true, ..self.erase(issued) }))
    }
}

struct KindCredential<K: Kind> {
    client: Arc<K::Service>,
    handle: K::Handle,
}

#[async_trait]
impl<K: Kind> Credential for KindCredential<K> {
    fn record(&self) -> Record {
        Record::of(K::NAME, &self.handle)
    }

    async fn extend(&self) -> Result<Life> {
        K::extend(&self.client, &self.handle).await
    }

    async fn revoke(&self) -> Result<Revocation> {
        K::revoke(&self.client, &self.handle).await
    }
}
