//! Any OAuth 2.0 authorization server.

mod args;
mod token;

use async_trait::async_trait;

use crate::Result;
use crate::host::{Env, Http, Tls};
use crate::lease::Service;
pub use token::Oauth2Token;

/// Each resource names its own server, so there is no connection block.
pub struct Oauth2 {
    env: Env,
    http: Http,
}

const SERVER: &str = "the OAuth2 server";

#[async_trait]
impl Service for Oauth2 {
    const NAME: &str = "oauth2";
    const TITLE: &str = "OAuth2";
    const ADDRESS: &[&str] = &[];
    const LOGIN: &[&str] = &[];

    type Config = ();

    async fn connect((): (), env: &Env) -> Result<Self> {
        Ok(Self { env: env.clone(), http: Http::new(SERVER, &Tls::default())? })
    }

    fn address(&self) -> String {
        "any server".into()
    }
}

impl Oauth2 {
    fn http(&self, ca_cert_file: Option<&str>) -> Result<Http> {
        match ca_cert_file {
            None => Ok(self.http.clone()),
            file => Http::new(SERVER, &Tls::trusting(file, &self.env)?),
        }
    }
}
