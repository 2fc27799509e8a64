//! This module reads the options of `sbatch`, `srun` and `salloc` from variables and from the
//! command line.

use std::ffi::OsString;

use anyhow::{Result, anyhow};
use capstan_cli_kit::{
    FAILED,
    options::{Syntax, TableCommand},
    output,
};

use super::submission::Submission;

/// The variables that stand for options: each variable's suffix, as in `SBATCH_PARTITION`, and its
/// option.
const VARIABLES: [(&str, &str); 9] = [
    ("PARTITION", "partition"),
    ("ACCOUNT", "account"),
    ("QOS", "qos"),
    ("TIMELIMIT", "time"),
    ("CONSTRAINT", "constraint"),
    ("GRES", "gres"),
    ("WCKEY", "wckey"),
    ("RESERVATION", "reservation"),
    ("CLUSTERS", "clusters"),
];

/// The further variables that only `sbatch` reads.
const BATCH_VARIABLES: [(&str, &str); 12] = [
    ("JOB_NAME", "job-name"),
    ("ARRAY_INX", "array"),
    ("EXPORT", "export"),
    ("GET_USER_ENV", "get-user-env"),
    ("OUTPUT", "output"),
    ("ERROR", "error"),
    ("OPEN_MODE", "open-mode"),
    ("SIGNAL", "signal"),
    ("MEM_PER_NODE", "mem"),
    ("MEM_PER_CPU", "mem-per-cpu"),
    ("GPUS", "gpus"),
    ("GPUS_PER_NODE", "gpus-per-node"),
];

/// The further variables that only `srun` reads.
const STEP_VARIABLES: [(&str, &str); 1] = [("EXPORT_ENV", "export")];

/// Reads the variables that stand for options, and then a command line. Returns the operands.
pub(crate) fn read_all<'w>(
    syntax: &Syntax<Submission>,
    submission: &mut Submission,
    words: &'w [OsString],
) -> Result<&'w [OsString]> {
    // Two kinds of memory option conflict, except that a variable's option gives way to the
    // command line's.
    let of_script = submission.shape.memory.take();
    let family = if syntax.command == TableCommand::Srun {
        "SLURM".into()
    } else {
        syntax.name().to_uppercase()
    };
    let own: &[_] = match syntax.command {
        TableCommand::Sbatch => &BATCH_VARIABLES,
        TableCommand::Srun => &STEP_VARIABLES,
        _ => &[],
    };
    for (end, option) in VARIABLES.iter().chain(own) {
        let name = format!("{family}_{end}");
        if let Some(value) = std::env::var_os(&name).filter(|value| !value.is_empty()) {
            syntax
                .read(submission, &[format!("--{option}").into(), value])
                .map_err(|error| anyhow!("{name}: {error}"))?;
        }
    }
    let of_variables = submission.shape.memory.take();
    if of_variables.is_none() {
        submission.shape.memory = of_script;
    }
    let operands = syntax.read(submission, words)?;
    submission.shape.memory = submission.shape.memory.or(of_variables);
    Ok(operands)
}

/// Prints what is wrong with an option, and returns the separate exit status that Slurm has for
/// such an error.
pub(crate) fn report_usage_error(syntax: &Syntax<Submission>, error: &anyhow::Error) -> Result<u8> {
    for line in format!("{error:#}").lines() {
        output::print_error(format!("{}: error: {line}", syntax.name()));
    }
    Ok(FAILED)
}
