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

pub(crate) use amounts::{Amounts, Books, Holding, UNLIMITED};
pub(crate) use demand::{ClassId, Demand, GpuDemand, member, user_of};
pub(crate) use filing::{Barrier, Holder, Look, Status};
pub(crate) use gates::{Gate, Gates};
pub(crate) use host_list::HostList;
pub(crate) use hosts::{Host, HostId, Hosts};
pub(crate) use jobs::Live;
pub use ledger::SlotCounts;
pub(crate) use ledger::{Account, Ledger, RECENT_RUNS};
pub(crate) use line::{Entry, Line, Rank};
pub(crate) use outbox::Outbox;
pub use outbox::{Order, Output};
pub(crate) use queue::{Deciders, Queue, QueueId};
pub(crate) use quota::{Bound, MeterId, Meters, Quota, unit};
pub(crate) use shelf::{Item, Shelf};
pub(crate) use sizes::{Offer, Want};
pub(crate) use waiting::Waiting;
