//! GitHub Apps, on github.com and GitHub Enterprise.

mod client;
mod token;

pub use token::GithubToken;
