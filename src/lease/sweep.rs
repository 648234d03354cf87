//! Finishing what dead processes left in the ledger.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};

use super::held::Held;
pub use super::held::expiry_in_words;
use super::ledger::{Contents, Entry, Journal, Ledger, Owed, Scope};
use super::revocation::Revocation;
use super::{AnyKind, Connection, Life};
use crate::{Error, Result};

/// How long an Open spends on others' leftovers. The rest waits for the next one.
const OPEN_LIMIT: Duration = Duration::from_secs(20);
/// How long to keep trying to remove what an expired credential left, which is only clutter.
const CLUTTER_LIMIT: SignedDuration = SignedDuration::from_hours(7 * 24);
/// A provider that is stuck gives up within 10 s, but goes on while it makes progress.
const ENDING_LIMIT: Duration = Duration::from_secs(60);
/// Each is an open file.
const JOURNALS_AT_ONCE: usize = 16;
/// A warning lists this many, and counts the rest.
const MAX_LISTED: usize = 10;
const HOW_TO_RETRY: &str = "To list them, or to try again with another login, run:\n    terraform-provider-lease status\n    terraform-provider-lease sweep";

pub enum Finding {
    Revoked(Owed),
    Left(Owed, Error),
    Notice(Error),
}

impl Owed {
    pub fn has_expired(&self) -> bool {
        Life::fixed(self.expires_at).has_expired()
    }

    /// Whether it has expired, and left nothing that is worth a call.
    pub fn is_over(&self) -> bool {
        let grace = if self.outlasts_expiry { CLUTTER_LIMIT } else { SignedDuration::ZERO };
        self.expires_at.is_some_and(|end| end <= Timestamp::now() - grace)
    }

    /// When it ends, why it was not revoked, and what to do.
    pub fn explain(&self, failure: &Error) -> String {
        let end = match (failure.is_untraceable(), self.expires_at) {
            (false, end) => expiry_in_words(end),
            (true, None) => "Its expiry is not known, and it is reported only this once.".into(),
            (true, end) => format!("{} It is reported only this once.", expiry_in_words(end)),
        };
        format!("{end}\n{failure}\n{}", self.removal)
    }
}

fn read(path: &Path) -> Option<Contents> {
    Journal::read(path).ok().flatten()
}

