//! This module describes a job in Slurm's terms: its id, state, reason and resources.

use capstan_api::v1::JobInfo;
use capstan_model::{
    Gpus, Placeholders, Requirement, names,
    requirement::{Per, Reserved, Span},
};

use crate::{
    dependency,
    terms::{STATES, megabytes, or_null, selector},
};

/// One row of a listing: a job, or a folded range of an array's elements.
pub(crate) struct Job {
    pub(super) info: JobInfo,
    pub(super) requirement: Requirement,
}

impl From<JobInfo> for Job {
    fn from(info: JobInfo) -> Self {
        let written = info.effective_requirement.as_ref().unwrap_or(&info.requirement);
        Self { requirement: written.parse().unwrap_or_default(), info }
    }
}

impl Job {
    pub(super) fn is_pending(&self) -> bool {
        self.state() == "PENDING"
    }

    /// Returns the row's array indices. While the array has not started, its limit follows them.
    pub(super) fn indices(&self) -> Option<String> {
        let info = &self.info;
        let first = info.index?;
        let list = format!("{first},{}", info.more_indices);
        let all: capstan_model::Indices = list.trim_end_matches(',').parse().ok()?;
        let shows_limit = self.is_pending()
            && info.attempts == 0
            && (all.len() > 1 || info.array() == first.to_string());
        match info.array_limit {
            Some(limit) if shows_limit => Some(format!("{all}%{limit}")),
            _ => Some(all.to_string()),
        }
    }

    pub(super) fn id(&self) -> String {
        match self.indices() {
            None => self.info.id.to_string(),
            Some(one) if one.parse::<u32>().is_ok() => format!("{}_{one}", self.info.id),
            Some(several) => format!("{}_[{several}]", self.info.id),
        }
    }

    /// Returns the job's own number. A folded range of elements has its array's number.
    pub(super) fn number(&self) -> u64 {
        if self.info.more_indices.is_empty() { self.info.number } else { self.info.id }
    }

    /// Returns the selector for exactly the jobs of this row.
    pub(super) fn selector(&self) -> String {
        selector(&self.id()).unwrap_or_default()
    }

