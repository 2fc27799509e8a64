//! Renders one scrape of the metrics, in the OpenMetrics text format.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use capstan_engine::{HostStatus, HostView, QueueView};
use capstan_model::Name;
use capstan_sandbox::Monitor;
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Labels, Metrics, labels};

/// The present state of the cluster, as far as the metrics show it.
pub(crate) struct Gauges {
    pub(crate) queues: Vec<QueueView>,
    /// The longest time that a pending job of each queue has been eligible.
    pub(crate) longest_waits: BTreeMap<Name, Duration>,
    pub(crate) hosts: Vec<HostView>,
    pub(crate) monitors: Vec<Arc<Monitor>>,
}

/// The text of every metric.
pub(crate) fn render(metrics: &Metrics, gauges: &Gauges) -> Result<String, fmt::Error> {
    let mut scrape = Scrape(Registry::with_prefix("capstan"));
    scrape.add_counts(metrics.clone(), &gauges.queues);
    scrape.add_queues(&gauges.queues, &gauges.longest_waits);
    scrape.add_hosts(&gauges.hosts);
    scrape.add_policies(&gauges.monitors);
    let mut text = String::new();
    text::encode(&mut text, &scrape.0)?;
    Ok(text)
}

/// The metrics of one scrape, as they are collected. Values with equal labels are added up.
struct Scrape(Registry);

impl Scrape {
    fn gauges(&mut self, name: &str, help: &str, all: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in all {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn counters(&mut self, name: &str, help: &str, all: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
        for (labels, value) in all {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn add_counts(&mut self, metrics: Metrics, queues: &[QueueView]) {
        for queue in queues {
            metrics.create_series(&queue.name);
        }
        let Metrics { waits, ended, passes, commits, failed_commits, started_s } = metrics;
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
        let now = capstan_api::now();
        let mut all = Vec::new();
        for monitor in monitors {
            let policy = labels([
                ("queue", &monitor.queue),
                ("kind", monitor.kind.key()),
                ("module", &monitor.choice.module.to_string()),
                ("role", if monitor.is_shadow() { "shadow" } else { "live" }),
            ]);
            let health = monitor.health();
            let uses_fallback = health.is_broken || health.benched_until(now).is_some();
            let row = [
                health.calls as f64,
                health.time.as_secs_f64(),
                health.faults as f64,
                uses_fallback.into(),
            ];
            all.push((policy, row));
        }
        let column = |nth: usize| all.iter().map(move |(policy, row)| (policy.clone(), row[nth]));
        self.counters("policy_calls", "Calls to a policy since it was loaded", column(0));
        self.counters("policy_cpu_seconds", "Its processor time in them", column(1));
        self.counters("policy_faults", "Those that failed", column(2));
        self.gauges("policy_benched", "Whether the fallback decides in its place", column(3));
    }
}
