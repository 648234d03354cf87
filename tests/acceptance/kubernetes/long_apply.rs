//! An apply with the real providers that outlasts several tokens.
//!
//! It has three stages, and each starts only when the API server refuses every token used before.

use std::fs;

use crate::servers::kubernetes::{Accepted, Kubernetes};
use crate::support::{Outcome, Workspace, eventually};

const STAGES: usize = 3;

/// How the lease reaches the providers.
#[derive(Clone, Copy, Debug)]
pub enum Via {
    /// The lease needs a `kubeconfig` block, such as [`Kubernetes::kubeconfig_block`].
    Kubeconfig,
    Exec,
    /// The value from Open, which nothing can replace.
    PlainToken,
}

/// What each stage creates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Object {
    Typed,
    Manifest,
    /// The workspace needs the `helm` provider, as it needs `kubernetes` for the others.
    HelmRelease,
}

pub struct LongApply<'a> {
    /// The resource type. The workspace declares one instance, named `it`.
    pub kind: &'a str,
    pub via: Via,
    pub objects: &'a [Object],
    /// From the reviewer of the lease's tokens, which should expire after a few seconds.
    pub accepted: &'a Accepted,
}

impl LongApply<'_> {
    /// Checks that it makes every object, with a new token in each stage, and stores none of them.
    #[track_caller]
    pub fn succeeds(&self, workspace: &Workspace) {
        let (outcome, created) = self.run(workspace);
        outcome.succeeds().never_says("Warning");
        assert_eq!(created, STAGES * self.objects.len());
        let tokens = self.accepted.tokens();
        assert!(tokens.len() >= STAGES, "only {} tokens were used", tokens.len());
        workspace.assert_no_leak(&tokens);
    }

    /// Checks that the server refuses it by the second stage.
    #[track_caller]
    pub fn is_refused(&self, workspace: &Workspace) -> Outcome {
        let (outcome, created) = self.run(workspace);
        let refusals = outcome.count("Unauthorized") + outcome.count("provide credentials");
        assert!(refusals > 0 && created <= self.objects.len(), "it made {created} objects:\n{}", outcome.output);
        outcome.fails()
    }

    /// Also returns how many objects it made.
    fn run(&self, workspace: &Workspace) -> (Outcome, usize) {
        let cluster = Kubernetes::shared();
        let namespace = cluster.namespace();
        let stages: String = (0..STAGES).map(|stage| self.stage(&namespace, stage)).collect();
        workspace.write("long_apply.tf", self.providers(workspace) + &stages);

        let mut run = workspace.spawn(&["apply", "-auto-approve"]);
        for stage in 1..STAGES {
            let gate = workspace.dir().join(format!("gate_{stage}"));
            run.until("a stage ended", |run| gate.exists() || run.output().contains("Error"));
            for token in self.accepted.tokens().iter().filter(|_| gate.exists()) {
                eventually("the token is refused", || cluster.user_of(token).is_none());
            }
            let _ = fs::remove_file(gate);
        }
        (run.wait(), cluster.list(&namespace, "configmaps").len())
    }

    fn providers(&self, workspace: &Workspace) -> String {
        let (lease, endpoint) = (format!("ephemeral.{}.it", self.kind), Kubernetes::shared().endpoint());
        // The kubernetes provider takes `exec` as a block, and helm as an object.
        let settings = |assignment| match self.via {
            Via::Kubeconfig => format!("config_path = {lease}.kubeconfig_path"),
            Via::PlainToken => format!("{endpoint}token = {lease}.token"),
            Via::Exec => format!(
                r#"{endpoint}exec {assignment} {{
                  api_version = "client.authentication.k8s.io/v1"
                  command     = {lease}.exec_command
                  args        = {lease}.exec_args
                }}"#
            ),
        };
        let mut hcl = String::new();
        if self.objects != [Object::HelmRelease] {
            hcl += &format!("provider \"kubernetes\" {{\n{}\n}}\n", settings(""));
        }
        if self.objects.contains(&Object::HelmRelease) {
            workspace.write("chart/Chart.yaml", "{ apiVersion: v2, name: chart, version: 1.0.0 }");
            let template = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\n";
            workspace.write("chart/templates/map.yaml", template);
            hcl += &format!("provider \"helm\" {{\nkubernetes = {{\n{}\n}}\n}}\n", settings("="));
        }
        hcl
    }

    /// The stage's objects, and after them the gate that holds the next stage back.
    fn stage(&self, namespace: &str, stage: usize) -> String {
        let (mut hcl, mut addresses) = (String::new(), Vec::new());
        let after = if stage == 0 { String::new() } else { format!("depends_on = [terraform_data.gate_{stage}]") };
        for object in self.objects {
            let name = format!("{object:?}-{stage}").to_lowercase();
            let metadata = format!("name = {name:?}\nnamespace = {namespace:?}\n");
            let (resource, body) = match object {
                Object::Typed => ("kubernetes_config_map_v1", format!("metadata {{\n{metadata}}}")),
                Object::Manifest => (
                    "kubernetes_manifest",
                    format!(r#"manifest = {{ apiVersion = "v1", kind = "ConfigMap", metadata = {{ {metadata} }} }}"#),
                ),
                Object::HelmRelease => ("helm_release", format!("{metadata}chart = \"./chart\"")),
            };
            hcl += &format!("resource {resource:?} {name:?} {{\n{after}\n{body}\n}}\n");
            addresses.push(format!("{resource}.{name}"));
        }
        if stage + 1 < STAGES {
            let (gate, addresses) = (format!("gate_{}", stage + 1), addresses.join(", "));
            hcl += &format!(
                r#"resource "terraform_data" "{gate}" {{
                  depends_on = [{addresses}]
                  provisioner "local-exec" {{ command = "touch {gate}; while [ -e {gate} ]; do sleep 0.1; done" }}
                }}
                "#
            );
        }
        hcl
    }
}
