//! Google Cloud.

mod client;
mod config;
mod credentials;
mod federation;
mod token;

pub use token::GoogleToken;
