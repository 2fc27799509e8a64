//! The production engine and the very components of a cluster, in virtual time.
//!
//! A workload comes from a trace ([`Trace`]) or from the caller. [`simulate`] plays it on a [`Site`],
//! [`Figures`] sums up what came of that, and [`html`] draws several side by side.

mod event_loop;
mod figures;
mod report;
mod run;
mod swf;

use std::time::Duration;

use capstan_model::{JobSpec, Request, Timestamp};

pub use figures::{Figures, Group, Shift};
pub use report::html;
pub use run::{Fate, Played, Site, simulate};
pub use swf::Trace;

/// A job, with what no scheduler knows of it beforehand.
#[derive(Debug, Clone)]
pub struct Arrival {
    /// When it is submitted.
    pub at: Timestamp,
    /// How long it runs, unless its run limit is shorter.
    pub runs_for: Duration,
    /// What it asks for. An empty queue stands for the default ones.
    pub request: Request,
    /// What else is said of it.
    pub spec: JobSpec,
}

/// Why there could be no simulation.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A trace could not be read.
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    /// Some of its lines are not jobs.
    #[error(transparent)]
    Lines(#[from] capstan_model::text::Mistakes),
    /// Policies could not be loaded, or kept failing.
    #[error("{}", .0.join("\n"))]
    Policies(Vec<String>),
    /// A host has a slot for each processor, and nothing says how many it has.
    #[error("host `{0}` has no `maxslots` in the configuration, and its processors are not known")]
    UnknownSize(capstan_model::Name),
}
