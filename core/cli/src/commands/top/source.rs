//! This module queries the controller, and keeps the latest answers.

use std::collections::BTreeSet;

use capstan_api::{
    MAX_MESSAGE_BYTES,
    v1::{self, JobInfo, scheduler_client::SchedulerClient},
};
use capstan_client::Client;
use capstan_model::{Indices, JobRef};
use tonic::{Status, transport::Channel};

/// The most started jobs that are listed, and also the most pending jobs.
pub(super) const MAX_JOBS: usize = 500;

pub(super) const PENDING: [&str; 2] = ["PEND", "PSUSP"];

const STARTED: [&str; 4] = ["RUN", "USUSP", "SSUSP", "UNKWN"];

/// Something that the controller can be asked about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Topic {
    Cluster,
    Queues,
    Hosts,
    Policies,
    Accounts,
    Jobs,
    /// The details of one job, with why it is pending.
    Job(JobRef),
}

pub(super) enum Answer {
    Cluster(Box<v1::ClusterInfo>),
    Queues(Vec<v1::QueueInfo>),
    Hosts(Vec<v1::HostInfo>),
    Policies(Vec<v1::PolicyInfo>),
    Accounts(Vec<v1::AccountShare>),
    Jobs(Jobs),
    Job(JobRef, Option<Box<JobInfo>>),
}

/// The started jobs and then the pending jobs, with arrays still folded.
#[derive(Default)]
pub(super) struct Jobs {
    pub(super) rows: Vec<JobInfo>,
    pub(super) has_more_started: bool,
    pub(super) has_more_pending: bool,
}

/// The latest answer on each topic, or `None` before the first answer.
#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) cluster: v1::ClusterInfo,
    pub(super) queues: Vec<v1::QueueInfo>,
    pub(super) hosts: Option<Vec<v1::HostInfo>>,
    pub(super) policies: Option<Vec<v1::PolicyInfo>>,
    pub(super) accounts: Option<Vec<v1::AccountShare>>,
    pub(super) jobs: Option<Jobs>,
    /// The job that was last queried, and its details if it was found.
    pub(super) job: Option<(JobRef, Option<Box<JobInfo>>)>,
}

impl Snapshot {
    pub(super) fn take(&mut self, answer: Answer) {
        match answer {
            Answer::Cluster(cluster) => self.cluster = *cluster,
            Answer::Queues(queues) => self.queues = queues,
            Answer::Hosts(hosts) => self.hosts = Some(hosts),
            Answer::Policies(policies) => self.policies = Some(policies),
            Answer::Accounts(accounts) => self.accounts = Some(accounts),
            Answer::Jobs(jobs) => self.jobs = Some(jobs),
            Answer::Job(reference, job) => self.job = Some((reference, job)),
        }
    }

    pub(super) fn listed_jobs(&self) -> &[JobInfo] {
        self.jobs.as_ref().map_or(&[], |jobs| &jobs.rows)
    }
}

pub(super) struct Source {
    client: Client,
    /// A plain channel is used, because the client's own channel retries silently and reads each
    /// stream to its end before it returns any of it.
    api: SchedulerClient<Channel>,
    user: String,
    queue: Option<String>,
}

impl Source {
    pub(super) fn new(client: Client, user: String, queue: Option<String>) -> Self {
        let channel = client.dir.channel();
        let api = SchedulerClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Self { client, api, user, queue }
    }

    pub(super) fn explain(&self, status: &Status) -> anyhow::Error {
        self.client.explain(status)
    }

    /// Returns the `-u` and `-q` options in force, for the title line.
    pub(super) fn filter_options(&self) -> String {
        let mut options = String::new();
        if self.user != "all" {
            options += &format!(" -u {}", self.user);
        }
        if let Some(queue) = &self.queue {
            options += &format!(" -q {queue}");
        }
        options
    }

