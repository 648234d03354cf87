//! The AWS `environment`, beside the user's own profiles and inside other runs.

use crate::fakes::aws::Aws;
use crate::fakes::github_actions::job_token;
use crate::support::workspace::PROVIDER;
use crate::support::{Cli, Workspace, tool};

/// A file whose lease assumes a role, and gives the command its `environment`.
fn assuming(login: &str) -> String {
    format!(
        "ephemeral \"lease_aws_credentials\" \"it\" {{\naws {{\n{login}\n}}\n}}
        environment = ephemeral.lease_aws_credentials.it.environment"
    )
}

fn callers(aws: &Aws, action: &str) -> Vec<String> {
    let calls = aws.account().calls.clone().into_iter().filter(|call| call.action == action);
    let mut names: Vec<String> = calls.map(|call| call.caller.split('/').nth(1).unwrap().into()).collect();
    // On a busy machine, a call may be sent again.
    names.dedup();
    names
}

#[test]
fn other_profiles_stay_usable_and_their_keys_are_not_copied() {
    let (aws, workspace) = (Aws::start(), Workspace::only(Cli::Terraform, []));
    let (ci, own) = (aws.user("ci"), aws.user("own"));
    let (deploy, audit) = (aws.role("deploy", "user/ci", None), aws.role("audit", "user/own", None));
    let config = format!(
        "\u{feff}[default]\noutput = text\n{}# {}\n[profile audit]\nrole_arn = {audit}\nsource_profile = default",
        own.ini(),
        own.secret_key
    );
    workspace.envs(aws.env()).envs(ci.env()).env("AWS", tool("awscli").join("bin/aws"));
    workspace.write(workspace.home().join(".aws/config"), config.replace('\n', "\r\n"));
    workspace.write(workspace.home().join(".aws/credentials"), format!("[lease]\n{}", aws.user("other").ini()));
    workspace.lease_file(assuming(&format!("assume_role {{ role_arn = {deploy:?} }}")));

    let script = r#"set -e; env; cat "$TMPDIR"/tf-lease-*/*.aws-*
        "$AWS" sts get-caller-identity --query '[Account, Account]'
        "$AWS" sts get-caller-identity --profile audit"#;
    let outcome = workspace.run_script(script).succeeds().says("111122223333 111122223333");
    aws.secrets().iter().fold(outcome, |outcome, secret| outcome.never_says(secret));
    assert_eq!(callers(&aws, "GetCallerIdentity"), ["deploy", "audit"]);
}

#[test]
fn a_nested_run_and_a_provider_log_in_with_the_outer_lease() {
    let (aws, workspace) = (Aws::start(), Workspace::new(Cli::OpenTofu));
    workspace.envs(aws.env()).envs(aws.user("ci").env()).env("ROLE", aws.role("hub", "user/ci", None));
    workspace.env("LEASE", &*PROVIDER).env("CLI", workspace.cli.program());
    workspace.lease_file(assuming("assume_role { role_arn = env(\"ROLE\") }"));
    let [deploy, app] = [("deploy", "/hub/"), ("app", "/deploy/")].map(|(name, trusts)| aws.role(name, trusts, None));
    workspace.config(format!(
        "ephemeral \"lease_aws_credentials\" \"it\" {{\naws {{\nassume_role {{ role_arn = {app:?} }}\n}}\n}}"
    ));

    // The second `run` has the first one's leases already. The third asks for another role.
    let script = format!(r#""$LEASE" run -- env ROLE={deploy} "$LEASE" run -- "$CLI" plan"#);
    workspace.run_script(&script).succeeds().never_says("terraform-provider-lease:");
    assert_eq!(callers(&aws, "AssumeRole"), ["ci", "hub", "deploy"]);
}

#[test]
fn an_oidc_block_takes_a_command() {
    let (aws, workspace) = (Aws::start(), Workspace::only(Cli::Terraform, []));
    let role = aws.role("deploy", "repo:acme/infra", None);
    workspace.envs(aws.env()).write("token", job_token("sts.amazonaws.com") + "\r\n");
    let oidc = r#"oidc { command = ["cat", "token"] }"#;
    workspace.lease_file(assuming(&format!("assume_role_with_web_identity {{\nrole_arn = {role:?}\n{oidc}\n}}")));
    workspace.run_script("true").succeeds();
    assert_eq!(callers(&aws, "AssumeRoleWithWebIdentity").len(), 1);
}

/// A provisioner cannot remove a variable, so the tools have to take an empty one for unset.
#[test]
fn a_provisioner_takes_the_environment_as_it_is() {
    let (aws, workspace) = (Aws::start(), Workspace::new(Cli::Terraform));
    let role = aws.role("deploy", "user/ci", None);
    let command = format!("{:?} sts get-caller-identity", tool("awscli").join("bin/aws"));
    let provisioner =
        format!("resource \"terraform_data\" \"it\" {{\nprovisioner \"local-exec\" {{\ncommand = {command:?}");
    let config = assuming(&format!("assume_role {{ role_arn = {role:?} }}"));
    workspace.config(config.replace("environment =", &format!("{provisioner}\nenvironment =")) + "\n}\n}");
    workspace.envs(aws.env()).envs(aws.user("ci").env()).apply().succeeds();
    assert_eq!(callers(&aws, "GetCallerIdentity"), ["deploy"]);
}
