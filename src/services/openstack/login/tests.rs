//! From what users have in files and variables to the request that Keystone gets.

use tempfile::TempDir;

use super::*;
use crate::host::Env;

/// Files in `~/.config/openstack`, variables as `NAME=value` separated by `;`, and the block.
struct SetUp<'a>(&'a [(&'a str, &'a str)], &'a str, Json);

impl SetUp<'_> {
    fn settings(&self, saved: fn(&str) -> String) -> Result<Settings> {
        let home = TempDir::new().unwrap();
        let folder = home.path().join(".config/openstack");
        std::fs::create_dir_all(&folder).unwrap();
        for (name, text) in self.0 {
            std::fs::write(folder.join(name), saved(text)).unwrap();
        }
        // A shell leaves the carriage return of a CRLF file on each value.
        let ending = if saved("\n").contains('\r') { "\r" } else { "" };
        let variables = self.1.split(';').filter_map(|variable| variable.trim().split_once('='));
        let variables = variables.map(|(name, value)| (name, format!("{value}{ending}")));
        let env: Env = variables.chain([("HOME", home.path().display().to_string())]).collect();
        Settings::load(serde_json::from_value(self.2.clone()).unwrap(), &env)
    }

    fn resolve(&self, saved: fn(&str) -> String) -> Result<(String, Json)> {
        let settings = self.settings(saved)?;
        let (address, login) = (settings.address()?, Login::new(&settings)?);
        Ok((address.to_string(), login.request(&login.scope)["auth"].take()))
    }

    /// The address and the request, which CRLF and a byte-order mark do not change.
    #[track_caller]
    fn sends(&self) -> (String, Json) {
        let sent = self.resolve(str::to_owned).unwrap();
        assert_eq!(self.resolve(|text| text.replace('\n', "\r\n")).unwrap(), sent);
        assert_eq!(self.resolve(|text| format!("\u{feff}{text}")).unwrap(), sent);
        sent
    }

    #[track_caller]
    fn fails(&self) -> String {
        self.resolve(str::to_owned).unwrap_err().to_string()
    }
}

fn by_password(name: &str, password: &str, domain: &Json, scope: Json) -> Json {
    let user = json!({ "name": name, "domain": domain, "password": password });
    json!({ "identity": { "methods": ["password"], "password": { "user": user } }, "scope": scope })
}

fn project(name: &str, domain: &Json) -> Json {
    json!({ "project": { "name": name, "domain": domain } })
}

fn by_credential(id: &str, secret: &str) -> Json {
    let proof = json!({ "id": id, "secret": secret });
    json!({ "identity": { "methods": ["application_credential"], "application_credential": proof } })
}

const OPENRC: &str = "OS_AUTH_URL=https://id.test:5000/v3/; OS_USERNAME=ana; OS_PASSWORD=a $pace; OS_PROJECT_ID=p1;
    OS_PROJECT_NAME=web; OS_USER_DOMAIN_NAME=Staff; OS_PROJECT_DOMAIN_ID=d1";

#[test]
fn a_dashboard_download_takes_its_password_from_the_environment() {
    let file = "clouds:\n  main:\n    auth:\n      auth_url: https://id.test:5000\n      username: \"ana\"\n      project_id: p1\n      project_name: \"web\"\n      user_domain_name: \"Staff\"\n    identity_api_version: 3\n";
    let expected = by_password("ana", "a $pace", &json!({ "name": "Staff" }), json!({ "project": { "id": "p1" } }));
    let expected = ("https://id.test:5000/v3".to_owned(), expected);
    assert_eq!(SetUp(&[("clouds.yaml", file)], "OS_CLOUD=main; OS_PASSWORD=a $pace", json!({})).sends(), expected);
    assert_eq!(SetUp(&[], OPENRC, json!({})).sends(), expected);
}

#[test]
fn an_application_credential_sends_no_scope() {
    let file = "clouds:\n  ci:\n    auth_type: v3applicationcredential\n    auth:\n      auth_url: https://id.test/identity/v3/\n      application_credential_id: c1\n      application_credential_secret: \"-dashed\"\n      project_id: p1\n";
    let sent = SetUp(&[("clouds.yml", file)], OPENRC, json!({ "cloud": "ci" })).sends();
    assert_eq!(sent, ("https://id.test/identity/v3".into(), by_credential("c1", "-dashed")));

    let mixed = format!("{OPENRC}; OS_APPLICATION_CREDENTIAL_ID=c1; OS_APPLICATION_CREDENTIAL_SECRET=s1");
    assert_eq!(SetUp(&[], &mixed, json!({})).sends().1["identity"]["methods"], json!(["password"]));
    let decided = format!("{mixed}; OS_AUTH_TYPE=v3applicationcredential");
    assert_eq!(SetUp(&[], &decided, json!({})).sends().1, by_credential("c1", "s1"));
}

