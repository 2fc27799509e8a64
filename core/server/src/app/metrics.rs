//! Serves the metrics, and manages the token that scrapers show.

use std::{collections::BTreeMap, sync::Mutex};

use capstan_api::{peer::Peer, tls, v1};
use capstan_model::JobRef;
use capstan_store::Secret;

use super::App;
use crate::{
    error::{OperationError, Result},
    metrics::{self, Gauges},
    secrets,
    sync::{lock, run_to_completion},
    txn::{CoreHandle, View},
};

/// How many jobs one paced step looks at, to find each queue's longest wait.
const JOBS_PER_STEP: usize = 20_000;

/// A copy of the stored token, so that a stranger's request costs the core nothing.
pub(crate) struct MetricsToken {
    text: Mutex<String>,
    /// Renewals hold this lock, so that the copy ends up as the token that was stored last.
    renewing: tokio::sync::Mutex<()>,
}

impl MetricsToken {
    pub(crate) fn new(text: String) -> Self {
        Self { text: Mutex::new(text), renewing: tokio::sync::Mutex::default() }
    }

    async fn renew(&self, core: &CoreHandle) -> Result<()> {
        let _one_at_a_time = self.renewing.lock().await;
        let new = secrets::generate_token().map_err(OperationError::internal)?;
        let stored = core
            .write(|txn| {
                txn.write_store(|store| store.put_secret(Secret::MetricsToken, &new))?;
                Ok(new)
            })
            .await?;
        *lock(&self.text) = stored;
        Ok(())
    }
}

/// Proves that a caller may read the metrics.
pub(crate) struct Scraper(());

/// Admits a caller who shows the token. Digests are compared, so that the time which the comparison
/// takes tells nothing of the token.
pub(crate) fn authorize_scraper(app: &App, shown: &str) -> Option<Scraper> {
    let expected = tls::fingerprint(lock(&app.metrics_token.text).as_bytes());
    (tls::fingerprint(shown.as_bytes()) == expected).then_some(Scraper(()))
}

/// Returns the text of every metric. The gauges are gathered at the pace of a listing.
pub(crate) async fn scrape_metrics(app: &App, _caller: Scraper) -> Result<String> {
    let mut longest_waits = BTreeMap::new();
    let mut next_job = Some(JobRef::plain(0));
    while let Some(first) = next_job {
        let step = move |view: &mut View| {
            let next =
                view.engine().longest_waits(&mut longest_waits, first, JOBS_PER_STEP, view.now());
            Ok((longest_waits, next))
        };
        (longest_waits, next_job) = app.core.read_paced(step).await?;
    }
    let monitors = app.config.monitors();
    let read_gauges = move |view: &mut View| {
        let engine = view.engine();
        Ok(Gauges {
            queues: engine.queues(),
            longest_waits,
            hosts: engine.hosts(),
            monitors: monitors.in_force(),
        })
    };
    let gauges = app.core.read_paced(read_gauges).await?;
    metrics::render(&app.metrics, &gauges).map_err(OperationError::internal)
}

/// Returns the text of every metric to an administrator, who needs no token.
pub(crate) async fn get_metrics(app: &App, caller: Peer) -> Result<v1::GetMetricsReply> {
    app.administrator(caller).await?;
    Ok(v1::GetMetricsReply { text: scrape_metrics(app, Scraper(())).await? })
}

/// Returns the token, after replacing it if the request asks for that.
pub(crate) async fn get_metrics_token(
    app: &App,
    caller: Peer,
    request: v1::GetMetricsTokenRequest,
) -> Result<v1::GetMetricsTokenReply> {
    app.administrator(caller).await?;
    if request.renew {
        let token = app.metrics_token.clone();
        let core = app.core.clone();
        run_to_completion(async move { token.renew(&core).await }).await?;
    }
    Ok(v1::GetMetricsTokenReply { token: lock(&app.metrics_token.text).clone() })
}
