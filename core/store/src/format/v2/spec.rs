//! The part of a job's record that holds its submission's options, other than its request.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use capstan_model::{self as model, Size, Timestamp};
use serde::{Deserialize, Serialize, Serializer};

use super::{Bytes, Name, UnixMillis, hold::Hold, indices::Indices, is_default};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct JobSpec<'a> {
    name: Cow<'a, str>,
    submitted: UnixMillis,
    #[serde(skip_serializing_if = "is_default")]
    from_host: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory_limit: Option<Bytes>,
    #[serde(skip_serializing_if = "is_default")]
    labels: Cow<'a, BTreeMap<Name, Name>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    begin: Option<UnixMillis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    requeued: Option<UnixMillis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<Dependency<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kill_invalid_depend: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    array_limit: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rerunnable: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    requeue: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    nice: i32,
    #[serde(skip_serializing_if = "is_default")]
    site_factor: i32,
    #[serde(skip_serializing_if = "is_default")]
    interactive: bool,
    #[serde(skip_serializing_if = "is_default")]
    dialect: Dialect,
    #[serde(skip_serializing_if = "Indices::is_empty")]
    array: Indices<'a>,
    #[serde(skip_serializing_if = "is_default")]
    tasks: Tasks,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<Warning>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hold: Option<Hold<'a>>,
    #[serde(skip_serializing_if = "is_default")]
    failed_starts: u8,
    #[serde(skip_serializing_if = "is_default")]
    had_trial: bool,
}

impl<'a> From<&'a model::JobSpec> for JobSpec<'a> {
    fn from(spec: &'a model::JobSpec) -> Self {
        let model::JobSpec {
            name,
            submitted,
            from_host,
            memory_limit,
            labels,
            begin,
            requeued,
            dependency: after,
            kill_invalid_depend,
            array_limit,
            rerunnable,
            requeue,
            nice,
            site_factor,
            interactive,
            dialect,
            array,
            tasks,
            warning,
            hold,
            failed_starts,
            had_trial,
        } = spec;
        Self {
            name: Cow::Borrowed(name),
            submitted: submitted.0,
            from_host: from_host.clone(),
            memory_limit: memory_limit.map(|size| size.0),
            labels: Cow::Borrowed(labels),
            begin: begin.map(|at| at.0),
            requeued: requeued.map(|at| at.0),
            after: after.as_ref().map(|after| Dependency(Cow::Borrowed(after))),
            kill_invalid_depend: *kill_invalid_depend,
            array_limit: *array_limit,
            rerunnable: *rerunnable,
            requeue: *requeue,
            nice: *nice,
            site_factor: *site_factor,
            interactive: *interactive,
            dialect: (*dialect).into(),
            array: array.into(),
            tasks: (*tasks).into(),
            warning: warning.map(Into::into),
            hold: hold.as_deref().map(Into::into),
            failed_starts: *failed_starts,
            had_trial: *had_trial,
        }
    }
}

impl From<JobSpec<'_>> for model::JobSpec {
    fn from(record: JobSpec<'_>) -> Self {
        Self {
            name: record.name.into_owned(),
            submitted: Timestamp(record.submitted),
            from_host: record.from_host,
            memory_limit: record.memory_limit.map(Size),
            labels: record.labels.into_owned(),
            begin: record.begin.map(Timestamp),
            requeued: record.requeued.map(Timestamp),
            dependency: record.after.map(|after| after.0.into_owned()),
            kill_invalid_depend: record.kill_invalid_depend,
            array_limit: record.array_limit,
            rerunnable: record.rerunnable,
            requeue: record.requeue,
            nice: record.nice,
            site_factor: record.site_factor,
            interactive: record.interactive,
            dialect: record.dialect.into(),
            array: record.array.into(),
            tasks: record.tasks.into(),
            warning: record.warning.map(Into::into),
            hold: record.hold.map(|hold| Box::new(hold.into())),
            failed_starts: record.failed_starts,
            had_trial: record.had_trial,
        }
    }
}

/// A dependency is stored as text in the language of `csub -w`, because as a tree it could nest
/// deeper than the JSON parser allows.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Dependency<'a>(pub(super) Cow<'a, model::Dependency>);

impl Serialize for Dependency<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

impl TryFrom<String> for Dependency<'_> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(Self(Cow::Owned(model::Dependency::parse_resolved(&text)?)))
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
enum Dialect {
    #[default]
    Native,
    Lsf,
    Slurm,
}

impl From<model::Dialect> for Dialect {
    fn from(dialect: model::Dialect) -> Self {
        match dialect {
            model::Dialect::Native => Self::Native,
            model::Dialect::Lsf => Self::Lsf,
            model::Dialect::Slurm => Self::Slurm,
        }
    }
}

impl From<Dialect> for model::Dialect {
    fn from(record: Dialect) -> Self {
        match record {
            Dialect::Native => Self::Native,
            Dialect::Lsf => Self::Lsf,
            Dialect::Slurm => Self::Slurm,
        }
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Tasks {
    are_counted: bool,
    slots_each: Option<u32>,
}

impl From<model::Tasks> for Tasks {
    fn from(model::Tasks { are_counted, slots_each }: model::Tasks) -> Self {
        Self { are_counted, slots_each }
    }
}

impl From<Tasks> for model::Tasks {
    fn from(record: Tasks) -> Self {
        Self { are_counted: record.are_counted, slots_each: record.slots_each }
    }
}

#[derive(Serialize, Deserialize)]
struct Warning {
    signal: i32,
    before: Duration,
    recipients: Recipients,
}

#[derive(Serialize, Deserialize)]
enum Recipients {
    All,
    Command,
    Tasks,
}

impl From<model::Warning> for Warning {
    fn from(model::Warning { signal, before, recipients }: model::Warning) -> Self {
        let recipients = match recipients {
            model::Recipients::All => Recipients::All,
            model::Recipients::Command => Recipients::Command,
            model::Recipients::Tasks => Recipients::Tasks,
        };
        Self { signal, before, recipients }
    }
}

impl From<Warning> for model::Warning {
    fn from(record: Warning) -> Self {
        let recipients = match record.recipients {
            Recipients::All => model::Recipients::All,
            Recipients::Command => model::Recipients::Command,
            Recipients::Tasks => model::Recipients::Tasks,
        };
        Self { signal: record.signal, before: record.before, recipients }
    }
}
