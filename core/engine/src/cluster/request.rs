//! A job's request as it stands under one configuration: with its queue's defaults filled in, its
//! names looked up, and its amounts added up.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use capstan_config::{Config, Resource};
use capstan_model::{
    Name, Request, Requirement,
    accounting::QosFlag,
    requirement::{Attribute, OrderKey, Per, Reserved, Span},
};

use super::{
    Cluster, HostList, Queue, UNLIMITED_RUN,
    limits::{AccountingRules, Needs, RuleCache},
};
use crate::{
    dump::IndexDump,
    ids::{ClassId, QueueId},
};

/// The key of a user in a share tree: the user's name, and the account if there is one.
pub(crate) fn share_key(user: &Name, account: &str) -> Name {
    if account.is_empty() { user.clone() } else { format!("{user}\0{account}").into() }
}

/// The user's name in a [`share_key`].
pub(crate) fn user_of_share_key(key: &str) -> Name {
    key.split('\0').next().unwrap_or_default().into()
}

/// The GPUs that a job asks for, in the parts of [`capstan_model::Gpus`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GpuRequest {
    /// So many parts for each slot.
    Slot(u64),
    /// So many parts on each host.
    Host(u64),
    /// So many parts for the whole job.
    Job(u64),
}

/// A number of hosts that each give a job the same number of slots.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tile {
    pub(crate) slots: u32,
    pub(crate) hosts: u32,
}

impl Tile {
    pub(crate) fn is_empty(self) -> bool {
        self.slots == 0 || self.hosts == 0
    }
}

/// What every job of one class asks for.
#[derive(Clone, PartialEq)]
pub(crate) struct ResolvedRequest {
    pub(crate) class: ClassId,
    /// The request as the job's record has it.
    pub(crate) asked: Arc<Request>,
    /// The job's queue, or `None` if that has been removed.
    pub(crate) queue: Option<QueueId>,
    /// What the request names that the configuration lacks. Such a job is never eligible.
    pub(crate) problem: Option<String>,
    /// The job's requirement over its queue's.
    pub(crate) requirement: Requirement,
    /// The keys by which the job wants its hosts ordered.
    pub(crate) order: Vec<OrderKey>,
    /// The hosts on which the job may run.
    pub(crate) hosts: HostList,
    /// The job's own run limit, or else the default of its queue or QOS.
    pub(crate) run_limit: Option<Duration>,
    /// The queue's maximum run limit, unless the job's QOS lifts that.
    pub(crate) queue_max_run_limit: Option<Duration>,
    /// The queue's `job_factor`, which priority policies can read.
    pub(crate) job_factor: u32,
    pub(crate) accounting: Arc<AccountingRules>,
    pub(super) needs: Needs,
    /// The owner's key in the queue's share tree.
    pub(crate) share_key: Name,
    /// The owner's name in a queue whose users take turns, and otherwise empty.
    pub(crate) sub_queue: Name,
    /// The memory of the whole job, in bytes. Each host gives a share that follows its slots.
    pub(crate) memory: u64,
    /// The per-host site resources of the whole job, shared among its hosts like memory.
    pub(crate) host_resources: BTreeMap<Name, u64>,
    /// The cluster-wide resources of the job.
    pub(crate) pooled: BTreeMap<Name, u64>,
    pub(crate) gpus: GpuRequest,
    /// The resources of which every host gives the same amount, whatever its slots. Their totals
    /// above are for the fewest hosts that the job can have.
    same_on_each_host: Vec<Reserved>,
    /// The position of the owner's usage entry. It is set when a job first joins the class, so that
    /// a refused request leaves no entry behind.
    pub(super) usage_entry: OnceLock<usize>,
}

