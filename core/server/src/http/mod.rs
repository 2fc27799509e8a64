//! The HTTP transport serves `GET /metrics` to those who have the token.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use capstan_api::open_files::pause_after_errors;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
    server::conn::http1,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpStream, task::JoinSet, time::timeout};
use tokio_stream::StreamExt;
use tonic::transport::server::TcpIncoming;

use crate::app::{self, App};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Strangers can connect, so they get few descriptors, and not for long. While this many connections
/// are open, further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 64;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

fn bearer_token(request: &Request<Incoming>) -> Option<&str> {
    let authorization = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

async fn status_and_text(app: &App, request: &Request<Incoming>) -> (StatusCode, String) {
    if request.uri().path() != "/metrics" {
        return (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n".into());
    }
    let Some(scraper) = bearer_token(request).and_then(|token| app::authorize_scraper(app, token))
    else {
        let hint =
            "Send `Authorization: Bearer TOKEN`; `csadmin metrics --token` prints the token.\n";
        return (StatusCode::UNAUTHORIZED, hint.into());
    };
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        return (StatusCode::METHOD_NOT_ALLOWED, "Use GET.\n".into());
    }
    match app::scrape_metrics(app, scraper).await {
        Ok(text) => (StatusCode::OK, text),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")),
    }
}

async fn respond(app: &App, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let (status, text) = status_and_text(app, &request).await;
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

async fn serve_connection(stream: TcpStream, app: Arc<App>) {
    let service = hyper::service::service_fn(|request| async {
        Ok::<_, Infallible>(respond(&app, request).await)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).keep_alive(false);
    _ = timeout(CONNECTION_TIMEOUT, http.serve_connection(TokioIo::new(stream), service)).await;
}

/// Serves the port for metrics.
pub(crate) async fn serve(incoming: TcpIncoming, app: Arc<App>) {
    let mut incoming = pin!(pause_after_errors(incoming));
    let mut connections = JoinSet::new();
    while let Some(Ok(stream)) = incoming.next().await {
        connections.spawn(serve_connection(stream, app.clone()));
        while connections.try_join_next().is_some() {}
        if connections.len() == MAX_CONNECTIONS {
            connections.join_next().await;
        }
    }
}
