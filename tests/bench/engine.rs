//! Measures the engine alone at the large site, with its policies in the sandbox and linked
//! natively.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use capstan_engine::{Caller, Engine, Order, Output, Registration, Submission};
use capstan_model::{
    Attempt, EndCause, Exit, Load, LoadIndex, Name, Outcome, Request, Saved, Timestamp,
    accounting::Command,
};
use capstan_sandbox::Sandbox;

use crate::{
    fleet,
    measure::{median, quantile, timed},
    native,
    site::{self, Planning},
};

const START: Timestamp = Timestamp(1_800_000_000_000);
/// The time between two jobs' ends.
const STEP: Duration = Duration::from_millis(2);
/// The number of hosts that report their load in each step. Each host then reports once in 5 s.
const REPORTS: usize = 4;
/// At a site that plans, a job that has to preempt arrives once in this many steps.
const STEPS_PER_PREEMPTOR: usize = 250;

struct Site {
    engine: Engine,
    planning: Planning,
    submitted: usize,
    running: Vec<(Attempt, Vec<Name>)>,
    /// The attempts that have been told to stop, each with one of its hosts.
    stopped: Vec<(Attempt, Name)>,
    victims: usize,
    /// How many jobs had reservations after each pass.
    reserved: Vec<f64>,
    /// The seconds of each pass that only went on with backfill's planning.
    planning_times: Vec<f64>,
}

/// Returns a load that varies with `seed`, so that hosts rank differently.
fn load(seed: usize) -> Load {
    let mut load = Load::default();
    load[LoadIndex::R15s] = (seed * 7919 % 1009) as f64 / 100.0;
    load
}

impl Site {
    /// Builds the site with at least `jobs` pending jobs, all scored. No host is up yet.
    fn new(sandbox: &Sandbox, jobs: usize, is_native: bool, planning: Planning) -> Result<Self> {
        let parsed = capstan_config::parse(site::yaml(site::MULTIFACTOR, "", planning).as_bytes());
        let (config, _) = parsed.map_err(|mistakes| anyhow!("{mistakes:?}"))?;
        let mut loaded = sandbox.load(&config, &Default::default(), &[]);
        ensure!(loaded.errors.is_empty(), "{:?}", loaded.errors);
        if is_native {
            native::replace(&mut loaded.policies[0], &config.queues[0])?;
        }
        let mut engine = Engine::new(Arc::new(config), loaded.policies, Saved::default(), START);
        let commands: Result<Vec<_>, _> =
            site::accounts().iter().map(|words| Command::parse(words)).collect();
        let root = Caller { user: Default::default(), is_operator: true, started_cluster: false };
        engine
            .edit_accounting(&root, &commands.map_err(|why| anyhow!(why))?, START)
            .map_err(|(_, why)| why)?;
        let mut site = Self {
            engine,
            planning,
            submitted: 0,
            running: Vec::new(),
            stopped: Vec::new(),
            victims: 0,
            reserved: Vec::new(),
            planning_times: Vec::new(),
        };
        while site.submitted < jobs {
            site.submit(site::USERS, START)?;
            site.pass(START);
        }
        Ok(site)
    }

    fn submit(&mut self, count: usize, now: Timestamp) -> Result<()> {
        for nth in self.submitted..self.submitted + count {
            let (slots, requirement, limit) =
                site::request(nth % site::USERS, nth / site::USERS, self.planning);
            let request = Request {
                slots,
                requirement: requirement.parse()?,
                run_limit: Some(limit),
                ..Request::default()
            };
            let submission = Submission { request, ..Submission::default() };
            let caller = Caller {
                user: site::user(nth % site::USERS),
                is_operator: false,
                started_cluster: false,
            };
            self.engine.submit(&caller, submission, now)?;
        }
        self.submitted += count;
        Ok(())
    }

    /// Submits a job of 8 slots on one host, which a full site has room for only by preempting.
    fn submit_preemptor(&mut self, now: Timestamp) -> Result<()> {
        let run_limit = Some(Duration::from_secs(600));
        let request = Request {
            slots: 8,
            requirement: "span[hosts=1]".parse()?,
            run_limit,
            ..Request::default()
        };
        let submission =
            Submission { queues: vec!["urgent".into()], request, ..Submission::default() };
        let caller = Caller { user: site::user(0), is_operator: false, started_cluster: false };
        self.engine.submit(&caller, submission, now)?;
        Ok(())
    }

