//! This module turns `--nodes=MIN-MAX` into a range of sizes.

use anyhow::Result;
use capstan_cli_kit::draft::Draft;
use capstan_model::{Requirement, requirement::Span};

use super::shape::Shape;

/// What a shape comes to on a certain number of nodes.
struct Fixed {
    nodes: u32,
    slots: u32,
    /// The job's requirement without its `span[]`.
    resources: Requirement,
}

impl Fixed {
    fn of(draft: &Draft) -> Result<Self> {
        let requirement: Requirement = draft.options.requirement().parse()?;
        Ok(Self {
            nodes: if let Some(Span::Hosts(nodes)) = requirement.span { nodes } else { 1 },
            slots: draft.options.slots(),
            resources: Requirement { span: None, block: None, ..requirement },
        })
    }
}

impl Shape {
    /// Sets a draft's slots, hosts, requirement, memory limit and range of sizes from this shape.
    pub(crate) fn apply(&self, draft: &mut Draft) -> Result<()> {
        let range = self.nodes.filter(|(least, most)| least < most && !self.uses_min_nodes);
        let Some((least, most)) = range else { return self.apply_smallest(draft) };
        let mut shape = self.with_gpus_by_node();
        shape.apply_smallest(draft)?;
        let smallest = Fixed::of(draft)?;
        let nodes = smallest.nodes;
        let listed = u32::try_from(self.wanted_nodes.len()).ok().filter(|listed| *listed > 0);
        let at_most = [listed, self.tasks].into_iter().flatten().fold(most, u32::min);
        if at_most <= nodes {
            return Ok(());
        }

        // What one more node does to the job shows how it grows.
        let mut trial = Draft::default();
        shape.nodes = Some((nodes + 1, nodes + 1));
        let next = shape.apply_smallest(&mut trial).and_then(|()| Fixed::of(&trial)).ok();
        // GPUs that are counted for the whole job would not divide among every number of nodes.
        let next = next.filter(|next| self.gpus.is_none() && next.resources == smallest.resources);
        let each = smallest.slots / nodes;
        let option = format!("--nodes={least}-{most}");
        match next.map(|next| next.slots) {
            Some(slots) if slots == smallest.slots => {
                draft.options.max_hosts = Some(at_most);
                draft.warn(format!(
                    "{option}: it waits until its tasks fit on {nodes} of them, and only then takes more"
                ));
            }
            Some(slots) if [smallest.slots, slots] == [each * nodes, each * (nodes + 1)] => {
                let at_most = at_most.min(i32::MAX as u32 / each);
                draft.options.max_hosts = Some(at_most);
                draft.options.max_slots = Some(each * at_most);
            }
            _ => {
                draft.warn(format!("{option}: its GPUs cannot follow its size, so it gets {nodes}"))
            }
        }
        Ok(())
    }

    /// If each node has the same tasks, returns this shape with their GPUs counted for each node, so
    /// that another node brings its own.
    fn with_gpus_by_node(&self) -> Self {
        let mut shape = self.clone();
        if self.tasks.or(self.gpus).or(self.gpus_per_node).is_none() {
            let tasks = self.tasks_per_node.unwrap_or(1);
            shape.gpus_per_node = self.gpus_per_task.map(|each| each.saturating_mul(tasks));
        }
        shape
    }
}

#[test]
fn a_range_of_nodes_comes_to_a_range_of_sizes() {
    for (line, expected) in [
        ("-N2-4", "2-4 on 4: span[hosts=2]"),
        ("-N1-3 -c2 --ntasks-per-node=2", "4-12 on 3: span[hosts=1:block=2]"),
        ("-N1-3 --gpus-per-task=2", "1-3 on 3: rusage[gpu=2/host] span[hosts=1]"),
        ("-N1-3 --gres=gpu:2 --cpus-per-gpu=2", "4-12 on 3: rusage[gpu=2/host] span[hosts=1]"),
        ("-N2-9 -w n[1-3]", "2-3 on 3: span[hosts=2]"),
        ("-N1-4000000000", "1-2147483647 on 2147483647: span[hosts=1]"),
        ("-N2-9 -n4", "4-0 on 4: span[hosts=2], it waits until its tasks fit on 2 of them"),
        ("-N2-9 -n2", "2-0 on 0: span[hosts=2]"),
        ("-N2-4 --use-min-nodes", "2-0 on 0: span[hosts=2]"),
        (
            "-N2-4 --gpus=4",
            "2-0 on 0: rusage[gpu=4/job] span[hosts=2], its GPUs cannot follow its size",
        ),
    ] {
        let words: Vec<_> = line.split(' ').map(Into::into).collect();
        let mut submission = super::Submission::default();
        super::SBATCH.read(&mut submission, &words).unwrap();
        submission.shape.apply(&mut submission.draft).unwrap();
        let Draft { options, warnings, .. } = submission.draft;
        let (slots, most) = (options.slots(), options.max_slots());
        let mut found =
            format!("{slots}-{most} on {}: {}", options.max_hosts(), options.requirement());
        for warning in &warnings {
            found += &format!(",{}", warning.split([':', ',']).nth(1).unwrap());
        }
        assert_eq!(found, expected);
    }
}
