//! The part of a job's record that says why it is held, if its owner did not hold it.

use std::borrow::Cow;

use capstan_model as model;
use serde::{Deserialize, Serialize};

use super::Name;

#[derive(Serialize, Deserialize)]
pub(super) enum Hold<'a> {
    Administrator { name: Name, authority: Authority },
    FailedStarts(Cow<'a, str>),
}

impl<'a> From<&'a model::Hold> for Hold<'a> {
    fn from(hold: &'a model::Hold) -> Self {
        match hold {
            model::Hold::Administrator { name, authority } => {
                Self::Administrator { name: name.clone(), authority: (*authority).into() }
            }
            model::Hold::FailedStarts(why) => Self::FailedStarts(why.into()),
        }
    }
}

impl From<Hold<'_>> for model::Hold {
    fn from(record: Hold<'_>) -> Self {
        match record {
            Hold::Administrator { name, authority } => {
                Self::Administrator { name, authority: authority.into() }
            }
            Hold::FailedStarts(why) => Self::FailedStarts(why.into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Authority {
    Owner,
    Group,
    Cluster,
}

impl From<model::Authority> for Authority {
    fn from(authority: model::Authority) -> Self {
        match authority {
            model::Authority::Owner => Self::Owner,
            model::Authority::Group => Self::Group,
            model::Authority::Cluster => Self::Cluster,
        }
    }
}

impl From<Authority> for model::Authority {
    fn from(record: Authority) -> Self {
        match record {
            Authority::Owner => Self::Owner,
            Authority::Group => Self::Group,
            Authority::Cluster => Self::Cluster,
        }
    }
}
