//! Declares the host's side of the types in the policy contract, `wit/1.0.0`.
//!
//! The types are written by hand, not generated, so that a call borrows its table instead of
//! copying it.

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

/// The names of the columns and facts that a policy asks for, in the order in which it reads them.
#[derive(ComponentType, Lift, PartialEq, Default)]
#[component(record)]
pub(crate) struct Needs {
    pub(crate) columns: Vec<String>,
    pub(crate) facts: Vec<String>,
}

/// The input of a call. A column has a value for each row, and a fact applies to the whole call.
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

/// Describes the interface that a component exports for a kind of policy.
pub(crate) trait Export: Kind {
    /// The name of the exported function that makes the decision.
    const DECIDE: &str;
    /// The type that the deciding function returns.
    type Returned: Lift + Into<Self::Answer> + 'static;

    /// Copies an answer of this kind into the type that holds an answer of any kind.
    fn to_any_answer(answer: &Self::Answer) -> Answer;
}

impl Export for Priority {
    const DECIDE: &str = "score";
    type Returned = Vec<f64>;

    fn to_any_answer(answer: &Self::Answer) -> Answer {
        Answer::Numbers(answer.clone())
    }
}

impl Export for FairShare {
    const DECIDE: &str = "factors";
    type Returned = Vec<f64>;

    fn to_any_answer(answer: &Self::Answer) -> Answer {
        Answer::Numbers(answer.clone())
    }
}

impl Export for Preemption {
    const DECIDE: &str = "victims";
    type Returned = Vec<u32>;

    fn to_any_answer(answer: &Self::Answer) -> Answer {
        Answer::Victims(answer.clone())
    }
}

impl Export for HostOrder {
    const DECIDE: &str = "rank";
    type Returned = Ranking;

    fn to_any_answer(answer: &Self::Answer) -> Answer {
        Answer::Ranking(answer.clone())
    }
}
