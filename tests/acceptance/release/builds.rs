//! The binaries that users get, which are built otherwise than the one under test.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::tempdir;

use super::{
    REPOSITORY, SOURCE, assert_works, assert_works_from_a_packed_mirror, own_zip, release, unpack, workspace_with,
};
use crate::support::{Cli, Running};

/// With no time limit, and with its progress on view.
fn build(command: &mut Command) {
    // What Cargo tells a test about its package would make build scripts run again.
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_")) {
        command.env_remove(name);
    }
    let status = command.env_remove("CARGO_MANIFEST_DIR").env_remove("CARGO_MANIFEST_PATH").status().unwrap();
    assert!(status.success(), "{command:?} failed");
}

fn needs_shared_libraries(program: impl AsRef<Path>) -> bool {
    let mut readelf = Command::new("readelf");
    let headers = Running::start(readelf.args(["--segments", "--dynamic"]).arg(program.as_ref())).wait().succeeds();
    headers.count("INTERP") + headers.count("(NEEDED)") > 0
}

#[test]
#[ignore = "makes a release build"]
fn the_linux_release_is_static_and_works() {
    let out = tempdir().unwrap();
    build(&mut release(out.path()));
    let zip = own_zip(out.path());
    // It is moved away from the zip's other files, as onto a `PATH`.
    let program = out.path().join("terraform-provider-lease");
    fs::rename(unpack(&zip, &out.path().join("unpacked")), &program).unwrap();
    assert!(needs_shared_libraries(env!("CARGO_BIN_EXE_terraform-provider-lease")));
    assert!(!needs_shared_libraries(&program));

    let text = String::from_utf8_lossy(&fs::read(&program).unwrap()).into_owned();
    for folder in [&format!("{REPOSITORY}/target/"), "/.cargo/"] {
        assert!(!text.contains(folder), "the binary names {folder}, so another machine would build another");
    }
    assert_works_from_a_packed_mirror(&zip, &program);
}

#[test]
#[ignore = "makes a second debug build"]
fn cargo_install_from_git_and_then_install_give_a_working_provider() {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    // Of the files as they are now, even where the checkout is shallow.
    let origin = scratch.join("origin.git");
    let _ = fs::remove_dir_all(&origin);
    let identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    for args in [&["init"][..], &["add", "--all"], &["commit", "--message=The files under test"]] {
        let mut git = Command::new("git");
        git.current_dir(REPOSITORY).env("GIT_DIR", &origin).env("GIT_WORK_TREE", REPOSITORY);
        Running::start(git.env("GIT_CONFIG_GLOBAL", "/dev/null").args(identity).args(args)).wait().succeeds();
    }

    let root = tempdir().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(&root).env("AWS_LC_SYS_NO_JITTER_ENTROPY", "1");
    cargo.args(["install", "--locked", "--git", &format!("file://{}", origin.display()), "--root", "."]);
    // To save minutes, it shares the tests' libraries. It must not replace their binary.
    cargo.args(["--profile=test", "--target-dir", "target"]).env("CARGO_BUILD_BUILD_DIR", scratch.parent().unwrap());
    build(&mut cargo);

    let workspaces = [Cli::Terraform, Cli::OpenTofu].map(|cli| workspace_with(cli, ""));
    for workspace in &workspaces {
        let mut install = workspace.command(root.path().join("bin/terraform-provider-lease"));
        Running::start(install.args(["install", "--source", SOURCE])).wait().succeeds();
    }
    drop(root);
    for workspace in &workspaces {
        assert_works(workspace.unset("TF_CLI_CONFIG_FILE"));
    }
}
