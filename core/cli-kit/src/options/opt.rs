//! This module has the types of which an option table is made.

use std::ffi::OsString;

use anyhow::Result;

/// A command whose options are declared in tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TableCommand {
    /// `csub`, which submits a job.
    Csub,
    /// `cmod`, which modifies a job.
    Cmod,
    /// LSF's `bsub`.
    Bsub,
    /// LSF's `bmod`.
    Bmod,
    /// Slurm's `sbatch`.
    Sbatch,
    /// Slurm's `srun`.
    Srun,
    /// Slurm's `salloc`.
    Salloc,
}

impl TableCommand {
    /// The name by which the command is run.
    pub fn name(self) -> &'static str {
        match self {
            Self::Csub => "csub",
            Self::Cmod => "cmod",
            Self::Bsub => "bsub",
            Self::Bmod => "bmod",
            Self::Sbatch => "sbatch",
            Self::Srun => "srun",
            Self::Salloc => "salloc",
        }
    }
}

/// One option in a table. `D` is the value that the command's options fill in.
pub struct Opt<D> {
    /// The option's spellings, as help shows them: `-J, --job-name`.
    pub names: &'static str,
    /// Whether the option takes a value.
    pub value: Value,
    /// The commands that take the option.
    pub commands: &'static [TableCommand],
    /// The help text. For an option that is warned of or refused, this is also the reason given.
    pub help: &'static str,
    /// What the option does.
    pub effect: Effect<D>,
}

/// Whether an option takes a value, and the name that help gives to the value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value {
    /// The option takes no value.
    None,
    /// The value follows in the same word or in the next word.
    Required(&'static str),
    /// The value may be left out, and so must be in the same word: `--nice=5`.
    Optional(&'static str),
}

impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::Required(name) => f.write_str(name),
            Self::Optional(name) => write!(f, "[={name}]"),
        }
    }
}

/// What an option does when it is given.
pub enum Effect<D> {
    /// The function is called, and any value is ignored.
    Flag(fn(&mut D)),
    /// The function gets the value as any bytes, as a path or a command needs.
    Bytes(fn(&mut D, OsString)),
    /// The function gets the value as text, and may refuse it.
    Text(fn(&mut D, &str) -> Result<()>),
    /// The option is harmless, and only becomes a label of the job. The label has the option's last
    /// name, so all its names must be spellings of one option.
    Recorded,
    /// The option becomes a label as `Recorded` does, but it would change the job in LSF or Slurm,
    /// so its help is printed as a warning.
    Warned,
    /// The option is refused, with its help as the reason.
    Refused,
}

/// How far an option is supported, as help and the manual report it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// The option has its effect.
    Honoured,
    /// The option only becomes a label.
    Recorded,
    /// The option only becomes a label, with a warning.
    Warned,
    /// The option is an error.
    Refused,
}

/// Stores a value, for the effect of an option that does nothing else.
pub fn put<T>(place: &mut Option<T>, value: impl Into<T>) -> Result<()> {
    *place = Some(value.into());
    Ok(())
}

impl<D> Opt<D> {
    pub(super) fn spellings(&self) -> impl Iterator<Item = &'static str> + use<D> {
        self.names.split(", ")
    }

    /// How far the option is supported.
    pub fn status(&self) -> Status {
        match self.effect {
            Effect::Flag(_) | Effect::Bytes(_) | Effect::Text(_) => Status::Honoured,
            Effect::Recorded => Status::Recorded,
            Effect::Warned => Status::Warned,
            Effect::Refused => Status::Refused,
        }
    }
}
