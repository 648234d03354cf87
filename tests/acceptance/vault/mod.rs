//! Against a real Vault and PostgreSQL.

mod lifecycle;
