//! A request as it stands under one configuration.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use capstan_config::{Config, Resource};
use capstan_model::{
    Name, Request, Requirement,
    accounting::{Accounting, QosFlag},
    requirement::{Attribute, OrderKey, Per, Reserved, Span},
};

use super::{HostList, Hosts, LimitCounters, Queue, QueueId, Quota, RequestSummary};

/// The number of a class of equal requests. It is not used again while the engine lives.
pub(crate) type ClassId = u64;

/// The key of a user in an account, or in none, in a share tree.
pub(crate) fn member(user: &Name, account: &str) -> Name {
    if account.is_empty() { user.clone() } else { format!("{user}\0{account}").into() }
}

/// The user of a [`member`].
pub(crate) fn user_of(member: &str) -> Name {
    member.split('\0').next().unwrap_or_default().into()
}

/// GPUs for each slot, each host or the job, as they were asked for, in the parts of [`capstan_model::Gpus`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum GpuDemand {
    Slot(u64),
    Host(u64),
    Job(u64),
}

/// A request with its queue's defaults filled in and its names looked up.
#[derive(Clone)]
pub(crate) struct ResolvedRequest {
    pub(crate) class: ClassId,
    pub(crate) request: Arc<Request>,
    /// `None` if the queue has been removed.
    pub(crate) queue: Option<QueueId>,
    /// What it names that the configuration does not have. It cannot start until that is mended.
    pub(crate) problem: Option<String>,
    pub(crate) requirement: Requirement,
    pub(crate) order: Vec<OrderKey>,
    pub(crate) hosts: HostList,
    pub(crate) run_limit: Option<Duration>,
    /// Its queue's maximum, unless its QOS lifts that.
    pub(crate) queue_time_limit: Option<Duration>,
    pub(crate) job_factor: u32,
    pub(crate) quota: Quota,
    /// Its owner's key in its queue's share tree.
    pub(crate) member: Name,
    /// Its owner, in a queue whose users take turns; otherwise empty.
    pub(crate) lane: Name,
    pub(crate) want: RequestSummary,
    /// Its account in the ledger, which has none for a class that is only refused.
    pub(crate) ledger_number: OnceLock<usize>,
    /// This and the next two are for the whole job. Each host gives its slots' part.
    pub(crate) memory: u64,
    pub(crate) per_host: BTreeMap<Name, u64>,
    pub(crate) pooled: BTreeMap<Name, u64>,
    pub(crate) gpus: GpuDemand,
    /// Those of which each host gives the same instead. They are counted for its fewest hosts.
    pub(crate) even: Vec<Reserved>,
}

impl ResolvedRequest {
    pub(crate) fn new(
        class: ClassId,
        request: Arc<Request>,
        config: &Config,
        accounting: Option<&Accounting>,
        queues: &[Queue],
        hosts: &Hosts,
        meters: &mut LimitCounters,
    ) -> Self {
        let id = queues.iter().position(|queue| queue.config.name == request.queue);
        let queue = id.map(|id| &queues[id]);
        let defaults = queue.map(|queue| queue.config.requirement.clone()).unwrap_or_default();
        let requirement = request.requirement.over(&defaults);
        let allowed = match queue {
            None => Err(format!("queue `{}` is not in the configuration", request.queue)),
            Some(queue) if request.hosts.is_empty() => Ok(queue.hosts.clone()),
            Some(queue) => {
                let words: Vec<_> = request.hosts.iter().map(|word| &**word).collect();
                config.host_set(&words).map(|own| hosts.list(Some(&own)).within(&queue.hosts))
            }
        };
        let avoided: Vec<_> =
            request.avoided_hosts.iter().filter_map(|host| hosts.id(host)).collect();
        let queue_limit = queue.and_then(|queue| queue.config.run_limit);
        let of_accounts = |all| {
            Quota::new(
                all,
                &request,
                queue.and_then(|queue| queue.config.qos.as_ref()),
                config.general.enforces.limits,
                meters,
            )
        };
        let quota = accounting.map(of_accounts).unwrap_or_default();
        let queue_time_limit = queue_limit
            .map(|limit| limit.max)
            .filter(|_| !quota.flags.contains(&QosFlag::PartitionTimeLimit));
        let is_listed = queue.is_some_and(Queue::has_shares);
        let mut demand = Self {
            class,
            queue: id,
            problem: allowed.clone().err().or(config.cluster.check_names(&requirement).err()).or(
                match requirement.span {
                    Some(Span::Hosts(hosts))
                        if hosts > request.slots.div_ceil(requirement.block.unwrap_or(1)) =>
                    {
                        Some(format!("it has too few slots for span[hosts={hosts}]"))
                    }
                    _ => None,
                },
            ),
            order: requirement.order_or_default(),
            hosts: allowed.unwrap_or_default().without(&avoided),
            run_limit: match request.run_limit {
                // Where such jobs are refused, this one is from before the maximum was lowered.
                Some(own) if config.general.refuses_over_queue_limits => {
                    Some(own.min(queue_time_limit.unwrap_or(own)))
                }
                Some(own) => Some(own),
                None => {
                    queue_limit.map(|limit| limit.default).into_iter().chain(quota.max_wall()).min()
                }
            },
            queue_time_limit,
            job_factor: queue.map_or(0, |queue| queue.config.job_factor),
            quota,
            member: member(&request.owner.name, if is_listed { "" } else { &request.account }),
            lane: if is_listed { request.owner.name.clone() } else { Name::default() },
            want: RequestSummary::default(),
            ledger_number: OnceLock::new(),
            memory: 0,
            per_host: BTreeMap::new(),
            pooled: BTreeMap::new(),
            gpus: GpuDemand::Slot(0),
            even: Vec::new(),
            requirement,
            request,
        };
        demand.add_up_rusage(config);
        demand.quota.takes = demand.takes(meters);
        if demand.problem.is_none() && demand.request.slots > 0 {
            let (Request { slots, exclusive, .. }, width) =
                (&*demand.request, demand.least_slots());
            let seat = (width, demand.seat_memory(width));
            demand.want = RequestSummary::new(*slots, seat, demand.total_gpus() > 0, *exclusive);
        }
        demand
    }

