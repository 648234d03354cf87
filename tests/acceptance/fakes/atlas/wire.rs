//! What all routes share: the error shape, paging and strict bodies.

use axum::Json;
use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub type Answer = Result<Response, Refusal>;

/// A status, an `errorCode` and a `detail`.
pub struct Refusal(pub u16, pub &'static str, pub String);

pub fn refuse<T>(status: u16, code: &'static str, detail: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(status, code, detail.into()))
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, code, detail) = self;
        let status = StatusCode::from_u16(status).unwrap();
        let body = json!({
            "error": status.as_u16(),
            "errorCode": code,
            "detail": detail,
            "reason": status.canonical_reason(),
            "parameters": [],
        });
        (status, Json(body)).into_response()
    }
}

pub fn ok(body: Value) -> Answer {
    Ok(Json(body).into_response())
}

pub fn no_content() -> Answer {
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).or_else(|error| refuse(400, "INVALID_ATTRIBUTE", error.to_string()))
}

pub fn page(uri: &Uri, all: Vec<Value>) -> Answer {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Paging {
        page_num: Option<usize>,
        items_per_page: Option<usize>,
    }
    let Query(paging) = Query::<Paging>::try_from_uri(uri).unwrap();
    let number = paging.page_num.unwrap_or(1).max(1);
    // Atlas allows 500, which is also its quota of keys. A smaller cap makes clients turn pages.
    let size = paging.items_per_page.unwrap_or(100).min(100);
    let link =
        |rel, number| json!({ "rel": rel, "href": format!("https://atlas.invalid{}?pageNum={number}", uri.path()) });
    let mut links = vec![link("self", number)];
    if number * size < all.len() {
        links.push(link("next", number + 1));
    }
    let results: Vec<_> = all.iter().skip((number - 1) * size).take(size).collect();
    ok(json!({ "results": results, "links": links, "totalCount": all.len() }))
}

pub fn hex(digits: usize) -> String {
    (0..digits).map(|_| fastrand::digit(16)).collect()
}
