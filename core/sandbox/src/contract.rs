//! The host's side of the types in `wit/1.0.0`. They are written out, rather than generated, so that
//! a table is lent to a call and not copied for it.

use capstan_engine::policy::{self, FairShare, HostOrder, Kind, Preemption, Priority};
use wasmtime::component::{ComponentType, Lift, Lower};

use crate::Answer;

pub(crate) const PACKAGE: &str = "capstan:policy";
pub(crate) const VERSION: &str = "1.0.0";

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Param<'a> {
    pub(crate) key: &'a str,
    pub(crate) value: &'a str,
}

#[derive(ComponentType, Lift, PartialEq, Default)]
#[component(record)]
pub(crate) struct Needs {
    pub(crate) columns: Vec<String>,
    pub(crate) facts: Vec<String>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct Table<'a> {
    pub(crate) rows: u32,
    pub(crate) columns: &'a [Vec<f64>],
    pub(crate) facts: &'a [Vec<f64>],
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Term {
    pub(crate) name: String,
    pub(crate) value: f64,
}

#[derive(ComponentType, Lift)]
#[component(record)]
pub(crate) struct Ranking {
    keys: Vec<Vec<f64>>,
    vetoed: Vec<u32>,
}

impl From<Ranking> for policy::Ranking {
    fn from(Ranking { keys, vetoed }: Ranking) -> Self {
        Self { keys, vetoed }
    }
}

/// An interface, as a component exports it.
pub(crate) trait Export: Kind {
    /// The function that decides.
    const DECIDE: &str;
    /// What that returns.
    type Returned: Lift + Into<Self::Answer> + 'static;

    fn erase(answer: &Self::Answer) -> Answer;
}

impl Export for Priority {
    const DECIDE: &str = "score";
    type Returned = Vec<f64>;

    fn erase(answer: &Self::Answer) -> Answer {
        Answer::Numbers(answer.clone())
    }
}

impl Export for FairShare {
    const DECIDE: &str = "factors";
    type Returned = Vec<f64>;

    fn erase(answer: &Self::Answer) -> Answer {
        Answer::Numbers(answer.clone())
    }
}

impl Export for Preemption {
    const DECIDE: &str = "victims";
    type Returned = Vec<u32>;

    fn erase(answer: &Self::Answer) -> Answer {
        Answer::Victims(answer.clone())
    }
}

impl Export for HostOrder {
    const DECIDE: &str = "rank";
    type Returned = Ranking;

    fn erase(answer: &Self::Answer) -> Answer {
        Answer::Ranking(answer.clone())
    }
}
