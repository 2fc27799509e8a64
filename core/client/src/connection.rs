//! This module connects to a cluster and makes typed calls to its controller.

use std::{path::Path, time::Duration};

use anyhow::{Result, anyhow, ensure};
use capstan_api::{
    ClusterDir, MAX_MESSAGE_BYTES, MAX_SELECTORS_PER_REQUEST, quick_submit,
    retry::{MAX_PATIENCE, REQUEST_ID, RetryChannel, new_request_id},
    runtime::has_runtime,
    socket,
    v1::{self, control_request::Action, scheduler_client::SchedulerClient, switch_request::Kind},
};
use capstan_model::{TimeUnit, accounting::Row, format_duration, parse_duration};
use prost::Message;
use tonic::{Code, Request, Response, Status};

use crate::{JobList, JobListBuilder, signals::catch, terminal::print_error};

/// The pause between tries, for a command that outlasts a restart of the controller.
pub const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// How long a call waits for a controller that is away, unless `CB_PATIENCE` says otherwise.
const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);

/// The cluster directory that the Debian package's systemd units use.
const PACKAGE_DIR: &str = "/var/lib/capstan";

/// A connection to one cluster. A call is retried while the controller is away.
#[derive(Clone)]
pub struct Client {
    /// The cluster's directory, which holds its socket.
    pub dir: ClusterDir,
    channel: RetryChannel,
}

/// Whether the connection failed, rather than the request, so that a retry may succeed.
pub fn is_transient(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Unknown | Code::Internal)
}

impl Client {
    /// Makes a client that waits for an absent controller for as long as `CB_PATIENCE` says.
    pub fn new(dir: ClusterDir) -> Result<Self> {
        let given = std::env::var("CB_PATIENCE").ok().filter(|text| !text.is_empty());
        let patience = given.map(|text| parse_duration(&text, TimeUnit::Seconds)).transpose();
        let patience = patience.map_err(|error| anyhow!("CB_PATIENCE: {error}"))?;
        Ok(Self::with_patience(dir, patience.unwrap_or(DEFAULT_PATIENCE).min(MAX_PATIENCE)))
    }

    /// Makes a client that retries each call for at most `patience`.
    pub fn with_patience(dir: ClusterDir, patience: Duration) -> Self {
        let notice = |patience, why: Option<&str>| {
            let patience = format_duration(patience);
            print_error(match why {
                Some(why) => format!("Trying for up to {patience}, since {why}."),
                None => format!("The controller does not answer; trying for up to {patience}."),
            })
        };
        Self { channel: RetryChannel::new(dir.clone(), patience, notice), dir }
    }

