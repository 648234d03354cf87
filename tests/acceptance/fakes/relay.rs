//! Passes requests on to a real server, so that faults can be put in front of it.

use axum::Router;
use axum::extract::Request;

use super::faults::Faults;
use crate::support::{http, serve};

pub fn router(upstream: &str) -> Router {
    let upstream = upstream.to_owned();
    Router::new().fallback(async move |request: Request| {
        let (parts, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let passed_on = http()
            .request(parts.method, format!("{upstream}{}", parts.uri.path_and_query().unwrap()))
            .headers(parts.headers)
            .body(body);
        http::Response::from(passed_on.send().await.unwrap())
    })
}

/// Returns the relay's address.
pub fn with_faults(upstream: &str) -> (String, Faults) {
    let faults = Faults::default();
    (serve(faults.around(router(upstream))), faults)
}
