variable "project_id" {
  type = string
}

ephemeral "lease_atlas_api_key" "project" {
  project_id  = var.project_id
  role_names  = [terraform.applying ? "GROUP_OWNER" : "GROUP_READ_ONLY"]
  access_list = ["203.0.113.0/24"]
}

provider "mongodbatlas" {
  public_key  = ephemeral.lease_atlas_api_key.project.public_key
  private_key = ephemeral.lease_atlas_api_key.project.private_key
}
