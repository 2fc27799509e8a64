//! A set of array indices is stored as a list of ascending strides.

use std::borrow::Cow;

use capstan_model as model;
use serde::{Deserialize, Serialize, Serializer};

/// The model checks a set while it is read, because arithmetic on a damaged set could panic.
#[derive(Default, Deserialize)]
#[serde(try_from = "Vec<Stride>")]
pub(super) struct Indices<'a>(Cow<'a, model::Indices>);

#[derive(Serialize, Deserialize)]
struct Stride {
    first: u32,
    last: u32,
    step: u32,
}

impl Indices<'_> {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Serialize for Indices<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let record = |model::Stride { first, last, step }| Stride { first, last, step };
        serializer.collect_seq(self.0.strides().map(record))
    }
}

impl TryFrom<Vec<Stride>> for Indices<'_> {
    type Error = &'static str;

    fn try_from(records: Vec<Stride>) -> Result<Self, Self::Error> {
        let stride = |Stride { first, last, step }| model::Stride { first, last, step };
        let strides: Vec<_> = records.into_iter().map(stride).collect();
        Ok(Self(Cow::Owned(model::Indices::try_from(strides)?)))
    }
}

impl<'a> From<&'a model::Indices> for Indices<'a> {
    fn from(indices: &'a model::Indices) -> Self {
        Self(Cow::Borrowed(indices))
    }
}

impl From<Indices<'_>> for model::Indices {
    fn from(record: Indices<'_>) -> Self {
        record.0.into_owned()
    }
}
