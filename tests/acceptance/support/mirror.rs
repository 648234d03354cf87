//! The filesystem mirrors from which the CLIs take providers.
//!
//! The CLIs hash each provider on every command, which for a debug build or a big consumer takes
//! longer than the test. So the tests' mirrors hold scripts that start the real programs. A release
//! build is benchmarked, and gets the programs themselves.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use super::files::files_below;
use super::workspace::PROVIDER;
use super::{Running, tool, unique};

/// The mirror that has this provider: `lease`, or a consumer such as `kubernetes`.
pub fn mirror_of(name: &str) -> PathBuf {
    static MADE: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let fetched = (name != "lease").then(|| tool(&format!("provider-{name}")).join("plugins"));
    let make = || {
        let programs = fetched
            .unwrap_or_else(|| install(&PROVIDER, if cfg!(debug_assertions) { "mirror" } else { "release-mirror" }));
        if cfg!(debug_assertions) { launchers(name, &programs) } else { programs }
    };
    MADE.lock().unwrap().entry(name.into()).or_insert_with(make).clone()
}

/// Unpacked, so that each `init` links to it. `install` writes a zip, which each `init` would copy.
pub fn install(binary: &Path, mirror_name: &str) -> PathBuf {
    let mirror = scratch(mirror_name);
    let (version, arch) = (env!("CARGO_PKG_VERSION"), if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" });
    let folder = mirror.join(format!("terraform.local/local/lease/{version}/linux_{arch}"));
    copy_program(binary, &folder.join(format!("terraform-provider-lease_v{version}")));
    mirror
}

fn launchers(name: &str, programs: &Path) -> PathBuf {
    let mirror = scratch("launchers").join(name);
    let is_program = |path: &PathBuf| path.file_name().unwrap().to_string_lossy().starts_with("terraform-provider-");
    for program in files_below(programs).into_iter().filter(is_program) {
        let script = tempfile::NamedTempFile::new().unwrap();
        fs::write(
            &script,
            format!("#!/bin/sh\nexec '{}' \"$@\"\n", program.display().to_string().replace('\'', r"'\''")),
        )
        .unwrap();
        copy_program(script.path(), &mirror.join(program.strip_prefix(programs).unwrap()));
    }
    mirror
}

/// Copies through another process. A child of the tests could inherit a file that they had open for
/// writing, and running that file would then fail as busy.
fn copy_program(from: &Path, to: &Path) {
    let copy = scratch(&unique(".copy-"));
    Running::start(Command::new("install").arg("-D").args([from, &copy])).wait().succeeds();
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::rename(copy, to).unwrap();
}

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}
