//! Passing reissued tokens on, which is the same for every kind. `lease_exec` stands for them all.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value as Json, json};

use crate::fakes::issuer::Issuer;
use crate::servers::kubernetes::Kubernetes;
use crate::support::{Cli, Consumer, Outcome, Running, Workspace, eventually, on_both_clis, on_either_cli, tool};

on_both_clis!(the_helper_says_when_its_lease_is_closed, the_token_file_stays_current_and_private);
on_either_cli!(
    the_helper_hands_out_tokens_with_useful_life_left,
    an_expired_plain_token_is_reported_once,
    home_and_tmpdir_may_have_spaces,
    tmpdir_may_be_too_long_for_a_socket,
);

const RESULTS: &[(&str, &str)] = &[
    ("helper", "jsonencode(concat([ephemeral.lease_exec.it.exec_command], ephemeral.lease_exec.it.exec_args))"),
    ("token", "ephemeral.lease_exec.it.token"),
    ("renew_at", "ephemeral.lease_exec.it.renew_at"),
    ("token_file", "ephemeral.lease_exec.it.token_file"),
    ("kubeconfig", "ephemeral.lease_exec.it.kubeconfig_path"),
];
const UNUSED_KUBECONFIG: &str = "kubeconfig { host = \"https://127.0.0.1:1\" }\n";
const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// A lease's `exec_command` and `exec_args`.
struct Helper(Vec<String>);

impl Helper {
    fn of(consumer: &Consumer) -> Self {
        Self(serde_json::from_str(&consumer.values["helper"]).unwrap())
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).env_clear();
        command
    }

    fn run(&self) -> Outcome {
        Running::start(&mut self.command()).wait()
    }

    /// The token, and the expiry that it reports.
    #[track_caller]
    fn ask(&self) -> (String, Timestamp) {
        let status = credential(self.run())["status"].take();
        (status["token"].as_str().unwrap().into(), status["expirationTimestamp"].as_str().unwrap().parse().unwrap())
    }
}

#[track_caller]
fn credential(outcome: Outcome) -> Json {
    serde_json::from_str(&outcome.succeeds().output).unwrap()
}

