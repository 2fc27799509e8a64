//! This module turns a job's *shape* (the nodes, tasks, CPUs, memory and GPUs that Slurm's options
//! ask for) into slots and a requirement.

use anyhow::{Context, Result, bail, ensure};
use capstan_api::v1;
use capstan_cli_kit::{draft::Draft, options::values::count};
use capstan_model::{
    Gpus, Requirement, Size,
    requirement::{Amount, Per, Reserved, Span},
};

/// The unit that an amount of memory is given for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemoryUnit {
    Node,
    Cpu,
    Gpu,
}

#[derive(Clone, Default)]
pub(crate) struct Shape {
    /// The fewest and the most nodes.
    pub(crate) nodes: Option<(u32, u32)>,
    /// Whether the job takes the fewest of those nodes that will do, however many are free.
    pub(crate) uses_min_nodes: bool,
    pub(crate) tasks: Option<u32>,
    pub(crate) tasks_per_node: Option<u32>,
    pub(crate) tasks_per_gpu: Option<u32>,
    pub(crate) cpus_per_task: Option<u32>,
    pub(crate) cpus_per_gpu: Option<u32>,
    pub(crate) memory: Option<(Size, MemoryUnit)>,
    pub(crate) gpus: Option<u32>,
    pub(crate) gpus_per_node: Option<u32>,
    pub(crate) gpus_per_task: Option<u32>,
    /// Whether `gpus_per_node` came from `--gres`, so that a later `--gres` replaces it.
    has_gpus_by_gres: bool,
    /// Whether the options explicitly asked for no GPUs. Only then is a step shown no GPU.
    pub(crate) wants_no_gpus: bool,
    /// The most slots and GPUs that any host has. They are looked up only if the number of nodes
    /// depends on them.
    pub(crate) largest_host: Option<(u32, u32)>,
    /// The type of GPU, which is a tag that the job's hosts must have.
    gpu_type: Option<String>,
    gres: Vec<(String, u32)>,
    pub(crate) licences: Vec<(String, u32)>,
    pub(crate) constraint: Option<String>,
    pub(crate) tmp: Option<Size>,
    pub(crate) wanted_nodes: Vec<String>,
    pub(crate) excluded_nodes: Vec<String>,
}

/// Splits `name`, `name:2` or `name:type:2` into its words and its count.
pub(super) fn counted(item: &str) -> (Vec<&str>, u32) {
    let mut words: Vec<_> = item.trim().split([':', '*']).collect();
    let number = words.last().and_then(|last| last.parse().ok());
    words.truncate(words.len() - usize::from(number.is_some()));
    (words, number.unwrap_or(1))
}

impl Shape {
    pub(crate) fn set_nodes(&mut self, text: &str) -> Result<()> {
        let (least, most) = text.split_once('-').unwrap_or((text, text));
        let least = count(least, "nodes")?;
        let most = count(most, "nodes")?;
        ensure!(least <= most, "the smaller number comes first");
        self.nodes = Some((least, most));
        Ok(())
    }

    pub(super) fn set_memory(&mut self, text: &str, of: MemoryUnit) -> Result<()> {
        ensure!(
            self.memory.is_none_or(|(_, earlier)| earlier == of),
            "--mem, --mem-per-cpu and --mem-per-gpu are mutually exclusive"
        );
        self.memory = Some((Size(text.parse::<Size>()?.0.next_multiple_of(Size::MB)), of));
        Ok(())
    }

    /// Reads `[type:]number`, keeps the type, and returns the number unless it is 0.
    pub(super) fn read_gpus(&mut self, text: &str) -> Result<Option<u32>> {
        let (words, number) = counted(text);
        ensure!(
            words.len() <= 1 && !text.contains(','),
            "write a number of GPUs, or one TYPE:NUMBER"
        );
        self.gpu_type = words.first().map(ToString::to_string).or(self.gpu_type.take());
        self.wants_no_gpus = number == 0;
        Ok(Some(number).filter(|number| *number > 0))
    }

    pub(super) fn set_gres(&mut self, list: &str) -> Result<()> {
        let earlier = if self.has_gpus_by_gres { None } else { self.gpus_per_node };
        let mut gpus = None;
        self.gres.clear();
        for item in
            list.split(',').map(|item| item.trim_start_matches("gres:").trim_start_matches("gres/"))
        {
            match (item.strip_prefix("gpu:"), counted(item)) {
                _ if item.eq_ignore_ascii_case("none") => self.wants_no_gpus = true,
                _ if gpus.is_some() && item.starts_with("gpu") => {
                    bail!("a job has GPUs of one type")
                }
                (Some(text), _) => gpus = self.read_gpus(text)?,
                _ if item == "gpu" => gpus = Some(1),
                (_, (words, number)) if words.len() == 1 => {
                    self.gres.push((words[0].into(), number))
                }
                _ => bail!("only GPUs have types; write NAME:COUNT, and not `{item}`"),
            }
        }
        self.gpus_per_node = gpus.or(earlier);
        self.has_gpus_by_gres = gpus.is_some();
        Ok(())
    }

