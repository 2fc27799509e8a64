//! Tries new policies on the real jobs and hosts before a reconfig puts them in force, so that a
//! policy that faults is noticed while the reconfig can still be refused.

use capstan_model::Timestamp;

use super::{
    availability::Availability,
    backfill::{BackfillSchedule, Precedence},
    fair_share, host_order,
    pending::PendingJobs,
    preempt::Preemption,
};
use crate::{cluster::Cluster, ids::QueueId, policy::Policies};

/// Asks the fair-share, host-order and preemption policies of each of these queues about its first class.
/// The priority policy is tried by scoring the jobs.
pub(super) fn dry_run_policies(
    cluster: &Cluster,
    policies: &mut Policies,
    pending: &PendingJobs,
    preemption: &Preemption,
    queues: &[QueueId],
    now: Timestamp,
) {
    for &queue in queues {
        let Some((request, _)) = pending.class_queues(queue).next() else { continue };
        let Some(candidate) = pending.candidate(request.class) else { continue };
        fair_share::factors(cluster, policies, queue, now);
        let hosts = request.hosts.ids().filter(|id| cluster.hosts()[*id].takes_jobs());
        let hosts: Vec<_> = hosts.collect();
        host_order::rank_hosts(cluster, policies, &candidate, &hosts, now);
        let schedule = &BackfillSchedule::default();
        let availability =
            Availability { cluster, schedule, precedence: Precedence::EVERYTHING, now };
        preemption.dry_run(availability, policies, &candidate);
    }
}
