//! This module chooses the hosts of a job on which the tasks of one `srun` run.

use anyhow::{Result, bail, ensure};
use capstan_api::v1::SeatInfo;

use crate::{
    job::Job,
    submit::{Shape, StepOptions},
};

/// The free slots and GPUs on one of the job's hosts.
#[derive(Clone, Copy)]
pub(super) struct FreeResources {
    pub(super) slots: u32,
    pub(super) gpus: u32,
}

impl From<&SeatInfo> for FreeResources {
    fn from(host_allocation: &SeatInfo) -> Self {
        Self { slots: host_allocation.usable_slots, gpus: host_allocation.gpus.len() as u32 }
    }
}

/// The resources that a step asks for. Hosts are given as indices into the job's hosts.
pub(super) struct StepRequest {
    hosts: Vec<usize>,
    /// The fewest and the most of `hosts` to use.
    nodes: (usize, usize),
    tasks: u32,
    most_per_node: u32,
    /// The slots of each task, or 0 if the step overcommits.
    pub(super) slots_each: u32,
    pub(super) gpus_each: u32,
    pub(super) gpus_per_node: u32,
}

/// The hosts of a step, each with its number of tasks.
pub(super) type Layout = Vec<(usize, u32)>;

impl StepRequest {
    /// Works out a step's request. Whatever the options leave open is as in the job. Fails if the
    /// job has too little for the step.
    pub(super) fn new(
        job: &Job,
        shape: &Shape,
        step: &StepOptions,
        inherited_gpus: Option<u32>,
    ) -> Result<Self> {
        let names = &job.info.hosts;
        let free_by_host: Vec<_> = job.info.allocation.iter().map(FreeResources::from).collect();
        let place = |name: &String| names.iter().position(|own| own == name);
        let mut hosts = match shape.wanted_nodes.iter().map(place).collect::<Option<Vec<_>>>() {
            Some(listed) if listed.is_empty() => {
                (step.first_host.unwrap_or(0)..names.len()).collect()
            }
            Some(listed) => listed,
            None => bail!(
                "Requested node configuration is not available: the job has only {}",
                job.node_list()
            ),
        };
        hosts.retain(|host| !shape.excluded_nodes.contains(&names[*host]));
        let (least, most) = shape
            .nodes
            .map_or((hosts.len(), hosts.len()), |(least, most)| (least as usize, most as usize));
        ensure!(
            least.max(1) <= hosts.len(),
            "Only allocated {} nodes asked for {}",
            hosts.len(),
            least.max(1)
        );
        let nodes = most.min(hosts.len());
        let is_counted =
            job.info.dialect != "slurm" || job.info.tasks.is_some_and(|tasks| tasks.counted);
        let each = shape.cpus_per_task.unwrap_or(job.cpus_per_task());
        let as_in_job = |host: &usize| {
            if is_counted {
                (job.info.allocation[*host].slots / each.max(job.cpus_per_task())).max(1)
            } else {
                1
            }
        };
        let tasks =
            shape.tasks.or(shape.tasks_per_node.map(|many| many.saturating_mul(nodes as u32)));
        let tasks = tasks.unwrap_or(hosts[..nodes].iter().map(as_in_job).sum());
        let nodes = nodes.min(tasks as usize);
        let inherited_gpus = if shape.wants_no_gpus { None } else { inherited_gpus };
        let mut request = Self {
            nodes: (nodes, if shape.nodes.is_some() { nodes } else { hosts.len() }),
            hosts,
            tasks,
            most_per_node: shape.tasks_per_node.unwrap_or(u32::MAX),
            slots_each: if step.overcommits { 0 } else { each },
            gpus_each: shape.gpus_per_task.or(inherited_gpus).unwrap_or(0),
            gpus_per_node: shape
                .gpus_per_node
                .or(shape.gpus.map(|all| all.div_ceil(nodes as u32)))
                .unwrap_or(0),
        };
        // If the step does not fit, the amounts that it only inherited from the job give way to
        // those that it asked for.
        if request.lay_out(&free_by_host).is_none() {
            request.slots_each = request.slots_each.min(shape.cpus_per_task.unwrap_or(1));
            request.gpus_each = shape.gpus_per_task.unwrap_or(0);
        }
        let what = if request.gpus_each + request.gpus_per_node > 0 {
            "processors or GPUs"
        } else {
            "processors"
        };
        ensure!(request.lay_out(&free_by_host).is_some(), "More {what} requested than permitted");
        Ok(request)
    }

