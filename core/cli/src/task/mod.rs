//! This module carries the streams of a task in a running job, for `csub -I`, `claunch`, `cview`
//! and `srun`.

mod conversation;
mod launch;
mod view;
mod wiring;

pub(crate) use conversation::TaskSession;
pub(crate) use launch::Claunch;
pub(crate) use view::Cview;
pub(crate) use wiring::{TaskIo, catch};
