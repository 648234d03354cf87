use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

/// Runs the server until its own stdin closes, which happens however the tests end.
const SUPERVISOR: &str = r#"
"$@" < /dev/null &
server=$!
read -r _
kill "$server"
(sleep 2; kill -9 "$server") &
killer=$!
wait "$server"
kill "$killer"
rm -rf "$HOME"
"#;

/// A scratch folder and the programs that run in it, which end when it is dropped or the tests do.
pub struct Server {
    folder: PathBuf,
    supervisors: Mutex<Vec<Child>>,
}

impl Server {
    pub fn new() -> Self {
        Self {
            folder: tempfile::Builder::new().prefix("lease-server-").tempdir().unwrap().keep(),
            supervisors: Mutex::default(),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Starts a program with only the variables that `command` sets, and waits until `port` is open.
    pub fn start(&self, command: &Command, port: u16) {
        let log_path = self.folder.join(format!("{port}.log"));
        let log = File::create(&log_path).unwrap();
        let supervisor = Command::new("sh")
            .args(["-c", SUPERVISOR, "sh"])
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .env("HOME", &self.folder)
            .current_dir(&self.folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        self.supervisors.lock().unwrap().push(supervisor.unwrap());
        let start = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert!(
                start.elapsed() < Duration::from_secs(120),
                "{command:?} did not start:\n{}",
                fs::read_to_string(&log_path).unwrap()
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for mut supervisor in self.supervisors.lock().unwrap().drain(..) {
            let _ = supervisor.wait();
        }
    }
}

/// A free port whose successor is free too, as Vault takes both. It is below the range from which
/// the system hands out ports, so it stays free.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(10_000..30_000)));
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| NEXT.fetch_add(2, Ordering::Relaxed))
        .find(|&port| is_free(port) && is_free(port + 1))
        .unwrap()
}
