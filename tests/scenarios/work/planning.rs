//! Bounds the cost of backfill, slot reservation and preemption in host evaluations, at two cluster
//! sizes.
//!
//! Each lower bound holds for any algorithm, and shows that the counter sees the work.

use std::time::Duration;

use capstan_engine::{Action, Order, Output};
use capstan_model::{Attempt, EndCause, Name, Outcome, Timestamp};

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

/// Makes passes until nothing is left to do. Returns the host evaluations of each.
fn settle(site: &mut Site) -> Vec<u64> {
    let mut passes = vec![site.pass().1.hosts];
    while site.engine.next_deadline() <= NOW {
        passes.push(site.pass().1.hosts);
    }
    passes
}

#[test]
fn renewing_the_first_reservation_costs_the_hosts_that_it_needs_and_no_others() {
    for hosts in SIZES {
        let (mut site, running) = busy_site(hosts, 4, "backfill: 1");
        site.submit(20, "", 60);
        let (_, work, _) = site.pass();
        assert_eq!(reserved_jobs(&site), 1);
        assert_between(5, work.hosts, 3 * hosts);

        // The last job to start was not expected to end in time, so the reservation moves.
        let (host, attempt) = running.last().unwrap();
        site.end(host, *attempt);
        let (_, work, _) = site.pass();
        assert_eq!(reserved_jobs(&site), 1);
        assert_between(5, work.hosts, 20);
    }
}

#[test]
fn a_deep_plan_costs_the_same_for_each_reservation_and_is_spread_over_passes() {
    for hosts in SIZES {
        let depth = 3 * hosts;
        let (mut site, _) = busy_site(hosts, 4, &format!("backfill: {depth}"));
        for nth in 0..depth + 5 {
            site.submit(1 << (nth % 4), "", 500 + nth * 7 % 300);
        }
        let passes = settle(&mut site);
        assert_eq!(reserved_jobs(&site), depth);
        assert_between(depth, passes.iter().sum(), 20 * depth);
        assert!(passes[1..].iter().all(|work| *work < 1_200), "{passes:?}");
    }
}

/// The plan is large enough that rounds take several passes, and do not follow every change.
#[test]
fn a_job_starts_when_it_was_promised_while_later_jobs_fill_the_gaps() {
    const DEPTH: u64 = 200;
    let mut site = Site::new(100, &format!("backfill: {DEPTH}"));
    site.engine.trust_hosts();
    let limit_of = |id: u64| 100 + id * 37 % 400;
    for id in 1..=400 {
        site.submit([4, 1, 7, 2, 16, 3, 40][id as usize % 7], "", limit_of(id));
    }
    let mut now = NOW;
    let mut promises = std::collections::BTreeMap::new();
    let mut ends = std::collections::BTreeSet::new();
    let mut kept = 0;
    let mut passes = 0;
    while kept < DEPTH {
        passes += 1;
        assert!(passes < 50_000, "{kept} promises are kept after {:?}", now.since(NOW));
        site.engine.advance(now);
        for (host, attempt) in launches(&site.engine.take_output()) {
            let id = attempt.job.id.0;
            ends.insert((now + Duration::from_secs(limit_of(id)), attempt, host));
            if let Some(promised) = promises.remove(&id) {
                assert!(now <= promised, "job {id} starts {:?} late", now.since(promised));
                kept += 1;
            }
        }
        if site.engine.next_alarm().is_some_and(|alarm| alarm <= now) {
            continue;
        }
        if now == NOW {
            for view in site.engine.jobs(None, |_| true, now) {
                promises.extend(view.expected_start.map(|start| (view.job.reference.id.0, start)));
            }
        }
        let next_end = ends.first().map(|(at, ..)| *at);
        now = [next_end, site.engine.next_alarm()]
            .into_iter()
            .flatten()
            .min()
            .unwrap_or(Timestamp(u64::MAX));
        while let Some((_, attempt, host)) = ends.extract_if(.., |(at, ..)| *at <= now).next() {
            site.engine.attempt_ended(&host, attempt, Outcome::of(EndCause::Finished), now);
        }
    }
}

#[test]
fn a_plan_that_is_half_gone_is_renewed_though_the_last_round_has_used_up_the_credit() {
    const DEPTH: u64 = 300;
    let (mut site, _) = busy_site(100, 4, &format!("backfill: {DEPTH}"));
    for nth in 0..2 * DEPTH {
        site.submit(4, "", 500 + nth);
    }
    settle(&mut site);
    for id in &site.order()[..200] {
        let job = id.to_string().parse().unwrap();
        site.engine.control(&ann(), &job, &Action::Kill { hurried: false }, NOW).unwrap();
    }
    settle(&mut site);
    assert_eq!(reserved_jobs(&site), DEPTH);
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
fn a_preemption_costs_each_victims_host_once_and_the_chosen_victims_a_few_times() {
    for hosts in SIZES {
        for victims in [1, hosts / 4] {
            let (mut site, _) = busy_site(hosts, 4, "");
            site.submit_to("urgent", 4 * victims as u32, "", 60);
            let (output, work, _) = site.pass();
            assert_eq!(stopped_jobs(&output), victims);
            // The policy is offered every preemptable job, so each one's host is read.
            assert_between(hosts, work.hosts, hosts + 10 * victims);
        }
    }
}

#[test]
fn a_burst_of_preemptors_costs_the_same_for_each() {
    for hosts in SIZES {
        let (mut site, _) = busy_site(hosts, 4, "");
        let preemptors = hosts / 4;
        for _ in 0..preemptors {
            site.submit_to("urgent", 4, "", 60);
        }
        let (output, work, rows) = site.pass();
        assert_eq!(stopped_jobs(&output), preemptors);
        assert_between(hosts, work.hosts, 30 * preemptors);
        assert_between(hosts, rows, 30 * preemptors);
    }
}

#[test]
fn a_preemptor_that_cannot_fit_costs_only_the_hosts_that_change() {
    for hosts in SIZES {
        let mut site = Site::new(hosts as usize, "");
        site.submit_to("urgent", 4, "", 60);
        site.pass();
        for _ in 1..hosts {
            site.submit(4, "", 60);
        }
        let running = launches(&site.pass().0);
        site.submit_to("urgent", 4 * hosts as u32, "", 60);
        assert_between(hosts - 1, site.pass().1.hosts, 2 * hosts);

        // The first end pays for ranking the hosts that the starts above have changed.
        site.end(&running[0].0, running[0].1);
        site.pass();
        site.end(&running[1].0, running[1].1);
        let (output, work, _) = site.pass();
        assert_eq!((stopped_jobs(&output), work.tries), (0, 1));
        assert_between(1, work.hosts, 5);
    }
}
