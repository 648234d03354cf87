//! The HTTP client that every service uses: bounded, retrying where that is safe, and following
//! no redirect, since that would carry a login to another host.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use base64::prelude::*;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use hyper_util::client::proxy::matcher::Matcher;
use url::{Host, Url};

use super::retry::Backoff;
use super::{Reply, Tls, sni};
use crate::{Error, Result, Secret};

/// Vault's own limit on a request, and so on a stored secret. Other services send far less.
const MAX_REPLY_BYTES: usize = 32 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
/// Short enough that a wrong address is reported soon, and that Close has the error to show.
const FAULT_PATIENCE: Duration = Duration::from_secs(5);
/// Rate limits are counted by the minute.
const RATE_LIMIT_PATIENCE: Duration = Duration::from_secs(90);

/// `fd00:ec2::`, where AWS serves credentials to hosts without IPv4.
const AWS_METADATA_NETWORK: [u16; 2] = [0xfd00, 0xec2];

/// A connection pool for one service. Clones share it.
#[derive(Clone)]
pub struct Http {
    service: &'static str,
    pools: Arc<Pools>,
}

struct Pools {
    tls: rustls::ClientConfig,
    server_name: Option<String>,
    proxy: Option<reqwest::Proxy>,
    direct: OnceLock<reqwest::Client>,
    proxied: OnceLock<reqwest::Client>,
    /// Those that ask for `server_name`, by the host that they connect to.
    renamed: Mutex<HashMap<String, reqwest::Client>>,
}

impl Http {
    /// `service` names the server in messages: "Vault", "the OAuth2 server".
    pub fn new(service: &'static str, tls: &Tls) -> Result<Self> {
        Self::with_proxy(service, tls, None)
    }

    /// A `proxy` takes every request, in place of the proxy variables. It may hold a password.
    pub fn with_proxy(service: &'static str, tls: &Tls, proxy: Option<&Secret>) -> Result<Self> {
        let pools = Pools {
            tls: tls.client_config()?,
            server_name: tls.server_name.clone(),
            proxy: proxy.map(parse_proxy).transpose()?,
            direct: OnceLock::new(),
            proxied: OnceLock::new(),
            renamed: Mutex::default(),
        };
        Ok(Self { service, pools: Arc::new(pools) })
    }

    /// A POST or PATCH is taken to create something, and anything else to be safe to repeat.
    pub fn request(&self, method: Method, url: Url) -> Request {
        Request {
            http: self.clone(),
            repeatable: !matches!(method, Method::POST | Method::PATCH),
            method,
            url,
            headers: Ok(HeaderMap::new()),
            body: None,
            timeout: REQUEST_TIMEOUT,
            patience: FAULT_PATIENCE,
            refused: |_| false,
            authorize: None,
        }
    }

    pub fn get(&self, url: Url) -> Request {
        self.request(Method::GET, url)
    }

    pub fn post(&self, url: Url) -> Request {
        self.request(Method::POST, url)
    }

    /// The bare client, for streaming. Proxy variables apply, except to this machine and its
    /// link-local metadata service.
    pub fn pool(&self, url: &Url) -> &reqwest::Client {
        let pools = &self.pools;
        let builder = || client_builder(pools.tls.clone());
        match &pools.proxy {
            Some(proxy) => pools.proxied.get_or_init(|| build(builder().proxy(proxy.clone()))),
            None if is_local(url) => pools.direct.get_or_init(|| build(builder().no_proxy())),
            None => pools.proxied.get_or_init(|| build(builder())),
        }
    }