    fn add_up_rusage(&mut self, config: &Config) {
        for (what, amount) in self.requirement.rusage.iter().filter(|(_, amount)| amount.value > 0)
        {
            let (slots, hosts) = (self.request.slots, self.fewest_hosts());
            let total = |usual: Per| {
                amount
                    .value
                    .saturating_mul([slots, hosts, 1][amount.per.unwrap_or(usual) as usize].into())
            };
            self.even.extend((amount.per == Some(Per::Host)).then(|| what.clone()));
            match what {
                Reserved::Memory if config.general.memory_per_slot => {
                    self.memory = total(Per::Slot)
                }
                Reserved::Memory => self.memory = total(Per::Job),
                Reserved::Gpus => {
                    self.gpus = match amount.per {
                        None | Some(Per::Slot) => GpuDemand::Slot(amount.value),
                        Some(Per::Host) => GpuDemand::Host(amount.value),
                        Some(Per::Job) => GpuDemand::Job(amount.value),
                    }
                }
                Reserved::Site(name) => {
                    let is_pooled =
                        matches!(config.cluster.resources.get(name), Some(Resource::Pool(_)));
                    let amounts = if is_pooled { &mut self.pooled } else { &mut self.per_host };
                    amounts.insert(name.clone(), total(Per::Job));
                }
            }
        }
    }

    pub(crate) fn total_gpus(&self) -> u64 {
        match self.gpus {
            GpuDemand::Slot(parts) => parts.saturating_mul(self.request.slots.into()),
            GpuDemand::Host(parts) => parts.saturating_mul(self.fewest_hosts().into()),
            GpuDemand::Job(parts) => parts,
        }
    }

    pub(crate) fn span(&self) -> Span {
        self.requirement.span.unwrap_or(Span::Free)
    }

    /// The slots that must stay together.
    pub(crate) fn block(&self) -> u32 {
        self.requirement.block.unwrap_or(1).min(self.request.slots).max(1)
    }

    /// The slots on each host and the number of such hosts: for the larger seats, and for the smaller.
    /// `None` if they may lie in any way.
    pub(crate) fn tiles(&self) -> Option<[(u32, u32); 2]> {
        let slots = self.request.slots;
        let block = Some(self.block()).filter(|block| slots.is_multiple_of(*block)).unwrap_or(1);
        let blocks = slots / block;
        Some(match self.span() {
            Span::Free => return None,
            Span::Hosts(hosts) if blocks.is_multiple_of(hosts) => [(slots / hosts, hosts), (0, 0)],
            Span::Hosts(hosts) => {
                let (smaller, larger_ones) = (blocks / hosts * block, blocks % hosts);
                [(smaller + block, larger_ones), (smaller, hosts - larger_ones)]
            }
            Span::PerHost(tile) if tile >= slots => [(slots, 1), (0, 0)],
            Span::PerHost(tile) => [(tile, slots / tile), (slots % tile, (slots % tile).min(1))],
        })
    }

    /// The fewest slots that it can have on one host.
    pub(crate) fn least_slots(&self) -> u32 {
        let odd = Some(self.request.slots % self.block()).filter(|odd| *odd > 0);
        let tiles =
            self.tiles().into_iter().flatten().filter(|(slots, hosts)| *slots > 0 && *hosts > 0);
        tiles.map(|(slots, _)| slots).min().or(odd).unwrap_or(self.block())
    }

    /// The part of a job's `total` that goes with `slots` of its slots.
    pub(crate) fn share(&self, total: u64, slots: u32) -> u64 {
        if slots == self.request.slots {
            return total;
        }
        (u128::from(total) * u128::from(slots)).div_ceil(self.request.slots.into()) as u64
    }

    /// The same for memory or a site resource, of which each host may have to give the same.
    pub(crate) fn share_of(
        &self,
        is_it: impl Fn(&Reserved) -> bool,
        total: u64,
        slots: u32,
    ) -> u64 {
        match self.even.iter().any(is_it) {
            true => total / u64::from(self.fewest_hosts()),
            false => self.share(total, slots),
        }
    }

    pub(crate) fn seat_memory(&self, slots: u32) -> u64 {
        self.share_of(|what| *what == Reserved::Memory, self.memory, slots)
    }

    pub(crate) fn fewest_hosts(&self) -> u32 {
        self.tiles().map_or(1, |[large, small]| large.1 + small.1)
    }

    /// Whether a host can come to meet its `select[]` with no job ending there.
    pub(crate) fn selects_by_state(&self, config: &Config) -> bool {
        let is_tag = |name| config.cluster.resources.get(name) == Some(&Resource::Tag);
        let mut read = self.requirement.select.iter().flat_map(|select| select.attributes());
        read.any(|read| read.varies() && !matches!(read, Attribute::Site(name) if is_tag(name)))
    }
}
