//! What each process still owes, on disk, so that a later one can finish its work.
//!
//! A process appends to one journal for each connection, and holds a lock on it while it lives.
//! Whoever gets that lock has the journal of a dead process, and has it alone. The ledger is a
//! safety net: failing to write it never fails a run. `docs/architecture.md` has the format.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::host::{Env, files, random_hex, sha256_hex};

const VERSION: u32 = 1;

/// Where credentials live.
#[derive(Clone, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub struct Scope {
    pub service: String,
    pub address: String,
}

impl Scope {
    /// Starts the names of its journals, so that an Open reads no others.
    fn file_prefix(&self) -> String {
        format!("{}-{}-", self.service, &sha256_hex(&self.address)[..16])
    }
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Owed(Owed),
    /// A warning that nobody has seen yet.
    Notice {
        summary: String,
        detail: String,
    },
}

/// A credential that has to be revoked.
#[derive(Clone, Deserialize, Serialize)]
pub struct Owed {
    pub kind: String,
    pub credential: String,
    pub removal: String,
    pub expires_at: Option<Timestamp>,
    pub failure: Option<String>,
    pub handle: serde_json::Value,
}

/// Replaces what earlier lines said of `id`. With no entry, it is settled.
#[derive(Deserialize, Serialize)]
struct Line {
    version: u32,
    #[serde(flatten)]
    scope: Scope,
    id: String,
    entry: Option<Entry>,
}

pub struct Ledger {
    folder: Option<PathBuf>,
}

impl Ledger {
    pub fn new(env: &Env) -> Self {
        Self { folder: env.state_dir().map(|state| state.join("ledger")) }
    }

    /// A journal for this process. Its file is made with the first entry.
    pub(super) fn journal(&self, scope: Scope) -> Journal {
        let name = format!("{}{}.jsonl", scope.file_prefix(), random_hex(8));
        Journal { path: self.folder.as_ref().map(|folder| folder.join(name)), scope, file: Mutex::default() }
    }

    /// The journals of one scope, or of all.
    pub fn paths(&self, scope: Option<&Scope>) -> Vec<PathBuf> {
        let prefix = scope.map(Scope::file_prefix).unwrap_or_default();
        let files = self.folder.iter().flat_map(fs::read_dir).flatten().flatten();
        let is_journal = |name: &str| name.starts_with(&prefix) && name.ends_with(".jsonl");
        files
            .filter(|file| {
                file.file_name().to_str().is_some_and(is_journal) && file.file_type().is_ok_and(|found| found.is_file())
            })
            .map(|file| file.path())
            .collect()
    }
}

pub struct Journal {
    pub scope: Scope,
    path: Option<PathBuf>,
    file: Mutex<JournalFile>,
}

#[derive(Default)]
struct JournalFile {
    locked: Option<File>,
    unsettled: HashSet<String>,
    /// It has lines that another version wrote, so it is not ours to delete.
    is_foreign: bool,
}

/// What a journal says.
pub struct Contents {
    pub journal: Journal,
    pub entries: BTreeMap<String, Entry>,
    /// False while the process that writes it lives.
    pub is_abandoned: bool,
}

impl Journal {
    /// Reads a journal, and takes it over if its process has died. None if it says nothing to us.
    pub fn read(path: &Path) -> Option<Contents> {
        let file = OpenOptions::new().read(true).append(true).open(path).or_else(|_| File::open(path)).ok()?;
        let is_abandoned = file.try_lock().is_ok();
        let (mut scope, mut entries, mut is_foreign) = (None, BTreeMap::new(), false);
        for bytes in BufReader::new(&file).split(b'\n').map_while(Result::ok) {
            match serde_json::from_slice::<Line>(&bytes) {
                Ok(line)
                    if line.version == VERSION && *scope.get_or_insert_with(|| line.scope.clone()) == line.scope =>
                {
                    match line.entry {
                        Some(entry) => entries.insert(line.id, entry),
                        None => entries.remove(&line.id),
                    };
                }
                // What is not even JSON is a line that was torn.
                _ => is_foreign |= serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok(),
            }
        }
        let file = JournalFile {
            locked: is_abandoned.then_some(file),
            unsettled: entries.keys().cloned().collect(),
            is_foreign,
        };
        let journal = Self { scope: scope?, path: is_abandoned.then(|| path.into()), file: Mutex::new(file) };
        Some(Contents { journal, entries, is_abandoned })
    }

    pub fn put(&self, id: &str, entry: Entry) {
        self.file.lock().unwrap().unsettled.insert(id.into());
        self.append(id, Some(entry));
    }

    pub fn note(&self, id: &str, notice: &Error) {
        self.put(id, Entry::Notice { summary: notice.summary().into(), detail: notice.explanation() });
    }

    pub fn remove(&self, id: &str) {
        if self.file.lock().unwrap().unsettled.remove(id) {
            self.append(id, None);
        }
    }

    /// Deletes the file if everything in it is settled.
    pub fn close(&self) {
        let mut file = self.file.lock().unwrap();
        if let Some(path) =
            self.path.as_ref().filter(|_| file.locked.is_some() && file.unsettled.is_empty() && !file.is_foreign)
        {
            let _ = fs::remove_file(path);
            file.locked = None;
        }
    }

    fn append(&self, id: &str, entry: Option<Entry>) {
        let Some(path) = &self.path else { return };
        let line = Line { version: VERSION, scope: self.scope.clone(), id: id.into(), entry };
        // The line break comes first, so that a torn line never swallows the next.
        let text = format!("\n{}", serde_json::json!(line));
        let locked = &mut self.file.lock().unwrap().locked;
        let written = match locked {
            Some(file) => file.write_all(text.as_bytes()),
            None => create_locked(path).and_then(|file| locked.insert(file).write_all(text.as_bytes())),
        };
        if let Err(error) = written {
            tracing::warn!("could not write the ledger at {}: {error}", path.display());
        }
    }
}

/// The file is locked before it has its name, so that nobody can take it for an abandoned one.
fn create_locked(path: &Path) -> io::Result<File> {
    let folder = path.parent().unwrap_or(path);
    files::create_private_dir(folder)?;
    let file = tempfile::NamedTempFile::new_in(folder)?;
    file.as_file().lock()?;
    Ok(file.persist(path)?)
}
