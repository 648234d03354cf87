//! The endpoint from which a GitHub Actions job gets its OIDC tokens.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};

use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::keys::RsaKey;
use crate::support::{serve, unique};

pub const ISSUER: &str = "https://token.actions.githubusercontent.com";
pub const SUBJECT: &str = "repo:acme/infra:ref:refs/heads/main";
const DEFAULT_AUDIENCE: &str = "https://github.com/acme";

/// Signs the tokens of every job.
pub static KEY: LazyLock<RsaKey> = LazyLock::new(RsaKey::generate);

pub struct GithubActions {
    address: String,
    job: Arc<Job>,
}

struct Job {
    bearer: String,
    issued: Mutex<Vec<String>>,
}

impl GithubActions {
    pub fn start() -> Self {
        let job = Arc::new(Job { bearer: unique("job-bearer-"), issued: Mutex::default() });
        Self { address: serve(Router::new().route("/idtoken", routing::get(issue)).with_state(job.clone())), job }
    }

    /// What a job with the permission `id-token: write` has in its environment.
    pub fn env(&self) -> [(&'static str, String); 2] {
        [
            ("ACTIONS_ID_TOKEN_REQUEST_URL", format!("{}/idtoken?api-version=2.0", self.address)),
            ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", self.job.bearer.clone()),
        ]
    }

    /// The tokens that it has handed out.
    pub fn issued(&self) -> Vec<String> {
        self.job.issued.lock().unwrap().clone()
    }
}

/// A job's token, also for a test to put in a file or a variable.
pub fn job_token(audience: &str) -> String {
    let now = Timestamp::now().as_second();
    KEY.sign(&json!({
        "iss": ISSUER, "sub": SUBJECT, "aud": audience, "jti": unique(""), "repository": "acme/infra",
        "iat": now, "nbf": now - 300, "exp": now + 300,
    }))
}

async fn issue(
    State(job): State<Arc<Job>>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> Result<Json<Value>, StatusCode> {
    if headers.get("authorization").is_none_or(|given| *given != format!("Bearer {}", job.bearer)) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    query.get("api-version").ok_or(StatusCode::BAD_REQUEST)?;
    let token = job_token(query.get("audience").map_or(DEFAULT_AUDIENCE, String::as_str));
    job.issued.lock().unwrap().push(token.clone());
    Ok(Json(json!({ "count": token.len(), "value": token })))
}
