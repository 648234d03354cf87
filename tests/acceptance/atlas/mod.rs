//! Atlas keys and database users, against the fake.

mod abandoned;
mod api_key;
mod database_user;
mod lifecycle;
mod login;

use crate::fakes::atlas::{Account, Key, PROJECT};
use crate::support::{Consumer, Workspace};

/// A project's key named `it`, with more arguments.
pub fn key(more: &str) -> String {
    format!(
        r#"ephemeral "lease_atlas_api_key" "it" {{
          project_id = "{PROJECT}"
          role_names = ["GROUP_READ_ONLY"]
          {more}
        }}
        "#
    )
}

/// A database user named `it`, with more arguments.
pub fn user(more: &str) -> String {
    format!(
        r#"ephemeral "lease_atlas_database_user" "it" {{
          project_id = "{PROJECT}"
          roles {{
            role_name     = "readWrite"
            database_name = "shop"
          }}
          {more}
        }}
        "#
    )
}

/// Applies until a consumer holds [`key`], and returns it with the key's id.
#[track_caller]
pub fn hold_key(workspace: &Workspace) -> (Consumer, String) {
    let consumer = workspace.consume(&[("id", "ephemeral.lease_atlas_api_key.it.id")]);
    let id = consumer.values["id"].clone();
    (consumer, id)
}

/// Applies until a consumer holds [`user`].
#[track_caller]
pub fn hold_user(workspace: &Workspace) -> Consumer {
    let result = |name| format!("ephemeral.lease_atlas_database_user.it.{name}");
    workspace.consume(&[
        ("username", &result("username")),
        ("password", &result("password")),
        ("expires_at", &result("expires_at")),
    ])
}

pub fn use_key<'a>(workspace: &'a Workspace, key: &Key) -> &'a Workspace {
    workspace
        .env("MONGODB_ATLAS_PUBLIC_API_KEY", &key.public_key)
        .env("MONGODB_ATLAS_PRIVATE_API_KEY", &key.private_key)
}

pub fn use_account<'a>(workspace: &'a Workspace, account: &Account) -> &'a Workspace {
    workspace
        .env("MONGODB_ATLAS_CLIENT_ID", &account.client_id)
        .env("MONGODB_ATLAS_CLIENT_SECRET", &account.client_secret)
}
