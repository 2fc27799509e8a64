//! Implements the `Scheduler` service, which users' commands call.

use std::{sync::Arc, time::Duration};

use capstan_api::{
    peer::Peer,
    retry::REQUEST_ID,
    v1::{self, frame::Body, scheduler_server::Scheduler},
};
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, ResponseStream};
use crate::app::{self, App, JobListing, RequestId};

/// A listing whose next page is not read for this long is ended, so that it frees its jobs' memory.
const PAGE_READ_TIMEOUT: Duration = Duration::from_secs(300);

type PageResult = Result<v1::ListJobsReply, Status>;

fn request_id<T>(request: &Request<T>) -> Result<Option<RequestId>, Status> {
    let Some(header) = request.metadata().get(REQUEST_ID) else { return Ok(None) };
    Ok(Some(RequestId::parse(header.to_str().ok())?))
}

/// Sends a listing's pages, beginning with `page`, as fast as the caller reads them.
async fn send_pages(
    mut listing: JobListing,
    mut page: v1::ListJobsReply,
    sender: mpsc::Sender<PageResult>,
) {
    let failure = loop {
        match tokio::time::timeout(PAGE_READ_TIMEOUT, sender.send(Ok(page))).await {
            Ok(Ok(())) if listing.has_more() => {}
            Ok(_finished_or_hung_up) => return,
            Err(_timed_out) => break Status::deadline_exceeded("the listing was left unread"),
        }
        match listing.next_page().await {
            Ok(next) => page = next,
            Err(error) => break error.into(),
        }
    };
    // Sending the failure waits for the caller too, so the jobs are freed first.
    drop(listing);
    _ = sender.send(Err(failure)).await;
}

pub(super) struct SchedulerService(pub(super) Arc<App>);

#[tonic::async_trait]
impl Scheduler for SchedulerService {
    type ListJobsStream = ReceiverStream<PageResult>;
    type ConverseStream = ResponseStream<v1::Frame>;

    async fn list_jobs(
        &self,
        request: Request<v1::ListJobsRequest>,
    ) -> Answer<Self::ListJobsStream> {
        let caller = Peer::of(&request).await?;
        let mut listing = app::list_jobs(&self.0, caller, request.into_inner()).await?;
        // An error in the first page is the status of the call itself, which a command may retry.
        let first_page = listing.next_page().await?;
        // One page may wait for the caller. While it does, the listing makes no progress.
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(send_pages(listing, first_page, sender));
        Ok(Response::new(receiver.into()))
    }

    async fn converse(
        &self,
        request: Request<Streaming<v1::Frame>>,
    ) -> Answer<Self::ConverseStream> {
        let caller = Peer::of(&request).await?;
        let mut input = request.into_inner();
        let Some(v1::Frame { body: Some(Body::Attach(attach)), .. }) = input.message().await?
        else {
            return Err(Status::invalid_argument("the first frame must be an attach"));
        };
        let (session, output) = app::attach(&self.0, caller, attach).await?;
        tokio::spawn(async move {
            while let Ok(Some(frame)) = input.message().await {
                if !session.send(frame).await {
                    break;
                }
            }
        });
        Ok(Response::new(Box::pin(output.map(Ok))))
    }

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Answer<v1::SubmitReply> {
        let id = request_id(&request)?;
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::submit(&self.0, caller, id, request.into_inner()).await?))
    }

    async fn wait(&self, request: Request<v1::WaitRequest>) -> Answer<v1::WaitReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::wait(&self.0, caller, request.into_inner()).await?))
    }

    async fn control(&self, request: Request<v1::ControlRequest>) -> Answer<v1::ControlReply> {
        let id = request_id(&request)?;
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::control(&self.0, caller, id, request.into_inner()).await?))
    }

    async fn list_queues(
        &self,
        request: Request<v1::ListQueuesRequest>,
    ) -> Answer<v1::ListQueuesReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::list_queues(&self.0, caller, request.into_inner()).await?))
    }

    async fn list_hosts(
        &self,
        request: Request<v1::ListHostsRequest>,
    ) -> Answer<v1::ListHostsReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::list_hosts(&self.0, caller, request.into_inner()).await?))
    }

    async fn describe_cluster(
        &self,
        request: Request<v1::DescribeClusterRequest>,
    ) -> Answer<v1::ClusterInfo> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::describe_cluster(&self.0, caller).await?))
    }

    async fn list_resources(
        &self,
        request: Request<v1::ListResourcesRequest>,
    ) -> Answer<v1::ListResourcesReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::list_resources(&self.0, caller).await?))
    }

    async fn list_policies(
        &self,
        request: Request<v1::ListPoliciesRequest>,
    ) -> Answer<v1::ListPoliciesReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::list_policies(&self.0, caller).await?))
    }

    async fn list_accounting(
        &self,
        request: Request<v1::ListAccountingRequest>,
    ) -> Answer<v1::ListAccountingReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::list_accounting(&self.0, caller, request.into_inner()).await?))
    }

    async fn list_shares(
        &self,
        request: Request<v1::ListSharesRequest>,
    ) -> Answer<v1::ListSharesReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::list_shares(&self.0, caller, request.into_inner()).await?))
    }

    async fn edit_accounting(
        &self,
        request: Request<v1::EditAccountingRequest>,
    ) -> Answer<v1::EditAccountingReply> {
        let id = request_id(&request)?;
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::edit_accounting(&self.0, caller, id, request.into_inner()).await?))
    }

    async fn reconfigure(
        &self,
        request: Request<v1::ReconfigureRequest>,
    ) -> Answer<v1::ReconfigureReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::reconfigure(&self.0, caller, request.into_inner()).await?))
    }

    async fn list_configurations(
        &self,
        request: Request<v1::ListConfigurationsRequest>,
    ) -> Answer<v1::ListConfigurationsReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::list_configurations(&self.0, caller).await?))
    }

    async fn get_configuration(
        &self,
        request: Request<v1::GetConfigurationRequest>,
    ) -> Answer<v1::GetConfigurationReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::get_configuration(&self.0, caller, request.into_inner()).await?))
    }

    async fn switch(&self, request: Request<v1::SwitchRequest>) -> Answer<v1::SwitchReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::switch(&self.0, caller, request.into_inner()).await?))
    }

    async fn invite(&self, request: Request<v1::InviteRequest>) -> Answer<v1::InviteReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::invite(&self.0, caller, request.into_inner()).await?))
    }

    async fn revoke(&self, request: Request<v1::RevokeRequest>) -> Answer<v1::RevokeReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::revoke(&self.0, caller, request.into_inner()).await?))
    }

    async fn list_certificates(
        &self,
        request: Request<v1::ListCertificatesRequest>,
    ) -> Answer<v1::ListCertificatesReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::list_certificates(&self.0, caller).await?))
    }

    async fn get_metrics(
        &self,
        request: Request<v1::GetMetricsRequest>,
    ) -> Answer<v1::GetMetricsReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::get_metrics(&self.0, caller).await?))
    }

    async fn get_metrics_token(
        &self,
        request: Request<v1::GetMetricsTokenRequest>,
    ) -> Answer<v1::GetMetricsTokenReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::get_metrics_token(&self.0, caller, request.into_inner()).await?))
    }
}
