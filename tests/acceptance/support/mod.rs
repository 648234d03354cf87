//! The helpers that all acceptance tests share.

mod consumer;
mod files;
mod findings;
mod installation;
mod leaks;
pub mod ledger;
pub mod lifecycle;
mod mirror;
mod python;
pub mod round_trips;
mod run;
mod server;
pub mod session;
mod tls;
mod tools;
pub mod workspace;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use consumer::{Consumer, Values};
pub use findings::Findings;
pub use python::PythonScript;
pub use run::{Outcome, Running, Signal};
pub use server::{Server, free_port};
pub use tls::{serve_tls, serve_tls_as};
pub use tools::tool;
pub use workspace::{Cli, Workspace};

/// Makes two tests of each named `fn(Cli)`, one for each CLI.
macro_rules! on_both_clis {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn terraform() {
                super::$test($crate::support::Cli::Terraform);
            }

            #[test]
            fn opentofu() {
                super::$test($crate::support::Cli::OpenTofu);
            }
        }
    )+};
}
pub(crate) use on_both_clis;

/// For each named `fn(Cli)` whose subject the CLIs treat alike. The length of its name spreads the
/// tests over the two CLIs, and `cargo test other_cli -- --ignored` runs each on the other.
macro_rules! on_either_cli {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use $crate::support::Cli;

            const CLIS: [Cli; 2] = [Cli::Terraform, Cli::OpenTofu];
            const USUAL: usize = stringify!($test).len() % 2;

            #[test]
            fn usual_cli() {
                super::$test(CLIS[USUAL]);
            }

            #[test]
            #[ignore = "repeats a test on the other CLI"]
            fn other_cli() {
                super::$test(CLIS[1 - USUAL]);
            }
        }
    )+};
}
pub(crate) use on_either_cli;

/// It has the provider's stack, since some tests run the provider's code on it.
static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.thread_stack_size(lease::host::process::FULL_STACK_BYTES).enable_all().build().unwrap()
});

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

/// Serves on loopback until the tests end, and returns the address: `http://127.0.0.1:PORT`.
pub fn serve(router: axum::Router) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    RUNTIME.spawn(async { axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), router).await });
    address
}

/// A client for the tests' own calls to loopback servers.
pub fn http() -> reqwest::Client {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        builder.tls_danger_accept_invalid_certs(true).pool_max_idle_per_host(0).build().unwrap()
    });
    CLIENT.clone()
}

/// Sends a request, and returns the status and the body as JSON, or null if it is not JSON.
pub fn send(request: reqwest::RequestBuilder) -> (u16, serde_json::Value) {
    block_on(async {
        let response = request.send().await.unwrap();
        (response.status().as_u16(), response.json().await.unwrap_or_default())
    })
}

/// A name that no other test has.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}{}", lease::host::random_hex(5))
}

/// Waits for a condition, for long enough on a busy machine.
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(Duration::from_secs(120), what, holds);
}

#[track_caller]
pub fn within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let is_late = start.elapsed() > limit;
        if holds() {
            return;
        }
        assert!(!is_late, "waited {limit:?} until {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}