    fn pass(&mut self, now: Timestamp) -> Output {
        self.engine.advance(now);
        self.engine.take_output()
    }

    /// Adds the jobs that a pass has launched to `running`, and its victims to `stopped`.
    fn note_launches(&mut self, output: Output) {
        for (host, order) in output.orders {
            if let Order::SetState(attempt, desired) = order
                && desired.stop
            {
                self.stopped.push((attempt, host));
            }
            if let Order::Launch(job, 0) = order {
                let allocations = job.run().into_iter().flat_map(|run| &run.allocations);
                self.running.push((
                    job.attempt(),
                    allocations.map(|allocation| allocation.host.clone()).collect(),
                ));
            }
        }
    }

    /// Brings every host up. Returns the seconds of the pass that fills the hosts, including the
    /// making of its records and orders.
    fn fill(&mut self) -> Result<f64> {
        for nth in 1..=site::HOSTS {
            let registration = Registration {
                hardware: fleet::hardware().into(),
                load: load(nth),
                supervisor: 1,
                attempts: Default::default(),
            };
            self.engine.host_joined(&format!("n{nth}"), registration, START)?;
        }
        let (time, output) = timed(|| Ok(self.pass(START)))?;
        self.note_launches(output);
        let held: u64 = self.engine.queues().iter().map(|queue| queue.counts.running).sum();
        ensure!(held > site::HOSTS as u64 * 12, "only {held} slots were filled");
        Ok(time)
    }

    /// Waits for the next job's end. Meanwhile the engine makes the passes that it asks for, as in a
    /// controller.
    fn idle_for_a_step(&mut self, began: Instant) -> Result<()> {
        let until = Instant::now() + STEP;
        while Instant::now() < until && self.engine.next_alarm() == Some(Timestamp(0)) {
            let (time, output) = timed(|| Ok(self.pass(START + began.elapsed())))?;
            self.planning_times.push(time);
            self.note_launches(output);
        }
        thread::sleep(until.saturating_duration_since(Instant::now()));
        Ok(())
    }

    /// Ends one job and submits another in each step, in real time, until three refreshes of the
    /// scores are in force. Returns the seconds of each pass.
    ///
    /// A pass's time includes scoring the new job, and beginning or installing a refresh if one is
    /// due.
    fn churn(&mut self) -> Result<Vec<f64>> {
        let finished = Outcome { exit: Some(Exit::Code(0)), ..Outcome::of(EndCause::Finished) };
        let began = Instant::now();
        let mut times = Vec::new();
        let mut refreshes = 0;
        let mut scoring = None::<thread::JoinHandle<_>>;
        let started_before = self.running.len();
        while refreshes < 3 {
            self.idle_for_a_step(began)?;
            let now = START + began.elapsed();
            let step = times.len();
            for nth in step * REPORTS..(step + 1) * REPORTS {
                self.engine.host_reported(
                    &format!("n{}", 1 + nth % site::HOSTS),
                    load(nth),
                    Vec::new(),
                    now,
                );
            }
            let (attempt, hosts) = self.running.swap_remove(step * 7919 % self.running.len());
            let scored = match scoring.take_if(|thread| thread.is_finished()) {
                Some(thread) => Some(thread.join().ok().context("scoring failed")?),
                None => None,
            };
            self.submit(1, now)?;
            if self.planning == Planning::On && step.is_multiple_of(STEPS_PER_PREEMPTOR) {
                self.submit_preemptor(now)?;
            }
            let stopped = std::mem::take(&mut self.stopped);
            let is_victim = |attempt| {
                self.engine
                    .job(attempt)
                    .and_then(|job| job.run())
                    .is_some_and(|run| run.stopping.is_some())
            };
            self.victims += stopped.iter().filter(|(attempt, _)| is_victim(attempt.job)).count();
            let (time, (old, output, refresh)) = timed(|| {
                let old = scored.map(|scores| self.engine.install(scores, now));
                for host in &hosts {
                    self.engine.attempt_ended(host, attempt, finished.clone(), now);
                }
                for (attempt, host) in &stopped {
                    self.engine.attempt_ended(
                        host,
                        *attempt,
                        Outcome { cause: None, ..finished.clone() },
                        now,
                    );
                }
                Ok((old, self.pass(now), self.engine.begin_refresh(now)))
            })?;
            times.push(time);
            self.reserved.push(self.engine.reservations() as f64);
            if let Some(old) = old {
                // Freeing the old scores is slow, so another thread does it.
                thread::spawn(|| drop(old));
                refreshes += 1;
            }
            if let Some(refresh) = refresh {
                scoring.get_or_insert(thread::spawn(|| refresh.finish()));
            }
            self.note_launches(output);
        }
        let started = self.running.len() + times.len() - started_before;
        ensure!(started > times.len() / 2, "only {started} jobs started");
        Ok(times)
    }
}

