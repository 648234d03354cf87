//! The steps from a path to a credential that is ready to hand over.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;

use super::child::Share;
use super::engines::{Ask, Leasing, Revoking};
use super::fields::Parameters;
use super::handle::{Handle, Subject};
use super::live::{Bound, Live};
use super::read::{Answer, Read};
use super::readiness::{NewCredential, Readiness};
use super::rights::Rights;
use super::route::Route;
use super::wrapping::Wrapped;
use super::{Vault, unanswered, unleased};
use crate::host::clock::{self, time_until};
use crate::lease::{IssueContext, Life};
use crate::{Error, Result};

/// The longest life of a credential that nothing can revoke, unless the user asks for more.
const ONE_RUN: Duration = Duration::from_hours(12);

/// What the configuration asks for.
pub struct Order<'a> {
    pub path: String,
    pub parameters: Option<&'a Parameters>,
    pub write: Option<bool>,
    pub readiness: &'a Readiness,
}

pub struct Issue<'a> {
    vault: &'a Vault,
    context: &'a IssueContext<Handle>,
    order: Order<'a>,
    /// The path that makes the secret. It differs from the order's for a secret that is unwrapped.
    origin: String,
    wrapped: Option<Wrapped>,
    route: Route,
    live: Live,
}

impl<'a> Issue<'a> {
    /// Logs in, finds out what is behind the path, and gets the token to read it with.
    pub async fn prepare(vault: &'a Vault, order: Order<'a>, context: &'a IssueContext<Handle>) -> Result<Self> {
        let (api, login) = (&vault.api, vault.login_for(context.is_kept()).await?);
        let wrapped = Wrapped::look_up(api, &order.path, order.parameters).await?;
        let origin = wrapped.as_ref().map_or(&order.path, |wrapped| &wrapped.origin).clone();
        let (wants_child, mut early) = (wrapped.is_none() && !context.is_kept(), None);
        let list = |child: Option<Arc<Share>>, end| {
            let live = Live::new(login.clone(), child, Rights::default(), true);
            context.created(&live.handle(api, &origin, None, Subject::Nothing), end);
        };
        let if_leased = async {
            if wants_child && let Some(child) = vault.children.make_early(api, &login).await {
                list(Some(child.share.clone()), child.share.token().end().await);
                child.share.evict(api).await;
                early = Some(child);
            }
        };
        let route = vault.routes.find(api, &login, &origin, if_leased).await;
        // A token that was made from a parent namespace has none of the login's policies.
        let can_use_early = route.as_ref().is_ok_and(|route| route.rights.by_child && route.rights.is_at_home());
        if let Some(unused) = early.take_if(|_| !can_use_early).map(|early| early.share) {
            vault.release_child(Some(&unused)).await;
            list(None, None);
        }

        let mut route = route?;
        route.mount = route.mount.or_else(|| wrapped.as_ref()?.likely_mount());
        let needs_own_token = !route.rights.can_end_alone(route.behaviour(&origin).leasing);
        let child = match early {
            Some(early) => Some(early.adopt(needs_own_token)),
            None if wants_child && route.rights.by_child => {
                Some(vault.children.share(api, &login, needs_own_token).await?.into())
            }
            None => None,
        };
        let live = Live::new(login, child, route.rights, wrapped.is_none());
        Ok(Self { vault, context, order, origin, wrapped, route, live })
    }

    pub fn unwraps(&self) -> bool {
        self.wrapped.is_some()
    }

    pub async fn run(mut self) -> Result<(Answer, Handle, Life)> {
        let (vault, login, origin) = (self.vault, self.live.login.clone(), self.origin.clone());
        // A grant on this very path matters only for closing, so the read does not wait for it.
        let may_have_lease = self.route.behaviour(&origin).leasing != Leasing::Never;
        let own_rights =
            OptionFuture::from(may_have_lease.then(|| vault.routes.rights_on(&vault.api, &login, &origin)));
        let (issued, own_rights) = tokio::join!(self.obtain(), own_rights);
        let (answer, handle, life) = issued?;
        self.live.rights.by_id = own_rights.and_then(|rights| rights.ok()?.by_id).or(self.live.rights.by_id);
        Ok((answer, Handle::new(handle.stored, self.live), life))
    }

