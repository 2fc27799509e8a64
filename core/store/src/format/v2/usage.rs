//! The column `usage.record`, which holds one user's past usage of one queue, account and QOS.

use std::time::Duration;

use capstan_model::{self as model, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Name, UnixMillis, request::Owner};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Usage {
    queue: Name,
    user: Owner,
    account: Name,
    qos: Name,
    slot_seconds: f64,
    at: UnixMillis,
    recent_runs: Vec<(UnixMillis, Duration)>,
}

impl From<&model::Usage> for Usage {
    fn from(usage: &model::Usage) -> Self {
        let model::Usage { queue, user, account, qos, slot_seconds, at, recent_runs } = usage;
        Self {
            queue: queue.clone(),
            user: user.into(),
            account: account.clone(),
            qos: qos.clone(),
            slot_seconds: *slot_seconds,
            at: at.0,
            recent_runs: recent_runs.iter().map(|(end, length)| (end.0, *length)).collect(),
        }
    }
}

impl From<Usage> for model::Usage {
    fn from(record: Usage) -> Self {
        let runs = record.recent_runs.into_iter();
        Self {
            queue: record.queue,
            user: record.user.into(),
            account: record.account,
            qos: record.qos,
            slot_seconds: record.slot_seconds,
            at: Timestamp(record.at),
            recent_runs: runs.map(|(end, length)| (Timestamp(end), length)).collect(),
        }
    }
}
