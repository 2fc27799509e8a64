//! Lists jobs, a page at a time.
//!
//! One step on the core takes a listing's active jobs. All its other jobs come from the history
//! reader, which sees that step's commit or a later one, and leaves out the jobs that were taken. So a
//! job that ends or is requeued meanwhile is neither lost nor listed twice.

mod page;
mod query;
mod stored;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use capstan_api::{peer::Peer, v1};
use capstan_engine::JobView;
use capstan_model::{Indices, Job, JobRef, JobSelector};
use capstan_store::Store;
use page::{Describer, Entry, Row, add_commands, add_stored_events};
use query::Query;
use stored::{ActiveJobs, Reading, StoredJobs};

use super::{
    App,
    request::{Budget, Item},
};
use crate::{
    error::Result,
    history::HistoryReader,
    txn::{CoreHandle, View},
};

const JOBS_PER_PAGE: usize = 500;

/// Begins a listing. Its active jobs, and their states, are of this moment.
pub(crate) async fn list_jobs(
    app: &App,
    caller: Peer,
    request: v1::ListJobsRequest,
) -> Result<JobListing> {
    let authenticator = app.authenticator.clone();
    let core = app.core.clone();
    let history = app.history.clone();
    let begin = move |view: &mut View| {
        let caller = authenticator.identify(view, caller)?.caller;
        // A pending job's reason is true only after a pass has tried the job.
        view.run_pass();
        let mut budget = Budget::default();
        let query = Arc::new(Query::resolve(view, caller, request, &mut budget)?);
        let Selection { active, stored } = if query.filter.selectors().is_empty() {
            select_by_filter(view, &query)
        } else {
            select_by_id(view, &query, &mut budget)?
        };
        let mut listing = JobListing {
            core,
            history,
            query,
            budget,
            active,
            stored,
            describer: Describer::new(),
            first_page: None,
        };
        listing.describe_first_page(view)?;
        Ok(listing)
    };
    app.core.read_paced(begin).await
}

/// Where a listing's jobs come from.
struct Selection {
    /// The active jobs in the listing's order, each with its group.
    active: VecDeque<(usize, JobView)>,
    stored: Option<StoredJobs>,
}

fn select_by_filter(view: &View, query: &Arc<Query>) -> Selection {
    let mut jobs = view.engine().jobs(None, |job| query.may_want(job), view.now());
    if query.request.by_id {
        jobs.sort_by_cached_key(|job_view| job_view.job.reference);
    }
    let stored = (query.request.ended && query.wants_ended_states()).then(|| {
        let active = ActiveJobs::new(jobs.iter().map(|job_view| &job_view.job));
        StoredJobs::searched(query.clone(), active)
    });
    Selection { active: jobs.into_iter().map(|job_view| (0, job_view)).collect(), stored }
}

/// Selects the jobs that a filter's selectors name, in the selectors' order.
fn select_by_id(view: &View, query: &Arc<Query>, budget: &mut Budget) -> Result<Selection> {
    let mut selectors: Vec<_> = query.filter.selectors().iter().collect();
    if query.request.by_id {
        selectors.sort_by_key(|it| (it.id, it.indices.as_ref().and_then(Indices::first)));
    }
    let records = named_records(view, query, budget)?;
    let mut listed = BTreeSet::new();
    let mut active = VecDeque::new();
    let mut readings = Vec::new();
    for (group, selector) in selectors.into_iter().enumerate() {
        let mut found = Vec::new();
        for candidate in view.engine().candidates(selector) {
            if let Some(job_view) = records.get(&candidate.reference)
                && let Some(job) = candidate.narrowed(selector)
            {
                found.push(JobView { job, ..job_view.clone() });
            }
        }
        let is_repeated = !listed.insert(selector.id);
        if is_repeated {
            budget.spend(Item::Jobs, found.len())?;
        }
        if found.is_empty() || (query.wants_ended_states() && !is_all_of(selector, &found)) {
            let mut reading = Reading::new(selector.clone(), group);
            reading.is_missing = found.is_empty();
            reading.is_repeated = is_repeated;
            readings.push(reading);
        }
        found.sort_by_key(|job_view| job_view.job.reference);
        active.extend(found.into_iter().map(|job_view| (group, job_view)));
    }
    let stored = (!readings.is_empty()).then(|| {
        let taken = ActiveJobs::new(records.values().map(|job_view| &job_view.job));
        StoredJobs::named(query.clone(), taken, readings)
    });
    Ok(Selection { active, stored })
}

/// The views of the active records that the filter admits and that its selectors may name.
fn named_records(
    view: &View,
    query: &Query,
    budget: &mut Budget,
) -> Result<BTreeMap<JobRef, JobView>> {
    let mut keys = BTreeSet::new();
    for selector in query.filter.selectors() {
        let is_one = selector.indices.as_ref().and_then(Indices::only).is_some();
        for job in view.engine().candidates(selector) {
            budget.spend(Item::Comparisons, if is_one { 1 } else { 1 + job.rest.runs() })?;
            keys.insert(job.reference);
        }
    }
    let ids = keys.iter().map(|key| key.id).collect();
    let is_wanted = |job: &Job| keys.contains(&job.reference) && query.filter.admits(job);
    let views = view.engine().jobs_of(&ids, is_wanted, view.now());
    Ok(views.into_iter().map(|job_view| (job_view.job.reference, job_view)).collect())
}

