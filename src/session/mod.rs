//! The leases of one process: validating, opening, delivering, releasing and draining them.
//!
//! A session knows nothing of who calls it. The caller says how long it can wait.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::OnceCell;
use tokio_util::task::TaskTracker;

use crate::delivery::Delivery;
use crate::host::{Env, clock, sha256_hex};
use crate::lease::ledger::{Ledger, Scope};
use crate::lease::machine::{DrainLimits, Keep, Patience, Role, Terms};
use crate::lease::reuse::Reuse;
use crate::lease::{Connection, Connector, Driver, Lease, Life, Lineage, Source, report, sweep};
use crate::schema::{Block, Diagnostic, Severity, Value};
use crate::services::{Registration, find_kind};
use crate::single_flight::Keyed;
use crate::{Error, Result};

mod blocks;

use blocks::{LeaseArgs, Times};
pub use blocks::{ephemeral_blocks, objections, provider_block, validate_provider};

pub struct Session {
    env: Env,
    /// The provider block, whose connections the leases inherit.
    provider_config: Mutex<Value>,
    /// Each kind's schema is derived on first use, since most processes need one or none.
    blocks: Mutex<HashMap<&'static str, Arc<Block>>>,
    driver: OnceLock<Driver>,
    connections: Keyed<String, OnceCell<Arc<Connection>>>,
    sweeps: Keyed<Scope, sweep::BeforeOpen>,
    reuse: Reuse,
    delivery: Delivery,
    open: Mutex<BTreeMap<String, Arc<Lease>>>,
    lineage: Mutex<Lineage>,
    has_warned_of_ledger: OnceLock<()>,
    tasks: TaskTracker,
}

pub struct Opened {
    /// Names the lease in later calls.
    pub id: String,
    /// The configuration, with the results laid over it.
    pub result: Value,
    pub renew_at: Option<Timestamp>,
}

impl Session {
    pub fn new(env: Env) -> Self {
        Ledger::new(&env).prepare();
        Self {
            delivery: Delivery::new(env.clone()),
            env,
            provider_config: Mutex::default(),
            blocks: Mutex::default(),
            driver: OnceLock::new(),
            connections: Keyed::default(),
            sweeps: Keyed::default(),
            reuse: Reuse::default(),
            open: Mutex::default(),
            lineage: Mutex::default(),
            has_warned_of_ledger: OnceLock::new(),
            tasks: TaskTracker::new(),
        }
    }

    pub fn env(&self) -> &Env {
        &self.env
    }

    pub fn configure(&self, provider_config: Value) {
        *self.provider_config.lock().unwrap() = provider_config;
    }

    /// `name` is the type's name, such as `lease_vault_secret`. Any part of `config` may be unknown.
    pub fn validate(&self, name: &str, config: &Value) -> Result<Vec<Diagnostic>> {
        let registration = Registration::find(name)?;
        Ok(objections(&self.block(registration), config, || blocks::check(registration, config)))
    }

    /// The connection with the settings of `own_block`, and the provider's for what that leaves unset.
    pub async fn connect(&self, service: Connector, own_block: &Value) -> Result<Arc<Connection>> {
        self.connect_with(service, &self.settings(service, own_block)?).await
    }

    pub fn settings(&self, service: Connector, own_block: &Value) -> Result<Value> {
        service.inherit(self.provider_config.lock().unwrap().get(service.name), own_block)
    }

    /// Issues a lease and starts its delivery. If that fails, whatever it made is released with
    /// `undo`, and `report` says what is left.
    pub async fn open(
        &self,
        name: &str,
        config: Value,
        undo: Patience,
        report: &mut Vec<Diagnostic>,
    ) -> Result<Opened> {
        self.open_under(&[], name, config, undo, report).await
    }

    /// Like [`Self::open`], with the ids of open leases that have to end after this one.
    pub async fn open_under(
        &self,
        parents: &[String],
        name: &str,
        config: Value,
        undo: Patience,
        report: &mut Vec<Diagnostic>,
    ) -> Result<Opened> {
        if let Some(objection) = self.validate(name, &config)?.into_iter().next() {
            return Err(objection.message);
        }
        let registration = Registration::find(name)?;
        let (connection, source, mut terms) = self.prepare(registration, &config, report).await?;
        terms.parents.extend(parents.iter().filter_map(|id| Some(self.open.lock().unwrap().get(id)?.number)));
        terms.parents.sort_unstable();
        terms.parents.dedup();
        let (lease, opening) = self.driver().open(connection, Some(source), terms);
        let issued = opening.await.unwrap_or_else(|_| Err(report::crashed()));
        self.open.lock().unwrap().insert(lease.id.clone(), lease.clone());
        report.extend(lease.warnings.take().into_iter().chain(self.ledger_warning(&lease)).map(Diagnostic::warning));
        let opened = async { self.hand_over(registration, config, &lease, issued?).await }.await;
        if opened.is_err() {
            lease.reject();
            report.extend(self.release(&lease.id, undo).await);
        }
        opened
    }

    /// When the lease's next renewal is due, after waiting up to `limit` for one that is due now.
    pub async fn next_renewal(&self, id: &str, limit: Duration) -> Option<Timestamp> {
        let lease = self.open.lock().unwrap().get(id)?.clone();
        lease.next_renewal(limit).await
    }

