//! Simulates a host: the real supervisor's state machine, with simulated processes.

use std::{collections::BTreeMap, time::Duration};

use capstan_agent::supervisor::attempts::{Attempts, Effect, LaunchSettings};
use capstan_engine::{Order, Registration};
use capstan_model::*;
use nix::libc::SIGKILL;

use super::{Random, STEP, oracle::Oracle};

/// A message from a host to the controller. A `Duration` is the host's clock at the time of
/// sending.
#[derive(Clone)]
pub(super) enum ToController {
    Hello(Box<Registration>, Duration),
    Status(Vec<Sample>, Duration),
    Ended(Attempt, Outcome),
}

/// A message from the controller to a host.
#[derive(Clone)]
pub(super) enum ToHost {
    Order(Order),
    /// Renews the host's lease, from the time of the report that this message answers.
    Renewal(Duration),
}

/// The simulated processes of one attempt on one host.
pub(super) struct Processes {
    pub(super) slots: u32,
    /// The time that the job's command has left to run. `None` if the command has exited, or runs
    /// on another host.
    pub(super) work: Option<Duration>,
    pub(super) is_frozen: bool,
    /// The signal that will end the command as soon as it is not frozen.
    pub(super) fatal_signal: Option<i32>,
    pub(super) is_signalled: bool,
    /// Whether the command ignores every signal but SIGKILL.
    ignores_all_but_kill: bool,
}

#[derive(Default)]
pub(super) struct Host {
    attempts: Attempts,
    pub(super) processes_by_attempt: BTreeMap<Attempt, Processes>,
    reboots: u64,
}

impl Host {
    pub(super) fn reboot(&mut self) {
        *self = Self { reboots: self.reboots + 1, ..Self::default() };
    }

    pub(super) fn is_idle(&self) -> bool {
        self.processes_by_attempt.is_empty() && self.attempts.ended().next().is_none()
    }

    /// Returns the messages that open a connection: the registration, and every end that the
    /// controller has not acknowledged.
    pub(super) fn hello(&self, now: Duration) -> Vec<ToController> {
        let hardware = Hardware { memory: "16G".parse().unwrap(), ..Hardware::default() };
        let attempts =
            self.processes_by_attempt.keys().copied().chain(self.attempts.ended()).collect();
        let registration = Registration {
            hardware,
            load: Load::default(),
            supervisor: 1 + self.reboots,
            attempts,
        };
        let ended = self.attempts.ended().map(|attempt| {
            ToController::Ended(attempt, self.attempts.outcome(attempt, now).unwrap())
        });
        [ToController::Hello(registration.into(), now)].into_iter().chain(ended).collect()
    }

    pub(super) fn status(&self, now: Duration) -> ToController {
        let sample = |&attempt| Sample {
            attempt,
            memory: Size(0),
            cpu: Duration::ZERO,
            setup: Duration::ZERO,
        };
        ToController::Status(self.processes_by_attempt.keys().map(sample).collect(), now)
    }

    pub(super) fn receive(
        &mut self,
        message: ToHost,
        now: Duration,
        random: &mut Random,
        oracle: &mut Oracle,
    ) {
        match message {
            ToHost::Renewal(clock) => self.attempts.renew_leases(clock),
            ToHost::Order(Order::Launch(job, nth)) => {
                let run = job.run().unwrap();
                let second = Duration::from_secs(1);
                let terms = LaunchSettings {
                    is_first_host: nth == 0,
                    terminate_interval: second,
                    run_limit_grace: second,
                    signals_as_slurm: false,
                    warning: None,
                };
                if self.attempts.launch(job.attempt(), terms, run.desired_state(), now) {
                    // Only the job's first host runs its command.
                    let mut work = None;
                    if nth == 0 {
                        work = Some(STEP * (1 + random.below(48) as u32));
                        oracle.note_start(&job);
                    }
                    let slots = run.allocations[nth].slots;
                    let ignores_all_but_kill = random.one_in(3);
                    let processes = Processes {
                        slots,
                        work,
                        is_frozen: false,
                        fatal_signal: None,
                        is_signalled: false,
                        ignores_all_but_kill,
                    };
                    self.processes_by_attempt.insert(job.attempt(), processes);
                }
            }
            ToHost::Order(Order::SetState(attempt, desired)) => {
                self.attempts.set_desired_state(attempt, desired, now)
            }
            ToHost::Order(Order::Forget(attempt)) => self.attempts.forget(attempt, now),
            ToHost::Order(Order::Signal(..)) => {}
        }
        self.apply(now);
    }

    /// Applies the freezes and signals that the supervisor wants by `now` to the simulated
    /// processes.
    fn apply(&mut self, now: Duration) {
        for (attempt, effect) in self.attempts.advance(now) {
            let processes = self.processes_by_attempt.get_mut(&attempt).unwrap();
            match effect {
                Effect::Freeze(is_frozen) => processes.is_frozen = is_frozen,
                Effect::Signal(signal) | Effect::Warn(signal, _) => {
                    processes.is_signalled = true;
                    let is_fatal = signal == SIGKILL || !processes.ignores_all_but_kill;
                    if is_fatal && processes.fatal_signal.is_none() {
                        processes.fatal_signal = Some(signal);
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
    ) -> Vec<ToController> {
        for (attempt, processes) in
            self.processes_by_attempt.iter_mut().filter(|(_, processes)| !processes.is_frozen)
        {
            processes.work = processes.work.map(|left| left.saturating_sub(STEP));
            if processes.work.is_some_and(|left| left.is_zero() || processes.fatal_signal.is_some())
            {
                processes.work = None;
                let exit = match processes.fatal_signal {
                    Some(signal) => Exit::Signal(signal),
                    None => Exit::Code(random.below(3) as i32),
                };
                oracle.exits.insert(*attempt, exit);
                self.attempts.exited(*attempt, exit, now);
            }
        }
        let is_empty = |attempt: &Attempt| self.processes_by_attempt[attempt].work.is_none();
        let emptied: Vec<_> =
            self.attempts.closing().map(|(attempt, _)| attempt).filter(is_empty).collect();
        let mut reports = Vec::new();
        for attempt in emptied {
            self.processes_by_attempt.remove(&attempt);
            self.attempts.emptied(attempt, ResourceUse::default(), now);
            if let Some(outcome) = self.attempts.outcome(attempt, now) {
                reports.push(ToController::Ended(attempt, outcome));
            }
        }
        self.apply(now);
        reports
    }
}
