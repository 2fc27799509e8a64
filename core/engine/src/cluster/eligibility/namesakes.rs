//! Each user's jobs by name, for `singleton()`.
//!
//! The index has an entry for every record, so it is built only when a job first needs it. From then
//! on it is kept up to date.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use capstan_model::{Dependency, Job, JobRef};

use super::{Dirty, dependency_of};
use crate::dump::IndexDump;

/// A digest of an owner and a name, which saves a copy of every name. If two ever collided, a job
/// would only wait longer than it had to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NameKey(u64);

impl NameKey {
    fn of(job: &Job) -> Self {
        let mut hasher = DefaultHasher::new();
        (job.request.owner.uid, &job.spec.name).hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Default)]
pub(super) struct Namesakes {
    is_built: bool,
    /// How many records wait with `singleton()`.
    dependents: usize,
    records: BTreeSet<(NameKey, JobRef)>,
    /// How many jobs of each name have started or are nominated.
    started: BTreeMap<NameKey, u32>,
}

fn is_dependent(job: &Job) -> bool {
    dependency_of(job).is_some_and(Dependency::has_singleton)
}

impl Namesakes {
    /// Whether a job is the first of its name, and none of that name has started.
    pub(super) fn is_singleton(&self, job: &Job) -> bool {
        let name = NameKey::of(job);
        !self.started.contains_key(&name) && self.named(name).next() == Some(job.reference)
    }

    fn named(&self, name: NameKey) -> impl Iterator<Item = JobRef> {
        let onwards = self.records.range((name, JobRef::plain(0))..);
        onwards.take_while(move |(other, _)| *other == name).map(|(_, job)| *job)
    }

    pub(super) fn build_if_needed<'a>(&mut self, jobs: impl Iterator<Item = (&'a Job, bool)>) {
        if self.is_built || self.dependents == 0 {
            return;
        }
        let mut records = Vec::new();
        for (job, has_started) in jobs {
            let name = NameKey::of(job);
            records.push((name, job.reference));
            if has_started {
                *self.started.entry(name).or_default() += 1;
            }
        }
        self.records = records.into_iter().collect();
        self.is_built = true;
    }

    /// The key of a job's name, if there is an index to change. Only the first job of a name can be
    /// a singleton, so only that job is marked.
    fn begin_change(&self, job: &Job, dirty: &mut Dirty) -> Option<NameKey> {
        let name = self.is_built.then(|| NameKey::of(job))?;
        self.mark_first(name, dirty);
        Some(name)
    }

    fn mark_first(&self, name: NameKey, dirty: &mut Dirty) {
        if self.dependents > 0 {
            dirty.extend(self.named(name).next());
        }
    }

    pub(super) fn add(&mut self, job: &Job, dirty: &mut Dirty) {
        self.dependents += usize::from(is_dependent(job));
        let Some(name) = self.begin_change(job, dirty) else { return };
        self.records.insert((name, job.reference));
    }

    pub(super) fn remove(&mut self, job: &Job, dirty: &mut Dirty) {
        self.dependents -= usize::from(is_dependent(job));
        let Some(name) = self.begin_change(job, dirty) else { return };
        self.records.remove(&(name, job.reference));
        self.mark_first(name, dirty);
    }

    pub(super) fn add_started(&mut self, job: &Job, dirty: &mut Dirty) {
        let Some(name) = self.begin_change(job, dirty) else { return };
        *self.started.entry(name).or_default() += 1;
    }

    pub(super) fn remove_started(&mut self, job: &Job, dirty: &mut Dirty) {
        let Some(name) = self.begin_change(job, dirty) else { return };
        match self.started.get_mut(&name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.started.remove(&name),
        }
    }

    pub(super) fn dump(&self, dump: &mut IndexDump) {
        // With no dependents, a rebuilt cluster has no index to compare with.
        if self.dependents > 0 {
            dump.add("namesakes".into(), (self.dependents, &self.records, &self.started));
        }
    }
}