impl ResolvedRequest {
    pub(super) fn new(
        class: ClassId,
        asked: Arc<Request>,
        cluster: &Cluster,
        rules: &mut RuleCache,
    ) -> Self {
        let config = &*cluster.config;
        let queue_id = cluster.queue_id(&asked.queue);
        let queue = queue_id.map(|id| cluster.queue(id));
        let defaults = queue.map(|queue| queue.config.requirement.clone()).unwrap_or_default();
        let requirement = asked.requirement.over(&defaults);
        let (hosts, problem) = match allowed_hosts(cluster, queue, &asked) {
            Ok(hosts) => (hosts, requirement_problem(config, &requirement, asked.slots)),
            Err(problem) => (HostList::default(), Some(problem)),
        };

        let accounting = rules.of(cluster, &asked);

        let queue_run_limit = queue.and_then(|queue| queue.config.run_limit);
        let is_exempt = accounting.flags.contains(&QosFlag::PartitionTimeLimit);
        let queue_max_run_limit =
            if is_exempt { None } else { queue_run_limit.map(|limit| limit.max) };
        let run_limit = match asked.run_limit {
            // Where a job over the maximum is refused, this job is from before the maximum was lowered.
            Some(own) if config.general.refuses_over_queue_limits => {
                Some(own.min(queue_max_run_limit.unwrap_or(own)))
            }
            Some(own) => Some(own),
            None => {
                let queue_default = queue_run_limit.map(|limit| limit.default);
                [queue_default, accounting.max_wall()].into_iter().flatten().min()
            }
        };

        // A queue's own `fairshare:` list knows users, and not their accounts.
        let user = &asked.owner.name;
        let (share_key, sub_queue) = if queue.is_some_and(Queue::has_shares) {
            (user.clone(), user.clone())
        } else {
            (share_key(user, &asked.account), Name::default())
        };
        let mut request = Self {
            class,
            queue: queue_id,
            problem,
            order: requirement.order_or_default(),
            requirement,
            hosts,
            run_limit,
            queue_max_run_limit,
            job_factor: queue.map_or(0, |queue| queue.config.job_factor),
            accounting,
            needs: Needs::default(),
            share_key,
            sub_queue,
            memory: 0,
            host_resources: BTreeMap::new(),
            pooled: BTreeMap::new(),
            gpus: GpuRequest::Slot(0),
            same_on_each_host: Vec::new(),
            usage_entry: OnceLock::new(),
            asked,
        };
        request.add_up_rusage(config);
        request.needs = rules.needs_of(&request);
        request
    }

    /// Works out the whole job's amounts. `rusage[]` may give each amount per slot, per host or per job.
    fn add_up_rusage(&mut self, config: &Config) {
        let slots = self.slots();
        let hosts = self.fewest_hosts();
        for (what, amount) in &self.requirement.rusage {
            if amount.value == 0 {
                continue;
            }
            let total = |default: Per| {
                let times = match amount.per.unwrap_or(default) {
                    Per::Slot => slots,
                    Per::Host => hosts,
                    Per::Job => 1,
                };
                amount.value.saturating_mul(times.into())
            };
            if amount.per == Some(Per::Host) {
                self.same_on_each_host.push(what.clone());
            }
            match what {
                Reserved::Memory if config.general.memory_per_slot => {
                    self.memory = total(Per::Slot)
                }
                Reserved::Memory => self.memory = total(Per::Job),
                Reserved::Gpus => {
                    self.gpus = match amount.per {
                        None | Some(Per::Slot) => GpuRequest::Slot(amount.value),
                        Some(Per::Host) => GpuRequest::Host(amount.value),
                        Some(Per::Job) => GpuRequest::Job(amount.value),
                    }
                }
                Reserved::Site(name) => {
                    if let Some(Resource::Pool(_)) = config.cluster.resources.get(name) {
                        self.pooled.insert(name.clone(), total(Per::Job));
                    } else {
                        self.host_resources.insert(name.clone(), total(Per::Job));
                    }
                }
            }
        }
    }

    /// A copy of this request that may run on these hosts instead.
    pub(crate) fn with_hosts(&self, hosts: HostList) -> Self {
        Self { hosts, ..self.clone() }
    }

    /// Whether the configuration has all that the request names.
    pub(crate) fn is_schedulable(&self) -> bool {
        self.problem.is_none()
    }

