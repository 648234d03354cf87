use std::sync::Arc;

use serde_json::json;

use super::{BRIEF, SLOW, STORES, Setup, Store, TOKEN, keeper};
use crate::fakes::faults::{Fault, Rule};
use crate::fakes::gitlab::{OWNER, PROJECT};
use crate::support::{Cli, on_both_clis};

on_both_clis!(
    each_destination_fails_in_a_rotation,
    each_destination_fails_in_a_create,
    a_failed_create_does_not_cut_off_existing_readers,
    a_token_that_reached_nobody_is_revoked_at_once,
    a_destroy_that_is_refused_keeps_the_token_in_state,
    a_key_that_could_not_be_removed_is_remembered,
);

fn refusal() -> Fault {
    Fault::Answer(403, json!({ "message": "403 Forbidden", "errors": ["permission denied"] }))
}

/// Refuses every change to a store until it is dropped.
struct Outage(Vec<Arc<Rule>>);

impl Outage {
    fn of(setup: &Setup, store: Store) -> Self {
        let (faults, path) = match store {
            Store::Vault => (&setup.vault_faults, ""),
            Store::Kubernetes => (&setup.kubernetes_faults, ""),
            Store::Variable => (&setup.gitlab.faults, "/variables"),
        };
        Self(["POST", "PUT", "PATCH", "DELETE"].map(|method| faults.always(method, path, refusal())).into())
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.0.iter().for_each(|rule| rule.lift());
    }
}

fn each_destination_fails_in_a_rotation(cli: Cli) {
    let setup = Setup::new(cli);
    setup.configure(BRIEF, 0).apply().succeeds();
    for (round, store) in STORES.into_iter().enumerate() {
        let (outage, old) = (Outage::of(&setup, store), setup.value_of(setup.token_id()));
        setup.configure(BRIEF, round + 1).apply().fails().says("Could not write the token to").says("The login needs");
        let new = setup.token_id();
        let state = setup.state();
        assert!(state["retiring"].as_array().unwrap().last().unwrap()["replaced_at"].is_null(), "{state}");
        // Had the old token's overlap begun, it would be over by the next try.
        std::thread::sleep(std::time::Duration::from_millis(1100));
        setup.workspace.apply().fails();
        assert_eq!(setup.held_in(store), Some(old.clone()));
        setup.assert_no_store_holds_a_dead_token(&format!("while {store:?} fails"));

        drop(outage);
        setup.workspace.apply().succeeds();
        setup.assert_settled(&STORES, &format!("after {store:?} failed"));
        assert_eq!(setup.token_id(), new, "each try made a token");
        assert!(setup.gitlab.accepts(&old), "it had no overlap");
    }
}

fn each_destination_fails_in_a_create(cli: Cli) {
    for store in STORES {
        let setup = Setup::new(cli);
        let outage = Outage::of(&setup, store);
        setup.configure(SLOW, 0).apply().fails().says("Could not write the token to");
        setup.assert_no_store_holds_a_dead_token(&format!("while {store:?} fails"));
        setup.assert_state_has_the_live_tokens("after a failed create");

        drop(outage);
        setup.workspace.apply().succeeds();
        setup.assert_settled(&STORES, &format!("after {store:?} failed"));
    }
}

fn a_failed_create_does_not_cut_off_existing_readers(cli: Cli) {
    let setup = Setup::new(cli);
    let by_hand = setup.gitlab.world().add_bot_token(PROJECT, 20, "ci").secret.clone();
    setup.put_in_vault(&by_hand);
    let outage = Outage::of(&setup, Store::Kubernetes);
    setup.configure(SLOW, 0).apply().fails().says("A GitLab token is still active").says("adopts it");
    let delivered = setup.held_in(Store::Vault).unwrap();

    drop(outage);
    setup.workspace.apply().succeeds().says("0 destroyed");
    setup.assert_settled(&STORES, "after the second create");
    assert!(setup.gitlab.accepts(&delivered) && setup.gitlab.accepts(&by_hand));
}

fn a_token_that_reached_nobody_is_revoked_at_once(cli: Cli) {
    let setup = Setup::new(cli);
    let configure = |round| setup.configure_with(&[TOKEN, SLOW, &keeper(round), &setup.blocks(&[Store::Vault])]);
    setup.gitlab.faults.times(1, "GET", "/self", Fault::Answer(401, json!({ "message": "401 Unauthorized" })));
    configure(0).apply().fails().says("The new token does not work");
    setup.assert_nothing_is_left();

    configure(0).apply().succeeds();
    let first = setup.token_id();
    setup.gitlab.faults.times(1, "POST", "/access_tokens", Fault::LoseReply);
    configure(1).apply().fails().says("Could not reach GitLab");
    setup.vault_faults.times(1, "PUT", "/secret/", refusal());
    configure(1).apply().fails().says("permission denied");
    setup.assert_settled(&[Store::Vault], "after two failed rotations");
    assert_eq!((setup.token_id(), setup.gitlab.alive()), (first, 1));

    // The write works, its answer is lost, and the second try is refused.
    setup.vault_faults.times(1, "PUT", "/secret/", Fault::LoseReply);
    setup.vault_faults.times(1, "PUT", "/secret/", refusal());
    configure(1).apply().fails();
    setup.assert_settled(&[Store::Vault], "after a write that seemed to fail");
    assert_ne!(setup.token_id(), first, "the change of `keepers` was forgotten");
}

fn a_destroy_that_is_refused_keeps_the_token_in_state(cli: Cli) {
    let setup = Setup::new(cli);
    setup.configure(SLOW, 0).apply().succeeds();
    let old = setup.token_id();
    setup.configure(SLOW, 1).apply().succeeds();

    let outage = Outage::of(&setup, Store::Kubernetes);
    setup.destroy().fails().says("Could not remove the token from");
    assert_eq!(setup.gitlab.alive(), 2);
    drop(outage);

    let refused = setup.gitlab.faults.always("DELETE", &format!("/access_tokens/{old}"), refusal());
    setup.destroy().fails().says(&format!("Access token {old} of project 42 expires at"));
    assert_eq!((setup.gitlab.alive(), &setup.state()["retiring"][0]["token_id"]), (1, &json!(old)));
    refused.lift();

    // Its 404 is no proof that the token is dead.
    setup.gitlab.world().roles.remove(&(OWNER, PROJECT));
    setup.destroy().fails().says("404 Project Not Found");
    assert_eq!(setup.state()["retiring"][0]["token_id"], old);

    setup.gitlab.world().roles.insert((OWNER, PROJECT), 40);
    setup.destroy().succeeds();
    setup.assert_nothing_is_left();
}

fn a_key_that_could_not_be_removed_is_remembered(cli: Cli) {
    let setup = Setup::new(cli);
    setup.configure(BRIEF, 0).apply().succeeds();
    let (outage, rest) = (Outage::of(&setup, Store::Variable), [Store::Vault, Store::Kubernetes]);
    setup.configure_with(&[TOKEN, BRIEF, &setup.blocks(&rest)]).apply().fails().says("Could not remove the token");
    assert!(setup.state()["revoke_at"].is_null());

    drop(outage);
    setup.workspace.apply().succeeds();
    setup.assert_settled(&rest, "after the key was removed");

    setup.wait_until("revoke_at");
    setup.gitlab.faults.times(1, "DELETE", "/access_tokens/", refusal());
    setup.workspace.apply().fails().says("the next apply tries again");
    setup.assert_state_has_the_live_tokens("after a refused revocation");
    setup.workspace.apply().succeeds();
    assert_eq!(setup.gitlab.alive(), 1);
}
