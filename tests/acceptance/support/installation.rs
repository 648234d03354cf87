//! One `init` for all workspaces with the same CLI and providers, since an `init` costs half as much as a plan.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Cli, Workspace};

const LOCK_FILE: &str = ".terraform.lock.hcl";
const PROVIDERS_FOLDER: &str = ".terraform/providers";

/// What an `init` leaves in a configuration's folder.
pub struct Installation {
    lock_file: Vec<u8>,
    /// Each link to a mirror, by its path in the folder, and its target.
    links: Vec<(PathBuf, PathBuf)>,
}

impl Installation {
    pub fn copy_to(workspace: &Workspace, providers: &[&str]) {
        static MADE: Mutex<BTreeMap<String, Arc<OnceLock<Installation>>>> = Mutex::new(BTreeMap::new());
        let shared = MADE.lock().unwrap().entry(format!("{:?} {providers:?}", workspace.cli)).or_default().clone();
        let installation = shared.get_or_init(|| Self::make(workspace.cli, providers));
        workspace.write(LOCK_FILE, &installation.lock_file);
        for (link, target) in &installation.links {
            let link = workspace.dir().join(link);
            fs::create_dir_all(link.parent().unwrap()).unwrap();
            symlink(target, link).unwrap();
        }
    }

    fn make(cli: Cli, providers: &[&str]) -> Self {
        let workspace = Workspace::only(cli, providers.iter().copied());
        // The first command of a workspace runs `init`.
        workspace.run(&["version"]).succeeds();
        let folder = workspace.dir();
        Self {
            lock_file: fs::read(folder.join(LOCK_FILE)).unwrap(),
            links: links_below(&folder, PROVIDERS_FOLDER.as_ref()),
        }
    }
}

fn links_below(folder: &Path, path: &Path) -> Vec<(PathBuf, PathBuf)> {
    if let Ok(target) = fs::read_link(folder.join(path)) {
        return vec![(path.into(), target)];
    }
    let entries = fs::read_dir(folder.join(path)).into_iter().flatten().flatten();
    entries.flat_map(|entry| links_below(folder, &path.join(entry.file_name()))).collect()
}
