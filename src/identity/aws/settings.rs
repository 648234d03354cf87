//! What the block leaves unset: the environment, and then the selected profile.

use std::path::PathBuf;

use super::profiles::{Section, Sections};
use super::{Config, Keys};
use crate::host::Env;
use crate::schema::Address;
use crate::{Error, Result};

const CREDENTIALS_FILE: &str = "the AWS credentials file";

pub struct Settings {
    pub env: Env,
    pub config_files: Vec<PathBuf>,
    pub credentials_files: Vec<PathBuf>,
    config: Sections,
    credentials: Sections,
    selected: String,
}

/// One profile, from both sorts of file.
#[derive(Clone, Copy)]
pub struct Profile<'a> {
    pub name: &'a str,
    pub in_credentials: Option<&'a Section>,
    pub in_config: Option<&'a Section>,
}

impl<'a> Profile<'a> {
    pub fn get(self, name: &str) -> Option<&'a str> {
        value(self.in_credentials, name).or(value(self.in_config, name))
    }

    /// The keys in one of its sections.
    pub fn keys(self, section: Option<&Section>) -> Result<Option<Keys>> {
        let token = value(section, "aws_session_token").or(value(section, "aws_security_token"));
        match (value(section, "aws_access_key_id"), value(section, "aws_secret_access_key")) {
            (Some(access_key), Some(secret_key)) => Ok(Some(Keys::new(access_key, secret_key, token, None))),
            (None, None) => Ok(None),
            _ => Err(self.invalid("needs both `aws_access_key_id` and `aws_secret_access_key`, in the same file")),
        }
    }

    /// An error in its settings. `fault` goes on from its name.
    pub fn invalid(self, fault: &str) -> Error {
        Error::new("Invalid AWS profile").detail(format!("The profile {:?} {fault}.", self.name))
    }
}

/// An empty one counts as unset.
pub fn value<'a>(section: Option<&'a Section>, name: &str) -> Option<&'a str> {
    section?.get(name).map(String::as_str).filter(|value| !value.is_empty())
}

impl Settings {
    pub fn load(config: &Config, env: &Env) -> Result<Self> {
        // Like the CLI, we take a variable that names no file as a way to have none.
        let paths = |given: &Option<Vec<String>>, variable, default| match given {
            Some(paths) => paths.iter().map(|path| env.path(path)).collect(),
            None => Vec::from_iter(Some(env.path(env.var(variable).unwrap_or(default))).filter(|path| path.exists())),
        };
        let config_files = paths(&config.shared_config_files, "AWS_CONFIG_FILE", "~/.aws/config");
        let credentials_files =
            paths(&config.shared_credentials_files, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials");
        let named = config.profile.clone().or_else(|| env.text(&["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]));
        let settings = Self {
            env: env.clone(),
            config: Sections::read("the AWS config file", &config_files)?,
            credentials: Sections::read(CREDENTIALS_FILE, &credentials_files)?,
            config_files,
            credentials_files,
            selected: named.clone().unwrap_or("default".into()),
        };
        if let Some(name) = named {
            settings.existing_profile(&name)?;
        }
        Ok(settings)
    }

    pub fn selected(&self) -> Profile<'_> {
        self.profile(&self.selected)
    }

    fn profile<'a>(&'a self, name: &'a str) -> Profile<'a> {
        let heading = if name == "default" { name.into() } else { format!("profile {name}") };
        Profile { name, in_credentials: self.credentials.get(name), in_config: self.config.get(&heading) }
    }

    pub fn existing_profile<'a>(&'a self, name: &'a str) -> Result<Profile<'a>> {
        let profile = self.profile(name);
        if profile.in_config.or(profile.in_credentials).is_some() {
            return Ok(profile);
        }
        let paths: Vec<_> =
            self.config_files.iter().chain(&self.credentials_files).map(|path| path.to_string_lossy()).collect();
        let place = if paths.is_empty() { "any file, since there is none".into() } else { paths.join(" or ") };
        Err(Error::new("No such AWS profile").detail(format!("The profile {name:?} is not in {place}.")).remedy(
            format!(
                "Check the name. Its heading is [profile {name}] in a config file, and [{name}] in a credentials file."
            ),
        ))
    }

    /// A profile's keys, as the credentials files have them now.
    pub fn current_keys(&self, name: &str) -> Result<Keys> {
        let (profile, credentials) = (self.profile(name), Sections::read(CREDENTIALS_FILE, &self.credentials_files)?);
        profile.keys(credentials.get(name))?.ok_or_else(|| profile.invalid("no longer has keys"))
    }

    /// A section of the config file, such as `[sso-session name]`.
    pub fn section(&self, sort: &str, name: &str) -> Option<&Section> {
        self.config.get(&format!("{sort} {name}"))
    }

    /// A setting by its name in a profile. Its variable has that name in capitals after `AWS_`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.env.var(&variable(name)).or(self.selected().get(name))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        let profile = self.selected();
        let in_profile = || match profile.get(name).map(str::to_lowercase).as_deref() {
            Some("true") => Ok(true),
            Some("false") | None => Ok(false),
            _ => Err(profile.invalid(&format!("must set `{name}` to true or false"))),
        };
        self.env.flag(&[&variable(name)])?.map_or_else(in_profile, Ok)
    }

    pub fn region(&self, config: &Config) -> Result<Option<String>> {
        let region = config.region.clone().or_else(|| self.env.text(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
        region.as_deref().or(self.selected().get("region")).map(super::endpoint::region).transpose()
    }

    pub fn ca_bundle(&self, config: &Config) -> Option<PathBuf> {
        let path = self.env.path(config.custom_ca_bundle.as_deref().or(self.get("ca_bundle"))?);
        // A consumer that is told of it may run in another folder.
        Some(std::path::absolute(&path).unwrap_or(path))
    }

    /// The address that is configured for a service, such as `sts`.
    pub fn endpoint(&self, service: &str) -> Result<Option<Address>> {
        if self.flag("ignore_configured_endpoint_urls")? {
            return Ok(None);
        }
        if let Some(address) = self.env.address(&[&variable(&format!("endpoint_url_{service}")), "AWS_ENDPOINT_URL"])? {
            return Ok(Some(address));
        }
        let profile = self.selected();
        let services = profile.get("services").map(|name| {
            self.section("services", name).ok_or_else(|| profile.invalid(&format!("needs a [services {name}] section")))
        });
        let url = value(services.transpose()?, &format!("{service}.endpoint_url")).or(profile.get("endpoint_url"));
        url.map(|url| Address::from_source("The AWS profile's `endpoint_url`", url)).transpose()
    }
}

fn variable(setting: &str) -> String {
    format!("AWS_{}", setting.to_uppercase())
}
