//! Limits: `usermaxslots`, and those of associations and QOS.

use std::{sync::Arc, time::Duration};

use capstan_model::{
    Name, Request, Size,
    accounting::{QosFlag, Scope, measure},
    format_duration,
};

use crate::{
    Engine,
    state::{Holder, Limit, LimitKey, MeterId, QueueId, ResolvedRequest, Status, unit},
};

/// A `usermaxslots`, and how much of it is taken.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SlotLimit {
    /// `queue` or `user group`.
    pub(crate) level: &'static str,
    pub(crate) name: Name,
    pub(crate) most: u32,
    pub(crate) held: u64,
}

impl SlotLimit {
    /// Whether it is a queue's, and so counts only the jobs of that.
    pub(crate) fn is_of_queue(&self) -> bool {
        self.level == OF_QUEUE
    }

    /// Whether `other` counts against it, where it is a limit on `request`.
    pub(crate) fn counts(&self, request: &Request, other: &Request) -> bool {
        other.owner == request.owner && (!self.is_of_queue() || other.queue == request.queue)
    }
}

const OF_QUEUE: &str = "queue";

impl Engine {
    /// Every limit that applies to a request: its queue's, and those of its owner's groups.
    pub(crate) fn slot_limits(&self, request: &Request) -> impl Iterator<Item = SlotLimit> {
        let limit = |level, name: &Name, most: Option<u32>, queue: Option<&str>| {
            let most = most?;
            Some(SlotLimit {
                level,
                name: name.clone(),
                most,
                held: self.ledger.limited_slots(&request.owner.name, queue),
            })
        };
        let queue = self.config.queue(&request.queue);
        let of_queue = queue.and_then(|queue| {
            limit(OF_QUEUE, &queue.name, queue.user_max_slots, Some(&queue.name))
        });
        let groups =
            self.config.user_groups.iter().filter(|(_, group)| group.contains(&request.owner));
        of_queue.into_iter().chain(
            groups.filter_map(move |(name, group)| {
                limit("user group", name, group.user_max_slots, None)
            }),
        )
    }

    /// The first limit that one more job with this request would break.
    pub(crate) fn slot_limit(&self, request: &Request) -> Option<SlotLimit> {
        self.slot_limits(request)
            .find(|limit| limit.held + u64::from(request.slots) > limit.most.into())
    }
}

/// A limit of an association, a QOS or a queue's `runlimit` that a job would break.
#[derive(Debug, Clone)]
pub(crate) struct LimitViolation {
    /// It starts with Slurm's name for the reason.
    pub(crate) text: String,
    /// The jobs that it waits on; `None` if it could not start even with no other.
    pub(crate) meter: Option<MeterId>,
}

impl Limit {
    fn reason_code(&self) -> String {
        let what = match (&*self.measure, self.scope, self.is_of_qos) {
            (measure::WALL, ..) => "WallDuration",
            (measure::JOBS, Scope::Account, _) => return "MaxJobsPerAccount".into(),
            (measure::SUBMITTED, Scope::Account, _) => return "MaxSubmitJobsPerAccount".into(),
            (measure::JOBS, ..) => "Jobs",
            (measure::SUBMITTED, Scope::Group, _) => "SubmitJobs",
            (measure::SUBMITTED, ..) => "SubmitJob",
            (measure::CPU, ..) => "Cpu",
            (measure::MEMORY, Scope::Job | Scope::User | Scope::Account, true) => "Memory",
            (measure::MEMORY, ..) => "Mem",
            (name, ..) if name.starts_with("gres/") => "GRES",
            _ => "License",
        };
        let (level, is_bare) = (
            if self.is_of_qos { "QOS" } else { "Assoc" },
            ["GRES", "License", "Memory"].contains(&what),
        );
        let limit =
            if is_bare || (what == "Mem" && self.scope == Scope::Job) { "" } else { "Limit" };
        match (self.scope, self.is_of_qos) {
            (Scope::Group, _) => format!("{level}Grp{what}{limit}"),
            (Scope::Job, _) => format!("{level}Max{what}PerJob{limit}"),
            (Scope::User, true) => format!("QOSMax{what}PerUser{limit}"),
            (Scope::User, false) => format!("AssocMax{what}Limit"),
            (Scope::Account, _) => format!("Max{what}PerAccount"),
        }
    }

    /// This, and the amounts that the next two take, are in the engine's units.
    fn allowance(&self) -> u64 {
        self.most.saturating_mul(unit(&self.measure))
    }

    fn is_broken(&self, held: u64, needed: u64) -> bool {
        needed > self.allowance().saturating_sub(held)
    }

    fn breach(&self, held: u64, needed: u64) -> Option<LimitViolation> {
        let most = self.is_broken(held, needed).then(|| self.allowance())?;
        let show = |amount: u64| match &*self.measure {
            measure::WALL => format_duration(Duration::from_millis(amount)),
            measure::MEMORY => Size(amount).to_string(),
            name => (amount as f64 / unit(name) as f64).to_string(),
        };
        let field = self.scope.field(&self.measure);
        let resource =
            if field.contains("TRES") { format!(" {}", self.measure) } else { String::new() };
        let held = if self.meter.is_some() {
            format!("{} in use, and ", show(held))
        } else {
            String::new()
        };
        let text = format!(
            "{}: {field}{resource} of {} is {}; {held}it needs {}",
            self.reason_code(),
            self.level,
            show(most),
            show(needed)
        );
        Some(LimitViolation { text, meter: self.meter.filter(|_| needed <= most) })
    }
}

