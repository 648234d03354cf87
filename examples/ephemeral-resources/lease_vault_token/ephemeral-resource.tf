ephemeral "lease_vault_token" "admin" {
  policies = [terraform.applying ? "platform-write" : "platform-read"]
}

provider "vault" {
  token = ephemeral.lease_vault_token.admin.token

  # A child token would expire on its own, and nothing would renew it.
  skip_child_token = true
}
