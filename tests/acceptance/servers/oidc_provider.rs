use std::fs;
use std::process::Command;

use serde_json::{Value as Json, json};

use crate::support::{Server, free_port, http, send, tool};

/// Its settings are JSON, but for one that has to be a function: a token for a `resource` is a JWT.
const SCRIPT: &str = r#"
const { Provider } = require("oidc-provider");
const [port, settings] = process.argv.slice(1).map((argument) => JSON.parse(argument));
settings.features.resourceIndicators = { getResourceServerInfo: () => ({ scope: "read", accessTokenFormat: "jwt" }) };
const provider = new Provider(`http://127.0.0.1:${port}`, settings);
provider.on("client_credentials.saved", (token) => console.log(`issued ${token.jti}`));
provider.listen(port, "127.0.0.1");
"#;

const INSPECTOR: &str = "inspector";

/// `oidc-provider`, a certified OAuth2 server, with the scopes `read` and `write`.
pub struct OidcProvider {
    pub address: String,
    port: u16,
    server: Server,
}

impl OidcProvider {
    /// Each client is its registration's metadata, less what all machine clients have in common.
    pub fn start(life_seconds: u64, clients: &[Json]) -> Self {
        let inspector = json!({ "client_id": INSPECTOR, "client_secret": INSPECTOR });
        let machine = |mut client: Json| {
            client["grant_types"] = json!(["client_credentials"]);
            client["response_types"] = json!([]);
            client
        };
        let on = json!({ "enabled": true });
        let settings = json!({
            "clients": clients.iter().cloned().chain([inspector]).map(machine).collect::<Vec<_>>(),
            "scopes": ["read", "write"],
            "ttl": { "ClientCredentials": life_seconds },
            "clockTolerance": 0,
            "features": { "clientCredentials": on, "revocation": on, "introspection": on },
        });
        let (server, port, folder) = (Server::new(), free_port(), tool("oidc-provider"));
        let mut command = Command::new(folder.join("bin/node"));
        command.env("NODE_PATH", folder.join("node_modules"));
        server.start(command.args(["-e", SCRIPT, &port.to_string(), &settings.to_string()]), port);
        Self { address: format!("http://127.0.0.1:{port}"), port, server }
    }

    /// The `token_url` and `revocation_url` arguments.
    pub fn urls(&self) -> String {
        format!("token_url = \"{0}/token\"\nrevocation_url = \"{0}/token/revocation\"\n", self.address)
    }

    /// What the server says about a token (RFC 7662).
    pub fn introspect(&self, token: &str) -> Json {
        let request = http().post(format!("{}/token/introspection", self.address));
        let (status, reply) = send(request.basic_auth(INSPECTOR, Some(INSPECTOR)).form(&[("token", token)]));
        assert_eq!(status, 200, "{reply}");
        reply
    }

    pub fn accepts(&self, token: &str) -> bool {
        self.introspect(token)["active"] == true
    }

    /// Every opaque token so far.
    pub fn issued(&self) -> Vec<String> {
        let log = fs::read_to_string(self.server.folder().join(format!("{}.log", self.port))).unwrap();
        log.lines().filter_map(|line| line.strip_prefix("issued ")).map(Into::into).collect()
    }

    pub fn alive(&self) -> usize {
        self.issued().iter().filter(|token| self.accepts(token)).count()
    }
}
