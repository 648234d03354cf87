//! Faults of the CLIs that the docs warn of, and the ways round them that the docs give.
//!
//! When a newer CLI fails one of these tests, it has fixed the fault: update the page that is named.

use std::fs;

use crate::support::{Cli, Workspace, on_both_clis};

on_both_clis!(
    a_provisioner_that_fails_has_its_output_printed,
    a_test_can_override_a_module_and_cannot_mock_the_provider
);

/// Each token is new, and is added to the file `issued`.
const LEASE: &str = r#"ephemeral "lease_exec" "it" {
  command = "sh"
  args    = ["-c", "date +token-%s%N | tee -a issued"]
}
"#;

const OUTPUTS: &str = r#"output "token" {
  ephemeral = true
  value     = ephemeral.lease_exec.it.token
}
output "login" {
  ephemeral = true
  value     = { token = ephemeral.lease_exec.it.token, applied_at = timestamp() }
}"#;

fn with_module(cli: Cli, module: &str) -> Workspace {
    let workspace = Workspace::only(cli, ["lease"]);
    workspace.write("module/providers.tf.json", fs::read(workspace.dir().join("providers.tf.json")).unwrap());
    workspace.write("module/main.tf", module);
    workspace
}

/// Writes the token to a file with the consumer's name.
fn consumer(name: &str, token: &str) -> String {
    format!(
        r#"resource "terraform_data" "{name}" {{
          triggers_replace = timestamp()
          provisioner "local-exec" {{
            command     = "echo $TOKEN > {name}"
            environment = {{ TOKEN = {token} }}
          }}
        }}
        "#
    )
}

fn has_the_applys_token(workspace: &Workspace, consumer: &str) -> bool {
    let read = |name| fs::read_to_string(workspace.dir().join(name)).unwrap();
    let (issued, got) = (read("issued"), read(consumer));
    assert!(got.starts_with("token-") && issued.contains(&got), "{got:?} was never issued");
    issued.ends_with(&got)
}

#[test]
fn only_opentofu_gives_an_apply_the_plans_value_of_a_modules_output() {
    for cli in [Cli::Terraform, Cli::OpenTofu] {
        let workspace = with_module(cli, &[LEASE, OUTPUTS].concat());
        let consumers = consumer("plain", "module.login.token") + &consumer("with_unknown", "module.login.login.token");
        workspace.config(consumers + r#"module "login" { source = "./module" }"#).apply().succeeds();
        assert_eq!(has_the_applys_token(&workspace, "plain"), cli == Cli::Terraform, "see README.md and migrating.md");
        assert!(has_the_applys_token(&workspace, "with_unknown"));

        workspace.run(&["plan", "-out=saved"]).succeeds();
        workspace.run(&["apply", "saved"]).succeeds();
        assert!(has_the_applys_token(&workspace, "plain"));
    }
}

#[test]
fn opentofu_passes_a_lease_into_a_module_and_fails_a_refresh_only_plan() {
    let workspace =
        with_module(Cli::OpenTofu, &(consumer("inner", "var.token") + r#"variable "token" { ephemeral = true }"#));
    let call = "module \"work\" {\nsource = \"./module\"\ntoken = ephemeral.lease_exec.it.token\n}";
    workspace.config([LEASE, call].concat()).apply().succeeds();
    assert!(has_the_applys_token(&workspace, "inner"));

    let refresh = workspace.run(&["plan", "-refresh-only"]);
    assert!(refresh.count("Invalid refresh-only plan") > 0, "see README.md:\n{}", refresh.output);
}

/// See `docs/guides/security.md`.
fn a_provisioner_that_fails_has_its_output_printed(cli: Cli) {
    let workspace = Workspace::new(cli);
    let careless = consumer("careless", "ephemeral.lease_exec.it.token").replace("> careless", "; false");
    let output = workspace.config([LEASE, &careless].concat()).apply().fails();
    output.says(fs::read_to_string(workspace.dir().join("issued")).unwrap().lines().last().unwrap());
}

/// See `docs/guides/ci.md`.
fn a_test_can_override_a_module_and_cannot_mock_the_provider(cli: Cli) {
    let workspace = with_module(cli, &[LEASE, OUTPUTS].concat());
    workspace.config(consumer("plain", "module.login.token") + r#"module "login" { source = "./module" }"#);
    let test = |setup: &str| {
        workspace.write("tests/it.tftest.hcl", format!("{setup}\nrun \"plans\" {{ command = plan }}"));
        workspace.run(&["test"])
    };
    test("override_module {\ntarget = module.login\noutputs = { token = \"not-a-real-token\" }\n}")
        .succeeds()
        .says("1 passed");
    assert!(!workspace.dir().join("issued").exists());

    test("").succeeds().says("1 passed");
    assert!(workspace.dir().join("issued").exists());
    assert_ne!(test(r#"mock_provider "lease" {}"#).code, Some(0), "mocking works now");
}