    /// Through a proxy, `server_name` is only verified: the proxy would connect to it.
    fn start(&self, method: Method, url: &Url) -> reqwest::RequestBuilder {
        let pools = &self.pools;
        let by_variables = || url.as_str().parse().is_ok_and(|uri| Matcher::from_env().intercept(&uri).is_some());
        let renamed = pools.server_name.as_ref().and_then(|name| sni::rename(url, name));
        let Some((renamed, host)) = renamed.filter(|_| pools.proxy.is_none() && (is_local(url) || !by_variables()))
        else {
            return self.pool(url).request(method, url.clone());
        };
        let mut clients = pools.renamed.lock().unwrap();
        let client = clients.entry(host.into()).or_insert_with(|| {
            // HTTP/2 would take the host from the URL too.
            let mut tls = pools.tls.clone();
            tls.alpn_protocols.retain(|protocol| protocol != b"h2");
            build(client_builder(tls).no_proxy().dns_resolver(sni::Destination::of(url)))
        });
        client.request(method, renamed).header(HOST, host)
    }
}

fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback() || ip.is_link_local(),
        Some(Host::Ipv6(ip)) => ip.is_loopback() || ip.segments()[..2] == AWS_METADATA_NETWORK,
        Some(Host::Domain(name)) => name == "localhost" || name == "metadata.google.internal",
        None => false,
    }
}

fn client_builder(tls: rustls::ClientConfig) -> reqwest::ClientBuilder {
    reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        // A server may close an idle connection just as we send, and a create that was cut off
        // cannot be repeated. The shortest common keep-alive is 5 s.
        .pool_idle_timeout(Duration::from_secs(4))
        .user_agent(concat!("terraform-provider-lease/", env!("CARGO_PKG_VERSION")))
}

fn build(builder: reqwest::ClientBuilder) -> reqwest::Client {
    builder.build().expect("the TLS settings are already checked")
}

fn parse_proxy(url: &Secret) -> Result<reqwest::Proxy> {
    // In Go, a SOCKS proxy always resolves the names.
    let url = Url::parse(&url.expose().replacen("socks5://", "socks5h://", 1)).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https" | "socks5h"))
        .and_then(|url| reqwest::Proxy::all(url).ok())
        .ok_or_else(|| {
            Error::new("Invalid proxy URL").remedy("Give one that starts with http://, https:// or socks5://.")
        })
}

#[derive(Clone)]
#[must_use]
pub struct Request {
    http: Http,
    method: Method,
    url: Url,
    headers: Result<HeaderMap>,
    body: Option<bytes::Bytes>,
    timeout: Duration,
    patience: Duration,
    repeatable: bool,
    refused: fn(&Reply) -> bool,
    authorize: Option<Arc<dyn Fn() -> Result<String> + Send + Sync>>,
}

