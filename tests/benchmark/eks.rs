//! Signing a token with static keys calls nobody, for any of the contenders.

use crate::measure::{medians, peak_memory, ratio, time, time_plan};
use crate::support::{Cli, Workspace, tool};

const THEIRS: &str = r#"
provider "aws" {
  skip_credentials_validation = true
  skip_requesting_account_id  = true
  skip_metadata_api_check     = true
}
ephemeral "aws_eks_cluster_auth" "it" { name = "prod" }"#;

fn workspace(cli: Cli, provider: &str, config: &str) -> Workspace {
    let workspace = Workspace::only(cli, [provider]);
    workspace
        .env("AWS_ACCESS_KEY_ID", "AKIABENCHMARK")
        .env("AWS_SECRET_ACCESS_KEY", "benchmark")
        .env("AWS_REGION", "eu-west-1");
    // Should anyone call after all, the call stays on this machine.
    workspace.env("HTTPS_PROXY", "http://127.0.0.1:1").config(config).plan().succeeds();
    workspace
}

pub fn beside_aws() {
    let config = r#"ephemeral "lease_eks_token" "it" { cluster_name = "prod" }"#;
    for cli in [Cli::Terraform, Cli::OpenTofu] {
        let (ours, theirs) = (workspace(cli, "lease", config), workspace(cli, "aws", THEIRS));
        let [lease, official] = medians(9, [&|| time_plan(&ours), &|| time_plan(&theirs)]);
        println!("{cli:?}, a plan with one EKS token");
        println!("  lease     {lease:.0?}, {:.0} MB", peak_memory(&ours));
        println!("  official  {official:.2?}, {:.0} MB", peak_memory(&theirs));
        println!("  {} faster", ratio(official, lease));
    }

    let ours = workspace(Cli::Terraform, "lease", config);
    let apply = ours.consume(&[
        ("command", "ephemeral.lease_eks_token.it.exec_command"),
        ("args", "jsonencode(ephemeral.lease_eks_token.it.exec_args)"),
    ]);
    let args: Vec<String> = serde_json::from_str(&apply.values["args"]).unwrap();
    let helper = || time(ours.command(&apply.values["command"]).args(&args));
    let aws =
        || time(ours.command(tool("awscli").join("bin/aws")).args(["eks", "get-token", "--cluster-name", "prod"]));
    let [helper, aws] = medians(21, [&helper, &aws]);
    println!("One call: the helper {helper:.1?}, aws eks get-token {aws:.0?}, {} faster", ratio(aws, helper));
    apply.finish().succeeds();
}
