//! This module tells native, LSF and Slurm commands apart.

/// The family of commands that a tool belongs to.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Dialect {
    Native,
    Lsf,
    Slurm,
}

impl Dialect {
    /// Tells a command's dialect by the first letter of its name.
    pub(crate) fn of(name: &str) -> Self {
        match name.as_bytes() {
            [b'c', ..] => Self::Native,
            [b's', ..] => Self::Slurm,
            _ => Self::Lsf,
        }
    }
}
