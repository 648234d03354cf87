//! The table of live leases, behind Open, Renew, Close and Shutdown.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{OnceCell, oneshot};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::keeper::Keeper;
use super::ledger::{Ledger, Scope};
use super::reuse::{self, Reuse};
use super::revocation::{CLOSE_LIMIT, Revocation};
use super::{AnyKind, Closing, Connection, Connector, Issuer, Lease, sweep};
use crate::host::{Env, sha256_hex};
use crate::schema::{self, Block, Diagnostic, Value, decode, rfc3339};
use crate::{Error, Result};

/// How long Shutdown waits for the answer to a create that is under way.
const CREATE_LIMIT: Duration = Duration::from_secs(15);
/// And for the revocations that it starts only at its end.
const LAST_CALL_LIMIT: Duration = Duration::from_secs(3);

#[derive(Deserialize, JsonSchema)]
struct RenewalArgs {
    /// Renew at least this often, where the credential can be renewed. By default, at about two
    /// thirds of the life that the service granted.
    renew_every: Option<schema::Duration>,
}

#[derive(Deserialize, JsonSchema)]
struct RevocationArgs {
    /// Set to `false` to leave the credential working after the run. No sweep touches it then.
    revoke_on_close: Option<bool>,
}

#[derive(Serialize, JsonSchema)]
struct Times {
    /// When the value stops working unless it is renewed (RFC 3339, UTC). Null if it never does.
    expires_at: Option<String>,
    /// When it is first due for renewal (RFC 3339, UTC). Null if it is not renewed.
    renew_at: Option<String>,
}

pub struct Open {
    pub lease: Arc<Lease>,
    pub issuer: Arc<dyn Issuer>,
    pub results: Value,
    pub renew_at: Option<Timestamp>,
}

pub struct Engine {
    env: Env,
    kinds: &'static [&'static dyn AnyKind],
    connections: Mutex<HashMap<String, Arc<OnceCell<Arc<Connection>>>>>,
    swept: Mutex<HashSet<Scope>>,
    reuse: Reuse,
    table: Mutex<Table>,
    tasks: TaskTracker,
    /// The calls that create a credential and have not been answered.
    creates: TaskTracker,
    shutdown: CancellationToken,
    last_call: CancellationToken,
    has_warned_of_queue: AtomicBool,
}

#[derive(Default)]
struct Table {
    open: HashMap<String, (Arc<Lease>, Arc<Connection>)>,
    /// Closed, with an outcome that the user has not been told yet.
    closing: BTreeMap<String, Arc<Lease>>,
    /// Which lease a result came from, by the result's hash.
    sources: HashMap<String, Weak<Lease>>,
}

