//! Searching everything that a run wrote for secrets.

use std::fs;
use std::path::PathBuf;

use super::Workspace;
use super::files::{files_below, readable_text};

impl Workspace {
    /// Has later commands write a trace log, which the search covers.
    pub fn trace(&self) -> &Self {
        self.env("TF_LOG", "TRACE").env("TF_LOG_PATH", self.dir().join("trace.log"))
    }

    /// Searches the configuration's folder with its plans and state, HOME and TMPDIR.
    #[track_caller]
    pub fn assert_no_leak(&self, secrets: &[impl AsRef<str>]) {
        for path in [self.dir(), self.home(), self.tmp()].iter().flat_map(|folder| files_below(folder)) {
            let text = readable_text(&path);
            // A key of several lines is escaped wherever it is written, so look for its longest.
            for line in secrets.iter().map(|secret| secret.as_ref().lines().max_by_key(|line| line.len()).unwrap()) {
                assert!(line.len() >= 8, "{line:?} is too short to search for");
                assert!(!text.contains(line), "{} holds the secret {line:?}", path.display());
            }
        }
    }

    /// What is in TMPDIR and does not belong to the CLI or to another provider.
    pub fn temporary_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.tmp()).unwrap().flatten();
        entries
            .filter(|entry| entry.file_name().to_string_lossy().contains("lease"))
            .map(|entry| entry.path())
            .collect()
    }
}