    pub(super) fn state(&self) -> &'static str {
        match (&*self.info.state, self.info.cause()) {
            ("PEND" | "PSUSP", _) => "PENDING",
            (_, "ending" | "requeueing") => "COMPLETING",
            ("USUSP" | "SSUSP", _) => "SUSPENDED",
            ("RUN" | "UNKWN", _) => "RUNNING",
            (_, "killed" | "dependency-lost") => "CANCELLED",
            ("DONE", _) => "COMPLETED",
            (_, "run-limit") => "TIMEOUT",
            (_, "memory-limit" | "out-of-memory") => "OUT_OF_MEMORY",
            (_, "preempted" | "trial") => "PREEMPTED",
            (_, "requeued") => "REQUEUED",
            (_, "lost") => "NODE_FAIL",
            _ => "FAILED",
        }
    }

    pub(super) fn state_code(&self) -> &'static str {
        STATES.iter().find(|(name, _)| *name == self.state()).map_or("", |(_, code)| code)
    }

    pub(super) fn reason(&self) -> &str {
        match self.info.cause() {
            "held" if self.info.held_by.is_some() => "JobHeldAdmin",
            "held" if self.info.held_for_failed_starts => "JobLaunchFailure",
            "held" => "JobHeldUser",
            "begin" => "BeginTime",
            "dependency" => "Dependency",
            "dependency-lost" => "DependencyNeverSatisfied",
            "array-limit" => "JobArrayTaskLimit",
            "queue-inactive" => "PartitionDown",
            "slot-limit" => "QOSMaxCpuPerUserLimit",
            "limit" => self.info.reason().split(':').next().unwrap_or_default(),
            "licences" => "Licenses",
            "impossible" => "PartitionConfig",
            "room" => "Resources",
            "turn" => "Priority",
            "run-limit" => "TimeLimit",
            "not-started" => "JobLaunchFailure",
            "lost" => "NodeDown",
            // The state tells these causes apart. PSI/J stops polling if the reason is Slurm's
            // OutOfMemory or None.
            "finished" | "memory-limit" | "out-of-memory" | "preempted"
                if self.info.state == "EXIT" =>
            {
                "NonZeroExitCode"
            }
            _ => "None",
        }
    }

    pub(super) fn exit_code(&self) -> String {
        self.info
            .signal
            .map_or(format!("{}:0", self.info.exit_code()), |signal| format!("0:{signal}"))
    }

    pub(super) fn node_list(&self) -> String {
        names::fold_ranges(&self.info.hosts)
    }

    /// Returns the number of nodes that the job has, or the fewest that it could have.
    pub(super) fn nodes(&self) -> u64 {
        match (self.info.hosts.len(), self.requirement.span) {
            (0, Some(Span::Hosts(hosts))) => hosts.into(),
            (0, Some(Span::PerHost(tile))) => self.info.slots.div_ceil(tile).into(),
            (hosts, _) => hosts.max(1) as u64,
        }
    }

    /// Returns the job's number of nodes, or while it waits the range that it may take.
    pub(super) fn node_range(&self) -> String {
        match self.info.size_range.and_then(|range| range.max_hosts) {
            Some(most) if self.info.hosts.is_empty() => format!("{}-{most}", self.nodes()),
            _ => self.nodes().to_string(),
        }
    }

    /// Returns the CPUs and the nodes that the job asked for, or the fewest of each in its range.
    pub(super) fn requested(&self) -> (u32, u64) {
        let range = self.info.size_range;
        let nodes = range.and_then(|range| range.min_hosts).map_or(self.nodes(), u64::from);
        (range.map_or(self.info.slots, |range| range.min_slots), nodes)
    }

    pub(super) fn cpus(&self) -> u32 {
        self.info
            .allocation
            .iter()
            .map(|host_allocation| host_allocation.usable_slots)
            .sum::<u32>()
            .max(self.info.slots)
    }

    pub(super) fn cpus_per_task(&self) -> u32 {
        self.info.tasks.and_then(|tasks| tasks.slots_each).unwrap_or(1)
    }

    pub(super) fn tasks(&self) -> u32 {
        self.info.slots.div_ceil(self.cpus_per_task())
    }

    /// Returns the whole amount of a resource that the job asks for, in that resource's unit.
    fn total(&self, what: &Reserved) -> u64 {
        let usual = if *what == Reserved::Gpus { Per::Slot } else { Per::Job };
        let Some(amount) = self.requirement.rusage.get(what) else { return 0 };
        let times = match amount.per.unwrap_or(usual) {
            Per::Slot => self.info.slots.into(),
            Per::Host => self.nodes(),
            Per::Job => 1,
        };
        amount.value.saturating_mul(times)
    }

    pub(super) fn memory(&self) -> u64 {
        let reserved = self
            .info
            .allocation
            .iter()
            .map(|host_allocation| host_allocation.memory_bytes)
            .reduce(u64::saturating_add);
        reserved.unwrap_or(self.total(&Reserved::Memory))
    }

    /// Returns the job's memory for each CPU or for each node, and which of the two it is for.
    pub(super) fn least_memory(&self) -> (String, &'static str) {
        match self.requirement.rusage.get(&Reserved::Memory) {
            Some(amount) if amount.per == Some(Per::Slot) => (megabytes(amount.value), "CPU"),
            _ => (megabytes(self.total(&Reserved::Memory) / self.nodes()), "Node"),
        }
    }

    pub(super) fn gpus_per_node(&self) -> String {
        let parts = self.total(&Reserved::Gpus).div_ceil(self.nodes());
        if parts == 0 { "N/A".into() } else { format!("gres:gpu:{}", Gpus(parts)) }
    }

    pub(super) fn tres(&self) -> Vec<String> {
        let memory = self.memory();
        let gpus = self.total(&Reserved::Gpus);
        let all = [
            Some(format!("cpu={}", self.cpus())),
            (memory > 0).then(|| format!("mem={}", megabytes(memory))),
            Some(format!("node={}", self.nodes())),
            Some(format!("billing={}", self.cpus())),
            (gpus > 0).then(|| format!("gres/gpu={}", Gpus(gpus))),
        ];
        all.into_iter().flatten().collect()
    }

    pub(super) fn features(&self) -> String {
        let each = self
            .requirement
            .select
            .iter()
            .map(|select| select.to_string().replace("&&", "&").replace("||", "|"));
        or_null(each.collect::<Vec<_>>().join("&"))
    }

    pub(super) fn licences(&self) -> String {
        let counted = self.requirement.rusage.iter().filter(|(what, amount)| {
            matches!(what, Reserved::Site(_)) && amount.per != Some(Per::Host)
        });
        let each: Vec<_> =
            counted.map(|(name, amount)| format!("{name}:{}", amount.value)).collect();
        or_null(each.join(","))
    }

    /// Returns the nodes that the job asked for, or those that it excluded.
    pub(super) fn listed_nodes(&self, are_excluded: bool) -> Vec<&str> {
        let named = self
            .info
            .requested_hosts
            .iter()
            .filter(|word| *word != "all" && word.starts_with('~') == are_excluded);
        named.map(|word| word.trim_start_matches('~')).collect()
    }

    pub(super) fn named_nodes(&self, are_excluded: bool) -> String {
        names::fold_ranges(&self.listed_nodes(are_excluded))
    }

    pub(super) fn dependency(&self) -> String {
        let is_shown = self.info.cause().starts_with("dependency") || self.info.state == "PSUSP";
        let Some(native) = &self.info.dependency else { return or_null("") };
        if !is_shown {
            return or_null("");
        }
        let verdict =
            if self.info.cause() == "dependency-lost" { "(failed)" } else { "(unfulfilled)" };
        dependency::to_slurm(native, verdict)
    }

    pub(super) fn label(&self, key: &str) -> String {
        self.info.labels.get(key).cloned().unwrap_or_default()
    }

    pub(super) fn command(&self) -> String {
        or_null(if self.info.dialect == "slurm" {
            self.label("command")
        } else {
            self.info.command().into()
        })
    }

    pub(super) fn path(&self, pattern: Option<&Vec<u8>>) -> String {
        pattern
            .map(|pattern| {
                String::from_utf8_lossy(&Placeholders::from(&self.info).fill(pattern)).into()
            })
            .unwrap_or_default()
    }

    pub(super) fn stdout(&self) -> String {
        self.path(self.info.output_pattern.as_ref())
    }

    pub(super) fn stderr(&self) -> String {
        self.path(self.info.error_pattern.as_ref().or(self.info.output_pattern.as_ref()))
    }

    pub(super) fn qos(&self) -> String {
        self.info.qos.clone().unwrap_or("normal".into())
    }

    pub(super) fn group(&self) -> String {
        let group = nix::unistd::Group::from_gid(self.info.gid.into()).ok().flatten();
        group.map_or(self.info.gid.to_string(), |group| group.name)
    }

    /// Returns the job's score, clamped to Slurm's range of priorities. Only a held job has
    /// priority 0.
    pub(super) fn priority(&self) -> u32 {
        if self.info.state == "PSUSP" { 0 } else { (self.info.score() as u32).max(1) }
    }

    pub(super) fn restarts(&self) -> u32 {
        self.info.attempts.saturating_sub(self.info.start_time.is_some().into())
    }

    /// Returns when the job started, or is expected to start.
    pub(super) fn start_time(&self) -> Option<f64> {
        let begin = if self.info.cause() == "begin" { self.info.begin_time } else { None };
        self.info.start_time.or(self.info.expected_start_time).or(begin)
    }

    /// Returns when the job ended, or will reach its run limit.
    pub(super) fn end_time(&self) -> Option<f64> {
        self.info.end_time.or_else(|| {
            Some(self.start_time()? + self.info.run_limit_s? + self.info.suspended_time_s())
        })
    }
}
