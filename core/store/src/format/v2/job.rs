//! The column `jobs.record`, which holds all of a job but its request and what it shares.

use std::sync::Arc;

use capstan_model::{self as model, JobId, Timestamp};
use serde::{Deserialize, Serialize, de::Error};

use super::{
    UnixMillis, end::End, indices::Indices, request::Request, run::Run, shared::SharedParts,
    spec::JobSpec,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct JobRecord<'a> {
    reference: JobRef,
    #[serde(default, skip_serializing_if = "Indices::is_empty")]
    rest: Indices<'a>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    spec: Option<JobSpec<'a>>,
    /// An array's element has this in place of `spec`, `place` and a long `rest`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shared: Option<SharedParts>,
    attempts: u32,
    eligible_since: UnixMillis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    place: Option<Box<Place<'a>>>,
    phase: Phase<'a>,
}

impl<'a> JobRecord<'a> {
    pub(crate) fn new(job: &'a model::Job, shared: Option<SharedParts>) -> Self {
        // The request has a column of its own, so that jobs with equal requests can share one parse.
        let model::Job {
            reference,
            rest,
            request: _,
            spec,
            attempts,
            eligible_since,
            place,
            phase,
        } = job;
        let is_rest_shared = shared.is_some_and(|parts| parts.rest.is_some());
        let own_place = if shared.is_none() { place.as_deref() } else { None };
        Self {
            reference: (*reference).into(),
            rest: if is_rest_shared { Indices::default() } else { rest.into() },
            spec: shared.is_none().then(|| spec.as_ref().into()),
            shared,
            attempts: *attempts,
            eligible_since: eligible_since.0,
            place: own_place.map(|place| Box::new(place.into())),
            phase: phase.into(),
        }
    }

    /// Joins the record with the request from the same row, and with its spec if that is shared.
    pub(crate) fn into_job(
        self,
        request: Arc<model::Request>,
        shared_spec: Option<Arc<model::JobSpec>>,
    ) -> serde_json::Result<model::Job> {
        let spec = shared_spec.or(self.spec.map(|spec| Arc::new(spec.into())));
        Ok(model::Job {
            reference: self.reference.into(),
            rest: self.rest.into(),
            request,
            spec: spec.ok_or_else(|| Error::missing_field("spec"))?,
            attempts: self.attempts,
            eligible_since: Timestamp(self.eligible_since),
            place: self.place.map(|place| Box::new((*place).into())),
            phase: self.phase.into(),
        })
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct JobRef {
    id: u64,
    index: Option<u32>,
}

impl From<model::JobRef> for JobRef {
    fn from(model::JobRef { id, index }: model::JobRef) -> Self {
        Self { id: id.0, index }
    }
}

impl From<JobRef> for model::JobRef {
    fn from(record: JobRef) -> Self {
        Self { id: JobId(record.id), index: record.index }
    }
}

#[derive(Serialize, Deserialize)]
enum Phase<'a> {
    Held,
    Waiting,
    Running(Run<'a>),
    Ended(End<'a>),
}

impl<'a> From<&'a model::Phase> for Phase<'a> {
    fn from(phase: &'a model::Phase) -> Self {
        match phase {
            model::Phase::Held => Self::Held,
            model::Phase::Pending => Self::Waiting,
            model::Phase::Running(run) => Self::Running(run.as_ref().into()),
            model::Phase::Ended(end) => Self::Ended(end.as_ref().into()),
        }
    }
}

impl From<Phase<'_>> for model::Phase {
    fn from(record: Phase<'_>) -> Self {
        match record {
            Phase::Held => Self::Held,
            Phase::Waiting => Self::Pending,
            Phase::Running(run) => Self::Running(Box::new(run.into())),
            Phase::Ended(end) => Self::Ended(Box::new(end.into())),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Place<'a> {
    beside: Neighbour<'a>,
    offset: i64,
}

impl<'a> From<&'a model::Place> for Place<'a> {
    fn from(model::Place { beside, offset }: &'a model::Place) -> Self {
        Self { beside: beside.into(), offset: *offset }
    }
}

impl From<Place<'_>> for model::Place {
    fn from(record: Place<'_>) -> Self {
        Self { beside: record.beside.into(), offset: record.offset }
    }
}

#[derive(Serialize, Deserialize)]
struct Neighbour<'a> {
    reference: JobRef,
    request: Request<'a>,
    spec: JobSpec<'a>,
    attempts: u32,
    eligible_since: UnixMillis,
}

impl<'a> From<&'a model::Neighbour> for Neighbour<'a> {
    fn from(neighbour: &'a model::Neighbour) -> Self {
        let model::Neighbour { reference, request, spec, attempts, eligible_since } = neighbour;
        Self {
            reference: (*reference).into(),
            request: request.as_ref().into(),
            spec: spec.as_ref().into(),
            attempts: *attempts,
            eligible_since: eligible_since.0,
        }
    }
}

impl From<Neighbour<'_>> for model::Neighbour {
    fn from(record: Neighbour<'_>) -> Self {
        Self {
            reference: record.reference.into(),
            request: Arc::new(record.request.into()),
            spec: Arc::new(record.spec.into()),
            attempts: record.attempts,
            eligible_since: Timestamp(record.eligible_since),
        }
    }
}
