ephemeral "lease_gitlab_deploy_key" "site" {
  project = "acme/site"
}

resource "terraform_data" "checkout" {
  provisioner "local-exec" {
    interpreter = ["ssh-agent", "sh", "-c"]
    command     = "printenv KEY | ssh-add - && git clone git@gitlab.com:acme/site.git"
    environment = { KEY = ephemeral.lease_gitlab_deploy_key.site.private_key_openssh }
  }
}
