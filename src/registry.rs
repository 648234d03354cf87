//! Every resource type that the provider offers.

use crate::lease::AnyKind;
use crate::resource::Resource;
use crate::rotation::RotatingToken;
use crate::services::*;

#[rustfmt::skip]
pub const KINDS: &[&dyn AnyKind] = &[
    &aws::AwsCredentials,
    &aws::EksToken,
    &aws::RdsToken,
    &exec::Exec,
    &atlas::AtlasApiKey,
    &atlas::AtlasDatabaseUser,
    &kubernetes::KubernetesToken,
    &github::GithubToken,
    &gitlab::AccessToken,
    &gitlab::DeployKey,
    &gitlab::DeployToken,
    &azure::AzureToken,
    &google::GoogleToken,
    &oauth2::Oauth2Token,
    &openstack::OpenStackApplicationCredential,
    &openstack::OpenStackToken,
    &vault::VaultSecret,
    &vault::VaultToken,
];

pub const RESOURCES: &[&dyn Resource] = &[&RotatingToken];
