ephemeral "lease_kubernetes_token" "deployer" {
  namespace       = "shop"
  service_account = terraform.applying ? "deployer" : "viewer"

  kubernetes {
    config_path    = "~/.kube/config"
    config_context = "prod"
  }

  kubeconfig {}
}

provider "kubernetes" {
  config_path = ephemeral.lease_kubernetes_token.deployer.kubeconfig_path
}
