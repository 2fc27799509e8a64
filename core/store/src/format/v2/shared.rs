//! The table `shared`, and the way in which an element's record refers to it.

use std::{borrow::Cow, sync::Arc};

use capstan_model as model;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{
    indices::Indices,
    job::Place,
    request::Request,
    spec::{Dependency, JobSpec},
};

/// The first 63 bits of the SHA-256 of a part's text. It has only to differ within one array.
pub(crate) type Digest = u64;

pub(crate) fn digest(text: &str) -> Digest {
    let hash = Sha256::digest(text);
    u64::from_be_bytes(std::array::from_fn(|nth| hash[nth])) >> 1
}

/// Says what a part is to its array.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    Request,
    Spec,
    Dependency,
    Array,
    Place,
    /// The indices of the record whose last index this is. A record keeps its last index while its
    /// first elements start, and no other record has that index.
    Rest(u32),
}

impl Slot {
    /// The value of the column `slot`.
    pub(crate) fn column(self) -> i64 {
        match self {
            Self::Request => -1,
            Self::Spec => -2,
            Self::Dependency => -3,
            Self::Array => -4,
            Self::Place => -5,
            Self::Rest(last) => last.into(),
        }
    }
}

/// The parts that a record names instead of holding them. The column `request` has a digest too.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct SharedParts {
    pub(crate) spec: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) place: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rest: Option<Tail>,
}

/// The indices of a shared list, from `first` to the list's end.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Tail {
    pub(crate) first: u32,
    pub(crate) last: u32,
    /// `None` stands for the list of the whole array.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) list: Option<Digest>,
}

/// A spec without its two fields that can be long, so that changing one element copies neither.
#[derive(Serialize, Deserialize)]
pub(crate) struct SharedSpec<'a> {
    spec: JobSpec<'a>,
    pub(crate) array: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) dependency: Option<Digest>,
}

impl SharedSpec<'_> {
    pub(crate) fn into_spec(
        self,
        array: model::Indices,
        dependency: Option<model::Dependency>,
    ) -> Arc<model::JobSpec> {
        Arc::new(model::JobSpec { array, dependency, ..self.spec.into() })
    }
}

pub(crate) fn spec_text(
    spec: &model::JobSpec,
    array: Digest,
    dependency: Option<Digest>,
) -> serde_json::Result<String> {
    let short = model::JobSpec { array: Default::default(), dependency: None, ..spec.clone() };
    serde_json::to_string(&SharedSpec { spec: (&short).into(), array, dependency })
}

/// A value of the model that is stored as one part, and refers to no other part.
pub(crate) trait Encoded: Sized {
    fn encode(&self) -> serde_json::Result<String>;
    fn decode(text: &str) -> serde_json::Result<Self>;
}

impl Encoded for Arc<model::Request> {
    fn encode(&self) -> serde_json::Result<String> {
        serde_json::to_string(&Request::from(&**self))
    }

    fn decode(text: &str) -> serde_json::Result<Self> {
        Ok(Arc::new(serde_json::from_str::<Request<'_>>(text)?.into()))
    }
}

impl Encoded for model::Dependency {
    fn encode(&self) -> serde_json::Result<String> {
        serde_json::to_string(&Dependency(Cow::Borrowed(self)))
    }

    fn decode(text: &str) -> serde_json::Result<Self> {
        Ok(serde_json::from_str::<Dependency<'_>>(text)?.0.into_owned())
    }
}

impl Encoded for model::Indices {
    fn encode(&self) -> serde_json::Result<String> {
        serde_json::to_string(&Indices::from(self))
    }

    fn decode(text: &str) -> serde_json::Result<Self> {
        Ok(serde_json::from_str::<Indices<'_>>(text)?.into())
    }
}

impl Encoded for model::Place {
    fn encode(&self) -> serde_json::Result<String> {
        serde_json::to_string(&Place::from(self))
    }

    fn decode(text: &str) -> serde_json::Result<Self> {
        Ok(serde_json::from_str::<Place<'_>>(text)?.into())
    }
}
