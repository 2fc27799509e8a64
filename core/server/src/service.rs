//! The users' service. Each call learns who its caller is, and has the controller do the rest.

use std::{sync::Arc, time::Duration};

use capstan_api::{
    ClusterDir, MAX_JOBS_PER_REQUEST,
    patient::REQUEST_ID,
    peer::Peer,
    rate_limit::RateLimiter,
    v1::{self, frame::Body, scheduler_server::Scheduler},
};
use capstan_config::Config;
use capstan_model::JobId;
use capstan_sandbox::Sandbox;
use prost::Message;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{
    controller::{Controller, Handle},
    history,
    listener::Listeners,
    metrics::Token,
    reconfigure::blocking,
    requests::{Client, prepare, refused},
    tasks::{CommandFrames, Router},
};

const MAX_ID_CHARS: usize = 64;
/// A listing that is not read holds its jobs in memory for no longer than this.
const READING_TIME: Duration = Duration::from_secs(300);

#[derive(Clone)]
pub(crate) struct Service {
    pub(crate) handle: Handle,
    pub(crate) router: Router,
    pub(crate) dir: ClusterDir,
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) configs: watch::Receiver<Arc<Config>>,
    pub(crate) listeners: Arc<Mutex<Listeners>>,
    pub(crate) token: Token,
    pub(crate) door: RateLimiter,
    /// That of the database in use, if it is not SQLite.
    pub(crate) store_url: Option<Arc<str>>,
}

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    async fn as_client<T: Send + 'static>(
        &self,
        peer: Peer,
        answer: impl FnOnce(&mut Controller, &Client) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        self.handle
            .call(|controller| {
                controller.identify(peer).and_then(|client| answer(controller, &client))
            })
            .await
    }

    async fn ask<Q: Send + 'static, T: Send + 'static>(
        &self,
        request: Request<Q>,
        answer: impl FnOnce(&mut Controller, &Client, Q) -> Result<T, Status> + Send + 'static,
    ) -> Answer<T> {
        let (peer, question) = (Peer::of(&request).await?, request.into_inner());
        self.as_client(peer, |controller, client| answer(controller, client, question))
            .await
            .map(Response::new)
    }

    /// The same for a request that changes something. If it has an id, its answer is committed with what
    /// it did, and is all that the caller gets for that id from then on.
    async fn ask_once<Q: Send + 'static, T: Message + Default + 'static>(
        &self,
        method: &'static str,
        request: Request<Q>,
        answer: impl FnOnce(&mut Controller, &Client, Q) -> Result<T, Status> + Send + 'static,
    ) -> Answer<T> {
        let id = request.metadata().get(REQUEST_ID).map(|id| {
            let id = id
                .to_str()
                .ok()
                .filter(|id| (1..=MAX_ID_CHARS).contains(&id.len()))
                .map(String::from);
            id.ok_or_else(|| {
                Status::invalid_argument(format!(
                    "{REQUEST_ID} has 1 to {MAX_ID_CHARS} ASCII characters"
                ))
            })
        });
        let Some(id) = id.transpose()? else { return self.ask(request, answer).await };
        let once = move |controller: &mut Controller, client: &Client, question| {
            let (key, now) = (format!("{id} {} {method}", client.caller.user.uid), controller.now);
            if let Some(earlier) = controller.store_only(|store| store.reply(&key))? {
                return T::decode(&*earlier).map_err(|error| Status::internal(error.to_string()));
            }
            let reply = answer(controller, client, question)?;
            controller
                .store_only(|store| store.put_reply(&key, now, &reply.encode_to_vec()))
                .map(|()| reply)
        };
        self.ask(request, once).await
    }

    /// As [`Self::ask`], for administrators alone.
    async fn administer<Q: Send + 'static, T: Send + 'static>(
        &self,
        request: Request<Q>,
        answer: impl FnOnce(&mut Controller, &Client, Q) -> Result<T, Status> + Send + 'static,
    ) -> Answer<T> {
        let checked = |controller: &mut Controller, client: &Client, question| {
            client.caller.must_be_administrator(controller.engine.config()).map_err(refused)?;
            answer(controller, client, question)
        };
        self.ask(request, checked).await
    }
}

