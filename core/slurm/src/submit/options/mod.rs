//! This module declares `sbatch`, `srun` and `salloc`, which share two tables of options.

mod honoured;
mod others;
mod sets;

use capstan_cli_kit::options::{
    Style, Syntax,
    TableCommand::{Salloc, Sbatch, Srun},
};

use super::submission::Submission;
use crate::compat::RELEASE;
use honoured::HONOURED;
use others::OTHERS;

/// The syntax of `sbatch`.
pub const SBATCH: Syntax<Submission> = Syntax {
    command: Sbatch,
    style: Style::Gnu,
    release: RELEASE,
    tables: &[HONOURED, OTHERS],
    intro: "Submit a script, as in Slurm

Usage: sbatch [OPTIONS] SCRIPT [ARGUMENT...]
       sbatch [OPTIONS] < SCRIPT
       sbatch [OPTIONS] --wrap 'shell line'

A script may give options in #SBATCH lines before its first command. Variables such as
SBATCH_PARTITION override them, and the command line overrides both.",
};

/// The syntax of `srun`.
pub const SRUN: Syntax<Submission> = Syntax {
    command: Srun,
    intro: "Run a program as the tasks of a job, as in Slurm

Usage: srun [OPTIONS] PROGRAM [ARGUMENT...]

Inside a job it takes that job's slots, and waits if other sruns have them. Outside, it submits a
job and waits for that.",
    ..SBATCH
};

/// The syntax of `salloc`.
pub const SALLOC: Syntax<Submission> = Syntax {
    command: Salloc,
    intro: "Submit a job, and run your shell or a program here while it lasts, as in Slurm

Usage: salloc [OPTIONS] [PROGRAM [ARGUMENT...]]

An srun in it runs on the job's hosts.",
    ..SBATCH
};

#[test]
fn a_shape_comes_to_slots_and_a_requirement() {
    for (line, expected) in [
        ("-c4 --mem=1000K", "4 rusage[mem=1M/host] span[hosts=1]"),
        ("-n3 -c2 --mem-per-cpu=1G", "6 rusage[mem=1G/slot] span[block=2]"),
        ("-N2 -n5 -c2 -L a:2,b", "10 rusage[a=2/job:b=1/job] span[hosts=2:block=2]"),
        ("-n5 --ntasks-per-node=2 -C a,b|c", "5 select[a&&b||c] span[ptile=2]"),
        (
            "-N2 --gres=gpu:v100:2,fpga --cpus-per-gpu=3 --mem-per-gpu=1G",
            "12 select[v100] rusage[mem=2G/host:gpu=2/host:fpga=1/host] span[hosts=2:block=6]",
        ),
        ("--gpus-per-node=2 --gres=a --gres=b", "1 rusage[gpu=2/host:b=1/host]"),
        ("--gres=gpu:2 --gres=b", "1 rusage[b=1/host]"),
        ("-n4 --gpus-per-task=2", "4 rusage[gpu=8/job]"),
        ("--gpus=8 --gpus-per-node=4 --ntasks-per-gpu=2", "16 rusage[gpu=4/host] span[hosts=2]"),
        ("-w n[1-3] --gres=gpu:0", "3 span[hosts=3]"),
    ] {
        let words: Vec<_> = line.split(' ').map(Into::into).collect();
        let mut submission = super::submission::Submission::default();
        SBATCH.read(&mut submission, &words).unwrap();
        submission.shape.apply(&mut submission.draft).unwrap();
        assert_eq!(
            format!(
                "{} {}",
                submission.draft.options.slots(),
                submission.draft.options.requirement()
            ),
            expected
        );
    }
}
