//! The connection to a cluster.

use std::time::Duration;

use anyhow::{Result, anyhow};
use capstan_api::{
    ClusterDir, MAX_MESSAGE_BYTES, socket,
    v1::{self, scheduler_client::SchedulerClient},
};
use tonic::{Code, Response, Status, transport::Channel};

/// The pause between tries, for a command that outlasts a restart of the controller.
pub(crate) const RETRY: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) dir: ClusterDir,
    channel: Channel,
}

/// Whether the connection failed, rather than the request.
pub(crate) fn is_passing(status: &Status) -> bool {
    matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Unknown | Code::Internal)
}

impl Client {
    pub(crate) fn new(dir: ClusterDir) -> Self {
        Self { channel: socket::channel(dir.socket()), dir }
    }

    pub(crate) fn api(&self) -> SchedulerClient<Channel> {
        SchedulerClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    /// An answer, or else an error for the user.
    pub(crate) fn check<T>(&self, answer: Result<Response<T>, Status>) -> Result<T> {
        answer.map(Response::into_inner).map_err(|status| self.explain(&status))
    }

    pub(crate) fn explain(&self, status: &Status) -> anyhow::Error {
        let (dir, cause) = (self.dir.path().display(), capstan_api::describe(status));
        match (std::error::Error::source(status), status.code()) {
            (None, _) => anyhow!("{cause}"),
            (_, Code::Unavailable) => anyhow!(
                "no cluster answers in {dir} ({cause}); start one with `capstan up`, or set CB_ENVDIR to its directory"
            ),
            _ => {
                anyhow!("the connection to the cluster in {dir} broke before it answered ({cause})")
            }
        }
    }

    pub(crate) async fn jobs(&self, request: v1::ListJobsRequest) -> Result<v1::ListJobsReply> {
        let (mut parts, mut all) =
            (self.check(self.api().list_jobs(request).await)?, v1::ListJobsReply::default());
        while let Some(part) = parts.message().await.map_err(|status| self.explain(&status))? {
            all.jobs.extend(part.jobs);
            all.not_found.extend(part.not_found);
        }
        Ok(all)
    }

    /// Waits for a submission to end, through any restarts of the controller. Gives its exit code.
    pub(crate) async fn wait(&self, id: u64) -> Result<u8> {
        let mut has_complained = false;
        let verdict = loop {
            match self.api().wait(v1::WaitRequest { id }).await {
                Err(status) if is_passing(&status) => {
                    if !std::mem::replace(&mut has_complained, true) {
                        crate::output::complain(format!(
                            "The controller does not answer; still waiting for job {id}."
                        ));
                    }
                    tokio::time::sleep(RETRY).await;
                }
                answer => break self.check(answer)?,
            }
        };
        verdict
            .reason
            .iter()
            .for_each(|reason| crate::output::complain(format!("Job {id}: {reason}.")));
        Ok(verdict.exit_code as u8)
    }
}
