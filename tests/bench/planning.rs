//! Measures backfill and preemption in the engine alone, on a full cluster and on another that is
//! ten times as large.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, ensure};
use capstan_engine::{Caller, Engine, Order, Registration, Submission};
use capstan_model::{Attempt, Load, Name, Request, Saved, StopCause, Timestamp};
use capstan_sandbox::Sandbox;

use crate::{fleet, measure::timed, site, slurm::Slurm};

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
        // The multiplier is prime, so it scatters the run limits over the hosts.
        Self::with_limits(sandbox, hosts, backfill, |nth, fillers| 3600 + nth * 7919 % fillers)
    }

    /// `filler_limit_s` gives the run limit of the `nth` of so many jobs.
    fn with_limits(
        sandbox: &Sandbox,
        hosts: u32,
        backfill: usize,
        filler_limit_s: fn(u32, u32) -> u32,
    ) -> Result<Self> {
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
            cluster.submit("normal", FILLER_SLOTS, filler_limit_s(nth, fillers))?;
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

    /// Makes passes until the engine has nothing left to do. Returns their total seconds, and those of
    /// the longest.
    fn settle(&mut self) -> Result<(f64, f64)> {
        let mut total = 0.0;
        let mut longest = 0.0_f64;
        while self.engine.next_deadline() <= NOW {
            let seconds = self.pass()?.seconds;
            total += seconds;
            longest = longest.max(seconds);
        }
        Ok((total, longest))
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

/// The slots and run limit of the `nth` job of a deep queue: 1 to 64 slots, for 10 minutes to 4 hours.
fn deep_job(nth: u32) -> (u32, u32) {
    (1 << (nth * 5 % 7), 60 * (10 + nth * 7919 % 231))
}

/// Returns the seconds that it takes to make a reservation for each of `depth` jobs, from nothing.
fn plan_from_nothing(mut cluster: FullCluster, depth: u32) -> Result<f64> {
    for nth in 0..depth {
        let (slots, run_limit_s) = deep_job(nth);
        cluster.submit("normal", slots, run_limit_s)?;
    }
    let (total, longest) = cluster.settle()?;
    let reserved = cluster.engine.reservations();
    ensure!(reserved == depth as usize, "{reserved} jobs have reservations, and not {depth}");
    let hosts = cluster.engine.hosts().len();
    println!(
        "  {depth} reservations on {hosts} hosts: {:.0} ms, {:.3} ms each; the longest pass {:.1} ms",
        total * 1e3,
        total * 1e3 / f64::from(depth),
        longest * 1e3
    );
    Ok(total)
}

pub(crate) fn backfill() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    let mut times = Vec::new();
    for size in [1_000, 10_000] {
        times.push(plan_from_nothing(FullCluster::new(&sandbox, size, size as usize)?, size)?);
    }
    println!("  ten times the hosts and jobs take {:.1} times as long", times[1] / times[0]);
    Ok(())
}

/// Has Capstan and Slurm plan the same queue on the same full cluster.
///
/// Slurm's nodes are cloud nodes that never finish powering up. Their jobs therefore hold them until
/// their run limits, and no daemon is needed for them.
pub(crate) fn beside_slurm() -> Result<()> {
    const HOSTS: u32 = 1_000;
    const DEPTH: u32 = 500;
    /// The fillers come in this many batches, each with a run limit of its own.
    const BATCHES: u32 = 40;
    const BATCH: u32 = HOSTS * SLOTS_PER_HOST / FILLER_SLOTS / BATCHES;
    let limit_s = |nth: u32, _| 3600 + 120 * (nth / BATCH * 7 % BATCHES);
    let own = plan_from_nothing(
        FullCluster::with_limits(&Sandbox::new(None)?, HOSTS, DEPTH as usize, limit_s)?,
        DEPTH,
    )?;

    let settings = format!(
        "SchedulerParameters=batch_sched_delay=0,default_queue_depth=5000,bf_interval=5,bf_max_time=300,bf_continue,\
         bf_max_job_test={DEPTH},bf_yield_interval=10000000\n\
         SuspendProgram=/bin/true\nResumeProgram=/bin/true\nSuspendTime=9000\nResumeTimeout=9000\n\
         NodeName=c[1-{HOSTS}] State=CLOUD CPUs={SLOTS_PER_HOST}\nPartitionName=deep Nodes=c[1-{HOSTS}]"
    );
    let Some(slurm) = Slurm::start_with(&settings)? else { return Ok(()) };
    let sbatch = |slots: u32, limit_s: u32| {
        format!("sbatch -Q -p deep -o /dev/null -n {slots} -t {} --wrap true", limit_s / 60)
    };
    for batch in 0..BATCHES {
        slurm.run(&format!("{} -a 1-{BATCH}", sbatch(FILLER_SLOTS, limit_s(batch * BATCH, 0))))?;
    }
    let pending = |which: &str| -> Result<u32> {
        Ok(slurm
            .run(&format!("squeue -h -r -t PD -o %S | grep -c '{which}' || true"))?
            .1
            .trim()
            .parse::<u32>()?)
    };
    let wait_for = |is_met: &dyn Fn() -> Result<bool>| {
        for _ in 0..150 {
            if is_met()? {
                return Ok(());
            }
            std::thread::sleep(Duration::from_secs(2));
        }
        Err(anyhow!("Slurm has not got there in five minutes"))
    };
    wait_for(&|| Ok(pending(".")? == 0))?;
    for (slots, run_limit_s) in (0..DEPTH).map(deep_job) {
        slurm.run(&sbatch(slots, run_limit_s))?;
    }
    // Of the two `Last cycle` lines, the second is backfill's.
    let statistic = |name: &str| -> Result<f64> {
        Ok(slurm.run(&format!("sdiag | grep '{name}:' | tail -1 | tr -dc 0-9"))?.1.parse()?)
    };
    wait_for(&|| Ok(statistic("Last depth cycle")? >= DEPTH.into()))?;
    let cycle = statistic("Last cycle")? / 1e6;
    println!(
        "  Slurm's backfill cycle: {:.0} ms, in which {} jobs got a start time; {:.0} times as long",
        cycle * 1e3,
        pending("T")?,
        cycle / own
    );
    slurm.run("scancel -p deep")?;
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
