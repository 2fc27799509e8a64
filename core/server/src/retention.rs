//! `general.history_retention`.

use std::time::Duration;

use capstan_api::millis;
use capstan_model::Timestamp;
use capstan_store::Purge;
use tonic::Status;

use crate::{controller::Controller, service::Service};

const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(600);

impl Service {
    /// Purges old jobs at the start, after each reconfig, and now and then.
    pub(crate) async fn keep_history_short(mut self) {
        loop {
            let general = self.configs.borrow_and_update().general.clone();
            // What `cjobs -a` shows, and what a waiting command has yet to ask for, must be there.
            let kept = general.history_retention.map(|time| time.max(general.keep_finished));
            if let Some(kept) = kept {
                match self.purge(kept).await {
                    Ok(0) => {}
                    Ok(purged) => tracing::info!("submissions purged from the history: {purged}"),
                    Err(status) => tracing::warn!("old jobs stay: {}", status.message()),
                }
            }
            let rest = kept.map_or(LONGEST_REST, |kept| kept / 10);
            let rest = rest.clamp(SHORTEST_REST, LONGEST_REST);
            if let Ok(Err(_)) = tokio::time::timeout(rest, self.configs.changed()).await {
                return;
            }
        }
    }

    /// It goes in short steps, at the pace of a listing, and stops if the configuration changes.
    async fn purge(&self, kept: Duration) -> Result<u64, Status> {
        let before = Timestamp(capstan_api::now().0.saturating_sub(millis(kept)));
        let (mut purge, mut has_more) = (Purge::new(before), true);
        while has_more && matches!(self.configs.has_changed(), Ok(false)) {
            let step = move |controller: &mut Controller| {
                let has_more = controller.store_beside_engine(|store, engine| {
                    store.purge(&mut purge, |id| engine.is_depended_on(id))
                })?;
                Ok((purge, has_more))
            };
            (purge, has_more) = self.handle.list(step).await?;
        }
        Ok(purge.purged)
    }
}
