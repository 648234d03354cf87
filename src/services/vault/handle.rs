//! What the ledger stores about a secret, and how reports name it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::api::Api;
use super::live::Live;
use crate::lease::{self, Expiry, Revocability, WithLive};

pub type Handle = WithLive<Stored, Live>;

#[derive(Clone, Deserialize, Serialize)]
pub struct Stored {
    pub path: String,
    /// Of the lease. None until Vault has answered, and for a secret without a lease.
    pub id: Option<String>,
    /// Of the child token that the secret was read with.
    pub accessor: Option<String>,
    /// For the commands that a person is given.
    #[serde(default)]
    pub namespace: Option<String>,
    #[serde(default)]
    pub subject: Subject,
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// Nothing was made, except perhaps a child token.
    Nothing,
    /// Vault has not answered. Only a lease can be looked for afterwards.
    Unanswered {
        /// When the credential was asked for. For a wrapped one, that is when it was wrapped.
        asked_at: Timestamp,
        can_be_listed: bool,
    },
    Lease {
        /// What usually keeps this engine from revoking a lease.
        likely_obstacle: Option<String>,
    },
    /// The credential works until its own end. It may have a lease, which is revoked for tidiness.
    Irrevocable {
        description: String,
    },
    /// A certificate with no lease. Vault needs the certificate itself if its role did not store it.
    Certificate {
        mount: String,
        serial: String,
        pem: Option<String>,
    },
    SecretId {
        accessor: String,
    },
}

/// Version 0.1 stored only leases.
impl Default for Subject {
    fn default() -> Self {
        Self::Lease { likely_obstacle: None }
    }
}

impl Live {
    pub fn handle(&self, api: &Api, path: &str, id: Option<String>, subject: Subject) -> Handle {
        let accessor = self.child.as_ref().map(|child| child.token().accessor.clone());
        Handle::new(Stored { path: path.into(), id, accessor, namespace: api.namespace.clone(), subject }, self.clone())
    }
}

impl Stored {
    /// A `vault` command for this secret's namespace.
    pub fn command(&self, name: &str, arguments: &[&str]) -> String {
        command(self.namespace.as_deref(), name, arguments)
    }

    /// The AppRole that a secret id belongs to, such as `auth/approle/role/app`.
    pub fn role(&self) -> &str {
        self.path.rsplit_once('/').map_or(&self.path, |(role, _)| role)
    }

    pub fn likely_obstacle(&self) -> Option<String> {
        if let Subject::Lease { likely_obstacle } = &self.subject { likely_obstacle.clone() } else { None }
    }
}

/// A `vault` command to paste into a shell.
fn command(namespace: Option<&str>, name: &str, arguments: &[&str]) -> String {
    let namespace = namespace.into_iter().flat_map(|namespace| ["-namespace", namespace]);
    let words = namespace.chain(arguments.iter().copied()).map(|word| match word.split_once('=') {
        Some((key, value)) => format!("{}={}", quoted(key), quoted(value)),
        None => quoted(word),
    });
    format!("vault {name} {}", words.collect::<Vec<_>>().join(" "))
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

pub fn how_to_remove_token(namespace: Option<&str>, accessor: &str) -> String {
    format!("To remove it, run: {}", command(namespace, "token revoke", &["-accessor", accessor]))
}

impl lease::Handle for Stored {
    fn id(&self) -> Option<String> {
        match &self.subject {
            Subject::Certificate { serial: id, .. } | Subject::SecretId { accessor: id } => Some(id.clone()),
            _ => self.id.clone(),
        }
    }

    fn describe(&self) -> String {
        let path = &self.path;
        match (&self.subject, &self.id, &self.accessor) {
            (Subject::Irrevocable { description }, ..) => format!("{description} from {path}"),
            (Subject::Certificate { serial, .. }, ..) => format!("Certificate with serial {serial} from {path}"),
            (Subject::SecretId { accessor }, ..) => format!("Secret id with accessor {accessor} of {}", self.role()),
            (_, Some(id), _) => format!("Vault lease {id}"),
            (Subject::Nothing, _, Some(accessor)) => format!("The provider's own Vault token with accessor {accessor}"),
            (Subject::Nothing, ..) => format!("The Vault secret {path}"),
            _ => format!("A Vault credential from {path}"),
        }
    }

    fn removal(&self) -> String {
        let command = match (&self.subject, &self.id, &self.accessor) {
            (Subject::Irrevocable { .. }, ..) => return "Vault cannot revoke it.".into(),
            (Subject::Certificate { mount, serial, .. }, ..) => {
                self.command("write", &[&format!("{mount}revoke"), &format!("serial_number={serial}")])
            }
            (Subject::SecretId { accessor }, ..) => self.command(
                "write",
                &[&format!("{}/secret-id-accessor/destroy", self.role()), &format!("secret_id_accessor={accessor}")],
            ),
            // Without `-sync` the command reports success before it has tried.
            (_, Some(id), _) => self.command("lease revoke", &["-sync", id]),
            (Subject::Nothing, _, Some(accessor)) => return how_to_remove_token(self.namespace.as_deref(), accessor),
            (Subject::Unanswered { can_be_listed: false, .. }, ..) => {
                return "To look for it, search Vault's audit log for the path.".into();
            }
            _ => {
                let list = self.command("list", &[&format!("sys/leases/lookup/{}", self.path)]);
                return format!("To look for it, run: {list}");
            }
        };
        format!("To remove it, run: {command}")
    }

    fn revocability(&self) -> Revocability {
        match self.subject {
            Subject::Nothing if self.accessor.is_none() => Revocability::NotOwed,
            Subject::Irrevocable { .. } => Revocability::OnlyExpires,
            _ => Revocability::ById,
        }
    }

    fn expiry(&self) -> Expiry {
        match self.subject {
            Subject::Lease { .. } => Expiry::StartsRevocation,
            Subject::Nothing if self.accessor.is_none() => Expiry::Static,
            _ => Expiry::EndsIt,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_in_a_command_stays_one_word() {
        let arguments = ["-sync", "db/creds/a b;c/1", "serial_number=0a:1b"];
        let command = command(Some("org/team"), "lease revoke", &arguments);
        assert_eq!(command, "vault lease revoke -namespace org/team -sync 'db/creds/a b;c/1' serial_number=0a:1b");
    }
}
