//! The states of the elements that dependencies name with `[*]`.
//!
//! An element's *counterpart* is the element of the same index in the other array. All elements of
//! one waiting record have counterparts that its dependency cannot tell apart, so the record needs
//! only one state for each such array. `apply/dependents.rs` splits records to keep that true.

use std::collections::BTreeMap;

use capstan_model::{Dependency, Indices, Job, JobId, JobRef, StateCounts};

use crate::dump::IndexDump;

/// For each array that a record is paired with, the [observed](Dependency::observed) state of its
/// counterparts there.
type States = Vec<(JobId, StateCounts)>;

/// Some elements of an array have entered a state.
pub(in crate::cluster) struct CounterpartChange {
    pub(in crate::cluster) array: JobId,
    pub(in crate::cluster) indices: Indices,
    pub(in crate::cluster) state: StateCounts,
}

#[derive(Default)]
pub(in crate::cluster) struct Counterparts {
    of_records: BTreeMap<JobRef, States>,
    /// How many records there are for each array and each submission that is paired with it.
    pairs: BTreeMap<(JobId, JobId), usize>,
    /// The states of the next records that are added. They are those of the record that was removed
    /// last, whose elements come back in one record or several, unless [`Self::expect`] says otherwise.
    next: States,
    /// The changes for which no records have been split yet.
    changes: Vec<CounterpartChange>,
}

fn state_in(states: &States, array: JobId) -> Option<StateCounts> {
    states.iter().find(|(id, _)| *id == array).map(|(_, state)| *state)
}

impl Counterparts {
    /// The state of a record's counterparts in an array, if it is paired with that array.
    pub(in crate::cluster) fn state(&self, record: JobRef, array: JobId) -> Option<StateCounts> {
        state_in(self.of_records.get(&record)?, array)
    }

    pub(in crate::cluster) fn set_state(&mut self, record: JobRef, array: JobId, new: StateCounts) {
        for (id, state) in self.of_records.get_mut(&record).into_iter().flatten() {
            if *id == array {
                *state = new;
            }
        }
    }

    /// The submissions that have records paired with an array.
    pub(in crate::cluster) fn dependents(&self, array: JobId) -> impl Iterator<Item = JobId> {
        let pairs = self.pairs.range((array, JobId(0))..=(array, JobId(u64::MAX)));
        pairs.map(|((_, dependent), _)| *dependent)
    }

    /// Gives the states of the next record, whose dependency is new.
    pub(in crate::cluster) fn expect(&mut self, states: States) {
        self.next = states;
    }

    pub(in crate::cluster) fn take_changes(&mut self) -> Vec<CounterpartChange> {
        std::mem::take(&mut self.changes)
    }

    /// Notes that a record's elements have entered a new state.
    pub(super) fn note_change(&mut self, job: &Job, state: StateCounts) {
        let array = job.reference.id;
        if self.dependents(array).next().is_some() {
            self.changes.push(CounterpartChange { array, indices: job.indices(), state });
        }
    }

    pub(super) fn add_dependent(&mut self, record: JobRef, dependency: &Dependency) {
        let arrays = dependency.paired_arrays();
        if arrays.is_empty() {
            return;
        }
        let mut states = Vec::with_capacity(arrays.len());
        for array in arrays {
            *self.pairs.entry((array, record.id)).or_default() += 1;
            states.push((array, state_in(&self.next, array).unwrap_or_default()));
        }
        self.of_records.insert(record, states);
    }

    pub(super) fn remove_dependent(&mut self, record: JobRef) {
        let Some(states) = self.of_records.remove(&record) else { return };
        for (array, _) in &states {
            let pair = (*array, record.id);
            match self.pairs.get_mut(&pair) {
                Some(records) if *records > 1 => *records -= 1,
                _ => _ = self.pairs.remove(&pair),
            }
        }
        self.next = states;
    }

    /// The ended part of the counterparts of each record's first element.
    pub(super) fn history(&self) -> BTreeMap<JobRef, StateCounts> {
        let mut history = BTreeMap::new();
        for (record, states) in &self.of_records {
            for (id, state) in states {
                let counterpart = JobRef { id: *id, index: record.index };
                let known = history.entry(counterpart).or_insert(state.ended());
                // Only a dependency with a delay keeps the time.
                known.last_start = known.last_start.max(state.last_start);
            }
        }
        history
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        for (record, states) in &self.of_records {
            dump.add(format!("job {record}: counterparts"), states);
        }
        dump.add("paired arrays".into(), &self.pairs);
    }
}
