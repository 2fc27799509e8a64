//! What came of a simulation, in numbers. A job's wait is all its time in the system but its last run.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Arrival, Fate, Played};

/// A shorter run counts as this long in a bounded slowdown.
const BOUND_S: f64 = 10.0;
/// A wait that changes by less is the same.
const NOTICEABLE_S: f64 = 1.0;

/// One job that ran to its end.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Served {
    pub(crate) submit_s: f64,
    pub(crate) wait_s: f64,
    pub(crate) run_s: f64,
    pub(crate) slots: f64,
}

impl Served {
    fn of(arrival: &Arrival, fate: Fate) -> Option<Self> {
        let Fate::Done(end, run) = fate else { return None };
        let wait_s = end.since(arrival.at).saturating_sub(run).as_secs_f64();
        Some(Self {
            submit_s: arrival.at.as_secs_f64(),
            wait_s,
            run_s: run.as_secs_f64(),
            slots: arrival.request.slots.into(),
        })
    }

    pub(crate) fn slowdown(self) -> f64 {
        ((self.wait_s + self.run_s) / self.run_s.max(BOUND_S)).max(1.0)
    }

    pub(crate) fn end_s(self) -> f64 {
        self.submit_s + self.wait_s + self.run_s
    }
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f64::max(count, 1.0)
}

/// How the jobs that ended under both fared beside the baseline.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Shift {
    /// Those that wait less.
    pub gain: u64,
    /// Those that wait more.
    pub lose: u64,
    /// How many they are.
    pub jobs_in_both: u64,
    /// Their mean wait in the baseline.
    pub mean_wait_was_s: f64,
    /// The change in that.
    pub mean_wait_change_s: f64,
}

/// The jobs of a user, or of a size.
#[derive(Debug, Clone, Serialize)]
pub struct Group {
    /// The user, or the range of slots.
    pub name: String,
    /// How many ran to their end.
    pub jobs: u64,
    /// Their mean wait.
    pub mean_wait_s: f64,
    /// Their longest.
    pub max_wait_s: f64,
    /// The mean of max(1, (wait + run) / max(run, 10 s)).
    pub mean_bounded_slowdown: f64,
    /// `None` in the baseline itself.
    #[serde(flatten)]
    pub shift: Option<Shift>,
}

impl Group {
    fn of(
        name: String,
        members: &[usize],
        own: &[Option<Served>],
        baseline: Option<&Figures>,
    ) -> Self {
        let served = || members.iter().filter_map(|nth| own[*nth]);
        let shift = |baseline: &Figures| {
            let changes = || {
                members
                    .iter()
                    .filter_map(|nth| Some(own[*nth]?.wait_s - baseline.served[*nth]?.wait_s))
            };
            Shift {
                gain: changes().filter(|change| *change <= -NOTICEABLE_S).count() as u64,
                lose: changes().filter(|change| *change >= NOTICEABLE_S).count() as u64,
                jobs_in_both: changes().count() as u64,
                mean_wait_was_s: mean(
                    members
                        .iter()
                        .filter_map(|nth| Some(own[*nth].and(baseline.served[*nth])?.wait_s)),
                ),
                mean_wait_change_s: mean(changes()),
            }
        };
        Self {
            name,
            jobs: served().count() as u64,
            mean_wait_s: mean(served().map(|job| job.wait_s)),
            max_wait_s: served().map(|job| job.wait_s).fold(0.0, f64::max),
            mean_bounded_slowdown: mean(served().map(Served::slowdown)),
            shift: baseline.map(shift),
        }
    }
}

/// The figures of one simulation.
#[derive(Debug, Clone, Serialize)]
pub struct Figures {
    /// All jobs, under the simulation's name.
    #[serde(flatten)]
    pub all: Group,
    /// The median wait.
    pub wait_p50_s: f64,
    /// The wait that 90% do not pass.
    pub wait_p90_s: f64,
    /// The wait that 99% do not pass.
    pub wait_p99_s: f64,
    /// The slot-seconds of the runs that ended well, over those from the first submission to the last end.
    pub utilization: f64,
    /// The slot-seconds of the runs that were cut short.
    pub work_lost_slot_s: f64,
    /// How often a job was suspended, requeued or cancelled for another.
    pub preemptions: u64,
    /// Jobs that were preempted and not requeued.
    pub cancelled: u64,
    /// Jobs that no queue took.
    pub refused: u64,
    /// Jobs that could never start.
    pub never_started: u64,
    /// Calls to policies that failed.
    pub faults: u64,
    /// The site's slots.
    pub slots: u64,
    /// In the order of their names.
    pub by_user: Vec<Group>,
    /// From the narrowest, by powers of 4.
    pub by_size: Vec<Group>,
    #[serde(skip)]
    pub(crate) served: Vec<Option<Served>>,
}

impl Figures {
    /// `baseline` is another simulation of the same arrivals.
    pub fn of(
        name: String,
        arrivals: &[Arrival],
        played: &Played,
        baseline: Option<&Self>,
    ) -> Self {
        let served: Vec<_> = arrivals
            .iter()
            .zip(&played.fates)
            .map(|(arrival, fate)| Served::of(arrival, *fate))
            .collect();
        let (mut users, mut sizes) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (nth, Arrival { request, .. }) in arrivals.iter().enumerate() {
            users.entry(&request.owner.name).or_default().push(nth);
            sizes
                .entry(u64::from(request.slots).next_power_of_two().ilog2().div_ceil(2))
                .or_default()
                .push(nth);
        }
        let size = |power: u32| {
            if power == 0 {
                "1".into()
            } else {
                format!("{}-{}", 4u64.pow(power - 1) + 1, 4u64.pow(power))
            }
        };
        let group = |name: String, members: &[usize]| Group::of(name, members, &served, baseline);
        let jobs = || served.iter().flatten();
        let mut waits: Vec<_> = jobs().map(|job| job.wait_s).collect();
        waits.sort_by(f64::total_cmp);
        let percentile = |percent: usize| {
            waits
                .get((waits.len() * percent).div_ceil(100).saturating_sub(1))
                .copied()
                .unwrap_or(0.0)
        };
        let length_s = jobs().map(|job| job.end_s()).fold(0.0, f64::max)
            - arrivals.first().map_or(0.0, |first| first.at.as_secs_f64());
        let work = jobs().map(|job| job.slots * job.run_s).sum::<f64>();
        let count = |fate| played.fates.iter().filter(|own| **own == fate).count() as u64;
        Self {
            all: group(name, &(0..arrivals.len()).collect::<Vec<_>>()),
            wait_p50_s: percentile(50),
            wait_p90_s: percentile(90),
            wait_p99_s: percentile(99),
            utilization: if work > 0.0 { work / (length_s * played.slots as f64) } else { 0.0 },
            work_lost_slot_s: played.lost_slot_s,
            preemptions: played.preemptions,
            cancelled: count(Fate::Cancelled),
            refused: count(Fate::Refused),
            never_started: count(Fate::Stuck),
            faults: played.faults,
            slots: played.slots,
            by_user: users.iter().map(|(user, members)| group(user.to_string(), members)).collect(),
            by_size: sizes.iter().map(|(power, members)| group(size(*power), members)).collect(),
            served,
        }
    }
}