/// The words for all of these, if there are any.
pub(crate) fn describe(breaches: impl Iterator<Item = LimitViolation>) -> Option<String> {
    breaches.map(|breach| breach.text).reduce(|earlier, next| format!("{earlier}; {next}"))
}

impl Engine {
    fn held_under(&self, bound: &Limit) -> u64 {
        bound.meter.map_or(0, |meter| self.meters.held(meter, bound.column))
    }

    /// How a class is to be filed if its queue, or any limit, keeps its next job from starting.
    pub(super) fn barred(&self, demand: &ResolvedRequest, queue: QueueId) -> Option<Status> {
        let behind = |holder, part, most, need| {
            Status::Limited(LimitKey { holder, part, most, queue, lane: demand.lane.clone() }, need)
        };
        let is_too_long = demand.queue_time_limit.is_some_and(|most| demand.run_limit > Some(most));
        if is_too_long || self.queues[queue].inactive.is_some() {
            return Some(behind(Holder::Nobody, 0, 0, 1));
        } else if let Some(limit) = self.slot_limit(&demand.request) {
            let (user, slots) = (demand.request.owner.name.clone(), demand.request.slots);
            return Some(behind(
                Holder::User(user),
                limit.is_of_queue().into(),
                limit.most.into(),
                slots.into(),
            ));
        }
        let mut needs = demand.quota.bounds.iter().map(|bound| (bound, demand.need_under(bound)));
        let (bound, need) =
            needs.find(|(bound, need)| bound.is_broken(self.held_under(bound), *need))?;
        let holder = bound.meter.map_or(Holder::Nobody, Holder::Meter);
        Some(behind(holder, bound.column, bound.allowance(), need))
    }

    /// Has the next class tried behind each limit that jobs have left.
    pub(super) fn admit_limited(&mut self) {
        self.waiting.admit(|LimitKey { holder, part, most, queue, .. }| {
            most.saturating_sub(match holder {
                Holder::Nobody => *most,
                Holder::User(user) => {
                    let queue = (*part == 1).then_some(&*self.queues[*queue].config.name);
                    self.ledger.limited_slots(user, queue)
                }
                Holder::Meter(meter) => self.meters.held(*meter, *part),
            })
        });
    }

    /// The limits that one more started job of this class would break.
    pub(crate) fn breaches<'a>(
        &'a self,
        demand: &'a ResolvedRequest,
    ) -> impl Iterator<Item = LimitViolation> {
        let over_queue =
            demand.queue_time_limit.zip(demand.run_limit).filter(|(most, own)| own > most);
        let over_queue = over_queue.map(|(most, own)| {
            let (queue, most, own) =
                (&demand.request.queue, format_duration(most), format_duration(own));
            let text =
                format!("PartitionTimeLimit: runlimit of queue {queue} is {most}; it needs {own}");
            LimitViolation { text, meter: None }
        });
        let of_bound =
            |bound: &Limit| bound.breach(self.held_under(bound), demand.need_under(bound));
        over_queue.into_iter().chain(demand.quota.bounds.iter().filter_map(of_bound))
    }

    /// Whether one more job of this class would be within its limits if these others had started too.
    pub(super) fn is_within_limits_beside(
        &self,
        demand: &ResolvedRequest,
        others: &[Arc<ResolvedRequest>],
    ) -> bool {
        let request = &demand.request;
        let keeps_slots = |limit: SlotLimit| {
            let slots = others
                .iter()
                .map(|other| &*other.request)
                .filter(|other| limit.counts(request, other))
                .map(|other| u64::from(other.slots));
            limit.held + slots.sum::<u64>() + u64::from(request.slots) <= limit.most.into()
        };
        let keeps = |bound: &Limit| {
            let Some(meter) = &bound.meter else { return true };
            let counted = others.iter().filter(|other| other.quota.is_counted_by(meter));
            let held = counted
                .map(|other| other.need_under(bound))
                .fold(self.held_under(bound), u64::saturating_add);
            !bound.is_broken(held, demand.need_under(bound))
        };
        self.slot_limits(request).all(keeps_slots) && demand.quota.bounds.iter().all(keeps)
    }

    /// The limits for which so many more jobs are refused. `leaving` is the class that they come from.
    pub(crate) fn refusing_breaches<'a>(
        &'a self,
        demand: &'a ResolvedRequest,
        jobs: u64,
        leaving: Option<&'a ResolvedRequest>,
    ) -> impl Iterator<Item = LimitViolation> {
        let is_new_to =
            move |meter: &&MeterId| leaving.is_none_or(|old| !old.quota.is_counted_by(meter));
        let denies = demand.quota.flags.contains(&QosFlag::DenyOnLimit);
        demand.quota.bounds.iter().filter_map(move |bound| match &*bound.measure {
            measure::SUBMITTED => {
                bound.meter.as_ref().filter(is_new_to)?;
                bound.breach(self.held_under(bound), jobs)
            }
            // A limit of no jobs at all is a pause.
            measure::JOBS => None,
            _ => denies.then(|| bound.breach(0, demand.need_under(bound)))?,
        })
    }
}