#[test]
fn secure_yaml_beats_clouds_yaml_which_beats_the_profile() {
    let files = [
        (
            "clouds.yaml",
            "clouds:\n  prod:\n    profile: vendor\n    auth: {username: ana, password: old, project_name: web}\n",
        ),
        ("secure.yaml", "clouds:\n  prod:\n    auth:\n      password: 'new: #{it}''s'\n"),
        (
            "clouds-public.yaml",
            "public-clouds:\n  vendor:\n    auth:\n      auth_url: https://id.test/v3\n      username: guest\n      domain_name: users\n",
        ),
    ];
    let users = json!({ "name": "users" });
    let expected = ("https://id.test/v3".into(), by_password("ana", "new: #{it}'s", &users, project("web", &users)));
    assert_eq!(SetUp(&files, "", json!({ "cloud": "prod" })).sends(), expected);
    assert!(SetUp(&files[..2], "", json!({ "cloud": "prod" })).fails().contains("There is no clouds-public.yaml"));
}

#[test]
fn a_scalar_is_the_text_that_was_written() {
    for text in ["0123456", "12.50", "no", "true", "0x1F", "1_000", "12345678901234567890123456789e12", "2001-01-01"] {
        let file = format!(
            "base: &base {{username: {text}, password: {text}}}\nclouds:\n  7:\n    auth:\n      <<: [*base]\n      auth_url: https://id.test\n      project_name: {text}\n      domain_name: {text}\n"
        );
        let domain = json!({ "name": text });
        let sent = SetUp(&[("clouds.yaml", &file)], "OS_CLOUD=7", json!({})).sends().1;
        assert_eq!(sent, by_password(text, text, &domain, project(text, &domain)));
    }
}

#[test]
fn anchors_merge_and_a_region_overrides() {
    let file = "clouds:
  one: &one
    auth: &auth {auth_url: 'https://hub.test/v3/', username: ana, password: pw, tenant_name: red, domain_name: corp}
    verify: no
    regions:
      - hub
      - {name: far, values: {auth: {auth_url: 'https://far.test/v3'}}}
  two:
    auth:
      tenant_name: blue
      <<: *auth
    <<: *one
";
    let (files, corp) = ([("clouds.yaml", file)], json!({ "name": "corp" }));
    let expected = by_password("ana", "pw", &corp, project("blue", &corp));
    assert_eq!(
        SetUp(&files, "OS_REGION_NAME=hub", json!({ "cloud": "two" })).sends(),
        ("https://hub.test/v3".into(), expected.clone())
    );
    assert_eq!(
        SetUp(&files, "", json!({ "cloud": "two", "region": "far" })).sends(),
        ("https://far.test/v3".into(), expected)
    );

    let is_insecure = |env| {
        SetUp(&files, env, json!({ "cloud": "two" }))
            .settings(str::to_owned)
            .unwrap()
            .tls(&Env::default())
            .unwrap()
            .insecure
    };
    assert!(is_insecure("") && !is_insecure("OS_INSECURE=false"));
}

#[test]
fn old_variables_work_and_empty_ones_are_unset() {
    let env = "OS_AUTH_URL=https://id.test/; OS_TENANT_NAME=0042; OS_PROJECT_ID=; OS_USERNAME=ana; OS_PASSWORD=pw";
    let default = json!({ "id": "default" });
    assert_eq!(
        SetUp(&[], env, json!({})).sends(),
        ("https://id.test/v3".into(), by_password("ana", "pw", &default, project("0042", &default)))
    );
    let by_token = SetUp(&[], "OS_AUTH_URL=https://id.test; OS_AUTH_TOKEN=t1", json!({})).sends().1;
    assert_eq!(by_token, json!({ "identity": { "methods": ["token"], "token": { "id": "t1" } } }));
}

#[test]
fn the_block_decides_the_login_and_the_scope() {
    let scope = |block| SetUp(&[], OPENRC, block).sends().1["scope"].take();
    assert_eq!(scope(json!({ "tenant_name": "db" })), project("db", &json!({ "id": "d1" })));
    assert_eq!(scope(json!({ "system_scope": true })), json!({ "system": { "all": true } }));
    assert_eq!(scope(json!({ "system_scope": false })), json!({ "project": { "id": "p1" } }));

    let with_token = format!("{OPENRC}; OS_TOKEN=stale");
    let methods = |block| SetUp(&[], &with_token, block).sends().1["identity"]["methods"].take();
    assert_eq!(methods(json!({ "user_name": "bo" })), json!(["password"]));
    assert_eq!(methods(json!({ "password": "pw", "passcode": "123456" })), json!(["password", "totp"]));
}

