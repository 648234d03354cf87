//! Our choice of a login beside that of the AWS CLI's botocore. Both only read files: neither sends
//! a request or runs a command. `docs/guides/differences.md` lists where the two differ on purpose.

use std::fs;
use std::sync::LazyLock;

use lease::identity::aws::{Config, Login, Source};
use serde_json::{Map, Value as Json, json};
use tempfile::TempDir;

use super::aws_set_ups::{Generator, SetUp};
use crate::support::PythonScript;

const SEEDS: u64 = 400;
const AMBIGUOUS: &str = "The AWS login is ambiguous";

static BOTOCORE: LazyLock<PythonScript> =
    LazyLock::new(|| PythonScript::start("awscli", include_str!("botocore_login.py")));

/// An identity and a region, or an error.
type Choice = Result<(String, Option<String>), String>;

struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir(home.path().join(".aws")).unwrap();
        Self(home)
    }

    /// Writes the files, and returns the whole environment.
    fn set_up(&self, set_up: &SetUp) -> Vec<(&'static str, String)> {
        fs::write(self.0.path().join(".aws/config"), &set_up.config).unwrap();
        fs::write(self.0.path().join(".aws/credentials"), &set_up.credentials).unwrap();
        let base = [("HOME", self.0.path().display().to_string()), ("AWS_EC2_METADATA_DISABLED", "true".into())];
        base.into_iter().chain(set_up.variables.clone()).collect()
    }

    fn botocore(&self, set_up: &SetUp) -> Choice {
        let env: Map<_, _> = self.set_up(set_up).into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let answer = BOTOCORE.ask(&json!({ "env": env, "profile": set_up.profile }));
        let text = |name: &str| answer[name].as_str().map(String::from);
        text("identity").map(|identity| (identity, text("region"))).ok_or_else(|| text("error").unwrap())
    }

    fn find(&self, set_up: &SetUp) -> Result<(Login, Config), String> {
        let config = serde_json::from_value(json!({ "profile": set_up.profile })).unwrap();
        let login = Login::find(&config, &self.set_up(set_up).into_iter().collect());
        Ok((login.map_err(|error| error.to_string())?, config))
    }

    fn ours(&self, set_up: &SetUp) -> Choice {
        let (Login { chain, settings, .. }, config) = self.find(set_up)?;
        let mut identity = match chain.source {
            Source::Keys(keys) | Source::CredentialsFile { keys, .. } => {
                let token = keys.session_token.map(|token| format!(" {}", token.expose())).unwrap_or_default();
                format!("{} {}{token}", keys.access_key, keys.secret_key.expose())
            }
            Source::WebIdentity(login) => format!("web {}", login.role_arn),
            Source::Sso(login) => format!("sso {} {} {}", login.start_url, login.account_id, login.role_name),
            Source::Process { command, .. } => format!("run {command}"),
            Source::Cli { .. } => "cli".into(),
            Source::Container { .. } => "container".into(),
            Source::Instance => "instance".into(),
        };
        for role in chain.roles {
            identity += &format!(" > {}({})", role.role_arn, role.external_id.unwrap_or_default());
        }
        Ok((identity, settings.region(&config).map_err(|error| error.to_string())?))
    }
}

#[test]
fn plain_set_ups_give_botocores_identity_and_region() {
    let (home, mut identities) = (Home::new(), Vec::new());
    for seed in 0..SEEDS {
        let set_up = Generator::new(seed).plain();
        match (home.botocore(&set_up), home.ours(&set_up)) {
            (Ok(theirs), ours) => {
                assert_eq!(ours.as_ref(), Ok(&theirs), "seed {seed}: {set_up:#?}");
                identities.push(theirs.0);
            }
            (Err(error), ours) => {
                let provider_may_accept = ["InfiniteLoopConfigError", "source_profile or credential_source"];
                let is_role = |(identity, _): (String, _)| identity.contains(" > ");
                let is_right = ours.clone().map_or(true, |ours| {
                    is_role(ours) && provider_may_accept.iter().any(|words| error.contains(words))
                });
                assert!(is_right, "seed {seed}: {error}, but {ours:?} for {set_up:#?}");
            }
        }
    }
    for sort in ["-secret", "-token", "web ", "sso ", "run ", "container", "instance", ") > ", "(a:b=c)"] {
        assert!(identities.iter().any(|identity| identity.contains(sort)), "no case has {sort:?}");
    }
}

