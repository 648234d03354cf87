//! The proxy's own rules, with a GitHub token behind it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::Response;
use futures_util::StreamExt;

use crate::fakes::github::{Github, Settings};
use crate::fakes::issuer::Issuer;
use crate::support::{Cli, Consumer, Running, Workspace, block_on, eventually, http, on_both_clis, serve};

on_both_clis!(only_the_proxy_token_gets_through_and_only_until_close);

struct Scene {
    github: Arc<Github>,
    /// The target and headers of each request that reached the upstream.
    seen: Arc<Mutex<Vec<(String, http::HeaderMap)>>>,
    apply: Consumer,
    upstream: String,
    _workspace: Workspace,
}

impl Scene {
    /// The upstream streams each body back, and turns each `Reply-Name` header into `Name`.
    fn new(cli: Cli) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        let upstream = serve(Router::new().fallback(async move |request: Request| {
            record.lock().unwrap().push((request.uri().to_string(), request.headers().clone()));
            let mut response = Response::builder().status(307).header("x-login", &request.headers()["authorization"]);
            for (name, value) in request.headers() {
                response = name
                    .as_str()
                    .strip_prefix("reply-")
                    .into_iter()
                    .fold(response, |response, name| response.header(name, value));
            }
            response.body(Body::from_stream(request.into_body().into_data_stream())).unwrap()
        }));
        Self { seen, ..Self::in_front_of(cli, upstream) }
    }

    fn in_front_of(cli: Cli, upstream: String) -> Self {
        let workspace = Workspace::new(cli);
        let github = crate::github::start(&workspace, Settings::default());
        workspace.config(format!(
            "ephemeral \"lease_github_token\" \"it\" {{\nproxy {{ upstream = \"{upstream}/base/\" }}\n}}"
        ));
        let apply = workspace.consume(&[
            ("url", "ephemeral.lease_github_token.it.proxy_url"),
            ("token", "ephemeral.lease_github_token.it.proxy_token"),
        ]);
        Self { github, seen: Arc::default(), apply, upstream, _workspace: workspace }
    }

    fn connect(&self) -> TcpStream {
        TcpStream::connect(self.apply.values["url"].trim_start_matches("http://")).unwrap()
    }

    /// Sends a request exactly as written, with TOKEN standing for the proxy's.
    fn ask(&self, first_line: &str, headers: &str) -> String {
        let mut stream = self.connect();
        let request = format!("{first_line} HTTP/1.1\r\nconnection: close\r\n{headers}\r\n\r\n");
        stream.write_all(request.replace("TOKEN", &self.apply.values["token"]).as_bytes()).unwrap();
        std::io::read_to_string(stream).unwrap()
    }
}

const LOGIN: &str = "authorization: Bearer TOKEN";

fn only_the_proxy_token_gets_through_and_only_until_close(cli: Cli) {
    let scene = Scene::new(cli);
    for wrong in
        ["x-other: TOKEN", "authorization: Bearer wrong", "authorization: Bearer TOKENx", "authorization: Bearer "]
    {
        let reply = scene.ask("GET /user", wrong);
        assert!(reply.starts_with("HTTP/1.1 401") && reply.contains("a login of its own"), "{wrong}: {reply}");
    }
    assert!(scene.seen.lock().unwrap().is_empty());

    let reply = scene.ask("GET /a%2Fb?c=d", "authorization: token TOKEN\r\nreferer: TOKEN");
    let (target, headers) = scene.seen.lock().unwrap().pop().unwrap();
    let real = headers["authorization"].to_str().unwrap().strip_prefix("token ").unwrap();
    assert!(scene.github.accepts(real) && !reply.contains(real), "{reply}");
    assert_eq!((&*target, &headers["referer"]), ("/base/a%2Fb?c=d", &scene.apply.values["token"].parse().unwrap()));

    let mut idle = scene.connect();
    let address = idle.peer_addr().unwrap();
    scene.apply.finish().succeeds();
    assert!(TcpStream::connect(address).is_err() && idle.read(&mut [0]).unwrap_or(0) == 0);
}

#[test]
fn nothing_sends_the_real_token_to_another_host() {
    let scene = Scene::new(Cli::Terraform);
    let elsewhere = crate::fakes::faults::Faults::default();
    let other = serve(elsewhere.around(Router::new().fallback(async || "")));
    let host = other.trim_start_matches("http://");
    for refused in [
        format!("GET {other}/x"),
        format!("CONNECT {host}"),
        "TRACE /".into(),
        "GET /../x".into(),
        "GET /a/%2e%2E/%2e./x".into(),
    ] {
        assert!(scene.ask(&refused, LOGIN).starts_with("HTTP/1.1 400"), "{refused}");
    }
    let misleading = format!("{LOGIN}\r\nhost: {host}\r\nx-forwarded-host: {host}\r\nreply-location: {other}/next");
    for path in [format!("//{host}/x"), format!("/@{host}/x"), format!("/\\{host}")] {
        assert!(
            scene.ask(&format!("GET {path}"), &misleading).contains(&format!("location: {other}/next\r\n")),
            "{path}"
        );
    }
    let seen = scene.seen.lock().unwrap();
    assert_eq!((seen.len(), elsewhere.requests("", "")), (3, 0));
    assert!(seen.iter().all(|(target, headers)| target.starts_with("/base/")
        && scene.upstream.ends_with(headers["host"].to_str().unwrap())
        && !headers.contains_key("x-forwarded-host")));
}

