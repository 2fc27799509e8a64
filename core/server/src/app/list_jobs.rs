//! Lists jobs, a page at a time.
//!
//! One step on the core fixes which jobs a listing has: it takes the active jobs and the ids of the
//! ended jobs at the same commit, or a job that ended in between would be lost or listed twice. That
//! step also reads the first page's ended jobs and events, so that they agree. The ended jobs and
//! events of later pages, and all commands, come from the history reader.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    vec,
};

use capstan_api::{peer::Peer, v1};
use capstan_engine::{Caller, JobView};
use capstan_model::{EndCause, Job, JobRef, JobState};
use capstan_store::Store;

use super::{
    App,
    job_info::{add_events, add_outline, add_why, ended_view, public_info},
    request::{Filter, Item, Lookups, recent_since},
};
use crate::{
    agents::slurm_variables,
    error::Result,
    history::HistoryReader,
    txn::{CoreHandle, View},
};

/// How many jobs of a listing get `--why`. Each costs a sort of its queue.
const MAX_WHYS: usize = 64;
const JOBS_PER_PAGE: usize = 500;

/// Begins a listing. Which jobs it has, and the state of its active jobs, are of this moment.
pub(crate) async fn list_jobs(
    app: &App,
    caller: Peer,
    mut request: v1::ListJobsRequest,
) -> Result<JobListing> {
    let authenticator = app.authenticator.clone();
    let core = app.core.clone();
    let history = app.history.clone();
    let begin = move |view: &mut View| {
        let caller = authenticator.identify(view, caller)?.caller;
        // A pending job's reason is true only after a pass has tried the job.
        view.run_pass();
        let mut lookups = Lookups::default();
        let filter = Filter::resolve(view, &caller, request.filter.take(), &mut lookups.budget)?;
        let query = Arc::new(Query { caller, filter, request });
        let Selection { jobs, ended, not_found } = if query.filter.selectors().is_empty() {
            select_by_filter(view, &query)?
        } else {
            select_by_id(view, &query.filter, &mut lookups)?
        };
        // Most listings have one page, which this step describes too, to spare them a second step.
        let mut jobs = jobs.into_iter();
        let mut first_page = Page { rows: Vec::new(), room: JOBS_PER_PAGE, whys_left: MAX_WHYS };
        let mut ended = ended.into_iter();
        let mut first_jobs = first_page.take_from(&mut jobs);
        let first_ended = first_page.take_from(&mut ended);
        if !first_ended.is_empty() {
            first_jobs
                .extend(view.read_store(|store| read_ended(store, &query, &first_ended))?.jobs);
        }
        first_page.describe(view, &query, first_jobs);
        if query.wants_details() {
            view.read_store(|store| add_stored_events(store, &mut first_page.rows))?;
        }
        Ok(JobListing {
            core,
            history,
            query,
            jobs,
            ended,
            not_found,
            page: first_page,
            is_first_page: true,
        })
    };
    app.core.read_paced(begin).await
}

/// What a listing's caller asked for.
struct Query {
    caller: Caller,
    filter: Filter,
    request: v1::ListJobsRequest,
}

impl Query {
    fn wants_state(&self, state: JobState) -> bool {
        let states = &self.request.states;
        states.is_empty() || states.iter().any(|name| name == state.name())
    }

    fn wants_details(&self) -> bool {
        self.request.details || self.request.why
    }
}

/// The jobs that a listing has.
#[derive(Default)]
struct Selection {
    jobs: Vec<JobView>,
    /// More jobs, which have ended and whose records have yet to be read and filtered.
    ended: Vec<JobRef>,
    /// The selectors that name no job.
    not_found: Vec<String>,
}

fn select_by_filter(view: &mut View, query: &Query) -> Result<Selection> {
    // A started job's state depends on its host too, so that state is checked once the job has a view.
    let may_be_wanted = |job: &Job| {
        (job.run().is_some() || query.wants_state(job.state())) && query.filter.admits(job)
    };
    let jobs = view.engine().jobs(None, may_be_wanted, view.now());
    let mut ended = Vec::new();
    if query.request.ended {
        let since = query.request.ended_since.map_or(recent_since(view), capstan_api::from_seconds);
        ended = view.read_store(|store| store.ended_since(since))?;
    }
    Ok(Selection { jobs, ended, not_found: Vec::new() })
}