impl Request {
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        if let Ok(headers) = &mut self.headers {
            headers.remove(name.as_ref());
        }
        self.append_header(name, value)
    }

    /// For a header that repeats.
    pub fn append_header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        let name = name.as_ref();
        self.headers = self.headers.and_then(|mut headers| {
            let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.as_ref()).ok());
            let (name, mut value) = parsed.ok_or_else(|| {
                Error::new(format!("Invalid value for the {name} header"))
                    .remedy("Remove line breaks and control characters from the token or setting.")
            })?;
            value.set_sensitive(true);
            headers.append(name, value);
            Ok(headers)
        });
        self
    }

    pub fn bearer(self, token: &Secret) -> Self {
        self.header(AUTHORIZATION, format!("Bearer {}", token.expose().trim()))
    }

    pub fn basic(self, user: &str, password: &Secret) -> Self {
        let login = Secret::new(BASE64_STANDARD.encode(format!("{user}:{}", password.expose())));
        self.header(AUTHORIZATION, format!("Basic {}", login.expose()))
    }

    /// For an `Authorization` header that is good for one attempt only.
    pub fn authorized_by(mut self, authorize: impl Fn() -> Result<String> + Send + Sync + 'static) -> Self {
        self.authorize = Some(Arc::new(authorize));
        self
    }

    pub fn query(mut self, name: &str, value: impl AsRef<str>) -> Self {
        self.url.query_pairs_mut().append_pair(name, value.as_ref());
        self
    }

    pub fn body(mut self, bytes: impl Into<bytes::Bytes>) -> Self {
        self.body = Some(bytes.into());
        self
    }

    pub fn json(self, body: &serde_json::Value) -> Self {
        self.header(CONTENT_TYPE, "application/json").body(body.to_string())
    }

    pub fn form<N: AsRef<str>, V: AsRef<str>>(self, fields: &[(N, V)]) -> Self {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        self.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)
    }

    /// Whether sending it twice does no harm, where the method does not tell.
    pub fn repeatable(mut self, repeatable: bool) -> Self {
        self.repeatable = repeatable;
        self
    }

    /// Adds the service's own ways to say "not done, try again" to 412 and 429.
    pub fn refused_when(mut self, refused: fn(&Reply) -> bool) -> Self {
        self.refused = refused;
        self
    }

    /// The limit for one attempt.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How long to keep trying through faults other than a rate limit.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.patience = patience;
        self
    }

    /// The same request for another URL, for a redirect that the caller trusts.
    pub fn redirected(mut self, url: Url) -> Self {
        self.url = url;
        self
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Returns the last reply, whatever its status, or why none came.
    pub async fn send(&self) -> Result<Reply> {
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            let outcome = self.attempt().await;
            let (again, asked, patience) = match &outcome {
                Ok(reply) => {
                    let limited = reply.status == StatusCode::TOO_MANY_REQUESTS
                        || (reply.refused && reply.retry_after().is_some());
                    let patience = if limited { RATE_LIMIT_PATIENCE } else { self.patience };
                    (reply.refused || (self.repeatable && reply.is_server_fault()), reply.retry_after(), patience)
                }
                Err(error) => (error.is_transient() && (self.repeatable || !error.is_uncertain()), None, self.patience),
            };
            let pause = backoff.pause().max(asked.unwrap_or_default());
            if !again || started.elapsed().saturating_add(pause) > patience {
                return outcome;
            }
            tracing::debug!("trying {} again in {pause:.1?}", self.http.service);
            tokio::time::sleep(pause).await;
        }
    }

    async fn attempt(&self) -> Result<Reply> {
        let service = self.http.service;
        let mut request =
            self.http.start(self.method.clone(), &self.url).headers(self.headers.clone()?).timeout(self.timeout);
        if let Some(authorize) = &self.authorize {
            request = request.header(AUTHORIZATION, authorize()?);
        }
        if let Some(body) = &self.body {
            request = request.body(body.clone());
        }
        let sent_at = jiff::Timestamp::now();
        let mut response = request.send().await.map_err(|error| self.unreachable(error))?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(error))? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(Error::new(format!("The reply from {service} is too large"))
                    .detail("It is over the limit of 32 MiB.")
                    .remedy(format!("Check that {} is the right address.", self.origin()))
                    .uncertain());
            }
            body.extend_from_slice(&chunk);
        }
        let status = response.status();
        // A path can hold a secret, so it is not logged.
        tracing::trace!("{} {} answered {status}", self.method, self.origin());
        let mut reply =
            Reply { status, headers: std::mem::take(response.headers_mut()), body, sent_at, service, refused: false };
        reply.refused = matches!(status.as_u16(), 412 | 429)
            || (status == StatusCode::SERVICE_UNAVAILABLE && reply.retry_after().is_some())
            || (self.refused)(&reply);
        Ok(reply)
    }

    fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let failed =
            Error::new(format!("Could not reach {} at {}", self.http.service, self.origin())).caused_by(&error);
        if is_tls_failure(&error) {
            return failed.remedy("Check that the address serves TLS under that name. Give the CA certificate if it is private, and a client certificate if the server asks for one.");
        }
        let failed = failed.remedy("Check the address, that the server is up, and any proxy variables.").transient();
        if error.is_connect() { failed } else { failed.uncertain() }
    }
}

fn is_tls_failure(error: &(dyn std::error::Error + 'static)) -> bool {
    // An I/O error's `source` skips the error that it wraps.
    let wrapped = error.downcast_ref::<std::io::Error>().and_then(|error| error.get_ref());
    error.is::<rustls::Error>() || wrapped.map(|wrapped| wrapped as _).or(error.source()).is_some_and(is_tls_failure)
}
