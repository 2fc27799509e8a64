//! Simulates a cluster in virtual time, with the production engine and the real policy components.
//!
//! A workload is a list of [`Arrival`]s, from a [`Trace`] or from the caller. [`simulate`] runs the
//! workload on a [`Site`], [`Figures`] summarizes the result, and [`html`] draws the figures of
//! several simulations side by side.

mod event_loop;
mod figures;
mod report;
mod run;
mod swf;

use std::time::Duration;

use capstan_model::{JobSpec, Request, Timestamp};

pub use figures::{Figures, Group, WaitChange};
pub use report::html;
pub use run::{JobOutcome, SimulationResult, Site, simulate};
pub use swf::Trace;

/// A job of a workload: its submission, and its run time, which the scheduler is not told.
#[derive(Debug, Clone)]
pub struct Arrival {
    /// When the job is submitted.
    pub at: Timestamp,
    /// How long the job runs, unless its run limit is shorter.
    pub runs_for: Duration,
    /// The resources that the job asks for. An empty queue name stands for the default queues.
    pub request: Request,
    /// The job's other attributes.
    pub spec: JobSpec,
}

/// The reason why a simulation could not be run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A trace could not be read.
    #[error(transparent)]
    Unreadable(#[from] std::io::Error),
    /// Some lines of a trace are not valid jobs.
    #[error(transparent)]
    Lines(#[from] capstan_model::text::Mistakes),
    /// Policies could not be loaded, or kept failing.
    #[error("{}", .0.join("\n"))]
    Policies(Vec<String>),
    /// A host has a slot for each processor, but its number of processors is not known.
    #[error("host `{0}` has no `maxslots` in the configuration, and its processors are not known")]
    UnknownSize(capstan_model::Name),
}
