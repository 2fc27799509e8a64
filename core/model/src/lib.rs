//! The model is the vocabulary that every other crate shares: ids, units, jobs, hosts, accounts,
//! and the languages of requirements, dependencies and `sacctmgr`. Nothing here does I/O.
//!
//! These types cannot be serialized. The store and the API convert them to types of their own, so a
//! field or variant can be renamed freely. The text forms of requirements and dependencies are stored,
//! so their parsers must keep reading whatever an earlier release wrote.

pub mod accounting;
mod dependency;
mod event;
mod host;
mod ids;
mod indices;
mod job;
pub mod names;
mod payload;
mod policy;
mod record;
pub mod requirement;
mod scanner;
mod size;
pub mod text;
mod time;

pub use dependency::{Dependency, ElementStates, Facts, StateCounts, Target};
pub use event::{Event, JobEvent, UserAction};
pub use host::{Hardware, Load, LoadIndex, Threshold};
pub use ids::{Attempt, JobId, JobRef, Name};
pub use indices::{Indices, JobSelector, Stride};
pub use job::{
    Authority, DesiredState, Dialect, End, EndCause, Exit, Hold, HostAllocation, Job, JobSpec,
    JobState, Limits, Neighbour, Numbering, Outcome, Owner, Phase, Place, Recipients, Request,
    ResourceUse, Run, Sample, SizeRange, StopCause, Suspension, Tasks, Warning,
};
pub use payload::{
    Command, Output, Payload, Placeholders, set_variable, variable_name, variable_value,
};
pub use policy::PolicyKind;
pub use record::{Record, Saved, Switch, Usage};
pub use requirement::Requirement;
pub use size::{Gpus, Size};
pub use time::{
    Alarm, TimeUnit, Timestamp, format_duration, format_slurm_duration, parse_duration,
    parse_slurm_duration,
};

/// Text that does not follow its syntax. The message quotes the text and says what was expected.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{text}` is not {what}: {hint}")]
pub struct ParseError {
    text: String,
    what: &'static str,
    hint: String,
}

impl ParseError {
    /// Makes an error in which `what` completes "`text` is not ...", and `hint` says how to correct
    /// the text. Long text is cut short.
    pub fn new(text: &str, what: &'static str, hint: impl Into<String>) -> Self {
        const QUOTED_CHARS: usize = 120;
        let mut quoted: String = text.chars().take(QUOTED_CHARS).collect();
        if quoted.len() < text.len() {
            quoted.push_str("...");
        }
        Self { text: quoted, what, hint: hint.into() }
    }
}
