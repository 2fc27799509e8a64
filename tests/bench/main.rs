//! Runs the benchmarks behind docs/performance.md: `cargo bench [-- NAME...]`.
//!
//! Each benchmark checks that the work it times was really done, and fails otherwise.

mod cluster;
mod commands;
mod crowd;
mod dependencies;
mod elements;
mod engine;
mod fleet;
mod growth;
mod history;
mod measure;
mod native;
mod planning;
mod postgres;
mod shapes;
mod site;
mod slurm;

use anyhow::{Context, Result, ensure};

type Benchmark = (&'static str, fn() -> Result<()>);

const ALL: &[Benchmark] = &[
    ("short", commands::short_jobs),
    ("latency", commands::latency),
    ("loop", commands::shell_loop),
    ("pack", commands::pack),
    ("api", crowd::submissions),
    ("pass", engine::passes),
    ("fill", engine::fills),
    ("backfill", planning::backfill),
    ("slurm-backfill", planning::beside_slurm),
    ("sim", growth::simulations),
    ("why", growth::queries),
    ("preemption", planning::preemption),
    ("site", crowd::site),
    ("polls", crowd::polls),
    ("endurance", commands::endurance),
    ("memories", shapes::memories),
    ("array", shapes::array),
    ("chain", shapes::chain),
    ("dependencies", dependencies::growth),
    ("wide", shapes::wide),
    ("kill", shapes::kill),
    ("python", shapes::python),
    ("elements", elements::elements),
    ("history", history::history),
    ("api-postgres", postgres::submissions),
    ("short-postgres", postgres::short_jobs),
];

fn main() -> Result<()> {
    let asked: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let names: Vec<_> = ALL.iter().map(|(name, _)| *name).collect();
    for name in &asked {
        ensure!(
            names.contains(&&**name),
            "no benchmark is called `{name}`; there are {}",
            names.join(", ")
        );
    }
    capstan_api::open_files::raise_limit();
    for (name, run) in ALL {
        if !asked.is_empty() && !asked.iter().any(|word| word == name) {
            continue;
        }
        println!("{name}");
        run().with_context(|| format!("the benchmark `{name}` failed"))?;
    }
    Ok(())
}
