use std::fs;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::Workspace;

pub fn time(command: &mut Command) -> Duration {
    let start = Instant::now();
    let output = command.stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    start.elapsed()
}

pub fn time_plan(workspace: &Workspace) -> Duration {
    time(workspace.command(workspace.cli.program()).arg("plan"))
}

/// The median of each contender. They take turns, so that a noisy moment hits all alike.
pub fn medians<const N: usize>(rounds: usize, contenders: [&dyn Fn() -> Duration; N]) -> [Duration; N] {
    let rounds: Vec<_> = (0..rounds).map(|_| contenders.map(|contender| contender())).collect();
    std::array::from_fn(|index| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[index]).collect();
        times.sort();
        times[times.len() / 2]
    })
}

pub fn ratio(slower: Duration, faster: Duration) -> String {
    format!("{:.1}x", slower.div_duration_f64(faster))
}

/// The most memory, in MB, that any one provider process had resident during a few plans.
pub fn peak_memory(workspace: &Workspace) -> f64 {
    let mut peak = 0.0;
    for _ in 0..5 {
        let mut plan = workspace.command(workspace.cli.program()).arg("plan").stdout(Stdio::null()).spawn().unwrap();
        while plan.try_wait().unwrap().is_none() {
            let threads = fs::read_dir(format!("/proc/{}/task", plan.id())).into_iter().flatten().flatten();
            let children: String =
                threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
            peak = children.split_whitespace().filter_map(provider_memory).fold(peak, f64::max);
        }
    }
    peak
}

/// None for a child that is still a copy of the CLI.
pub fn provider_memory(pid: impl std::fmt::Display) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))
        .ok()
        .filter(|status| status.starts_with("Name:\tterraform-prov"))?;
    let kilobytes: f64 = status.split("VmHWM:").nth(1)?.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes / 1024.0)
}
