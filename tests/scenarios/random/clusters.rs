//! Generates the clusters of the random runs. Each has three small hosts, four queues and a tree of
//! accounts.

use proptest::{collection::vec, prelude::*, sample::select};

/// What the queues `low` and `left` do about jobs that do not fit.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Planning {
    None,
    SlotReservation,
    Backfill,
    BackfillAndSlots,
    TimeSlices,
    BackfillAndTimeSlices,
    TrialRuns,
}

impl Planning {
    pub(super) fn reserves(self) -> bool {
        ![Self::None, Self::TimeSlices].contains(&self)
    }

    fn queue_keys(self) -> &'static str {
        match self {
            Self::None => "",
            Self::SlotReservation => ", slotreservetime: 5s",
            Self::Backfill => ", backfill: 3",
            Self::BackfillAndSlots => ", backfill: 1, slotreservetime: 5s",
            Self::TimeSlices => ", oversubscribe: 2",
            Self::BackfillAndTimeSlices => ", backfill: 2, oversubscribe: 2",
            Self::TrialRuns => ", backfill: 2, trial_run: 3s, rerunonhostfail: yes",
        }
    }
}

/// A change that is made with `sacctmgr modify`.
#[derive(Debug, Clone, Copy)]
pub(super) struct Setting {
    pub(super) words: &'static str,
    /// The checkers' name for the limit, if the setting is a limit that keeps jobs pending.
    pub(super) name: Option<&'static str>,
}

const fn limit(words: &'static str, name: &'static str) -> Setting {
    Setting { words, name: Some(name) }
}

const fn other(words: &'static str) -> Setting {
    Setting { words, name: None }
}

/// The settings that a random cluster may have. Each limit is low enough for a few jobs to reach
/// it.
pub(super) const LIMITS: &[Setting] = &[
    limit("qos normal set GrpJobs=3", "QOS GrpJobs"),
    limit("qos part set GrpTRES=cpu=2", "QOS GrpTRES cpu"),
    limit("qos normal set GrpTRES=license/lic=1", "QOS GrpTRES license/lic"),
    limit("qos normal set MaxJobs=1", "QOS MaxJobs"),
    limit("qos part set MaxJobs=2", "QOS MaxJobs"),
    limit("qos normal set MaxJobsPerAccount=2", "QOS MaxJobsPerAccount"),
    limit("qos normal set MaxTRES=cpu=2", "QOS MaxTRES cpu"),
    limit("qos normal set MaxTRESPerUser=gres/gpu=1", "QOS MaxTRESPerUser gres/gpu"),
    limit("qos normal set MaxTRESPerAccount=mem=10G", "QOS MaxTRESPerAccount mem"),
    limit("qos normal set MaxWall=0:0:4", "QOS MaxWall"),
    limit("account org set GrpJobs=3", "account GrpJobs"),
    limit("account lab set GrpTRES=cpu=3", "account GrpTRES cpu"),
    limit("account org set GrpTRES=cpu=4", "account GrpTRES cpu"),
    limit("account org set GrpTRES=gres/disk=1", "account GrpTRES gres/disk"),
    limit("account org set MaxJobs=2", "account MaxJobs"),
    limit("account lab set MaxWall=0:0:4", "account MaxWall"),
    limit("user ann set MaxJobs=1", "user MaxJobs"),
    limit("user ann set GrpTRES=cpu=2", "user GrpTRES cpu"),
    limit("user ann set MaxTRES=cpu=1", "user MaxTRES cpu"),
    other("qos part set MaxSubmitJobs=3"),
    other("qos normal set MaxSubmitJobsPerAccount=7"),
    other("qos high set GrpSubmitJobs=3"),
    other("account org set GrpSubmitJobs=12"),
    other("user bob set MaxSubmitJobs=4"),
    other("qos high set Flags=OverPartQOS MaxJobs=3"),
    other("qos high set Flags=PartitionTimeLimit"),
];

#[derive(Debug, Clone)]
pub(super) struct Cluster {
    pub(super) planning: Planning,
    preempt_type: &'static str,
    preempt_mode: &'static str,
    /// Whether the users of queue `low` take turns.
    has_shares: bool,
    limits: Vec<Setting>,
}

