//! API keys. One made in a project belongs to the organization all the same.

use std::net::IpAddr;

use axum::http::Uri;
use serde::Deserialize;
use serde_json::{Value, json};

use super::login::Caller;
use super::wire::{Answer, Refusal, hex, no_content, ok, page, parse, refuse};
use super::{ORG, Org, PROJECT};

const QUOTA: usize = 500;

#[derive(Clone, Debug)]
pub struct Key {
    pub id: String,
    pub description: String,
    pub public_key: String,
    pub private_key: String,
    pub roles: Vec<String>,
    pub access_list: Vec<String>,
}

impl Key {
    pub(super) fn json(&self) -> Value {
        let role = |name: &String| match name.starts_with("ORG_") {
            true => json!({ "orgId": ORG, "roleName": name }),
            false => json!({ "groupId": PROJECT, "roleName": name }),
        };
        json!({
            "id": self.id,
            "desc": self.description,
            "publicKey": self.public_key,
            "privateKey": format!("********-****-****-{}", &self.private_key[24..]),
            "roles": self.roles.iter().map(role).collect::<Vec<_>>(),
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyBody {
    desc: String,
    #[serde(default)]
    roles: Vec<String>,
}

fn key_body(body: &[u8]) -> Result<KeyBody, Refusal> {
    let body: KeyBody = parse(body)?;
    // Atlas is a Java service, so it counts UTF-16 units.
    match body.desc.encode_utf16().count() {
        1..=250 => Ok(body),
        _ => refuse(400, "INVALID_ATTRIBUTE", "Invalid attribute desc specified."),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum AccessEntry {
    IpAddress(IpAddr),
    CidrBlock(String),
}

impl Org {
    pub fn add_key(&mut self, description: &str, roles: &[&str]) -> Key {
        let key = Key {
            id: hex(24),
            description: description.into(),
            public_key: (0..8).map(|_| fastrand::lowercase()).collect(),
            private_key: [8, 4, 4, 4, 12].map(hex).join("-"),
            roles: roles.iter().map(|role| role.to_string()).collect(),
            access_list: Vec::new(),
        };
        self.secrets.push(key.private_key.clone());
        self.keys.push(key.clone());
        key
    }

    /// A missing key is a 400, not a 404.
    pub(super) fn key(&mut self, id: &str) -> Result<&mut Key, Refusal> {
        let key = self.keys.iter_mut().find(|key| key.id == id);
        key.ok_or_else(|| Refusal(400, "API_KEY_NOT_FOUND", format!("No API key with ID {id} exists.")))
    }

    /// `role_prefix` is `ORG_` or `GROUP_`, after the route that was called.
    pub(super) fn create_key(&mut self, role_prefix: &str, body: &[u8]) -> Answer {
        let body = key_body(body)?;
        let mut roles: Vec<_> = body.roles.iter().map(String::as_str).collect();
        if roles.is_empty() || !roles.iter().all(|role| role.starts_with(role_prefix)) {
            return refuse(400, "INVALID_ENUM_VALUE", format!("An invalid enumeration value {roles:?} was specified."));
        }
        if self.keys.len() >= QUOTA {
            return refuse(400, "MAX_API_KEYS_EXCEEDED", "The organization has too many API keys.");
        }
        if role_prefix == "GROUP_" {
            roles.push("ORG_MEMBER");
        }
        let key = self.add_key(&body.desc, &roles);
        self.created.push(key.id.clone());
        let mut reply = key.json();
        reply["privateKey"] = key.private_key.into();
        ok(reply)
    }

    pub(super) fn org_keys(&mut self, caller: &Caller, method: &str, uri: &Uri, path: &[&str], body: &[u8]) -> Answer {
        caller.needs(if method == "GET" { &["ORG_MEMBER", "ORG_READ_ONLY"] } else { &[] })?;
        match (method, path) {
            ("GET", []) => page(uri, self.keys.iter().map(Key::json).collect()),
            ("GET", [id]) => ok(self.key(id)?.json()),
            ("POST", []) => self.create_key("ORG_", body),
            ("PATCH", [id]) => {
                let (body, key) = (key_body(body)?, self.key(id)?);
                key.description = body.desc;
                ok(key.json())
            }
            ("DELETE", [id]) => {
                self.key(id)?;
                self.keys.retain(|key| key.id != *id);
                no_content()
            }
            ("POST", [id, "accessList"]) => {
                let entries = parse::<Vec<AccessEntry>>(body)?.into_iter().map(|entry| match entry {
                    AccessEntry::IpAddress(address) => Ok(address.to_string()),
                    AccessEntry::CidrBlock(block) if block.contains('/') && !block.ends_with("/0") => Ok(block),
                    AccessEntry::CidrBlock(block) => refuse(
                        400,
                        "INVALID_IP_ADDRESS_OR_CIDR_NOTATION",
                        format!("The address {block} is not allowed."),
                    ),
                });
                let entries = entries.collect::<Result<Vec<_>, _>>()?;
                let key = self.key(id)?;
                key.access_list.extend(entries);
                page(uri, key.access_list.iter().map(|entry| json!({ "cidrBlock": entry })).collect())
            }
            _ => refuse(404, "RESOURCE_NOT_FOUND", "Cannot find resource."),
        }
    }
}