    pub(crate) fn differs_only_in_hosts_from(&self, other: &Self) -> bool {
        self.needs_the_same_as(other)
            && (self.queue, &self.problem, &self.sub_queue)
                == (other.queue, &other.problem, &other.sub_queue)
            && self.queue_max_run_limit == other.queue_max_run_limit
            && self.accounting == other.accounting
    }

    /// Whether a job takes the same resources, for as long, under another version of this request.
    pub(crate) fn needs_the_same_as(&self, other: &Self) -> bool {
        self.run_limit == other.run_limit && self.needs_the_same_resources_as(other)
    }

    pub(crate) fn needs_the_same_resources_as(&self, other: &Self) -> bool {
        self.requirement == other.requirement
            && self.memory == other.memory
            && self.host_resources == other.host_resources
            && self.pooled == other.pooled
    }

    pub(crate) fn slots(&self) -> u32 {
        self.asked.slots
    }

    /// How long a job with this request is assumed to run.
    pub(crate) fn longest_run(&self) -> Duration {
        self.run_limit.unwrap_or(UNLIMITED_RUN)
    }

    pub(crate) fn is_exclusive(&self) -> bool {
        self.asked.exclusive
    }

    /// The GPU parts of the whole job, on the fewest hosts that it can have.
    pub(crate) fn total_gpus(&self) -> u64 {
        match self.gpus {
            GpuRequest::Slot(parts) => parts.saturating_mul(self.slots().into()),
            GpuRequest::Host(parts) => parts.saturating_mul(self.fewest_hosts().into()),
            GpuRequest::Job(parts) => parts,
        }
    }

    pub(crate) fn span(&self) -> Span {
        self.requirement.span.unwrap_or(Span::Free)
    }

    /// How many slots must stay together on one host, from `span[block=N]`.
    pub(crate) fn block(&self) -> u32 {
        self.requirement.block.unwrap_or(1).min(self.slots()).max(1)
    }

    /// The layout that `span[]` demands, or `None` if the slots may lie on hosts in any way.
    ///
    /// Slots that do not divide evenly need two sizes of allocation, so there are two tiles: the
    /// larger size, and then the smaller, which may be empty.
    pub(crate) fn tiles(&self) -> Option<[Tile; 2]> {
        let slots = self.slots();
        let tile = |slots, hosts| Tile { slots, hosts };
        match self.span() {
            Span::Free => None,
            Span::Hosts(hosts) => {
                let block = if slots.is_multiple_of(self.block()) { self.block() } else { 1 };
                let blocks = slots / block;
                if blocks.is_multiple_of(hosts) {
                    return Some([tile(slots / hosts, hosts), Tile::default()]);
                }
                let smaller = blocks / hosts * block;
                let larger_hosts = blocks % hosts;
                Some([tile(smaller + block, larger_hosts), tile(smaller, hosts - larger_hosts)])
            }
            Span::PerHost(each) if each >= slots => Some([tile(slots, 1), Tile::default()]),
            Span::PerHost(each) => {
                let remainder = slots % each;
                Some([tile(each, slots / each), tile(remainder, remainder.min(1))])
            }
        }
    }

    pub(crate) fn fewest_hosts(&self) -> u32 {
        self.tiles().map_or(1, |[larger, smaller]| larger.hosts + smaller.hosts)
    }

    /// The fewest slots that the job can have on one host.
    pub(crate) fn smallest_allocation(&self) -> u32 {
        let tiles = self.tiles().into_iter().flatten().filter(|tile| !tile.is_empty());
        if let Some(slots) = tiles.map(|tile| tile.slots).min() {
            return slots;
        }
        let last_block = self.slots() % self.block();
        if last_block > 0 { last_block } else { self.block() }
    }

    /// The part of a job's `total` that goes with `slots` of its slots, rounded up.
    pub(crate) fn share(&self, total: u64, slots: u32) -> u64 {
        if slots == self.slots() {
            return total;
        }
        (u128::from(total) * u128::from(slots)).div_ceil(self.slots().into()) as u64
    }

