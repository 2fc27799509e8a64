//! Runs the real engine, store, sandbox and supervisor state machine under faults that a seed
//! decides.
//!
//! `CAPSTAN_TEST_SEEDS=FIRST..END` replaces the usual few seeds. A seed always gives the same run.

mod controller;
mod host;
mod oracle;

use std::{collections::VecDeque, time::Duration};

use capstan_engine::{Action, Caller, Submission};
use capstan_model::*;

use crate::harness::{Random, seeds};
use controller::Controller;
use host::{Host, ToController, ToHost};
use oracle::Oracle;

const HOSTS: [&str; 3] = ["c1", "c2", "c3"];
/// The controller's index in `Simulation::away_until`, which follows the indices of the hosts.
const CONTROLLER: usize = HOSTS.len();
const SLOTS: u32 = 4;
const STEP: Duration = Duration::from_millis(250);
const FAULTY_STEPS: usize = 240;
/// Seeds that reach rare cases: a job that ends, unknown to the controller, before it is suspended
/// and resumed; and steps of the clock during a lease.
const RARE_CASE_SEEDS: [u64; 4] = [3047, 5065, 7509, 9819];

/// One direction of a connection, with the time at which each message arrives. Like TCP, it keeps
/// messages in order, and can lose a message only together with all later messages.
struct Wire<T>(VecDeque<(Duration, T)>);

impl<T: Clone> Wire<T> {
    /// Queues a message. Under faults, the message may arrive late, or twice.
    fn send(&mut self, message: T, now: Duration, faults: Option<&mut Random>) {
        let mut delay_steps = 0;
        let mut copies = 1;
        if let Some(random) = faults {
            if random.one_in(12) {
                delay_steps = random.below(24) as u32;
            }
            if random.one_in(10) {
                copies = 2;
            }
        }
        self.0.extend(std::iter::repeat_n((now + STEP * delay_steps, message), copies));
    }

    fn receive(&mut self, now: Duration) -> Option<T> {
        self.0.pop_front_if(|(due, _)| *due <= now).map(|(_, message)| message)
    }
}

/// The connection between a host and the controller.
struct Link {
    up: Wire<ToController>,
    down: Wire<ToHost>,
    /// Whether the controller has had the host's registration. No order is sent before then.
    is_registered: bool,
}

struct Simulation {
    random: Random,
    is_faulty: bool,
    /// The true time, which the supervisors' clocks also show.
    now: Duration,
    controller: Controller,
    hosts: [Host; 3],
    links: [Option<Link>; 3],
    /// The time at which each host, and lastly the controller, can be reached again.
    away_until: [Duration; 4],
    oracle: Oracle,
}

fn caller(name: &str) -> Caller {
    let user = Owner { name: name.into(), uid: u32::from(name.as_bytes()[1]), gid: 1 };
    Caller { user, is_operator: name == "admin", started_cluster: false }
}

impl Simulation {
    /// Commits what the engine has decided, and only then sends its orders. Returns false if the
    /// controller crashed instead.
    fn commit(&mut self) -> bool {
        let crashes = self.is_faulty && self.random.one_in(250);
        let output = self.controller.write(self.now);
        // A crash comes either before the commit, or between the commit and the orders.
        if !crashes || self.random.one_in(2) {
            self.controller.store.commit().unwrap();
            self.oracle.note(&output.records);
        }
        if crashes {
            self.crash();
            return false;
        }
        for (host, order) in output.orders {
            let nth = HOSTS.iter().position(|name| **name == *host).unwrap();
            self.send_down(nth, ToHost::Order(order));
        }
        true
    }

    fn send_down(&mut self, nth: usize, message: ToHost) {
        if let Some(link) = self.links[nth].as_mut().filter(|link| link.is_registered) {
            link.down.send(message, self.now, self.is_faulty.then_some(&mut self.random));
        }
    }

    fn crash(&mut self) {
        self.links = Default::default();
        self.away_until[CONTROLLER] = self.now + STEP * self.random.pick(&[0, 2, 8, 60]);
        self.controller.restart(self.away_until[CONTROLLER]);
    }

    /// Drops a host's connection, and keeps the host away for a random time.
    fn disconnect(&mut self, nth: usize) {
        self.links[nth] = None;
        self.away_until[nth] = self.now + STEP * self.random.pick(&[0, 1, 10, 50]);
        self.controller.engine.host_left(HOSTS[nth]);
    }

    fn submit(&mut self) {
        let random = &mut self.random;
        let now = self.controller.clock(self.now);
        let requirement = random.pick(&[
            "",
            "",
            "rusage[mem=9G]",
            "rusage[lic=1]",
            "span[ptile=1]",
            "rusage[gpu=0.5]",
        ]);
        let slots = random.pick(&[1, 1, 1, 2, 3, 5]);
        let run_limit =
            if random.one_in(2) { Some(Duration::from_secs(2 + random.below(8))) } else { None };
        let request = Request {
            slots,
            requirement: requirement.parse().unwrap(),
            run_limit,
            ..Request::default()
        };
        let submission = Submission {
            queues: vec![random.pick(&["low", "low", "high"]).into()],
            request,
            spec: JobSpec {
                rerunnable: Some(random.one_in(2)),
                requeue: Some(random.one_in(2)),
                ..JobSpec::default()
            },
            indices: if random.one_in(6) { "1-3".parse().unwrap() } else { Indices::default() },
            ..Submission::default()
        };
        let count = submission.indices.len().max(1);
        let user = caller(random.pick(&["ann", "bob"]));
        let accepted = self.controller.engine.submit(&user, submission, now);
        let is_committed = self.commit();
        if is_committed && let Ok(accepted) = accepted {
            self.oracle.acknowledged.insert(accepted.id, count);
        }
    }

