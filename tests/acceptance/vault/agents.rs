//! Behind a real `vault proxy`, which shares its code with Vault Agent.

use std::time::Duration;

use serde_json::{Value as Json, json};

use super::{CREATE, REVOKE, Scene, approle, logs_in};
use crate::fakes::faults::Fault;
use crate::fakes::relay;
use crate::servers::vault::{Proxy, Vault};
use crate::support::{Cli, eventually, within};

/// A scene with no token of its own, whose proxy has `read` on the role and `update` on `grants`.
fn behind_proxy(grants: &[&str], settings: Json) -> (Scene, Proxy, String) {
    let (vault, scene) = (Vault::shared(), Scene::new(Cli::Terraform, CREATE, json!({})));
    let grants: Vec<_> = grants.iter().map(|path| (*path, "update")).chain([(&*scene.role.path, "read")]).collect();
    let token = vault.token(&grants, "1h");
    let proxy = vault.proxy(&token, settings);
    scene.workspace.unset("VAULT_TOKEN").env("VAULT_AGENT_ADDR", &proxy.address);
    (scene, proxy, token)
}

#[test]
fn each_run_has_its_own_credential_behind_a_cache() {
    let (scene, proxy, token) =
        behind_proxy(&[CREATE], json!({ "cache": {}, "api_proxy": { "use_auto_auth_token": true } }));
    let apply = scene.consume();
    scene.workspace.env("VAULT_AGENT_ADDR", &proxy.socket).run(&["plan", "-lock=false"]).succeeds();
    scene.workspace.env("VAULT_AGENT_ADDR", &proxy.address).run(&["plan", "-lock=false"]).succeeds();
    assert!(logs_in(&apply.values));
    apply.finish().succeeds().never_says("Warning");
    assert_eq!((scene.role.users(), scene.faults.requests("", "")), (0, 0), "VAULT_ADDR was used");

    // The plan's login has been revoked by the time that the apply logs in.
    let (mount, login) = approle(&scene.workspace, &[(&scene.role.path, "read")]);
    scene.workspace.config(scene.role.config(&login));
    let apply = scene.consume();
    assert!(logs_in(&apply.values));
    apply.finish().succeeds().never_says("Warning");
    assert_eq!((scene.role.users(), Vault::shared().leases(&format!("auth/{mount}/login"))), (0, 0));

    // The proxy renews what it has cached, so a killed run's token would never end. Its life
    // is long enough that the kill does not fall between a renewal and the clearing of the cache.
    scene.workspace.unset("VAULT_TOKEN").config(r#"ephemeral "lease_vault_token" "it" { ttl = "8s" }"#);
    let apply = scene.workspace.consume(&[("token", "ephemeral.lease_vault_token.it.token")]);
    scene.workspace.kill_providers();
    eventually("the token has expired", || !Vault::shared().accepts(&apply.values["token"]));
    assert!(Vault::shared().accepts(&token));
}

#[test]
fn a_proxy_that_forces_its_token_keeps_it() {
    let (scene, proxy, token) =
        behind_proxy(&[CREATE, REVOKE], json!({ "api_proxy": { "use_auto_auth_token": "force" } }));
    scene.workspace.plan().succeeds().never_says("Warning");
    assert_eq!(scene.role.users(), 0);

    // At another variable, the proxy is noticed only after a child token has been made.
    scene.workspace.unset("VAULT_AGENT_ADDR").env("VAULT_ADDR", &proxy.address).env("VAULT_TOKEN", "unused");
    scene.workspace.plan().succeeds();
    scene.workspace.lease(&["status"]).exits_with(1).says("vault token revoke -accessor");
    assert_eq!(scene.role.users(), 0);

    scene.workspace.config(r#"ephemeral "lease_vault_token" "it" {}"#);
    scene.workspace.plan().fails().says("Grant `update` on `auth/token/revoke-accessor`");
    assert!(Vault::shared().accepts(&token));
}

#[test]
fn the_ledger_does_not_wait_for_the_cache_to_be_cleared() {
    let settings = json!({ "cache": {}, "api_proxy": { "use_auto_auth_token": true } });
    let (scene, proxy, _) = behind_proxy(&[REVOKE], settings.clone());
    let (with_child, other_proxy, _) = behind_proxy(&[CREATE], settings);
    let is_listed_meanwhile = |scene: &Scene, proxy: &Proxy, config: &str, field: &str| {
        let (address, faults) = relay::with_faults(&proxy.address);
        let slow = faults.always("PUT", "cache-clear", Fault::HoldReply);
        let mut plan = scene.workspace.env("VAULT_AGENT_ADDR", address).config(config).spawn(&["plan"]);
        plan.until("the cache is being cleared", |_| slow.hits() > 0);
        within(Duration::from_secs(10), config, || scene.journal_so_far().contains(field));
        slow.lift();
        plan.wait().succeeds();
    };
    let (accessor, lease_id) = (r#""accessor":""#, format!(r#""id":"{}/"#, scene.role.path));
    is_listed_meanwhile(&with_child, &other_proxy, &with_child.role.config(""), accessor);
    is_listed_meanwhile(&with_child, &other_proxy, r#"ephemeral "lease_vault_token" "it" {}"#, accessor);
    is_listed_meanwhile(&scene, &proxy, &scene.role.config(""), &lease_id);
    let (_, login) = approle(&scene.workspace, &[(&scene.role.path, "read")]);
    is_listed_meanwhile(&scene, &proxy, &scene.role.config(&login), accessor);
}