    async fn obtain(&mut self) -> Result<(Answer, Handle, Life)> {
        let mut answer = self.ask().await?;
        let mut handle = self.accept(&answer).await;
        if let Some(shorter) = self.ask_for_less(&answer).await {
            answer = shorter;
            handle = self.accept(&answer).await;
        }
        if answer.lease_id.is_none() {
            self.vault.release_child(self.live.child.take().as_deref()).await;
            handle = self.accept(&answer).await;
        }
        let life = self.life(&answer).await?;
        let life = self.wait_until_ready(&answer, life).await?;
        Ok((answer, handle, life))
    }

    fn read(&self) -> Result<Read<'_>> {
        let Order { path, parameters, write, .. } = &self.order;
        let behaviour = self.route.behaviour(&self.origin);
        let write = match (behaviour.ask, write) {
            _ if self.wrapped.is_some() => true,
            (Ask::ReadOnly, Some(true)) => {
                return Err(Error::new("Writing would replace the stored secret")
                    .remedy("Remove `write`.")
                    .at("write"));
            }
            (_, Some(write)) => *write,
            (ask, None) => ask == Ask::Write || (ask == Ask::WriteIfParameters && parameters.is_some()),
        };
        Ok(Read {
            path,
            origin: &self.origin,
            mount: self.route.mount.as_ref(),
            parameters: parameters.cloned().unwrap_or_default(),
            write,
            wrapped_at: self.wrapped.as_ref().map(|wrapped| wrapped.created_at),
        })
    }

    async fn ask(&self) -> Result<Answer> {
        let ask = async {
            let (behaviour, read) = (self.route.behaviour(&self.origin), self.read()?);
            if behaviour.leasing >= Leasing::Always {
                self.check_rights()?;
            }
            let asked_at = read.wrapped_at.unwrap_or_else(clock::now);
            let (subject, end) = unanswered::subject(behaviour, read.mount, asked_at);
            self.context.intend(&self.handle(None, subject), end).await?;
            if let Some(child) = &self.live.child {
                child.evict(&self.vault.api).await;
            }
            read.send(&self.vault.api, self.live.reader()).await
        };
        let answer = ask.await;
        // No secret was made, so at most a child token is left to revoke.
        if answer.as_ref().is_err_and(|error| !error.is_uncertain()) {
            self.context.created(&self.handle(None, Subject::Nothing), self.live.reader().end().await);
        }
        answer
    }

    /// Records in the ledger what Vault has made, takes it out of an agent's cache, and returns its handle.
    async fn accept(&mut self, answer: &Answer) -> Handle {
        let Answer { behaviour, fields, lease_id, own_end, .. } = answer;
        self.live.term = answer.term;
        let (subject, bound) = match (behaviour.revoking, lease_id) {
            (Revoking::Impossible { name, id, .. }, _) => {
                let id = id.and_then(|field| fields.public(field)).map(|id| format!(" {id}")).unwrap_or_default();
                let subject = Subject::Irrevocable { description: format!("{name}{id}") };
                (subject, own_end.map_or(Bound::Unknown, Bound::Own))
            }
            (Revoking::EndsWithLease(obstacle), Some(_)) => {
                (Subject::Lease { likely_obstacle: Some(obstacle.into()) }, Bound::Lease(*own_end))
            }
            (Revoking::Certificate, Some(_)) => (Subject::default(), Bound::Lease(*own_end)),
            (_, Some(_)) => (Subject::default(), Bound::Unknown),
            (_, None) => {
                self.live.proof = unleased::proof(answer);
                (unleased::subject(answer, self.route.mount.as_ref()).unwrap_or(Subject::Nothing), Bound::Unknown)
            }
        };
        self.live.bound = bound;
        let handle = self.handle(lease_id.clone(), subject);
        self.context.created(&handle, *own_end);
        if let Some(id) = lease_id {
            self.live.reader().evict_lease(&self.vault.api, id).await;
        }
        handle
    }

    /// Replaces a credential that nothing can revoke and that would long outlive the run. The first
    /// one never leaves this process. Asking for the shorter life at once would lengthen that of a
    /// role whose default is shorter still, and most logins may not read their role.
    async fn ask_for_less(&self, first: &Answer) -> Option<Answer> {
        let (api, mut read) = (&self.vault.api, self.read().ok()?);
        let is_too_long = matches!(first.behaviour.revoking, Revoking::Impossible { takes_ttl: true, .. })
            && first.own_end.is_some_and(|end| time_until(end) > ONE_RUN);
        if !is_too_long || read.parameters.get("ttl").is_some() || self.context.is_kept() || self.wrapped.is_some() {
            return None;
        }
        read.parameters = read.parameters.with("ttl", format!("{}s", ONE_RUN.as_secs()));
        let shorter = read.send(api, self.live.reader()).await.map_err(|error| {
            let warning = error.context("A credential that cannot be revoked lives for more than 12 hours");
            self.context.warn(warning.remedy("Shorten the role's default TTL, or allow the `ttl` parameter."));
        });
        // The first lease also ends with its token, so a failure here changes little.
        if let (Ok(_), Some(id), Some(how)) = (&shorter, &first.lease_id, self.route.rights.by_id) {
            let _ = api.send_once_as(&self.live.login.secret, how.request(api, id).ok()?).await;
        }
        shorter.ok()
    }

    async fn life(&self, answer: &Answer) -> Result<Life> {
        if answer.lease_id.is_none() {
            return Ok(Life::fixed(answer.own_end));
        }
        self.check_rights()?;
        if self.context.is_kept() && self.live.is_under_login {
            self.vault.keep_login();
            // What Vault cannot revoke outlives its lease, and so the login.
            if !matches!(answer.behaviour.revoking, Revoking::Impossible { .. }) {
                self.live.login.warn_if_not_kept(&self.vault.api, self.context).await?;
            }
        }
        let (life, is_cut_short) = self.live.life(&self.vault.api, answer.term.end()).await?;
        if is_cut_short {
            self.live.login.warn_if_brief(self.context).await;
        }
        Ok(life)
    }

    /// Renewal starts only when a credential is handed over, so the lease is renewed here meanwhile.
    async fn wait_until_ready(&self, answer: &Answer, mut life: Life) -> Result<Life> {
        let (api, login) = (&self.vault.api, &*self.live.login);
        let mount = self.route.mount.as_ref().map_or("", |mount| &mount.path);
        let new = NewCredential { api, login, mount, fields: &answer.fields };
        let renew = async {
            while let Some((id, end)) = answer.lease_id.as_ref().zip(life.renew_by) {
                tokio::time::sleep((time_until(end) / 2).max(Duration::from_secs(1))).await;
                life = self.live.extend(api, id).await.unwrap_or(life);
            }
            std::future::pending().await
        };
        let warning = tokio::select! {
            warning = self.order.readiness.wait(answer.behaviour.start, new, &self.vault.env) => warning?,
            never = renew => never,
        };
        warning.into_iter().for_each(|warning| self.context.warn(warning));
        Ok(life)
    }

    /// Unwrapping cannot be repeated, so it is not refused for want of a right to revoke.
    fn check_rights(&self) -> Result<()> {
        let may_be_left = self.context.is_kept() || self.wrapped.is_some();
        self.route.rights.check(&self.origin, may_be_left).map_err(|error| error.at("path"))
    }

    fn handle(&self, id: Option<String>, subject: Subject) -> Handle {
        self.live.handle(&self.vault.api, &self.origin, id, subject)
    }
}
