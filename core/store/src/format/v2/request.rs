//! The column `jobs.request`, which holds what decides whether and where a job can start.

use std::{borrow::Cow, time::Duration};

use capstan_model::{self as model, ParseError};
use serde::{Deserialize, Serialize, Serializer};

use super::{Name, is_default};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Request<'a> {
    queue: Name,
    #[serde(skip_serializing_if = "is_default")]
    queues: Cow<'a, [Name]>,
    owner: Owner,
    #[serde(skip_serializing_if = "is_default")]
    project: Name,
    #[serde(skip_serializing_if = "is_default")]
    account: Name,
    #[serde(skip_serializing_if = "is_default")]
    qos: Name,
    slots: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<SizeRange>,
    #[serde(skip_serializing_if = "is_default")]
    requirement: Requirement<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    run_limit: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    hosts: Cow<'a, [Name]>,
    #[serde(skip_serializing_if = "is_default")]
    exclusive: bool,
    #[serde(skip_serializing_if = "is_default")]
    avoided_hosts: Cow<'a, [Name]>,
}

impl<'a> From<&'a model::Request> for Request<'a> {
    fn from(request: &'a model::Request) -> Self {
        let model::Request {
            queue,
            queues,
            owner,
            project,
            account,
            qos,
            slots,
            range,
            requirement,
            run_limit,
            hosts,
            exclusive,
            avoided_hosts,
        } = request;
        Self {
            queue: queue.clone(),
            queues: Cow::Borrowed(queues),
            owner: owner.into(),
            project: project.clone(),
            account: account.clone(),
            qos: qos.clone(),
            slots: *slots,
            range: range.map(|model::SizeRange { slots, hosts }| SizeRange { slots, hosts }),
            requirement: Requirement(Cow::Borrowed(requirement)),
            run_limit: *run_limit,
            hosts: Cow::Borrowed(hosts),
            exclusive: *exclusive,
            avoided_hosts: Cow::Borrowed(avoided_hosts),
        }
    }
}

impl From<Request<'_>> for model::Request {
    fn from(record: Request<'_>) -> Self {
        Self {
            queue: record.queue,
            queues: record.queues.into_owned(),
            owner: record.owner.into(),
            project: record.project,
            account: record.account,
            qos: record.qos,
            slots: record.slots,
            range: record.range.map(|SizeRange { slots, hosts }| model::SizeRange { slots, hosts }),
            requirement: record.requirement.0.into_owned(),
            run_limit: record.run_limit,
            hosts: record.hosts.into_owned(),
            exclusive: record.exclusive,
            avoided_hosts: record.avoided_hosts.into_owned(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct SizeRange {
    slots: (u32, u32),
    hosts: Option<(u32, u32)>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Owner {
    name: Name,
    uid: u32,
    gid: u32,
}

impl From<&model::Owner> for Owner {
    fn from(model::Owner { name, uid, gid }: &model::Owner) -> Self {
        Self { name: name.clone(), uid: *uid, gid: *gid }
    }
}

impl From<Owner> for model::Owner {
    fn from(record: Owner) -> Self {
        Self { name: record.name, uid: record.uid, gid: record.gid }
    }
}

/// A requirement is stored as text in the language of `csub -R`, which owes nothing to the names of
/// the model's fields.
#[derive(Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
struct Requirement<'a>(Cow<'a, model::Requirement>);

impl Serialize for Requirement<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A new field is stored only once the text form writes it and the parser reads it.
        let model::Requirement { select: _, order: _, rusage: _, span: _, block: _ } = &*self.0;
        serializer.collect_str(&self.0)
    }
}

impl TryFrom<String> for Requirement<'_> {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        Ok(Self(Cow::Owned(text.parse()?)))
    }
}
