//! The columns `hardware.record` and `switches.switch`, which hold what a host has, and how a host
//! or a queue is closed.

use std::borrow::Cow;

use capstan_model::{self as model, Size, Switch};
use serde::{Deserialize, Serialize};

use super::Bytes;
use crate::{Error, Result};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hardware<'a> {
    cores: u32,
    threads: u32,
    memory: Bytes,
    swap: Bytes,
    tmp: Bytes,
    gpus: u32,
    host_type: Cow<'a, str>,
}

impl<'a> From<&'a model::Hardware> for Hardware<'a> {
    fn from(hardware: &'a model::Hardware) -> Self {
        let model::Hardware { cores, threads, memory, swap, tmp, gpus, host_type } = hardware;
        Self {
            cores: *cores,
            threads: *threads,
            memory: memory.0,
            swap: swap.0,
            tmp: tmp.0,
            gpus: *gpus,
            host_type: Cow::Borrowed(host_type),
        }
    }
}

impl From<Hardware<'_>> for model::Hardware {
    fn from(record: Hardware<'_>) -> Self {
        Self {
            cores: record.cores,
            threads: record.threads,
            memory: Size(record.memory),
            swap: Size(record.swap),
            tmp: Size(record.tmp),
            gpus: record.gpus,
            host_type: record.host_type.into_owned(),
        }
    }
}

pub(crate) fn switch_name(switch: Switch) -> &'static str {
    match switch {
        Switch::HostClosed => "host-closed",
        Switch::QueueClosed => "queue-closed",
        Switch::QueueInactive => "queue-inactive",
    }
}

pub(crate) fn switch_named(name: &str) -> Result<Switch> {
    match name {
        "host-closed" => Ok(Switch::HostClosed),
        "queue-closed" => Ok(Switch::QueueClosed),
        "queue-inactive" => Ok(Switch::QueueInactive),
        _ => Err(Error::Damaged(format!("the switch {name}"))),
    }
}
