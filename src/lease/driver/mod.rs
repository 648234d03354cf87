//! The one task that owns the machine. It keeps the time, makes the calls and writes the ledger.
//!
//! It runs apart from its callers, who are dropped when the CLI dies and stop coming after a Ctrl-C.

mod lease;
mod task;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use tokio::sync::{mpsc, oneshot};

use super::connection::Connection;
use super::credential::Life;
use super::dyn_kind::Issuer;
use super::logins::OwnLogin;
use super::machine::{DrainLimits, Event, Reply, Role, Terms};
use super::warnings::Warnings;
use crate::Result;
use crate::host::random_hex;
use crate::schema::Value;
pub use lease::Lease;
use task::{Message, Task};

pub struct Source {
    pub issuer: Arc<dyn Issuer>,
    /// How to keep a consumer supplied, for a run that outlives a credential.
    pub delivery_advice: String,
}

type Opening = oneshot::Receiver<Result<(Value, Life)>>;

/// The way to the task. Clones share it.
#[derive(Clone)]
pub struct Driver {
    inbox: mpsc::UnboundedSender<Message>,
    next_id: Arc<AtomicU64>,
}

impl Driver {
    pub fn start() -> Self {
        let (inbox, messages) = mpsc::unbounded_channel();
        tokio::spawn(Task::run(messages));
        Self { inbox, next_id: Arc::default() }
    }

    /// Starts to issue a lease's first credential. The lease has to be released also when that fails.
    pub fn open(&self, connection: Arc<Connection>, source: Option<Source>, terms: Terms) -> (Arc<Lease>, Opening) {
        let (id, number, driver) = (random_hex(12), self.next_id.fetch_add(1, Ordering::Relaxed), self.clone());
        let warnings = Warnings::new(id.clone(), connection.clone()).into();
        let (renew_at, attachments) = (Default::default(), Some(Vec::new()).into());
        let lease = Arc::new(Lease { id, number, connection, warnings, driver, source, renew_at, attachments });
        let (reply, opening) = oneshot::channel();
        let _ = self.inbox.send((Some(lease.clone()), Event::Open(number, terms, reply)));
        (lease, opening)
    }

    pub async fn drain(&self, role: Role, limits: DrainLimits) {
        let _ = self.ask(|reply| Event::Drain(role, limits, reply)).await;
    }

    /// Makes a lease of each token that the connection's client gets for its own calls.
    pub fn adopt_logins_of(&self, connection: &Arc<Connection>) {
        let Some(logins) = connection.client.own_logins() else { return };
        let (driver, connection) = (self.clone(), Arc::downgrade(connection));
        logins.hand_to(Box::new(move || {
            let connection = Weak::upgrade(&connection).expect("a connection lasts as long as its session");
            let terms = Terms { role: Role::Login, ..Terms::default() };
            let (lease, driver) = (driver.open(connection, None, terms).0.number, driver.clone());
            OwnLogin { lease, send: Box::new(move |event| driver.send(event)) }
        }));
    }

    fn send(&self, event: Event) {
        let _ = self.inbox.send((None, event));
    }

    fn ask<T>(&self, event: impl FnOnce(Reply<T>) -> Event) -> oneshot::Receiver<T> {
        let (reply, answer) = oneshot::channel();
        self.send(event(reply));
        answer
    }
}
