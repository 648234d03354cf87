//! One folder for each service: its client, and one file for each kind. None uses a sibling.

pub mod atlas;
pub mod aws;
pub mod exec;
pub mod github;
pub mod gitlab;
pub mod kubernetes;
pub mod vault;
