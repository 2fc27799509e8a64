//! The real executable, with real jobs.

mod backups;
mod boundaries;
mod commands;
mod enforcement;
mod failover;
mod hosts;
mod interactive;
mod languages;
mod lsf;
mod policies;
mod proving;
mod restarts;
mod sbatch;
mod shipping;
mod sim;
mod slurm;
mod slurm_control;
mod srun;
mod submission;
mod up;
mod users;
