//! Keystone's calls about tokens.

use http::{Method, StatusCode};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value as Json, json};

use super::login::{self, Login};
use crate::host::{Http, Reply, Request, Tls};
use crate::schema::Address;
use crate::{Error, Result, Secret};

/// Carries the token that a call makes, checks or revokes.
const SUBJECT: &str = "x-subject-token";

pub struct Api {
    /// It ends in `/v3`.
    pub address: Address,
    pub http: Http,
}

pub struct Token {
    pub secret: Secret,
    /// By our clock.
    pub expires_at: Timestamp,
    pub facts: Facts,
}

/// What Keystone says of a token.
#[derive(Deserialize)]
pub struct Facts {
    expires_at: Timestamp,
    #[serde(default)]
    audit_ids: Vec<String>,
    pub user: Named,
    pub project: Option<Named>,
    pub domain: Option<Named>,
    system: Option<IgnoredAny>,
    application_credential: Option<Origin>,
}

#[derive(Deserialize)]
pub struct Named {
    pub id: String,
    #[serde(default)]
    pub name: String,
    domain: Option<Box<Named>>,
}

impl Named {
    /// Whether a request means this one by `reference`: an id, or a name in a domain.
    pub fn is_meant_by(&self, reference: &Json) -> bool {
        let is_in_domain = self.domain.as_ref().is_none_or(|domain| domain.is_meant_by(&reference["domain"]));
        reference["id"] == *self.id || (reference["name"] == *self.name && is_in_domain)
    }
}

/// The application credential that a token was made with.
#[derive(Deserialize)]
struct Origin {
    #[serde(default)]
    restricted: bool,
    access_rules: Option<IgnoredAny>,
}

impl Token {
    fn from_reply(reply: &Reply, secret: Secret) -> Result<Self> {
        #[derive(Deserialize)]
        struct Body {
            token: Facts,
        }
        let facts = reply.json::<Body>()?.token;
        Ok(Self { secret, expires_at: reply.by_our_clock(facts.expires_at), facts })
    }

    /// How far Keystone's clock is ahead of ours.
    pub fn clock_skew(&self) -> SignedDuration {
        self.facts.expires_at.duration_since(self.expires_at)
    }

    /// As a request for another token gives it.
    pub fn scope(&self) -> Json {
        match &self.facts {
            Facts { project: Some(project), .. } => json!({ "project": { "id": project.id } }),
            Facts { domain: Some(domain), .. } => json!({ "domain": { "id": domain.id } }),
            Facts { system: Some(_), .. } => json!({ "system": { "all": true } }),
            _ => Json::Null,
        }
    }

    pub fn describe(&self) -> String {
        let scope = match &self.facts {
            Facts { project: Some(project), .. } => format!("project {}", project.name),
            Facts { domain: Some(domain), .. } => format!("domain {}", domain.name),
            Facts { system: Some(_), .. } => "the system".into(),
            _ => "no scope".into(),
        };
        let id = self.facts.audit_ids.first().map(|id| format!(" (audit id {id})")).unwrap_or_default();
        format!("OpenStack token of {} for {scope}{id}", self.facts.user.name)
    }

    /// Whether it may not make or delete application credentials.
    pub fn is_restricted(&self) -> bool {
        self.facts.application_credential.as_ref().is_some_and(|origin| origin.restricted)
    }

    /// Keystone revokes no such token, even if a rule allows the call, and answers as if it were gone.
    pub fn has_access_rules(&self) -> bool {
        self.facts.application_credential.as_ref().is_some_and(|origin| origin.access_rules.is_some())
    }
}

impl Api {
    pub fn new(address: Address, tls: &Tls) -> Result<Self> {
        Ok(Self { address, http: Http::new("Keystone", tls)? })
    }

    pub fn request(&self, method: Method, path: &[&str], token: &Secret) -> Result<Request> {
        let request = self.http.request(method, self.address.join(path)?).header("x-auth-token", token.expose());
        // Without this, Keystone says that it does not know a token that has access rules.
        Ok(request.header("openstack-identity-access-rules", "1.0"))
    }

    pub async fn create_token(&self, login: &Login, scope: &Json) -> Result<Token> {
        let request = self.http.post(self.address.join(["auth", "tokens"])?).query("nocatalog", "true");
        // Keystone stores no tokens, so one whose reply was lost exists nowhere.
        let reply = request.json(&login.request(scope)).repeatable(true).send().await?;
        match reply.header(SUBJECT) {
            Some(secret) if reply.is_success() => Token::from_reply(&reply, Secret::new(secret)),
            _ => Err(self.refusal(&reply, login)),
        }
    }

