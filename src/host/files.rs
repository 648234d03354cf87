//! Reading users' files, and making files that only their owner can read.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

use crate::{Error, Result, Secret};

/// Above the largest kubeconfigs and CA bundles.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Far above real nesting, and the stray brackets in comments and passwords.
const MAX_OPEN_BRACKETS: usize = 500;

/// A socket's whole path must fit in 104 bytes on macOS and 108 on Linux.
const MAX_TEMP_DIR_BYTES: usize = 64;

/// A file's contents. `what` names it in errors: "the CA file".
pub fn read_bytes(what: &str, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| {
        unreadable(what, format!("{}: {error}.", path.display())).remedy("Check the path and its permissions.")
    })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(unreadable(what, format!("{} is larger than 16 MiB.", path.display())).remedy("Check the path."));
    }
    Ok(bytes)
}

/// A UTF-8 file's text, without a byte-order mark.
pub fn read_text(what: &str, path: &Path) -> Result<String> {
    let text = String::from_utf8(read_bytes(what, path)?)
        .map_err(|_| unreadable(what, format!("{} is not valid UTF-8.", path.display())).remedy("Save it as UTF-8."))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn unreadable(what: &str, why: String) -> Error {
    Error::new(format!("Could not read {what}")).detail(why)
}

/// Like [`read_text`], for the YAML parser, whose time grows with the square of the nesting.
pub fn read_yaml(what: &str, path: &Path) -> Result<String> {
    let text = read_text(what, path)?;
    let depth = text.bytes().try_fold(0_usize, |open, byte| match byte {
        b'[' | b'{' => (open < MAX_OPEN_BRACKETS).then_some(open + 1),
        b']' | b'}' => Some(open.saturating_sub(1)),
        _ => Some(open),
    });
    depth.map(|_| text).ok_or_else(|| {
        Error::new(format!("Could not read {what}"))
            .detail(format!("{} has brackets nested more than {MAX_OPEN_BRACKETS} deep.", path.display()))
            .remedy("Check the path.")
    })
}

/// A file that holds one secret, without the white space around it.
pub fn read_secret(what: &str, path: &Path) -> Result<Secret> {
    match read_text(what, path)?.trim() {
        "" => Err(unreadable(what, format!("{} is empty.", path.display()))),
        secret => Ok(Secret::new(secret)),
    }
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file in one step, with one that only its owner can read.
pub fn write_private(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(contents.as_ref())?;
    file.persist(path)?;
    Ok(())
}

/// Like [`write_private`], for a program that anyone may run.
pub fn install_program(from: &Path, to: &Path) -> io::Result<()> {
    let folder = to.parent().unwrap_or(to);
    fs::create_dir_all(folder)?;
    let copy = NamedTempFile::new_in(folder)?;
    fs::copy(from, &copy)?;
    fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
    copy.persist(to)?;
    Ok(())
}

/// A lock between processes, whose file exists only while it is held.
pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    /// None if it is held already.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().append(true).create(true).mode(0o600).open(path)?;
        match file.try_lock() {
            // The last holder may have removed the file since it was opened.
            Ok(()) => Ok((file.metadata()?.nlink() > 0).then(|| Self { path: path.into(), _file: file })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// A temporary, owner-only folder whose path is short enough for a socket.
pub struct RunDir {
    folder: TempDir,
    _lock: File,
}

impl RunDir {
    const PREFIX: &str = "tf-lease-";

    pub fn create() -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(Self::PREFIX)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(Self::base())?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        Ok(Self { folder, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    fn base() -> PathBuf {
        std::path::absolute(std::env::temp_dir())
            .ok()
            // The handshake line is text, with `|` between its fields.
            .filter(|base| {
                base.is_dir()
                    && base.to_str().is_some_and(|text| text.len() <= MAX_TEMP_DIR_BYTES && !text.contains(['|', '\n']))
            })
            .unwrap_or_else(|| "/tmp".into())
    }

    /// Removes the folders of our processes that were killed, with any token file in them.
    pub fn remove_abandoned() {
        for entry in fs::read_dir(Self::base()).into_iter().flatten().flatten() {
            let path = entry.path();
            let ours = entry.file_name().to_string_lossy().starts_with(Self::PREFIX)
                && entry.metadata().is_ok_and(|found| found.is_dir() && found.uid() == super::process::user_id());
            // An empty folder may be one that is about to be locked.
            let used = || fs::read_dir(&path).is_ok_and(|mut files| files.next().is_some());
            if ours && used() && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(&path);
            }
        }
    }
}
