use std::process::Command;
use std::sync::LazyLock;

use http::Method;
use serde_json::{Value as Json, json};

use crate::support::{Server, Workspace, block_on, free_port, http, send, tool, unique};

const ADMIN_PASSWORD: &str = "password-of-the-admin";

/// It lets a user have three application credentials.
pub struct Keystone {
    pub address: String,
    server: Server,
    admin_token: String,
}

/// A user who is a member of a project with the same name. No other test uses them.
pub struct Account {
    pub name: String,
    pub password: String,
    pub user_id: String,
    pub project_id: String,
    /// Below Keystone's address. The server logs what is sent there.
    pub site: String,
}

impl Keystone {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Keystone> = LazyLock::new(|| {
            let (server, port) = (Server::new(), free_port());
            let mut command = Command::new(tool("keystone").join("bin/python"));
            command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/acceptance/servers/serve_keystone.py"));
            server.start(command.arg(server.folder()).args([&port.to_string(), ADMIN_PASSWORD]), port);
            let mut keystone =
                Keystone { address: format!("http://127.0.0.1:{port}"), server, admin_token: String::new() };
            keystone.admin_token = keystone.log_in_by_password("admin", ADMIN_PASSWORD);
            keystone
        });
        &SHARED
    }

    pub fn call(&self, token: &str, method: Method, path: &str, body: Json) -> (u16, Json) {
        let request = http().request(method, format!("{}/v3/{path}", self.address)).header("x-auth-token", token);
        let request = request.header("openstack-identity-access-rules", "1.0");
        send(if body.is_null() { request } else { request.json(&body) })
    }

    #[track_caller]
    pub fn as_admin(&self, method: Method, path: &str, body: Json) -> Json {
        let (status, reply) = self.call(&self.admin_token, method, path, body);
        assert!(status < 300, "{path}: {status} {reply}");
        reply
    }

    /// Makes a `user`, a `project` or the like, and returns its id.
    pub fn create(&self, what: &str, fields: Json) -> String {
        self.as_admin(Method::POST, &format!("{what}s"), json!({ what: fields }))[what]["id"].as_str().unwrap().into()
    }

    /// What Keystone says of a token. None if it does not accept it.
    pub fn look_up(&self, token: &str) -> Option<Json> {
        let (status, mut reply) = send(self.about(Method::GET, token));
        (status == 200).then(|| reply["token"].take())
    }

    pub fn revoke(&self, token: &str) {
        assert_eq!(send(self.about(Method::DELETE, token)).0, 204);
    }

    fn about(&self, method: Method, token: &str) -> reqwest::RequestBuilder {
        let request = http().request(method, format!("{}/v3/auth/tokens?nocatalog", self.address));
        request
            .header("x-auth-token", &self.admin_token)
            .header("x-subject-token", token)
            .header("openstack-identity-access-rules", "1.0")
    }

    /// In the project with the user's name.
    fn log_in_by_password(&self, name: &str, password: &str) -> String {
        let domain = json!({ "id": "default" });
        let identity = json!({ "methods": ["password"], "password": { "user": { "name": name, "domain": domain, "password": password } } });
        self.log_in(json!({ "identity": identity, "scope": { "project": { "name": name, "domain": domain } } }))
            .unwrap()
    }

    pub fn log_in_by_credential(&self, id: &str, secret: &str) -> Option<String> {
        let proof = json!({ "id": id, "secret": secret });
        self.log_in(json!({ "identity": { "methods": ["application_credential"], "application_credential": proof } }))
    }

    fn log_in(&self, auth: Json) -> Option<String> {
        let request = http().post(format!("{}/v3/auth/tokens?nocatalog", self.address)).json(&json!({ "auth": auth }));
        let reply = block_on(async { request.send().await }).unwrap();
        Some(reply.headers().get("x-subject-token")?.to_str().unwrap().into())
    }
}

impl Account {
    pub fn new() -> Self {
        Self::with_token_life(3600)
    }

    pub fn with_token_life(seconds: u32) -> Self {
        let (keystone, name, password) = (Keystone::shared(), unique("user"), unique("password-"));
        let account = Self {
            user_id: keystone.create("user", json!({ "name": name, "password": password, "domain_id": "default" })),
            project_id: keystone.create("project", json!({ "name": name, "domain_id": "default" })),
            site: format!("/site/{name}/{seconds}"),
            name,
            password,
        };
        account.grant("member", &format!("projects/{}", account.project_id));
        account
    }

    /// `target` is `projects/ID`, `domains/ID` or `system`.
    pub fn grant(&self, role: &str, target: &str) {
        let keystone = Keystone::shared();
        let found = keystone.as_admin(Method::GET, &format!("roles?name={role}"), Json::Null);
        let role = found["roles"][0]["id"].as_str().unwrap();
        keystone.as_admin(Method::PUT, &format!("{target}/users/{}/roles/{role}", self.user_id), Json::Null);
    }

    pub fn auth_url(&self) -> String {
        format!("{}{}", Keystone::shared().address, self.site)
    }

    /// A `clouds.yaml` in which the cloud `test` logs in with the password.
    pub fn clouds_yaml(&self) -> String {
        let (url, Self { name, password, .. }) = (self.auth_url(), self);
        format!(
            "clouds:\n  test:\n    region_name: RegionOne\n    auth:\n      auth_url: {url}\n      username: {name}\n      password: {password}\n      project_name: {name}\n"
        )
    }

    /// Makes that cloud the provider's default. The file is outside the search for leaks.
    pub fn set_up(&self, workspace: &Workspace) {
        workspace
            .env("OS_CLIENT_CONFIG_FILE", workspace.write(workspace.root().join("clouds.yaml"), self.clouds_yaml()));
        workspace.write("lease.tf", "provider \"lease\" {\n  openstack { cloud = \"test\" }\n}\n");
    }

    /// A token that does not count as one of its logins.
    pub fn token(&self) -> String {
        Keystone::shared().log_in_by_password(&self.name, &self.password)
    }

    /// The token of each `POST /v3/auth/tokens` that reached the site, or `-` if it gave none.
    pub fn logins(&self) -> Vec<String> {
        let log = std::fs::read_to_string(Keystone::shared().server.folder().join(format!("{}.log", self.name)));
        let lines = log.unwrap_or_default();
        lines
            .lines()
            .filter(|line| line.starts_with("POST /v3/auth/tokens "))
            .map(|line| line.rsplit(' ').next().unwrap().into())
            .collect()
    }

    pub fn live_tokens(&self) -> usize {
        self.logins().iter().filter(|token| Keystone::shared().look_up(token).is_some()).count()
    }

    pub fn credentials(&self) -> Vec<Json> {
        let path = format!("users/{}/application_credentials", self.user_id);
        Keystone::shared().as_admin(Method::GET, &path, Json::Null)["application_credentials"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// Makes an application credential, and returns its id and secret.
    #[track_caller]
    pub fn create_credential(&self, fields: Json) -> (String, String) {
        let (path, body) =
            (format!("users/{}/application_credentials", self.user_id), json!({ "application_credential": fields }));
        let (status, reply) = Keystone::shared().call(&self.token(), Method::POST, &path, body);
        assert_eq!(status, 201, "{reply}");
        ["id", "secret"].map(|field| reply["application_credential"][field].as_str().unwrap().to_owned()).into()
    }
}
