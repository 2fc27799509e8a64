//! Starts a real Capstan cluster for a benchmark, and reaches it by commands or through the API.

use std::{process::Command, sync::LazyLock};

use anyhow::{Result, bail, ensure};
use capstan_api::{
    MAX_MESSAGE_BYTES, socket,
    v1::{self, scheduler_client::SchedulerClient},
};
use tokio::{runtime::Runtime, task::JoinSet};
use tonic::transport::Channel;

use crate::measure::{Daemon, run, shell, temp_dir, wait_until};

pub(crate) const CAPSTAN: &str = env!("CARGO_BIN_EXE_capstan");
pub(crate) const JOBS_PER_REQUEST: usize = 500;

/// The async runtime. It has one thread, so that the benchmark's clients can take no more than one
/// core from the controller.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.expect("tokio starts")
});

pub(crate) struct Cluster {
    pub(crate) controller: Daemon,
    pub(crate) dir: tempfile::TempDir,
}

/// Builds a job with a 4 KB environment that differs from every other job's in one variable.
pub(crate) fn job(number: usize, options: v1::JobOptions) -> v1::NewJob {
    static SHARED: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
        (0..63).map(|nth| format!("VARIABLE_{nth:02}={:-<51}", "").into()).collect()
    });
    let mut environment = SHARED.clone();
    environment.insert(31, format!("SAMPLE={number:056}").into());
    let payload = v1::Payload {
        command: Some(v1::payload::Command::Shell(b"true".into())),
        environment,
        cwd: b"/".into(),
        stdout: Some(v1::OutputFile { path: b"/dev/null".into(), overwrite: false }),
        ..Default::default()
    };
    v1::NewJob { options: Some(options), payload: Some(payload), ..Default::default() }
}

/// Sends the requests in order, with two in flight at a time. Fails if any job is refused.
pub(crate) fn submit_all(
    channel: &Channel,
    requests: impl Iterator<Item = tonic::Request<v1::SubmitRequest>>,
) -> Result<()> {
    RUNTIME.block_on(async {
        let mut requests = requests.fuse();
        let mut in_flight = JoinSet::new();
        loop {
            for request in requests.by_ref().take(2 - in_flight.len()) {
                let mut api = SchedulerClient::new(channel.clone());
                in_flight.spawn(async move { api.submit(request).await });
            }
            let Some(reply) = in_flight.join_next().await else { return Ok(()) };
            let results = reply??.into_inner().results;
            if let Some(why) = results.into_iter().find_map(|result| result.refusal) {
                bail!("a job was refused: {why}");
            }
        }
    })
}

impl Cluster {
    /// Starts a cluster with this cb.yaml. `subcommand` is `up`, or `server` for a controller
    /// alone.
    pub(crate) fn start(subcommand: &str, yaml: &str) -> Result<Self> {
        let dir = temp_dir()?;
        std::fs::write(dir.path().join("cb.yaml"), yaml)?;
        let mut cluster = Self { controller: Self::launch(subcommand, &dir)?, dir };
        cluster.await_answer()?;
        Ok(cluster)
    }

    /// Starts a cluster that has one real agent with two slots.
    pub(crate) fn local() -> Result<Self> {
        let cluster =
            Self::start("up", "cluster: {hosts: [{name: h, maxslots: 2}]}\nqueues: [{name: q}]")?;
        if cluster.run("csub -K -o /dev/null 'grep /capstan- /proc/self/cgroup'").is_err() {
            println!("  jobs have no cgroups here, which makes them quicker");
        }
        Ok(cluster)
    }

    fn launch(subcommand: &str, dir: &tempfile::TempDir) -> Result<Daemon> {
        let mut command = shell(&format!("exec \"$0\" {subcommand}"));
        Daemon::start(command.arg(CAPSTAN).env("CB_ENVDIR", dir.path()).env("CAPSTAN_LOG", "warn"))
    }

    fn await_answer(&mut self) -> Result<()> {
        wait_until("the controller", || {
            ensure!(self.controller.is_running(), "the controller has stopped");
            Ok(RUNTIME.block_on(self.api().describe_cluster(v1::DescribeClusterRequest {})).is_ok())
        })
    }

    /// Starts a new controller in place of a controller that has crashed.
    pub(crate) fn restart(&mut self) -> Result<()> {
        self.controller = Self::launch("server", &self.dir)?;
        self.await_answer()
    }

    /// Builds a shell command that runs in the cluster's directory, with its commands on `PATH`.
    pub(crate) fn shell(&self, line: &str) -> Command {
        let mut command = shell(line);
        let path = std::env::var("PATH").unwrap_or_default();
        command.env("CB_ENVDIR", self.dir.path()).current_dir(self.dir.path());
        command.env("PATH", format!("{}/bin:{path}", self.dir.path().display()));
        command
    }

    pub(crate) fn run(&self, line: &str) -> Result<(f64, String)> {
        run(&mut self.shell(line))
    }

    pub(crate) fn channel(&self) -> Channel {
        let _runtime = RUNTIME.enter();
        socket::channel(self.dir.path().join("capstan.sock"))
    }

    pub(crate) fn api(&self) -> SchedulerClient<Channel> {
        SchedulerClient::new(self.channel()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// Submits `count` separate jobs as the user who runs the benchmark.
    pub(crate) fn submit(
        &self,
        count: usize,
        options: impl Fn(usize) -> v1::JobOptions,
    ) -> Result<()> {
        let request = |first: usize| {
            let jobs =
                (first..count.min(first + JOBS_PER_REQUEST)).map(|nth| job(nth, options(nth)));
            tonic::Request::new(v1::SubmitRequest { jobs: jobs.collect() })
        };
        submit_all(&self.channel(), (0..count).step_by(JOBS_PER_REQUEST).map(request))
    }

    /// Returns the total slots of the pending jobs, and those of the running jobs.
    pub(crate) fn slots(&self) -> Result<(u64, u64)> {
        let queues = RUNTIME.block_on(self.api().list_queues(v1::ListQueuesRequest::default()))?;
        let counts = queues.into_inner().queues.into_iter().filter_map(|queue| queue.slots);
        let mut pending = 0;
        let mut running = 0;
        for slots in counts {
            pending += slots.pending;
            running += slots.running;
        }
        Ok((pending, running))
    }

    pub(crate) fn await_empty(&self) -> Result<()> {
        wait_until("the jobs to end", || Ok(self.slots()? == (0, 0)))
    }
}
