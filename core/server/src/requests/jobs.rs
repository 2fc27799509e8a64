//! Listings of jobs.

use std::collections::{BTreeMap, BTreeSet};

use capstan_api::v1;
use capstan_engine::{Caller, JobView};
use capstan_model::{EndCause, Job, JobId, JobRef, JobState, PolicyKind, Timestamp};
use capstan_store::Outline;
use tonic::Status;

use super::{
    Client,
    budget::Item,
    filter::Filter,
    job_info::{add_outline, ended_view, public_info, ruled_out},
    lookups::Lookups,
};
use crate::controller::Controller;

/// Each costs a sort of its queue.
const MAX_WHYS: usize = 64;
const JOBS_PER_MESSAGE: usize = 500;

/// A listing under way. Which jobs it has, and the state of those that have not ended, are of one moment.
pub(crate) struct Listing {
    caller: Caller,
    filter: Filter,
    request: v1::ListJobsRequest,
    views: std::vec::IntoIter<JobView>,
    /// Those that have ended, whose records are read as their turn comes.
    ended: std::vec::IntoIter<JobRef>,
    not_found: Vec<String>,
    whys_left: usize,
}

impl Listing {
    pub(crate) fn is_over(&self) -> bool {
        self.views.len() + self.ended.len() == 0
    }
}

fn is_among(states: &[String], state: JobState) -> bool {
    states.is_empty() || states.iter().any(|name| name == state.name())
}

impl Controller {
    pub(crate) fn begin_listing(
        &mut self,
        Client { caller, .. }: &Client,
        mut request: v1::ListJobsRequest,
    ) -> Result<Listing, Status> {
        // A reason is true only of a job that has had its pass.
        self.advance();
        let mut lookups = Lookups::default();
        let filter = self.filter(caller, request.filter.take(), &mut lookups.budget)?;
        let (mut views, not_found) = self.selected_views(&filter, &mut lookups)?;
        let mut ended = Vec::new();
        if filter.selectors.is_empty() {
            let may_be_wanted =
                |job: &Job| job.run().is_some() || is_among(&request.states, job.state());
            views =
                self.engine.jobs(None, |job| may_be_wanted(job) && filter.admits(job), self.now);
            if request.ended {
                let since = request.ended_since.map_or(self.recently(), capstan_api::from_seconds);
                ended = self.store(|store| store.ended_since(since))?;
            }
        }
        let (caller, views, ended) = (caller.clone(), views.into_iter(), ended.into_iter());
        Ok(Listing { caller, filter, request, views, ended, not_found, whys_left: MAX_WHYS })
    }

    /// The next message of a listing.
    pub(crate) fn list_more(&mut self, listing: &mut Listing) -> Result<v1::ListJobsReply, Status> {
        let (caller, filter, request) = (&listing.caller, &listing.filter, &listing.request);
        let mut views: Vec<_> = listing.views.by_ref().take(JOBS_PER_MESSAGE).collect();
        for job in listing.ended.by_ref().take(JOBS_PER_MESSAGE - views.len()) {
            let record = self.store_only(|store| store.ended(job))?;
            views.extend(record.filter(|job| filter.admits(job)).map(ended_view));
        }
        let (mut jobs, mut outline) = (Vec::with_capacity(views.len()), None);
        for view in views.iter().filter(|view| is_among(&request.states, view.state)) {
            let mut info = self.info(caller, view, request, &mut outline)?;
            if request.why && listing.whys_left > 0 {
                listing.whys_left -= 1;
                self.add_why(&mut info, &view.job);
            }
            jobs.push(info);
        }
        Ok(v1::ListJobsReply { jobs, not_found: std::mem::take(&mut listing.not_found) })
    }

    fn add_why(&mut self, info: &mut v1::JobInfo, job: &Job) {
        let Some(why) = self.engine.why(job.reference, self.now) else { return };
        let queue = self.engine.config().queue(&job.request.queue);
        let room_time = why.room_at.map(Timestamp::as_secs_f64);
        let is_next = why.place.is_some_and(|(place, _)| place == 1) && why.in_higher_queues == 0;
        info.expected_start_time = info.expected_start_time.or(room_time.filter(|_| is_next));
        info.why = Some(v1::WhyInfo {
            place: why.place.map(|(place, _)| place),
            waiting: why.place.map_or(0, |(_, all)| all),
            behind: why.behind.map(|job| job.to_string()),
            in_higher_queues: why.in_higher_queues,
            policy: queue
                .map(|queue| queue.policy(PolicyKind::Priority).module.to_string())
                .unwrap_or_default(),
            fairshare_factor: why.factor,
            limits: why.limits,
            ruled_out: why.hosts.into_iter().map(ruled_out).collect(),
            in_the_way: why.in_the_way.iter().map(ToString::to_string).collect(),
            room_time,
        });
    }

