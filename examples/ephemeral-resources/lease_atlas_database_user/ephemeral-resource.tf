variable "project_id" {
  type = string
}

ephemeral "lease_atlas_database_user" "migrations" {
  project_id = var.project_id
  clusters   = ["orders"]

  roles {
    role_name     = "readWrite"
    database_name = "shop"
  }
}

resource "terraform_data" "migrations" {
  triggers_replace = filesha256("migrate.js")

  provisioner "local-exec" {
    command = "node migrate.js"

    environment = {
      MONGODB_USERNAME = ephemeral.lease_atlas_database_user.migrations.username
      MONGODB_PASSWORD = ephemeral.lease_atlas_database_user.migrations.password
    }
  }
}
