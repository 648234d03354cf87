terraform {
  required_providers {
    lease = {
      source = "terraform.local/local/lease"
    }
  }
}

# Optional. What is not set here comes from the variables and files that each
# service's official provider reads.
provider "lease" {
  vault {
    address = "https://vault.example.com:8200"
  }
}
