//! The request for a secret, and what is in the answer.

use http::Method;
use jiff::Timestamp;
use serde::Deserialize;

use super::Vault;
use super::api::{Api, SLOWEST_CALL, is_vaults_own, says, segments};
use super::engines::{Ask, Behaviour, Revoking};
use super::fields::{Fields, Parameters};
use super::live::Term;
use super::mount::Mount;
use super::token::Token;
use crate::host::Reply;
use crate::services::Dialect;
use crate::{Error, Result};

pub struct Read<'a> {
    pub path: &'a str,
    /// The path that makes the secret, and its engine.
    pub origin: &'a str,
    pub mount: Option<&'a Mount>,
    pub parameters: Parameters,
    pub write: bool,
    /// When the secret was made, if that was before this request.
    pub wrapped_at: Option<Timestamp>,
}

pub struct Answer {
    pub behaviour: &'static Behaviour,
    pub fields: Fields,
    pub lease_id: Option<String>,
    pub term: Term,
    /// When the credential stops working whatever becomes of its lease, if that is known.
    pub own_end: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Body {
    #[serde(default)]
    lease_id: String,
    #[serde(default)]
    lease_duration: u32,
    #[serde(default)]
    renewable: bool,
    data: Fields,
}

impl Read<'_> {
    pub async fn send(&self, api: &Api, token: &Token) -> Result<Answer> {
        let method = if self.write { Method::POST } else { Method::GET };
        let request = api.request(method, segments(self.path))?.timeout(SLOWEST_CALL);
        let request = if self.write {
            self.parameters.in_body(request)
        } else {
            let makes_nothing = Behaviour::of_path(self.mount, self.origin).revoking == Revoking::NothingToRevoke;
            self.parameters.in_query(request)?.repeatable(makes_nothing)
        };
        let reply = api.send_as(&token.secret, request).await?;
        if reply.status != 200 {
            return Err(self.explain(&reply, token).at("path"));
        }
        self.answer(&reply)
    }

    fn answer(&self, reply: &Reply) -> Result<Answer> {
        let Body { lease_id, lease_duration, renewable, data } = reply.json()?;
        let behaviour = Behaviour::of_answer(self.mount, self.origin, &data);
        let lease_id = Some(lease_id).filter(|id| !id.is_empty() && behaviour.ask != Ask::ReadOnly);
        let term = Term { start: self.wrapped_at.unwrap_or(reply.sent_at), seconds: lease_duration, renewable };
        // Older versions of the AWS engine give a session's life only as that of its lease.
        let by_lease = matches!(behaviour.revoking, Revoking::Impossible { .. }) && lease_id.is_some();
        let own_end = behaviour.end.read(&data, term.start, |time| reply.by_our_clock(time));
        // The login may not see a wrapped secret's engine, and the fields must not depend on that.
        let is_kv2 = self.wrapped_at.is_none() && self.mount.is_none_or(Mount::is_kv2);
        let stored = is_kv2.then(|| data.stored_version()).flatten();
        let own_end = own_end.or(by_lease.then(|| term.end()));
        Ok(Answer { behaviour, fields: stored.unwrap_or(data), lease_id, term, own_end })
    }

    fn explain(&self, reply: &Reply, token: &Token) -> Error {
        const TRY_WRITE: &str = "If you would use the path with `vault write`, set `write = true`.";
        let (path, summary) = (self.path, format!("Could not read {} from Vault", self.path));
        let grant = match self.write {
            true => format!("Grant `update` on `{path}`."),
            false => format!("Grant `read` on `{path}`. {TRY_WRITE}"),
        };
        let refusal = token.refusal(reply, &summary, &grant);
        let error = match reply.status.as_u16() {
            204 => Error::new(summary).detail("Vault returned no data.").remedy("Check the path."),
            400 => refusal.remedy("Check the path, the role that it names, and `parameters`."),
            404 if says(reply, "no handler for route") => {
                refusal.remedy("No secrets engine is mounted there. Check the path and the namespace.")
            }
            // The body may be a deleted version's metadata.
            404 => reply
                .error_saying(summary, "there is no secret at this path")
                .remedy("Check the path and the namespace."),
            405 if self.write => refusal.remedy("If you would use the path with `vault read`, set `write = false`."),
            405 => refusal.remedy(TRY_WRITE),
            500 if is_vaults_own(reply) => Error::new(summary).quote(Vault::message(reply).unwrap_or_default()),
            _ => refusal,
        };
        match self.mount.filter(|mount| mount.is_kv2() && segments(mount.below(path)).next() != Some("data")) {
            Some(mount) => error.remedy(format!(
                "Version 2 of the KV engine keeps its secrets under `data/`: use `{}data/{}`.",
                mount.path,
                mount.below(path)
            )),
            None => error,
        }
    }
}
