//! Summarizes a simulation in numbers, and compares it with a baseline simulation.
//!
//! A job's wait is all its time in the system apart from its last run, so a wait includes time that
//! the job spent suspended and runs that were cut short.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Arrival, JobOutcome, SimulationResult};

/// In a bounded slowdown a shorter run counts as this long, so that tiny jobs do not dominate.
const SLOWDOWN_BOUND_S: f64 = 10.0;
/// A wait that changes by less than this counts as unchanged.
const MIN_CHANGE_S: f64 = 1.0;

/// The figures of a simulation.
#[derive(Debug, Clone, Serialize)]
pub struct Figures {
    /// The figures for all jobs together. The group has the simulation's name.
    #[serde(flatten)]
    pub all: Group,
    /// The median wait.
    pub wait_p50_s: f64,
    /// The 90th percentile of the waits.
    pub wait_p90_s: f64,
    /// The 99th percentile of the waits.
    pub wait_p99_s: f64,
    /// The slot-seconds of the runs that finished, divided by the slot-seconds that the site had
    /// between the first submission and the last end.
    pub utilization: f64,
    /// The slot-seconds of the runs that were cut short.
    pub work_lost_slot_s: f64,
    /// How often a job was suspended, requeued or cancelled to make room for another job.
    pub preemptions: u64,
    /// The number of jobs that were preempted and not requeued.
    pub cancelled: u64,
    /// The number of jobs that no queue accepted.
    pub refused: u64,
    /// The number of jobs that could never start.
    pub never_started: u64,
    /// The number of calls to policies that failed.
    pub faults: u64,
    /// The site's total number of slots.
    pub slots: u64,
    /// A group for each user, in the order of the users' names.
    pub by_user: Vec<Group>,
    /// A group for each range of job sizes, the smallest first: 1 slot, 2-4, 5-16 and so on.
    pub by_size: Vec<Group>,
    /// An entry for each arrival, which is `None` if the job did not finish.
    #[serde(skip)]
    pub(crate) finished: Vec<Option<FinishedJob>>,
}

impl Figures {
    /// Summarizes a simulation. `baseline` is another simulation of the same arrivals.
    pub fn of(
        name: String,
        arrivals: &[Arrival],
        played: &SimulationResult,
        baseline: Option<&Self>,
    ) -> Self {
        let mut finished = Vec::new();
        let mut jobs_by_user = BTreeMap::<_, Vec<_>>::new();
        let mut jobs_by_size = BTreeMap::<_, Vec<_>>::new();
        for (index, (arrival, fate)) in arrivals.iter().zip(&played.fates).enumerate() {
            finished.push(FinishedJob::of(arrival, *fate));
            jobs_by_user.entry(&arrival.request.owner.name).or_default().push(index);
            jobs_by_size.entry(size_class(arrival.request.slots)).or_default().push(index);
        }
        let group = |name: String, members: &[usize]| Group::of(name, members, &finished, baseline);
        let all_jobs: Vec<_> = (0..arrivals.len()).collect();
        let by_user = jobs_by_user.iter().map(|(user, jobs)| group(user.to_string(), jobs));
        let by_size = jobs_by_size.iter().map(|(class, jobs)| group(size_class_name(*class), jobs));

        let mut waits: Vec<_> = finished.iter().flatten().map(|job| job.wait_s).collect();
        waits.sort_by(f64::total_cmp);
        let count = |fate| played.fates.iter().filter(|other| **other == fate).count() as u64;
        Self {
            all: group(name, &all_jobs),
            wait_p50_s: percentile(&waits, 50),
            wait_p90_s: percentile(&waits, 90),
            wait_p99_s: percentile(&waits, 99),
            utilization: utilization(arrivals, &finished, played.slots),
            work_lost_slot_s: played.lost_slot_s,
            preemptions: played.preemptions,
            cancelled: count(JobOutcome::Cancelled),
            refused: count(JobOutcome::Refused),
            never_started: count(JobOutcome::Stuck),
            faults: played.faults,
            slots: played.slots,
            by_user: by_user.collect(),
            by_size: by_size.collect(),
            finished,
        }
    }

    /// The jobs that finished, in order of arrival.
    pub(crate) fn finished_jobs(&self) -> impl Iterator<Item = FinishedJob> {
        self.finished.iter().flatten().copied()
    }
}

/// The figures for a group of jobs: all jobs, a user's jobs, or the jobs in a range of sizes.
#[derive(Debug, Clone, Serialize)]
pub struct Group {
    /// The name of the simulation or the user, or the range of slots.
    pub name: String,
    /// The number of the group's jobs that finished. The other figures cover only these jobs.
    pub jobs: u64,
    /// The mean wait.
    pub mean_wait_s: f64,
    /// The longest wait.
    pub max_wait_s: f64,
    /// The mean of max(1, (wait + run) / max(run, 10 s)).
    pub mean_bounded_slowdown: f64,
    /// The comparison with the baseline, or `None` in the baseline itself.
    #[serde(flatten)]
    pub shift: Option<WaitChange>,
}

