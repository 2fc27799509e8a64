//! Works out which jobs may preempt which, and what a preemptor may take.

use std::time::Duration;

use capstan_config::PreemptType;
use capstan_engine::HostStatus;
use capstan_model::{Job, JobRef, Name, accounting::PreemptMode};

use super::{Cluster, Location, Moment, Needs, Resources, Site, Usage, UsageKind, YEAR};

impl Site {
    /// Returns how `preemptor` would preempt `victim`, and the victim's grace time. Returns `None`
    /// if the configuration does not allow this preemption.
    pub(crate) fn preempt_action(
        &self,
        preemptor: &Job,
        victim: &Job,
    ) -> Option<(PreemptMode, Duration)> {
        let general = &self.config.general;
        let own_queue = self.queue_of(preemptor)?;
        let queue = self.queue_of(victim)?;
        let mut mode = queue.preempt_mode;
        let mut grace = queue.preempt_grace;
        let is_allowed = match general.preempt_type {
            PreemptType::None => false,
            PreemptType::Listed => own_queue.preempts.contains(&queue.name),
            PreemptType::Tier => own_queue.priority > queue.priority,
            PreemptType::Qos => {
                let own_qos = self.accounting.qos.get(&preemptor.request.qos)?;
                let qos = self.accounting.qos.get(&victim.request.qos)?;
                mode = qos.preempt_mode;
                grace = qos.grace;
                own_qos.preempts.contains(&victim.request.qos)
            }
        };
        let may_requeue =
            victim.spec.requeue.unwrap_or(general.job_requeue) && !victim.spec.interactive;
        match mode.unwrap_or(general.preempt_mode) {
            _ if !is_allowed => None,
            PreemptMode::Off => None,
            PreemptMode::Requeue if !may_requeue => Some((PreemptMode::Cancel, grace)),
            mode => Some((mode, grace)),
        }
    }

    /// Whether the preemptor's queue may preempt jobs on this host.
    fn owns(&self, preemptor: &Job, host: &Name) -> bool {
        let owned = self.queue_of(preemptor).and_then(|queue| queue.owned_hosts.as_ref());
        owned.is_none_or(|hosts| hosts.contains_key(host))
    }

    /// Returns the hosts that a preemptor may use. It avoids the hosts where a queue of its own
    /// priority could preempt it in turn.
    pub(crate) fn hosts_for_preemptor(&self, preemptor: &Job) -> Vec<Name> {
        let mut hosts = self.usable_hosts(preemptor);
        let Some(own) = self.queue_of(preemptor) else { return hosts };
        for rival in &self.config.queues {
            if rival.priority == own.priority && rival.preempts.contains(&own.name) {
                let owned = rival.owned_hosts.as_ref();
                hosts.retain(|host| owned.is_some_and(|owned| !owned.contains_key(host)));
            }
        }
        hosts
    }

    pub(crate) fn is_up(&self, host: &str) -> bool {
        self.host(host).status != HostStatus::Unavailable
    }
}

impl Cluster<'_> {
    /// Whether `preemptor` may preempt `victim` now, and would gain resources by doing so.
    pub(crate) fn is_preemptable(&self, preemptor: &Job, victim: &Job) -> bool {
        let site = self.site;
        let (Some(run), Some((mode, _))) = (victim.run(), site.preempt_action(preemptor, victim))
        else {
            return false;
        };
        let is_already_preempted = run.is_terminating() || run.suspension.by_job.is_some();
        let has_no_slots_to_give = mode == PreemptMode::Suspend && run.suspension.by_slice;
        let wanted = Needs::of(site, preemptor).cluster_wide();
        let has_wanted_licence = run
            .pooled
            .keys()
            .any(|name| wanted.contains_key(&super::Resource::Named(name.clone())));
        let hosts = site.hosts_for_preemptor(preemptor);
        let is_within_reach = run.allocations.iter().any(|allocation| {
            site.owns(preemptor, &allocation.host)
                && (has_wanted_licence || hosts.contains(&allocation.host))
        });
        !is_already_preempted
            && !has_no_slots_to_give
            && is_within_reach
            && run.allocations.iter().all(|allocation| site.is_up(&allocation.host))
    }

    /// Whether a preemptor has to respect this backfill reservation. It need not if it could
    /// displace the reserved job, or if the reservation waits for a job that has no run limit.
    pub(crate) fn binds_preemptor(&self, preemptor: &Job, reservation: &Usage) -> bool {
        reservation.from < self.site.now + YEAR / 2
            && self.site.preempt_action(preemptor, self.job(reservation.job)).is_none()
    }

    /// Returns what a location has for `preemptor`, once `victims` and the terminating jobs have
    /// left.
    pub(crate) fn available_to_preemptor(
        &self,
        preemptor: &Job,
        victims: &[JobRef],
        location: &Location,
        usages: &[Usage],
    ) -> Resources {
        let now = self.site.now;
        let run = (now, Needs::of(self.site, preemptor).end(now));
        self.site.available(location, run, usages, |usage, moment| {
            usage.location == *location && self.stays_in_the_way(preemptor, victims, usage, moment)
        })
    }

    /// Whether `usage` still keeps its resources from `preemptor` at `moment`, once `victims` have
    /// been preempted.
    fn stays_in_the_way(
        &self,
        preemptor: &Job,
        victims: &[JobRef],
        usage: &Usage,
        moment: Moment,
    ) -> bool {
        let holder = self.job(usage.job);
        let mode = self.site.preempt_action(preemptor, holder).map(|(mode, _)| mode);
        let is_victim = victims.contains(&usage.job);
        let is_ended = is_victim && mode != Some(PreemptMode::Suspend);
        if usage.kind == UsageKind::Backfill {
            return moment == Moment::Reservation && self.binds_preemptor(preemptor, usage);
        }
        if moment == Moment::Reservation {
            // A suspended job will want its slots back, so only a victim that ends frees resources
            // for a later reservation.
            return !is_ended;
        }
        let is_owned = usage.location.as_ref().is_some_and(|host| self.site.owns(preemptor, host));
        let may_take_idle_slots = mode.is_some() && is_owned;
        let Some(run) = holder.run() else {
            return !(usage.kind == UsageKind::SlotReservation && may_take_idle_slots);
        };
        if run.is_terminating() {
            // A job cannot be counted on to leave while one of its hosts is down.
            return !run
                .allocations
                .iter()
                .all(|allocation| allocation.vacated || self.site.is_up(&allocation.host));
        }
        match usage.kind {
            UsageKind::Slots if run.suspension.gives_up_slots() => !may_take_idle_slots,
            UsageKind::Slots => !is_victim,
            _ => !is_ended,
        }
    }

    pub(crate) fn fits_by_preempting(&self, preemptor: &Job, victims: &[JobRef]) -> bool {
        let hosts = self.site.hosts_for_preemptor(preemptor);
        let usages = self.usages();
        Needs::of(self.site, preemptor).fits(&hosts, |location| {
            self.available_to_preemptor(preemptor, victims, location, &usages)
        })
    }
}
