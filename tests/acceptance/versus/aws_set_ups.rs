//! Made-up AWS set-ups: a config file, a credentials file and variables.

use fastrand::Rng;

const PROFILES: [&str; 4] = ["default", "dev", "prod", "my team"];

#[derive(Clone, Debug, Default)]
pub struct SetUp {
    pub config: String,
    pub credentials: String,
    pub variables: Vec<(&'static str, String)>,
    /// The one that the `aws` block names.
    pub profile: Option<&'static str>,
}

/// Every key, role and command that it makes has a name of its own.
pub struct Generator(Rng);

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    /// One that the AWS CLI and the `aws` provider parse alike. Its logins may conflict or be broken.
    pub fn plain(&mut self) -> SetUp {
        let (mut config, mut credentials) = (Vec::new(), Vec::new());
        for name in PROFILES {
            if self.one_in(6) {
                continue;
            }
            let heading = match name {
                "default" if !self.one_in(3) => name.into(),
                "my team" => format!("profile {name:?}"),
                _ => format!("profile{}{name}", self.pick(&[" ", "  ", "\t"])),
            };
            config.push(self.profile(&heading, false));
            if self.one_in(2) {
                credentials.push(self.profile(name, true));
            }
            // Each file ignores the other's form of heading.
            if self.one_in(4) {
                credentials.push(self.profile(&format!("profile {name}"), true));
            }
            if self.one_in(4) && name != "default" {
                config.push(self.profile(name, false));
            }
        }
        config.push("[sso-session work]\nsso_start_url = https://work.test\nsso_region = us-east-1\n".into());
        let profile = self.one_in(3).then(|| self.pick(&PROFILES));
        SetUp { config: self.file(config), credentials: self.file(credentials), variables: self.variables(), profile }
    }

    /// Adds something that the two parse differently.
    pub fn disputed(&mut self, mut set_up: SetUp) -> SetUp {
        let name = self.pick(&PROFILES[..3]);
        let headings =
            ["DEFAULT", "Default", "default", "profile default", " default ", "profiles dev", "profile 'dev'"];
        let heading = self.pick(&headings);
        let login = self.login(false).concat();
        let added = match self.0.u8(..4) {
            0 => format!("[ {name} ]\n{login}"),
            1 => format!("[profile  {name} ]\noutput = json\n  {}", login.replace('\n', "\n  ")),
            _ => format!("[{heading}]\n{login}"),
        };
        let file = if self.one_in(3) { &mut set_up.credentials } else { &mut set_up.config };
        *file = if self.one_in(2) { format!("{added}\n[end]\n{file}") } else { format!("{file}\n[end]\n{added}") };
        set_up
    }

    /// Adds something that stops the CLI, and that the `aws` provider passes over.
    pub fn damaged(&mut self, mut set_up: SetUp) -> SetUp {
        let stray =
            self.pick(&["stray words", "<<<<<<< HEAD", "// note", "[unclosed", "s3 =\n  stray", "a = 1\na = 2"]);
        let file = if self.one_in(2) { &mut set_up.credentials } else { &mut set_up.config };
        *file = match self.0.u8(..4) {
            0 => format!("[other]\n{stray}\n[other]\n{file}"),
            1 => format!("{file}\n[profile other]\n{stray}\nregion = elsewhere"),
            2 => format!("My AWS accounts\noutput = json\n{file}"),
            _ => file.replace("-secret", "-secret # rotated").replace("-role", "-role\t; ours"),
        };
        set_up
    }

