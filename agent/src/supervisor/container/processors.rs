//! Chooses the processors for each job that is confined to a cpuset.

use std::collections::BTreeMap;

use capstan_model::Attempt;

pub(in crate::supervisor) struct Processors {
    /// The hardware threads of each core.
    cores: Vec<Vec<usize>>,
    /// The hardware threads of each attempt that is not suspended.
    assigned: BTreeMap<Attempt, Vec<usize>>,
}

impl Processors {
    pub(in crate::supervisor) fn new() -> Self {
        Self { cores: crate::probe::topology::cores(), assigned: BTreeMap::new() }
    }

    /// Assigns the least used core, or thread, to each slot, and returns their hardware threads. On
    /// a host with more slots than processors, jobs share processors.
    pub(in crate::supervisor) fn assign(
        &mut self,
        attempt: Attempt,
        slots: u32,
        slot_is_thread: bool,
    ) -> Vec<usize> {
        // A unit is what one slot gets: a single thread, or all the threads of a core.
        let unit_size = if slot_is_thread { 1 } else { usize::MAX };
        let mut units: Vec<_> = self.cores.iter().flat_map(|core| core.chunks(unit_size)).collect();
        units.sort_by_cached_key(|unit| {
            self.assigned.values().filter(|cpus| cpus.contains(&unit[0])).count()
        });
        let cpus = units[..units.len().min(slots as usize)].concat();
        self.assigned.insert(attempt, cpus.clone());
        cpus
    }

    pub(in crate::supervisor) fn release(&mut self, attempt: Attempt) {
        self.assigned.remove(&attempt);
    }
}

#[test]
fn jobs_get_whole_cores_and_share_only_when_they_must() {
    let attempt = |id| Attempt { job: capstan_model::JobRef::plain(id), number: 1 };
    let mut processors =
        Processors { cores: vec![vec![0, 3], vec![1, 4], vec![2, 5]], assigned: BTreeMap::new() };
    assert_eq!(processors.assign(attempt(1), 2, false), [0, 3, 1, 4]);
    assert_eq!(processors.assign(attempt(2), 2, false), [2, 5, 0, 3]);
    processors.release(attempt(1));
    assert_eq!(processors.assign(attempt(3), 1, true), [1]);
}
