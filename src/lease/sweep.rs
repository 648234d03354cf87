//! Finishing what dead processes left in the ledger.

mod before_open;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::connection::Connection;
use super::credential::{Credential, Record, Revocability};
use super::dyn_kind::{AnyKind, Issuer};
use super::history::History;
use super::ledger::{Claim, Contents, Entry, Journal, Ledger};
use super::verdict::{Answer, Owed, Verdict};
use crate::host::clock;
use crate::{Error, Result};
pub use before_open::BeforeOpen;

/// How long `sweep` waits for a provider that is shutting down, or for another sweep.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(100);
/// Sweeping a journal takes two open files.
const JOURNALS_AT_ONCE: usize = 16;

/// Finds a kind by its name.
pub type Kinds = fn(&str) -> Option<&'static dyn AnyKind>;

pub enum Finding {
    /// The verdict on the entry with this name.
    Credential(String, Box<Owed>, Verdict),
    Notice(Error),
}

pub struct Sweep<'a> {
    pub ledger: &'a Ledger,
    pub connection: &'a Connection,
    pub kinds: Kinds,
    pub on_finding: &'a (dyn Fn(Finding) + Sync),
}

/// The lease that waits for a sweep, and lends it the arguments that `ByNextRun` credentials need.
#[derive(Clone, Copy)]
struct Opener<'a> {
    issuer: &'a dyn Issuer,
    /// Whether no other lease of this process has swept the scope.
    is_first: bool,
}

impl Opener<'_> {
    /// An entry with another revoker is passed over, since a later lease of this run may revoke it.
    fn deals_with(self, entry: &Entry) -> bool {
        match entry {
            Entry::Owed(owed) if is_by_next_run(owed) && !owed.is_over(clock::now()) => {
                self.issuer.take_over(&owed.record).is_some()
            }
            _ => self.is_first,
        }
    }
}

impl Sweep<'_> {
    /// Revokes what dead processes left at the connection's own address, and takes their notices.
    pub async fn run(&self) {
        self.run_for(None).await;
    }

    async fn run_for(&self, opener: Option<Opener<'_>>) {
        let journals = stream::iter(self.ledger.journals(Some(self.connection.scope())));
        journals.for_each_concurrent(JOURNALS_AT_ONCE, |path| self.finish(path, opener)).await;
    }

    async fn finish(&self, path: PathBuf, opener: Option<Opener<'_>>) {
        // Thousands of journals must not hold up the calls that are under way.
        tokio::task::yield_now().await;
        let Some((_claim, mut contents)) = claim(&path) else { return };
        contents.entries.retain(|_, entry| opener.is_none_or(|opener| opener.deals_with(entry)));
        let journal = &contents.journal;
        if journal.scope != *self.connection.scope() {
            return;
        }
        let settle = async |(name, entry): (String, Entry)| match entry {
            Entry::Owed(mut owed) => {
                let (asked_at, answer) = (clock::now(), self.revoke(&owed, opener).await);
                let is_old_news = opener.is_some() && repeats_own_warning(&owed, &answer);
                let is_refusal = matches!(answer, Answer::NotAllowed(_));
                let verdict = match answer {
                    // The credential has expired, and this login sees no object of it to remove.
                    Answer::NotAllowed(_) if is_by_next_run(&owed) && owed.has_ended(asked_at) => Verdict::Expired,
                    answer => owed.judge(answer, asked_at, clock::now()),
                };
                if let Verdict::Alive(failure) = &verdict {
                    record_failure(journal, &name, &mut owed, failure, is_refusal);
                }
                let finding = record(journal, &self.connection.history, name, verdict, owed);
                if !is_old_news {
                    (self.on_finding)(finding);
                }
            }
            Entry::Notice { summary, detail } => (self.on_finding)(take_notice(journal, &name, &summary, detail)),
        };
        stream::iter(contents.entries).for_each_concurrent(None, settle).await;
        journal.close();
    }

    async fn revoke(&self, owed: &Owed, opener: Option<Opener<'_>>) -> Answer {
        let credential = match owed.record.revocability {
            _ if owed.is_over(clock::now()) => None,
            Revocability::WithSecret | Revocability::Unidentified => None,
            Revocability::ByNextRun => opener.and_then(|opener| opener.issuer.take_over(&owed.record)).map(Ok),
            Revocability::ById | Revocability::OnlyExpires | Revocability::NotOwed => Some(self.recall(&owed.record)),
        };
        match credential {
            Some(Ok(credential)) => self.connection.revoke(&*credential, || ()).await,
            Some(Err(failure)) => Answer::Failed(failure),
            None => not_asked(owed),
        }
    }

    fn recall(&self, record: &Record) -> Result<Arc<dyn Credential>> {
        let kind = (self.kinds)(&record.kind).filter(|kind| kind.service().name == self.connection.scope().service);
        let kind = kind.ok_or_else(|| Error::new("Another version of the provider made it"))?;
        kind.recall(self.connection, &record.handle)
    }
}

