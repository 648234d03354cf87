use std::time::Instant;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::routing::{get, post};
use futures_util::{StreamExt, stream};
use serde_json::json;

use crate::measure::{medians, provider_memory};
use crate::support::{Cli, Workspace, block_on, serve};

const GIGABYTE: usize = 1 << 30;

fn gigabyte() -> impl futures_util::Stream<Item = std::io::Result<Bytes>> {
    let piece = Bytes::from(vec![7; 1 << 16]);
    stream::repeat(piece).take(GIGABYTE >> 16).map(Ok)
}

async fn length<E: std::fmt::Debug>(body: impl futures_util::Stream<Item = Result<Bytes, E>>) -> usize {
    body.fold(0, async |sum, piece| sum + piece.unwrap().len()).await
}

pub fn beside_a_direct_call() {
    let upstream = serve(
        Router::new()
            .route(
                "/token",
                post(async || {
                    axum::Json(json!({ "access_token": "real", "token_type": "Bearer", "expires_in": 3600 }))
                }),
            )
            .route("/small", get(async || "x".repeat(2000)))
            .route(
                "/large",
                get(async || Body::from_stream(gigabyte()))
                    .post(async |request: Request| length(request.into_body().into_data_stream()).await.to_string()),
            ),
    );
    let workspace = Workspace::new(Cli::Terraform);
    workspace.config(format!(
        r#"ephemeral "lease_oauth2_token" "it" {{
          token_url     = "{upstream}/token"
          client_id     = "benchmark"
          client_secret = "benchmark"
          proxy {{ upstream = "{upstream}" }}
        }}"#
    ));
    let apply = workspace.consume(&[
        ("url", "ephemeral.lease_oauth2_token.it.proxy_url"),
        ("token", "ephemeral.lease_oauth2_token.it.proxy_token"),
    ]);
    let (proxy, token) = (&apply.values["url"], &apply.values["token"]);
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let download = |url: String, size| {
        let start = Instant::now();
        assert_eq!(
            block_on(async { length(client.get(url).bearer_auth(token).send().await.unwrap().bytes_stream()).await }),
            size
        );
        start.elapsed()
    };
    let upload = |url: String| {
        let (start, request) =
            (Instant::now(), client.post(url).bearer_auth(token).body(reqwest::Body::wrap_stream(gigabyte())));
        assert_eq!(block_on(async { request.send().await?.text().await }).unwrap(), GIGABYTE.to_string());
        start.elapsed()
    };
    let memory = || workspace.provider_pids().into_iter().filter_map(provider_memory).fold(0.0, f64::max);

    let [direct, proxied] =
        medians(2001, [&|| download(format!("{upstream}/small"), 2000), &|| download(format!("{proxy}/small"), 2000)]);
    println!("A call for 2 kB: direct {direct:.0?}, through the proxy {proxied:.0?}, provider {:.0} MB", memory());
    let [direct, proxied] = medians(
        3,
        [&|| download(format!("{upstream}/large"), GIGABYTE), &|| download(format!("{proxy}/large"), GIGABYTE)],
    );
    println!("1 GiB down: direct {direct:.1?}, through the proxy {proxied:.1?}, provider {:.0} MB", memory());
    let [direct, proxied] = medians(3, [&|| upload(format!("{upstream}/large")), &|| upload(format!("{proxy}/large"))]);
    println!("1 GiB up: direct {direct:.1?}, through the proxy {proxied:.1?}, provider {:.0} MB", memory());
    apply.finish().succeeds();
}