    /// Returns how many of the step's tasks fit in a host's free resources.
    fn capacity(&self, free: FreeResources) -> u32 {
        let bounds =
            [free.slots.checked_div(self.slots_each), free.gpus.checked_div(self.gpus_each)];
        if free.gpus < self.gpus_per_node {
            0
        } else {
            bounds.into_iter().flatten().fold(self.most_per_node, u32::min)
        }
    }

    /// Spreads the tasks as evenly as possible over the first hosts that can hold them, or else
    /// over the hosts with the most free resources.
    pub(super) fn lay_out(&self, free_by_host: &[FreeResources]) -> Option<Layout> {
        let usable: Vec<_> = self
            .hosts
            .iter()
            .map(|host| (*host, self.capacity(free_by_host[*host])))
            .filter(|(_, tasks)| *tasks > 0)
            .collect();
        let mut by_most_free = usable.clone();
        by_most_free.sort_by_key(|(_, tasks)| std::cmp::Reverse(*tasks));
        let holds_all = |hosts: &&[(usize, u32)]| {
            hosts.iter().map(|(_, tasks)| u64::from(*tasks)).sum::<u64>() >= self.tasks.into()
        };
        let choices = (self.nodes.0..=self.nodes.1)
            .flat_map(|count| [usable.get(..count), by_most_free.get(..count)]);
        let chosen = choices.flatten().find(holds_all)?;
        // The hosts with the least capacity take their share first, and what they cannot take goes
        // to the others.
        let mut by_capacity: Vec<_> = (0..chosen.len()).rev().collect();
        by_capacity.sort_by_key(|nth| chosen[*nth].1);
        let mut layout = chosen.to_vec();
        let mut left = self.tasks;
        for (done, nth) in by_capacity.into_iter().enumerate() {
            layout[nth].1 = chosen[nth].1.min(left / (chosen.len() - done) as u32);
            left -= layout[nth].1;
        }
        Some(layout)
    }
}

/// Numbers the tasks. For each task in order, returns the index of its host in the layout, and its
/// own index on that host.
pub(super) fn number(layout: &Layout, is_cyclic: bool) -> Vec<(usize, u32)> {
    let each = layout
        .iter()
        .enumerate()
        .flat_map(|(node, (_, tasks))| (0..*tasks).map(move |local| (node, local)));
    let mut tasks: Vec<_> = each.collect();
    if is_cyclic {
        tasks.sort_by_key(|(node, local)| (*local, *node));
    }
    tasks
}

#[test]
fn tasks_are_spread_evenly_as_far_as_room_allows() {
    let lay_out = |tasks, nodes, slots: [u32; 3]| {
        let request = StepRequest {
            hosts: vec![0, 1, 2],
            nodes,
            tasks,
            most_per_node: 9,
            slots_each: 2,
            gpus_each: 0,
            gpus_per_node: 0,
        };
        request.lay_out(&slots.map(|slots| FreeResources { slots, gpus: 0 }))
    };
    assert_eq!(lay_out(5, (3, 3), [8, 8, 8]).unwrap(), [(0, 2), (1, 2), (2, 1)]);
    assert_eq!(lay_out(7, (3, 3), [2, 8, 5]).unwrap(), [(0, 1), (1, 4), (2, 2)]);
    assert_eq!(lay_out(1, (1, 3), [1, 2, 8]).unwrap(), [(1, 1)]);
    assert_eq!(
        [lay_out(3, (1, 1), [2, 2, 6]), lay_out(4, (1, 1), [2, 2, 6])],
        [Some(vec![(2, 3)]), None]
    );
    assert_eq!(number(&vec![(0, 2), (2, 1)], true), [(0, 0), (1, 0), (0, 1)]);
}
