//! Random set-ups, read by our code and by the official tool, which have to agree.
//!
//! Tests start in the order of their names. These only compute, so they come last, and use the
//! cores while the last Vault tests wait for timers.

mod aws_set_ups;
mod botocore;
mod kubeconfig;
mod kubectl_identity;
mod proxy_routes;
