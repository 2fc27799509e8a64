//! The column `accounting.record`, which holds all accounts, associations and QOS.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capstan_model::accounting as model;
use serde::{Deserialize, Serialize};

use super::Name;

#[derive(Serialize, Deserialize)]
pub(crate) struct Accounting<'a> {
    qos: BTreeMap<Name, Qos<'a>>,
    accounts: BTreeMap<Name, Account<'a>>,
    users: Cow<'a, BTreeMap<Name, Name>>,
}

/// Converts each value of a map from the model to its record.
fn to_records<'a, M, R: From<&'a M>>(map: &'a BTreeMap<Name, M>) -> BTreeMap<Name, R> {
    map.iter().map(|(name, value)| (name.clone(), value.into())).collect()
}

/// Converts each value of a map from its record to the model.
fn from_records<R, M: From<R>>(map: BTreeMap<Name, R>) -> BTreeMap<Name, M> {
    map.into_iter().map(|(name, record)| (name, record.into())).collect()
}

impl<'a> From<&'a model::Accounting> for Accounting<'a> {
    fn from(model::Accounting { qos, accounts, users }: &'a model::Accounting) -> Self {
        Self { qos: to_records(qos), accounts: to_records(accounts), users: Cow::Borrowed(users) }
    }
}

impl From<Accounting<'_>> for model::Accounting {
    fn from(record: Accounting<'_>) -> Self {
        Self {
            qos: from_records(record.qos),
            accounts: from_records(record.accounts),
            users: record.users.into_owned(),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Account<'a> {
    parent: Option<Name>,
    description: Cow<'a, str>,
    organization: Cow<'a, str>,
    own: Association<'a>,
    users: BTreeMap<Name, Association<'a>>,
}

impl<'a> From<&'a model::Account> for Account<'a> {
    fn from(account: &'a model::Account) -> Self {
        let model::Account { parent, description, organization, own, users } = account;
        Self {
            parent: parent.clone(),
            description: description.into(),
            organization: organization.into(),
            own: own.into(),
            users: to_records(users),
        }
    }
}

impl From<Account<'_>> for model::Account {
    fn from(record: Account<'_>) -> Self {
        Self {
            parent: record.parent,
            description: record.description.into(),
            organization: record.organization.into(),
            own: record.own.into(),
            users: from_records(record.users),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(default)]
struct Association<'a> {
    shares: Option<u32>,
    priority: Option<u32>,
    qos: Option<Cow<'a, BTreeSet<Name>>>,
    qos_changes: Cow<'a, BTreeMap<Name, bool>>,
    default_qos: Option<Name>,
    caps: Caps<'a>,
}

/// A record that does not mention shares has one share. Only an explicit `null` means `parent`.
impl Default for Association<'_> {
    fn default() -> Self {
        Self {
            shares: Some(1),
            priority: None,
            qos: None,
            qos_changes: Cow::default(),
            default_qos: None,
            caps: Caps::new(),
        }
    }
}

impl<'a> From<&'a model::Association> for Association<'a> {
    fn from(association: &'a model::Association) -> Self {
        let model::Association { shares, priority, qos, qos_changes, default_qos, caps } =
            association;
        Self {
            shares: *shares,
            priority: *priority,
            qos: qos.as_ref().map(Cow::Borrowed),
            qos_changes: Cow::Borrowed(qos_changes),
            default_qos: default_qos.clone(),
            caps: caps_to_record(caps),
        }
    }
}