    /// The memory that a host gives with `slots` of the job's slots.
    pub(crate) fn memory_for(&self, slots: u32) -> u64 {
        if self.same_on_each_host.contains(&Reserved::Memory) {
            return self.memory / u64::from(self.fewest_hosts());
        }
        self.share(self.memory, slots)
    }

    /// The amount of each site resource that a host gives with `slots` of the job's slots.
    pub(crate) fn host_resources_for(&self, slots: u32) -> impl Iterator<Item = (&Name, u64)> {
        self.host_resources.iter().map(move |(name, total)| {
            let is_this = |what: &Reserved| matches!(what, Reserved::Site(own) if own == name);
            if self.same_on_each_host.iter().any(is_this) {
                (name, total / u64::from(self.fewest_hosts()))
            } else {
                (name, self.share(*total, slots))
            }
        })
    }

    /// Whether `select[]` reads something, such as load, that can change with no job ending.
    pub(crate) fn selects_by_state(&self, config: &Config) -> bool {
        let is_tag = |attribute: &Attribute| match attribute {
            Attribute::Site(name) => config.cluster.resources.get(name) == Some(&Resource::Tag),
            _ => false,
        };
        let mut attributes = self.requirement.select.iter().flat_map(|select| select.attributes());
        attributes.any(|attribute| attribute.varies() && !is_tag(attribute))
    }

    pub(super) fn dump(&self, job: &str, cluster: &Cluster, dump: &mut IndexDump) {
        let queue = cluster.queue_of(self).map(|queue| &queue.config.name);
        dump.add(format!("{job}: queue"), queue);
        dump.add(format!("{job}: problem"), &self.problem);
        dump.add(format!("{job}: requirement"), self.requirement.to_string());
        dump.add(format!("{job}: run limit"), (self.run_limit, self.queue_max_run_limit));
        dump.add(format!("{job}: QOS"), &self.accounting.qos);
        dump.add(format!("{job}: cluster-wide resources"), &self.pooled);
        let hosts =
            self.hosts.ids().map(|id| (cluster.hosts[id].name(), self.hosts.preference(id)));
        dump.add(format!("{job}: hosts"), hosts.collect::<BTreeMap<_, _>>());
        dump.add(
            format!("{job}: factors"),
            (self.job_factor, self.accounting.association_priority),
        );
        dump.add(format!("{job}: share key, sub-queue"), (&self.share_key, &self.sub_queue));
        for limit in &self.accounting.limits {
            let setting = (&limit.level, limit.scope, &limit.measure, limit.max);
            dump.add(format!("{job}: limits"), (setting, limit.need_of(self)));
        }
    }
}

/// The queue's hosts that a request allows, or what the request names that does not exist.
fn allowed_hosts(
    cluster: &Cluster,
    queue: Option<&Queue>,
    asked: &Request,
) -> Result<HostList, String> {
    let Some(queue) = queue else {
        return Err(format!("queue `{}` is not in the configuration", asked.queue));
    };
    let mut hosts = queue.hosts.clone();
    if !asked.hosts.is_empty() {
        let words: Vec<_> = asked.hosts.iter().map(|word| &**word).collect();
        let named = cluster.config.host_set(&words)?;
        hosts = cluster.hosts.list(Some(&named)).within(&queue.hosts);
    }
    let avoided = asked.avoided_hosts.iter().filter_map(|name| cluster.hosts.id(name));
    Ok(hosts.without(&avoided.collect::<Vec<_>>()))
}

fn requirement_problem(config: &Config, requirement: &Requirement, slots: u32) -> Option<String> {
    if let Err(problem) = config.cluster.check_names(requirement) {
        return Some(problem);
    }
    if let Some(Span::Hosts(hosts)) = requirement.span
        && hosts > slots.div_ceil(requirement.block.unwrap_or(1))
    {
        return Some(format!("it has too few slots for span[hosts={hosts}]"));
    }
    None
}
