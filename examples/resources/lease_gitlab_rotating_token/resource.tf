resource "lease_gitlab_rotating_token" "deployer" {
  project = "acme/app"
  name    = "deployer"
  scopes  = ["read_api", "read_repository"]

  rotate_after = "6d20h"
  overlap      = "20h"

  vault_kv {
    path = "secret/deployer"
    key  = "gitlab_token"
  }

  kubernetes_secret {
    namespace = "apps"
    name      = "deployer"
    key       = "token"
  }

  gitlab_variable {
    project   = "acme/site"
    key       = "APP_TOKEN"
    protected = true
  }
}