/// Whether these jobs are all that a selector can name, so that the store has no more.
fn is_all_of(selector: &JobSelector, jobs: &[JobView]) -> bool {
    let Some(first) = jobs.first() else { return false };
    let named = selector.indices.as_ref().unwrap_or(&first.job.spec.array).len().max(1);
    jobs.iter().map(|job_view| job_view.job.count()).sum::<u64>() == named
}

/// A listing under way. It holds its active jobs in memory until it is dropped.
pub(crate) struct JobListing {
    core: CoreHandle,
    history: HistoryReader,
    query: Arc<Query>,
    budget: Budget,
    active: VecDeque<(usize, JobView)>,
    stored: Option<StoredJobs>,
    describer: Describer,
    /// The first page with its events, if the first step could make it.
    first_page: Option<Vec<Row>>,
}

impl JobListing {
    /// Whether another page follows the last that [`Self::next_page`] returned.
    pub(crate) fn has_more(&self) -> bool {
        let has_more = |stored: &StoredJobs| !stored.is_finished() || !stored.ready.is_empty();
        !self.active.is_empty() || self.stored.as_ref().is_some_and(has_more)
    }

    /// Most listings are one page of active jobs. Describing those at once spares them a second step.
    fn describe_first_page(&mut self, view: &mut View) -> Result<()> {
        let mut first = self.active.iter().take(JOBS_PER_PAGE);
        if self.stored.is_some() || first.any(|(_, it)| self.query.wants_attempts_of(&it.job)) {
            return Ok(());
        }
        let mut entries = Vec::new();
        self.fill(&mut entries, &mut { JOBS_PER_PAGE });
        let mut rows = self.describer.describe(view, &self.query, entries);
        if self.query.wants_details() {
            view.read_store(|store| add_stored_events(store, &mut rows))?;
        }
        self.first_page = Some(rows);
        Ok(())
    }

    /// The next entry, or `None` if there is none or the store must be read to tell which is next.
    fn pop(&mut self) -> Option<Entry> {
        let active = self.active.front().map(|(group, view)| (*group, view.job.reference));
        let is_active_first = active.is_some() && self.query.lists_active_first();
        if !is_active_first && let Some(stored) = &mut self.stored {
            match stored.ready.front() {
                None if !stored.is_finished() => return None,
                Some(entry) if active.is_none_or(|active| entry.key() < active) => {
                    return stored.ready.pop_front();
                }
                _ => {}
            }
        }
        self.active.pop_front().map(|(group, view)| Entry::new(group, view))
    }

    /// Adds entries to a page while it has room and they are at hand.
    fn fill(&mut self, entries: &mut Vec<Entry>, room: &mut usize) {
        while *room > 0
            && let Some(entry) = self.pop()
        {
            *room = room.saturating_sub(entry.size(&self.query));
            entries.push(entry);
        }
    }

    /// The entries of the next page, with their earlier attempts.
    async fn next_entries(&mut self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut room = JOBS_PER_PAGE;
        self.fill(&mut entries, &mut room);
        while room > 0
            && let Some(stored) = self.stored.take_if(|stored| !stored.is_finished())
        {
            let mut stored = self.history.advance(stored, StoredJobs::step).await?;
            self.budget.spend(Item::Jobs, std::mem::take(&mut stored.repeats))?;
            self.stored = Some(stored);
            self.fill(&mut entries, &mut room);
        }
        if !entries.iter().any(|entry| entry.lacks_attempts(&self.query)) {
            return Ok(entries);
        }
        let query = self.query.clone();
        let add_attempts = move |entries: &mut Vec<Entry>, store: &Store| {
            for entry in entries.iter_mut().filter(|entry| entry.lacks_attempts(&query)) {
                entry.read_attempts(store, &query)?;
            }
            Ok(())
        };
        self.history.advance(entries, add_attempts).await
    }

    async fn next_rows(&mut self) -> Result<Vec<Row>> {
        let entries = self.next_entries().await?;
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let mut describer = self.describer;
        let query = self.query.clone();
        let describe = move |view: &mut View| {
            let rows = describer.describe(view, &query, entries);
            Ok((rows, describer))
        };
        let (rows, describer) = self.core.read_paced(describe).await?;
        self.describer = describer;
        Ok(rows)
    }

    /// Returns the next page. Every listing has a first page, even if that is empty.
    pub(crate) async fn next_page(&mut self) -> Result<v1::ListJobsReply> {
        let needs_commands = !self.query.request.without_commands;
        let needs_events = self.query.wants_details() && self.first_page.is_none();
        let mut rows = match self.first_page.take() {
            Some(rows) => rows,
            None => self.next_rows().await?,
        };
        if (needs_commands || needs_events) && rows.iter().any(|row| row.stored.is_some()) {
            let complete = move |rows: &mut Vec<Row>, store: &Store| {
                if needs_commands {
                    add_commands(store, rows)?;
                }
                if needs_events {
                    add_stored_events(store, rows)?;
                }
                Ok(())
            };
            rows = self.history.advance(rows, complete).await?;
        }
        let not_found = self.stored.as_mut().map(|stored| std::mem::take(&mut stored.not_found));
        let jobs = rows.into_iter().map(|row| row.info).collect();
        Ok(v1::ListJobsReply { jobs, not_found: not_found.unwrap_or_default() })
    }
}