/// Changes to a cluster's cb.yaml, each as a text and what replaces it. None lowers a host's capacity.
pub(super) const EDITS: &[(&str, &str)] = &[
    ("hosts: [{name: c1", "hosts: [{name: c0}, {name: c1"),
    ("hosts: [{name: c0}, ", "hosts: ["),
    ("maxslots: 2}", "maxslots: 3}"),
    ("count: 3", "count: 4"),
    ("runlimit: 8s", "runlimit: 6s"),
    ("usermaxslots: 3", "usermaxslots: 5"),
    ("qos: part, policies", "job_factor: 2, policies"),
    ("{name: low, priority: 1,", "{name: low, priority: 1, hosts: c1 c3,"),
    ("{name: low, priority: 1, hosts: c1 c3,", "{name: low, priority: 1,"),
    ("{name: right, priority: 5", "{name: right, priority: 7"),
    ("queues:\n", "queues:\n- {name: first, priority: 3}\n"),
    ("- {name: first, priority: 3}\n", ""),
    ("preempt_mode: requeue", "preempt_mode: suspend"),
    ("by: fairshare", "by: slots"),
    ("preempt_grace: 3", "preempt_grace: 1, charge_factor: 2"),
];

impl Cluster {
    pub(super) fn yaml(&self) -> String {
        let Self { preempt_type, preempt_mode, .. } = self;
        let planning = self.planning.queue_keys();
        let shares = if self.has_shares { ", fairshare: '[default, 1]'" } else { "" };
        let (left, right) = match *preempt_type {
            "listed" => (
                ", preemption: low aged right, ownership_hosts: c1",
                ", preemption: low left, ownership_hosts: c2 c3",
            ),
            _ => ("", ", ownership_hosts: c2 c3"),
        };
        format!(
            "cluster:
  resources: [{{name: lic, count: 3}}]
  hosts: [{{name: c1, gpus: 2}}, {{name: c2, maxslots: 2}}, {{name: c3, resources: {{disk: 2}}}}]
general: {{preempt_type: {preempt_type}, preempt_mode: {preempt_mode}, enforce_queue_limits: no, host_timeout: 4s, priority_interval: 2s, time_slice: 2s}}
usergroups: [{{name: guests, members: cat, usermaxslots: 3}}]
queues:
- {{name: low, priority: 1, exclusive: yes, preempt_grace: 3, thresholds: [ut 0.5/0.8]{shares}{planning}}}
- {{name: aged, priority: 1, usermaxslots: 3, runlimit: 8s, qos: part, policies: {{priority: {{module: contrary.wasm, params: {{by: fairshare}}}}}}}}
- {{name: left, priority: 5, exclusive: yes{left}{planning}}}
- {{name: right, priority: 5, qos: part, resspec: 'order[slots]'{right}}}"
        )
    }

    /// Returns the script line that makes the accounts and QOS, and sets the limits.
    pub(super) fn accounts(&self) -> String {
        let mut line = "admin sacctmgr add qos high Preempt=normal ; add qos part \
            ; add account org ; add account lab,ops parent=org \
            ; add user ann,bob account=lab ; add user cat account=ops"
            .to_owned();
        for limit in &self.limits {
            line += &format!(" ; modify {}", limit.words);
        }
        line
    }
}

fn any_cluster(
    plannings: &[Planning],
    limits: std::ops::Range<usize>,
) -> impl Strategy<Value = Cluster> + use<> {
    let parts = (
        select(plannings.to_vec()),
        select(&["listed", "qos", "tier"][..]),
        select(&["requeue", "suspend"][..]),
        any::<bool>(),
        vec(select(LIMITS), limits),
    );
    parts.prop_map(|(planning, preempt_type, preempt_mode, has_shares, limits)| Cluster {
        planning,
        preempt_type,
        preempt_mode,
        has_shares,
        limits,
    })
}

/// Generates clusters with few limits, so that their hosts fill up.
pub(super) fn with(plannings: &[Planning]) -> impl Strategy<Value = Cluster> + use<> {
    any_cluster(plannings, 0..2)
}

/// Generates clusters with no limits of accounts or QOS.
pub(super) fn unlimited(plannings: &[Planning]) -> impl Strategy<Value = Cluster> + use<> {
    any_cluster(plannings, 0..1)
}

/// Generates clusters with several limits, which may override each other.
pub(super) fn with_limits() -> impl Strategy<Value = Cluster> {
    any_cluster(&[Planning::None, Planning::Backfill, Planning::TimeSlices], 2..6)
}
