//! Joins the plugin protocol to the engine, delivery and the registry.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::delivery::Delivery;
use crate::host::Env;
use crate::lease::{AnyKind, Connector, Engine};
use crate::plugin::{Handler, Opened};
use crate::registry::{KINDS, RESOURCES};
use crate::resource::{Resource, Services};
use crate::schema::{Block, Catalog, Diagnostic, Severity, Value};
use crate::{Error, Result};

const PREFIX: &str = "lease_";

/// Credentials for one run: never stored, valid for the whole run, gone afterwards however the
/// run ends, and honest when that failed.
#[derive(Deserialize, JsonSchema)]
struct Settings {
    /// Whether a credential that could not be revoked fails the run. The default is `error`.
    on_revoke_failure: Option<OnRevokeFailure>,
}

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum OnRevokeFailure {
    Error,
    Warn,
}

pub struct Provider {
    engine: Arc<Engine>,
    delivery: Delivery,
    config: Mutex<Value>,
    /// Made on first use: most processes need one or none.
    blocks: Mutex<HashMap<&'static str, Arc<Block>>>,
    /// How many of Close's warnings have had each summary.
    warned: Mutex<HashMap<String, usize>>,
}

impl Provider {
    pub fn new(env: Env) -> Self {
        Self {
            engine: Arc::new(Engine::new(env, KINDS)),
            delivery: Delivery::default(),
            config: Mutex::default(),
            blocks: Mutex::default(),
            warned: Mutex::default(),
        }
    }

    fn block(&self, kind: &dyn AnyKind) -> Arc<Block> {
        let make = || Arc::new(with_connection(leased_block(kind), kind.service()));
        self.blocks.lock().unwrap().entry(kind.name()).or_insert_with(make).clone()
    }

    fn services(&self) -> Services {
        Services { engine: self.engine.clone(), provider_config: self.config.lock().unwrap().clone() }
    }

    fn warns_of_failed_revocations(&self) -> bool {
        let mut own = Value::Null;
        own.set("on_revoke_failure", self.config.lock().unwrap().get("on_revoke_failure").clone());
        crate::schema::decode::<Settings>(&own)
            .is_ok_and(|settings| settings.on_revoke_failure == Some(OnRevokeFailure::Warn))
    }
}

/// Each service once, by name.
pub fn services() -> BTreeMap<&'static str, Connector> {
    KINDS.iter().map(|kind| (kind.service().name, kind.service())).collect()
}

/// A kind's block without its connection.
fn leased_block(kind: &dyn AnyKind) -> Block {
    Engine::extend_block(kind, Delivery::extend_block(kind.channels(), kind.block()))
}

fn with_connection(block: Block, service: Connector) -> Block {
    match service.block() {
        Some(connection) => block.with_block(service.name, connection),
        None => block,
    }
}

fn kind(name: &str) -> Result<&'static dyn AnyKind> {
    KINDS.iter().copied().find(|kind| name.strip_prefix(PREFIX) == Some(kind.name())).ok_or_else(|| unknown_type(name))
}

fn resource(name: &str) -> Result<&'static dyn Resource> {
    RESOURCES
        .iter()
        .copied()
        .find(|resource| name.strip_prefix(PREFIX) == Some(resource.name()))
        .ok_or_else(|| unknown_type(name))
}

fn unknown_type(name: &str) -> Error {
    Error::new(format!("The provider has no resource type {name}"))
}

/// The schema's objections or, if it has none, those of `check`.
fn objections(block: &Block, config: &Value, check: impl FnOnce() -> Result<()>) -> Vec<Diagnostic> {
    let errors = block.validate(config);
    let errors = if errors.is_empty() { Vec::from_iter(check().err()) } else { errors };
    errors.into_iter().map(Diagnostic::from).collect()
}

#[async_trait]
impl Handler for Provider {
    fn catalog(&self) -> Catalog {
        let provider = services().into_values().fold(Block::of::<Settings>(), with_connection);
        let ephemerals = KINDS.iter().map(|kind| {
            let mut block = leased_block(*kind);
            block.blocks.extend(provider.blocks.iter().find(|nested| nested.name == kind.service().name).cloned());
            (format!("{PREFIX}{}", kind.name()), block)
        });
        Catalog {
            ephemerals: ephemerals.collect(),
            resources: RESOURCES
                .iter()
                .map(|resource| (format!("{PREFIX}{}", resource.name()), resource.block()))
                .collect(),
            provider,
        }
    }

    fn validate_provider(&self, config: &Value) -> Vec<Diagnostic> {
        let used = services().into_values().filter(|service| config.get(service.name).is_set());
        objections(&used.fold(Block::of::<Settings>(), with_connection), config, || Ok(()))
    }