/// Waits for providers that are shutting down, as they do for a while after their CLI is killed.
pub async fn wait_for_ending(ledger: &Ledger) {
    let waiting = async {
        for path in ledger.paths(None) {
            while read(&path).is_some_and(|found| found.is_ending && !found.is_abandoned) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    };
    let _ = tokio::time::timeout(ENDING_LIMIT, waiting).await;
}

/// Revokes what dead processes left at the connection's own address, and takes their notices.
pub async fn sweep(ledger: &Ledger, connection: &Arc<Connection>, kinds: &[&dyn AnyKind], found: &Mutex<Vec<Finding>>) {
    let sweep_journal = async |path: PathBuf| {
        let Some(contents) =
            read(&path).filter(|found| found.is_abandoned && found.journal.scope == *connection.scope())
        else {
            return;
        };
        let journal = &contents.journal;
        stream::iter(contents.entries)
            .for_each_concurrent(None, |(id, entry)| async move {
                let finding = settle(journal, id, entry, connection, kinds).await;
                found.lock().unwrap().extend(finding);
            })
            .await;
        journal.close();
    };
    stream::iter(ledger.paths(Some(connection.scope()))).for_each_concurrent(JOURNALS_AT_ONCE, sweep_journal).await;
}

async fn settle(
    journal: &Journal,
    id: String,
    entry: Entry,
    connection: &Arc<Connection>,
    kinds: &[&dyn AnyKind],
) -> Option<Finding> {
    let mut owed = match entry {
        Entry::Owed(owed) => owed,
        Entry::Notice { summary, detail } => {
            journal.remove(&id);
            return Some(notice(&summary, detail));
        }
    };
    let outcome = revoke(&id, &owed, connection, kinds).await;
    let is_harmless = owed.has_expired() && !outcome.as_ref().is_err_and(Error::is_lasting);
    match outcome {
        Ok(()) => {
            journal.remove(&id);
            (!is_harmless).then_some(Finding::Revoked(owed))
        }
        // What it left is only clutter, and is tried again without a word.
        Err(_) if is_harmless => None,
        Err(failure) if failure.is_untraceable() => {
            journal.remove(&id);
            Some(Finding::Left(owed, failure))
        }
        Err(failure) => {
            owed.expires_at = owed.expires_at.filter(|_| !failure.is_lasting());
            if owed.failure.replace(failure.cause()) != owed.failure {
                journal.put(&id, Entry::Owed(owed.clone()));
            }
            Some(Finding::Left(owed, failure))
        }
    }
}

async fn revoke(id: &str, owed: &Owed, connection: &Arc<Connection>, kinds: &[&dyn AnyKind]) -> Result<()> {
    if owed.is_over() {
        return Ok(());
    }
    let kind = kinds.iter().find(|kind| kind.name() == owed.kind && kind.service().name == connection.scope().service);
    let credential =
        kind.ok_or_else(|| Error::new("Another version of the provider made it"))?.recall(connection, &owed.handle)?;
    Revocation::new(Held { name: id.into(), connection: connection.clone(), credential, expires_at: owed.expires_at })
        .attempt()
        .await
}

fn notice(summary: &str, detail: String) -> Finding {
    Finding::Notice(Error::new(format!("In an earlier run: {summary}")).detail(detail))
}

/// Takes the notices and drops the expired entries of every dead process, which needs no login.
pub fn discard_settled(ledger: &Ledger) -> Vec<Finding> {
    let mut notices = Vec::new();
    for contents in ledger.paths(None).iter().filter_map(|path| read(path)).filter(|found| found.is_abandoned) {
        for (id, entry) in contents.entries {
            match entry {
                Entry::Owed(owed) if !owed.is_over() => continue,
                Entry::Owed(_) => {}
                Entry::Notice { summary, detail } => notices.push(notice(&summary, detail)),
            }
            contents.journal.remove(&id);
        }
        contents.journal.close();
    }
    notices
}

/// Sweeps, and returns warnings about what is left.
///
/// The CLIs show only the first of the warnings that share a summary, and some of these are never
/// given again. So each has a summary of its own, which names the connection.
pub(super) async fn before_open(ledger: &Ledger, connection: &Arc<Connection>, kinds: &[&dyn AnyKind]) -> Vec<Error> {
    let found = Mutex::default();
    let is_complete = tokio::time::timeout(OPEN_LIMIT, sweep(ledger, connection, kinds, &found)).await.is_ok();
    let (mut notices, mut left) = (BTreeMap::<String, Vec<String>>::new(), Vec::new());
    let mut can_retry = !is_complete;
    for finding in found.into_inner().unwrap() {
        match finding {
            Finding::Revoked(_) => {}
            Finding::Notice(notice) => notices.entry(notice.summary().into()).or_default().push(notice.explanation()),
            Finding::Left(owed, failure) => {
                can_retry |= !owed.needs_secret && !failure.is_untraceable();
                left.push(format!("{}. {}", owed.credential, owed.explain(&failure)));
            }
        }
    }
    let Scope { service, address } = connection.scope();
    let warning = |summary: &str, items| Error::new(format!("{summary} ({service}, {address})")).detail(listed(items));
    let mut warnings: Vec<_> = notices.into_iter().map(|(summary, details)| warning(&summary, details)).collect();
    if !is_complete {
        left.insert(0, format!("Not everything could be revoked within {OPEN_LIMIT:?}."));
    }
    if !left.is_empty() {
        let warning = warning("An earlier run left credentials active", left);
        warnings.push(if can_retry { warning.remedy(HOW_TO_RETRY) } else { warning });
    }
    warnings
}

fn listed(mut items: Vec<String>) -> String {
    if items.len() > MAX_LISTED {
        let more = format!("And {} more.", items.len() - MAX_LISTED);
        items.splice(MAX_LISTED.., [more]);
    }
    items.join("\n\n")
}