impl Engine {
    pub fn new(env: Env, kinds: &'static [&'static dyn AnyKind]) -> Self {
        Self {
            env,
            kinds,
            connections: Mutex::default(),
            swept: Mutex::default(),
            reuse: Reuse::default(),
            table: Mutex::default(),
            tasks: TaskTracker::new(),
            creates: TaskTracker::new(),
            shutdown: CancellationToken::new(),
            last_call: CancellationToken::new(),
            has_warned_of_queue: false.into(),
        }
    }

    /// Adds the arguments and results that every lease has.
    pub fn extend_block(kind: &dyn AnyKind, block: Block) -> Block {
        let block = block.with_arguments(Block::of::<RenewalArgs>()).with_results(Block::of::<Times>());
        let block = if kind.is_reusable() { block.with_arguments(Block::of::<reuse::Args>()) } else { block };
        match kind.closing() {
            Closing::Revokes(_) => block.with_arguments(Block::of::<RevocationArgs>()),
            Closing::Expires(_) => block,
        }
    }

    pub async fn connect(&self, service: Connector, settings: &Value) -> Result<Arc<Connection>> {
        let key = format!("{} {}", service.name, sha256_hex(settings.clone().into_msgpack()));
        let connection = self.connections.lock().unwrap().entry(key).or_default().clone();
        connection.get_or_try_init(|| Connection::open(service, settings, &self.env)).await.cloned()
    }

    /// Runs work that must finish even if the CLI dies. Shutdown waits for it.
    pub async fn track<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Result<T> {
        self.tasks.spawn(work).await.map_err(|_| crashed())
    }

    pub async fn open(
        &self,
        kind: &'static dyn AnyKind,
        config: &Value,
        settings: &Value,
        report: &mut Vec<Diagnostic>,
    ) -> Result<Open> {
        let connection = self.connect(kind.service(), settings).await?;
        let issuer = kind.issuer(&connection, config)?;
        if self.swept.lock().unwrap().insert(connection.scope().clone()) {
            let warnings = sweep::before_open(&Ledger::new(&self.env), &connection, self.kinds).await;
            report.extend(warnings.into_iter().map(Diagnostic::warning));
        }
        let slot = self.reuse.slot(&*issuer, config, connection.scope(), &self.env, report).await?;
        if self.shutdown.is_cancelled() {
            return Err(Error::new("The provider is shutting down"));
        }
        let lease = Arc::new(Lease::new(kind.renewal(), self.shutdown.child_token(), self.last_call.clone()));
        let keeper = Keeper {
            kind,
            issuer: issuer.clone(),
            connection: connection.clone(),
            lease: lease.clone(),
            renew_every: decode::<RenewalArgs>(config)?.renew_every.map(|every| every.0.unsigned_abs()),
            kept: slot.is_some() || decode::<RevocationArgs>(config)?.revoke_on_close == Some(false),
            slot,
            tasks: self.tasks.clone(),
            creates: self.creates.clone(),
            held: Mutex::default(),
        };
        let holds_on_parents: Vec<_> = {
            let table = self.table.lock().unwrap();
            let parents = config
                .strings()
                .chain(settings.strings())
                .filter_map(|text| table.sources.get(&sha256_hex(text))?.upgrade());
            parents.map(|parent| parent.dependents.token()).collect()
        };
        let (answer, answered) = oneshot::channel();
        self.tasks.spawn(async move {
            let mut report = Vec::new();
            let outcome = keeper.issue(&mut report).await;
            let is_issued = outcome.is_ok();
            let shown: Vec<_> = report.iter().map(|diagnostic| diagnostic.message.clone()).collect();
            let _ = answer.send((outcome, report));
            if is_issued {
                tokio::spawn(keeper.connection.clone().keep_alive());
                keeper.keep(&shown).await;
            }
            drop(holds_on_parents);
        });
        let (outcome, issuing) = answered.await.map_err(|_| crashed())?;
        report.extend(issuing);
        let state = lease.state.borrow().clone();
        let times = Times { expires_at: state.life.expires_at.map(rfc3339), renew_at: state.renew_at.map(rfc3339) };
        let results = outcome?.merged(json!(times).into());
        self.table.lock().unwrap().open.insert(lease.id.clone(), (lease.clone(), connection));
        Ok(Open { lease, issuer, results, renew_at: state.renew_at })
    }

    /// Notes that `lease` has to outlive any lease that is configured with one of these results.
    pub fn provides<'a>(&self, lease: &Arc<Lease>, results: impl Iterator<Item = &'a str>) {
        self.table.lock().unwrap().sources.extend(results.map(|result| (sha256_hex(result), Arc::downgrade(lease))));
    }

    pub async fn renew(&self, id: &str) -> Option<Timestamp> {
        let lease = self.table.lock().unwrap().open.get(id)?.0.clone();
        lease.join_renewal().await
    }

    /// Returns warnings, and an error for each credential that is still alive.
    ///
    /// Terraform closes leases one at a time. So a Close does not wait for a lease that depends on
    /// this one, for a service that revokes in the background, or for one that has stopped
    /// answering. The last Close does, for all.
    pub async fn close(&self, id: &str) -> Vec<Diagnostic> {
        let (lease, connection, all_if_last) = {
            let mut table = self.table.lock().unwrap();
            let Some((lease, connection)) = table.open.remove(id) else { return Vec::new() };
            table.closing.insert(id.into(), lease.clone());
            (lease, connection, table.open.is_empty().then(|| table.closing.values().cloned().collect::<Vec<_>>()))
        };
        lease.closed.cancel();
        let due = match all_if_last {
            Some(all) => {
                let _ = timeout(CLOSE_LIMIT, join_all(all.iter().map(|lease| lease.revoked()))).await;
                all
            }
            None if lease.is_held_up() || connection.queue.is_stuck() => Vec::new(),
            None => match timeout(CLOSE_LIMIT, lease.revocations_accepted()).await {
                Ok(revocations) if !revocations.iter().all(Revocation::is_finished) => Vec::new(),
                Ok(_) => vec![lease.clone()],
                Err(_) => {
                    connection.queue.waited_in_vain();
                    vec![lease.clone()]
                }
            },
        };
        let notices = std::mem::take(&mut *lease.notices.lock().unwrap());
        notices.keys().for_each(|id| connection.journal.remove(id));
        notices
            .into_values()
            .map(Diagnostic::warning)
            .chain(due.iter().flat_map(|lease| self.report_on(lease)))
            .collect()
    }

    /// Only the first call for a lease says anything.
    fn report_on(&self, lease: &Lease) -> Vec<Diagnostic> {
        if self.table.lock().unwrap().closing.remove(&lease.id).is_none() {
            return Vec::new();
        }
        let revocations = lease.state.borrow().revocations.clone();
        let (waiting, due): (Vec<_>, Vec<_>) =
            revocations.iter().flatten().partition(|revocation| revocation.is_waiting_its_turn());
        let mut report: Vec<_> = due.into_iter().filter_map(Revocation::failure).map(Diagnostic::from).collect();
        if (revocations.is_none() || !waiting.is_empty()) && !self.has_warned_of_queue.swap(true, Ordering::Relaxed) {
            report.push(Diagnostic::warning(
                Error::new("Credentials are still being revoked")
                    .detail("The provider goes on until it has finished, and the CLI waits for it.")
                    .remedy("To see afterwards that nothing was left, run:\n    terraform-provider-lease status"),
            ));
        }
        report
    }

    /// Revokes all that is left, waiting only while that makes progress, and logs out.
    pub async fn shut_down(&self) {
        self.shutdown.cancel();
        self.tasks.close();
        self.creates.close();
        let connections =
            || self.connections.lock().unwrap().values().filter_map(|cell| cell.get().cloned()).collect::<Vec<_>>();
        connections().iter().for_each(|connection| connection.journal.announce_end());
        let _ = timeout(CREATE_LIMIT, self.creates.wait()).await;
        let mut limit = CLOSE_LIMIT;
        while timeout(limit, self.tasks.wait()).await.is_err()
            && connections().iter().any(|connection| connection.queue.is_moving())
        {
            limit = Duration::from_millis(500);
        }
        // A lease that is stuck must not keep the one that made it alive too.
        let held_up: Vec<_> = self
            .table
            .lock()
            .unwrap()
            .sources
            .values()
            .filter_map(Weak::upgrade)
            .filter(|lease| lease.is_held_up())
            .collect();
        self.last_call.cancel();
        let _ = timeout(LAST_CALL_LIMIT, join_all(held_up.iter().map(|lease| lease.revoked()))).await;
        join_all(connections().iter().map(|connection| connection.close())).await;
    }
}

fn crashed() -> Error {
    Error::new("The provider has a bug")
        .detail("One of its tasks crashed. TF_LOG=DEBUG shows where.")
        .remedy("Please report it, and look for what was left with:\n    terraform-provider-lease status")
}
