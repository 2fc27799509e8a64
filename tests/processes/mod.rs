//! The real executable, with real jobs.

mod commands;
mod enforcement;
mod hosts;
mod interactive;
mod policies;
mod restarts;
mod slurm;
mod submission;
mod up;
mod users;
