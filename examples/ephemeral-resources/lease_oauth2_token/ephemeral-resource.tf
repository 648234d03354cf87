variable "client_secret" {
  type      = string
  ephemeral = true
}

ephemeral "lease_oauth2_token" "inventory" {
  token_url      = "https://login.example.com/oauth2/token"
  revocation_url = "https://login.example.com/oauth2/revoke"
  client_id      = "terraform"
  client_secret  = var.client_secret
  scopes         = ["inventory:write"]
  parameters     = { audience = "https://inventory.example.com" }

  # The provider below takes one fixed token. The proxy swaps in the current one.
  proxy {
    upstream = "https://inventory.example.com"
  }
}

provider "restapi" {
  uri     = ephemeral.lease_oauth2_token.inventory.proxy_url
  headers = { Authorization = "Bearer ${ephemeral.lease_oauth2_token.inventory.proxy_token}" }
}
