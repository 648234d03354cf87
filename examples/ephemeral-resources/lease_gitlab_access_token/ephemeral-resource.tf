ephemeral "lease_gitlab_access_token" "app" {
  project      = "acme/app"
  scopes       = ["api"]
  access_level = "maintainer"
}

provider "gitlab" {
  token = ephemeral.lease_gitlab_access_token.app.token
}

# A service account's token leaves no bot user behind.
ephemeral "lease_gitlab_access_token" "reader" {
  group              = "acme"
  service_account_id = 7
  scopes             = ["read_api"]
}
