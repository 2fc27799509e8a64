//! Measures how the costs of simulations, of `cjobs --why` and of `sacctmgr` grow, at two sizes of which
//! one is ten times the other.

use std::{fmt::Write, time::Duration};

use anyhow::{Result, anyhow, ensure};
use capstan_sandbox::Sandbox;
use capstan_sim::{JobOutcome, Site, Trace};

use crate::{
    cluster::Cluster,
    measure::{median, timed},
};

/// One job of a trace: its submission time, run time, slots, user and queue.
struct Job(u32, u32, u32, u32, u32);

/// Returns the seconds that a simulation takes, the median of three. Each job's run limit is twice its
/// run time, and queue 2 is called `high`.
fn simulate(sandbox: &Sandbox, yaml: &str, jobs: impl Iterator<Item = Job>) -> Result<f64> {
    let mut text = String::new();
    for (id, Job(at, run, slots, user, queue)) in (1..).zip(jobs) {
        writeln!(
            text,
            "{id} {at} 0 {run} {slots} -1 -1 {slots} {} -1 1 {user} 1 -1 {queue} -1 -1 -1",
            2 * run
        )?;
    }
    let (config, _) =
        capstan_config::parse(yaml.as_bytes()).map_err(|mistakes| anyhow!("{mistakes:?}"))?;
    let site = Site {
        config,
        modules: Default::default(),
        hardware: Default::default(),
        accounting: None,
    };
    let (arrivals, _) =
        Trace::read(text.as_bytes())?.arrivals(site.slots()?, &[(2, "high".into())].into());
    // This keeps the policies compiled, so that no run has to compile them.
    let _compiled = sandbox.load(&site.config, &site.modules, &[]);
    let mut times = Vec::new();
    for _ in 0..3 {
        let (time, result) =
            timed(|| Ok(capstan_sim::simulate(sandbox, &site, &arrivals, |_| {})?))?;
        ensure!(
            result.fates.iter().all(|fate| matches!(fate, JobOutcome::Done(..))),
            "not every job ran"
        );
        times.push(time);
    }
    Ok(median(&times))
}

fn hosts(count: u32) -> String {
    format!("cluster: {{hosts: [{{name: 'n[1-{count}]', maxslots: 16}}]}}")
}

fn print_growth(what: &str, [small, large]: [f64; 2]) {
    println!(
        "  {what}: {:.1} ms, and {:.1} ms at ten times the size: {:.1} times",
        small * 1e3,
        large * 1e3,
        large / small
    );
}

fn at_both_sizes(small: u32, mut measure: impl FnMut(u32) -> Result<f64>) -> Result<[f64; 2]> {
    Ok([measure(small)?, measure(10 * small)?])
}

pub(crate) fn simulations() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    // Twenty jobs for each host arrive at once, of 1 to 32 slots, and run for 10 minutes to 2 hours.
    let with_backfill = |depth: u32| {
        at_both_sizes(100, |count| {
            let job = |nth: u32| {
                Job(0, 600 + nth * 7919 % 6600, 1 << (nth * nth % 101 % 6), 1 + nth % 50, 1)
            };
            let yaml =
                format!("{}\nqueues: [{{name: low, backfill: {depth}}}, high]", hosts(count));
            Ok(simulate(&sandbox, &yaml, (0..20 * count).map(job))? / f64::from(20 * count))
        })
    };
    let without = with_backfill(0)?;
    for depth in [1, 20] {
        let times = with_backfill(depth)?;
        for (count, time, without) in [(100, times[0], without[0]), (1_000, times[1], without[1])] {
            println!(
                "  `backfill: {depth}` on {count} hosts: {:.3} ms a job, {:.1} times the {:.3} ms without",
                time * 1e3,
                time / without,
                without * 1e3
            );
        }
    }

    let burst = at_both_sizes(100, |count| {
        let yaml = format!(
            "{}\nqueues: [low, {{name: high, priority: 9, preemption: low}}]",
            hosts(count)
        );
        let fillers = (0..4 * count).map(|_| Job(0, 5000, 4, 1, 1));
        simulate(&sandbox, &yaml, fillers.chain((0..count).map(|_| Job(10, 5000, 4, 2, 2))))
    })?;
    print_growth("100 preemptors on 100 full hosts", burst);

    let shares = at_both_sizes(200, |users| {
        let yaml =
            format!("{}\nqueues: [{{name: low, fairshare: '[default, 1]'}}, high]", hosts(4));
        simulate(
            &sandbox,
            &yaml,
            (0..5 * users).map(|nth| Job(0, 600 + nth * 7919 % 600, 1, 1 + nth % users, 1)),
        )
    })?;
    print_growth("a `fairshare:` list with 200 users of 5 jobs each", shares);
    Ok(())
}

pub(crate) fn queries() -> Result<()> {
    let mut edits = Vec::new();
    let why = at_both_sizes(20_000, |jobs| {
        let cluster = Cluster::start(
            "server",
            "cluster: {hosts: [h]}\ngeneral: {rootcanrun: yes}\nqueues: [{name: q}]",
        )?;
        cluster.run("sacctmgr -i add account lab")?;
        cluster.submit(jobs as usize, |_| Default::default())?;
        std::thread::sleep(Duration::from_secs(1));
        let mut times = [Vec::new(), Vec::new()];
        for nth in 0..5 {
            let (time, printed) =
                cluster.run(&format!("cjobs --why $(seq {} {jobs})", jobs - 63))?;
            ensure!(printed.contains(&format!("{jobs} of {jobs} in queue q")), "{printed}");
            times[0].push(time);
            times[1].push(
                cluster.run(&format!("sacctmgr -i modify account lab set description=d{nth}"))?.0,
            );
        }
        edits.push(median(&times[1]));
        Ok(median(&times[0]))
    })?;
    print_growth("`cjobs --why` on 64 jobs of 20,000", why);
    print_growth("a `sacctmgr` edit of a description, beside 20,000 jobs", [edits[0], edits[1]]);
    Ok(())
}