    /// None if it has expired or was revoked. This makes no token.
    pub async fn look_up(&self, secret: &Secret) -> Result<Option<Token>> {
        let reply = self.about(Method::GET, secret)?.query("nocatalog", "true").send().await?;
        match reply.status {
            StatusCode::OK => Token::from_reply(&reply, secret.clone()).map(Some),
            _ if means_gone(&reply) => Ok(None),
            _ => Err(explain(&reply, "Keystone did not check a token").remedy(self.check_address())),
        }
    }

    /// A token revokes itself, so this needs no login.
    pub async fn revoke(&self, token: &Token) -> Result<()> {
        if token.has_access_rules() {
            return Err(Error::new("Keystone does not revoke a token that has access rules"));
        }
        let reply = self.about(Method::DELETE, &token.secret)?.send().await?;
        if reply.is_success() || (means_gone(&reply) && is_keystones(&reply)) {
            Ok(())
        } else {
            Err(explain(&reply, "Keystone did not revoke it"))
        }
    }

    fn about(&self, method: Method, token: &Secret) -> Result<Request> {
        Ok(self.request(method, &["auth", "tokens"], token)?.header(SUBJECT, token.expose()))
    }

    fn refusal(&self, reply: &Reply, login: &Login) -> Error {
        // A complaint about the request goes on to quote it, in Python's notation.
        let said = message(reply).unwrap_or_default();
        let said = said.split(['\'', '"', '{']).next().and_then(|said| said.split("Value:").next());
        let summary = if reply.status == StatusCode::UNAUTHORIZED {
            "Keystone refused the login"
        } else {
            "Keystone gave no token"
        };
        let error = reply.error_saying(summary, said.unwrap_or_default());
        if error.is_transient() {
            return error.remedy(match reply.status {
                StatusCode::TOO_MANY_REQUESTS => {
                    "Try again later. To ask for fewer tokens, set `reuse = true` on `lease_openstack_token`."
                }
                _ => "Try again later.",
            });
        }
        let needs_factor = reply.header("openstack-auth-receipt").is_some();
        let remedy = match (reply.status.as_u16(), login.method) {
            (401, _) if needs_factor => {
                "This user needs more than one factor. Give both `password` and `passcode`, or OS_PASSWORD and OS_PASSCODE."
            }
            (401, _) if login.uses_passcode() => {
                "Keystone gives this one answer whichever part is wrong, so check each. A TOTP code works for about a minute; `reuse = true` makes one last as long as its token."
            }
            (403, login::Method::Token) => {
                "Keystone may not exchange this token, and never one from an application credential. Log in with what made it."
            }
            (404, login::Method::Token) if is_keystones(reply) => {
                "The token has expired or was revoked. Get a new one."
            }
            (404, login::Method::ApplicationCredential) if is_keystones(reply) => {
                "The application credential does not exist, or was deleted."
            }
            (401, login::Method::ApplicationCredential) => {
                "Check the secret, and that the application credential has not expired."
            }
            (400 | 401 | 403, _) => {
                "Keystone gives this one answer whichever part is wrong, and also if the user has no role in the scope, so check each. The stock domain has the name Default and the id default."
            }
            _ => {
                let moved = reply
                    .header("location")
                    .map(|location| format!("It points to {location}, and a login follows no redirect."));
                return moved.into_iter().fold(error, Error::quote).remedy(self.check_address());
            }
        };
        error.detail(format!("\nSent to {}:\n  {}", self.address, login.sent.join("\n  "))).remedy(remedy)
    }

    fn check_address(&self) -> String {
        format!("Check that {} is the address of Keystone.", self.address)
    }
}

/// An error that quotes what Keystone said.
pub fn explain(reply: &Reply, summary: impl Into<String>) -> Error {
    reply.error_saying(summary, reply.message("/error/message"))
}

/// A dead token gets 401, or 404 if its application credential was deleted.
pub fn means_gone(reply: &Reply) -> bool {
    reply.status == StatusCode::UNAUTHORIZED || (reply.status == StatusCode::NOT_FOUND && is_keystones(reply))
}

/// A wrong path, or a proxy in front of Keystone, answers in another form.
fn is_keystones(reply: &Reply) -> bool {
    message(reply).is_some()
}

fn message(reply: &Reply) -> Option<String> {
    Some(reply.json::<Json>().ok()?["error"]["message"].as_str()?.into())
}
