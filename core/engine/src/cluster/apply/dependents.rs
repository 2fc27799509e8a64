//! Keeps pending jobs in step with what they wait for. An array that is paired with another by `[*]`
//! is split here, so that the elements of each record have counterparts that are alike.

use std::{collections::BTreeMap, sync::Arc};

use capstan_model::{
    Dependency, ElementStates, EndCause, Indices, Job, JobId, JobRef, JobSelector, StateCounts,
    StopCause,
};

use super::{Change, index};
use crate::cluster::{
    ActiveJob, Cluster, History,
    eligibility::{CounterpartChange, dependency_of},
};

/// The most ranges of indices that a split leaves in one record.
const MAX_RANGES: usize = 32;

/// Starts to follow the targets of a dependency, given the part of each that has ended.
pub(super) fn follow_targets(cluster: &mut Cluster, ended: &BTreeMap<JobRef, StateCounts>) {
    let Cluster { eligibility, jobs, .. } = cluster;
    for (&target, &(mut counts)) in ended {
        eligibility.follow(target, || {
            if target.index.is_none() {
                for active in jobs.range(target.id.all()) {
                    counts.add(active.job, target);
                }
            } else if let Some(active) = jobs.covering(target) {
                counts = StateCounts::of_one(active.job);
            }
            counts
        });
    }
}

/// Some elements of a dependent, with the state of their counterparts in each array that has them.
type Group = (Indices, Vec<(JobId, StateCounts)>);

/// Adds a job whose dependency is new to the cluster, in as many records as its counterparts call
/// for. A job that has no counterpart in an array waits for all of that array.
pub(super) fn put(change: &mut Change<'_>, job: Job, history: &History) {
    follow_targets(change.cluster, &history.counts);
    let Some(dependency) = dependency_of(&job) else { return index::put(change, job) };
    let arrays = dependency.paired_arrays();
    if arrays.is_empty() {
        return index::put(change, job);
    }
    let mut groups = vec![(job.indices(), Vec::new())];
    if job.reference.index.is_some() {
        for &array in &arrays {
            let divide = |group| divide(change.cluster, group, array, dependency, history);
            groups = groups.into_iter().flat_map(divide).collect();
        }
    }
    // Each copy of the record would otherwise begin with a copy of all its indices.
    let template = Job { rest: Indices::default(), ..job.clone() };
    for (indices, states) in groups {
        let mut part = template.with_indices(indices).unwrap_or_else(|| template.clone());
        if states.len() < arrays.len() {
            let is_lacking = |array| states.iter().all(|(id, _)| *id != array);
            Arc::make_mut(&mut part.spec).dependency = Some(dependency.unpaired(is_lacking, None));
        }
        let own = part.spec.dependency.as_ref().unwrap_or(dependency);
        let states = states.into_iter().map(|(id, state)| (id, own.observed(state))).collect();
        change.cluster.eligibility.counterparts().expect(states);
        index::put(change, part);
    }
}

/// Divides a group by the states of its counterparts in one more array.
fn divide(
    cluster: &Cluster,
    (indices, states): Group,
    array: JobId,
    dependency: &Dependency,
    history: &History,
) -> Vec<Group> {
    let Some(span) = indices.span() else { return Vec::new() };
    let live = cluster.jobs.overlapping(array, span).map(|active| active.job).collect();
    let mut sources = vec![&live];
    sources.extend(history.elements.get(&array).map(|ended| &**ended));
    let mut groups = Vec::new();
    for (own, state) in ElementStates::group(&sources, &indices, |it| dependency.observed(it)) {
        let mut states = states.clone();
        states.extend(state.map(|state| (array, state)));
        groups.push((own, states));
    }
    groups
}

/// Gives the dependents of the elements that have changed state that new state. Elements that shared
/// a record with others get a record of their own.
pub(super) fn follow_counterparts(change: &mut Change<'_>) {
    let changes = change.cluster.eligibility.counterparts().take_changes();
    for CounterpartChange { array, indices, state } in changes {
        let Some(span) = indices.span() else { continue };
        let dependents: Vec<_> =
            change.cluster.eligibility.counterparts().dependents(array).collect();
        let mut selector = JobSelector { id: array, indices: Some(indices) };
        for id in dependents {
            selector.id = id;
            let overlapping = change.cluster.jobs.overlapping(id, span.clone());
            for record in overlapping.map(|active| active.job.reference).collect::<Vec<_>>() {
                set_counterparts(change, record, &selector, array, state);
            }
        }
    }
}

