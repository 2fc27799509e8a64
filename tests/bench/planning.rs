//! Measures backfill and preemption in the engine alone, on a full cluster and on another that is
//! ten times as large.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use capstan_engine::{Caller, Engine, Order, Registration, Submission};
use capstan_model::{Attempt, EndCause, Load, Name, Outcome, Request, Saved, StopCause, Timestamp};
use capstan_sandbox::Sandbox;

use crate::{
    fleet,
    measure::{median, timed},
    site,
};

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const SIZES: [u32; 2] = [100, 1_000];
const SLOTS_PER_HOST: u32 = 16;
/// The slots of each job that fills the cluster.
const FILLER_SLOTS: u32 = 4;

/// The cost of one pass.
struct Cost {
    seconds: f64,
    host_evaluations: u64,
}

struct FullCluster {
    engine: Engine,
    /// The hosts of each attempt that has been launched and not ended.
    running: BTreeMap<Attempt, Vec<Name>>,
}

impl FullCluster {
    /// Builds a cluster whose every slot is taken by a job of queue `normal`. No two of these jobs
    /// are expected to end at the same time.
    fn new(sandbox: &Sandbox, hosts: u32, backfill: usize) -> Result<Self> {
        let yaml = format!(
            "cluster: {{hosts: [{{name: 'n[1-{hosts}]', maxslots: {SLOTS_PER_HOST}}}]}}
queues: [{{name: normal, backfill: {backfill}}}, {{name: urgent, priority: 9, preemption: normal}}]"
        );
        let parsed = capstan_config::parse(yaml.as_bytes());
        let (config, _) = parsed.map_err(|mistakes| anyhow!("{mistakes:?}"))?;
        let loaded = sandbox.load(&config, &Default::default(), &[]);
        ensure!(loaded.errors.is_empty(), "{:?}", loaded.errors);
        let mut engine = Engine::new(Arc::new(config), loaded.policies, Saved::default(), NOW);
        for nth in 1..=hosts {
            let registration = Registration {
                hardware: fleet::hardware().into(),
                load: Load::default(),
                supervisor: 1,
                attempts: Default::default(),
            };
            engine.host_joined(&format!("n{nth}"), registration, NOW)?;
        }

        let mut cluster = Self { engine, running: BTreeMap::new() };
        let fillers = hosts * SLOTS_PER_HOST / FILLER_SLOTS;
        for nth in 0..fillers {
            // The multiplier is prime, so it scatters the run limits over the hosts.
            cluster.submit("normal", FILLER_SLOTS, 3600 + nth * 7919 % fillers)?;
        }
        cluster.pass()?;
        ensure!(cluster.running.len() == fillers as usize, "the cluster is not full");
        Ok(cluster)
    }

    fn submit(&mut self, queue: &str, slots: u32, run_limit_s: u32) -> Result<()> {
        let run_limit = Some(Duration::from_secs(run_limit_s.into()));
        let submission = Submission {
            queues: vec![queue.into()],
            request: Request { slots, run_limit, ..Request::default() },
            ..Submission::default()
        };
        let caller = Caller { user: site::user(0), is_operator: false, started_cluster: false };
        self.engine.submit(&caller, submission, NOW)?;
        Ok(())
    }

    fn pass(&mut self) -> Result<Cost> {
        let evaluations_before = self.engine.work().hosts;
        let (seconds, output) = timed(|| {
            self.engine.advance(NOW);
            Ok(self.engine.take_output())
        })?;
        for (host, order) in output.orders {
            if let Order::Launch(job, _) = order {
                self.running.entry(job.attempt()).or_default().push(host);
            }
        }
        Ok(Cost { seconds, host_evaluations: self.engine.work().hosts - evaluations_before })
    }

    fn end_oldest_job(&mut self) -> Result<()> {
        let (attempt, hosts) = self.running.pop_first().context("no job is running")?;
        for host in hosts {
            self.engine.attempt_ended(&host, attempt, Outcome::of(EndCause::Finished), NOW);
        }
        Ok(())
    }
}

/// Prints the cost at both sizes. `measure` is given the number of hosts.
fn compare_sizes(what: &str, measure: impl Fn(u32) -> Result<Cost>) -> Result<()> {
    let [small, large] = [measure(SIZES[0])?, measure(SIZES[1])?];
    for (hosts, cost) in SIZES.iter().zip([&small, &large]) {
        let milliseconds = cost.seconds * 1e3;
        let evaluations = cost.host_evaluations;
        println!(
            "  {what}, on {hosts} hosts: {milliseconds:.2} ms, {evaluations} host evaluations"
        );
    }
    println!("  ten times the hosts take {:.1} times as long", large.seconds / small.seconds);
    Ok(())
}

/// Returns the median cost of the pass that follows a job's end, while 200 jobs of mixed widths are
/// pending.
fn cost_of_an_end(sandbox: &Sandbox, hosts: u32, backfill: usize) -> Result<Cost> {
    let mut cluster = FullCluster::new(sandbox, hosts, backfill)?;
    for nth in 0..200 {
        cluster.submit("normal", 8 << (nth % 4), 600 + 60 * nth)?;
    }
    cluster.pass()?;
    let mut seconds = Vec::new();
    let mut evaluations = Vec::new();
    for _ in 0..21 {
        cluster.end_oldest_job()?;
        let cost = cluster.pass()?;
        seconds.push(cost.seconds);
        evaluations.push(cost.host_evaluations as f64);
    }
    let waiting = cluster.engine.jobs(None, |job| job.run().is_none(), NOW);
    let reserved = waiting.iter().filter(|view| view.expected_start.is_some()).count();
    ensure!(reserved == backfill, "{reserved} jobs have reservations, and not {backfill}");
    Ok(Cost { seconds: median(&seconds), host_evaluations: median(&evaluations) as u64 })
}

pub(crate) fn backfill() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    for depth in [0, 1, 20] {
        let what = format!("a job's end with `backfill: {depth}`");
        compare_sizes(&what, |hosts| cost_of_an_end(&sandbox, hosts, depth))?;
    }
    Ok(())
}

/// Returns the cost of the pass in which `preemptors` jobs, each of `slots` slots, find their
/// victims.
fn cost_of_preempting(sandbox: &Sandbox, hosts: u32, preemptors: u32, slots: u32) -> Result<Cost> {
    let mut cluster = FullCluster::new(sandbox, hosts, 0)?;
    for _ in 0..preemptors {
        cluster.submit("urgent", slots, 600)?;
    }
    let cost = cluster.pass()?;
    let runs = cluster.engine.active_jobs(None).filter_map(|job| job.run());
    let victims = runs.filter(|run| matches!(run.stopping, Some(StopCause::Preempted(_)))).count();
    let needed = (preemptors * slots / FILLER_SLOTS) as usize;
    ensure!(victims == needed, "{victims} jobs were preempted, and not {needed}");
    Ok(cost)
}

pub(crate) fn preemption() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    compare_sizes("one small preemptor", |hosts| {
        cost_of_preempting(&sandbox, hosts, 1, FILLER_SLOTS)
    })?;
    compare_sizes("one preemptor that takes a quarter of the cluster", |hosts| {
        cost_of_preempting(&sandbox, hosts, 1, hosts * SLOTS_PER_HOST / 4)
    })?;
    compare_sizes("a burst of as many small preemptors as hosts", |hosts| {
        cost_of_preempting(&sandbox, hosts, hosts, FILLER_SLOTS)
    })
}
