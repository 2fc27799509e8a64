//! Listings of jobs.

use std::time::Duration;

use capstan_api::v1;
use capstan_engine::{Caller, Engine, JobView};
use capstan_model::{
    EndCause, Exit, Job, JobId, JobRef, JobSelector, JobState, Placeholders, PolicyKind, Seat,
    StopCause, Timestamp,
};
use capstan_store::Outline;
use tonic::Status;

use super::{Client, filter::Filter};
use crate::controller::Controller;

/// Each costs a sort of its queue.
const MOST_WHYS: usize = 64;
const JOBS_PER_MESSAGE: usize = 500;

fn seconds(span: Duration) -> f64 {
    span.as_secs_f64()
}

fn ended_view(job: Job) -> JobView {
    let run_limit = job.latest_run().map_or(job.request.run_limit, |run| run.limits.run);
    JobView {
        state: job.state(),
        reason: None,
        requirement: None,
        run_limit,
        sampled: None,
        is_eligible: false,
        is_first: false,
        expected_start: None,
        job,
    }
}

/// The kind of its reason.
fn cause(JobView { job, reason, is_first, .. }: &JobView) -> Option<&'static str> {
    if let Some(run) = job.run() {
        let requeues = run.stopping.as_ref().is_some_and(StopCause::requeues);
        return run.is_draining().then_some(if requeues { "requeueing" } else { "ending" });
    }
    Some(match job.end().map(|end| &end.cause) {
        None => reason
            .as_ref()?
            .code()
            .map(|code| if code == "room" && !is_first { "turn" } else { code })?,
        Some(EndCause::Finished) => "finished",
        Some(EndCause::RunLimit(_)) => "run-limit",
        Some(EndCause::MemoryLimit(_) | EndCause::Stopped(StopCause::MemoryLimit(_))) => {
            "memory-limit"
        }
        Some(EndCause::Stopped(StopCause::Displaced(_) | StopCause::Preempted(_))) => "preempted",
        Some(EndCause::Stopped(_)) => "killed",
        Some(EndCause::NotStarted(_) | EndCause::PreExecFailed(_)) => "not-started",
        Some(EndCause::HostFailed(_) | EndCause::Lost(_)) => "lost",
    })
}

fn seat_info(seat: &Seat, usable_slots: u32) -> v1::SeatInfo {
    let gpus = seat.gpus.iter().map(|(device, part)| (*device, part.as_f64())).collect();
    v1::SeatInfo {
        host: seat.host.to_string(),
        slots: seat.slots,
        memory_bytes: seat.memory.0,
        gpus,
        usable_slots,
    }
}

