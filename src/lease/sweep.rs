//! Finishing what dead processes left in the ledger.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};

use super::held::{Held, expiry_in_words};
use super::ledger::{Contents, Entry, Journal, Ledger, Owed};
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

    pub fn expiry(&self) -> String {
        expiry_in_words(self.expires_at)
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
        Err(failure) if !is_harmless && !failure.is_untraceable() => {
            owed.expires_at = owed.expires_at.filter(|_| !failure.is_lasting());
            if owed.failure.replace(failure.cause()) != owed.failure {
                journal.put(&id, Entry::Owed(owed.clone()));
            }
            Some(Finding::Left(owed, failure))
        }
        Err(_) if is_harmless && !owed.is_over() => None,
        outcome => {
            journal.remove(&id);
            (!is_harmless).then(|| match outcome {
                Ok(()) => Finding::Revoked(owed),
                Err(failure) => Finding::Left(owed, failure),
            })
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
pub(super) async fn before_open(ledger: &Ledger, connection: &Arc<Connection>, kinds: &[&dyn AnyKind]) -> Vec<Error> {
    let found = Mutex::default();
    let is_complete = tokio::time::timeout(OPEN_LIMIT, sweep(ledger, connection, kinds, &found)).await.is_ok();
    let (mut warnings, mut left) = (Vec::new(), Vec::new());
    for finding in found.into_inner().unwrap() {
        match finding {
            Finding::Revoked(_) => {}
            Finding::Notice(notice) => warnings.push(notice),
            Finding::Left(owed, failure) => {
                left.push(format!("{}. {}\n{failure}\n{}\n", owed.credential, owed.expiry(), owed.removal))
            }
        }
    }
    if left.len() > MAX_LISTED {
        let more = format!("And {} more.", left.len() - MAX_LISTED);
        left.splice(MAX_LISTED.., [more]);
    }
    if !is_complete {
        left.push(format!("Not everything could be revoked within {OPEN_LIMIT:?}."));
    }
    if !left.is_empty() {
        let warning = Error::new("An earlier run left credentials active").detail(left.join("\n").trim_end());
        warnings.push(warning.remedy("To list them, or to try again with another login, run:\n    terraform-provider-lease status\n    terraform-provider-lease sweep"));
    }
    warnings
}