#[test]
fn disputed_set_ups_give_botocores_identity_or_are_refused() {
    let (home, mut refused) = (Home::new(), 0);
    for seed in 0..SEEDS {
        let mut generator = Generator::new(seed);
        let plain = generator.plain();
        let set_up = generator.disputed(plain);
        // Where the CLI has no login of its own, that of the `aws` provider is used.
        let Ok((theirs, _)) = home.botocore(&set_up) else { continue };
        match home.ours(&set_up) {
            _ if ["instance", "container"].contains(&theirs.as_str()) => {}
            Err(error) if error.starts_with(AMBIGUOUS) => refused += 1,
            ours => assert_eq!(ours.map(|(identity, _)| identity), Ok(theirs), "seed {seed}: {set_up:#?}"),
        }
    }
    assert!((1..SEEDS / 5).contains(&refused), "{refused} were refused");
}

#[test]
fn damage_that_the_aws_provider_passes_over_changes_nothing() {
    let home = Home::new();
    for seed in 0..SEEDS {
        let mut generator = Generator::new(seed);
        let plain = generator.plain();
        let damaged = generator.damaged(plain.clone());
        assert_eq!(home.ours(&damaged).ok(), home.ours(&plain).ok(), "seed {seed}: {damaged:#?}");
    }
}

fn keys(name: &str) -> String {
    format!("aws_access_key_id = {name}\naws_secret_access_key = s3cr3t\n")
}

#[test]
fn each_dispute_has_its_outcome() {
    let (a, b, role) = (keys("A"), keys("B"), "role_arn = R\nsource_profile = default\n");
    let (home, none) = (Home::new(), String::new);
    for (config, credentials, expected) in [
        (none(), format!("[default]\n{a}[profile default]\n{b}"), Ok("A s3cr3t")),
        (format!("[default]\n{a}[profile default]\n{b}"), none(), Ok("B s3cr3t")),
        (format!("[default]\n{role}").replace('\n', "\r"), format!("[default]\n{a}"), Ok("A s3cr3t > R()")),
        (format!("[profile other]\nstray\n[default]\n{a}stray\n"), none(), Ok("A s3cr3t")),
        (none(), format!("[default]\n{a}[default]\n{b}"), Ok("B s3cr3t")),
        (none(), format!("[ default ]\n{a}"), Ok("A s3cr3t")),
        (none(), format!("[default]\n{}", a.replace('\n', "\n  ")), Ok("A s3cr3t")),
        (none(), "[default]\naws_access_key_id = \"A\"\naws_secret_access_key = 's3cr3t' # x".into(), Ok("A s3cr3t")),
        ("[default]\nrole_arn = R".into(), format!("[default]\n{a}"), Ok("A s3cr3t > R()")),
        (format!("[default]\n{role}credential_process = p"), none(), Ok("run p > R()")),
        (none(), format!("[default]\n{a}aws_security_token = old"), Ok("A s3cr3t old")),
        (none(), format!("[default]\n{a}aws_security_token = old\naws_session_token = new"), Ok("A s3cr3t new")),
        (format!("[DEFAULT]\n{a}[default]\n"), none(), Ok("A s3cr3t")),
        (
            format!("[profile default]\n{a}[default]\n{b}"),
            none(),
            Err("would use the key B.\nThe `aws` provider would use the key A"),
        ),
        (format!("[DEFAULT]\n{role}[default]\n{a}"), none(), Err(AMBIGUOUS)),
        (format!("[default]\n{a}output = json\n  role_arn = R"), none(), Err(AMBIGUOUS)),
        (none(), format!("[default]\n{a}[other\n{b}"), Err("Line 4 of")),
        (none(), format!("[default]\n{a}other]\n{b}"), Err("is not a whole `[heading]`")),
        (none(), a.clone(), Err("comes before any section")),
        ("[default]\ncredential_process get-keys".into(), none(), Err("has no `=`")),
        ("[default]\nrole_arn = R\nsource_profile = dev\n".into(), format!("[dev\n{a}"), Err("Line 1 of")),
    ] {
        let set_up = SetUp { config, credentials, ..SetUp::default() };
        match (home.ours(&set_up), expected) {
            (Ok((identity, _)), Ok(expected)) => assert_eq!(identity, expected, "{set_up:?}"),
            (Err(error), Err(words)) => assert!(error.contains(words) && !error.contains("s3cr3t"), "{error}"),
            (ours, _) => panic!("{ours:?} for {set_up:?}"),
        }
    }
}