fn wait_until(time: Timestamp) {
    eventually("the time has come", || Timestamp::now() > time);
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

fn the_helper_hands_out_tokens_with_useful_life_left(cli: Cli) {
    let (workspace, issuer) = (Workspace::new(cli), Issuer::with_life(9));
    let consumer = workspace.config(issuer.config("")).consume(RESULTS);
    let (helper, runs) = (Helper::of(&consumer), issuer.runs().len());
    let mut answers: Vec<(String, Timestamp)> = Vec::new();
    while issuer.runs().len() < runs + 2 {
        let asked = Timestamp::now();
        let (token, reported) = helper.ask();
        assert!(reported > asked, "a client would ask again at once");
        assert!(reported + SECOND * 2 < Issuer::expiry(&token), "a client would use the token to its last moment");
        let is_due = answers.iter().any(|(earlier, reported)| *earlier == token && *reported < asked);
        assert!(!is_due, "there is no new token at the time that was reported");
        answers.push((token, reported));
        wait_until(asked + SECOND / 4);
    }

    assert_eq!(credential(helper.run())["apiVersion"], "client.authentication.k8s.io/v1beta1");
    let request = json!({ "apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential" });
    let answer = credential(Running::start(helper.command().env("KUBERNETES_EXEC_INFO", request.to_string())).wait());
    assert_eq!([&answer["apiVersion"], &answer["kind"]], [&request["apiVersion"], &request["kind"]]);
    consumer.finish().succeeds().never_says("Warning");
}

#[test]
fn many_callers_cause_one_reissue_and_none_cause_none() {
    let (workspace, issuer) = (Workspace::new(Cli::Terraform), Issuer::with_life(5));
    let consumer = workspace.config(issuer.config("")).consume(RESULTS);
    let (helper, runs) = (Helper::of(&consumer), issuer.runs().len());
    wait_until(Issuer::expiry(&consumer.values["token"]));
    assert_eq!(issuer.runs().len(), runs);

    issuer.set_life(3600);
    issuer.set_held(true);
    let callers: Vec<_> = (0..30).map(|_| Running::start(&mut helper.command())).collect();
    eventually("a reissue is under way", || issuer.runs().len() > runs);
    issuer.set_held(false);
    let mut tokens: Vec<_> = callers.into_iter().map(|run| credential(run.wait())["status"]["token"].take()).collect();
    tokens.dedup();
    assert_eq!((tokens.len(), issuer.runs().len()), (1, runs + 1));
    assert_ne!(tokens[0], consumer.values["token"]);
    consumer.finish().succeeds().never_says("Warning");
}

#[test]
fn a_failed_reissue_keeps_the_old_token_in_use_while_it_lives() {
    let (workspace, issuer) = (Workspace::new(Cli::Terraform), Issuer::with_life(3600));
    let consumer = workspace.config(issuer.config(r#"renew_every = "1s""#)).consume(RESULTS);
    let (helper, first, runs) = (Helper::of(&consumer), &consumer.values["token"], issuer.runs().len());
    issuer.set_broken(true);
    wait_until(consumer.values["renew_at"].parse::<Timestamp>().unwrap() + SECOND);
    let (token, reported) = helper.ask();
    assert_eq!(&token, first);
    assert!(reported < Timestamp::now() + SECOND * 60, "a client would not look for the new token in time");
    eventually("it has tried again unasked", || issuer.runs().len() > runs + 1);

    issuer.set_life(4);
    issuer.set_broken(false);
    eventually("there is a new token", || helper.ask().0 != *first);
    issuer.set_broken(true);
    eventually("that token has expired", || helper.run().code != Some(0));
    helper.run().exits_with(2).says("has expired and could not be reissued").says("the issuer is down");

    issuer.set_broken(false);
    eventually("it has recovered", || helper.run().code == Some(0));
    consumer.finish().succeeds();
}

#[test]
fn a_reissue_that_hangs_holds_up_no_consumer_and_is_still_revoked() {
    let (workspace, issuer) = (Workspace::new(Cli::Terraform), Issuer::with_life(3600));
    let consumer =
        workspace.config(issuer.config(&(issuer.revoke_command() + r#"renew_every = "1s""#))).consume(RESULTS);
    let (helper, runs) = (Helper::of(&consumer), issuer.runs().len());
    issuer.set_held(true);
    eventually("a reissue is under way", || {
        assert_eq!(helper.ask().0, consumer.values["token"]);
        issuer.runs().len() > runs
    });
    std::thread::scope(|scope| {
        scope.spawn(|| consumer.finish().succeeds());
        eventually("the first token is revoked", || issuer.alive() == 0);
        issuer.set_held(false);
    });
    eventually("the provider has ended", || workspace.provider_pids().is_empty());
    assert_eq!(issuer.alive(), 0);
}

#[test]
fn the_socket_and_the_kubeconfig_are_private() {
    let (workspace, issuer) = (Workspace::new(Cli::Terraform), Issuer::with_life(3600));
    let consumer = workspace.config(issuer.config(UNUSED_KUBECONFIG)).consume(RESULTS);
    let socket = PathBuf::from(&Helper::of(&consumer).0[2]);
    assert_eq!([mode(socket.parent().unwrap()), mode(&consumer.values["kubeconfig"])], [0o700, 0o600]);
    consumer.finish().succeeds();
}

#[test]
#[ignore = "only root can become another user"]
fn another_user_gets_no_token() {
    const NOBODY: u32 = 65534;
    let (workspace, issuer) = (Workspace::new(Cli::Terraform), Issuer::with_life(3600));
    let open_up = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    open_up(workspace.root());
    open_up(&workspace.tmp());
    let consumer = workspace.config(issuer.config("")).consume(RESULTS);
    let mut helper = Helper::of(&consumer);
    let (socket, copy) = (PathBuf::from(&helper.0[2]), workspace.root().join("helper"));
    // A file that this process has had open for writing may be busy in a child of another test.
    Running::start(Command::new("cp").arg(&helper.0[0]).arg(&copy)).wait().succeeds();
    helper.0[0] = copy.display().to_string();
    let as_nobody = || Running::start(helper.command().uid(NOBODY).gid(NOBODY)).wait();
    as_nobody().exits_with(2).says("belongs to another user");
    // The provider also checks who is calling.
    open_up(socket.parent().unwrap());
    open_up(&socket);
    as_nobody().exits_with(2).says("belongs to another user").never_says(&consumer.values["token"]);
    assert_eq!(helper.ask().0, consumer.values["token"]);
    consumer.finish().succeeds();
}

#[test]
fn a_token_file_that_cannot_be_written_is_retried_and_reported() {
    const STALE: &str = "A token file could not be kept current";
    let (workspace, issuer) = (Workspace::new(Cli::Terraform), Issuer::with_life(3600));
    let mut consumer =
        workspace.config(issuer.config("write_token_file = true\nrenew_every = \"300ms\"")).consume(RESULTS);
    let file = PathBuf::from(&consumer.values["token_file"]);
    let (folder, elsewhere) = (file.parent().unwrap(), workspace.root().join("elsewhere"));
    let is_reported = || workspace.lease(&["status"]).count(STALE) > 0;

    fs::rename(folder, &elsewhere).unwrap();
    consumer.run.until("the failure is recorded", |_| is_reported());
    let stale = fs::read_to_string(elsewhere.join(file.file_name().unwrap())).unwrap();
    fs::rename(&elsewhere, folder).unwrap();
    consumer.run.until("the file is current again", |_| fs::read_to_string(&file).unwrap() != stale && !is_reported());

    fs::rename(folder, &elsewhere).unwrap();
    consumer.run.until("the failure is recorded", |_| is_reported());
    consumer.finish().succeeds().says(STALE).says("TMPDIR");
}

fn the_helper_says_when_its_lease_is_closed(cli: Cli) {
    let (workspace, issuer) = (Workspace::new(cli), Issuer::with_life(3600));
    let early = issuer.config(&format!("{UNUSED_KUBECONFIG}write_token_file = true")).replace("\"it\"", "\"early\"");
    let its_consumer = format!(
        r#"resource "terraform_data" "early" {{
          provisioner "local-exec" {{
            command     = "printf %s \"$HELPER\" > new && mv new early.json"
            environment = {{ HELPER = {} }}
          }}
        }}"#,
        RESULTS[0].1.replace(".it.", ".early.")
    );
    let consumer = workspace.config([issuer.config(""), early, its_consumer].concat()).consume(RESULTS);
    eventually("the early consumer has run", || workspace.dir().join("early.json").exists());
    let early = Helper(serde_json::from_slice(&fs::read(workspace.dir().join("early.json")).unwrap()).unwrap());
    eventually("the early lease is closed", || early.run().code != Some(0));
    early.run().exits_with(2).says("The lease has ended");

    let open = Helper::of(&consumer);
    assert_eq!(open.ask().0, consumer.values["token"]);
    assert_eq!(fs::read_dir(&workspace.temporary_files()[0]).unwrap().count(), 1, "more than the socket is left");
    consumer.finish().succeeds();
    open.run().exits_with(2).says("The lease has ended").says("Refer to the ephemeral resource directly");
}

fn an_expired_plain_token_is_reported_once(cli: Cli) {
    let (workspace, issuer) = (Workspace::new(cli), Issuer::with_life(3600));
    let outlive_the_token = || {
        let consumer = workspace.consume_with(RESULTS, |workspace| {
            workspace.run(&["plan", "-out=saved"]).succeeds().never_says("Warning");
            issuer.set_life(4);
            workspace.spawn(&["apply", "saved"])
        });
        issuer.set_life(3600);
        wait_until(Issuer::expiry(&consumer.values["token"]) + SECOND * 2);
        consumer
    };
    let names_the_fix =
        |outcome: Outcome| outcome.says("expired during the run").says("`kubeconfig_path`").says("`token_file`");
    workspace.config(issuer.config(""));
    names_the_fix(outlive_the_token().finish().succeeds());

    // The CLI skips Close when the consumer fails.
    outlive_the_token().fail().fails();
    names_the_fix(workspace.plan().succeeds().says("In an earlier run"));
    workspace.plan().succeeds().never_says("Warning");
}

fn the_token_file_stays_current_and_private(cli: Cli) {
    let (workspace, issuer) = (Workspace::new(cli), Issuer::with_life(3600));
    let consumer =
        workspace.trace().config(issuer.config("write_token_file = true\nrenew_every = \"1s\"")).consume(RESULTS);
    let (path, accepts) = (PathBuf::from(&consumer.values["token_file"]), issuer.reviewer());
    let mut tokens = Vec::new();
    eventually("the file has held three tokens", || {
        let token = fs::read_to_string(&path).unwrap();
        assert!(accepts(&token).is_some(), "the file holds {token:?}");
        assert_eq!(mode(&path), 0o600);
        tokens.push(token);
        tokens.dedup();
        tokens.len() == 3
    });
    consumer.finish().succeeds().never_says("Warning");
    assert!(!path.exists());
    workspace.assert_no_leak(&tokens);
}

#[test]
fn sweep_removes_the_token_file_of_a_killed_provider() {
    let (workspace, issuer) = (Workspace::new(Cli::Terraform), Issuer::with_life(3600));
    let consumer = workspace.config(issuer.config("write_token_file = true")).consume(RESULTS);
    let path = PathBuf::from(&consumer.values["token_file"]);
    workspace.lease(&["sweep"]).succeeds();
    workspace.kill_providers();
    consumer.fail();
    workspace.lease(&["sweep", "--dry-run"]).succeeds();
    assert!(path.exists());
    workspace.lease(&["sweep"]).succeeds();
    assert!(!path.parent().unwrap().exists());
}

/// Behind `kubectl proxy`, the consumer would act with that proxy's login in place of the lease's.
#[test]
fn a_kubeconfig_for_plain_http_is_refused() {
    let (workspace, issuer) = (Workspace::new(Cli::Terraform), Issuer::with_life(3600));
    workspace.config(issuer.config(&(issuer.revoke_command() + &UNUSED_KUBECONFIG.replace("https", "http"))));
    workspace.plan().fails().says("send no token to http://127.0.0.1:1");
    assert_eq!(issuer.alive(), 0);
}

/// Checks that kubectl gets in with the lease's kubeconfig, and that its folder goes at the end.
fn serves_kubectl(workspace: &Workspace, more: &str) {
    let (cluster, issuer) = (Kubernetes::shared(), Issuer::with_life(3600));
    cluster.review_with(issuer.reviewer());
    let consumer = workspace.config(issuer.config(&cluster.kubeconfig_block()) + more).consume(RESULTS);
    let path = PathBuf::from(&consumer.values["kubeconfig"]);
    let mut kubectl = workspace.command(tool("kubernetes").join("bin/kubectl"));
    Running::start(kubectl.args(["auth", "whoami", "--kubeconfig"]).arg(&path)).wait().succeeds().says("plugin-user");
    assert!(!fs::read_to_string(&path).unwrap().contains(&consumer.values["token"]));
    consumer.finish().succeeds().never_says("Warning");
    assert!(!path.parent().unwrap().exists());
}

fn home_and_tmpdir_may_have_spaces(cli: Cli) {
    let (cluster, workspace) = (Kubernetes::shared(), Workspace::only(cli, ["kubernetes", "lease"]));
    for (name, folder) in [("HOME", "Jo O'Neil"), ("TMPDIR", "my \"tmp\"")] {
        fs::create_dir(workspace.root().join(folder)).unwrap();
        workspace.env(name, workspace.root().join(folder));
    }
    // The CLI unpacks the provider in its data folder, so the helper's own path has a space too.
    let mirrors = [workspace.home().join("plugins"), tool("provider-kubernetes").join("plugins")];
    workspace.lease(&["install", "--mirror", mirrors[0].to_str().unwrap()]).succeeds();
    let mirrors = mirrors.map(|path| format!("filesystem_mirror {{ path = {path:?} }}\n")).concat();
    workspace.write(workspace.root().join("cli.tfrc"), format!("provider_installation {{\n{mirrors}}}\n"));
    workspace.env("TF_DATA_DIR", workspace.home().join("data"));

    let (consumer, namespace) = cluster.config_map("lease_exec");
    serves_kubectl(&workspace, &consumer);
    assert_eq!(cluster.list(&namespace, "configmaps").len(), 1);
}

fn tmpdir_may_be_too_long_for_a_socket(cli: Cli) {
    let workspace = Workspace::new(cli);
    let folder = workspace.root().join("long".repeat(40));
    fs::create_dir(&folder).unwrap();
    serves_kubectl(workspace.env("TMPDIR", folder), "");
}