    /// The gRPC client, for a call that has no method here. Pass the answer to [`Self::check`].
    pub fn api(&self) -> SchedulerClient<RetryChannel> {
        SchedulerClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// Unwraps a reply, or turns its status into an error for the user.
    pub fn check<T>(&self, answer: Result<Response<T>, Status>) -> Result<T> {
        answer.map(Response::into_inner).map_err(|status| self.explain(&status))
    }

    /// Words a failed call for the user, with a remedy if no cluster answers.
    pub fn explain(&self, status: &Status) -> anyhow::Error {
        let dir = self.dir.path().display();
        let cause = capstan_api::describe(status);
        match (std::error::Error::source(status), status.code()) {
            (None, _) => anyhow!("{cause}"),
            (_, Code::Unavailable) => {
                anyhow!("no cluster answers in {dir} ({cause}); {}", self.remedy())
            }
            _ => {
                anyhow!("the connection to the cluster in {dir} broke before it answered ({cause})")
            }
        }
    }

    /// Whether a daemon has served in the cluster's directory, and so may come back.
    pub fn has_socket(&self) -> bool {
        self.dir.socket().exists() || self.dir.spare_socket().exists()
    }

    /// Fails if the directory holds no cluster. A command that only reads the cluster's files needs
    /// this check, because it makes no call that would fail.
    pub fn expect_files(&self) -> Result<()> {
        let places = [self.dir.config(), self.dir.state(), self.dir.socket()];
        let is_empty = places.iter().all(|path| matches!(path.try_exists(), Ok(false)));
        ensure!(
            !is_empty,
            "there is no cluster in {}; {}",
            self.dir.path().display(),
            self.remedy()
        );
        Ok(())
    }

    fn remedy(&self) -> String {
        if self.dir.socket().try_exists().is_err() {
            return "you cannot enter that directory, which `capstan doctor` can show its owner"
                .into();
        }
        let is_packaged = ClusterDir::find(Some(PACKAGE_DIR.into()))
            .is_ok_and(|packaged| packaged.socket().exists());
        match (is_packaged, self.dir.path() == Path::new(PACKAGE_DIR)) {
            (true, false) => format!(
                "this machine has one in {PACKAGE_DIR}, so `export CB_ENVDIR={PACKAGE_DIR}`, or start your own with `capstan up`"
            ),
            (_, true) => "start its daemon, as by `systemctl start capstan-server` or `capstan-agent`".into(),
            (false, false) => "start its daemon, or a new one with `capstan up`, or set CB_ENVDIR to its directory".into(),
        }
    }

    /// Lists jobs, and gives each to `take` as it comes. Returns the selectors that found nothing.
    pub async fn each_job(
        &self,
        request: v1::ListJobsRequest,
        mut take: impl FnMut(v1::JobInfo),
    ) -> Result<Vec<String>> {
        let mut parts = self.check(self.api().list_jobs(request).await)?;
        let mut not_found = Vec::new();
        while let Some(part) = parts.message().await.map_err(|status| self.explain(&status))? {
            for job in part.jobs {
                take(job);
            }
            not_found.extend(part.not_found);
        }
        Ok(not_found)
    }

    /// Lists jobs, however many, in bounded memory. Each job is kept as `prepare` returns it.
    pub async fn job_list(
        &self,
        request: v1::ListJobsRequest,
        prepare: impl Fn(v1::JobInfo) -> v1::JobInfo,
    ) -> Result<JobList> {
        let mut list = JobListBuilder::default();
        let not_found = self.each_job(request, |job| list.push((), prepare(job))).await?;
        Ok(list.finish(not_found))
    }

    /// Lists jobs, and holds them all in memory.
    pub async fn jobs(&self, request: v1::ListJobsRequest) -> Result<v1::ListJobsReply> {
        let mut jobs = Vec::new();
        let not_found = self.each_job(request, |job| jobs.push(job)).await?;
        Ok(v1::ListJobsReply { jobs, not_found })
    }

    /// Lists the jobs that the selectors name, whatever their state and age.
    pub async fn jobs_named(
        &self,
        selectors: Vec<String>,
        details: bool,
    ) -> Result<v1::ListJobsReply> {
        let filter = Some(v1::JobFilter { selectors, ..Default::default() });
        self.jobs(v1::ListJobsRequest {
            filter,
            details,
            without_arrays: true,
            ..Default::default()
        })
        .await
    }

    /// Lists the queues that the caller may see. Of several default queues, only the first to be
    /// tried is marked as the default.
    pub async fn queues(&self) -> Result<Vec<v1::QueueInfo>> {
        let mut queues =
            self.check(self.api().list_queues(v1::ListQueuesRequest::default()).await)?.queues;
        let mut defaults = self.cluster().await?.default_queues.into_iter();
        let first = defaults.find(|name| queues.iter().any(|queue| queue.name == *name));
        for queue in &mut queues {
            queue.is_default = Some(&queue.name) == first.as_ref();
        }
        Ok(queues)
    }

    /// Lists hosts. `names` holds hosts, ranges and groups, or is empty for all hosts.
    pub async fn hosts(&self, names: Vec<String>) -> Result<Vec<v1::HostInfo>> {
        Ok(self.check(self.api().list_hosts(v1::ListHostsRequest { names }).await)?.hosts)
    }

    /// Lists the site's own resources and tags.
    pub async fn resources(&self) -> Result<Vec<v1::ResourceInfo>> {
        Ok(self.check(self.api().list_resources(v1::ListResourcesRequest {}).await)?.resources)
    }

    /// Describes the cluster and the caller.
    pub async fn cluster(&self) -> Result<v1::ClusterInfo> {
        self.check(self.api().describe_cluster(v1::DescribeClusterRequest {}).await)
    }

    /// Runs the words of a `sacctmgr show` command, and returns the cluster's name and the rows.
    pub async fn accounting_rows(
        &self,
        words: Vec<String>,
        own_only: bool,
    ) -> Result<(String, Vec<Row>)> {
        let request =
            v1::ListAccountingRequest { command: Some(v1::AccountingCommand { words }), own_only };
        let reply = self.check(self.api().list_accounting(request).await)?;
        Ok((reply.cluster, reply.rows.into_iter().map(|row| row.fields).collect()))
    }

    /// Opens, closes, activates or inactivates queues or hosts, and returns the names that `names`
    /// expanded to.
    pub async fn switch(
        &self,
        kind: Kind,
        names: Vec<String>,
        on: bool,
        comment: String,
    ) -> Result<Vec<String>> {
        let request = v1::SwitchRequest { kind: kind.into(), names, on, comment };
        Ok(self.check(self.api().switch(request).await)?.names)
    }

    /// Submits jobs, and returns an id or a refusal for each, in order.
    pub async fn submit(&self, jobs: Vec<v1::NewJob>) -> Result<Vec<v1::Submitted>> {
        let results = self.send_submission(jobs).await?;
        for warning in results.iter().flat_map(|submitted| &submitted.warnings) {
            print_error(format!("warning: {warning}"));
        }
        Ok(results)
    }

    async fn send_submission(&self, jobs: Vec<v1::NewJob>) -> Result<Vec<v1::Submitted>> {
        let mut request = Request::new(v1::SubmitRequest { jobs });
        // A command that has no runtime yet has nothing else to attend to, so it may block.
        if !has_runtime()
            && request.get_ref().encoded_len() <= quick_submit::MAX_BYTES
            && let Ok(connection) = socket::connect_blocking(&self.dir.socket())
        {
            let id = new_request_id();
            if let Some(reply) = quick_submit::submit(connection, request.get_ref(), &id) {
                return Ok(reply.results);
            }
            request.metadata_mut().insert(REQUEST_ID, id.try_into()?);
        }
        Ok(self.check(self.api().submit(request).await)?.results)
    }

    /// Applies an action to the jobs that the selectors name. With no selector it acts on no job.
    pub async fn control(
        &self,
        selectors: Vec<String>,
        action: Action,
    ) -> Result<Vec<v1::Controlled>> {
        if std::env::var_os("CB_JOBID").is_some() {
            // A job that requeues itself must hear that the requeue worked, though its TERM may
            // arrive before the reply.
            catch(&[nix::libc::SIGTERM])?;
        }
        let mut results = Vec::new();
        for batch in selectors.chunks(MAX_SELECTORS_PER_REQUEST) {
            let filter = Some(v1::JobFilter { selectors: batch.to_vec(), ..Default::default() });
            let request =
                v1::ControlRequest { filter, action: Some(action.clone()), ..Default::default() };
            results.extend(self.check(self.api().control(request).await)?.results);
        }
        Ok(results)
    }

    /// Waits for a job or array to end, through any restarts of the controller, and returns its
    /// exit code.
    pub async fn wait(&self, id: u64) -> Result<u8> {
        let mut has_warned = false;
        let outcome = loop {
            match self.api().wait(v1::WaitRequest { id }).await {
                Err(status) if is_transient(&status) => {
                    if !has_warned {
                        has_warned = true;
                        print_error(format!(
                            "The controller does not answer; still waiting for job {id}."
                        ));
                    }
                    tokio::time::sleep(RETRY_INTERVAL).await;
                }
                answer => break self.check(answer)?,
            }
        };
        if let Some(reason) = &outcome.reason {
            print_error(format!("Job {id}: {reason}."));
        }
        Ok(outcome.exit_code as u8)
    }
}
