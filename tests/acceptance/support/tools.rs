use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock};

/// The folder of a tool from `tests/tools/tools.toml`, which is fetched on first use.
pub fn tool(name: &str) -> PathBuf {
    static FOUND: Mutex<BTreeMap<String, Arc<OnceLock<PathBuf>>>> = Mutex::new(BTreeMap::new());
    let folder = FOUND.lock().unwrap().entry(name.into()).or_default().clone();
    folder.get_or_init(|| fetch(name)).clone()
}

fn fetch(name: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/fetch.py");
    let output =
        Command::new("python3").args([script, name]).stderr(Stdio::inherit()).output().expect("python3 is installed");
    assert!(output.status.success(), "could not fetch {name}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}
