use std::fs;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex};

use axum::extract::State;
use axum::routing::post;
use http::Method;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::{Value as Json, json};

use crate::support::{Server, eventually, free_port, http, send, serve, tool, unique};

pub const ADMIN_TOKEN: &str = "token-of-the-cluster-admin";
pub const CA_NAME: &str = "cluster CA";
/// The server shows a certificate for this name only to a client that asks for it by SNI.
pub const SNI_NAME: &str = "api.cluster.test";

type Reviewer = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;
type Reviewers = Arc<Mutex<Vec<Reviewer>>>;

/// An API server and its etcd, with RBAC and no controllers.
pub struct Kubernetes {
    /// `https://127.0.0.1:PORT`
    pub address: String,
    /// In PEM form.
    pub ca: String,
    /// Signs the server's certificates, and those of clients.
    pub authority: CertifiedIssuer<'static, KeyPair>,
    reviewers: Reviewers,
    _server: Server,
}

/// The tokens that one reviewer has accepted, each once, oldest first.
#[derive(Clone, Default)]
pub struct Accepted(Arc<Mutex<Vec<String>>>);

impl Accepted {
    pub fn tokens(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

impl Kubernetes {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kubernetes> = LazyLock::new(Kubernetes::start);
        &SHARED
    }

    fn start() -> Self {
        let (server, port, reviewers) = (Server::new(), free_port(), Reviewers::default());
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, CA_NAME);
        let authority =
            CertifiedIssuer::self_signed(params, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let certificate =
            |name: &str| CertificateParams::new([name.into()]).unwrap().signed_by(&key, &authority).unwrap();
        fs::write(server.folder().join("sni.pem"), certificate(SNI_NAME).pem()).unwrap();
        let webhook = json!({
            "current-context": "it",
            "contexts": [{ "name": "it", "context": { "cluster": "it" } }],
            "clusters": [{ "name": "it", "cluster": {
                "server": serve(axum::Router::new().route("/", post(review)).with_state(reviewers.clone())),
            } }],
        });

        let mut command = Command::new(tool("kubernetes").join("bin/kube-apiserver"));
        for (flag, contents) in [
            ("tls-cert-file", certificate("127.0.0.1").pem()),
            ("tls-private-key-file", key.serialize_pem()),
            ("client-ca-file", authority.pem()),
            ("service-account-signing-key-file", key.serialize_pem()),
            ("service-account-key-file", key.public_key_pem()),
            ("token-auth-file", format!("{ADMIN_TOKEN},admin,1,system:masters\n")),
            ("authentication-token-webhook-config-file", webhook.to_string()),
        ] {
            fs::write(server.folder().join(flag), contents).unwrap();
            command.arg(format!("--{flag}={flag}"));
        }
        command.args([
            &format!("--etcd-servers={}", start_etcd(&server)),
            &format!("--secure-port={port}"),
            "--tls-sni-cert-key=sni.pem,tls-private-key-file",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--authorization-mode=RBAC",
            "--authentication-token-webhook-version=v1",
            "--authentication-token-webhook-cache-ttl=0s",
            "--enable-priority-and-fairness=false",
            "--watch-cache=false",
        ]);
        server.start(&command, port);
        let cluster = Self {
            address: format!("https://127.0.0.1:{port}"),
            ca: authority.pem(),
            authority,
            reviewers,
            _server: server,
        };
        eventually("Kubernetes is ready", || cluster.call(ADMIN_TOKEN, Method::GET, "/readyz", Json::Null).0 == 200);
        cluster
    }

    /// Makes whoever `reviewer` names a cluster admin. It is asked about every test's tokens, and
    /// may block. The server remembers an accepted token for 10 s, whatever its settings.
    pub fn review_with(&self, reviewer: impl Fn(&str) -> Option<String> + Send + Sync + 'static) -> Accepted {
        let accepted = Accepted::default();
        let record = accepted.0.clone();
        self.reviewers.lock().unwrap().push(Arc::new(move |token| {
            let user = reviewer(token)?;
            let mut record = record.lock().unwrap();
            if !record.iter().any(|known| known == token) {
                record.push(token.into());
            }
            Some(user)
        }));
        accepted
    }

    pub fn call(&self, token: &str, method: Method, path: &str, body: Json) -> (u16, Json) {
        let request = http().request(method, format!("{}{path}", self.address)).bearer_auth(token);
        send(if body.is_null() { request } else { request.json(&body) })
    }

    /// Posts an object to a collection as the admin, and returns what was made.
    #[track_caller]
    pub fn create(&self, collection: &str, object: Json) -> Json {
        let (status, reply) = self.call(ADMIN_TOKEN, Method::POST, collection, object);
        assert_eq!(status, 201, "{collection}: {reply}");
        reply
    }

    /// A collection's objects, as the admin sees them.
    pub fn list(&self, namespace: &str, resource: &str) -> Vec<Json> {
        let path = format!("/api/v1/namespaces/{namespace}/{resource}");
        self.call(ADMIN_TOKEN, Method::GET, &path, Json::Null).1["items"].as_array().unwrap().clone()
    }

    /// A namespace that no other test uses.
    pub fn namespace(&self) -> String {
        let name = unique("test-");
        self.create("/api/v1/namespaces", json!({ "metadata": { "name": name } }));
        name
    }

    /// Who the server takes the token for. None if it refuses it.
    pub fn user_of(&self, token: &str) -> Option<String> {
        let (status, reply) =
            self.call(token, Method::POST, "/apis/authentication.k8s.io/v1/selfsubjectreviews", json!({}));
        assert!(matches!(status, 201 | 401), "{status} {reply}");
        reply["status"]["userInfo"]["username"].as_str().map(Into::into)
    }

    /// The variables that connect the `kubernetes` block to this cluster.
    pub fn env(&self, token: &str) -> Vec<(&'static str, String)> {
        vec![
            ("KUBE_HOST", self.address.clone()),
            ("KUBE_CLUSTER_CA_CERT_DATA", self.ca.clone()),
            ("KUBE_TOKEN", token.into()),
        ]
    }

    /// The `host` and `cluster_ca_certificate` arguments, which several blocks take.
    pub fn endpoint(&self) -> String {
        format!("host = {:?}\ncluster_ca_certificate = {:?}\n", self.address, self.ca)
    }

    /// HCL that makes a config map through the `kubeconfig_path` of the lease `it`, and the new
    /// namespace that it goes into.
    pub fn config_map(&self, kind: &str) -> (String, String) {
        let namespace = self.namespace();
        let hcl = format!(
            r#"provider "kubernetes" {{ config_path = ephemeral.{kind}.it.kubeconfig_path }}
            resource "kubernetes_config_map_v1" "it" {{
              metadata {{
                name      = "it"
                namespace = "{namespace}"
              }}
            }}
            "#
        );
        (hcl, namespace)
    }

    /// A lease's `kubeconfig` block for this cluster.
    pub fn kubeconfig_block(&self) -> String {
        format!("kubeconfig {{\n{}}}\n", self.endpoint())
    }
}

/// Returns its address.
fn start_etcd(server: &Server) -> String {
    let port = free_port();
    let [clients, peers] = [port, port + 1].map(|port| format!("http://127.0.0.1:{port}"));
    let mut command = Command::new(tool("kubernetes").join("bin/etcd"));
    command.args(["--data-dir=etcd", "--unsafe-no-fsync", &format!("--initial-cluster=default={peers}")]);
    command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    server.start(command.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]), port);
    clients
}

async fn review(State(reviewers): State<Reviewers>, axum::Json(mut review): axum::Json<Json>) -> axum::Json<Json> {
    let token = review["spec"]["token"].as_str().unwrap().to_owned();
    let reviewers = reviewers.lock().unwrap().clone();
    let verdict = tokio::task::spawn_blocking(move || reviewers.iter().rev().find_map(|reviewer| reviewer(&token)));
    review["status"] = match verdict.await.unwrap() {
        Some(user) => json!({ "authenticated": true, "user": { "username": user, "groups": ["system:masters"] } }),
        None => json!({ "authenticated": false }),
    };
    axum::Json(review)
}
