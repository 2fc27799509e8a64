//! Checks that the cost of a pass follows what has changed, and not the number of pending jobs.
//! Costs are counted, not timed, so the tests do not depend on the machine's speed.

mod planning;

use std::{sync::Arc, time::Duration};

use capstan_engine::{Caller, Engine, Order, Output, Registration, Submission, Work};
use capstan_model::*;
use capstan_sandbox::Monitor;

use super::world::load;

const NOW: Timestamp = Timestamp(1_800_000_000_000);

struct Site {
    engine: Engine,
    monitors: Vec<Arc<Monitor>>,
}

/// Returns a cb.yaml in which queue `q` has the keys in `queue`, and queue `urgent` may preempt
/// `q`.
fn yaml(hosts: usize, queue: &str) -> String {
    format!(
        "cluster: {{hosts: [{{name: 'n[1-{hosts}]', maxslots: 4}}]}}
queues: [{{name: q, {queue}}}, {{name: urgent, priority: 9, preemption: q}}]"
    )
}

/// Returns the owner of every job.
fn ann() -> Caller {
    let user = Owner { name: "ann".into(), uid: 1000, gid: 100 };
    Caller { user, is_operator: false, started_cluster: false }
}

impl Site {
    /// Builds an engine whose hosts are all up, each with 4 slots and 16G.
    fn new(hosts: usize, queue: &str) -> Self {
        let (config, loaded) = load(&yaml(hosts, queue), &[]);
        let mut engine = Engine::new(config, loaded.policies, Saved::default(), NOW);
        for nth in 1..=hosts {
            let hardware = Hardware { memory: "16G".parse().unwrap(), ..Hardware::default() };
            let registration = Registration {
                hardware,
                load: Load::default(),
                supervisor: 1,
                attempts: Default::default(),
            };
            engine.host_joined(&format!("n{nth}"), registration, NOW).unwrap();
        }
        Self { engine, monitors: loaded.monitors }
    }

    fn submit(&mut self, slots: u32, requirement: &str, run_limit_s: u64) {
        self.submit_to("q", slots, requirement, run_limit_s);
    }

    fn submit_to(&mut self, queue: &str, slots: u32, requirement: &str, run_limit_s: u64) {
        let requirement = requirement.parse().unwrap();
        let run_limit = Some(Duration::from_secs(run_limit_s));
        let submission = Submission {
            queues: vec![queue.into()],
            request: Request { slots, requirement, run_limit, ..Request::default() },
            ..Submission::default()
        };
        self.engine.submit(&ann(), submission, NOW).unwrap();
    }

    /// Makes a pass. Returns its output, its work, and the number of rows that it gave to policies.
    fn pass(&mut self) -> (Output, Work, u64) {
        let rows = || self.monitors.iter().map(|monitor| monitor.health().rows).sum::<u64>();
        let before = self.engine.work();
        let rows_before = rows();
        self.engine.advance(NOW);
        let after = self.engine.work();
        let work = Work { tries: after.tries - before.tries, hosts: after.hosts - before.hosts };
        (self.engine.take_output(), work, rows() - rows_before)
    }

    fn end(&mut self, host: &str, attempt: Attempt) {
        self.engine.attempt_ended(host, attempt, Outcome::of(EndCause::Finished), NOW);
    }

    /// Returns the ids of the pending jobs, in order.
    fn order(&self) -> Vec<u64> {
        self.engine
            .jobs(None, |job| job.run().is_none(), NOW)
            .iter()
            .map(|view| view.job.reference.id.0)
            .collect()
    }
}

fn launches(output: &Output) -> Vec<(Name, Attempt)> {
    let launch = |(host, order): &(Name, Order)| match order {
        Order::Launch(job, _) => Some((host.clone(), job.attempt())),
        _ => None,
    };
    output.orders.iter().filter_map(launch).collect()
}

