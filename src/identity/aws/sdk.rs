//! The SDK on our HTTP client, and its errors as ours.

use std::fmt;
use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;

use crate::host::{Http, Reply};
use crate::{Error, Result, Secret};

pub fn client(http: &Http) -> SharedHttpClient {
    let http = http.clone();
    http_client_fn(move |settings, _| {
        SharedHttpConnector::new(Connector { http: http.clone(), timeout: settings.read_timeout() })
    })
}

#[derive(Clone)]
struct Connector {
    http: Http,
    timeout: Option<Duration>,
}

impl Connector {
    async fn send(&self, asked: HttpRequest) -> Result<Reply> {
        let method = asked.method().parse().expect("the SDK's methods are valid");
        let url = asked.uri().parse().map_err(|error| Error::new("Invalid AWS endpoint").caused_by(&error))?;
        // The SDK retries, since it knows AWS's error codes and corrects for a wrong clock.
        let mut request = self.http.request(method, url).patience(Duration::ZERO);
        for (name, value) in asked.headers() {
            // Only the SDK sees a container's token, and a server could echo it in an error.
            if name == "authorization" {
                Secret::new(value);
            }
            request = request.header(name, value);
        }
        if let Some(timeout) = self.timeout {
            request = request.timeout(timeout);
        }
        request.body(asked.body().bytes().unwrap_or_default().to_vec()).send().await
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let connector = self.clone();
        HttpConnectorFuture::new(async move {
            let reply = connector.send(request).await.map_err(|error| {
                if error.is_transient() {
                    ConnectorError::io(error.into())
                } else {
                    ConnectorError::other(error.into(), None)
                }
            })?;
            let mut response = http::Response::new(SdkBody::from(reply.body));
            (*response.status_mut(), *response.headers_mut()) = (reply.status, reply.headers);
            HttpResponse::try_from(response).map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connector")
    }
}

/// Our own error if the SDK only passed it on, and else what the SDK says.
pub fn explain(summary: impl Into<String>, error: &(dyn std::error::Error + 'static)) -> Error {
    match std::iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref::<Error>()) {
        Some(ours) => ours.clone().context(summary),
        None => Error::new(summary).caused_by(error),
    }
}