    pub(super) async fn ask(&self, topic: Topic) -> Result<Answer, Status> {
        let mut api = self.api.clone();
        Ok(match topic {
            Topic::Cluster => Answer::Cluster(
                api.describe_cluster(v1::DescribeClusterRequest {}).await?.into_inner().into(),
            ),
            Topic::Queues => {
                let names = self.queue.iter().cloned().collect();
                let request = v1::ListQueuesRequest { names, ..Default::default() };
                Answer::Queues(api.list_queues(request).await?.into_inner().queues)
            }
            Topic::Hosts => Answer::Hosts(
                api.list_hosts(v1::ListHostsRequest::default()).await?.into_inner().hosts,
            ),
            Topic::Policies => {
                let mut all =
                    api.list_policies(v1::ListPoliciesRequest {}).await?.into_inner().policies;
                all.retain(|policy| self.queue.as_ref().is_none_or(|name| *name == policy.queue));
                Answer::Policies(all)
            }
            Topic::Accounts => {
                let request = v1::ListSharesRequest { users: vec!["all".into()] };
                Answer::Accounts(api.list_shares(request).await?.into_inner().shares)
            }
            Topic::Jobs => Answer::Jobs(self.jobs().await?),
            Topic::Job(job) => {
                let selectors = vec![job.to_string()];
                let filter = Some(v1::JobFilter { selectors, ..Default::default() });
                let request = v1::ListJobsRequest { filter, why: true, ..Default::default() };
                Answer::Job(job, self.first_jobs(request).await?.0.pop().map(Box::new))
            }
        })
    }

    /// Lists started and pending jobs separately. In one listing, a large cluster's started jobs
    /// would leave no room for any pending job.
    async fn jobs(&self) -> Result<Jobs, Status> {
        let request = |states: &[&str]| v1::ListJobsRequest {
            filter: Some(v1::JobFilter {
                user: self.user.clone(),
                queue: self.queue.clone().unwrap_or_default(),
                ..Default::default()
            }),
            states: states.iter().map(ToString::to_string).collect(),
            without_commands: true,
            without_arrays: true,
            ..Default::default()
        };
        // Pending jobs are listed first, so that a job which starts in between is in both listings
        // rather than in neither.
        let (pending, has_more_pending) = self.first_jobs(request(&PENDING)).await?;
        let (mut rows, has_more_started) = self.first_jobs(request(&STARTED)).await?;
        let started: BTreeSet<_> = rows.iter().map(JobInfo::reference).collect();
        rows.extend(pending.into_iter().filter_map(|job| without_started(job, &started)));
        Ok(Jobs { rows, has_more_started, has_more_pending })
    }

    /// Reads the start of a listing, and says whether the listing has more. Dropping the stream
    /// ends the listing on the controller.
    async fn first_jobs(
        &self,
        request: v1::ListJobsRequest,
    ) -> Result<(Vec<JobInfo>, bool), Status> {
        let mut parts = self.api.clone().list_jobs(request).await?.into_inner();
        let mut jobs = Vec::new();
        while jobs.len() <= MAX_JOBS
            && let Some(part) = parts.message().await?
        {
            jobs.extend(part.jobs);
        }
        let has_more = jobs.len() > MAX_JOBS;
        jobs.truncate(MAX_JOBS);
        Ok((jobs, has_more))
    }
}

/// Removes from a pending row the array elements that have started since. Returns `None` if nothing
/// is left.
fn without_started(mut job: JobInfo, started: &BTreeSet<JobRef>) -> Option<JobInfo> {
    while started.contains(&job.reference()) {
        let mut more: Indices = job.more_indices.parse().ok()?;
        job.index = Some(more.pop_first()?);
        job.more_indices = more.to_string();
    }
    Some(job)
}

#[test]
fn a_job_that_starts_between_two_listings_is_listed_once() {
    let job = |id, index, more: &str| JobInfo {
        id,
        index,
        more_indices: more.into(),
        ..JobInfo::default()
    };
    let started = [job(1, None, ""), job(2, Some(1), ""), job(2, Some(2), "")];
    let left = |job| without_started(job, &started.iter().map(JobInfo::reference).collect());
    assert_eq!(left(job(1, None, "")), None);
    assert_eq!(left(job(2, Some(1), "2")), None);
    assert_eq!(left(job(2, Some(1), "2-9")), Some(job(2, Some(3), "4-9")));
    assert_eq!(left(job(3, None, "")), Some(job(3, None, "")));
}
