//! The options that a submission and `cmod` share.

use std::time::Duration;

use capstan_api::v1;
use capstan_engine::{Caller, Changes, History};
use capstan_model::{Name, Size, Timestamp, names};
use tonic::Status;

use super::{invalid, lookups::Lookups};
use crate::controller::Controller;

pub(super) const MAX_NAME_BYTES: usize = 4096;
const MAX_WORD_BYTES: usize = 256;
const MAX_LABELS: usize = 32;
const MAX_QUEUES: usize = 256;
pub(super) const MAX_LIST_BYTES: usize = 1 << 20;

/// Text that goes into listings and the job's environment.
fn text(what: &str, text: String, max_bytes: usize) -> Result<String, Status> {
    if text.len() > max_bytes || text.contains('\0') {
        return Err(invalid(format!(
            "its {what} is over {max_bytes} bytes long, or holds a zero byte"
        )));
    }
    Ok(text)
}

fn label((key, value): (String, String)) -> Result<(Name, Name), Status> {
    if !names::is_plain(&key) {
        return Err(invalid(format!("`{key:.80}` cannot name a label: {}", names::PLAIN_HINT)));
    }
    Ok((key.as_str().into(), text(&format!("label `{key}`"), value, MAX_NAME_BYTES)?.into()))
}

impl Controller {
    /// Checks and parses the options that were given.
    pub(super) fn changes(
        &mut self,
        caller: &Caller,
        options: v1::JobOptions,
        lookups: &mut Lookups,
    ) -> Result<Changes, Status> {
        if options.labels.len() > MAX_LABELS {
            return Err(invalid(format!("a job has at most {MAX_LABELS} labels")));
        }
        if options.queues.len() > MAX_QUEUES
            || options.queues.iter().any(|name| name.len() > MAX_WORD_BYTES)
        {
            return Err(invalid(format!(
                "a job names at most {MAX_QUEUES} queues, of at most {MAX_WORD_BYTES} bytes"
            )));
        }
        let written =
            options.dependency.map(|it| text("dependency", it, MAX_LIST_BYTES)).transpose()?;
        let (after, history) = match written.as_deref().map(str::trim) {
            None => (None, History::new()),
            Some("") => (Some(None), History::new()),
            Some(written) => {
                let (after, history) = self.dependency(caller, written, lookups)?;
                (Some(Some(after)), history)
            }
        };
        let hosts = options
            .hosts
            .map(|hosts| text("list of hosts", hosts.names.join(" "), MAX_LIST_BYTES))
            .transpose()?;
        Ok(Changes {
            after,
            queue: options.queues.first().map(|queue| Name::from(&**queue)),
            project: options
                .project
                .map(|project| text("project", project, MAX_WORD_BYTES))
                .transpose()?
                .map(Name::from),
            account: options
                .account
                .map(|name| text("account", name, MAX_WORD_BYTES))
                .transpose()?
                .map(Name::from),
            qos: options
                .qos
                .map(|name| text("QOS", name, MAX_WORD_BYTES))
                .transpose()?
                .map(Name::from),
            requeue: options.requeue,
            nice: options.nice,
            site_factor: options.site_factor,
            slots: options.slots,
            requirement: options
                .requirement
                .map(|written| written.parse())
                .transpose()
                .map_err(invalid)?,
            run_limit: options.run_limit_ms.map(|ms| (ms > 0).then(|| Duration::from_millis(ms))),
            hosts: hosts.map(|hosts| names::split_list(&hosts).map(Name::from).collect()),
            exclusive: options.exclusive,
            name: options
                .name
                .filter(|name| !name.is_empty())
                .map(|name| text("name", name, MAX_NAME_BYTES))
                .transpose()?,
            memory_limit: options
                .memory_limit_bytes
                .map(|bytes| (bytes > 0).then_some(Size(bytes))),
            begin: options
                .begin_time
                .map(|time| (time > 0.0).then(|| capstan_api::from_seconds(time))),
            array_limit: options.array_limit.map(|limit| (limit > 0).then_some(limit)),
            rerunnable: options.rerunnable,
            labels: options.labels.into_iter().map(label).collect::<Result<_, _>>()?,
            history,
        })
    }

    /// When the oldest job that still counts as recent may have ended.
    pub(super) fn recently(&self) -> Timestamp {
        Timestamp(
            self.now
                .0
                .saturating_sub(capstan_api::millis(self.engine.config().general.keep_finished)),
        )
    }
}
