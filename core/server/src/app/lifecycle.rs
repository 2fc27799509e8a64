//! Provides the operations that the daemon itself calls, as it starts and as it shuts down.

use std::{sync::Arc, time::Duration};

use capstan_model::{Job, Name};

use super::{App, retention, tasks};
use crate::{
    error::Result,
    txn::{Transaction, View},
};

/// Starts the tasks that run for as long as the controller does.
pub(crate) fn spawn_routine_work(app: &Arc<App>) {
    let config = app.config.clone();
    tokio::spawn(async move { config.follow_system_groups().await });
    tokio::spawn(retention::keep_history_short(app.clone()));
    tokio::spawn(tasks::hang_up_abandoned_jobs(app.clone()));
}

/// Waits until all of these hosts are connected.
pub(crate) async fn await_hosts(app: &App, hosts: Vec<Name>) -> Result<()> {
    app.core.until(move |engine| hosts.iter().all(|host| engine.supervisor(host).is_some())).await
}

/// The hosts that have jobs.
pub(crate) async fn busy_hosts(app: &App) -> Result<Vec<Name>> {
    let hosts = app.core.read(|view| Ok(view.engine().hosts())).await?;
    let busy = hosts.into_iter().filter(|host| host.counts.started() > 0);
    Ok(busy.map(|host| host.config.name).collect())
}

/// Ends the running jobs, and starts no more. Jobs that outlast `grace` are killed outright.
pub(crate) async fn wind_down(app: &App, grace: Duration) -> Result<()> {
    let count_running = |view: &mut View| {
        let runs = view.engine().active_jobs(None).filter_map(Job::run);
        Ok(runs.filter(|run| !run.is_terminating()).count())
    };
    if let Ok(running @ 1..) = app.core.read(count_running).await {
        tracing::warn!("shutting down; running jobs that are ended: {running}");
    }
    for (hurried, timeout) in [(false, grace), (true, 10 * grace)] {
        let end_jobs = move |txn: &mut Transaction| {
            let now = txn.now();
            txn.engine_mut().wind_down(hurried, now);
        };
        app.core.post(end_jobs).await;
        let emptied = app.core.until(|engine| !engine.has_reachable_jobs());
        if let Ok(result) = tokio::time::timeout(timeout, emptied).await {
            return result;
        }
    }
    tracing::warn!("some jobs have processes that even KILL has not ended");
    Ok(())
}
