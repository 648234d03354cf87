//! Validates each example, and each Terraform snippet in the README and the guides, as a module.

use std::collections::BTreeSet;
use std::fs;

use super::{Page, reference};
use crate::support::{Cli, Workspace, on_either_cli};

/// The CLIs check a provider block only if something uses it, so each provider has a user here.
const PROVIDERS: [(&str, &str); 9] = [
    ("lease", r#"ephemeral "lease_exec" "user" { command = "true" }"#),
    ("aws", r#"data "aws_caller_identity" "user" {}"#),
    ("github", r#"data "github_ip_ranges" "user" {}"#),
    ("gitlab", r#"data "gitlab_current_user" "user" {}"#),
    ("helm", "data \"helm_template\" \"user\" {\nname = \"a\"\nchart = \"a\"\n}"),
    ("kubernetes", r#"data "kubernetes_all_namespaces" "user" {}"#),
    ("openstack", r#"data "openstack_identity_auth_scope_v3" "user" { name = "a" }"#),
    ("postgresql", r#"data "postgresql_schemas" "user" { database = "a" }"#),
    ("vault", r#"data "vault_auth_backends" "user" {}"#),
];

/// What a snippet may take for granted, besides variables and the other blocks on its page.
const GIVEN: &str = r#"
resource "aws_eks_cluster" "new" {
  name     = "new"
  role_arn = "arn:aws:iam::111122223333:role/cluster"
  vpc_config { subnet_ids = ["a", "b"] }
}
"#;

on_either_cli!(are_valid);

fn are_valid(cli: Cli) {
    let workspace = Workspace::only(cli, PROVIDERS.iter().map(|(name, _)| *name));
    let requirements = fs::read(workspace.dir().join("providers.tf.json")).unwrap();
    // An example hashes this file.
    workspace.write("migrate.js", "");
    let mut calls = String::new();
    let mut add = |name: String, snippet: &str, page: &str| {
        let module = Module::around(snippet, page);
        workspace.write(format!("{name}/main.tf"), &module.code);
        workspace.write(format!("{name}/providers.tf.json"), &requirements);
        let unknowns: String = module.variables.iter().map(|it| format!("{it} = jsondecode(timestamp())\n")).collect();
        calls += &format!("module {name:?} {{\nsource = \"./{name}\"\n{unknowns}}}\n");
    };
    for (name, example) in reference::examples() {
        assert!(example.contains(&format!("\"{name}\"")), "the example of {name} does not use it");
        add(name, &example, "");
    }
    for page in Page::all().iter().filter(|page| !page.is_generated()) {
        let snippets: Vec<_> = page.code_in("terraform").collect();
        for (number, snippet) in (1..).zip(&snippets) {
            add(format!("{}-{number}", page.path.file_stem().unwrap().display()), snippet, &snippets.concat());
        }
    }
    workspace.config(calls).validate().succeeds();
}

/// A snippet with all that it lacks.
struct Module {
    code: String,
    variables: BTreeSet<String>,
}

impl Module {
    fn around(snippet: &str, page: &str) -> Self {
        let mut blocks = Block::all_in(snippet);
        for other in Block::all_in(page).into_iter().chain(Block::all_in(GIVEN)) {
            if blocks.iter().any(|block| block.uses(&other)) && !blocks.iter().any(|it| it.address() == other.address())
            {
                blocks.push(other);
            }
        }
        let mut code: String = blocks.iter().enumerate().map(|(index, block)| block.checkable(index)).collect();
        let used = names_in(&code).filter_map(|name| name.strip_prefix("var.")?.split('.').next());
        let declared = blocks.iter().filter(|block| block.header[0] == "variable").map(|block| &*block.header[1]);
        let variables: BTreeSet<_> = used.chain(declared).map(String::from).collect();
        for name in &variables {
            if !code.contains(&format!("variable {name:?}")) {
                code += &format!("variable {name:?} {{}}\n");
            }
        }
        Self { code, variables }
    }
}

/// A top-level block, as `terraform fmt` lays it out.
struct Block {
    /// Its keyword and labels.
    header: Vec<String>,
    code: String,
}

impl Block {
    fn all_in(code: &str) -> Vec<Self> {
        let mut blocks: Vec<Self> = Vec::new();
        for line in code.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            if line.starts_with(char::is_alphabetic) {
                let header = names_in(line.split('{').next().unwrap()).map(String::from).collect();
                blocks.push(Self { header, code: String::new() });
            }
            blocks.last_mut().expect("a snippet starts with a block").code += &format!("{line}\n");
        }
        blocks
    }

    fn address(&self) -> String {
        self.header.join(".").trim_start_matches("resource.").into()
    }

    fn uses(&self, other: &Self) -> bool {
        other.header.len() == 3 && self.code.contains(&format!("{}.", other.address()))
    }

    fn checkable(&self, index: usize) -> String {
        let (keyword, label) = (&*self.header[0], self.header.get(1).map_or("", |label| label));
        let provider = PROVIDERS.iter().find(|(name, _)| label.split('_').next() == Some(name));
        match (keyword, provider) {
            ("provider", Some((_, user))) => format!("{}{user}\n", self.code),
            ("variable" | "locals", _) | (_, Some(_)) => self.code.clone(),
            _ if label == "terraform_data" => self.code.clone(),
            // Its provider is not pinned, or it belongs in a root module. What it takes from us still counts.
            _ => {
                let ours: Vec<_> = names_in(&self.code).filter(|name| name.starts_with("ephemeral.")).collect();
                format!("locals {{ used_by_{index} = [{}] }}\n", ours.join(", "))
            }
        }
    }
}

/// Its identifiers, with dotted ones in one piece.
fn names_in(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).filter(|name| !name.is_empty())
}
