//! Judges a dependency for one job or element, from the records of the jobs that it names.

use capstan_model::{Facts, Job, JobId, JobRef, StateCounts, Timestamp};

use super::Cluster;

/// The most elements of one record that are judged one by one.
const MAX_ELEMENTS: usize = 50;

/// The first elements of a record, or the job itself.
pub(crate) fn elements(job: &Job) -> impl Iterator<Item = JobRef> {
    job.references().take(MAX_ELEMENTS)
}

/// Every job, array and element whose state [`verdict`] may read for the [`elements`] of a record.
pub(crate) fn targets(job: &Job) -> Vec<JobRef> {
    let Some(dependency) = &job.spec.dependency else { return Vec::new() };
    let mut targets: Vec<_> = dependency.unpaired_targets().collect();
    for id in dependency.paired_arrays() {
        targets.extend(elements(job).map(|element| JobRef { id, ..element }));
    }
    targets
}

/// Whether an element of a record may start: `Some(false)` if never, and `None` if not yet. A
/// dependency holds back only a job's first start.
pub(crate) fn verdict(cluster: Cluster<'_>, job: &Job, element: JobRef) -> Option<bool> {
    match &job.spec.dependency {
        Some(dependency)
            if job.attempts == u32::from(job.spec.had_trial) && job.run().is_none() =>
        {
            dependency.verdict(&Element { cluster, job, element })
        }
        _ => Some(true),
    }
}

struct Element<'a> {
    cluster: Cluster<'a>,
    job: &'a Job,
    element: JobRef,
}

impl Facts for Element<'_> {
    fn counts(&self, target: JobRef) -> StateCounts {
        let mut counts = self.cluster.site.history.get(&target).copied().unwrap_or_default();
        for other in &self.cluster.state.jobs {
            counts.add(other, target);
        }
        counts
    }

    fn counterpart(&self, array: JobId) -> StateCounts {
        self.counts(JobRef { id: array, ..self.element })
    }

    fn is_singleton(&self) -> bool {
        !self.cluster.state.jobs.iter().any(|other| {
            other.reference != self.job.reference
                && other.request.owner.uid == self.job.request.owner.uid
                && other.spec.name == self.job.spec.name
                && (other.reference < self.job.reference || self.cluster.is_active(other))
        })
    }

    fn now(&self) -> Timestamp {
        self.cluster.site.now
    }
}
