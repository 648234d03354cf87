ephemeral "lease_eks_token" "prod" {
  cluster_name = "prod"

  # Empty, it looks up the cluster's address and CA.
  kubeconfig {}
}

provider "kubernetes" {
  config_path = ephemeral.lease_eks_token.prod.kubeconfig_path
}

provider "helm" {
  kubernetes = {
    config_path = ephemeral.lease_eks_token.prod.kubeconfig_path
  }
}
