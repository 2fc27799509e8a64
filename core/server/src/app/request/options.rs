//! Checks and parses the options that a submission and `cmod` share.

use std::time::Duration;

use capstan_api::v1;
use capstan_engine::{Caller, Changes, History};
use capstan_model::{Name, Size, names};

use super::{JobNames, Lookups, dependency};
use crate::{
    error::{OperationError, Result},
    txn::View,
};

pub(super) const MAX_NAME_BYTES: usize = 4096;
const MAX_WORD_BYTES: usize = 256;
const MAX_LABELS: usize = 32;
const MAX_QUEUES: usize = 256;
pub(super) const MAX_LIST_BYTES: usize = 1 << 20;

/// Checks text that goes into listings and the job's environment. `what` names it in a refusal.
fn checked(what: &str, text: String, max_bytes: usize) -> Result<String> {
    if text.len() > max_bytes || text.contains('\0') {
        return Err(OperationError::invalid(format!(
            "its {what} is over {max_bytes} bytes long, or holds a zero byte"
        )));
    }
    Ok(text)
}

fn label((key, value): (String, String)) -> Result<(Name, Name)> {
    if !names::is_plain(&key) {
        return Err(OperationError::invalid(format!(
            "`{key:.80}` cannot name a label: {}",
            names::PLAIN_HINT
        )));
    }
    Ok((key.as_str().into(), checked(&format!("label `{key}`"), value, MAX_NAME_BYTES)?.into()))
}

fn checked_word(what: &str, word: Option<String>) -> Result<Option<Name>> {
    let Some(word) = word else { return Ok(None) };
    Ok(Some(checked(what, word, MAX_WORD_BYTES)?.into()))
}

fn check_sizes(options: &v1::JobOptions) -> Result<()> {
    if options.labels.len() > MAX_LABELS {
        return Err(OperationError::invalid(format!("a job has at most {MAX_LABELS} labels")));
    }
    if options.queues.len() > MAX_QUEUES
        || options.queues.iter().any(|name| name.len() > MAX_WORD_BYTES)
    {
        return Err(OperationError::invalid(format!(
            "a job names at most {MAX_QUEUES} queues, of at most {MAX_WORD_BYTES} bytes"
        )));
    }
    Ok(())
}

/// The changes that a request's options ask for. An option that is absent changes nothing, and an
/// option that is zero or empty clears its setting.
pub(in crate::app) fn parse_options(
    view: &mut View,
    caller: &Caller,
    options: v1::JobOptions,
    job_names: &JobNames,
    lookups: &mut Lookups,
) -> Result<Changes> {
    check_sizes(&options)?;
    let mut after = None;
    let mut history = History::default();
    if let Some(written) = options.dependency {
        let written = checked("dependency", written, MAX_LIST_BYTES)?;
        if written.trim().is_empty() {
            after = Some(None);
        } else {
            let (resolved, ended) =
                dependency::resolve(view, caller, written.trim(), job_names, lookups)?;
            after = Some(Some(resolved));
            history = ended;
        }
    }
    let mut hosts = None;
    if let Some(list) = options.hosts {
        let list = checked("list of hosts", list.names.join(" "), MAX_LIST_BYTES)?;
        hosts = Some(names::split_list(&list).map(Name::from).collect());
    }
    let requirement = options.requirement.map(|written| written.parse()).transpose();
    let name = options.name.filter(|name| !name.is_empty());
    Ok(Changes {
        dependency: after,
        kill_invalid_depend: options.kill_invalid_depend,
        queues: options.queues.iter().map(|queue| Name::from(&**queue)).collect(),
        project: checked_word("project", options.project)?,
        account: checked_word("account", options.account)?,
        qos: checked_word("QOS", options.qos)?,
        requeue: options.requeue,
        nice: options.nice,
        site_factor: options.site_factor,
        slots: options.slots,
        max_slots: options.max_slots,
        max_hosts: options.max_hosts,
        requirement: requirement.map_err(OperationError::invalid)?,
        run_limit: options.run_limit_ms.map(|ms| (ms > 0).then(|| Duration::from_millis(ms))),
        hosts,
        exclusive: options.exclusive,
        name: name.map(|name| checked("name", name, MAX_NAME_BYTES)).transpose()?,
        memory_limit: options.memory_limit_bytes.map(|bytes| (bytes > 0).then_some(Size(bytes))),
        begin: options.begin_time.map(|time| (time > 0.0).then(|| capstan_api::from_seconds(time))),
        array_limit: options.array_limit.map(|limit| (limit > 0).then_some(limit)),
        rerunnable: options.rerunnable,
        labels: options.labels.into_iter().map(label).collect::<Result<_>>()?,
        history,
    })
}