    pub(super) fn set_gpus_per_node(&mut self, text: &str) -> Result<()> {
        self.gpus_per_node = self.read_gpus(text)?;
        self.has_gpus_by_gres = false;
        Ok(())
    }

    /// Whether the number of nodes depends on the size of the cluster's hosts.
    pub(crate) fn depends_on_hosts(&self) -> bool {
        self.nodes.map_or(self.gpus > Some(1), |(least, most)| least < most)
    }

    pub(crate) fn hosts(&self) -> Option<v1::Names> {
        let wanted =
            if self.wanted_nodes.is_empty() { &["all".to_owned()][..] } else { &self.wanted_nodes };
        let names = wanted
            .iter()
            .cloned()
            .chain(self.excluded_nodes.iter().map(|node| format!("~{node}")))
            .collect();
        (!self.wanted_nodes.is_empty() || !self.excluded_nodes.is_empty())
            .then_some(v1::Names { names })
    }

    /// Returns the memory limit on each host. 0 means no limit, or a limit that follows from the
    /// job's slots on a host.
    pub(crate) fn memory_limit(&self) -> u64 {
        self.memory.filter(|(_, of)| *of == MemoryUnit::Node).map_or(0, |(size, _)| size.0)
    }

    /// Returns the number of GPUs, and whether that number is for each host or for the job.
    fn gpu_amount(&self, tasks: u32) -> Option<(u64, Per)> {
        let in_all = self
            .gpus
            .map(u64::from)
            .or(self.gpus_per_task.map(|each| u64::from(each) * u64::from(tasks)));
        let by_ratio = self.tasks_per_gpu.map(|each| tasks.div_ceil(each).into());
        self.gpus_per_node
            .map(|each| (each.into(), Per::Host))
            .or(in_all.or(by_ratio).map(|all| (all, Per::Job)))
    }

    /// Returns the `select[]` and `rusage[]` of a job with this many tasks.
    pub(crate) fn resources(&self, tasks: u32) -> Result<Requirement> {
        let tmp = self
            .tmp
            .filter(|size| size.0 > 0)
            .map(|size| format!("maxtmp>={}", size.0.div_ceil(Size::MB)));
        let conditions = [&self.constraint, &self.gpu_type, &tmp].into_iter().flatten();
        let mut requirement = Requirement {
            select: conditions.map(|text| text.parse()).collect::<Result<_, _>>()?,
            ..Requirement::default()
        };
        let mut reserve =
            |what, (value, per)| requirement.rusage.insert(what, Amount { value, per: Some(per) });
        let gpus = self.gpu_amount(tasks);
        if let Some((number, per)) = gpus {
            reserve(Reserved::Gpus, (number.saturating_mul(Gpus::WHOLE), per));
        }
        if let Some((Size(bytes), of)) = self.memory {
            let amount = match of {
                MemoryUnit::Node => (bytes, Per::Host),
                MemoryUnit::Cpu => (bytes, Per::Slot),
                MemoryUnit::Gpu => {
                    let (number, per) = gpus.context("--mem-per-gpu needs GPUs")?;
                    (bytes.saturating_mul(number), per)
                }
            };
            reserve(Reserved::Memory, amount);
        }
        for (list, per) in [(&self.gres, Per::Host), (&self.licences, Per::Job)] {
            for (name, number) in list {
                let is_plain =
                    capstan_model::names::is_plain(name) && !["mem", "gpu"].contains(&&**name);
                ensure!(is_plain, "`{name}` cannot name a licence or a generic resource");
                reserve(Reserved::Site(name.as_str().into()), ((*number).into(), per));
            }
        }
        Ok(requirement)
    }

