//! A server that gives whatever reply a test sets up, and keeps the requests.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{Form, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;

use super::faults::Faults;
use crate::support::serve;

/// A request's form, with its `Authorization` header as one more field.
pub type Fields = BTreeMap<String, String>;

pub struct Scripted {
    pub address: String,
    pub faults: Faults,
    endpoints: Endpoints,
}

type Endpoints = Arc<Mutex<HashMap<String, Endpoint>>>;

struct Endpoint {
    status: StatusCode,
    body: String,
    requests: Vec<Fields>,
}

impl Scripted {
    pub fn start() -> Self {
        let (endpoints, faults) = (Endpoints::default(), Faults::default());
        let router = Router::new().route("/{name}", post(answer)).with_state(endpoints.clone());
        Self { address: serve(faults.around(router)), faults, endpoints }
    }

    /// Adds an endpoint, and returns its URL.
    pub fn answer(&self, name: &str, status: u16, body: impl ToString) -> String {
        let endpoint = Endpoint { status: status.try_into().unwrap(), body: body.to_string(), requests: Vec::new() };
        self.endpoints.lock().unwrap().insert(name.into(), endpoint);
        format!("{}/{name}", self.address)
    }

    pub fn requests(&self, name: &str) -> Vec<Fields> {
        self.endpoints.lock().unwrap()[name].requests.clone()
    }
}

async fn answer(
    State(endpoints): State<Endpoints>,
    Path(name): Path<String>,
    headers: HeaderMap,
    Form(mut form): Form<Fields>,
) -> (StatusCode, String) {
    form.extend(headers.get("authorization").map(|value| ("authorization".into(), value.to_str().unwrap().into())));
    let mut endpoints = endpoints.lock().unwrap();
    let endpoint = endpoints.get_mut(&name).unwrap();
    endpoint.requests.push(form);
    (endpoint.status, endpoint.body.clone())
}
