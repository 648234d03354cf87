ephemeral "lease_vault_secret" "db" {
  path = "database/creds/migrations"
}

provider "postgresql" {
  host     = "db.example.com"
  username = ephemeral.lease_vault_secret.db.data.username
  password = ephemeral.lease_vault_secret.db.data.password
}
