//! The proxy variables, compared with what kubectl and the vault command make of them.
//!
//! Neither tool may look up or dial the made-up hosts. Each is given ports above 65535, which Go
//! passes on to a proxy, and refuses before any lookup when it connects directly. Our own client
//! sends a request only once it has chosen a proxy, and every proxy is on loopback.

use std::process::Command;

use fastrand::Rng;
use lease::Secret;
use lease::host::{Http, Proxy, Route, Tls};

use crate::fakes::tunnel::{Asked, Tunnel};
use crate::network::witness::{SERVER_NAME, Witness, authority};
use crate::support::{Cli, Workspace, block_on, free_port, tool};

/// Stands before each server's port. It is nothing for us, and a 9 for the tools: 98200 for 8200.
const PORT_PREFIX: &str = "{}";

const HOSTS: [&str; 7] = [
    "corp.example",
    "vault.corp.example",
    "Vault.Corp.Example",
    "mycorp.example",
    "vault.bücher.example",
    "192.0.2.7",
    "[2001:db8::7]",
];
const NO_PROXY_ENTRIES: [&str; 26] = [
    "corp.example",
    ".corp.example",
    "*.corp.example",
    "*corp.example",
    " CORP.example ",
    "corp.example.",
    "corp.example:{}8200",
    "*.corp.example:{}8201",
    "vault.corp.example:",
    "https://corp.example",
    "other.example corp.example",
    "bücher.example",
    "192.0.2.7",
    "192.0.2.7:{}8200",
    "192.0.2.1/24",
    "192.0.2.0/30",
    "192.0.2.*",
    ".2.7",
    "::ffff:192.0.2.7",
    "2001:DB8:0::7",
    "[2001:db8::7]",
    "[2001:db8::7]:{}8201",
    "2001:db8::/32",
    "*",
    "*:{}8200",
    "",
];
const LOGINS: [&str; 7] = ["", "", "jo:secret@", "jo:p@ss@", "jo%40corp:p%2Fa:s+s@", "CORP%5Cjo:(a)!$&=~@", "jo@"];
const VARIABLES: [&str; 6] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"];

