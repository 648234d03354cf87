//! Removing our keys, and only then revoking the tokens that were in them.

use futures_util::future::join_all;

use super::destination::Target;
use super::name;
use super::orphans::{self, Orphans};
use super::state::{Retiring, State};
use super::survey::{Slots, Tokens};
use crate::Result;
use crate::resource::Services;
use crate::schema::{Diagnostic, Value, decode};
use crate::services::gitlab::GitLab;

const GIVE_UP: &str = "It stays in the state, so run the destroy again. If its project or group has been deleted, so has the token: use `terraform state rm`.";

pub async fn destroy(services: &Services, prior: Value, report: &mut Vec<Diagnostic>) -> Result<Value> {
    let mut state: State = decode(&prior)?;
    let gitlab = services.connect::<GitLab>().await?;
    let (tokens, mut slots) = tokio::try_join!(
        Tokens::list(&gitlab, state.current.owner, Some(&state)),
        Slots::read(services, Target::all_in(&prior)?),
    )?;
    slots.identify(&gitlab).await?;
    let mut ours = tokens.strays(Some(&state), |token_name| name::is_made_by(&state.id, token_name));
    ours.extend(state.records().filter(|record| tokens.may_work(record)));
    let name = slots.name(&decode::<String>(prior.get("name"))?, state.current.owner, &state.id);
    let orphans = Orphans::find(&state, &name, &tokens, &slots);

    report.extend(slots.warnings().chain(orphans.warnings()).map(Diagnostic::warning));
    let ids: Vec<_> =
        ours.iter().map(|token| token.token_id).chain(orphans.unlisted.iter().map(|token| token.id)).collect();
    let cleared = join_all(slots.found.iter().map(|slot| slot.clear(&ids))).await;
    let mut failures: Vec<_> = (cleared.into_iter().filter_map(Result::err))
        .map(|error| error.remedy("No token is revoked while a destination may hold it. Run the destroy again."))
        .collect();
    if failures.is_empty() {
        let outcomes = join_all(ours.iter().map(|token| {
            let value = slots.value_of(token.token_id);
            let gitlab = &gitlab;
            async move { gitlab.revoke_with(token.collection(), token.token_id, value.as_ref()).await }
        }));
        let refused = outcomes.await.into_iter().zip(ours).filter_map(|(outcome, token)| Some((token, outcome.err()?)));
        (ours, failures) = refused.map(|(token, error)| (token, token.left_alive(error).remedy(GIVE_UP))).unzip();
        for token in &orphans.unlisted {
            let value = slots.value_of(token.id).expect("it was found in a destination");
            if !gitlab.revokes_itself(&value).await {
                failures.push(orphans::left_alive(token));
            }
        }
    }
    if failures.is_empty() {
        return Ok(Value::Null);
    }
    report.extend(failures.into_iter().map(Diagnostic::from));
    state.retiring =
        ours.into_iter().filter(|token| token.token_id != state.current.token_id).map(Retiring::new).collect();
    Ok(state.unfinished().over(prior))
}
