mod chain;
mod credentials;
mod eks;
mod endpoints;
mod expiry;
mod lifecycle;
mod moto;
mod refusals;
mod roles;
mod vault_login;

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::fakes::aws::Aws;
use crate::support::{Cli, Values, Workspace};

const CLUSTER: &str = "prod";

const SSO_PROFILE: &str = "sso_session = work\nsso_account_id = 111122223333\nsso_role_name = sso\n";
const SSO_SESSION: &str = "[sso-session work]\nsso_region = us-east-1\nsso_start_url = https://sso.test/start\n";

/// A workspace that can reach only the fake, and has no login yet.
fn workspace(cli: Cli, aws: &Aws, providers: &[&str]) -> Workspace {
    let workspace = Workspace::with_providers(cli, providers);
    workspace.envs(aws.env());
    workspace
}

/// A `lease_eks_token` for [`CLUSTER`], with more arguments.
fn eks_token(name: &str, more: &str) -> String {
    format!("ephemeral \"lease_eks_token\" {name:?} {{\ncluster_name = {CLUSTER:?}\n{more}\n}}\n")
}

/// One with an `aws` block.
fn eks_token_as(name: &str, aws: &str) -> String {
    eks_token(name, &format!("aws {{\n{aws}\n}}"))
}

fn assume_role(arn: &str, more: &str) -> String {
    format!("assume_role {{\nrole_arn = {arn:?}\n{more}\n}}\n")
}

/// Applies, and returns the token of each `lease_eks_token` by its name.
#[track_caller]
fn tokens(workspace: &Workspace, names: &[&str]) -> Values {
    let consumer = workspace.consume_results("lease_eks_token", names, &["token"]);
    let tokens =
        names.iter().map(|name| (name.to_string(), consumer.values[&format!("{name}.token")].clone())).collect();
    consumer.finish().succeeds();
    tokens
}

/// The name of the user or role in an ARN.
fn name_in(arn: &str) -> String {
    arn.split('/').nth(1).unwrap().into()
}

/// The user or role that the cluster takes a token for.
#[track_caller]
fn signer(aws: &Aws, token: &str) -> String {
    name_in(&aws.eks_user(token, CLUSTER).expect("the cluster refuses the token"))
}

/// Writes a file in `~/.aws`.
fn write_shared(workspace: &Workspace, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    workspace.write(workspace.home().join(".aws").join(name), contents)
}

/// Leaves what `aws sso login` does for a session's name or a start URL.
fn log_in_to_sso(workspace: &Workspace, session: &str, token: &str, hours_left: i64, refresh_token: Option<&str>) {
    let after = |hours| lease::schema::rfc3339(Timestamp::now() + SignedDuration::from_hours(hours));
    let mut login = json!({
        "startUrl": "https://sso.test/start", "region": "us-east-1", "accessToken": token, "expiresAt": after(hours_left),
        "clientId": "client", "clientSecret": "client-secret", "registrationExpiresAt": after(24),
    });
    if let Some(token) = refresh_token {
        login["refreshToken"] = token.into();
    }
    write_shared(workspace, &format!("sso/cache/{}", cache_file(session)), login.to_string());
}

/// What the AWS CLI names the file that it caches under `key`.
fn cache_file(key: &str) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA1_FOR_LEGACY_USE_ONLY, key.as_bytes());
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>() + ".json"
}