/// Selects the jobs that a filter's selectors name, in the selectors' order.
fn select_by_id(view: &mut View, filter: &Filter, lookups: &mut Lookups) -> Result<Selection> {
    let mut unlisted: BTreeSet<_> = filter.selectors().iter().map(|selector| selector.id).collect();
    let mut active = BTreeMap::<_, Vec<_>>::new();
    for job_view in view.engine().jobs_of(&unlisted, |job| filter.admits(job), view.now()) {
        active.entry(job_view.job.reference.id).or_default().push(job_view);
    }
    let mut selection = Selection::default();
    for selector in filter.selectors() {
        let active = active.entry(selector.id).or_default();
        let comparisons = active.iter().map(|job_view| 1 + job_view.job.rest.runs()).sum();
        lookups.budget.spend(Item::Comparisons, comparisons)?;
        let mut found = Vec::new();
        for job_view in active {
            if let Some((job, _)) = job_view.job.selected(selector) {
                found.push(JobView { job, ..job_view.clone() });
            }
        }
        for record in lookups.ended_of(view, selector.id)?.iter() {
            if let Some((job, _)) = record.selected(selector)
                && filter.admits(&job)
            {
                found.push(ended_view(job));
            }
        }
        if found.is_empty() {
            selection.not_found.push(selector.to_string());
        }
        let is_repeated = !unlisted.remove(&selector.id);
        if is_repeated {
            lookups.budget.spend(Item::Jobs, found.len())?;
        }
        found.sort_by_key(|job_view| job_view.job.reference);
        selection.jobs.append(&mut found);
    }
    Ok(selection)
}

/// What the store now has for some jobs that had ended when the listing began.
#[derive(Default)]
struct EndedJobs {
    /// The jobs that are still ended, and that the filter admits.
    jobs: Vec<JobView>,
    /// The jobs that have been requeued or purged since.
    missing: Vec<JobRef>,
}

fn read_ended(
    store: &Store,
    query: &Query,
    references: &[JobRef],
) -> capstan_store::Result<EndedJobs> {
    let mut ended = EndedJobs::default();
    for &reference in references {
        match store.ended(reference)? {
            Some(job) if query.filter.admits(&job) => ended.jobs.push(ended_view(job)),
            Some(_) => {}
            None => ended.missing.push(reference),
        }
    }
    Ok(ended)
}

impl EndedJobs {
    /// Returns the jobs in the order of their ids, with each requeued job as it is now. A requeued job
    /// is in the engine, or else has ended again and is in the store.
    fn with_requeued(self, view: &mut View, query: &Query) -> Result<Vec<JobView>> {
        let Self { mut jobs, missing } = self;
        if missing.is_empty() {
            return Ok(jobs);
        }
        let ids = missing.iter().map(|reference| reference.id).collect();
        let is_wanted = |job: &Job| missing.contains(&job.reference) && query.filter.admits(job);
        jobs.extend(view.engine().jobs_of(&ids, is_wanted, view.now()));
        jobs.extend(view.read_store(|store| read_ended(store, query, &missing))?.jobs);
        jobs.sort_by_key(|job_view| job_view.job.reference);
        Ok(jobs)
    }
}

/// One job of a page.
struct Row {
    info: v1::JobInfo,
    /// The job, if the caller is to be shown its command or its events, which are in the store.
    stored: Option<Job>,
}

/// The page that is being filled.
#[derive(Default)]
struct Page {
    rows: Vec<Row>,
    /// How many more jobs may be considered for this page. A job that is filtered out counts too.
    room: usize,
    /// How many more jobs of the whole listing may get `--why`.
    whys_left: usize,
}

