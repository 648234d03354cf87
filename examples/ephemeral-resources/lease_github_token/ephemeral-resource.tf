# The App comes from GITHUB_APP_ID and GITHUB_APP_PEM_FILE.
ephemeral "lease_github_token" "repos" {
  repositories = ["website", "docs"]
  permissions  = { administration = "write" }

  github {
    owner = "example"
  }

  proxy {}
}

provider "github" {
  owner    = "example"
  base_url = "${ephemeral.lease_github_token.repos.proxy_url}/"
  token    = ephemeral.lease_github_token.repos.proxy_token
}
