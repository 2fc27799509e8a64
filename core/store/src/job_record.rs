//! A job as it is stored, apart from its request.

use std::{borrow::Cow, sync::Arc};

use capstan_model::{Indices, Job, JobRef, JobSpec, Phase, Place, Request, Timestamp};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(crate) struct JobRecord<'a> {
    reference: JobRef,
    #[serde(default, skip_serializing_if = "Indices::is_empty")]
    rest: Cow<'a, Indices>,
    spec: Cow<'a, JobSpec>,
    attempts: u32,
    eligible_since: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    place: Option<Box<Place>>,
    phase: Cow<'a, Phase>,
}

impl<'a> JobRecord<'a> {
    pub(crate) fn of(job: &'a Job) -> Self {
        let Job { reference, rest, request: _, spec, attempts, eligible_since, place, phase } = job;
        Self {
            reference: *reference,
            rest: Cow::Borrowed(rest),
            spec: Cow::Borrowed(spec),
            attempts: *attempts,
            eligible_since: *eligible_since,
            place: place.clone(),
            phase: Cow::Borrowed(phase),
        }
    }

    pub(crate) fn into_job(self, request: Arc<Request>) -> Job {
        let Self { reference, rest, spec, attempts, eligible_since, place, phase } = self;
        let (rest, spec, phase) = (rest.into_owned(), spec.into_owned().into(), phase.into_owned());
        Job { reference, rest, request, spec, attempts, eligible_since, place, phase }
    }
}
