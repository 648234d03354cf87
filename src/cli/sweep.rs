//! Revokes what earlier runs left, wherever the environment has a login for the same address.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::Report;
use super::status::{Row, State, rows, table};
use crate::host::Env;
use crate::lease::Connection;
use crate::lease::ledger::{Ledger, Scope};
use crate::lease::reuse::Store;
use crate::lease::sweep::{Finding, discard_settled, sweep, wait_for_ending};
use crate::provider::services;
use crate::registry::KINDS;
use crate::schema::Value;
use crate::{Error, Result};

#[derive(clap::Args)]
pub struct Args {
    /// Say what would be revoked, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, env: &Env) -> Result<Report> {
    let ledger = Ledger::new(env);
    ledger.check()?;
    wait_for_ending(&ledger).await;
    let mut lines = Vec::new();
    let mut is_clean = true;
    let mut left = BTreeMap::<Scope, Vec<Row>>::new();
    for row in rows(env).into_iter().filter(|row| row.state.needs_sweep()) {
        left.entry(row.scope.clone()).or_default().push(row);
    }
    let mut findings = Vec::new();
    for (scope, mut rows) in left {
        match connect(&scope, env).await {
            Ok(connection) if !args.dry_run => {
                let found = Mutex::default();
                sweep(&ledger, &connection, KINDS, &found).await;
                connection.close().await;
                findings.extend(found.into_inner().unwrap());
            }
            reach => {
                rows.retain(|row| row.state == State::LeftBehind);
                is_clean &= rows.is_empty();
                lines.extend(rows.iter().map(|row| match &reach {
                    Ok(_) => format!("Would revoke: {}", row.description),
                    Err(error) => format!(
                        "Left: {}\n{}",
                        row.description,
                        indented(&format!("{error}\n{}", row.removal.as_deref().unwrap_or_default()))
                    ),
                }));
            }
        }
    }
    if !args.dry_run {
        findings.extend(discard_settled(&ledger));
        Store::new(env).inspect(Store::remove_expired);
    }
    is_clean &= !findings.iter().any(|finding| matches!(finding, Finding::Left(..)));
    lines.extend(findings.iter().map(|finding| match finding {
        Finding::Revoked(owed) => format!("Revoked: {}", owed.credential),
        Finding::Left(owed, failure) => format!(
            "Left: {}\n{}",
            owed.credential,
            indented(&format!("{}\n{failure}\n{}", owed.expiry(), owed.removal))
        ),
        Finding::Notice(notice) => format!("{}\n{}", notice.summary(), indented(&notice.explanation())),
    }));
    let mut untouched = rows(env);
    untouched.retain(|row| matches!(row.state, State::InUse | State::Expired | State::Unreadable));
    let verdict = match (is_clean, untouched.is_empty()) {
        (true, true) => "Nothing is left behind.",
        (true, false) => "Nothing else is left behind.",
        (false, _) => "",
    };
    lines.push(table(&untouched) + verdict);
    Ok(Report { text: lines.join("\n"), is_clean })
}

/// The ledger only says which connection is wanted. A login goes where the environment says.
async fn connect(scope: &Scope, env: &Env) -> Result<Arc<Connection>> {
    let service =
        *services().get(scope.service.as_str()).ok_or_else(|| Error::new("Another version of the provider made it"))?;
    let remedy = format!(
        "Set the environment variables for {} at {} and sweep again, or run the configuration again.",
        service.title, scope.address
    );
    let connection = Connection::open(service, &Value::Null, env)
        .await
        .map_err(|error| Error::new(error.summary()).remedy(&remedy))?;
    if connection.scope() != scope {
        return Err(Error::new(format!("The environment's login is for {}", connection.scope().address)).remedy(remedy));
    }
    Ok(connection)
}

fn indented(text: &str) -> String {
    text.lines().filter(|line| !line.is_empty()).map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n")
}
