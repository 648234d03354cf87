ephemeral "lease_openstack_application_credential" "run" {
  roles = [terraform.applying ? "member" : "reader"]
  ttl   = "6h"

  openstack {
    cloud = "prod"
  }
}

# OS_CLOUD, OS_PASSWORD and OS_TOKEN must be unset: each would override this login.
provider "openstack" {
  auth_url                      = ephemeral.lease_openstack_application_credential.run.auth_url
  region                        = ephemeral.lease_openstack_application_credential.run.region
  application_credential_id     = ephemeral.lease_openstack_application_credential.run.id
  application_credential_secret = ephemeral.lease_openstack_application_credential.run.secret
}
