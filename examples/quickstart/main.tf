terraform {
  required_providers {
    lease = {
      source = "terraform.local/local/lease"
    }
  }
}

# A token that would last 4 seconds. The login comes from VAULT_ADDR and VAULT_TOKEN.
ephemeral "lease_vault_token" "short" {
  policies = ["default"]
  ttl      = "4s"
}

# Work that takes 10 seconds, and fails unless the token is still good at its end.
resource "terraform_data" "slow" {
  provisioner "local-exec" {
    quiet       = true
    command     = "sleep 10 && vault token lookup -format=json > ../seen.json"
    environment = { VAULT_TOKEN = ephemeral.lease_vault_token.short.token }
  }
}
