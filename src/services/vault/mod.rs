//! HashiCorp Vault and OpenBao.

mod api;
mod client;
mod config;
mod leases;
mod login;
mod mount;
mod secret;
mod token;
mod vault_token;

pub use client::Vault;
pub use mount::Mount;
pub use secret::VaultSecret;
pub use vault_token::VaultToken;
