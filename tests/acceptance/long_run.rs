//! One apply under `run`, with default settings, that outlasts an EKS token's 15 minutes and a Vault
//! token's five.

use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use crate::fakes::aws::Aws;
use crate::servers::kubernetes::Kubernetes;
use crate::servers::postgres::Postgres;
use crate::servers::vault::Vault;
use crate::support::{Cli, Workspace, unique, within};

const STAGES: usize = 4;
const PAUSE: Duration = Duration::from_secs(7 * 60);
const RUN_ENVIRONMENT: &str = "environment = {
  TF_VAR_user     = ephemeral.lease_vault_secret.it.data.username
  TF_VAR_password = ephemeral.lease_vault_secret.it.data.password
}";

#[test]
#[ignore = "takes 22 minutes"]
fn an_apply_outlasts_its_first_credentials() {
    thread::scope(|scope| {
        for cli in [Cli::Terraform, Cli::OpenTofu] {
            scope.spawn(move || apply(cli));
        }
    });
}

#[allow(clippy::print_stdout, reason = "it is run by hand")]
fn apply(cli: Cli) {
    let (cluster, aws, vault, postgres) = (Kubernetes::shared(), Aws::start(), Vault::shared(), Postgres::shared());
    let (namespace, prefix) = (cluster.namespace(), unique("stage"));
    let role = vault.database_role(json!({ "default_ttl": "10m" }));
    aws.cluster("prod", Some((&cluster.address, &cluster.ca)));
    let accepted = cluster.review_with(aws.reviewer("prod"));

    let workspace = Workspace::with_providers(cli, &["kubernetes", "postgresql"]);
    workspace.envs(aws.env()).envs(aws.user("ci").env()).env("VAULT_ADDR", &vault.address);
    workspace.env("VAULT_TOKEN", vault.token(&[(&role.path, "read"), ("auth/token/create", "update")], "1h"));
    let stages: String = (0..STAGES).map(|number| stage(number, &namespace, &prefix)).collect();
    workspace.config(role.config("") + &providers(postgres.port) + &stages);
    workspace.write("lease.hcl", role.config("") + RUN_ENVIRONMENT);

    let values = [
        ("token", "ephemeral.lease_eks_token.it.token"),
        ("user", "ephemeral.lease_vault_secret.it.data.username"),
        ("password", "ephemeral.lease_vault_secret.it.data.password"),
        ("first_end", "ephemeral.lease_vault_secret.it.expires_at"),
        ("run_user", "var.user"),
        ("run_password", "var.password"),
    ];
    let consumer = workspace.consume_with(&values, |workspace| workspace.start_cli_in_run(&["apply", "-auto-approve"]));
    let first = consumer.values.clone();
    let made_roles = || postgres.query(&format!("SELECT count(*) FROM pg_roles WHERE rolname LIKE '{prefix}%'"));
    within(PAUSE * STAGES as u32, "the last stage has run", || {
        thread::sleep(Duration::from_secs(5));
        assert!(!consumer.run.output().contains("Error"), "{}", consumer.run.output());
        made_roles() == STAGES.to_string() && cluster.list(&namespace, "configmaps").len() == STAGES
    });
    assert!(first["first_end"].parse::<Timestamp>().unwrap() + PAUSE < Timestamp::now());
    assert!(postgres.accepts(&first["user"], &first["password"]));
    assert!(postgres.accepts(&first["run_user"], &first["run_password"]));
    assert_eq!(cluster.user_of(&first["token"]), None, "the first EKS token has not expired");

    let outcome = consumer.finish().succeeds().never_says("Warning");
    assert_eq!(role.users(), 0);
    workspace.lease(&["status"]).succeeds();
    workspace
        .assert_no_leak(&[accepted.tokens(), vec![first["password"].clone(), first["run_password"].clone()]].concat());
    let (tokens, renewals) = (accepted.tokens().len(), outcome.count("lease_vault_secret.it: Renewing"));
    println!("{cli:?} used {tokens} EKS tokens, and renewed the Vault lease {renewals} times");
    assert!(tokens > 1 && renewals > 3);
}

fn providers(postgres_port: u16) -> String {
    format!(
        r#"variable "user" {{ ephemeral = true }}
        variable "password" {{ ephemeral = true }}
        ephemeral "lease_eks_token" "it" {{
          cluster_name = "prod"
          kubeconfig {{}}
        }}
        provider "kubernetes" {{ config_path = ephemeral.lease_eks_token.it.kubeconfig_path }}
        provider "postgresql" {{
          host     = "127.0.0.1"
          port     = {postgres_port}
          sslmode  = "disable"
          username = ephemeral.lease_vault_secret.it.data.username
          password = ephemeral.lease_vault_secret.it.data.password
        }}
        "#
    )
}

/// A pause, and then one object made with each credential.
fn stage(number: usize, namespace: &str, prefix: &str) -> String {
    let (seconds, after) = match number.checked_sub(1) {
        Some(last) => (PAUSE.as_secs(), format!("kubernetes_config_map_v1.at_{last}, postgresql_role.at_{last}")),
        None => (0, String::new()),
    };
    format!(
        r#"resource "terraform_data" "pause_{number}" {{
          depends_on = [{after}]
          provisioner "local-exec" {{ command = "sleep {seconds}" }}
        }}
        resource "kubernetes_config_map_v1" "at_{number}" {{
          depends_on = [terraform_data.pause_{number}]
          metadata {{
            name      = "at-{number}"
            namespace = "{namespace}"
          }}
        }}
        resource "postgresql_role" "at_{number}" {{
          depends_on = [terraform_data.pause_{number}]
          name       = "{prefix}_{number}"
        }}
        "#
    )
}