#[tonic::async_trait]
impl Scheduler for Service {
    type ListJobsStream = ReceiverStream<Result<v1::ListJobsReply, Status>>;
    type ConverseStream = CommandFrames;

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Answer<v1::SubmitReply> {
        if request.get_ref().jobs.len() > MAX_JOBS_PER_REQUEST {
            return Err(Status::invalid_argument(format!(
                "a request has at most {MAX_JOBS_PER_REQUEST} jobs"
            )));
        }
        let request = request.map(prepare);
        // Were the controller's thread to free these, it would put its own lasting data into the
        // holes, which doubles the memory of a waiting job.
        let _freed_here = request.get_ref().clone();
        self.ask_once("submit", request, Controller::submit).await
    }

    async fn wait(&self, request: Request<v1::WaitRequest>) -> Answer<v1::WaitReply> {
        let (peer, id) = (Peer::of(&request).await?, JobId(request.get_ref().id));
        // The certificate that it came with may run out before the job does.
        let client = self.handle.call(|controller| controller.identify(peer)).await?;
        loop {
            let client = client.clone();
            match self.handle.call(move |controller| controller.verdict(&client, id)).await? {
                Ok(verdict) => return Ok(Response::new(verdict)),
                Err(ended) => _ = ended.await,
            }
        }
    }

    async fn control(&self, request: Request<v1::ControlRequest>) -> Answer<v1::ControlReply> {
        self.ask_once("control", request, Controller::control).await
    }

    async fn converse(
        &self,
        request: Request<Streaming<v1::Frame>>,
    ) -> Answer<Self::ConverseStream> {
        let (peer, mut frames) = (Peer::of(&request).await?, request.into_inner());
        let Some(v1::Frame { body: Some(Body::Attach(attach)), .. }) = frames.message().await?
        else {
            return Err(Status::invalid_argument("the first frame must be an attach"));
        };
        // On a task of its own the route is closed again, even if the caller hangs up before the answer.
        let (service, (answer, answered)) = (self.clone(), oneshot::channel());
        tokio::spawn(async move {
            let attach = move |controller: &mut Controller, client: &Client| {
                controller.attach(client, &attach)
            };
            let (attachment, output) = match service.as_client(peer, attach).await {
                Ok(attached) => attached,
                Err(refusal) => return drop(answer.send(Err(refusal))),
            };
            _ = answer.send(Ok(Response::new(output)));
            while let Ok(Some(frame)) = frames.message().await
                && service.router.pass_down(attachment, frame).await
            {}
            service.router.detach(attachment);
        });
        answered.await.map_err(|error| Status::unavailable(error.to_string()))?
    }

