//! Metrics, in the OpenMetrics text format. docs/operations.md lists them.
//!
//! [`Metrics`] count what happens. The rest is read from the engine at each scrape.

mod endpoint;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicU64},
    time::{Duration, Instant},
};

use capstan_engine::{HostStatus, HostView, QueueView};
use capstan_model::{Job, JobRef, Name};
use capstan_sandbox::Monitor;
pub(crate) use endpoint::{Token, serve};
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use tonic::Status;

use crate::{controller::Controller, service::Service};

/// The buckets for waits, from a tenth of a second to a week, and for the controller's own work.
const WAITS_S: [f64; 11] = [0.1, 1., 10., 60., 300., 900., 3600., 14400., 43200., 86400., 604800.];
const WORK_S: [f64; 11] = [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1., 3., 10.];
const JOBS_PER_STEP: usize = 20_000;

type Labels = Vec<(&'static str, String)>;

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.into())).collect()
}

/// What has happened since the controller took charge. A clone shares its counts.
#[derive(Clone)]
pub(crate) struct Metrics {
    waits: Family<Labels, Histogram, fn() -> Histogram>,
    ended: Family<Labels, Counter>,
    pub(crate) passes: Histogram,
    pub(crate) commits: Histogram,
    pub(crate) failed_commits: Counter,
    started_s: f64,
}

/// Does some work, and notes how long it took.
pub(crate) fn timed<T>(times: &Histogram, work: impl FnOnce() -> T) -> T {
    let (began, result) = (Instant::now(), work());
    times.observe(began.elapsed().as_secs_f64());
    result
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            waits: Family::new_with_constructor(|| Histogram::new(WAITS_S)),
            ended: Family::default(),
            passes: Histogram::new(WORK_S),
            commits: Histogram::new(WORK_S),
            failed_commits: Counter::default(),
            started_s: capstan_api::now().as_secs_f64(),
        }
    }

    pub(crate) fn note_start(&self, queue: &str, waited: Duration) {
        self.waits.get_or_create(&labels([("queue", queue)])).observe(waited.as_secs_f64());
    }

    pub(crate) fn note_end(&self, job: &Job) {
        self.ended_in(&job.request.queue, job.state().name()).inc_by(job.count());
    }

    fn ended_in(&self, queue: &str, state: &str) -> Counter {
        self.ended.get_or_create(&labels([("queue", queue), ("state", state)])).clone()
    }
}

/// One scrape.
struct Scrape(Registry);

impl Scrape {
    fn gauges(&mut self, name: &str, help: &str, all: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        all.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }

    fn counters(&mut self, name: &str, help: &str, all: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        all.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }

    fn add_meters(&mut self, meters: Metrics, queues: &[QueueView]) {
        // A series that appears only with its first event would lose that event to `rate()`.
        for QueueView { name, .. } in queues {
            drop(meters.waits.get_or_create(&labels([("queue", name)])));
            _ = ["DONE", "EXIT"].map(|state| meters.ended_in(name, state));
        }
        let Metrics { waits, ended, passes, commits, failed_commits, started_s } = meters;
        let version = labels([("version", env!("CARGO_PKG_VERSION"))]);
        self.gauges(
            "start_time_seconds",
            "When this controller took charge",
            [(version, started_s)],
        );
        self.0.register(
            "job_wait_seconds",
            "How long jobs were free to start before they did",
            waits,
        );
        self.0.register("jobs_ended", "Jobs that have ended", ended);
        self.0.register("pass_seconds", "The time of each scheduling pass", passes);
        self.0.register("commit_seconds", "The time of each commit that wrote something", commits);
        self.0.register("commit_failures", "Commits that failed", failed_commits);
    }

