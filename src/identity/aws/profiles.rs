//! The shared config and credentials files, in the CLI's dialect of INI.
//!
//! The SDK's reader takes an unreadable file for an empty one and an indented comment for part of
//! a key, and it drops profiles with a space in their name.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::host::files;
use crate::{Error, Result};

/// Settings by lower-case name. One that is nested under `sts =` is `sts.endpoint_url`.
pub type Section = HashMap<String, String>;

/// Files of one sort, merged.
#[derive(Default)]
pub struct Sections(HashMap<String, Section>);

impl Sections {
    pub fn read(what: &str, paths: &[PathBuf]) -> Result<Self> {
        let mut sections = Self::default();
        for path in paths {
            // The line is not quoted, as it may hold a key.
            sections.add(&files::read_text(what, path)?).map_err(|(line, fault)| {
                Error::new(format!("Could not read {what}"))
                    .detail(format!("Line {line} of {} {fault}.", path.display()))
                    .remedy("Each line is a `[section]`, a `name = value` below one, or a `#` comment.")
            })?;
        }
        Ok(sections)
    }

    /// By its heading without brackets or quotes, such as `profile prod`.
    pub fn get(&self, heading: &str) -> Option<&Section> {
        self.0.get(heading)
    }

    fn add(&mut self, text: &str) -> Result<(), (usize, &'static str)> {
        let mut section = None;
        // The setting above: its name, how far it is indented, and whether it heads nested ones.
        let mut above: Option<(String, usize, bool)> = None;
        for (number, whole) in (1..).zip(text.lines()) {
            let (line, indent) = (whole.trim(), whole.len() - whole.trim_start().len());
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            let parent = above.as_ref().filter(|(_, parents_indent, _)| indent > *parents_indent);
            if let (Some(heading), None) = (line.strip_prefix('['), parent) {
                let (heading, _) = heading.split_once(']').ok_or((number, "has no closing bracket"))?;
                (section, above) = (Some(self.0.entry(plain_heading(heading)).or_default()), None);
                continue;
            }
            let section = section.as_deref_mut().ok_or((number, "comes before any section"))?;
            let setting = setting(line).ok_or((number, "has no `=`"));
            match parent {
                Some((parent, _, false)) => section.entry(parent.clone()).or_default().extend([" ", line]),
                Some((parent, _, true)) => {
                    let (name, value) = setting?;
                    section.insert(format!("{parent}.{name}"), value.into());
                }
                None => {
                    let (name, value) = setting?;
                    above = Some((name.clone(), indent, value.is_empty()));
                    section.insert(name, value.into());
                }
            }
        }
        Ok(())
    }
}

fn plain_heading(heading: &str) -> String {
    match heading.trim().split_once([' ', '\t']) {
        Some(("profile", name)) if name.trim() == "default" => "default".into(),
        Some((sort, name)) => format!("{sort} {}", unquoted(name)),
        None => heading.trim().into(),
    }
}

fn setting(line: &str) -> Option<(String, &str)> {
    let (name, value) = line.split_once(['=', ':'])?;
    let name = name.trim().to_lowercase();
    if name == "credential_process" {
        return Some((name, value.trim()));
    }
    // The `aws` provider allows quotes around a value and a comment after it. A command's, above,
    // are left to the shell.
    let comment = [" #", " ;", "\t#", "\t;"].iter().filter_map(|mark| value.find(mark)).min();
    Some((name, unquoted(&value[..comment.unwrap_or(value.len())])))
}

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parsed(text: &str) -> Sections {
        let mut sections = Sections::default();
        sections.add(text).unwrap();
        sections
    }

    #[test]
    fn reads_quoted_names_nested_settings_and_continued_lines() {
        let sections = parsed(
            "[profile \"my team\"] # ours\ncredential_process = get ' #1'\n  --role=a\nregion = 'eu-west-1' ; Dublin\n\
             [services local]\nsts =\n  endpoint_url = http://localhost:1\n[profile default]\nregion: us-east-2",
        );
        let team = sections.get("profile my team").unwrap();
        assert_eq!((&*team["credential_process"], &*team["region"]), ("get ' #1' --role=a", "eu-west-1"));
        assert_eq!(sections.get("services local").unwrap()["sts.endpoint_url"], "http://localhost:1");
        assert_eq!(sections.get("default").unwrap()["region"], "us-east-2");
    }

    #[test]
    fn names_the_line_that_is_wrong() {
        for (text, line) in [("region = a", 1), ("[default]\n\nregion", 3), ("# note\n[default", 2)] {
            assert_eq!(Sections::default().add(text).unwrap_err().0, line, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn layout_does_not_change_a_value(
            settings in prop::collection::hash_map("[a-z_]{1,9}", "[A-Za-z0-9][A-Za-z0-9+/=:#;]{0,20}", 1..5),
            indent in "[ \t]{0,3}", gap in "[ \t]{0,2}", end in "[ ]?\r?\n([ ]{0,5}(#.{0,5})?\n)?", shout: bool,
        ) {
            let name = |name: &String| if shout { name.to_uppercase() } else { name.clone() };
            let lines: String = settings.iter().map(|(key, value)| format!("{indent}{}{gap}={gap}{value}{end}", name(key))).collect();
            let sections = parsed(&format!("[a]{end}{lines}"));
            prop_assert_eq!(sections.get("a"), Some(&settings));
        }
    }
}
