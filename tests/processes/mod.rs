//! The real executable, with real jobs.

mod commands;
mod enforcement;
mod hosts;
mod interactive;
mod languages;
mod policies;
mod proving;
mod restarts;
mod shipping;
mod sim;
mod slurm;
mod submission;
mod up;
mod users;
