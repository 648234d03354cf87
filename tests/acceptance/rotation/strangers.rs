//! Values in a destination that are not this resource's.

use super::{SLOW, STORES, Setup, Store, TOKEN, resource};
use crate::fakes::faults::Fault;
use crate::fakes::gitlab::{DEVELOPER, GitLab};
use crate::support::{Cli, on_both_clis};

on_both_clis!(a_destination_moves_from_one_resource_to_another);

fn a_destination_moves_from_one_resource_to_another(cli: Cli) {
    let setup = Setup::new(cli);
    let of_group = TOKEN.replace("project = \"acme/app\"", "group = \"acme\"");
    let giver = |blocks: &str| resource("giver", &[&of_group, SLOW, blocks]);
    let (moving, staying) = (setup.blocks(&STORES), setup.blocks(&[Store::Variable]).replace(&setup.key, "STAYS"));
    setup.workspace.config(giver(&format!("{moving}{staying}"))).apply().succeeds();
    let before = setup.held_in(Store::Vault);

    // Both have read the destinations when the taker writes them, and the giver comes to clear them.
    let [giving, taking] = ["/groups/10/access_tokens", "/projects/42/access_tokens"]
        .map(|path| setup.gitlab.faults.times(1, "POST", path, Fault::HoldRequest));
    let workspace = setup.workspace.config(giver(&staying) + &resource("taker", &[TOKEN, SLOW, &moving]));
    let mut run = workspace.spawn(&["apply", "-auto-approve"]);
    run.until("both ask for a token", |_| giving.hits() + taking.hits() == 2);
    taking.lift();
    run.until("the taker has written", |_| STORES.iter().all(|store| setup.held_in(*store) != before));
    giving.lift();
    run.wait().succeeds();
    setup.assert_settled(&STORES, "after the move");
}

#[test]
fn the_token_of_a_blocked_user_is_replaced() {
    let setup = Setup::new(Cli::Terraform);
    let theirs = setup.gitlab.world().add_personal_token(DEVELOPER, "by hand").secret.clone();
    setup.gitlab.world().blocked_users.push(DEVELOPER);
    for when in ["after a create", "after a repair"] {
        setup.put_in_vault(&theirs);
        setup.configure(SLOW, 0).apply().succeeds();
        setup.assert_settled(&STORES, when);
    }
}

#[test]
fn a_value_goes_to_gitlab_only_if_it_may_be_our_token() {
    let setup = Setup::new(Cli::Terraform);
    let questions = |gitlab: &GitLab| gitlab.faults.requests("GET", "/self");
    let workspace = setup.configure_with(&[TOKEN, SLOW, &setup.blocks(&[Store::Vault])]);
    setup.put_in_vault("the-key-of-some-other-service");
    workspace.apply().succeeds();
    assert_eq!(questions(&setup.gitlab), 1, "only the new token is checked");

    let elsewhere = GitLab::start();
    workspace.envs(elsewhere.env()).plan().succeeds();
    assert_eq!(questions(&elsewhere), 0, "the token went to a GitLab that did not make it");

    for password in ["correct-horse", "a&long#password!with%symbols"] {
        setup.put_in_vault(password);
        workspace.envs(setup.gitlab.env()).plan().succeeds().says("was changed");
    }
    assert_eq!(questions(&setup.gitlab), 1);
}
