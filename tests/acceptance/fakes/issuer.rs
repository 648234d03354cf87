//! A credential plugin for `lease_exec`, which a test can count, hold up and break.

use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use tempfile::TempDir;

/// A token is the folder's name, a process id and its own expiry.
const ISSUE: &str = r#"cd "$(dirname "$0")"
echo "$KUBERNETES_EXEC_INFO" >> runs
while [ -e "$PWD/held" ]; do sleep 0.05; done
if [ -e broken ]; then echo "the issuer is down" >&2; exit 1; fi
end=$(($(date +%s) + $(cat life)))
token="$(basename "$PWD")-$$-$end"
touch "alive/$token"
printf '{"status": {"token": "%s", "expirationTimestamp": "%s"}}\n' "$token" "$(date -u -d "@$end" +%FT%TZ)"
"#;

const REVOKE: &str = r#"rm -f "$(dirname "$0")/alive/$(cat)""#;

pub struct Issuer(TempDir);

impl Issuer {
    pub fn with_life(seconds: u32) -> Self {
        let issuer = Self(tempfile::Builder::new().prefix("issuer").tempdir().unwrap());
        fs::create_dir(issuer.file("alive")).unwrap();
        for (name, contents) in [("issue", ISSUE), ("revoke", REVOKE), ("runs", "")] {
            fs::write(issuer.file(name), contents).unwrap();
        }
        issuer.set_life(seconds);
        issuer
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// What `sh` has to run to get a token.
    pub fn script(&self) -> PathBuf {
        self.file("issue")
    }

    /// A `lease_exec` named `it`, with more arguments.
    pub fn config(&self, more: &str) -> String {
        format!("ephemeral \"lease_exec\" \"it\" {{\ncommand = \"sh\"\nargs = [{:?}]\n{more}\n}}\n", self.script())
    }

    /// The argument that makes its tokens revocable.
    pub fn revoke_command(&self) -> String {
        format!("revoke_command = [\"sh\", {:?}]\n", self.file("revoke"))
    }

    pub fn set_life(&self, seconds: u32) {
        lease::host::files::write_private(&self.file("life"), seconds.to_string()).unwrap();
    }

    /// Makes each run wait until this is turned off again.
    pub fn set_held(&self, held: bool) {
        self.switch("held", held);
    }

    pub fn set_broken(&self, broken: bool) {
        self.switch("broken", broken);
    }

    fn switch(&self, name: &str, on: bool) {
        if on { fs::write(self.file(name), "") } else { fs::remove_file(self.file(name)) }.unwrap();
    }

    /// The ExecCredential that each run was given, including the runs that failed.
    pub fn runs(&self) -> Vec<String> {
        fs::read_to_string(self.file("runs")).unwrap().lines().map(Into::into).collect()
    }

    /// How many tokens have not been revoked.
    pub fn alive(&self) -> usize {
        fs::read_dir(self.file("alive")).unwrap().count()
    }

    pub fn revoke_all(&self) {
        fs::read_dir(self.file("alive")).unwrap().for_each(|token| fs::remove_file(token.unwrap().path()).unwrap());
    }

    pub fn expiry(token: &str) -> Timestamp {
        Timestamp::from_second(token.rsplit('-').next().unwrap().parse().unwrap()).unwrap()
    }

    /// Names the user of a token that is its own, unexpired and not revoked.
    pub fn reviewer(&self) -> impl Fn(&str) -> Option<String> + use<> {
        let alive = self.file("alive");
        move |token| {
            let is_alive = token.starts_with("issuer") && alive.join(token).exists();
            (is_alive && Self::expiry(token) > Timestamp::now()).then(|| "plugin-user".into())
        }
    }
}
