ephemeral "lease_openstack_token" "prod" {
  reuse = true

  openstack {
    cloud = "prod"
  }
}

# Give it no cloud, project or domain, here or in OS_ variables: it would ask
# for tokens of its own.
provider "openstack" {
  auth_url     = ephemeral.lease_openstack_token.prod.auth_url
  region       = ephemeral.lease_openstack_token.prod.region
  token        = ephemeral.lease_openstack_token.prod.token
  allow_reauth = false
}
