//! Deletes finished jobs that are older than `general.history_retention`.

use std::{sync::Arc, time::Duration};

use capstan_api::millis;
use capstan_config::Config;
use capstan_model::Timestamp;
use capstan_store::Purge;
use tokio::sync::watch;

use super::App;
use crate::{error::Result, txn::Transaction};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(600);

/// Purges old jobs at the start, after each reconfig, and at a tenth of the retention time.
pub(super) async fn keep_history_short(app: Arc<App>) {
    let mut configs = app.config.configs();
    loop {
        let general = configs.borrow_and_update().general.clone();
        let mut interval = MAX_INTERVAL;
        if let Some(retention) = general.history_retention {
            // The jobs that `cjobs -a` shows, and that a waiting command has yet to ask for, must stay.
            let retention = retention.max(general.keep_finished);
            match purge(&app, retention, &configs).await {
                Ok(0) => {}
                Ok(purged) => tracing::info!("submissions purged from the history: {purged}"),
                Err(error) => tracing::warn!("old jobs stay: {error}"),
            }
            interval = (retention / 10).clamp(MIN_INTERVAL, MAX_INTERVAL);
        }
        if let Ok(Err(_core_has_stopped)) = tokio::time::timeout(interval, configs.changed()).await
        {
            return;
        }
    }
}

/// Purges in short steps at the pace of a listing, and returns how many submissions went. A purge stops
/// when the configuration changes, since the retention time may have been raised.
async fn purge(
    app: &App,
    retention: Duration,
    configs: &watch::Receiver<Arc<Config>>,
) -> Result<u64> {
    let before = Timestamp(capstan_api::now().0.saturating_sub(millis(retention)));
    let mut purge = Purge::new(before);
    let mut has_more = true;
    while has_more && matches!(configs.has_changed(), Ok(false)) {
        let step = move |txn: &mut Transaction| {
            let has_more = txn.write_store_with_engine(|store, engine| {
                store.purge(&mut purge, |id| engine.is_depended_on(id))
            })?;
            Ok((purge, has_more))
        };
        (purge, has_more) = app.core.write_paced(step).await?;
    }
    Ok(purge.purged)
}
