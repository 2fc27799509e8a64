//! This module names the sets of commands that the option tables use.

use capstan_cli_kit::options::TableCommand::{self, Salloc, Sbatch, Srun};

pub(super) const ALL: &[TableCommand] = &[Sbatch, Srun, Salloc];

pub(super) const BATCH: &[TableCommand] = &[Sbatch];

pub(super) const RUN: &[TableCommand] = &[Srun];

pub(super) const INTERACTIVE: &[TableCommand] = &[Srun, Salloc];

pub(super) const JOB_ONLY: &[TableCommand] = &[Sbatch, Salloc];

pub(super) const ALLOC: &[TableCommand] = &[Salloc];

pub(super) const FILES: &[TableCommand] = &[Sbatch, Srun];
