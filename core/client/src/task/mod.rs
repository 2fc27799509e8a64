//! This module carries the streams of a task in a running job, for `csub -I`, `claunch`, `cview`
//! and `srun`.

mod io;
mod session;

pub use io::TaskIo;
pub use session::TaskSession;
