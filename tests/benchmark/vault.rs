use std::fs;
use std::time::Duration;

use serde_json::json;

use crate::measure::{medians, peak_memory, ratio, time, time_plan};
use crate::servers::vault::{DatabaseRole, Vault};
use crate::support::{Cli, Workspace};

/// A workspace that logs in with the policy which users of the official provider have.
fn workspace(cli: Cli, role: &DatabaseRole, provider: Option<&str>, config: &str) -> Workspace {
    let (vault, workspace) = (Vault::shared(), Workspace::only(cli, provider));
    let token = vault.token(&[(&role.path, "read"), ("auth/token/create", "update")], "1h");
    workspace.env("VAULT_ADDR", &vault.address).env("VAULT_TOKEN", token).config(config).plan().succeeds();
    workspace
}

pub fn beside_the_official_provider() {
    for cli in [Cli::Terraform, Cli::OpenTofu] {
        let (role, their_role) = (Vault::shared().database_role(json!({})), Vault::shared().database_role(json!({})));
        let theirs = format!(
            "ephemeral \"vault_database_secret\" \"it\" {{\nmount = \"database\"\nname = {:?}\n}}",
            their_role.name
        );
        let (ours, theirs) = (
            workspace(cli, &role, Some("lease"), &role.config("")),
            workspace(cli, &their_role, Some("vault"), &theirs),
        );
        let empty = workspace(cli, &role, None, "locals {}");
        let [floor, lease, official] =
            medians(41, [&|| time_plan(&empty), &|| time_plan(&ours), &|| time_plan(&theirs)]);
        println!("{cli:?}, a plan with one database credential (no provider: {floor:.0?})");
        println!("  lease     {lease:.0?}, {:.0} MB, {} users left", peak_memory(&ours), role.users());
        println!("  official  {official:.0?}, {:.0} MB, {} users left", peak_memory(&theirs), their_role.users());
        println!("  {} faster", ratio(official, lease));
    }
}

pub fn at_scale() {
    for cli in [Cli::Terraform, Cli::OpenTofu] {
        for count in [10, 100, 1000] {
            let role = Vault::shared().database_role(json!({}));
            let ours = workspace(cli, &role, Some("lease"), &role.config(&format!("count = {count}")));
            let [plan] = medians(3, [&|| time_plan(&ours)]);
            println!("{cli:?}, a plan with {count} database credentials: {plan:.2?}, {} users left", role.users());
        }
    }
    for entries in [1_000, 10_000] {
        let role = Vault::shared().database_role(json!({}));
        let ours = workspace(Cli::Terraform, &role, Some("lease"), &role.config(""));
        leave_old_entries(&ours, entries);
        let status = time(ours.command(env!("CARGO_BIN_EXE_terraform-provider-lease")).arg("status"));
        let plans: [Duration; 2] = std::array::from_fn(|_| time_plan(&ours));
        println!("{entries} old entries in the ledger: status {status:.0?}, first and second plan {plans:.0?}");
    }
}

/// Copies the journal of a killed provider, with its entry long expired: one file for each.
fn leave_old_entries(workspace: &Workspace, count: usize) {
    let consumer = workspace.consume(&[("id", "ephemeral.lease_vault_secret.it.lease_id")]);
    workspace.kill_providers();
    consumer.fail();
    let ledger = workspace.home().join(".local/state/terraform-provider-lease/ledger");
    let journal = fs::read_dir(ledger).unwrap().next().unwrap().unwrap().path();
    let mut line: serde_json::Value =
        serde_json::from_str(fs::read_to_string(&journal).unwrap().lines().last().unwrap()).unwrap();
    line["entry"]["owed"]["expires_at"] = json!("2020-01-01T00:00:00Z");
    for index in 0..count {
        fs::write(journal.with_extension(format!("{index}.jsonl")), line.to_string()).unwrap();
    }
    fs::remove_file(journal).unwrap();
}
