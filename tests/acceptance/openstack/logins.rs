//! Kinds of login and scope, and what a refusal says.

use aws_lc_rs::hmac;
use http::Method;
use serde_json::json;

use super::*;
use crate::fakes::faults::{Fault, Faults};
use crate::fakes::relay;
use crate::support::{eventually, on_either_cli, serve};

on_either_cli!(a_rate_limit_is_waited_out);

fn with_block(account: &Account, settings: &str) -> Workspace {
    workspace(Cli::Terraform, account, TOKEN, &format!("openstack {{\n{settings}\n}}"))
}

/// What Keystone says of the token during an apply, which then revokes it.
#[track_caller]
fn issued(workspace: &Workspace) -> Json {
    let consumer = hold(workspace, TOKEN, &["token"]);
    let token = consumer.values["token"].clone();
    let facts = look_up(&token).expect("the token does not work");
    consumer.finish().succeeds();
    assert_eq!(look_up(&token), None);
    facts
}

#[test]
fn a_resource_replaces_the_providers_scope() {
    let account = Account::new();
    account.grant("reader", "domains/default");
    account.grant("reader", "system");
    let workspace = with_block(&account, r#"domain_name = "Default""#);
    let provider = format!(
        "provider \"lease\" {{\n openstack {{\n cloud = \"test\"\n tenant_id = {:?}\n}}\n}}",
        account.project_id
    );
    workspace.write("lease.tf", provider);
    assert_eq!(issued(&workspace)["project"]["id"], account.project_id);
    workspace.config(declare(TOKEN, "openstack {\n domain_name = \"Default\"\n domain_scope = true\n}"));
    assert_eq!(issued(&workspace)["domain"]["id"], "default");
    workspace.config(declare(TOKEN, "openstack { system_scope = true }"));
    assert_eq!(issued(&workspace)["system"], json!({ "all": true }));
}

#[test]
fn a_trust_gives_the_trustors_project() {
    let (trustor, trustee) = (Account::new(), Account::new());
    let trust = json!({ "trust": {
        "trustor_user_id": trustor.user_id, "trustee_user_id": trustee.user_id,
        "project_id": trustor.project_id, "roles": [{ "name": "member" }], "impersonation": false,
    } });
    let (_, reply) = Keystone::shared().call(&trustor.token(), Method::POST, "OS-TRUST/trusts", trust);
    let workspace = with_block(&trustee, "");
    let clouds = format!("{}      trust_id: {}\n", trustee.clouds_yaml(), reply["trust"]["id"]);
    workspace.write(workspace.root().join("clouds.yaml"), clouds);
    let facts = issued(&workspace);
    assert_eq!(facts["OS-TRUST:trust"]["id"], reply["trust"]["id"]);
    assert_eq!(facts["project"]["id"], trustor.project_id);

    let outcome = workspace.config(declare(CREDENTIAL, "")).plan().fails();
    outcome.says("A trust cannot make an application credential").never_says("limit is reached");
}

#[test]
fn an_openrc_saved_with_crlf_is_enough() {
    let (account, workspace) = (Account::new(), Workspace::new(Cli::Terraform));
    for (name, value) in [
        ("AUTH_URL", &*account.auth_url()),
        ("USERNAME", &account.name),
        ("PASSWORD", &account.password),
        ("TENANT_NAME", &account.name),
    ] {
        workspace.env(&format!("OS_{name}"), format!("{value}\r"));
    }
    assert_eq!(issued(workspace.config(declare(TOKEN, "")))["project"]["id"], account.project_id);
}

#[test]
fn a_token_login_keeps_its_scope_and_is_not_revoked() {
    let account = Account::new();
    let (workspace, own) = (Workspace::new(Cli::Terraform), account.token());
    workspace.config(declare(TOKEN, "")).env("OS_AUTH_URL", account.auth_url()).env("OS_TOKEN", &own);
    assert_eq!(issued(&workspace)["project"]["id"], account.project_id);
    workspace.config(declare(CREDENTIAL, "")).plan().succeeds().says("unset OS_TOKEN");
    assert!(look_up(&own).is_some());

    Keystone::shared().revoke(&own);
    workspace.plan().fails().says("from OS_TOKEN").says("expired or was revoked").never_says(&own);
}

#[test]
fn an_application_credential_logs_in_to_its_own_project_only() {
    let account = Account::new();
    let (_, secret) = account.create_credential(json!({ "name": "ci" }));
    let login = format!("application_credential_name = \"ci\"\napplication_credential_secret = {secret:?}");
    let workspace = with_block(&account, &login);
    assert_eq!(issued(&workspace)["application_credential"]["name"], "ci");

    workspace.config(declare(TOKEN, &format!("openstack {{\n{login}\ntenant_name = \"elsewhere\"\n}}")));
    workspace.plan().fails().says("is for another project");
    assert_eq!(account.live_tokens(), 0);

    workspace.lease(&["history"]).succeeds().says("lease_openstack_login");

    workspace.config(declare(CREDENTIAL, &format!("openstack {{\n{login}\n}}")));
    workspace.plan().fails().says("A restricted application credential cannot make another");
}

#[test]
fn a_token_that_cannot_be_revoked_or_used_is_reported() {
    let account = Account::new();
    let rule = json!({ "service": "identity", "method": "DELETE", "path": "/v3/auth/tokens" });
    let (id, secret) = account.create_credential(json!({ "name": "narrow", "access_rules": [rule] }));
    let workspace = with_block(
        &account,
        &format!("application_credential_id = {id:?}\napplication_credential_secret = {secret:?}"),
    );
    workspace.plan().succeeds().says("has access rules, and cannot be revoked").says("stays active until");
    assert_eq!(account.live_tokens(), 1);

    let unscoped = format!("openstack {{\n auth_url = {:?}\n user_id = {:?}\n}}", account.auth_url(), account.user_id);
    workspace.env("OS_PASSWORD", &account.password);
    workspace.config(declare(TOKEN, &unscoped)).plan().succeeds().says("The token has no scope");
    workspace.config(declare(CREDENTIAL, &unscoped)).plan().fails().says("needs a project");
}

/// RFC 6238, for the RFC's own key.
fn passcode() -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, b"12345678901234567890");
    let mac = hmac::sign(&key, &(jiff::Timestamp::now().as_second() / 30).to_be_bytes());
    let start = usize::from(mac.as_ref()[19] & 0xf);
    let number = u32::from_be_bytes(mac.as_ref()[start..start + 4].try_into().unwrap());
    format!("{:06}", (number & 0x7fff_ffff) % 1_000_000)
}

