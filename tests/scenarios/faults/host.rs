//! Simulates a host: the real supervisor's state machine, with simulated processes.

use std::{collections::BTreeMap, time::Duration};

use capstan_agent::supervisor::attempts::{Attempts, Effect, Terms};
use capstan_engine::{Order, Registration};
use capstan_model::*;
use nix::libc::SIGKILL;

use super::{Random, STEP, oracle::Oracle};

/// A message from a host to the controller. A `Duration` is the host's clock at the time of
/// sending.
#[derive(Clone)]
pub(super) enum Up {
    Hello(Box<Registration>, Duration),
    Status(Vec<Sample>, Duration),
    Ended(Attempt, Outcome),
}

/// A message from the controller to a host.
#[derive(Clone)]
pub(super) enum Down {
    Order(Order),
    /// Renews the host's lease, from the time of the report that this message answers.
    Renewal(Duration),
}

/// The simulated processes of one attempt on one host.
pub(super) struct Tenant {
    pub(super) slots: u32,
    /// The time that the job's command has left to run. `None` if the command has exited, or runs
    /// on another host.
    pub(super) work: Option<Duration>,
    pub(super) is_frozen: bool,
    /// The signal that will end the command as soon as it is not frozen.
    pub(super) doom: Option<i32>,
    pub(super) is_signalled: bool,
    /// Whether the command ignores every signal but SIGKILL.
    minds_only_kill: bool,
}

#[derive(Default)]
pub(super) struct Host {
    attempts: Attempts,
    pub(super) tenants: BTreeMap<Attempt, Tenant>,
    reboots: u64,
}

impl Host {
    pub(super) fn reboot(&mut self) {
        *self = Self { reboots: self.reboots + 1, ..Self::default() };
    }

    pub(super) fn is_idle(&self) -> bool {
        self.tenants.is_empty() && self.attempts.ended().next().is_none()
    }

    /// Returns the messages that open a connection: the registration, and every end that the
    /// controller has not acknowledged.
    pub(super) fn hello(&self, now: Duration) -> Vec<Up> {
        let hardware = Hardware { memory: "16G".parse().unwrap(), ..Hardware::default() };
        let attempts = self.tenants.keys().copied().chain(self.attempts.ended()).collect();
        let greeting = Registration {
            hardware,
            load: Load::default(),
            supervisor: 1 + self.reboots,
            attempts,
        };
        let ended = self
            .attempts
            .ended()
            .map(|attempt| Up::Ended(attempt, self.attempts.outcome(attempt, now).unwrap()));
        [Up::Hello(greeting.into(), now)].into_iter().chain(ended).collect()
    }

    pub(super) fn status(&self, now: Duration) -> Up {
        let sample = |&attempt| Sample {
            attempt,
            memory: Size(0),
            cpu: Duration::ZERO,
            setup: Duration::ZERO,
        };
        Up::Status(self.tenants.keys().map(sample).collect(), now)
    }

    pub(super) fn obey(
        &mut self,
        message: Down,
        now: Duration,
        random: &mut Random,
        oracle: &mut Oracle,
    ) {
        match message {
            Down::Renewal(clock) => self.attempts.renew(clock),
            Down::Order(Order::Launch(job, nth)) => {
                let run = job.run().unwrap();
                let second = Duration::from_secs(1);
                let terms = Terms {
                    is_first_host: nth == 0,
                    terminate_interval: second,
                    run_limit_grace: second,
                    signals_as_slurm: false,
                    warning: None,
                };
                if self.attempts.launch(job.attempt(), terms, run.steering(), now) {
                    // Only the job's first host runs its command.
                    let mut work = None;
                    if nth == 0 {
                        work = Some(STEP * (1 + random.below(48) as u32));
                        oracle.note_start(&job);
                    }
                    let slots = run.seats[nth].slots;
                    let minds_only_kill = random.one_in(3);
                    let tenant = Tenant {
                        slots,
                        work,
                        is_frozen: false,
                        doom: None,
                        is_signalled: false,
                        minds_only_kill,
                    };
                    self.tenants.insert(job.attempt(), tenant);
                }
            }
            Down::Order(Order::Steer(attempt, steering)) => {
                self.attempts.steer(attempt, steering, now)
            }
            Down::Order(Order::Forget(attempt)) => self.attempts.forget(attempt, now),
            Down::Order(Order::Signal(..)) => {}
        }
        self.apply(now);
    }

    /// Applies the freezes and signals that the supervisor wants by `now` to the simulated
    /// processes.
    fn apply(&mut self, now: Duration) {
        for (attempt, effect) in self.attempts.advance(now) {
            let tenant = self.tenants.get_mut(&attempt).unwrap();
            match effect {
                Effect::Freeze(is_frozen) => tenant.is_frozen = is_frozen,
                Effect::Signal(signal) | Effect::Warn(signal, _) => {
                    tenant.is_signalled = true;
                    let is_fatal = signal == SIGKILL || !tenant.minds_only_kill;
                    if is_fatal && tenant.doom.is_none() {
                        tenant.doom = Some(signal);
                    }
                }
            }
        }
    }

    /// Advances the host's processes and timers by one step. Returns the ends to report.
    pub(super) fn work(
        &mut self,
        now: Duration,
        random: &mut Random,
        oracle: &mut Oracle,
    ) -> Vec<Up> {
        for (attempt, tenant) in self.tenants.iter_mut().filter(|(_, tenant)| !tenant.is_frozen) {
            tenant.work = tenant.work.map(|left| left.saturating_sub(STEP));
            if tenant.work.is_some_and(|left| left.is_zero() || tenant.doom.is_some()) {
                tenant.work = None;
                let exit = match tenant.doom {
                    Some(signal) => Exit::Signal(signal),
                    None => Exit::Code(random.below(3) as i32),
                };
                oracle.exits.insert(*attempt, exit);
                self.attempts.exited(*attempt, exit, now);
            }
        }
        let is_empty = |attempt: &Attempt| self.tenants[attempt].work.is_none();
        let emptied: Vec<_> =
            self.attempts.closing().map(|(attempt, _)| attempt).filter(is_empty).collect();
        let mut reports = Vec::new();
        for attempt in emptied {
            self.tenants.remove(&attempt);
            self.attempts.emptied(attempt, ResourceUse::default(), now);
            if let Some(outcome) = self.attempts.outcome(attempt, now) {
                reports.push(Up::Ended(attempt, outcome));
            }
        }
        self.apply(now);
        reports
    }
}
