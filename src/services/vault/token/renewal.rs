//! How long a token lives, and renewing it.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Auth, SHORT_LIFE_SECONDS, Token, TokenLife, seconds};
use crate::Result;
use crate::host::{Reply, clock};
use crate::lease::Life;
use crate::services::Dialect;
use crate::services::vault::Vault;
use crate::services::vault::api::{Api, is_denied, is_vaults_own, says};

/// A login with less life than this would not outlast any run without being renewed.
const BRIEF_LIFE: SignedDuration = SignedDuration::from_mins(1);

impl Token {
    /// When the token ends, as far as is known.
    pub async fn end(&self) -> Option<Timestamp> {
        self.life.lock().await.end
    }

    /// When the token ends, if no renewal can change that.
    pub async fn final_end(&self) -> Option<Timestamp> {
        let life = self.life.lock().await;
        life.end.filter(|_| !life.renewable || life.is_capped)
    }

    /// Renews the token if it would end before `horizon`, and returns when it ends.
    ///
    /// The first quarter of a life is let pass, so that many leases cause one renewal and the
    /// user's token is never shortened.
    pub async fn renew_if_due(&self, api: &Api, horizon: Option<Timestamp>) -> Result<Option<Timestamp>> {
        let mut life = self.life.lock().await;
        let is_untested = life.increment.is_none() && !life.was_renewed && life.granted < BRIEF_LIFE;
        let is_due = |end| {
            horizon.is_none_or(|horizon| end < horizon) && (is_untested || end < clock::now() + life.granted * 3 / 4)
        };
        if life.renewable && life.end.is_some_and(is_due) {
            // Asking for a little more shows at once whether a brief login is at its maximum life.
            let increment = if is_untested { Some(life.granted.as_secs() + 2) } else { life.increment };
            // A token that cannot be renewed only makes the lease end sooner, which is reported.
            match self.renewed(api, increment, None).await {
                Ok(renewed) => {
                    *life = TokenLife { increment: life.increment, ..renewed };
                    // Only a lease has a horizon. The engine knows of the renewals that it starts itself.
                    if let Some(registration) = self.registration.get().filter(|_| horizon.is_some()) {
                        registration.renewed(Life::until(life.end));
                    }
                }
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => {
                    tracing::warn!("{}", error.cause());
                    (life.was_renewed, life.is_capped) = (true, true);
                }
            }
        }
        Ok(life.end)
    }

    /// Renews the token now: by its own call, or through `parent` if it may not renew itself.
    pub async fn renew(&self, api: &Api, parent: &Self) -> Result<Option<Timestamp>> {
        let mut life = self.life.lock().await;
        if life.renewable {
            *life = self.renewed(api, life.increment, Some(parent)).await?;
        }
        Ok(life.end)
    }

    /// Cuts a login's life down to five minutes. Vault takes an increment as the new time to live.
    pub async fn shorten(&self, api: &Api) -> Result<()> {
        let (mut life, increment) = (self.life.lock().await, Some(SHORT_LIFE_SECONDS));
        let has_uses_to_spare = self.info.get().is_some_and(|info| !info.is_use_limited);
        if life.renewable && life.granted.as_secs() > SHORT_LIFE_SECONDS && has_uses_to_spare {
            let reply = self.ask_to_renew(api, increment, None).await?;
            let is_refusal = is_vaults_own(&reply);
            match renewed_life(reply, increment) {
                Ok(shortened) => *life = shortened,
                // If Vault did shorten the token, nothing would renew it in time.
                Err(error) if error.is_uncertain() && !is_refusal => return Err(error),
                Err(error) => tracing::warn!("{}", error.cause()),
            }
        }
        Ok(())
    }

    async fn renewed(&self, api: &Api, increment: Option<i64>, parent: Option<&Self>) -> Result<TokenLife> {
        renewed_life(self.ask_to_renew(api, increment, parent).await?, increment)
    }

    async fn ask_to_renew(&self, api: &Api, increment: Option<i64>, parent: Option<&Self>) -> Result<Reply> {
        let request = json!({ "increment": increment });
        let by_accessor = async |caller: &Self| {
            let request = json!({ "accessor": self.accessor, "increment": increment });
            caller.put_in_either_namespace(api, "auth/token/renew-accessor", request).await
        };
        let mut reply = match self.is_revocable() && api.replaces_tokens().await? {
            true => by_accessor(self).await?,
            false => api.put("auth/token/renew-self", &self.secret, request).await?,
        };
        if let Some(parent) = parent.filter(|_| is_denied(&reply) && !says(&reply, "invalid token")) {
            reply = by_accessor(parent).await?;
        }
        self.evict(api).await;
        Ok(reply)
    }
}

fn renewed_life(reply: Reply, increment: Option<i64>) -> Result<TokenLife> {
    let start = reply.sent_at;
    let Auth { auth, warnings } = Vault::success(reply, "Could not renew a Vault token")?.json()?;
    let is_capped = warnings.iter().flatten().any(|warning| warning.contains("capped"));
    // Here a duration of zero is less than a second, and not "no end".
    let granted = seconds(auth.lease_duration);
    Ok(TokenLife {
        end: Some(start + granted),
        granted,
        renewable: auth.renewable,
        increment,
        was_renewed: true,
        is_capped,
    })
}
