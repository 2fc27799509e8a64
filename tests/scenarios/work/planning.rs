//! Bounds the cost of backfill, slot reservation and preemption in host evaluations, at two cluster
//! sizes.
//!
//! Each lower bound holds for any algorithm, and shows that the counter sees the work. Each upper
//! bound is that of the present algorithm, which reads every eligible host for each search.

use capstan_engine::{Action, Order, Output};
use capstan_model::{Attempt, Name};

use super::{NOW, Site, ann, launches};

const SIZES: [u64; 2] = [40, 400];

/// Builds a cluster with one job of `slots` slots on each host. No two jobs end at the same time.
fn busy_site(hosts: u64, slots: u32, queue: &str) -> (Site, Vec<(Name, Attempt)>) {
    let mut site = Site::new(hosts as usize, queue);
    for nth in 0..hosts {
        site.submit(slots, "span[hosts=1]", 1000 + nth);
    }
    let running = launches(&site.pass().0);
    assert_eq!(running.len() as u64, hosts);
    (site, running)
}

fn reserved_jobs(site: &Site) -> u64 {
    let views = site.engine.jobs(None, |job| job.run().is_none(), NOW);
    views.iter().filter(|view| view.expected_start.is_some()).count() as u64
}

fn stopped_jobs(output: &Output) -> u64 {
    let is_stop = |order: &Order| matches!(order, Order::SetState(_, desired) if desired.stop);
    output.orders.iter().filter(|(_, order)| is_stop(order)).count() as u64
}

/// Returns the number of steps in a binary search among this many items.
fn log2(count: u64) -> u64 {
    u64::from(count.ilog2()) + 1
}

#[track_caller]
fn assert_between(least: u64, evaluations: u64, most: u64) {
    assert!((least..=most).contains(&evaluations), "{evaluations} is not in {least}..={most}");
}

#[test]
fn a_blocked_job_that_may_neither_reserve_nor_preempt_reads_no_busy_host() {
    for hosts in SIZES {
        let (mut site, _) = busy_site(hosts, 4, "");
        site.submit(2 * hosts as u32, "", 60);
        let (_, work, _) = site.pass();
        assert_eq!((work.tries, work.hosts), (1, 0));
    }
}

#[test]
fn the_first_backfill_reservation_costs_a_binary_search_over_all_hosts() {
    for hosts in SIZES {
        let (mut site, running) = busy_site(hosts, 4, "backfill: 1");
        let most = hosts * (2 * log2(hosts) + 6);
        site.submit(2 * hosts as u32, "", 60);
        let (_, work, _) = site.pass();
        assert_eq!(reserved_jobs(&site), 1);
        assert_between(hosts / 2, work.hosts, most);

        // The last job to start was not expected to end in time, so the reservation moves.
        let (host, attempt) = running.last().unwrap();
        site.end(host, *attempt);
        let (_, work, _) = site.pass();
        assert_eq!(reserved_jobs(&site), 1);
        assert_between(1, work.hosts, most);
    }
}

#[test]
fn a_later_backfill_reservation_costs_at_most_all_hosts_for_each_expected_end() {
    const DEPTH: u64 = 4;
    for hosts in SIZES {
        let (mut site, _) = busy_site(hosts, 4, &format!("backfill: {DEPTH}"));
        for _ in 0..DEPTH + 1 {
            site.submit(hosts as u32, "", 5000);
        }
        let (_, work, _) = site.pass();
        assert_eq!(reserved_jobs(&site), DEPTH);
        let expected_ends = hosts;
        assert_between(DEPTH * hosts / 4, work.hosts, DEPTH * hosts * expected_ends);
    }
}

#[test]
fn reservations_are_not_made_again_for_a_change_that_cannot_affect_them() {
    let (mut site, _) = busy_site(SIZES[0], 4, "backfill: 1");
    site.submit(8, "", 60);
    site.pass();
    site.submit(8, "", 60);
    let (_, after_arrival, _) = site.pass();
    let last = site.order().last().unwrap().to_string().parse().unwrap();
    site.engine.control(&ann(), &last, &Action::Kill { hurried: false }, NOW).unwrap();
    let (_, after_kill, _) = site.pass();
    assert_eq!((after_arrival.tries, after_kill.tries, reserved_jobs(&site)), (0, 0, 1));
}

#[test]
fn a_slot_reservation_costs_a_few_evaluations_of_each_host() {
    for hosts in SIZES {
        let (mut site, running) = busy_site(hosts, 3, "slotreservetime: 60");
        let reserved_slots =
            |site: &Site| site.engine.queues().iter().map(|queue| queue.reserved).sum::<u64>();
        site.submit(2 * hosts as u32, "", 60);
        let (_, work, _) = site.pass();
        assert_eq!(reserved_slots(&site), hosts);
        assert_between(hosts, work.hosts, 6 * hosts);

        let (host, attempt) = &running[0];
        site.end(host, *attempt);
        let (_, work, _) = site.pass();
        assert_eq!(reserved_slots(&site), hosts + 3);
        assert_between(1, work.hosts, 6 * hosts);
    }
}

#[test]
fn a_preemption_costs_all_hosts_for_each_step_of_its_search_and_for_each_victim() {
    for hosts in SIZES {
        for victims in [1, hosts / 4] {
            let (mut site, _) = busy_site(hosts, 4, "");
            site.submit_to("urgent", 4 * victims as u32, "", 60);
            let (output, work, _) = site.pass();
            assert_eq!(stopped_jobs(&output), victims);
            // The policy is offered every preemptable job, so each one's host is read.
            assert_between(hosts, work.hosts, 2 * hosts * (log2(hosts) + victims + 8));
        }
    }
}
