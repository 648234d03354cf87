//! A scratch folder in which a test runs a CLI and the provider.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};

use serde_json::json;
use tempfile::TempDir;

use super::installation::Installation;
use super::mirror::{install, mirror_of};
use super::{Outcome, Running, tool};

/// The binary under test: the one that Cargo built, unless `LEASE_BINARY` names another.
pub static PROVIDER: LazyLock<PathBuf> = LazyLock::new(|| {
    let built = env!("CARGO_BIN_EXE_terraform-provider-lease");
    fs::canonicalize(std::env::var_os("LEASE_BINARY").unwrap_or(built.into())).expect("LEASE_BINARY names a file")
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cli {
    Terraform,
    OpenTofu,
    OldestTerraform,
}

impl Cli {
    pub fn program(self) -> PathBuf {
        match self {
            Self::Terraform => tool("terraform").join("bin/terraform"),
            Self::OpenTofu => tool("opentofu").join("bin/tofu"),
            Self::OldestTerraform => tool("terraform-oldest").join("bin/terraform"),
        }
    }
}

/// A configuration's folder with its own HOME and TMPDIR, and an environment with nothing else.
pub struct Workspace {
    pub cli: Cli,
    root: TempDir,
    env: Mutex<BTreeMap<String, String>>,
    is_initialized: AtomicBool,
}

impl Workspace {
    pub fn new(cli: Cli) -> Self {
        Self::with_providers(cli, &[])
    }

    /// With other providers too, such as `kubernetes`. They are installed already.
    pub fn with_providers(cli: Cli, providers: &[&str]) -> Self {
        let providers = [providers, &["lease"]].concat();
        let workspace = Self::only(cli, providers.iter().copied());
        Installation::copy_to(&workspace, &providers);
        workspace.is_initialized.store(true, Ordering::Relaxed);
        workspace
    }

    /// With no provider but these. Its first command runs `init`, which a module or a backend needs.
    pub fn only<'a>(cli: Cli, providers: impl IntoIterator<Item = &'a str>) -> Self {
        let root = tempfile::Builder::new().prefix("lease-").tempdir().unwrap();
        let workspace = Self { cli, root, env: Mutex::default(), is_initialized: false.into() };
        for (name, folder) in [("HOME", "home"), ("TMPDIR", "tmp"), ("PWD", "work")] {
            fs::create_dir(workspace.root().join(folder)).unwrap();
            workspace.env(name, workspace.root().join(folder));
        }
        let (mut required, mut mirrors) = (json!({}), vec![mirror_of("lease")]);
        for name in providers {
            if name == "lease" {
                required[name] = json!({ "source": "terraform.local/local/lease" });
            } else {
                required[name] = json!({ "source": format!("registry.terraform.io/hashicorp/{name}") });
                mirrors.push(mirror_of(name));
            }
        }
        workspace.write("providers.tf.json", json!({ "terraform": { "required_providers": required } }).to_string());
        workspace.use_mirrors(&mirrors);
        workspace
            .env("TF_CLI_ARGS", "-no-color")
            .env("TF_INPUT", "0")
            .env("PATH", "/usr/bin:/bin")
            .env("CHECKPOINT_DISABLE", "1")
            .env("AWS_EC2_METADATA_DISABLED", "true");
        if cfg!(debug_assertions) {
            // Collecting garbage is a tenth of a short command's work.
            workspace.env("GOGC", "400");
        }
        workspace
    }

    /// With only mirrors named, the CLIs ask no registry.
    fn use_mirrors(&self, mirrors: &[PathBuf]) {
        let mirrors: String =
            mirrors.iter().map(|path| format!("  filesystem_mirror {{ path = {path:?} }}\n")).collect();
        let settings = self.write(self.root().join("cli.tfrc"), format!("provider_installation {{\n{mirrors}}}\n"));
        self.env("TF_CLI_CONFIG_FILE", settings);
    }

    /// Makes another program the `lease` provider, and the only one.
    #[allow(dead_code, reason = "the benchmark uses it")]
    pub fn install(&self, binary: &Path) {
        self.use_mirrors(&[install(binary, &format!("mirror-of-{}", binary.file_name().unwrap().display()))]);
    }

    /// Holds the other folders. Files directly in it are not searched for leaks.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn dir(&self) -> PathBuf {
        self.var("PWD").into()
    }

    pub fn home(&self) -> PathBuf {
        self.var("HOME").into()
    }

    pub fn tmp(&self) -> PathBuf {
        self.var("TMPDIR").into()
    }

    fn var(&self, name: &str) -> String {
        self.env.lock().unwrap()[name].clone()
    }

    /// Sets a variable, HOME and TMPDIR included, for later commands.
    pub fn env(&self, name: &str, value: impl AsRef<OsStr>) -> &Self {
        self.env.lock().unwrap().insert(name.into(), value.as_ref().to_str().unwrap().into());
        self
    }

    pub fn envs<'a>(&self, variables: impl IntoIterator<Item = (&'a str, impl AsRef<OsStr>)>) -> &Self {
        variables.into_iter().fold(self, |workspace, (name, value)| workspace.env(name, value))
    }

    pub fn unset(&self, name: &str) -> &Self {
        self.env.lock().unwrap().remove(name);
        self
    }

    /// Writes a file, by default in the configuration's folder, and returns its path.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.dir().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Replaces `main.tf`.
    pub fn config(&self, hcl: impl AsRef<str>) -> &Self {
        self.write("main.tf", hcl.as_ref());
        self
    }

    /// Any program, in this folder and environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.dir()).envs(self.env.lock().unwrap().iter());
        command
    }

    /// Starts the CLI, after an `init` if the workspace has had none.
    pub fn spawn(&self, args: &[&str]) -> Running {
        if !self.is_initialized.swap(true, Ordering::Relaxed) {
            Running::start(self.command(self.cli.program()).arg("init")).wait().succeeds();
        }
        Running::start(self.command(self.cli.program()).args(args))
    }

    pub fn run(&self, args: &[&str]) -> Outcome {
        self.spawn(args).wait()
    }

    pub fn validate(&self) -> Outcome {
        self.run(&["validate"])
    }

    pub fn plan(&self) -> Outcome {
        self.run(&["plan"])
    }

    pub fn apply(&self) -> Outcome {
        self.run(&["apply", "-auto-approve"])
    }

    /// Runs one of the provider's own commands, such as `status`.
    pub fn lease(&self, args: &[&str]) -> Outcome {
        Running::start(self.command(&*PROVIDER).args(args)).wait()
    }

    /// The provider processes that this workspace's commands have started and that still run.
    pub fn provider_pids(&self) -> Vec<u32> {
        let marker = format!("TF_CLI_CONFIG_FILE={}\0", self.var("TF_CLI_CONFIG_FILE"));
        let is_ours = |process: &Path| {
            let read = |file| {
                fs::read(process.join(file))
                    .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                    .unwrap_or_default()
            };
            read("comm").starts_with("terraform-prov")
                && read("cmdline").contains("provider-lease")
                && read("environ").contains(&marker)
        };
        let processes = fs::read_dir("/proc").unwrap().flatten().filter(|process| is_ours(&process.path()));
        processes.filter_map(|process| process.file_name().to_str()?.parse().ok()).collect()
    }

    /// Kills them, as the kernel does when memory runs out.
    pub fn kill_providers(&self) {
        let pids = self.provider_pids();
        assert!(!pids.is_empty(), "no provider is running");
        for pid in pids {
            let _ =
                rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), super::Signal::KILL);
        }
    }
}
