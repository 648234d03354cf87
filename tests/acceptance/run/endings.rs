//! What is left after `run`, however it or its command ends.

use std::fs;

use rustix::process::{Pid, kill_process};

use super::GATE;
use crate::fakes::issuer::Issuer;
use crate::servers::vault::{ROOT_TOKEN, Vault};
use crate::support::workspace::PROVIDER;
use crate::support::{Cli, Running, Signal, Workspace, eventually, on_both_clis};

type End = fn(&Running);

/// Kills the `run` that started this shell. It first waits for the shell that `run` starts beside the
/// command, which shares the open journal, and so keeps it in use, until it has been executed.
const KILL_RUN: &str = r#"shells() { for pid in $(cat /proc/$PPID/task/*/children); do cat /proc/$pid/comm; done | grep -cx sh; }
until [ "$(shells)" = 2 ]; do sleep 0.02; done; kill -9 $PPID"#;

on_both_clis!(nothing_is_left_however_the_command_ends);

/// The login is only in the file.
fn with_vault_token(workspace: &Workspace) {
    let vault = Vault::shared();
    workspace.env("ADMIN", ROOT_TOKEN).lease_file(format!(
        r#"provider "lease" {{
          vault {{
            address = {0:?}
            token   = env("ADMIN")
          }}
        }}
        ephemeral "lease_vault_token" "it" {{
          policies = ["default"]
        }}
        environment = {{ VAULT_ADDR = {0:?}, VAULT_TOKEN = ephemeral.lease_vault_token.it.token }}
        "#,
        vault.address
    ));
}

fn kill_command(run: &Running) {
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", run.pid())).unwrap();
    let command = children.split_whitespace().next().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(command).unwrap(), Signal::KILL).unwrap();
}

fn nothing_is_left_however_the_command_ends(cli: Cli) {
    let (workspace, vault, issuer) = (Workspace::new(cli), Vault::shared(), Issuer::with_life(600));
    with_vault_token(&workspace);
    workspace.config(issuer.config(&issuer.revoke_command()));
    let endings: [(&str, End, i32); 5] = [
        ("0", |_| (), 0),
        ("1", |_| (), 1),
        ("1", |run| run.signal_group(Signal::INT), 1),
        ("1", |run| run.signal(Signal::TERM), 1),
        ("1", kill_command, 137),
    ];
    for (code, end, status) in endings {
        let values = [("inner", "ephemeral.lease_exec.it.token")];
        let apply = r#"echo "$VAULT_TOKEN" > ../token; exec "$0" apply -auto-approve -lock=false"#;
        let consumer =
            workspace.consume_with(&values, |it| it.start_run(&["sh", "-c", apply, cli.program().to_str().unwrap()]));
        let token = fs::read_to_string(workspace.root().join("token")).unwrap();
        assert!(vault.accepts(token.trim()) && issuer.alive() == 1);
        end(&consumer.run);
        consumer.release(code);
        consumer.run.wait().exits_with(status).never_says("Two interrupts").never_says("terraform-provider-lease:");
        assert!(!vault.accepts(token.trim()) && issuer.alive() == 0, "a credential outlived status {status}");
    }
    workspace.lease(&["status"]).succeeds();
}

#[test]
fn revocation_waits_until_an_interrupted_command_has_ended() {
    let (workspace, issuer) = (Workspace::only(Cli::Terraform, []), Issuer::with_life(600));
    workspace.lease_file(issuer.config(&issuer.revoke_command()));
    let script = "trap 'sleep 1; touch gate; while [ -e gate ]; do sleep 0.05; done; exit 9' INT
        echo ready; while :; do sleep 0.05; done";
    let mut run = workspace.start_run(&["sh", "-c", script]);
    run.until("the command is ready", |run| run.output().contains("ready"));
    run.signal_group(Signal::INT);
    let gate = workspace.reach_gate(&mut run);
    assert_eq!(issuer.alive(), 1);
    fs::remove_file(gate).unwrap();
    run.wait().exits_with(9);
    assert_eq!(issuer.alive(), 0);
}

#[test]
fn what_a_killed_run_left_is_revoked_by_the_next_or_by_sweep_with_the_same_file() {
    let (workspace, vault) = (Workspace::only(Cli::Terraform, []), Vault::shared());
    with_vault_token(&workspace);
    let leave_a_token = || {
        let token = workspace.run_script(&format!(r#"printf %s "$VAULT_TOKEN"; {KILL_RUN}"#)).output;
        assert!(vault.accepts(&token));
        token
    };
    let token = leave_a_token();
    workspace.run_script("true").succeeds();
    assert!(!vault.accepts(&token));

    let token = leave_a_token();
    workspace.lease(&["sweep"]).fails().says("Cannot sweep");
    workspace.lease(&["sweep", "--config", "lease.hcl", "--dry-run"]).fails().says("Would revoke");
    assert!(vault.accepts(&token));
    workspace.lease(&["sweep", "--config", "lease.hcl"]).succeeds().says("Revoked");
    assert!(!vault.accepts(&token));

    // A login that is itself a lease is opened for the sweep.
    let token = leave_a_token();
    workspace.write(
        "chained.hcl",
        format!(
            "ephemeral \"lease_exec\" \"login\" {{\ncommand = \"printenv\"\nargs = [\"ADMIN\"]\n}}
            ephemeral \"lease_exec\" \"unrelated\" {{ command = \"false\" }}
            ephemeral \"lease_vault_token\" \"it\" {{
              vault {{\naddress = {:?}\ntoken = ephemeral.lease_exec.login.token\n}}
            }}",
            vault.address
        ),
    );
    workspace.lease(&["sweep", "--config", "chained.hcl"]).succeeds().says("Revoked");
    assert!(!vault.accepts(&token));
}

