//! Google Cloud.

mod aws_source;
mod client;
mod config;
mod credentials;
mod executable;
mod federation;
mod token;

pub use token::GoogleToken;
