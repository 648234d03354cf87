//! Atlas's errors. Only `errorCode` tells them apart: a role that is too small is a 401, and a
//! key that is gone is a 400.

use http::StatusCode;
use serde::Deserialize;

use crate::host::Reply;
use crate::{Error, Result};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Body {
    error_code: String,
    detail: String,
}

fn body(reply: &Reply) -> Body {
    reply.json().unwrap_or_default()
}

pub fn has_code(reply: &Reply, codes: &[&str]) -> bool {
    !reply.is_success() && codes.contains(&body(reply).error_code.as_str())
}

/// Whether Atlas does not know the caller, as opposed to not allowing the call.
pub fn is_unauthenticated(reply: &Reply) -> bool {
    reply.status == StatusCode::UNAUTHORIZED && has_code(reply, &["", "UNAUTHORIZED"])
}

/// Says what Atlas refused to do, why, and what would help. `role` is the one that the call needs.
pub fn check(reply: &Reply, action: &str, role: &str) -> Result<()> {
    if reply.is_success() {
        return Ok(());
    }
    let (summary, Body { error_code, detail }) = (format!("Atlas refused to {action}"), body(reply));
    let error = match error_code.as_str() {
        "" => reply.error(summary),
        code => reply.error_saying(summary, format!("{code}: {detail}")),
    };
    Err(match error_code.as_str() {
        _ if is_unauthenticated(reply) => {
            error.remedy("Atlas does not accept the login. Check that it is complete, and has not expired or been deleted.")
        }
        "ORG_REQUIRES_ACCESS_LIST" | "IP_ADDRESS_NOT_ON_ACCESS_LIST" => {
            error.remedy("Add this machine's address to the access list of the login's API key or service account.")
        }
        "USER_UNAUTHORIZED" => error.remedy(format!("Give the login the {role} role.")),
        _ if matches!(reply.status.as_u16(), 401 | 403 | 404) => error.remedy(format!(
            "Check the address of Atlas, the id of the project or organization, and that the login has the {role} role there."
        )),
        _ => error,
    })
}

/// Catches a name, or a public key, where an id belongs.
pub fn check_id(argument: &str, id: &str) -> Result<()> {
    if id.len() == 24 && id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f')) {
        return Ok(());
    }
    Err(Error::new("Invalid argument")
        .detail(format!("`{argument}` must be an Atlas id: 24 lower-case hex digits."))
        .remedy("The settings page of the project or organization shows it.")
        .at(argument))
}
