//! The request under which the jobs of each class run or wait, and how many jobs those are.
//!
//! A job's entry has only its class's row in this table. So a reconfig changes one row for a class,
//! and none of the class's jobs.

use std::{collections::BTreeMap, sync::Arc};

use capstan_model::Job;

use super::ResolvedRequest;
use crate::ids::ClassId;

/// The position of a row. It is used again once its class has no jobs.
#[derive(Clone, Copy)]
pub(super) struct Row(u32);

pub(super) struct Class {
    pub(super) request: Arc<ResolvedRequest>,
    /// The class's request as each of its other queues resolves it.
    pub(super) other_queues: Vec<Arc<ResolvedRequest>>,
    /// The jobs and array elements, in any state.
    pub(super) jobs: u64,
    /// The jobs that have started, other than for a trial run.
    pub(super) started: u64,
}

impl Class {
    pub(super) fn requests(&self) -> impl Iterator<Item = &Arc<ResolvedRequest>> {
        std::iter::once(&self.request).chain(&self.other_queues)
    }
}

fn started(job: &Job) -> u64 {
    (job.run().is_some() && !job.is_on_trial()).into()
}

/// How many jobs of a record have yet to start, other than for a trial run.
pub(super) fn waiting(job: &Job) -> u64 {
    job.count() - started(job)
}

#[derive(Default)]
pub(super) struct ClassTable {
    rows: Vec<Class>,
    by_class: BTreeMap<ClassId, Row>,
    unused_rows: Vec<Row>,
    /// The classes that may have no jobs. They are kept until the next sweep, because a job leaves its
    /// class and joins it again at every change.
    maybe_empty: Vec<ClassId>,
}

impl ClassTable {
    pub(super) fn get(&self, Row(row): Row) -> &Class {
        &self.rows[row as usize]
    }

    pub(super) fn row_of(&self, class: ClassId) -> Option<Row> {
        self.by_class.get(&class).copied()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Class> {
        self.by_class.values().map(|row| self.get(*row))
    }

    pub(super) fn add_class(
        &mut self,
        request: Arc<ResolvedRequest>,
        other_queues: Vec<Arc<ResolvedRequest>>,
    ) -> Row {
        let id = request.class;
        let class = Class { request, other_queues, jobs: 0, started: 0 };
        let row = self.unused_rows.pop().unwrap_or(Row(self.rows.len() as u32));
        match self.rows.get_mut(row.0 as usize) {
            Some(unused) => *unused = class,
            None => self.rows.push(class),
        }
        self.by_class.insert(id, row);
        row
    }

    pub(super) fn add_job(&mut self, Row(row): Row, job: &Job) {
        let class = &mut self.rows[row as usize];
        class.jobs += job.count();
        class.started += started(job);
    }

    pub(super) fn remove_job(&mut self, Row(row): Row, job: &Job) {
        let class = &mut self.rows[row as usize];
        class.jobs -= job.count();
        class.started -= started(job);
        if class.jobs == 0 {
            self.maybe_empty.push(class.request.class);
        }
    }

    /// Puts these requests in place of their classes' present ones.
    pub(super) fn replace(&mut self, requests: &BTreeMap<ClassId, Arc<ResolvedRequest>>) {
        for class in &mut self.rows {
            for request in std::iter::once(&mut class.request).chain(&mut class.other_queues) {
                if let Some(new) = requests.get(&request.class) {
                    *request = new.clone();
                }
            }
        }
    }

    /// Drops the classes that have no jobs. Returns each class that their rows referred to.
    pub(super) fn sweep(&mut self) -> Vec<ClassId> {
        let mut released = Vec::new();
        for id in std::mem::take(&mut self.maybe_empty) {
            if let Some(row) = self.row_of(id)
                && self.get(row).jobs == 0
            {
                released.extend(self.get(row).requests().map(|request| request.class));
                self.by_class.remove(&id);
                self.unused_rows.push(row);
            }
        }
        released
    }
}