#[test]
fn the_old_names_of_the_key_variables_count_unless_a_profile_disagrees() {
    let variables = vec![("AWS_ACCESS_KEY", "OLD".into()), ("AWS_SECRET_KEY", "s3cr3t".into())];
    let (home, set_up) = (Home::new(), SetUp { variables, ..SetUp::default() });
    assert_eq!(home.ours(&set_up).unwrap().0, "OLD s3cr3t");
    let credentials = format!("[default]\n{}", keys("A"));
    assert!(home.ours(&SetUp { credentials, ..set_up }).unwrap_err().starts_with(AMBIGUOUS));
}

#[test]
fn a_files_path_is_read_as_botocore_reads_it() {
    let home = Home::new();
    for (path, expected) in [
        ("~/.aws/config", "A s3cr3t"),
        ("$HOME/.aws/config", "A s3cr3t"),
        ("${HOME}/.aws/config", "A s3cr3t"),
        ("$UNSET/.aws/config", "instance"),
        ("~/.aws", "instance"),
        ("/dev/null", "instance"),
    ] {
        let (config, variables) = (format!("[default]\n{}", keys("A")), vec![("AWS_CONFIG_FILE", path.into())]);
        let set_up = SetUp { config, variables, ..SetUp::default() };
        for choice in [home.botocore(&set_up), home.ours(&set_up)] {
            assert_eq!(choice.unwrap().0, expected, "{path}");
        }
    }
}

#[test]
fn an_expiry_is_read_as_botocore_reads_it() {
    let home = Home::new();
    let clocks = [
        "2031-03-04T15:06:07",
        "2031-03-04 15:06:07",
        "2031-03-04T15:06:07.1234567",
        "2031-03-04t15:06",
        "20310304T150607",
    ];
    let zones = ["Z", "z", "UTC", " UTC", " GMT", "+00:00", "+0000", " +0000", "-05:00", " -0500", "+05:30", "+02", ""];
    let others = [
        "Tue, 04 Mar 2031 15:06:07 GMT",
        "4 Mar 2031 15:06:07 +0200",
        "Tue Mar  4 15:06:07 UTC 2031",
        "Tue Mar  4 03:06:07 PM UTC 2031",
        "2031/03/04 15:06:07 +0100",
        " 2031-03-04T15:06:07Z ",
        "2031-03-04",
        "1930403167",
        "soon",
    ];
    let iso_8601 = clocks.iter().flat_map(|clock| zones.map(|zone| format!("{clock}{zone}")));
    for text in iso_8601.chain(others.map(String::from)) {
        let variables =
            [("AWS_ACCESS_KEY_ID", "A"), ("AWS_SECRET_ACCESS_KEY", "s3cr3t"), ("AWS_CREDENTIAL_EXPIRATION", &text)];
        let set_up =
            SetUp { variables: variables.map(|(name, value)| (name, value.into())).into(), ..SetUp::default() };
        let ours = home.find(&set_up).ok().map(|(login, _)| match login.chain.source {
            Source::Keys(keys) => keys.expires_at.unwrap().as_second(),
            other => panic!("{other}"),
        });
        assert_eq!(ours, BOTOCORE.ask(&Json::from(text.as_str())).as_i64(), "{text:?}");
    }
}
