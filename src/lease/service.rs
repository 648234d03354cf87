//! A service that issues credentials, and its connection block.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::host::Env;
use crate::schema::{Block, Value, decode};
use crate::{Error, Result};

/// A client. Leases with the same connection settings share one.
#[async_trait]
pub trait Service: Sized + Send + Sync + 'static {
    /// The name of its block, and of its entries in the ledger.
    const NAME: &str;
    /// As docs write it.
    const TITLE: &str;
    /// The arguments that say where a login is sent.
    const ADDRESS: &[&str];
    /// The arguments that make up a login, which is inherited only as a whole.
    const LOGIN: &[&str];
    /// Two ways to say one thing: a resource that sets one of the first inherits none of the second.
    const DISPLACES: &[(&[&str], &[&str])] = &[];

    /// The block, in which nothing is required. `()` if the service has none.
    type Config: DeserializeOwned + JsonSchema + Send;

    /// Resolves the settings. It sends nothing: logging in waits for the first call.
    async fn connect(config: Self::Config, env: &Env) -> Result<Self>;

    /// Says where its credentials live. Only a client with the same address sweeps them.
    fn address(&self) -> String;

    /// Renews a login of our own if that is due, and returns when it ends.
    async fn keep_alive(&self) -> Result<Option<Timestamp>> {
        Ok(None)
    }

    /// Ends a login of our own, after every lease that it made.
    async fn log_out(&self) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
pub trait AnyService: Any + Send + Sync {
    fn address(&self) -> String;
    async fn keep_alive(&self) -> Result<Option<Timestamp>>;
    async fn log_out(&self) -> Result<()>;
}

#[async_trait]
impl<S: Service> AnyService for S {
    fn address(&self) -> String {
        Service::address(self)
    }

    async fn keep_alive(&self) -> Result<Option<Timestamp>> {
        Service::keep_alive(self).await
    }

    async fn log_out(&self) -> Result<()> {
        Service::log_out(self).await
    }
}

type Connecting<'a> = BoxFuture<'a, Result<Arc<dyn AnyService>>>;

/// A [`Service`] without its type.
#[derive(Clone, Copy)]
pub struct Connector {
    pub name: &'static str,
    pub title: &'static str,
    address: &'static [&'static str],
    login: &'static [&'static str],
    displaces: &'static [(&'static [&'static str], &'static [&'static str])],
    block: fn() -> Block,
    pub(super) connect: for<'a> fn(&'a Value, &'a Env) -> Connecting<'a>,
}

impl Connector {
    pub fn of<S: Service>() -> Self {
        Self {
            name: S::NAME,
            title: S::TITLE,
            address: S::ADDRESS,
            login: S::LOGIN,
            displaces: S::DISPLACES,
            block: Block::of::<S::Config>,
            connect: |config, env| {
                Box::pin(async move {
                    let config = serde_json::from_value(serde_json::Value::Null).or_else(|_| decode(config))?;
                    Ok(Arc::new(S::connect(config, env).await?) as _)
                })
            },
        }
    }

    pub fn block(&self) -> Option<Block> {
        Some((self.block)()).filter(|block| !block.attributes.is_empty())
    }

    /// The settings for a resource: its own block, and the provider's for what that leaves unset.
    pub fn inherit(&self, provider: &Value, resource: &Value) -> Result<Value> {
        let is_own = |name: &&str| resource.get(name).is_set();
        let plain =
            |value: &Value| value.strings().map(|text| text.trim_end_matches('/').to_lowercase()).collect::<Vec<_>>();
        let elsewhere = self.address.iter().copied().filter(is_own).any(|name| {
            let (own, default) = (resource.get(name), provider.get(name));
            own != default && (plain(own).is_empty() || plain(own) != plain(default))
        });
        let keeps_login = !elsewhere && !self.login.iter().any(is_own);
        let is_displaced = |name: &str| {
            self.displaces.iter().any(|(own, displaced)| own.iter().any(is_own) && displaced.contains(&name))
        };
        let unknown = |setting: String| {
            Error::new("A provider setting is not known yet")
                .detail(format!("{setting} depends on a value that is known only after apply, and the CLI opens ephemeral resources without waiting for their provider's settings."))
                .remedy(format!("Move this setting into a `{}` block inside the ephemeral block, where the CLI waits for it.", self.name))
        };
        let mut settings = Value::Null;
        for (block, inherited) in [(provider, true), (resource, false)] {
            let entries = match block {
                Value::Map(entries) => entries,
                Value::Unknown => return Err(unknown(format!("The provider's `{}` block", self.name))),
                _ => continue,
            };
            for (name, value) in
                entries.iter().filter(|(name, value)| value.is_set() && !(inherited && is_displaced(name)))
            {
                let is_login = self.login.contains(&name.as_str());
                if inherited && (is_own(&name.as_str()) || (is_login && !keeps_login)) {
                    // An unknown address may be the resource's own, and then the login would apply.
                    let undecided = self.address.contains(&name.as_str())
                        && !value.is_wholly_known()
                        && !self.login.iter().any(is_own);
                    if !undecided {
                        continue;
                    }
                }
                if !value.is_wholly_known() {
                    return Err(unknown(format!("`{name}` in the provider's `{}` block", self.name)));
                }
                settings.set(name, value.clone());
            }
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SERVICE: Connector = Connector {
        name: "demo",
        title: "Demo",
        address: &["address"],
        login: &["user", "password"],
        displaces: &[(&["profile"], &["address", "ca"])],
        block: Block::default,
        connect: |_, _| Box::pin(async { Err(Error::new("Not a service")) }),
    };

    fn inherited(resource: serde_json::Value) -> serde_json::Value {
        let provider = json!({ "address": "https://a.test", "user": "u", "password": "p", "ca": "c" });
        SERVICE.inherit(&provider.into(), &resource.into()).unwrap().to_json().unwrap()
    }

    #[test]
    fn a_login_is_replaced_as_a_whole() {
        assert_eq!(inherited(json!({ "user": "v" })), json!({ "address": "https://a.test", "user": "v", "ca": "c" }));
    }

    #[test]
    fn a_login_is_not_carried_to_another_address() {
        assert_eq!(
            inherited(json!({ "address": "https://b.test" })),
            json!({ "address": "https://b.test", "ca": "c" })
        );
        assert_eq!(inherited(json!({ "address": "https://a.test/" }))["password"], "p");
    }

    #[test]
    fn a_setting_keeps_out_those_that_it_displaces() {
        assert_eq!(inherited(json!({ "profile": "b", "user": "v" })), json!({ "profile": "b", "user": "v" }));
    }

    #[test]
    fn an_unknown_setting_matters_only_where_it_would_be_used() {
        let mut provider = Value::Null;
        provider.set("password", Value::Unknown);
        assert!(SERVICE.inherit(&provider, &Value::Null).is_err());
        assert!(SERVICE.inherit(&provider, &json!({ "user": "v" }).into()).is_ok());
    }
}