    fn configure(&self, config: Value) -> Vec<Diagnostic> {
        let report = self.validate_provider(&config);
        *self.config.lock().unwrap() = config;
        report
    }

    fn validate_ephemeral(&self, name: &str, config: &Value) -> Result<Vec<Diagnostic>> {
        let kind = kind(name)?;
        Ok(objections(&self.block(kind), config, || if config.is_wholly_known() { kind.check(config) } else { Ok(()) }))
    }

    async fn open(&self, name: &str, config: Value, report: &mut Vec<Diagnostic>) -> Result<Opened> {
        if let Some(objection) = self.validate_ephemeral(name, &config)?.into_iter().next() {
            return Err(objection.message);
        }
        let (kind, block) = kind(name).map(|kind| (kind, self.block(kind)))?;
        let service = kind.service();
        let settings = service.inherit(self.config.lock().unwrap().get(service.name), config.get(service.name))?;
        let open = self.engine.open(kind, &config, &settings, report).await?;
        let id = open.lease.id.clone();
        let delivered = match self.delivery.start(kind.channels(), &config, &open).await {
            Ok(delivered) => delivered,
            Err(error) => {
                report.extend(self.close(&id).await);
                return Err(error);
            }
        };
        let secrets = block.attributes.iter().filter(|attribute| attribute.sensitive);
        let results = open.results.merged(delivered.clone());
        let paths = delivered.strings().filter(|result| result.contains(&id));
        self.engine.provides(&open.lease, secrets.flat_map(|secret| results.get(&secret.name).strings()).chain(paths));
        // Starting delivery may have taken a while.
        let renew_at = open.renew_at.map(|time| time.max(Timestamp::now() + SignedDuration::from_millis(100)));
        Ok(Opened { id, result: block.overlay(config, &results), renew_at })
    }

    async fn renew(&self, id: &str) -> Option<Timestamp> {
        self.engine.renew(id).await
    }

    async fn close(&self, id: &str) -> Vec<Diagnostic> {
        let mut report = self.engine.close(id).await;
        if !report.is_empty() && self.warns_of_failed_revocations() {
            report.iter_mut().for_each(|diagnostic| diagnostic.severity = Severity::Warning);
        }
        // Of the warnings that share a summary, the CLIs show only the first.
        let mut warned = self.warned.lock().unwrap();
        for warning in report.iter_mut().filter(|diagnostic| diagnostic.severity == Severity::Warning) {
            let ordinal = *warned.entry(warning.message.summary().into()).and_modify(|count| *count += 1).or_insert(1);
            if ordinal > 1 {
                warning.message.number(ordinal);
            }
        }
        report
    }

    fn validate_resource(&self, name: &str, config: &Value) -> Result<Vec<Diagnostic>> {
        let resource = resource(name)?;
        Ok(objections(&resource.block(), config, || resource.check(config)))
    }

    fn upgrade(&self, name: &str, version: i64, state: &[u8]) -> Result<Value> {
        let block = resource(name)?.block();
        if version > block.version {
            return Err(Error::new("A newer version of the provider wrote this state").remedy("Upgrade the provider."));
        }
        let state: serde_json::Value =
            serde_json::from_slice(state).map_err(|_| Error::new("The resource's state is not JSON"))?;
        Ok(block.conform(&state.into()))
    }

    async fn read(&self, name: &str, state: Value, report: &mut Vec<Diagnostic>) -> Result<Value> {
        let resource = resource(name)?;
        let state = resource.read(&self.services(), state, report).await?;
        Ok(resource.block().conform(&state))
    }

    fn plan(&self, name: &str, prior: Value, config: Value) -> Result<Value> {
        if config.is_null() {
            return Ok(Value::Null);
        }
        let resource = resource(name)?;
        Ok(resource.block().conform(&resource.plan(prior, config)?))
    }

    async fn apply(&self, name: &str, prior: Value, planned: Value, report: &mut Vec<Diagnostic>) -> Result<Value> {
        let (resource, services) = (resource(name)?, self.services());
        let applying = async move {
            let mut report = Vec::new();
            (resource.apply(&services, prior, planned, &mut report).await, report)
        };
        let (state, applied) = self.engine.track(applying).await?;
        report.extend(applied);
        Ok(resource.block().conform(&state?))
    }

    async fn import(&self, name: &str, id: &str) -> Result<Value> {
        let resource = resource(name)?;
        let state = resource.import(&self.services(), id).await?;
        Ok(resource.block().conform(&state))
    }

    async fn shut_down(&self) {
        self.engine.shut_down().await;
        self.delivery.stop();
    }
}