fn is_by_next_run(owed: &Owed) -> bool {
    owed.record.revocability == Revocability::ByNextRun
}

/// A login that may issue and not revoke gets that warning from each of its own runs. Its earlier
/// credentials would only repeat it.
fn repeats_own_warning(owed: &Owed, answer: &Answer) -> bool {
    !is_by_next_run(owed) && owed.is_refusal_shown && matches!(answer, Answer::NotAllowed(_))
}

fn not_asked(owed: &Owed) -> Answer {
    Answer::Failed(Error::new(owed.why_no_sweep_can().unwrap_or("The service was not asked")))
}

/// Writes to the ledger why the service did not revoke the credential, if that is news.
fn record_failure(journal: &Journal, name: &str, owed: &mut Owed, failure: &Error, is_refusal: bool) {
    let was_asked = owed.why_no_sweep_can() != Some(failure.summary());
    let is_news = owed.failure != Some(failure.cause()) || owed.is_refusal_shown != is_refusal;
    if was_asked && is_news {
        (owed.failure, owed.is_refusal_shown) = (Some(failure.cause()), is_refusal);
        journal.put(name, Entry::Owed(owed.clone()));
    }
}

/// Writes the verdict on an entry to the history, and settles the entry if the credential is gone.
fn record(journal: &Journal, history: &History, name: String, verdict: Verdict, owed: Owed) -> Finding {
    history.swept(&journal.scope, &name, &owed, &verdict);
    if verdict.settles_entry() {
        journal.remove(&name);
    }
    Finding::Credential(name, owed.into(), verdict)
}

fn take_notice(journal: &Journal, name: &str, summary: &str, detail: String) -> Finding {
    journal.remove(name);
    Finding::Notice(Error::new(format!("In an earlier run: {summary}")).detail(detail))
}

/// Claims and reads a dead process's journal. None if another process is sweeping it.
pub fn claim(path: &Path) -> Option<(Option<Claim>, Contents)> {
    let read = || Journal::read(path).ok().flatten().filter(|contents| contents.is_abandoned);
    let contents = read()?;
    // Entries that are over need no claim, which is slow: two processes can safely drop them at once.
    if contents.entries.values().all(|entry| matches!(entry, Entry::Owed(owed) if owed.is_over(clock::now()))) {
        return Some((None, contents));
    }
    Some((Some(Claim::try_take(path)?), read()?))
}

/// Waits for providers that are shutting down, as they do for a while after their CLI is killed, and
/// for other sweeps.
pub async fn wait_for_others(ledger: &Ledger) {
    let is_busy = |path: &Path| match Journal::read(path) {
        Ok(Some(contents)) if contents.is_abandoned => Claim::try_take(path).is_none(),
        contents => contents.ok().flatten().is_some_and(|contents| contents.is_ending),
    };
    let waiting = async {
        for path in ledger.journals(None) {
            while is_busy(&path) {
                tokio::time::sleep(POLL).await;
            }
        }
    };
    let _ = tokio::time::timeout(PATIENCE, waiting).await;
}

/// Takes the notices and drops the expired entries of every dead process, which needs no login.
pub fn discard_settled(ledger: &Ledger, history: &History, on_finding: impl Fn(Finding)) {
    for (_claim, Contents { journal, entries, .. }) in ledger.journals(None).iter().filter_map(|path| claim(path)) {
        for (name, entry) in entries {
            match entry {
                Entry::Owed(owed) if owed.is_over(clock::now()) => {
                    on_finding(record(&journal, history, name, Verdict::Expired, owed))
                }
                Entry::Owed(_) => {}
                Entry::Notice { summary, detail } => on_finding(take_notice(&journal, &name, &summary, detail)),
            }
        }
        journal.close();
    }
}

/// Why an entry is still listed after this verdict, with its expiry and how to remove it. None if
/// the credential is gone.
pub fn why_left(name: &str, owed: &Owed, verdict: &Verdict) -> Option<String> {
    let reason = match verdict {
        Verdict::Alive(failure) => failure.to_string(),
        Verdict::RunsOut => format!("{}.", owed.why_no_sweep_can()?),
        Verdict::Revoked | Verdict::NeverMade | Verdict::Expired | Verdict::Clutter | Verdict::Kept => return None,
    };
    Some(format!("{}\n{reason}\n{}", owed.end_in_words(), owed.remedy(name)))
}