/// Times passes while jobs come and go, with a million pending jobs and with a tenth as many.
pub(crate) fn passes() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    let measure = |name: &str, waiting: usize, is_native: bool, planning: Planning| {
        let mut site = Site::new(&sandbox, waiting + site::RUNNING, is_native, planning)?;
        site.fill()?;
        ensure!(site.running.len() <= site::RUNNING, "too few jobs are left waiting");
        let times = site.churn()?;
        let [p50, p99, longest] = [0.5, 0.99, 1.0].map(|fraction| quantile(&times, fraction) * 1e3);
        println!(
            "  {name}: {} passes; median {p50:.3} ms, p99 {p99:.3} ms, longest {longest:.1} ms",
            times.len()
        );
        if planning == Planning::On {
            let reserved = median(&site.reserved);
            ensure!(
                reserved >= 150.0 && site.victims > 0,
                "{reserved} jobs are reserved for, and {} preempted",
                site.victims
            );
            println!(
                "    between them, {} passes only planned: p99 {:.3} ms",
                site.planning_times.len(),
                quantile(&site.planning_times, 0.99) * 1e3
            );
            println!(
                "    a median of {reserved} jobs had reservations, and {} were preempted",
                site.victims
            );
        }
        Ok::<_, anyhow::Error>([p50, p99])
    };
    let large =
        measure("1,000,000 waiting, with backfill and preemption", 1_000_000, false, Planning::On)?;
    let others = [
        ("no backfill, preemption or wide jobs", 1_000_000, false, Planning::Off),
        ("100,000 waiting", 100_000, false, Planning::On),
        ("native policies", 1_000_000, true, Planning::On),
    ];
    for (name, waiting, is_native, planning) in others {
        let [p50, p99] = measure(name, waiting, is_native, planning)?;
        println!(
            "    the first takes {:.2} times that median, and {:.2} times that p99",
            large[0] / p50,
            large[1] / p99
        );
    }
    Ok(())
}

/// Times the pass that fills an empty site, and a rescoring of every job.
pub(crate) fn fills() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    let mut times = [Vec::new(), Vec::new()];
    let mut starts = Vec::new();
    let mut scoring = times.clone();
    for is_native in [false, true].repeat(3) {
        let mut site = Site::new(&sandbox, 1_000_000 + site::RUNNING, is_native, Planning::Off)?;
        times[usize::from(is_native)].push(site.fill()?);
        let mut refresh = site.engine.refresh_all(START);
        let (time, scores) = timed(|| Ok(refresh.score()))?;
        ensure!(scores >= 1_000_000, "only {scores} jobs were scored");
        scoring[usize::from(is_native)].push(time * 1e9 / scores as f64);
        starts.push(site.running);
    }
    ensure!(
        starts.iter().all(|started| *started == starts[0]),
        "the two kinds of policy started different jobs"
    );
    let [time, native] = times.map(|times| median(&times));
    let starts = starts[0].len();
    println!(
        "  {starts} starts in {time:.2} s: {:.0} a second, in {:.2} times the time of native",
        starts as f64 / time,
        time / native
    );
    let [time, native] = scoring.map(|times| median(&times));
    println!(
        "  scoring every job anew, which neither a pass nor that includes: {time:.0} ns a job, {:.2} times native",
        time / native
    );
    Ok(())
}
