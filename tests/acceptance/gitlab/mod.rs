mod issuing;
mod lifecycle;
mod revoking;

const ACCESS_TOKEN: &str = r#"ephemeral "lease_gitlab_access_token" "it" {
  project = "acme/app"
  scopes  = ["read_api"]
}
"#;

const DEPLOY_TOKEN: &str = r#"ephemeral "lease_gitlab_deploy_token" "it" {
  project = "acme/app"
  scopes  = ["read_registry"]
}
"#;

const DEPLOY_KEY: &str = r#"ephemeral "lease_gitlab_deploy_key" "it" {
  project = "acme/app"
}
"#;

fn one_of_each() -> String {
    [ACCESS_TOKEN, DEPLOY_TOKEN, DEPLOY_KEY].concat()
}

/// What a consumer needs in order to hold [`one_of_each`] open.
const IDS: &[(&str, &str)] = &[
    ("access_token", "tostring(ephemeral.lease_gitlab_access_token.it.token_id)"),
    ("deploy_token", "tostring(ephemeral.lease_gitlab_deploy_token.it.token_id)"),
    ("deploy_key", "tostring(ephemeral.lease_gitlab_deploy_key.it.key_id)"),
];
