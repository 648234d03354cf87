ephemeral "lease_aws_credentials" "prod" {
  aws {
    assume_role {
      role_arn = "arn:aws:iam::111122223333:role/${terraform.applying ? "deploy" : "read-only"}"
    }
  }
}

provider "aws" {
  shared_config_files = [ephemeral.lease_aws_credentials.prod.config_file]
  profile             = "lease"
}
