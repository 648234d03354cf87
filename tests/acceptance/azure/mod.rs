mod environment;
mod lifecycle;
mod logins;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use p12_keystore::{Certificate, EncryptionAlgorithm, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use serde_json::json;

use crate::fakes::entra::{AKS, CERTIFICATE, Entra};
use crate::support::{Cli, Workspace};

const KIND: &str = "lease_azure_token";

/// One in which every address that the provider could call is the fake's, and so is `az`.
fn workspace(cli: Cli, entra: &Entra, providers: &[&str]) -> Workspace {
    let workspace = Workspace::with_providers(cli, providers);
    let token = entra.tokens.issue("cli", AKS, 1800);
    let end = entra.tokens.find(&token).unwrap().expires_at.as_second();
    let printed = json!({ "accessToken": token, "expiresOn": "2001-01-01 00:00:00.000000", "expires_on": end });
    install_az(&workspace, &format!("echo '{printed}'"));
    workspace.envs(entra.env()).env("PATH", format!("{}/bin:/usr/bin:/bin", workspace.root().display()));
    workspace
}

/// It notes its arguments, for [`az_arguments`].
fn install_az(workspace: &Workspace, script: &str) {
    let path =
        workspace.write(workspace.root().join("bin/az"), format!("#!/bin/sh\necho \"$@\" > \"$0.args\"\n{script}\n"));
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

fn az_arguments(workspace: &Workspace) -> Option<String> {
    Some(fs::read_to_string(workspace.root().join("bin/az.args")).ok()?.trim().into())
}

fn lease(name: &str, login: &str) -> String {
    format!("ephemeral {KIND:?} {name:?} {{\nscope = \"aks\"\nazure {{\n{login}\n}}\n}}\n")
}

fn pem() -> String {
    CERTIFICATE.0.private_pem() + &CERTIFICATE.1.pem()
}

fn pkcs12(password: &str, encryption: EncryptionAlgorithm) -> Vec<u8> {
    let key = PrivateKey::from_der(&CERTIFICATE.0.0.serialize_der()).unwrap();
    let chain = PrivateKeyChain::new(vec![1], key, [Certificate::from_der(CERTIFICATE.1.der()).unwrap()]);
    let mut store = KeyStore::new();
    store.add_entry("application", KeyStoreEntry::PrivateKeyChain(chain));
    store
        .writer(password)
        .encryption_algorithm(encryption)
        .encryption_iterations(2048)
        .mac_iterations(2048)
        .write()
        .unwrap()
}