#[test]
fn one_end_costs_a_few_tries_whether_classes_wait_for_memory_or_at_a_limit() {
    // One-slot jobs never reserve, so `slotreservetime` must cost them nothing.
    for (queue, running) in [("", 200), ("slotreservetime: 60", 200), ("usermaxslots: 50", 50)] {
        let mut site = Site::new(200, queue);
        for nth in 0..3000 {
            site.submit(1, &format!("rusage[mem={}]", 9000 + nth), 60);
        }
        let (output, work, rows) = site.pass();
        assert_eq!(launches(&output).len(), running);
        assert!(
            work.tries <= 3000 && work.hosts <= 4 * 200 && rows == 3000 + 200,
            "{work:?}, {rows} rows"
        );
        for (host, attempt) in &launches(&output)[..20] {
            site.end(host, *attempt);
            let (output, work, rows) = site.pass();
            assert_eq!(launches(&output).len(), 1);
            assert!(work.tries <= 2 && work.hosts <= 6 && rows == 0, "{work:?}, {rows} rows");
        }
    }
}

#[test]
fn a_policy_is_asked_again_only_about_hosts_whose_load_has_changed() {
    let mut site = Site::new(100, "");
    site.submit(1, "", 60);
    assert_eq!(launches(&site.pass().0)[0].0, "n1".into());
    let mut load = Load::default();
    load[LoadIndex::R15s] = 9.0;
    site.engine.host_reported("n1", load, Vec::new(), NOW);
    site.submit(1, "", 60);
    let (output, _, rows) = site.pass();
    assert_eq!((launches(&output)[0].0.clone(), rows), ("n2".into(), 2), "one job and one host");
}

#[test]
fn a_wide_job_tells_each_host_once_that_it_is_over() {
    let mut site = Site::new(300, "");
    site.submit(1200, "", 60);
    let mut orders = 0;
    let started = launches(&site.pass().0);
    for (host, attempt) in &started {
        site.end(host, *attempt);
        orders += site.pass().0.orders.len();
    }
    assert_eq!(
        (started.len(), orders),
        (300, 299 + 300),
        "a stop for the others, and a forget for all"
    );
    assert_eq!(site.engine.active_jobs(None).count(), 0);
}

#[test]
fn a_swap_leaves_the_old_order_in_force_until_it_is_whole_and_covers_jobs_that_came_meanwhile() {
    let mut site = Site::new(1, "");
    for limit in [9, 30, 20] {
        site.submit(4, "", limit);
    }
    let running = launches(&site.pass().0);
    let (config, loaded) = load(&yaml(1, "policies: {priority: shortest-first}"), &[]);
    let (swap, refresh) = site.engine.begin_reconfig(config, loaded.policies, NOW);
    let scores = refresh.finish();
    for limit in [40, 10] {
        site.submit(4, "", limit);
    }
    site.end("n1", running[0].1);
    site.pass();
    assert_eq!(site.order(), [3, 4, 5]);
    assert!(site.engine.awaits(&scores));
    site.engine.finish_reconfig(swap, scores, NOW);
    site.pass();
    assert_eq!(site.order(), [5, 3, 4]);
}

#[test]
fn a_long_listing_says_what_each_host_lacks_only_for_the_first_classes() {
    let mut site = Site::new(1000, "");
    site.submit(4000, "", 1);
    for limit in 2..100 {
        site.submit(1, "", limit);
    }
    site.pass();
    let reason = |id: Option<JobId>| {
        let views = site.engine.jobs(id, |job| job.run().is_none(), NOW);
        views.iter().map(|view| view.reason.as_ref().unwrap().to_string()).collect::<Vec<_>>()
    };
    let all = reason(None);
    let last = reason(Some(JobId(99)));
    assert_eq!((&all[0], all[0].contains("and 997 more")), (&last[0], true));
    assert!(all[97].starts_with("Needs 1 slot, and cannot have that of the 0 free"), "{}", all[97]);
}