/// Gives the selected elements of a record a new state of their counterparts in `array`.
fn set_counterparts(
    change: &mut Change<'_>,
    record: JobRef,
    selector: &JobSelector,
    array: JobId,
    state: StateCounts,
) {
    let Cluster { eligibility, jobs, .. } = change.cluster;
    let job = jobs.at(record).job;
    let Some(dependency) = dependency_of(job) else { return };
    let state = dependency.observed(state);
    if eligibility.counterparts().state(record, array).is_none_or(|old| old == state) {
        return;
    }
    let Some((selected, others)) = job.selected(selector) else { return };
    let key = selected.reference;
    if let Some(others) = others {
        index::take(change, record);
        index::put(change, selected);
        put_in_pieces(change, others);
    }
    change.cluster.eligibility.counterparts().set_state(key, array, state);
    change.cluster.eligibility.mark_dirty(key);
}

/// Puts back what a split has left of a record. Counterparts that end out of order cut it into ever
/// more ranges, all of which each later split would copy and store, so it is kept in short pieces.
fn put_in_pieces(change: &mut Change<'_>, job: Job) {
    if job.rest.runs() <= MAX_RANGES {
        return index::put(change, job);
    }
    for indices in job.indices().pieces(MAX_RANGES / 2) {
        if let Some(piece) = job.with_indices(indices) {
            index::put(change, piece);
        }
    }
}

/// Completes the indexes that need every job, once stored jobs are loaded. `history` has the ended
/// part of each job's targets.
pub(super) fn restore(change: &mut Change<'_>, history: &BTreeMap<JobRef, StateCounts>) {
    index_namesakes(change.cluster);
    let Cluster { eligibility, jobs, .. } = change.cluster;
    eligibility.counterparts().take_changes();
    eligibility.sweep();
    let mut dependents = Vec::new();
    for ActiveJob { job, .. } in jobs.iter() {
        let Some(dependency) = dependency_of(job) else { continue };
        for array in dependency.paired_arrays() {
            let counterpart = JobRef { id: array, index: job.reference.index };
            let live = jobs.covering(counterpart).map(|active| StateCounts::of_one(active.job));
            let state = live.or(history.get(&counterpart).copied()).unwrap_or_default();
            eligibility.counterparts().set_state(job.reference, array, dependency.observed(state));
        }
        dependents.push(job.reference);
    }
    // A job that was eligible before must not seem to become so now, or it would lose its age.
    for job in dependents {
        let is_eligible =
            index::should_be_eligible(change.cluster, change.cluster.jobs.at(job), change.now);
        index::set_eligible(change, job, is_eligible);
    }
}

fn index_namesakes(Cluster { eligibility, jobs, preemption, .. }: &mut Cluster) {
    eligibility.index_namesakes(jobs.iter().map(|ActiveJob { job, .. }| {
        (job, job.run().is_some() || preemption.is_nominated(job.reference))
    }));
}

/// Makes eligible the jobs that nothing holds back any more, and the other way round. Ends the jobs
/// that are not to outlive their dependencies, which may end others in turn.
pub(super) fn update_eligibility(change: &mut Change<'_>) {
    index_namesakes(change.cluster);
    while change.cluster.eligibility.needs_update(change.now) {
        for job in change.cluster.eligibility.take_dirty(change.now) {
            review(change, job);
        }
    }
}

fn review(change: &mut Change<'_>, reference: JobRef) {
    let now = change.now;
    let cluster = &mut *change.cluster;
    let Some(active @ ActiveJob { job, is_eligible, .. }) = cluster.jobs.get(reference) else {
        return;
    };
    if job.run().is_some() || cluster.preemption.is_nominated(reference) {
        return;
    }
    let is_lost = cluster.eligibility.review(job, now);
    let by_default = cluster.config.general.kill_invalid_depend;
    if is_lost && job.spec.kill_invalid_depend.unwrap_or(by_default) {
        return end_lost(change, reference);
    }
    let should_be_eligible = index::should_be_eligible(cluster, active, now);
    if should_be_eligible == is_eligible {
        return;
    }
    if should_be_eligible && let Some(active) = cluster.jobs.get_mut(reference) {
        active.job.eligible_since = now;
        change.outbox.store_job(&active.job);
    }
    index::set_eligible(change, reference, should_be_eligible);
}

fn end_lost(change: &mut Change<'_>, job: JobRef) {
    let Some(mut job) = index::take(change, job) else { return };
    job.end_unstarted(EndCause::Stopped(StopCause::DependencyLost), change.now);
    index::put(change, job);
    follow_counterparts(change);
}