#[test]
fn without_a_file_it_sweeps_what_a_killed_provider_left() {
    let (workspace, vault) = (Workspace::new(Cli::Terraform), Vault::shared());
    workspace.env("VAULT_ADDR", &vault.address).env("VAULT_TOKEN", ROOT_TOKEN);
    let gate = GATE.replace("command =", "environment = { TOKEN = ephemeral.lease_vault_token.it.token }\ncommand =");
    let lease = r#"ephemeral "lease_vault_token" "it" { policies = ["default"] }"#;
    workspace.config(format!("{lease}\nresource \"terraform_data\" \"it\" {{\n{gate}\n}}"));
    let mut run = workspace.start_cli_in_run(&["apply", "-auto-approve"]);
    let (gate, token) = (workspace.reach_gate(&mut run), workspace.seen_at_gate("TOKEN").unwrap());
    let providers = || workspace.provider_pids().into_iter().filter(|pid| *pid != run.pid());
    providers().for_each(|pid| kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap());
    eventually("the provider is gone", || providers().count() == 0);
    assert!(vault.accepts(&token));
    fs::remove_file(gate).unwrap();
    run.wait().says("Revoked: ");
    assert!(!vault.accepts(&token));
}

#[test]
fn a_credential_that_is_still_alive_fails_a_command_that_succeeded() {
    let issuer = Issuer::with_life(600);
    let stuck = issuer.config("revoke_command = [\"false\"]");
    let lenient = format!("provider \"lease\" {{ on_revoke_failure = \"warn\" }}\n{stuck}");
    let nested = format!(r#""$LEASE" run --config inner.hcl -- sh -c '{KILL_RUN}'; echo output"#);
    let cases = [
        (&*stuck, "echo output", 1, "A credential is still active"),
        (&*stuck, "echo output; exit 2", 2, "A credential is still active"),
        (&*lenient, "echo output", 0, "warning: A credential is still active"),
        ("", &*nested, 1, "The token that `sh` printed"),
    ];
    std::thread::scope(|scope| {
        for (file, script, status, words) in cases {
            let stuck = &stuck;
            scope.spawn(move || {
                let workspace = Workspace::only(Cli::Terraform, []);
                workspace.lease_file(file).env("LEASE", &*PROVIDER).write("inner.hcl", stuck);
                let mut run = workspace.command(&*PROVIDER);
                let output = run.args(["run", "--", "sh", "-c", script]).output().unwrap();
                let said = String::from_utf8_lossy(&output.stderr);
                assert_eq!((output.status.code(), &output.stdout[..]), (Some(status), &b"output\n"[..]), "{said}");
                assert_eq!(said.matches(words).count(), 1, "{said}");
            });
        }
    });
}

#[test]
fn revocation_waits_for_the_child_of_a_wrapper_that_a_signal_ended() {
    let (workspace, issuer) = (Workspace::only(Cli::Terraform, []), Issuer::with_life(600));
    workspace.lease_file(issuer.config(&issuer.revoke_command())).write(
        "child.sh",
        "trap 'sleep 1; touch gate; while [ -e gate ]; do sleep 0.05; done; exit' TERM
        echo ready; while :; do sleep 0.05; done",
    );
    let mut run = workspace.start_run(&["sh", "-c", "sh child.sh && true"]);
    run.until("the child is ready", |run| run.output().contains("ready"));
    run.signal_group(Signal::TERM);
    let gate = workspace.reach_gate(&mut run);
    let alive = issuer.alive();
    fs::remove_file(gate).unwrap();
    run.wait().exits_with(143).never_says("still running");
    assert_eq!((alive, issuer.alive()), (1, 0));
}

#[test]
fn a_sweep_that_cannot_run_or_a_ledger_in_doubt_fails_the_run() {
    for file in ["", r#"provider "lease" { on_revoke_failure = "warn" }"#] {
        let workspace = Workspace::only(Cli::Terraform, []);
        workspace.lease_file(file).env("LEASE_STATE_DIR", "relative");
        workspace.run_script("echo started").exits_with(1).says("not an absolute path").never_says("started");

        workspace.env("LEASE_STATE_DIR", workspace.root().join("state"));
        workspace.run_script(r#"rm -r "$LEASE_STATE_DIR"; touch "$LEASE_STATE_DIR""#).exits_with(1).says("ledger");
        fs::remove_file(workspace.root().join("state")).unwrap();

        workspace.write(workspace.root().join("state/ledger/foreign.jsonl"), "{}\n");
        workspace.run_script("true").exits_with(1).says("The ledger is not complete");
        workspace.run_script("exit 2").exits_with(2);
    }
}

#[test]
fn a_file_that_only_warns_does_so_for_what_an_earlier_run_left() {
    let (workspace, issuer) = (Workspace::only(Cli::Terraform, []), Issuer::with_life(600));
    let lenient = r#"provider "lease" { on_revoke_failure = "warn" }"#;
    workspace.lease_file(format!("{lenient}\n{}", issuer.config("revoke_command = [\"false\"]")));
    workspace.env("LEASE", &*PROVIDER).run_script("true").succeeds();
    workspace.lease_file(lenient).run_script(r#""$LEASE" run -- true"#).succeeds().says("Left: ");
    workspace.lease_file("").run_script("true").exits_with(1).says("Left: ");
}
