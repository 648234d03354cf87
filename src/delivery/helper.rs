//! The commands that consumers run to get a lease's current credential.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value as Json, json};

use super::socket::{Answer, other_user};
use crate::host::{Env, sockets};
use crate::identity::aws;
use crate::identity::exec::DEFAULT_API_VERSION;
use crate::lease::Fields;
use crate::lease::report::lease_has_ended;
use crate::{Error, Result, Revealed};

/// An ExecCredential, in the version that the Kubernetes client asked for.
pub fn exec_credential(socket: &Path, lease: &str, env: &Env) -> Result<Json> {
    let (fields, refresh_at) = ask(socket, lease)?;
    let token = fields.get(Fields::TOKEN).ok_or_else(|| Error::new("This lease holds no token"))?;
    let request: Json =
        env.var("KUBERNETES_EXEC_INFO").and_then(|info| serde_json::from_str(info).ok()).unwrap_or_default();
    let mut status = json!({ "token": token });
    if let Some(time) = refresh_at {
        status["expirationTimestamp"] = json!(time);
    }
    let version = request["apiVersion"].as_str().unwrap_or(DEFAULT_API_VERSION);
    Ok(json!({ "apiVersion": version, "kind": "ExecCredential", "status": status }))
}

/// What AWS clients expect of a `credential_process`.
pub fn aws_credentials(socket: &Path, lease: &str) -> Result<Json> {
    let (fields, refresh_at) = ask(socket, lease)?;
    if !fields.contains_key(Fields::SECRET_ACCESS_KEY) {
        return Err(Error::new("This lease holds no AWS credentials"));
    }
    let names = [Fields::ACCESS_KEY_ID, Fields::SECRET_ACCESS_KEY, Fields::SESSION_TOKEN];
    Ok(process_output(names.map(|name| fields.get(name).cloned()), refresh_at))
}

/// The same for a profile of the user's own config, whose keys our copy of that file leaves out.
pub fn aws_profile(config: &Path, heading: &str) -> Result<Json> {
    Ok(process_output(aws::keys_under(config, heading)?.map(|key| key.map(Revealed)), None))
}

fn process_output(keys: [Option<Revealed>; 3], refresh_at: Option<Timestamp>) -> Json {
    let named = ["AccessKeyId", "SecretAccessKey", "SessionToken"].into_iter().zip(keys);
    let mut credentials = serde_json::Map::from_iter([("Version".into(), json!(1))]);
    credentials.extend(named.filter_map(|(name, key)| Some((name.into(), json!(key?)))));
    credentials.extend(refresh_at.map(|time| ("Expiration".into(), json!(time))));
    credentials.into()
}

fn ask(socket: &Path, lease: &str) -> Result<(BTreeMap<String, Revealed>, Option<Timestamp>)> {
    let exchange = || -> io::Result<Answer> {
        let mut stream = sockets::connect(socket)?;
        stream.write_all(format!("{lease}\n").as_bytes())?;
        Ok(serde_json::from_str(&io::read_to_string(stream)?)?)
    };
    match exchange() {
        Ok(Answer::Credential { fields, refresh_at }) => Ok((fields, refresh_at)),
        Ok(Answer::Refused(reason)) => Err(Error::new("The provider gave no credential").detail(reason)),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(other_user()),
        Err(_) => Err(lease_has_ended()),
    }
}
