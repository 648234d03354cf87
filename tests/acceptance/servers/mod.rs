//! Real servers, each started once and shared by the tests.

pub mod kubernetes;
pub mod postgres;
pub mod vault;