    fn profile(&mut self, heading: &str, is_usually_keys: bool) -> String {
        let mut lines = self.login(is_usually_keys);
        if self.one_in(4) {
            lines.extend(self.login(is_usually_keys));
        }
        if self.one_in(2) {
            lines.push(format!("region = {}\n", self.name("region")));
        }
        lines.sort_by_key(|line| name_of(line).to_owned());
        lines.dedup_by(|one, other| name_of(one) == name_of(other));
        self.0.shuffle(&mut lines);
        let (indent, separator) = (self.pick(&["", "", "  ", "\t"]), self.pick(&[" = ", "=", ": ", "\t=  "]));
        let mut text = format!("[{heading}]{}\n", self.pick(&["", "", " ", " # ours"]));
        for line in lines {
            let (name, value) = line.split_once(" = ").unwrap();
            let name = if self.one_in(8) { name.to_uppercase() } else { name.into() };
            let after = self.pick(&["", "", "", "\n", "# role_arn = old\n", "    ; note\n"]);
            text += &format!("{indent}{name}{separator}{value}{after}");
        }
        if self.one_in(5) {
            text += &format!("{indent}s3 =\n{indent}  role_arn = nested\n{indent}  region = nested\n");
        }
        // The CLI would take an indented heading for a part of the setting above.
        text + "\n"
    }

    fn login(&mut self, is_usually_keys: bool) -> Vec<String> {
        let (key, role) = (self.name("key"), self.name("role"));
        let keys = format!("aws_access_key_id = {key}\naws_secret_access_key = {key}-secret\n");
        let source = self.pick(&PROFILES);
        let sorts = if is_usually_keys && !self.one_in(10) { 3 } else { 16 };
        let lines = match self.0.u8(..sorts) {
            0 | 1 => keys,
            2 => format!("{keys}aws_session_token = {key}-token\n"),
            3..=5 => format!("role_arn = {role}\nsource_profile = {source}\n"),
            6 => format!("role_arn = {role}\nsource_profile = {source}\nexternal_id = a:b=c\n"),
            7 => format!("role_arn = {role}\nsource_profile = {source}\n{keys}"),
            8 => {
                let source = self.pick(&["Environment", "EcsContainer", "Ec2InstanceMetadata", "Unknown"]);
                format!("role_arn = {role}\ncredential_source = {source}\n")
            }
            9 => format!("role_arn = {role}\nweb_identity_token_file = jwt\n"),
            10 => format!("sso_session = work\nsso_account_id = 1\nsso_role_name = {role}\n"),
            11 => {
                format!(
                    "sso_start_url = https://old.test\nsso_region = us-east-1\nsso_account_id = 2\nsso_role_name = {role}\n"
                )
            }
            12 => format!("credential_process = \"/opt/my tools/{key}\" --to=a:b '#1'\n"),
            13 => format!("{} = {key}\n", self.pick(&["aws_access_key_id", "role_arn", "sso_role_name"])),
            _ => String::new(),
        };
        lines.split_inclusive('\n').map(Into::into).collect()
    }

    fn file(&mut self, mut sections: Vec<String>) -> String {
        self.0.shuffle(&mut sections);
        let text = sections.concat();
        let text = if self.one_in(3) { text.trim_end() } else { &text };
        text.replace('\n', self.pick(&["\n", "\n", "\r\n", "\r"]))
    }

    fn variables(&mut self) -> Vec<(&'static str, String)> {
        let mut variables = Vec::new();
        for (name, one_in) in [("AWS_PROFILE", 2), ("AWS_DEFAULT_PROFILE", 6)] {
            variables.extend(self.one_in(one_in).then(|| (name, self.pick(&PROFILES).into())));
        }
        for (names, one_in) in [
            (&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"][..], 8),
            (&["AWS_SESSION_TOKEN"], 4),
            (&["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"], 8),
            (&["AWS_REGION"], 6),
            (&["AWS_DEFAULT_REGION"], 6),
        ] {
            if self.one_in(one_in) {
                variables.extend(names.iter().map(|name| (*name, self.name("variable"))));
            }
        }
        variables.extend(self.one_in(3).then(|| ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:1".into())));
        variables
    }

    fn name(&mut self, sort: &str) -> String {
        format!("n{}-{sort}", self.0.u32(..))
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.0.u8(..odds) == 0
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.0.usize(..choices.len())]
    }
}

fn name_of(line: &str) -> &str {
    line.split(' ').next().unwrap()
}
