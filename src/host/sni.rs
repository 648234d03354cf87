//! Asking for a server by a name other than its address's, as gateways that route by SNI need.
//!
//! reqwest takes the name from the URL, so the URL gets that name and the resolver undoes it.

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Position, Url};

/// Resolves every name to one host's addresses.
pub struct Destination(String);

impl Destination {
    pub fn of(url: &Url) -> Self {
        Self(url.host_str().unwrap_or_default().trim_matches(['[', ']']).into())
    }
}

impl Resolve for Destination {
    fn resolve(&self, _: Name) -> Resolving {
        // The port comes from the URL.
        let lookup = tokio::net::lookup_host((self.0.clone(), 0));
        Box::pin(async { Ok(Box::new(lookup.await?) as Addrs) })
    }
}

/// `url` under `name`, and the Host header to send with it. None where there is no SNI to change.
pub fn rename<'a>(url: &'a Url, name: &str) -> Option<(Url, &'a str)> {
    if url.scheme() != "https" || !matches!(Host::parse(name), Ok(Host::Domain(_))) {
        return None;
    }
    let mut renamed = url.clone();
    renamed.set_host(Some(name)).ok()?;
    Some((renamed, &url[Position::BeforeHost..Position::AfterPort]))
}