    async fn list_jobs(
        &self,
        request: Request<v1::ListJobsRequest>,
    ) -> Answer<Self::ListJobsStream> {
        let (peer, question) = (Peer::of(&request).await?, request.into_inner());
        let begin = |controller: &mut Controller| {
            let client = controller.identify(peer)?;
            let mut listing = controller.begin_listing(&client, question)?;
            Ok((controller.list_more(&mut listing)?, listing))
        };
        let (mut step, handle) = (Ok(self.handle.list(begin).await?), self.handle.clone());
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            loop {
                let (part, mut listing) = match step {
                    Ok(step) => step,
                    Err(status) => return drop(sender.send(Err(status)).await),
                };
                match tokio::time::timeout(READING_TIME, sender.send(Ok(part))).await {
                    Ok(Ok(())) if !listing.is_over() => {}
                    Ok(_) => return,
                    Err(_) => {
                        step = Err(Status::deadline_exceeded("the listing was left unread"));
                        continue;
                    }
                }
                step = handle
                    .list(|controller| Ok((controller.list_more(&mut listing)?, listing)))
                    .await;
            }
        });
        Ok(Response::new(receiver.into()))
    }

    async fn list_queues(
        &self,
        request: Request<v1::ListQueuesRequest>,
    ) -> Answer<v1::ListQueuesReply> {
        let name = request.get_ref().user.clone();
        let user = tokio::task::spawn_blocking(move || crate::requests::user_named(&name))
            .await
            .ok()
            .flatten();
        self.ask(request, |controller, client, question| {
            controller.list_queues(client, &question, user)
        })
        .await
    }

    async fn list_hosts(
        &self,
        request: Request<v1::ListHostsRequest>,
    ) -> Answer<v1::ListHostsReply> {
        self.ask(request, |controller, _, question| controller.list_hosts(&question)).await
    }

    async fn describe_cluster(
        &self,
        request: Request<v1::DescribeClusterRequest>,
    ) -> Answer<v1::ClusterInfo> {
        self.ask(request, |controller, client, _| Ok(controller.describe(client))).await
    }

    async fn list_resources(
        &self,
        request: Request<v1::ListResourcesRequest>,
    ) -> Answer<v1::ListResourcesReply> {
        self.ask(request, |controller, _, _| Ok(controller.list_resources())).await
    }

    async fn list_policies(
        &self,
        request: Request<v1::ListPoliciesRequest>,
    ) -> Answer<v1::ListPoliciesReply> {
        self.ask(request, |controller, client, _| Ok(controller.list_policies(client))).await
    }

    async fn list_accounting(
        &self,
        request: Request<v1::ListAccountingRequest>,
    ) -> Answer<v1::ListAccountingReply> {
        self.ask(request, Controller::list_accounting).await
    }

    async fn list_shares(
        &self,
        request: Request<v1::ListSharesRequest>,
    ) -> Answer<v1::ListSharesReply> {
        self.ask(request, Controller::list_shares).await
    }

    async fn edit_accounting(
        &self,
        request: Request<v1::EditAccountingRequest>,
    ) -> Answer<v1::EditAccountingReply> {
        self.ask_once("accounting", request, Controller::edit_accounting).await
    }

    async fn reconfigure(
        &self,
        request: Request<v1::ReconfigureRequest>,
    ) -> Answer<v1::ReconfigureReply> {
        let asked = |_: &mut Controller, client: &Client, question| {
            Ok((client.caller.user.name.clone(), question))
        };
        let (user, question) = self.administer(request, asked).await?.into_inner();
        // On a task of its own it runs to its end, even if the caller hangs up.
        let applied = tokio::spawn(self.clone().apply(user, question)).await;
        applied.map_err(|error| Status::internal(error.to_string()))?.map(Response::new)
    }

    async fn list_configurations(
        &self,
        request: Request<v1::ListConfigurationsRequest>,
    ) -> Answer<v1::ListConfigurationsReply> {
        let stored = |controller: &mut Controller, _: &Client, _| {
            controller.store(|store| store.config_history(u32::MAX))
        };
        let all = self.administer(request, stored).await?.into_inner();
        Ok(Response::new(v1::ListConfigurationsReply {
            configurations: blocking(move || history::listing(&all)).await?,
        }))
    }

    async fn get_configuration(
        &self,
        request: Request<v1::GetConfigurationRequest>,
    ) -> Answer<v1::GetConfigurationReply> {
        let stored = self.administer(request, |controller, client, question| {
            let (_, files) = controller.past_config(question.serial, 0)?;
            // With the database's password, an administrator could read the cluster's keys.
            let may_know =
                client.is_local() && capstan_api::peer::is_operator(client.caller.user.uid);
            Ok((files, may_know))
        });
        let (files, may_know) = stored.await?.into_inner();
        let text = match may_know {
            true => files.text,
            false => blocking(move || crate::files::without_password(files.text)).await?,
        };
        Ok(Response::new(v1::GetConfigurationReply { text, modules: files.modules }))
    }

    async fn switch(&self, request: Request<v1::SwitchRequest>) -> Answer<v1::SwitchReply> {
        self.ask(request, Controller::switch).await
    }

    async fn invite(&self, request: Request<v1::InviteRequest>) -> Answer<v1::InviteReply> {
        let listening = self.listeners.lock().await.address();
        self.administer(request, move |controller, client, question| {
            controller.invite(client, &question, listening)
        })
        .await
    }

    async fn revoke(&self, request: Request<v1::RevokeRequest>) -> Answer<v1::RevokeReply> {
        self.administer(request, |controller, _, question| controller.revoke(&question.hosts)).await
    }

    async fn list_certificates(
        &self,
        request: Request<v1::ListCertificatesRequest>,
    ) -> Answer<v1::ListCertificatesReply> {
        self.administer(request, |controller, _, _| controller.list_certificates()).await
    }

    async fn get_metrics(
        &self,
        request: Request<v1::GetMetricsRequest>,
    ) -> Answer<v1::GetMetricsReply> {
        self.administer(request, |_, _, _| Ok(())).await?;
        Ok(Response::new(v1::GetMetricsReply { text: self.metrics().await? }))
    }

    async fn get_metrics_token(
        &self,
        request: Request<v1::GetMetricsTokenRequest>,
    ) -> Answer<v1::GetMetricsTokenReply> {
        let question = self.administer(request, |_, _, question| Ok(question)).await?.into_inner();
        // On a task of its own it runs to its end, even if the caller hangs up.
        let service = self.clone();
        let token = tokio::spawn(async move { service.metrics_token(question.renew).await }).await;
        let token = token.map_err(|error| Status::internal(error.to_string()))??;
        Ok(Response::new(v1::GetMetricsTokenReply { token }))
    }
}
