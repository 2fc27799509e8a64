//! Applies the rate limiter to each request of a gRPC service.

use std::{
    convert::Infallible,
    task::{Context, Poll},
};

use tonic::{
    body::Body,
    codegen::{BoxFuture, http},
    server::NamedService,
};
use tower::{Service, ServiceExt};

use super::{
    MemoryBound, RateLimiter,
    answer::{self, Answer},
    large_messages::LargeMessages,
};
use crate::peer;

/// A service whose requests are rate limited. [`RateLimiter::guard`] makes it.
#[derive(Clone)]
pub struct Guarded<S> {
    pub(super) limiter: RateLimiter,
    pub(super) service: S,
}

impl<S: NamedService> NamedService for Guarded<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Guarded<S>
where
    S: Service<
            http::Request<Body>,
            Response = http::Response<Body>,
            Error = Infallible,
            Future: Send,
        >,
    S: Clone + Send + 'static,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let method = crate::method_of(&request);
        let uid = peer::uid_of(&request).filter(|uid| !peer::is_operator(*uid));
        let checked = uid.map(|uid| self.limiter.check(uid, method)).transpose();
        let service = self.service.clone();
        Box::pin(async move {
            let response = match checked {
                Err(refusal) => refusal.into_http(),
                Ok(None) => service.oneshot(request).await?,
                Ok(Some((_permit, MemoryBound::LargeBytes(left)))) => {
                    let request = request.map(|body| Body::new(LargeMessages::new(body, left)));
                    service.oneshot(request).await?
                }
                Ok(Some((permit, MemoryBound::Turns(turns)))) => {
                    let turn = turns.acquire_owned().await.ok();
                    let response = service.oneshot(request).await?;
                    response.map(|body| Body::new(Answer::new(body, permit, turn)))
                }
            };
            Ok(answer::with_short_error(response))
        })
    }
}