    fn add_queues(&mut self, queues: &[QueueView], waits: &BTreeMap<Name, Duration>) {
        let each = |value: &dyn Fn(&QueueView) -> f64| -> Vec<_> {
            queues.iter().map(|queue| (labels([("queue", &queue.name)]), value(queue))).collect()
        };
        let depth = each(&|queue| queue.counts.pending_jobs as f64);
        self.gauges("queue_waiting_jobs", "Jobs that wait or are held", depth);
        let longest = each(&|queue| waits.get(&queue.name).map_or(0.0, Duration::as_secs_f64));
        let help = "The longest that a waiting job has been free to start";
        self.gauges("queue_longest_wait_seconds", help, longest);
        let open = each(&|queue| queue.closed.is_none().into());
        self.gauges("queue_open", "Whether it accepts jobs", open);
        let active = each(&|queue| queue.inactive.is_none().into());
        self.gauges("queue_active", "Whether it starts jobs", active);
        let slots = queues.iter().flat_map(|QueueView { name, counts, reserved, .. }| {
            [
                ("pending", counts.pending),
                ("running", counts.running),
                ("system_suspended", counts.system_suspended),
                ("user_suspended", counts.user_suspended),
                ("reserved", *reserved),
            ]
            .map(|(state, slots)| (labels([("queue", name), ("state", state)]), slots as f64))
        });
        self.gauges("queue_slots", "Its slots, by the state of their jobs", slots);
    }

    fn add_hosts(&mut self, hosts: &[HostView]) {
        let by_status = |value: fn(&HostView) -> f64| {
            let found = hosts.iter().map(move |host| (host.status, value(host)));
            let all = HostStatus::ALL.into_iter().map(|status| (status, 0.0)).chain(found);
            all.map(|(status, value)| (labels([("status", status.name())]), value))
        };
        self.gauges("hosts", "Hosts, by their status in chosts", by_status(|_| 1.0));
        let slots = by_status(|host| host.max_slots.unwrap_or(0).into());
        self.gauges("host_slots", "The slots of those hosts, used or not", slots);
    }

    fn add_policies(&mut self, monitors: &[Arc<Monitor>]) {
        let (now, mut all) = (capstan_api::now(), Vec::new());
        for monitor in monitors {
            let policy = labels([
                ("queue", &monitor.queue),
                ("kind", monitor.kind.key()),
                ("module", &monitor.choice.module.to_string()),
                ("role", if monitor.is_shadow() { "shadow" } else { "live" }),
            ]);
            let health = monitor.health();
            let is_out = health.is_broken || health.benched_until(now).is_some();
            let (calls, faults) = (health.calls as f64, health.faults as f64);
            all.push((policy, [calls, health.time.as_secs_f64(), faults, is_out.into()]));
        }
        let column = |nth: usize| all.iter().map(move |(policy, row)| (policy.clone(), row[nth]));
        self.counters("policy_calls", "Calls to a policy since it was loaded", column(0));
        self.counters("policy_cpu_seconds", "Its processor time in them", column(1));
        self.counters("policy_faults", "Those that failed", column(2));
        self.gauges("policy_benched", "Whether the fallback decides in its place", column(3));
    }
}

impl Service {
    /// The text of every metric. It is gathered at the pace of a listing.
    pub(crate) async fn metrics(&self) -> Result<String, Status> {
        let (mut waits, mut next) = (BTreeMap::new(), Some(JobRef::plain(0)));
        while let Some(first) = next {
            let step = move |Controller { engine, now, .. }: &mut Controller| {
                let next = engine.longest_waits(&mut waits, first, JOBS_PER_STEP, *now);
                Ok((waits, next))
            };
            (waits, next) = self.handle.list(step).await?;
        }
        let read = |Controller { engine, monitors, meters, .. }: &mut Controller| {
            Ok((engine.queues(), engine.hosts(), monitors.clone(), meters.clone()))
        };
        let (queues, hosts, monitors, meters) = self.handle.list(read).await?;
        let (mut scrape, mut text) = (Scrape(Registry::with_prefix("capstan")), String::new());
        scrape.add_meters(meters, &queues);
        scrape.add_queues(&queues, &waits);
        scrape.add_hosts(&hosts);
        scrape.add_policies(&monitors);
        text::encode(&mut text, &scrape.0).map_err(|error| Status::internal(error.to_string()))?;
        Ok(text)
    }
}
