//! One folder for each service: its client, and one file for each kind. None uses a sibling.

pub mod atlas;
pub mod aws;
pub mod azure;
pub mod exec;
pub mod github;
pub mod gitlab;
pub mod google;
pub mod kubernetes;
pub mod oauth2;
pub mod openstack;
pub mod vault;