    fn control(&mut self, id: u64, action: &Action) {
        let selector = JobRef::plain(id).into();
        let now = self.controller.clock(self.now);
        _ = self.controller.engine.control(&caller("admin"), &selector, action, now);
        self.commit();
    }

    /// Causes at most one random event: a fault, a reconfig, a job control or a submission.
    fn disturb(&mut self) {
        let nth = self.random.below(3) as usize;
        let id = 1 + self.random.below(self.oracle.acknowledged.len() as u64 + 1);
        match self.random.below(240) {
            0..4 => self.disconnect(nth),
            4 => {
                self.disconnect(nth);
                self.hosts[nth].reboot();
            }
            _ if self.now < self.away_until[CONTROLLER] => {}
            5 => self.crash(),
            6 if self.oracle.has_clock_steps => {
                self.controller.offset_ms +=
                    self.random.pick(&[-3_600_000, -3000, 3000, 86_400_000])
            }
            7..11 => {
                let is_committed = self.commit();
                if is_committed {
                    self.controller.reconfigure(&mut self.random, self.now);
                }
            }
            11..13 => self.control(id, &Action::Kill { hurried: false }),
            13..15 => self.control(id, &Action::Stop),
            15..19 => self.control(id, &Action::Resume),
            19..21 => self.control(id, &Action::Requeue { held: false, only_requeueable: false }),
            21..50 => self.submit(),
            _ => {}
        }
    }

    /// Has the controller handle one message from host `nth`.
    fn handle_report(&mut self, nth: usize, message: ToController) {
        let now = self.controller.clock(self.now);
        let name = HOSTS[nth];
        let engine = &mut self.controller.engine;
        let link = self.links[nth].as_mut().unwrap();
        let renewal = match message {
            ToController::Hello(..) if link.is_registered => None,
            ToController::Hello(registration, clock) => {
                link.is_registered = true;
                engine.host_joined(name, *registration, now).map(|()| clock).ok()
            }
            ToController::Status(samples, clock) => {
                engine.host_reported(name, Load::default(), samples, now);
                Some(clock)
            }
            ToController::Ended(attempt, outcome) => {
                engine.attempt_ended(name, attempt, outcome, now);
                None
            }
        };
        let is_committed = self.commit();
        if is_committed && let Some(clock) = renewal {
            self.send_down(nth, ToHost::Renewal(clock));
        }
    }

    fn step(&mut self) {
        self.now += STEP;
        let now = self.now;
        let is_serving = self.now >= self.away_until[CONTROLLER];
        for nth in 0..HOSTS.len() {
            let connects = self.links[nth].is_none() && is_serving && now >= self.away_until[nth];
            let mut reports = Vec::new();
            if connects {
                reports = self.hosts[nth].hello(now);
                self.links[nth] = Some(Link {
                    up: Wire(VecDeque::new()),
                    down: Wire(VecDeque::new()),
                    is_registered: false,
                });
            }
            // As in a real supervisor, a lease that has run out takes effect before any order is read.
            reports.extend(self.hosts[nth].work(now, &mut self.random, &mut self.oracle));
            while let Some(message) =
                self.links[nth].as_mut().and_then(|link| link.down.receive(now))
            {
                self.hosts[nth].receive(message, now, &mut self.random, &mut self.oracle);
            }
            if now.as_millis().is_multiple_of(1000) {
                reports.push(self.hosts[nth].status(now));
            }
            if let Some(link) = &mut self.links[nth] {
                for report in reports {
                    link.up.send(report, now, self.is_faulty.then_some(&mut self.random));
                }
            }
            while let Some(message) = self.links[nth].as_mut().and_then(|link| link.up.receive(now))
            {
                self.handle_report(nth, message);
            }
        }
        if self.now >= self.away_until[CONTROLLER] {
            self.commit();
        }
        oracle::check_hosts(&self.hosts);
        super::checks::check_running_jobs(&self.controller.engine, self.controller.clock(self.now));
    }
}

fn run(seed: u64) {
    let mut random = Random::new(seed);
    let mut simulation = Simulation {
        controller: Controller::new(&mut random),
        is_faulty: true,
        now: Duration::ZERO,
        hosts: Default::default(),
        links: Default::default(),
        away_until: Default::default(),
        oracle: Oracle::new(seed.is_multiple_of(3)),
        random,
    };
    for _ in 0..FAULTY_STEPS {
        simulation.disturb();
        simulation.step();
    }
    // With the faults over and nothing held, every job must come to its end.
    simulation.is_faulty = false;
    while simulation.now < simulation.away_until[CONTROLLER] {
        simulation.step();
    }
    let ids: Vec<_> =
        simulation.controller.engine.active_jobs(None).map(|job| job.reference.id.0).collect();
    for id in ids {
        simulation.control(id, &Action::Resume);
    }
    for step in 0.. {
        let engine = &simulation.controller.engine;
        if engine.active_jobs(None).next().is_none() && simulation.hosts.iter().all(Host::is_idle) {
            break;
        }
        assert!(
            step < 4000,
            "jobs are stuck: {:#?}",
            engine.jobs(None, |_| true, simulation.controller.clock(simulation.now))
        );
        simulation.step();
    }
    simulation.oracle.check_store(&simulation.controller.store);
}

#[test]
fn no_job_is_lost_and_none_runs_twice() {
    let seeds = seeds(0..40).chain(RARE_CASE_SEEDS);
    let mut failed = Vec::new();
    for seed in seeds {
        if std::panic::catch_unwind(|| run(seed)).is_err() {
            failed.push(seed);
        }
        if failed.len() == 5 {
            break;
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}