#[test]
fn locations_and_links_point_back_at_the_proxy() {
    let scene = Scene::new(Cli::Terraform);
    let (upstream, proxy) = (&scene.upstream, &scene.apply.values["url"]);
    let links = |base: &str| format!(r#"<{base}/repos?page=2>; rel="next", <{upstream}/basement>; rel="help""#);
    let reply = scene.ask(
        "GET /repos/a",
        &format!("{LOGIN}\r\nreply-location: /base/repos/b?c\r\nreply-link: {}", links(&format!("{upstream}/base"))),
    );
    assert!(reply.starts_with("HTTP/1.1 307"), "{reply}");
    assert!(
        reply.contains(&format!("location: {proxy}/repos/b?c\r\n"))
            && reply.contains(&format!("link: {}\r\n", links(proxy))),
        "{reply}"
    );
}

/// The first piece comes back while the request is still open, which no buffer would allow.
#[test]
fn bodies_stream_both_ways() {
    let scene = Scene::new(Cli::Terraform);
    let endless = futures_util::stream::iter([Ok::<_, std::io::Error>("first")]).chain(futures_util::stream::pending());
    let request = http()
        .post(&scene.apply.values["url"])
        .bearer_auth(&scene.apply.values["token"])
        .body(reqwest::Body::wrap_stream(endless));
    let echoed = block_on(async { request.timeout(std::time::Duration::from_secs(30)).send().await?.chunk().await });
    assert_eq!(echoed.unwrap().unwrap(), "first");
}

#[test]
fn a_get_keeps_its_chunked_body() {
    let scene = Scene::new(Cli::Terraform);
    let reply = scene.ask("GET /search", &format!("{LOGIN}\r\ntransfer-encoding: chunked\r\n\r\n5\r\nquery\r\n0"));
    assert!(reply.contains("\r\nquery\r\n"), "{reply}");
}

/// The upstream closes with the body unread, and the caller sends all of it before it reads.
#[test]
fn an_early_refusal_of_an_upload_reaches_the_caller() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let scene = Scene::in_front_of(Cli::Terraform, format!("http://{}", listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 1024]);
            let _ = stream.write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 8\r\n\r\ntoo long");
        }
    });
    let body = vec![b'x'; 8 << 20];
    for _ in 0..40 {
        let (mut stream, token) = (scene.connect(), &scene.apply.values["token"]);
        let head = format!("PUT / HTTP/1.1\r\nauthorization: {token}\r\ncontent-length: {}\r\n\r\n", body.len());
        stream.write_all(&[head.as_bytes(), &body].concat()).unwrap();
        let status = BufReader::new(stream).lines().next().unwrap().unwrap();
        assert!(status.starts_with("HTTP/1.1 413"), "{status}");
    }
}

/// The hard limit is low too, so raising the soft one is not enough.
#[test]
fn a_crowd_of_callers_leaves_files_for_renewal_and_each_gets_its_turn() {
    let (workspace, issuer) = (Workspace::new(Cli::Terraform), Issuer::with_life(3600));
    let gate = Arc::new(tokio::sync::RwLock::new(()));
    let closed = gate.clone().try_write_owned().unwrap();
    let upstream = serve(Router::new().fallback(async move || drop(gate.read().await)));
    workspace.config(
        issuer.config(&format!("write_token_file = true\nrenew_every = \"1s\"\nproxy {{ upstream = {upstream:?} }}")),
    );
    let values = [("url", "ephemeral.lease_exec.it.proxy_url"), ("token", "ephemeral.lease_exec.it.proxy_token")];
    let apply = workspace.consume_with(&values, |workspace| {
        let mut shell = workspace.command("sh");
        shell.args(["-c", r#"ulimit -Sn 100 && ulimit -Hn 256 && exec "$0" apply -auto-approve"#]);
        Running::start(shell.arg(workspace.cli.program()))
    });
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", workspace.provider_pids()[0])).unwrap();
    assert!(limits.split_whitespace().collect::<Vec<_>>().join(" ").contains("open files 256 256"), "{limits}");

    let request = format!("GET / HTTP/1.1\r\nauthorization: {}\r\n\r\n", apply.values["token"]);
    let call = |_| {
        let mut stream = TcpStream::connect(apply.values["url"].trim_start_matches("http://")).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    // They would take two files each, and they keep their connections.
    let callers: Vec<_> = (0..150).map(call).collect();
    let issued = issuer.alive();
    eventually("the token is reissued twice", || issuer.alive() >= issued + 2);
    drop(closed);
    for caller in &callers {
        assert_eq!(BufReader::new(caller).lines().next().unwrap().unwrap(), "HTTP/1.1 200 OK");
    }
    apply.finish().succeeds();
}
