variable "host" {
  type = string
}

ephemeral "lease_rds_token" "admin" {
  hostname = var.host
  port     = 5432
  username = "admin"
}

provider "postgresql" {
  host      = var.host
  username  = "admin"
  password  = ephemeral.lease_rds_token.admin.token
  sslmode   = "verify-full"
  superuser = false
}