impl Group {
    /// `members` holds the indices of the group's arrivals.
    fn of(
        name: String,
        members: &[usize],
        finished: &[Option<FinishedJob>],
        baseline: Option<&Figures>,
    ) -> Self {
        let jobs = || members.iter().filter_map(|index| finished[*index]);
        Self {
            name,
            jobs: jobs().count() as u64,
            mean_wait_s: mean(jobs().map(|job| job.wait_s)),
            max_wait_s: largest(jobs().map(|job| job.wait_s)),
            mean_bounded_slowdown: mean(jobs().map(FinishedJob::bounded_slowdown)),
            shift: baseline.map(|baseline| WaitChange::of(members, finished, &baseline.finished)),
        }
    }
}

/// Compares a group's waits with the baseline's, for the jobs that finished in both simulations.
#[derive(Debug, Clone, Default, Serialize)]
pub struct WaitChange {
    /// The number of jobs that wait less than in the baseline.
    pub gain: u64,
    /// The number of jobs that wait more than in the baseline.
    pub lose: u64,
    /// The number of jobs that finished in both simulations.
    pub jobs_in_both: u64,
    /// The mean wait of these jobs in the baseline.
    pub mean_wait_was_s: f64,
    /// The change in the mean wait, which is negative if the jobs wait less.
    pub mean_wait_change_s: f64,
}

impl WaitChange {
    fn of(
        members: &[usize],
        finished: &[Option<FinishedJob>],
        baseline: &[Option<FinishedJob>],
    ) -> Self {
        let mut baseline_waits = Vec::new();
        let mut changes = Vec::new();
        for &index in members {
            if let (Some(job), Some(in_baseline)) = (finished[index], baseline[index]) {
                baseline_waits.push(in_baseline.wait_s);
                changes.push(job.wait_s - in_baseline.wait_s);
            }
        }
        Self {
            gain: changes.iter().filter(|change| **change <= -MIN_CHANGE_S).count() as u64,
            lose: changes.iter().filter(|change| **change >= MIN_CHANGE_S).count() as u64,
            jobs_in_both: changes.len() as u64,
            mean_wait_was_s: mean(baseline_waits),
            mean_wait_change_s: mean(changes),
        }
    }
}

/// The times of a job that ran to its end.
#[derive(Debug, Clone, Copy)]
pub(crate) struct FinishedJob {
    pub(crate) submit_s: f64,
    pub(crate) wait_s: f64,
    pub(crate) run_s: f64,
    pub(crate) slots: f64,
}

impl FinishedJob {
    fn of(arrival: &Arrival, fate: JobOutcome) -> Option<Self> {
        let JobOutcome::Done(end, run) = fate else { return None };
        Some(Self {
            submit_s: arrival.at.as_secs_f64(),
            wait_s: end.since(arrival.at).saturating_sub(run).as_secs_f64(),
            run_s: run.as_secs_f64(),
            slots: arrival.request.slots.into(),
        })
    }

    pub(crate) fn bounded_slowdown(self) -> f64 {
        ((self.wait_s + self.run_s) / self.run_s.max(SLOWDOWN_BOUND_S)).max(1.0)
    }

    pub(crate) fn end_s(self) -> f64 {
        self.submit_s + self.wait_s + self.run_s
    }
}

/// The exponent of the smallest power of 4 that is at least `slots`.
fn size_class(slots: u32) -> u32 {
    u64::from(slots).next_power_of_two().ilog2().div_ceil(2)
}

fn size_class_name(class: u32) -> String {
    if class == 0 { "1".into() } else { format!("{}-{}", 4u64.pow(class - 1) + 1, 4u64.pow(class)) }
}

fn utilization(arrivals: &[Arrival], finished: &[Option<FinishedJob>], slots: u64) -> f64 {
    let jobs = || finished.iter().flatten();
    let start_s = arrivals.first().map_or(0.0, |first| first.at.as_secs_f64());
    let length_s = largest(jobs().map(|job| job.end_s())) - start_s;
    let used_slot_s: f64 = jobs().map(|job| job.slots * job.run_s).sum();
    if used_slot_s > 0.0 { used_slot_s / (length_s * slots as f64) } else { 0.0 }
}

/// The nearest-rank percentile of sorted values, or 0 if there are no values.
fn percentile(sorted: &[f64], percent: usize) -> f64 {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(0.0)
}

/// The mean of some values, or 0 if there are no values.
fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sum = 0.0;
    let mut count = 0;
    for value in values {
        sum += value;
        count += 1;
    }
    if count == 0 { 0.0 } else { sum / f64::from(count) }
}

/// The largest of some values, or 0 if none is positive.
pub(crate) fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::max)
}