#[test]
fn a_domain_is_the_scope_only_on_request_or_with_no_project() {
    let login = "OS_AUTH_URL=https://id.test; OS_USERNAME=ana; OS_PASSWORD=pw";
    let (with_project, corp) = (format!("{login}; OS_PROJECT_NAME=web"), json!({ "name": "corp" }));
    let sent = |env, block| SetUp(&[], env, block).sends().1;
    let in_project = by_password("ana", "pw", &corp, project("web", &corp));
    assert_eq!(sent(&with_project, json!({ "domain_name": "corp" })), in_project);
    let in_domain = by_password("ana", "pw", &corp, json!({ "domain": corp }));
    assert_eq!(sent(login, json!({ "domain_name": "corp" })), in_domain);
    assert_eq!(sent(&with_project, json!({ "domain_name": "corp", "domain_scope": true })), in_domain);
}

#[test]
fn a_scope_that_cannot_be_had_is_an_error() {
    for (block, expected) in [
        (json!({ "domain_scope": true }), "has no domain name"),
        (json!({ "domain_scope": true, "system_scope": true }), "only one scope"),
        (json!({ "system_scope": true, "tenant_id": "p1" }), "only one scope"),
        (
            json!({ "system_scope": true, "application_credential_id": "c1", "application_credential_secret": "s1" }),
            "only in its own project",
        ),
    ] {
        let error = SetUp(&[], OPENRC, block).fails();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_token_from_single_sign_on_is_used_beside_its_openrc() {
    let openrc = format!("{OPENRC}; OS_AUTH_TYPE=v3oidcpassword");
    assert!(SetUp(&[], &openrc, json!({})).fails().contains("export OS_TOKEN="));
    let sent = SetUp(&[], &format!("{openrc}; OS_TOKEN=t1"), json!({})).sends().1;
    assert_eq!(sent["identity"], json!({ "methods": ["token"], "token": { "id": "t1" } }));
}

#[test]
fn a_cloud_from_the_environment_is_not_sent_to_the_blocks_address() {
    let file = "clouds: {main: {auth: {auth_url: 'https://id.test', username: ana, password: pw}}}";
    let error = SetUp(&[("clouds.yaml", file)], "OS_CLOUD=main", json!({ "auth_url": "https://other.test" })).fails();
    assert!(error.starts_with("No OpenStack login"), "{error}");
}

#[test]
fn a_mistake_is_named_and_the_password_is_not() {
    let start = "clouds:\n  main:\n    auth:\n      auth_url: https://id.test\n      username: ana\n";
    for (rest, expected) in [
        ("    password: hunter22\n", "outside the `auth` block.\n`password` in"),
        ("      password: hunter22\n    tenant_name: web\n", "outside the `auth` block.\n`tenant_name` in"),
        ("      password: {hunter22}\n", "at line 6"),
        ("      password: *hunter22\n", "at line 6"),
        ("      password: !hunter22\n", "has no password"),
        (&format!("    notes: {}", "[".repeat(100_000)), "nested more than"),
        ("\tpassword: hunter22\n", "indented with spaces"),
        ("    auth_type: v3oidcpassword\n", "Unsupported kind of OpenStack login"),
        ("      auth_url: https://id.test/v2.0/\n", "Replace /v2.0 with /v3"),
        ("      auth_url: id.test:5000\n", "starts with https://"),
    ] {
        let error = SetUp(&[("clouds.yaml", &format!("{start}{rest}"))], "OS_CLOUD=main", json!({})).fails();
        assert!(error.contains(expected) && !error.contains("hunter22"), "{rest}: {error}");
    }
    let error = SetUp(&[("clouds.yaml", start)], "OS_CLOUD=Main", json!({})).fails();
    assert!(error.contains(r#"OS_CLOUD is "Main""#) && error.contains(r#"has ["main"]"#), "{error}");
}

#[test]
fn certificates_are_paths_or_pem_text() {
    let home = TempDir::new().unwrap();
    std::fs::write(home.path().join("ca.pem"), "the CA").unwrap();
    let env: Env = [("HOME", home.path().to_str().unwrap())].into_iter().collect();
    let file = "clouds: {main: {cacert: ~/ca.pem, cert: ~/absent.pem}}";
    let tls =
        |block| SetUp(&[("clouds.yaml", file)], "OS_CLOUD=main", block).settings(str::to_owned).unwrap().tls(&env);

    let found = tls(json!({ "cert": "-----BEGIN one", "key": "-----BEGIN two" })).unwrap();
    let (certificate, key) = found.client.unwrap();
    assert_eq!((&*found.ca.unwrap(), &*certificate, key.expose()), ("the CA", "-----BEGIN one", "-----BEGIN two"));
    assert!(tls(json!({})).err().unwrap().summary().contains("the client certificate from `cert` in"));
}
