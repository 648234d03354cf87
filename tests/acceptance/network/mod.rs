//! Trust, dead connections and slow files: what every service's client stands on.

mod certainty;
mod dead_connections;
mod pipes;
mod replies;
mod trust;
pub mod witness;

use lease::host::{Env, Http, Route, Tls};

/// A client that no variable of the test's own process affects.
fn direct(tls: &Tls) -> lease::Result<Http> {
    Http::routed("the server", tls, Route::Variables(Env::default()))
}
