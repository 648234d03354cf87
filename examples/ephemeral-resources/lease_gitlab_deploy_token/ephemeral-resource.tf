ephemeral "lease_gitlab_deploy_token" "charts" {
  project = "acme/charts"
  scopes  = ["read_registry"]
  ttl     = "2h"
}

provider "helm" {
  registries = [{
    url      = "oci://registry.gitlab.com"
    username = ephemeral.lease_gitlab_deploy_token.charts.username
    password = ephemeral.lease_gitlab_deploy_token.charts.token
  }]
}