    /// The jobs that a filter's selectors name, and the selectors that name none.
    fn selected_views(
        &mut self,
        filter: &Filter,
        lookups: &mut Lookups,
    ) -> Result<(Vec<JobView>, Vec<String>), Status> {
        let mut unlisted: BTreeSet<_> =
            filter.selectors.iter().map(|selector| selector.id).collect();
        let mut live = BTreeMap::<_, Vec<_>>::new();
        for view in self.engine.jobs_of(&unlisted, |job| filter.admits(job), self.now) {
            live.entry(view.job.reference.id).or_default().push(view);
        }
        let (mut views, mut not_found) = (Vec::new(), Vec::new());
        for selector in &filter.selectors {
            let (live, first) = (live.entry(selector.id).or_default(), views.len());
            lookups
                .budget
                .spend(Item::Comparisons, live.iter().map(|view| 1 + view.job.rest.runs()).sum())?;
            for view in live {
                if let Some((job, _)) = view.job.selected(selector) {
                    views.push(JobView { job, ..view.clone() });
                }
            }
            for whole in lookups.ended_of(self, selector.id)?.iter() {
                if let Some((job, _)) = whole.selected(selector)
                    && filter.admits(&job)
                {
                    views.push(ended_view(job));
                }
            }
            let found = &mut views[first..];
            found.sort_by_key(|view| view.job.reference);
            if found.is_empty() {
                not_found.push(selector.to_string());
            }
            if !unlisted.remove(&selector.id) {
                lookups.budget.spend(Item::Jobs, found.len())?;
            }
        }
        Ok((views, not_found))
    }

    fn info(
        &mut self,
        caller: &Caller,
        view: &JobView,
        request: &v1::ListJobsRequest,
        outline: &mut Option<(JobId, Option<Outline>)>,
    ) -> Result<v1::JobInfo, Status> {
        let details = request.details || request.why;
        let (mut info, job) = (public_info(&self.engine, view, self.now), view.job.reference);
        if let Some((score, terms)) =
            details.then(|| self.engine.explain_priority(job, self.now)).flatten()
        {
            (info.score, info.score_terms) = (
                Some(score),
                terms.into_iter().map(|(name, value)| v1::Term { name, value }).collect(),
            );
        }
        if !caller.may_control(self.engine.config(), &view.job.request.owner) {
            // The reason for a failed start names a path.
            let is_private =
                view.job.end().is_some_and(|end| matches!(end.cause, EndCause::NotStarted(_)));
            return Ok(v1::JobInfo {
                reason: if is_private { Some("Could not start".into()) } else { info.reason },
                ..info
            });
        }
        info.labels = view
            .job
            .spec
            .labels
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()))
            .collect();
        if !request.without_commands && outline.as_ref().is_none_or(|(id, _)| *id != job.id) {
            *outline = Some((job.id, self.store_only(|store| store.outline(job.id))?));
        }
        outline
            .iter()
            .flat_map(|(_, outline)| outline)
            .for_each(|outline| add_outline(&mut info, outline));
        if details {
            info.slurm_variables = crate::variables::slurm(&self.engine, &view.job, false);
            let event = |at: Timestamp, text| v1::Event { time: at.as_secs_f64(), text };
            let stored = self
                .store(|store| store.events(job))?
                .into_iter()
                .map(|(at, text)| event(at, text));
            let start = view
                .job
                .latest_run()
                .map(|run| event(run.started, capstan_model::JobEvent::start_of(run).to_string()));
            let end = view.job.end().map(|end| event(end.at, end.to_string()));
            info.events = stored.chain(start).chain(end).collect();
            info.events.sort_by(|a, b| a.time.total_cmp(&b.time));
        }
        Ok(info)
    }
}
