//! `GET /metrics`, for those who have the token.

use std::{
    convert::Infallible,
    pin::pin,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use capstan_api::{open_files::pause_after_errors, tls};
use capstan_store::{Secret, Store};
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
    server::conn::http1,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{task::JoinSet, time::timeout};
use tokio_stream::StreamExt;
use tonic::{Status, transport::server::TcpIncoming};

use crate::{Error, certificates::kept, controller::Controller, service::Service};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Strangers can connect, so they get few descriptors, and not for long.
const MAX_CONNECTIONS: usize = 64;
const ASKING_TIME: Duration = Duration::from_secs(5);
const CONNECTION_TIME: Duration = Duration::from_secs(60);

/// The token, kept apart from the store so that a stranger's request costs the controller nothing.
#[derive(Clone)]
pub(crate) struct Token(Arc<Mutex<String>>);

fn new_token() -> Result<String, tls::Error> {
    tls::new_key().map(|(private, _)| tls::fingerprint(&private))
}

impl Token {
    pub(crate) fn of(store: &mut Store) -> Result<Self, Error> {
        kept(store, Secret::MetricsToken, new_token).map(|token| Self(Arc::new(token.into())))
    }

    fn text(&self) -> std::sync::MutexGuard<'_, String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Digests are compared, so that the time taken tells nothing of the token.
    fn admits(&self, request: &Request<Incoming>) -> bool {
        let given = request.headers().get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
        given.and_then(|given| given.split_once(' ')).is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && tls::fingerprint(token.trim().as_bytes())
                    == tls::fingerprint(self.text().as_bytes())
        })
    }
}

impl Service {
    /// The token, or a new one in its place.
    pub(crate) async fn metrics_token(&self, is_renewed: bool) -> Result<String, Status> {
        if is_renewed {
            let _one_at_a_time = self.listeners.lock().await;
            let new = new_token().map_err(|error| Status::internal(error.to_string()))?;
            let keep = |controller: &mut Controller| {
                controller.store(|store| store.put_secret(Secret::MetricsToken, &new)).map(|()| new)
            };
            let new = self.handle.call(keep).await?;
            *self.token.text() = new;
        }
        Ok(self.token.text().clone())
    }
}

async fn answer(service: &Service, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let (status, text) = if request.uri().path() != "/metrics" {
        (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n".into())
    } else if !service.token.admits(&request) {
        let how =
            "Send `Authorization: Bearer TOKEN`; `csadmin metrics --token` prints the token.\n";
        (StatusCode::UNAUTHORIZED, how.into())
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        (StatusCode::METHOD_NOT_ALLOWED, "Use GET.\n".into())
    } else {
        match service.metrics().await {
            Ok(text) => (StatusCode::OK, text),
            Err(status) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", status.message())),
        }
    };
    let (name, value) = match status {
        StatusCode::OK => (header::CONTENT_TYPE, OPEN_METRICS),
        StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
        _ => (header::ALLOW, "GET, HEAD"),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

pub(crate) async fn serve(incoming: TcpIncoming, service: Service) {
    let (mut incoming, mut open) = (pin!(pause_after_errors(incoming)), JoinSet::new());
    while let Some(Ok(stream)) = incoming.next().await {
        let service = service.clone();
        open.spawn(async move {
            let respond = hyper::service::service_fn(|request| async {
                Ok::<_, Infallible>(answer(&service, request).await)
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(ASKING_TIME).keep_alive(false);
            _ = timeout(CONNECTION_TIME, http.serve_connection(TokioIo::new(stream), respond))
                .await;
        });
        while open.try_join_next().is_some() {}
        if open.len() == MAX_CONNECTIONS {
            open.join_next().await;
        }
    }
}