impl Page {
    /// Takes as many of `source` as the page has room for.
    fn take_from<T>(&mut self, source: &mut vec::IntoIter<T>) -> Vec<T> {
        let taken: Vec<_> = source.take(self.room).collect();
        self.room -= taken.len();
        taken
    }

    /// Adds a row for each job that is in a wanted state, with all that the engine knows of the job.
    fn describe(&mut self, view: &mut View, query: &Query, jobs: Vec<JobView>) {
        self.rows.reserve(jobs.len());
        for job_view in jobs {
            if !query.wants_state(job_view.state) {
                continue;
            }
            let mut info = public_info(view.engine(), &job_view, view.now());
            let job = job_view.job;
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
                let labels = job.spec.labels.iter();
                info.labels =
                    labels.map(|(key, value)| (key.to_string(), value.to_string())).collect();
                if query.wants_details() {
                    info.slurm_variables = slurm_variables(view.engine(), &job, false);
                }
                if query.wants_details() || !query.request.without_commands {
                    stored = Some(job);
                }
            } else if job.end().is_some_and(|end| matches!(end.cause, EndCause::NotStarted(_))) {
                // The reason for a failed start names a path, which is private.
                info.reason = Some("Could not start".into());
            }
            self.rows.push(Row { info, stored });
        }
    }
}

/// Adds to each row the command that its caller is to be shown.
fn add_commands(store: &Store, rows: &mut [Row]) -> capstan_store::Result<()> {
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
        }
    }
    Ok(())
}

/// Adds to each row the events that its caller is to be shown.
fn add_stored_events(store: &Store, rows: &mut [Row]) -> capstan_store::Result<()> {
    for Row { info, stored } in rows {
        if let Some(job) = stored {
            add_events(info, job, store.events(job.reference)?);
        }
    }
    Ok(())
}

/// A listing under way. It holds its jobs in memory until it is dropped.
pub(crate) struct JobListing {
    core: CoreHandle,
    history: HistoryReader,
    query: Arc<Query>,
    jobs: vec::IntoIter<JobView>,
    ended: vec::IntoIter<JobRef>,
    not_found: Vec<String>,
    page: Page,
    /// Whether `page` is the first page, whose rows have their events already.
    is_first_page: bool,
}

impl JobListing {
    /// Whether another page follows the last that [`Self::next_page`] returned.
    pub(crate) fn has_more(&self) -> bool {
        self.jobs.len() + self.ended.len() > 0
    }

    /// Returns the next page. Every listing has a first page, even if that is empty.
    pub(crate) async fn next_page(&mut self) -> Result<v1::ListJobsReply> {
        let mut jobs = self.page.take_from(&mut self.jobs);
        let references = self.page.take_from(&mut self.ended);
        let mut ended = EndedJobs::default();
        if !references.is_empty() {
            let query = self.query.clone();
            ended = self.history.read(move |store| read_ended(store, &query, &references)).await?;
        }
        if !jobs.is_empty() || !ended.jobs.is_empty() || !ended.missing.is_empty() {
            let mut page = std::mem::take(&mut self.page);
            let query = self.query.clone();
            let describe = move |view: &mut View| {
                jobs.extend(ended.with_requeued(view, &query)?);
                page.describe(view, &query, jobs);
                Ok(page)
            };
            self.page = self.core.read_paced(describe).await?;
        }
        let mut rows = std::mem::take(&mut self.page.rows);
        self.page.room = JOBS_PER_PAGE;
        let needs_commands = !self.query.request.without_commands;
        let needs_events = self.query.wants_details() && !self.is_first_page;
        self.is_first_page = false;
        if (needs_commands || needs_events) && rows.iter().any(|row| row.stored.is_some()) {
            let complete = move |store: &Store| {
                if needs_commands {
                    add_commands(store, &mut rows)?;
                }
                if needs_events {
                    add_stored_events(store, &mut rows)?;
                }
                Ok(std::mem::take(&mut rows))
            };
            rows = self.history.read(complete).await?;
        }
        let jobs = rows.into_iter().map(|row| row.info).collect();
        Ok(v1::ListJobsReply { jobs, not_found: std::mem::take(&mut self.not_found) })
    }
}