#[test]
fn one_totp_code_lasts_as_long_as_a_reused_token() {
    let (keystone, account) = (Keystone::shared(), Account::new());
    keystone.create(
        "credential",
        json!({ "type": "totp", "user_id": account.user_id, "blob": "GEZDGNBVGY3TQOJQ".repeat(2) }),
    );
    let workspace = workspace(Cli::Terraform, &account, TOKEN, "reuse = true");
    workspace.env("OS_AUTH_TYPE", "v3totp").env("OS_USER_ID", &account.user_id).env("OS_PASSCODE", passcode());
    let code_alone =
        format!("openstack {{\n auth_url = {:?}\n tenant_id = {:?}\n}}", account.auth_url(), account.project_id);
    workspace.config(declare(TOKEN, &code_alone)).plan().succeeds();
    workspace
        .config(declare(TOKEN, &format!("reuse = true\n{code_alone}")))
        .plan()
        .fails()
        .says("Give the password too");

    let options = json!({ "multi_factor_auth_enabled": true, "multi_factor_auth_rules": [["password", "totp"]] });
    keystone.as_admin(Method::PATCH, &format!("users/{}", account.user_id), json!({ "user": { "options": options } }));
    workspace
        .config(declare(TOKEN, "reuse = true"))
        .unset("OS_PASSCODE")
        .plan()
        .fails()
        .says("needs more than one factor");
    workspace.env("OS_PASSCODE", passcode()).plan().succeeds();
    let logins = account.logins();
    workspace.env("OS_PASSCODE", "000000").plan().succeeds();
    assert_eq!(account.logins(), logins);
}

#[test]
fn a_refusal_lists_what_was_sent_and_is_not_repeated() {
    let account = Account::new();
    let workspace = workspace(Cli::Terraform, &account, TOKEN, "count = 10\nopenstack { tenant_name = \"absent\" }");
    workspace.env("OS_USER_DOMAIN_NAME", "Default");
    let clouds = workspace.root().join("clouds.yaml");
    workspace
        .plan()
        .fails()
        .says("401 Unauthorized")
        .says(&format!("user name {:?}, from `username` in {}", account.name, clouds.display()))
        .says("user domain name \"Default\", from OS_USER_DOMAIN_NAME")
        .says("password (hidden), from `password` in")
        .says("project name \"absent\", from `tenant_name` in the `openstack` block")
        .says("project domain id \"default\", from the default")
        .never_says(&account.password);
    assert_eq!(account.logins().len(), 1);
}

#[test]
fn a_complaint_that_quotes_the_password_is_cut_short() {
    // As Python writes it, which no search for the password would find.
    let message = r#"Invalid input for field/attribute password. Value: p\xe4ss\'word. 'p\xe4ss\'word' is too short"#;
    let faults = Faults::default();
    faults.always("POST", "", Fault::Answer(400, json!({ "error": { "code": 400, "message": message } })));
    let workspace = Workspace::new(Cli::Terraform);
    let address = serve(faults.around(axum::Router::new().fallback(async || ())));
    workspace.env("OS_AUTH_URL", address).env("OS_USERNAME", "ana").env("OS_PASSWORD", "päss'word");
    workspace
        .config(declare(TOKEN, ""))
        .plan()
        .fails()
        .says("Invalid input for field/attribute password")
        .never_says("xe4ss");
}

#[test]
fn a_wrong_path_is_not_taken_for_a_wrong_password() {
    let account = Account::new();
    let workspace = with_block(&account, &format!("cloud = \"test\"\nauth_url = \"{}/identity\"", account.auth_url()));
    workspace.plan().fails().says("404").says("/identity/v3 is the address of Keystone");
}

fn a_rate_limit_is_waited_out(cli: Cli) {
    let account = Account::new();
    let (relay, faults) = relay::with_faults(&account.auth_url());
    let workspace =
        workspace(cli, &account, TOKEN, &format!("openstack {{\n cloud = \"test\"\n auth_url = {relay:?}\n}}"));
    let without_header =
        || Fault::Answer(429, json!({ "error": { "status": "Too Many Requests", "message": "Slow down" } }));
    let limits = [
        faults.times(2, "POST", "", Fault::RateLimit),
        faults.times(3, "POST", "", without_header()),
        faults.times(2, "DELETE", "", without_header()),
    ];
    workspace.plan().succeeds();
    assert_eq!(limits.map(|limit| limit.hits()), [2, 3, 2]);
    assert_eq!((account.logins().len(), account.live_tokens()), (1, 0));
}

#[test]
fn a_run_that_outlives_its_token_is_pointed_to_application_credentials() {
    let account = Account::with_token_life(10);
    let workspace = with_block(&account, "");
    let consumer = hold(&workspace, TOKEN, &["token"]);
    eventually("the token has expired", || account.live_tokens() == 0);
    consumer.finish().succeeds().says("expired during the run").says(CREDENTIAL);
}
