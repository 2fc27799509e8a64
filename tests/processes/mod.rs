//! The real executable, with real jobs.

mod backups;
mod boundaries;
mod commands;
mod enforcement;
mod failover;
mod help;
mod hosts;
mod interactive;
mod languages;
mod lsf;
mod package;
mod policies;
mod proving;
mod restarts;
mod saved_files;
mod sbatch;
mod shipping;
mod sim;
mod slurm;
mod slurm_control;
mod srun;
mod submission;
mod top;
mod up;
mod users;
