//! Counts the ended jobs that dependencies name.

use std::collections::{BTreeMap, btree_map::Entry};

use capstan_model::{Job, JobRef, JobSelector, StateCounts};

use super::Jobs;
use crate::Result;

impl Jobs<'_> {
    pub(crate) fn count_ended(
        &self,
        targets: impl IntoIterator<Item = JobRef>,
    ) -> Result<BTreeMap<JobRef, StateCounts>> {
        let mut history = BTreeMap::new();
        // Many records may name the same targets, so the repeats are never held together.
        for target in targets {
            history.insert(target, StateCounts::default());
        }
        for (target, counts) in &mut history {
            self.find_ended(&JobSelector::from(*target), |job| {
                counts.add(job, *target);
                false
            })?;
        }
        Ok(history)
    }

    /// Counts an array element as failed if no readable record covers it and its array has a damaged
    /// record. The damaged record must have covered the element, and with all counts at zero the
    /// element would pass for done. `live` is in the order of keys.
    pub(crate) fn fail_lost_elements(
        &self,
        history: &mut BTreeMap<JobRef, StateCounts>,
        live: &[Job],
    ) -> Result<()> {
        let mut has_damage = BTreeMap::new();
        for (target, counts) in history {
            if target.index.is_none() || *counts != StateCounts::default() {
                continue;
            }
            let earlier = &live[..live.partition_point(|job| job.reference <= *target)];
            let mut of_array = earlier.iter().rev().take_while(|job| job.reference.id == target.id);
            if of_array.any(|job| job.covers(*target)) {
                continue;
            }
            if let Entry::Vacant(place) = has_damage.entry(target.id) {
                let array = JobSelector { id: target.id, indices: None };
                place.insert(self.find_ended(&array, Job::is_damaged)?.is_some());
            }
            if has_damage[&target.id] {
                counts.exited = 1;
            }
        }
        Ok(())
    }
}
