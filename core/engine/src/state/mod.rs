//! The parts of the engine's state. Each keeps its own invariants, and `jobs` keeps them in step.

mod amounts;
mod demand;
mod filing;
mod gates;
mod host_list;
mod hosts;
mod jobs;
mod ledger;
mod line;
mod outbox;
mod queue;
mod quota;
mod shelf;
mod sizes;
mod waiting;

pub(crate) use amounts::{Holding, HostResources, Resources, UNLIMITED};
pub(crate) use demand::{ClassId, GpuDemand, ResolvedRequest, member, user_of};
pub(crate) use filing::{Holder, LimitKey, RetryScope, Status};
pub(crate) use gates::{Eligibility, IneligibleReason};
pub(crate) use host_list::HostList;
pub(crate) use hosts::{Host, HostId, Hosts};
pub(crate) use jobs::ActiveJob;
pub use ledger::SlotCounts;
pub(crate) use ledger::{Account, RECENT_RUNS, Usage};
pub(crate) use line::{ClassQueue, Entry, Rank};
pub(crate) use outbox::Outbox;
pub use outbox::{Order, Output};
pub(crate) use queue::{Queue, QueueId, QueuePolicies};
pub(crate) use quota::{Limit, LimitCounters, MeterId, Quota, unit};
pub(crate) use shelf::{ChunkedSortedSet, Item};
pub(crate) use sizes::{CapacitySummary, RequestSummary};
pub(crate) use waiting::PendingJobs;