    /// Works out the number of nodes, if that number is fixed, and the number of tasks.
    fn counts(&self, draft: &mut Draft) -> Result<(Option<u32>, u32)> {
        let listed = u32::try_from(self.wanted_nodes.len()).ok().filter(|nodes| *nodes > 0);
        let (most_slots, most_gpus) = self.largest_host.unwrap_or((u32::MAX, u32::MAX));
        let for_gpus =
            self.gpus.map_or(1, |all| all.div_ceil(self.gpus_per_node.unwrap_or(most_gpus).max(1)));
        // If the tasks were counted, they spread the GPUs over hosts by themselves.
        let by_gpus = Some(for_gpus)
            .filter(|nodes| *nodes > 1 && (self.gpus_per_node.is_some() || self.tasks.is_none()));
        let mut nodes = self.nodes.map(|(least, _)| least).or(listed).or(by_gpus);
        ensure!(
            listed.is_none() || nodes <= listed,
            "--nodelist names fewer nodes than --nodes asks for, and no others are added"
        );
        if let Some((least, most)) = self.nodes.filter(|(least, most)| least < most) {
            let fitting = (most_slots / self.cpus_per_task.unwrap_or(1)).max(1);
            let needed = self
                .tasks
                .unwrap_or(1)
                .div_ceil(self.tasks_per_node.unwrap_or(fitting))
                .max(for_gpus);
            nodes = Some(needed.clamp(least, most));
        }
        let least_nodes = nodes.unwrap_or(1);
        let on_all_nodes = |each: u32| each.saturating_mul(least_nodes);
        let gpus = self.gpus.or(self.gpus_per_node.map(on_all_nodes));
        let tasks = self
            .tasks
            .or(self.tasks_per_node.map(on_all_nodes))
            .or(self.tasks_per_gpu.zip(gpus).map(|(each, gpus)| each.saturating_mul(gpus)))
            .or(self.gpus_per_task.zip(gpus).map(|(each, gpus)| (gpus / each).max(least_nodes)))
            .unwrap_or(least_nodes);
        if let Some(many) = nodes.filter(|nodes| *nodes > tasks) {
            draft.warn(format!("{tasks} tasks cannot be on {many} nodes, so it gets {tasks}"));
        }
        if nodes
            .zip(self.tasks_per_node)
            .is_some_and(|(nodes, each)| nodes.saturating_mul(each) < tasks)
        {
            draft.warn(
                "--ntasks-per-node is too small for --ntasks and --nodes, and gives way".into(),
            );
        }
        let nodes = nodes.map(|nodes| nodes.min(tasks));
        if let Some((all, nodes)) = self.gpus.zip(nodes).filter(|(all, nodes)| all % nodes > 0) {
            draft.warn(format!("{all} GPUs do not divide among {nodes} nodes, so it may get more"));
        }
        let most_on_a_node =
            nodes.map(|nodes| tasks.div_ceil(nodes)).or(self.tasks_per_node).unwrap_or(1);
        let for_tasks = self.gpus_per_task.map(|each| each.saturating_mul(most_on_a_node));
        ensure!(
            self.gpus_per_node.is_none_or(|each| Some(each) >= for_tasks),
            "--gpus-per-task needs more GPUs than it asks for on each node"
        );
        Ok((nodes, tasks))
    }

    /// Sets a draft's slots, hosts, requirement and memory limit from this shape at its smallest size.
    pub(super) fn apply_smallest(&self, draft: &mut Draft) -> Result<()> {
        let (nodes, tasks) = self.counts(draft)?;
        let gpus = self.gpu_amount(tasks).map(|(number, per)| {
            if per == Per::Host { number * u64::from(nodes.unwrap_or(1)) } else { number }
        });
        ensure!(self.cpus_per_gpu.is_none() || gpus.is_some(), "--cpus-per-gpu needs GPUs");
        let by_gpus = self
            .cpus_per_gpu
            .zip(gpus)
            .map(|(each, gpus)| gpus.saturating_mul(each.into()).div_ceil(tasks.into()));
        let each = self.cpus_per_task.or(by_gpus.map(|cpus| cpus.try_into().unwrap_or(u32::MAX)));
        let slots = tasks
            .checked_mul(each.unwrap_or(1))
            .filter(|slots| i32::try_from(*slots).is_ok())
            .context("it asks for too many CPUs")?;
        let tile =
            self.tasks_per_node.map(|many| Span::PerHost(many.min(tasks) * each.unwrap_or(1)));
        let span = nodes.or((tasks == 1 && slots > 1).then_some(1)).map(Span::Hosts).or(tile);
        let block = each.filter(|each| *each > 1 && tasks > 1);
        draft.options.requirement =
            Some(Requirement { span, block, ..self.resources(tasks)? }.to_string());
        draft.options.slots = Some(slots);
        draft.options.hosts = self.hosts();
        draft.options.memory_limit_bytes = Some(self.memory_limit());
        draft.tasks = v1::Tasks {
            counted: tasks != nodes.unwrap_or(1) || self.tasks.or(self.tasks_per_node).is_some(),
            slots_each: each,
        };
        if self.memory == Some((Size(0), MemoryUnit::Node)) {
            draft.whole_hosts = Some(("--mem=0", "the job has no memory reserved, and no limit"));
        }
        Ok(())
    }

    /// Returns what is left for a step to ask for, once its job has been made to this shape.
    pub(crate) fn within_own_job(&self) -> Self {
        Self { gpus_per_task: self.gpus_per_task, ..Self::default() }
    }

    /// Returns the variables that tell the job what was asked for.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        let of_gpu = self
            .memory
            .filter(|(_, of)| *of == MemoryUnit::Gpu)
            .map(|(size, _)| (size.0 / Size::MB) as u32);
        let all = [
            ("SLURM_NTASKS_PER_NODE", self.tasks_per_node),
            ("SLURM_NTASKS_PER_GPU", self.tasks_per_gpu),
            ("SLURM_CPUS_PER_GPU", self.cpus_per_gpu),
            ("SLURM_MEM_PER_GPU", of_gpu),
            ("SLURM_GPUS", self.gpus),
            ("SLURM_GPUS_PER_NODE", self.gpus_per_node),
            ("SLURM_GPUS_PER_TASK", self.gpus_per_task),
        ];
        all.into_iter().filter_map(|(name, number)| Some((name, number?.to_string())))
    }
}
