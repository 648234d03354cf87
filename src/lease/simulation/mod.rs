//! The real machine and verdict, run against a model service and a model CLI in simulated time.
//!
//! A seed decides everything. `LEASE_SEEDS=START..END` runs other seeds, and a single seed is
//! replayed with a line for each event and action.

mod cli;
pub mod handle;
mod promises;
mod scenario;
mod service;
mod world;

use std::ops::Range;

use scenario::Scenario;
use world::World;

const USUAL_SEEDS: Range<u64> = 0..20_000;

fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("LEASE_SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("LEASE_SEEDS is SEED or START..END");
    seeds.split_once("..").map_or_else(|| number(&seeds)..number(&seeds) + 1, |(start, end)| number(start)..number(end))
}

#[test]
fn every_schedule_keeps_the_promises() {
    let seeds = seeds();
    let is_replay = seeds.end - seeds.start == 1;
    for seed in seeds {
        let mut world = World::new(Scenario::of(seed), is_replay);
        if let Err(broken) = world.run() {
            panic!("{}{broken}\nTo replay it: LEASE_SEEDS={seed} cargo test --lib lease::simulation", world.trace());
        }
    }
}