    /// Ends a lease. Returns warnings, and an error for each credential whose revocation has failed.
    pub async fn release(&self, id: &str, patience: Patience) -> Vec<Diagnostic> {
        let Some(lease) = self.open.lock().unwrap().remove(id) else { return Vec::new() };
        let mut report = Vec::from_iter(self.ledger_warning(&lease).map(Diagnostic::warning));
        report.extend(lease.release(patience).await);
        if self.only_warns_of_failed_revocations() {
            report.iter_mut().for_each(|diagnostic| diagnostic.severity = Severity::Warning);
        }
        report
    }

    pub fn only_warns_of_failed_revocations(&self) -> bool {
        blocks::only_warns_of_failed_revocations(&self.provider_config.lock().unwrap())
    }

    /// Runs work that must finish even if the caller is dropped. A drain waits for it.
    pub async fn track<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Result<T> {
        self.tasks.spawn(work).await.map_err(|_| report::crashed())
    }

    /// Revokes every lease that is left, and then our own logins. What cannot be revoked within the
    /// limits stays in the ledger.
    pub async fn drain(&self, limits: DrainLimits) {
        let driver = self.driver();
        self.open_connections().for_each(|connection| connection.journal.announce_end());
        self.tasks.close();
        let _ =
            tokio::join!(driver.drain(Role::Lease, limits), tokio::time::timeout(limits.retries, self.tasks.wait()));
        driver.drain(Role::Login, limits).await;
        self.open_connections().for_each(|connection| connection.journal.close());
        self.delivery.stop();
    }

    /// After a drain, each credential that may still work, by its description.
    pub fn left(&self) -> Vec<(String, Diagnostic)> {
        let severity = if self.only_warns_of_failed_revocations() { Severity::Warning } else { Severity::Error };
        let owed = self.open_connections().flat_map(|connection| connection.journal.owed());
        owed.filter(|(_, owed)| !owed.has_ended(clock::now()))
            .map(|(name, owed)| (Diagnostic { severity, message: report::left(name, &owed) }, owed))
            .map(|(diagnostic, owed)| (owed.record.description, diagnostic))
            .collect()
    }

    async fn prepare(
        &self,
        registration: Registration,
        config: &Value,
        report: &mut Vec<Diagnostic>,
    ) -> Result<(Arc<Connection>, Source, Terms)> {
        let (kind, args) = (registration.kind, LeaseArgs::of(config)?);
        let settings = self.settings(kind.service(), config.get(kind.service().name))?;
        let connection = self.connect_with(kind.service(), &settings).await?;
        let issuer = kind.issuer(&connection, config)?;
        let sweeps = self.sweeps.of(connection.scope().clone());
        let warnings = sweeps.run(&Ledger::new(&self.env), &connection, find_kind, &*issuer).await;
        report.extend(warnings.into_iter().map(Diagnostic::warning));
        let reusing = self.reuse.wrap(&issuer, config, connection.scope(), &self.env, report).await?;
        let terms = Terms {
            role: Role::Lease,
            parents: self.lineage.lock().unwrap().parents(config.strings().chain(settings.strings())),
            renew_every: args.renew_every,
            keep: if reusing.is_some() { Keep::Always } else { args.keep },
        };
        let delivery_advice = Delivery::advice(registration.channels);
        Ok((connection, Source { issuer: reusing.unwrap_or(issuer), delivery_advice }, terms))
    }

    /// Starts the delivery of a lease that has been issued, and puts its results together.
    async fn hand_over(
        &self,
        registration: Registration,
        config: Value,
        lease: &Arc<Lease>,
        (results, life): (Value, Life),
    ) -> Result<Opened> {
        let renew_at = lease.renew_at();
        let delivered = self.delivery.start(registration.channels, &config, &results, lease).await?;
        let results = results.merged(Times::of(life, renew_at)).merged(delivered.clone());
        let block = self.block(registration);

        // A later lease that is configured with one of these secrets or paths has to end before this one.
        let secrets = block.attributes.iter().filter(|attribute| attribute.sensitive);
        let paths = delivered.strings().filter(|result| result.contains(&lease.id));
        // A result that only repeats an argument would make each such lease the parent of the next.
        let is_new = |result: &&str| !config.strings().any(|argument| argument.contains(*result));
        let mut lineage = self.lineage.lock().unwrap();
        for result in secrets.flat_map(|secret| results.get(&secret.name).strings()).filter(is_new).chain(paths) {
            lineage.add(lease.number, result);
        }
        Ok(Opened { id: lease.id.clone(), result: block.overlay(config, &results), renew_at })
    }

    fn open_connections(&self) -> impl Iterator<Item = Arc<Connection>> {
        self.connections.values().into_iter().filter_map(|cell| cell.get().cloned())
    }

    async fn connect_with(&self, service: Connector, settings: &Value) -> Result<Arc<Connection>> {
        let open = async || {
            let connection = Connection::open(service, settings, &self.env).await?;
            self.driver().adopt_logins_of(&connection);
            Ok(connection)
        };
        let key = format!("{} {}", service.name, sha256_hex(settings.clone().into_msgpack()));
        self.connections.of(key).get_or_try_init(open).await.cloned()
    }

    fn ledger_warning(&self, lease: &Lease) -> Option<Error> {
        let failure = lease.connection.journal.failure()?;
        self.has_warned_of_ledger.set(()).ok().map(|()| report::unwritable_ledger(&failure))
    }

    pub fn block(&self, registration: Registration) -> Arc<Block> {
        let make = || Arc::new(blocks::ephemeral_block(registration));
        self.blocks.lock().unwrap().entry(registration.kind.name()).or_insert_with(make).clone()
    }

    fn driver(&self) -> &Driver {
        self.driver.get_or_init(Driver::start)
    }
}