/// What anyone who sees a job may know of it.
fn public_info(engine: &Engine, view: &JobView, now: Timestamp) -> v1::JobInfo {
    let JobView {
        job,
        state,
        reason,
        requirement,
        run_limit,
        sampled,
        is_eligible,
        expected_start,
        ..
    } = view;
    let (request, spec, run, end) = (&job.request, &job.spec, job.latest_run(), job.end());
    let (seats, until) = (run.map_or(&[][..], |run| &run.seats), end.map_or(now, |end| end.at));
    let (exit, used) =
        (end.and_then(|end| end.exit), end.filter(|_| run.is_some()).map(|end| end.used));
    v1::JobInfo {
        id: job.reference.id.0,
        index: job.reference.index,
        more_indices: job.rest.to_string(),
        name: spec.name.clone(),
        user: request.owner.name.to_string(),
        queue: request.queue.to_string(),
        project: request.project.to_string(),
        state: state.name().into(),
        hosts: seats.iter().map(|seat| seat.host.to_string()).collect(),
        slots: request.slots,
        attempts: job.attempts,
        exit_code: exit.map(Exit::code),
        signal: exit
            .and_then(|exit| if let Exit::Signal(signal) = exit { Some(signal) } else { None }),
        reason: end.map(ToString::to_string).or_else(|| reason.as_ref().map(ToString::to_string)),
        allocation: seats
            .iter()
            .map(|seat| seat_info(seat, engine.usable_slots(job, seat)))
            .collect(),
        from_host: spec.from_host.to_string(),
        submit_time: spec.submitted.as_secs_f64(),
        start_time: run.map(|run| run.started.as_secs_f64()),
        end_time: end.map(|end| end.at.as_secs_f64()),
        begin_time: spec.begin.map(Timestamp::as_secs_f64),
        run_time_s: run.map(|run| seconds(run.run_time(until))),
        suspended_time_s: run.map(|run| {
            seconds(until.since(run.started).saturating_sub(run.run_time(until) + run.setup))
        }),
        cpu_time_s: used.map(|used| used.cpu).or(sampled.map(|(_, cpu)| cpu)).map(seconds),
        memory_bytes: sampled.map(|(memory, _)| memory.0),
        peak_memory_bytes: used.map(|used| used.peak_memory.0),
        run_limit_s: run_limit.map(seconds),
        memory_limit_bytes: run
            .map_or(spec.memory_limit, |run| run.limits.memory)
            .map(|size| size.0),
        total_memory_limit_bytes: run.and_then(|run| run.limits.total_memory).map(|size| size.0),
        requirement: request.requirement.to_string(),
        effective_requirement: requirement.as_deref().map(String::from),
        requested_hosts: request.hosts.iter().map(ToString::to_string).collect(),
        dependency: spec.after.as_ref().map(ToString::to_string),
        array_limit: spec.array_limit,
        exclusive: request.exclusive,
        interactive: spec.interactive,
        rerunnable: run.map(|run| run.limits.lease.is_some()).or(spec.rerunnable),
        account: (!request.account.is_empty()).then(|| request.account.to_string()),
        qos: (!request.qos.is_empty()).then(|| request.qos.to_string()),
        nice: spec.nice,
        requeue: spec.requeue,
        site_factor: spec.site_factor,
        eligible: *is_eligible,
        eligible_time: job.eligible_since.as_secs_f64(),
        expected_start_time: expected_start.map(Timestamp::as_secs_f64),
        cause: cause(view).map(String::from),
        killed_by: end.and_then(|end| match &end.cause {
            EndCause::Stopped(StopCause::Killed(user) | StopCause::Dismissed(user)) => {
                Some(user.to_string())
            }
            _ => None,
        }),
        uid: request.owner.uid,
        gid: request.owner.gid,
        dialect: ["native", "lsf", "slurm"][spec.dialect as usize].into(),
        array: job.reference.index.map(|_| spec.array.to_string()),
        number: job.numbering().of(job.reference.index),
        tasks: Some(v1::Tasks {
            counted: spec.tasks.are_counted,
            slots_each: spec.tasks.slots_each,
        }),
        ..v1::JobInfo::default()
    }
}

fn add_outline(info: &mut v1::JobInfo, Outline(payload): &Outline) {
    let absolute = |path: &Vec<u8>| match path.starts_with(b"/") {
        true => path.clone(),
        false => [&Placeholders::literal(&payload.cwd)[..], b"/", path].concat(),
    };
    info.input_pattern = payload.stdin.as_ref().map(absolute);
    info.command = Some(payload.command.summary());
    info.cwd = Some(String::from_utf8_lossy(&payload.cwd).into());
    if !info.interactive {
        (info.output_pattern, info.error_pattern) = (
            Some(absolute(&payload.stdout.path)),
            payload.stderr.as_ref().map(|file| absolute(&file.path)),
        );
    }
}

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
        let filter = self.filter(caller, request.filter.take())?;
        let (mut views, mut ended, mut not_found) = (Vec::new(), Vec::new(), Vec::new());
        for selector in &filter.selectors {
            let found = self.selected_views(selector, &filter)?;
            not_found.extend(found.is_empty().then(|| selector.to_string()));
            views.extend(found);
        }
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
        Ok(Listing { caller, filter, request, views, ended, not_found, whys_left: MOST_WHYS })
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
            ruled_out: why
                .hosts
                .into_iter()
                .map(|(cause, hosts)| v1::RuledOut { cause, hosts })
                .collect(),
            in_the_way: why.in_the_way.iter().map(ToString::to_string).collect(),
            room_time,
        });
    }

    fn selected_views(
        &mut self,
        selector: &JobSelector,
        filter: &Filter,
    ) -> Result<Vec<JobView>, Status> {
        let ended = self
            .store(|store| store.ended_of(selector.id))?
            .into_iter()
            .filter(|job| filter.admits(job));
        let all = self
            .engine
            .jobs(Some(selector.id), |job| filter.admits(job), self.now)
            .into_iter()
            .chain(ended.map(ended_view));
        let mut views: Vec<_> = all
            .filter_map(|view| Some(JobView { job: view.job.selected(selector)?.0, ..view }))
            .collect();
        views.sort_by_key(|view| view.job.reference);
        Ok(views)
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
                .map(|stored| event(stored.at, stored.text));
            let start = view.job.latest_run().map(|run| event(run.started, run.describe_start()));
            let end = view.job.end().map(|end| event(end.at, end.to_string()));
            info.events = stored.chain(start).chain(end).collect();
            info.events.sort_by(|a, b| a.time.total_cmp(&b.time));
        }
        Ok(info)
    }
}
