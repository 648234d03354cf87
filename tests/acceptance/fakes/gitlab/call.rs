//! A request to the fake, and GitLab's ways of answering one.

use std::collections::HashMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::model::AccessToken;

pub struct Call<'a> {
    pub method: &'a str,
    pub query: HashMap<String, String>,
    pub body: Value,
    pub caller: AccessToken,
}

/// An error is a refusal, so that `?` ends a handler.
pub type Answer = Result<Response, Refusal>;

pub struct Refusal(pub u16, pub Value);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (StatusCode::from_u16(self.0).unwrap(), Json(self.1)).into_response()
    }
}

impl Refusal {
    pub fn message(status: u16, message: impl Into<Value>) -> Self {
        Self(status, json!({ "message": message.into() }))
    }

    pub fn bad_request(reason: &str) -> Self {
        Self::message(400, format!("400 Bad request - {reason}"))
    }

    pub fn bad_parameter(reason: &str) -> Self {
        Self(400, json!({ "error": reason }))
    }

    pub fn unauthorized() -> Self {
        Self::message(401, "401 Unauthorized")
    }

    pub fn forbidden() -> Self {
        Self::message(403, "403 Forbidden")
    }

    pub fn not_found(thing: &str) -> Self {
        Self::message(404, format!("404 {thing} Not Found"))
    }

    pub fn no_route() -> Self {
        Self(404, json!({ "error": "404 Not Found" }))
    }
}

pub fn ok(body: Value) -> Answer {
    Ok(Json(body).into_response())
}

pub fn created(body: Value) -> Answer {
    Ok((StatusCode::CREATED, Json(body)).into_response())
}

pub fn no_content() -> Answer {
    Ok(StatusCode::NO_CONTENT.into_response())
}

impl Call<'_> {
    pub fn text(&self, name: &str) -> Result<&str, Refusal> {
        let missing = || Refusal::bad_parameter(&format!("{name} is missing"));
        self.body[name].as_str().ok_or_else(missing)
    }

    pub fn scopes(&self, valid: &[&str]) -> Result<Vec<String>, Refusal> {
        let scopes: Vec<String> = serde_json::from_value(self.body["scopes"].clone())
            .map_err(|_| Refusal::bad_parameter("scopes is missing"))?;
        if scopes.iter().any(|scope| !valid.contains(&scope.as_str())) {
            return Err(Refusal::bad_parameter("scopes does not have a valid value"));
        }
        Ok(scopes)
    }

    /// One page of a list, with no totals: GitLab.com may omit them.
    pub fn page(&self, rows: Vec<Value>) -> Answer {
        let number = |name: &str| self.query.get(name).map(|text| text.parse::<usize>().unwrap());
        let page = number("page").unwrap_or(1);
        let size = number("per_page").unwrap_or(20).min(100);
        let next = if rows.len() > page * size { (page + 1).to_string() } else { String::new() };
        let rows: Vec<_> = rows.into_iter().skip((page - 1) * size).take(size).collect();
        Ok(([("x-next-page", next)], Json(rows)).into_response())
    }
}