impl From<Association<'_>> for model::Association {
    fn from(record: Association<'_>) -> Self {
        Self {
            shares: record.shares,
            priority: record.priority,
            qos: record.qos.map(Cow::into_owned),
            qos_changes: record.qos_changes.into_owned(),
            default_qos: record.default_qos,
            caps: caps_from_record(record.caps),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Qos<'a> {
    description: Cow<'a, str>,
    priority: u32,
    preempts: Cow<'a, BTreeSet<Name>>,
    preempt_mode: Option<PreemptMode>,
    grace: Duration,
    usage_factor: Option<f64>,
    flags: BTreeSet<QosFlag>,
    caps: Caps<'a>,
}

#[derive(Serialize, Deserialize)]
enum PreemptMode {
    Off,
    Cancel,
    Requeue,
    Suspend,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum QosFlag {
    DenyOnLimit,
    OverPartQOS,
    PartitionTimeLimit,
}

impl<'a> From<&'a model::Qos> for Qos<'a> {
    fn from(qos: &'a model::Qos) -> Self {
        let model::Qos {
            description,
            priority,
            preempts,
            preempt_mode,
            grace,
            usage_factor,
            flags,
            caps,
        } = qos;
        let preempt_mode = preempt_mode.map(|mode| match mode {
            model::PreemptMode::Off => PreemptMode::Off,
            model::PreemptMode::Cancel => PreemptMode::Cancel,
            model::PreemptMode::Requeue => PreemptMode::Requeue,
            model::PreemptMode::Suspend => PreemptMode::Suspend,
        });
        let flags = flags.iter().map(|flag| match flag {
            model::QosFlag::DenyOnLimit => QosFlag::DenyOnLimit,
            model::QosFlag::OverPartQOS => QosFlag::OverPartQOS,
            model::QosFlag::PartitionTimeLimit => QosFlag::PartitionTimeLimit,
        });
        Self {
            description: description.into(),
            priority: *priority,
            preempts: Cow::Borrowed(preempts),
            preempt_mode,
            grace: *grace,
            usage_factor: *usage_factor,
            flags: flags.collect(),
            caps: caps_to_record(caps),
        }
    }
}

impl From<Qos<'_>> for model::Qos {
    fn from(record: Qos<'_>) -> Self {
        let preempt_mode = record.preempt_mode.map(|mode| match mode {
            PreemptMode::Off => model::PreemptMode::Off,
            PreemptMode::Cancel => model::PreemptMode::Cancel,
            PreemptMode::Requeue => model::PreemptMode::Requeue,
            PreemptMode::Suspend => model::PreemptMode::Suspend,
        });
        let flags = record.flags.iter().map(|flag| match flag {
            QosFlag::DenyOnLimit => model::QosFlag::DenyOnLimit,
            QosFlag::OverPartQOS => model::QosFlag::OverPartQOS,
            QosFlag::PartitionTimeLimit => model::QosFlag::PartitionTimeLimit,
        });
        Self {
            description: record.description.into(),
            priority: record.priority,
            preempts: record.preempts.into_owned(),
            preempt_mode,
            grace: record.grace,
            usage_factor: record.usage_factor,
            flags: flags.collect(),
            caps: caps_from_record(record.caps),
        }
    }
}

/// Limits, by scope and then by what they count. The inner keys are the values of the constants in
/// [`model::measure`], or the names of other TRES.
type Caps<'a> = BTreeMap<Scope, Cow<'a, BTreeMap<Name, u64>>>;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Scope {
    Job,
    User,
    Account,
    Group,
}

fn caps_to_record(caps: &model::Caps) -> Caps<'_> {
    let record_of = |scope: model::Scope| match scope {
        model::Scope::Job => Scope::Job,
        model::Scope::User => Scope::User,
        model::Scope::Account => Scope::Account,
        model::Scope::Group => Scope::Group,
    };
    caps.iter().map(|(scope, limits)| (record_of(*scope), Cow::Borrowed(limits))).collect()
}

fn caps_from_record(caps: Caps<'_>) -> model::Caps {
    let scope_of = |record: Scope| match record {
        Scope::Job => model::Scope::Job,
        Scope::User => model::Scope::User,
        Scope::Account => model::Scope::Account,
        Scope::Group => model::Scope::Group,
    };
    caps.into_iter().map(|(scope, limits)| (scope_of(scope), limits.into_owned())).collect()
}
