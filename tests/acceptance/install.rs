//! `install` and `completions`. `release` compares what `install` writes with a release's zip.

use std::fs;

use serde_json::Value as Json;

use crate::support::{Cli, Running, Workspace, on_both_clis, tool};

on_both_clis!(install_needs_no_cli_configuration, install_does_not_hide_opentofus_settings);

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The `terraform` block that `install` prints.
fn install(workspace: &Workspace, args: &[&str]) {
    let output = workspace.lease(&[&["install"], args].concat()).succeeds().output;
    fs::remove_file(workspace.dir().join("providers.tf.json")).unwrap();
    workspace.config(format!(
        "{}\nephemeral \"lease_vault_token\" \"it\" {{}}",
        &output[output.find("terraform {").unwrap()..]
    ));
}

fn install_needs_no_cli_configuration(cli: Cli) {
    let workspace = Workspace::only(cli, []);
    install(&workspace, &[]);
    // Should the mirror be missed, the CLI finds no registry either.
    workspace.unset("TF_CLI_CONFIG_FILE").env("HTTPS_PROXY", "http://127.0.0.1:1").validate().succeeds();
}

fn install_does_not_hide_opentofus_settings(cli: Cli) {
    for variables in [&["XDG_CONFIG_HOME"][..], &["XDG_CONFIG_HOME", "XDG_DATA_HOME"]] {
        let workspace = Workspace::only(cli, []);
        workspace.envs(variables.iter().map(|name| (*name, workspace.home().join(name))));
        install(&workspace, &[]);
        assert!(!workspace.home().join(".terraform.d").exists());
        workspace.unset("TF_CLI_CONFIG_FILE").env("HTTPS_PROXY", "http://127.0.0.1:1").validate().succeeds();
    }
}

#[test]
fn install_takes_a_mirror_and_a_source() {
    let workspace = Workspace::only(Cli::Terraform, []);
    workspace.lease(&["install", "--source", "../../lease"]).exits_with(2).says("HOST/NAMESPACE/lease");
    for arch in ["amd64", "arm64"] {
        let unpacked = format!("my mirror/example.test/platform/lease/{VERSION}/linux_{arch}/terraform-provider-lease");
        workspace.write(unpacked, "an older build, which the CLI would prefer");
    }
    install(&workspace, &["--mirror", "my mirror", "--source", "Example.test/platform/lease"]);
    workspace.env("TF_CLI_ARGS_init", "-plugin-dir='my mirror'").validate().succeeds();
}

#[test]
fn terragrunt_runs_units_side_by_side_and_the_history_tells_them_apart() {
    let (workspace, units) = (Workspace::only(Cli::OpenTofu, []), ["app", "db", "dns", "net"]);
    install(&workspace, &[]);
    let config = fs::read_to_string(workspace.dir().join("main.tf")).unwrap();
    let config = config
        .replace(r#""lease_vault_token" "it" {}"#, "\"lease_exec\" \"it\" {\ncommand = \"date\"\nargs = [\"+t%N\"]\n}");
    for unit in units {
        workspace.write(format!("{unit}/main.tf"), &config);
        workspace.write(format!("{unit}/terragrunt.hcl"), "");
    }
    workspace
        .unset("TF_CLI_CONFIG_FILE")
        .env("HTTPS_PROXY", "http://127.0.0.1:1")
        .env("TG_TF_PATH", Cli::OpenTofu.program());
    for command in ["init", "plan"] {
        let mut terragrunt = workspace.command(tool("terragrunt").join("bin/terragrunt"));
        Running::start(terragrunt.args(["run", "--all", "--non-interactive", command])).wait().succeeds();
    }
    // The crash is a race over a link in the shared cache, so a lucky run proves little.
    let cache = workspace.home().join(format!(".cache/terragrunt/providers/terraform.local/local/lease/{VERSION}"));
    let cached: Vec<_> = fs::read_dir(cache).unwrap().map(|file| file.unwrap().file_type().unwrap()).collect();
    assert!(cached.iter().any(|file| file.is_dir()) && !cached.iter().any(|file| file.is_symlink()));

    let folder = |entry: &Json| entry["folder"].as_str().unwrap().to_owned();
    let mut folders: Vec<_> = crate::history::entries(&workspace, &[]).iter().map(folder).collect();
    folders.sort();
    assert_eq!(folders, units.map(|unit| workspace.dir().join(unit).display().to_string()));
}

#[test]
fn bash_completes_commands_and_their_options() {
    let workspace = Workspace::only(Cli::Terraform, []);
    let script = workspace.write("completions", workspace.lease(&["completions", "bash"]).succeeds().output);
    let complete = |words: &[&str]| {
        let call = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            $(complete -p "$1" | grep -o -- '-F [^ ]*' | cut -c4-) "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
        let mut bash = workspace.command("bash");
        Running::start(bash.args(["-c", call]).arg(&script).arg("terraform-provider-lease").args(words))
            .wait()
            .succeeds()
    };
    complete(&[""]).says("history").says("sweep").never_says("exec-credential");
    assert_eq!(complete(&["history", "--s"]).output.trim(), "--since");
    for shell in ["zsh", "fish", "powershell"] {
        workspace.lease(&["completions", shell]).succeeds().says("dry-run");
    }
}