#[derive(Debug)]
struct Case {
    server: String,
    variables: Vec<(&'static str, String)>,
}

/// The variable whose proxy got the request, and what it was asked. None is a direct connection.
type Taken = Option<(&'static str, Asked)>;

impl Case {
    fn random(rng: &mut Rng, proxies: &[Tunnel]) -> Self {
        let mut variables = Vec::new();
        for (name, proxy) in VARIABLES.into_iter().zip(proxies) {
            let (scheme, login) = (rng.choice(["", "http://", "HTTP://"]).unwrap(), rng.choice(LOGINS).unwrap());
            match rng.u8(..6) {
                0 => variables.push((name, String::new())),
                1 | 2 => {}
                _ => variables
                    .push((name, format!("{scheme}{login}{}{}", proxy.address, rng.choice(["", "/"]).unwrap()))),
            }
        }
        for name in ["NO_PROXY", "no_proxy"] {
            let entries: Vec<_> = (0..rng.u8(..5)).filter_map(|_| rng.choice(NO_PROXY_ENTRIES)).collect();
            variables.push((name, entries.join(",")));
        }
        let (scheme, host) = (rng.choice(["https", "https", "http"]).unwrap(), rng.choice(HOSTS).unwrap());
        Self { server: format!("{scheme}://{host}:{PORT_PREFIX}{}", rng.u16(8200..=8201)), variables }
    }

    fn variables(&self, prefix: &str) -> impl Iterator<Item = (&'static str, String)> {
        self.variables.iter().map(move |(name, value)| (*name, value.replace(PORT_PREFIX, prefix)))
    }

    fn ours(&self, proxies: &[Tunnel]) -> Taken {
        let http = Http::routed("the server", &Tls::default(), Route::Variables(self.variables("").collect())).unwrap();
        let url = self.server.replace(PORT_PREFIX, "").parse().unwrap();
        http.proxy_for(&url).unwrap()?;
        let _ = block_on(http.get(url).once().send());
        Some(taken(proxies).expect("the proxy was asked"))
    }

    fn theirs(&self, proxies: &[Tunnel], command: impl Fn(&str) -> Command) -> Taken {
        let output = command(&self.server.replace(PORT_PREFIX, "9")).envs(self.variables("9")).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        let taken = taken(proxies);
        assert_eq!(taken.is_none(), said.contains("invalid port"), "{self:?}: {said}");
        taken
    }
}

fn taken(proxies: &[Tunnel]) -> Taken {
    let mut requests =
        VARIABLES.into_iter().zip(proxies).filter_map(|(name, proxy)| Some((name, proxy.take_requests().pop()?)));
    let (name, asked) = requests.next()?;
    assert_eq!(requests.next(), None, "two proxies were asked");
    // Only the host and port of a plain request's URL count.
    let target = asked.target.trim_start_matches("http://").split('/').next()?.replace(":9820", ":820");
    let target = url::Url::parse(&format!("http://{target}")).unwrap().authority().into();
    Some((name, Asked { target, ..asked }))
}

fn compare(seed: u64, cases: usize, command: impl Fn(&str) -> Command) {
    let (mut rng, proxies) = (Rng::with_seed(seed), VARIABLES.map(|_| Tunnel::refusing()));
    let routes = (0..cases).map(|_| Case::random(&mut rng, &proxies)).map(|case| {
        let ours = case.ours(&proxies);
        assert_eq!(ours, case.theirs(&proxies, &command), "{case:?}");
        ours
    });
    let proxied = routes.flatten().count();
    assert!((cases / 4..cases * 3 / 4).contains(&proxied), "{proxied} of {cases} were proxied");
}

#[test]
fn takes_the_route_that_kubectl_takes() {
    let workspace = Workspace::new(Cli::Terraform);
    compare(1, 100, |server| {
        let mut kubectl = workspace.command(tool("kubernetes").join("bin/kubectl"));
        kubectl.args(["get", "--raw=/", "--token=any", "--server", server]);
        kubectl
    });
}

#[test]
fn takes_the_route_that_the_vault_command_takes() {
    let workspace = Workspace::new(Cli::Terraform);
    compare(2, 16, |server| {
        let mut vault = workspace.command(tool("vault").join("bin/vault"));
        vault.arg("status").env("VAULT_ADDR", server).env("VAULT_MAX_RETRIES", "0");
        vault
    });
}

fn through(proxy: &str, tls: &Tls) -> Http {
    Http::routed("the server", tls, Route::Proxy(Proxy::parse("the setting", &Secret::new(proxy)).unwrap())).unwrap()
}

#[test]
fn only_the_proxy_gets_its_login_and_only_the_server_its_other_name() {
    let ca = authority("CA", |_| ());
    let witness = Witness::under(&ca, "h2");
    let (tunnel, tls) = (Tunnel::to(&witness.address), Tls { ca: Some(ca.pem()), ..Tls::default() });
    for (scheme, method) in [("http", "CONNECT"), ("socks5", "SOCKS")] {
        let proxy = format!("{scheme}://jo:p@ss%2F@{}", tunnel.address);
        let http = through(&proxy, &Tls { server_name: Some(SERVER_NAME.into()), ..tls.clone() });
        block_on(http.get("https://localhost:1".parse().unwrap()).send()).unwrap();
        let asked = Asked { method: method.into(), target: "localhost:1".into(), login: Some("jo:p@ss/".into()) };
        assert_eq!(tunnel.take_requests(), [asked]);
        let seen = witness.take_requests().remove(0);
        assert_eq!((seen.sni.as_deref(), seen.login), (Some(SERVER_NAME), vec![]));
    }
}

#[test]
fn an_https_proxy_is_trusted_by_the_servers_ca() {
    let ca = authority("CA", |_| ());
    let (proxy, url) = (Witness::under(&ca, "http/1.1"), || "http://localhost:1/asked".parse().unwrap());
    let get = |ca: String| block_on(through(&proxy.address, &Tls { ca: Some(ca), ..Tls::default() }).get(url()).send());
    assert!(get(authority("other", |_| ()).pem()).is_err() && get(ca.pem()).is_ok());
    assert_eq!(proxy.take_requests().iter().map(|seen| &seen.path).collect::<Vec<_>>(), ["/asked"]);
}

#[test]
fn a_login_that_the_proxy_refuses_is_tried_once() {
    for (scheme, cause) in [("http", "407"), ("socks5", "credentials not accepted")] {
        let proxy = Tunnel::refusing();
        let http = through(&format!("{scheme}://jo:wrong-password@{}", proxy.address), &Tls::default());
        let error = block_on(http.get("https://localhost:1".parse().unwrap()).send()).err().unwrap().to_string();
        assert!(
            error.contains(cause) && error.contains(&proxy.address) && !error.contains("wrong-password"),
            "{error}"
        );
        assert_eq!(proxy.take_requests().len(), 1);
    }
}

#[test]
fn says_why_a_socks_proxy_could_not_be_reached() {
    let http = through(&format!("socks5://127.0.0.1:{}", free_port()), &Tls::default());
    let error = block_on(http.get("https://localhost:1".parse().unwrap()).once().send()).err().unwrap();
    assert!(error.cause().contains("Connection refused") && !error.is_uncertain(), "{error}");
}
