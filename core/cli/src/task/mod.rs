//! Reaching into a running job: `claunch`, `cview`, and the streams of `csub -I` and `srun`.

mod conversation;
mod launch;
mod view;
mod wiring;

pub(crate) use conversation::Conversation;
pub(crate) use launch::Claunch;
pub(crate) use view::Cview;
pub(crate) use wiring::{Wiring, catch};
