//! Where logins come from: IAM Identity Center, a container's agent and the instance metadata
//! service. The last two hand out the roles `container` and `instance`.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::signature::Request;
use super::{ACCOUNT, Account, Refusal};

pub const SSO_TOKEN: &str = "sso-access-token";
pub const SSO_REFRESH_TOKEN: &str = "sso-refresh-token";
pub const CONTAINER_TOKEN: &str = "container-agent-token";
pub const INSTANCE_REGION: &str = "ap-south-1";
const METADATA_TOKEN: &str = "metadata-session-token";

/// The sorts of instance metadata service.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Metadata {
    #[default]
    TokenRequired,
    /// Tokens are optional, and the answer that holds one does not get as far as a container.
    TooManyHopsAway,
    /// A stand-in off EC2, which knows of no tokens and no region.
    RoleOnly,
}

pub fn answer(account: &mut Account, request: &Request) -> Result<Response, Refusal> {
    let require = |header: &str, value: &str| match request.headers.get(header) {
        Some(given) if given == value => Ok(()),
        _ => Err(Refusal::new(401, "UnauthorizedException", "Session token not found or invalid")),
    };
    if account.metadata == Metadata::TokenRequired && request.path.starts_with("/latest/meta-data/") {
        require("x-aws-ec2-metadata-token", METADATA_TOKEN)?;
    }
    let is_ec2 = account.metadata != Metadata::RoleOnly;
    Ok(match (request.method.as_str(), request.path.trim_end_matches('/')) {
        ("GET", "/federation/credentials") => {
            require("x-amz-sso_bearer_token", SSO_TOKEN)?;
            if request.parameters().get("account_id").is_none_or(|id| id != ACCOUNT) {
                return Err(Refusal::new(403, "ForbiddenException", "No access"));
            }
            let key = account.start_session(&request.parameters()["role_name"], "someone", 3600);
            Json(json!({ "roleCredentials": {
                "accessKeyId": key.access_key, "secretAccessKey": key.secret_key,
                "sessionToken": key.session_token, "expiration": key.expires.unwrap().as_millisecond(),
            } }))
            .into_response()
        }
        ("POST", "/token") if request.body.contains(SSO_REFRESH_TOKEN) => {
            account.sso_refreshes += 1;
            Json(json!({ "accessToken": SSO_TOKEN, "tokenType": "Bearer", "expiresIn": 3600 })).into_response()
        }
        ("POST", "/token") => return Err(Refusal::new(400, "InvalidGrantException", "Invalid refresh token")),
        ("GET", "/container") => {
            require("authorization", CONTAINER_TOKEN)?;
            role_credentials(account, "container")
        }
        ("PUT", "/latest/api/token") if is_ec2 => {
            const TTL: &str = "x-aws-ec2-metadata-token-ttl-seconds";
            let ttl = request.headers.get(TTL).ok_or_else(|| Refusal::new(400, "BadRequest", "No TTL"))?;
            ([(TTL, ttl.clone())], METADATA_TOKEN).into_response()
        }
        ("GET", "/latest/meta-data/placement/region") if is_ec2 => INSTANCE_REGION.into_response(),
        ("GET", "/latest/meta-data/iam/security-credentials") => "instance".into_response(),
        ("GET", "/latest/meta-data/iam/security-credentials/instance") => role_credentials(account, "instance"),
        _ => return Err(Refusal::new(404, "UnknownOperationException", "Not found")),
    })
}

fn role_credentials(account: &mut Account, role: &str) -> Response {
    let key = account.start_session(role, "machine", 6 * 3600);
    Json(json!({
        "Code": "Success", "AccessKeyId": key.access_key, "SecretAccessKey": key.secret_key,
        "Token": key.session_token, "Expiration": key.expires,
    }))
    .into_response()
}
