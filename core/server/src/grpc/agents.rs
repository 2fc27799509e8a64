//! Implements the `Agents` service, which hosts call.

use std::{sync::Arc, time::Duration};

use capstan_api::{
    peer::Peer,
    v1::{self, agents_server::Agents, report::Report},
};
use tokio_stream::StreamExt;
use tonic::{Request, Response, Status, Streaming};

use super::{Answer, ResponseStream};
use crate::app::{self, App};

/// How long a new stream may take to say which host it is.
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct AgentsService(pub(super) Arc<App>);

#[tonic::async_trait]
impl Agents for AgentsService {
    type ServeStream = ResponseStream<v1::Order>;

    async fn serve(&self, request: Request<Streaming<v1::Report>>) -> Answer<Self::ServeStream> {
        let caller = Peer::of(&request).await?;
        let mut reports = request.into_inner();
        let first = tokio::time::timeout(HELLO_TIMEOUT, reports.message()).await;
        let Ok(Ok(Some(v1::Report { report: Some(Report::Hello(hello)) }))) = first else {
            return Err(Status::invalid_argument("an agent begins with a hello"));
        };
        let (session, orders) = app::register_agent(&self.0, caller, hello).await?;
        let reports = reports.map_while(Result::ok).filter_map(|message| message.report);
        tokio::spawn(session.serve(reports));
        Ok(Response::new(Box::pin(orders.map(|order| Ok(v1::Order { order: Some(order) })))))
    }

    async fn enrol(&self, request: Request<v1::EnrolRequest>) -> Answer<v1::EnrolReply> {
        let caller = Peer::of(&request).await?;
        Ok(Response::new(app::enrol(&self.0, caller, request.into_inner()).await?))
    }
}
