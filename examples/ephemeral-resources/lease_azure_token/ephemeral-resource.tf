variable "cluster" {
  description = "From kube_config[0] of an azurerm_kubernetes_cluster."
  type        = object({ host = string, cluster_ca_certificate = string })
}

ephemeral "lease_azure_token" "aks" {
  scope = "aks"

  kubeconfig {
    host                   = var.cluster.host
    cluster_ca_certificate = base64decode(var.cluster.cluster_ca_certificate)
  }
}

provider "kubernetes" {
  config_path = ephemeral.lease_azure_token.aks.kubeconfig_path
}
