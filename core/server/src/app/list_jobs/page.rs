//! Describes the jobs of one page of a listing.

use std::collections::{BTreeMap, BTreeSet};

use capstan_api::v1;
use capstan_engine::JobView;
use capstan_model::{EndCause, Job, JobRef};
use capstan_store::Store;

use super::query::Query;
use crate::{
    agents::slurm_variables,
    app::job_info::{add_events, add_outline, add_why, ended_view, public_info},
    txn::View,
};

/// How many jobs of a listing get `--why`. Each reads every host.
const MAX_WHYS: usize = 64;
/// A job whose array's indices make this many ranges takes the room of one more job.
const RANGES_PER_JOB: usize = 100;

/// A job that a listing has, before it is described.
pub(super) struct Entry {
    /// Entries are ordered by their groups first. Each selector has a group of its own.
    group: usize,
    pub(super) view: JobView,
    pub(super) earlier: Vec<Job>,
    /// Whether the job was read from the store, together with its earlier attempts.
    pub(super) is_from_store: bool,
}

impl Entry {
    pub(super) fn new(group: usize, view: JobView) -> Self {
        Self { group, view, earlier: Vec::new(), is_from_store: false }
    }

    pub(super) fn key(&self) -> (usize, JobRef) {
        (self.group, self.view.job.reference)
    }

    pub(super) fn lacks_attempts(&self, query: &Query) -> bool {
        !self.is_from_store && query.wants_attempts_of(&self.view.job)
    }

    pub(super) fn read_attempts(
        &mut self,
        store: &Store,
        query: &Query,
    ) -> capstan_store::Result<()> {
        if query.wants_attempts_of(&self.view.job) {
            self.earlier = store.earlier_attempts(&self.view.job)?;
        }
        Ok(())
    }

    /// How much of a page the entry takes, where a plain job takes 1.
    pub(super) fn size(&self, query: &Query) -> usize {
        let job = &self.view.job;
        let ranges = if has_array(query, job) { job.spec.array.runs() } else { 0 };
        1 + self.earlier.len() + ranges / RANGES_PER_JOB
    }
}

/// Whether a job is to be sent with every index of its array.
fn has_array(query: &Query, job: &Job) -> bool {
    let is_one_of_several = job.rest.is_empty() && job.spec.array.len() > 1;
    job.reference.index.is_some() && !(query.request.without_arrays && is_one_of_several)
}

/// One job of a page.
pub(super) struct Row {
    pub(super) info: v1::JobInfo,
    /// The job, if the caller is to be shown its command or its events, which are in the store.
    pub(super) stored: Option<Job>,
}

/// Adds to each job all that the engine knows of it.
#[derive(Clone, Copy)]
pub(super) struct Describer {
    /// How many more jobs of the whole listing may get `--why`.
    whys_left: usize,
}

impl Describer {
    pub(super) fn new() -> Self {
        Self { whys_left: MAX_WHYS }
    }

    /// Makes a row of each entry that is wanted.
    pub(super) fn describe(
        &mut self,
        view: &mut View,
        query: &Query,
        mut entries: Vec<Entry>,
    ) -> Vec<Row> {
        view_requeued(view, &mut entries);
        let mut rows = Vec::with_capacity(entries.len());
        for Entry { view: job_view, earlier, .. } in entries {
            if !query.wants(&job_view, &earlier) {
                continue;
            }
            let mut info = visible_info(view, query, &job_view);
            for attempt in earlier {
                info.earlier_attempts.push(visible_info(view, query, &ended_view(attempt)));
            }
            let job = job_view.job;
            info.array = has_array(query, &job).then(|| job.spec.array.to_string());
            if query.wants_details()
                && let Some((score, terms)) = view.explain_priority(job.reference)
            {
                info.score = Some(score);
                info.score_terms =
                    terms.into_iter().map(|(name, value)| v1::Term { name, value }).collect();
            }
            if query.request.why && self.whys_left > 0 {
                self.whys_left -= 1;
                if let Some(why) = view.why(job.reference) {
                    add_why(&mut info, &job, why, view.config());
                }
            }
            let mut stored = None;
            if query.caller.may_control(view.config(), &job.request.owner) {
                if query.wants_details() {
                    info.slurm_variables = slurm_variables(view.engine(), &job, false);
                }
                if query.wants_details() || !query.request.without_commands {
                    stored = Some(job);
                }
            }
            rows.push(Row { info, stored });
        }
        rows
    }
}

/// What the caller may know of a job's record.
fn visible_info(view: &View, query: &Query, job_view: &JobView) -> v1::JobInfo {
    let mut info = public_info(view.engine(), job_view, view.now());
    let job = &job_view.job;
    if !query.request.without_dependencies {
        info.dependency = job.spec.dependency.as_ref().map(ToString::to_string);
    }
    if query.caller.may_control(view.config(), &job.request.owner) {
        let labels = job.spec.labels.iter();
        info.labels = labels.map(|(key, value)| (key.to_string(), value.to_string())).collect();
    } else if job.end().is_some_and(|end| matches!(end.cause, EndCause::NotStarted(_))) {
        // The reason for a failed start names a path, which is private.
        info.reason = Some("Could not start".into());
    }
    info
}

/// Gives the engine's view, with its reason, to each job that the store had as active. A job that has
/// changed again since it was read stays as the store had it.
fn view_requeued(view: &View, entries: &mut [Entry]) {
    let is_requeued = |entry: &Entry| entry.is_from_store && entry.view.job.end().is_none();
    let requeued = entries.iter().filter(|entry| is_requeued(entry));
    let keys: BTreeSet<_> = requeued.map(|entry| entry.view.job.reference).collect();
    let ids = keys.iter().map(|key| key.id).collect();
    let mut current = BTreeMap::new();
    for job_view in view.engine().jobs_of(&ids, |job| keys.contains(&job.reference), view.now()) {
        current.insert(job_view.job.reference, job_view);
    }
    for entry in entries {
        if let Some(job_view) = current.get(&entry.view.job.reference)
            && job_view.job == entry.view.job
        {
            entry.view = job_view.clone();
        }
    }
}

/// Adds to each row the command that its caller is to be shown.
pub(super) fn add_commands(store: &Store, rows: &mut [Row]) -> capstan_store::Result<()> {
    // The elements of an array are next to each other, and share one outline.
    let mut outline_id = None;
    let mut outline = None;
    for Row { info, stored } in rows {
        let Some(job) = stored else { continue };
        let id = job.reference.id;
        if outline_id != Some(id) {
            outline = store.outline(id)?;
            outline_id = Some(id);
        }
        if let Some(outline) = &outline {
            add_outline(info, outline);
            for attempt in &mut info.earlier_attempts {
                add_outline(attempt, outline);
            }
        }
    }
    Ok(())
}

/// Adds to each row the events that its caller is to be shown.
pub(super) fn add_stored_events(store: &Store, rows: &mut [Row]) -> capstan_store::Result<()> {
    for Row { info, stored } in rows {
        if let Some(job) = stored {
            add_events(info, job, store.events(job.reference)?);
        }
    }
    Ok(())
}
