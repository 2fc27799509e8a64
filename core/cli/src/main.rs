//! Capstan is one executable. It runs every command, either under that command's own name through a
//! link, or as `capstan COMMAND`.
//!
//! Each module uses only those after it in this list: `dispatch` parses a command line and runs it,
//! `help` adds examples to the declarations, `registry` declares every command, and `commands`
//! implements them.

mod catalog;
mod commands;
mod dialect;
mod dispatch;
mod help;
mod registry;
mod runtime;

use std::process::ExitCode;

use capstan_cli_kit::{FAILED, output};

use dispatch::{parse, run};
use registry::Tool;

fn main() -> ExitCode {
    let (name, command) = parse(std::env::args_os().collect());
    let error = match run(command) {
        Ok(code) => return ExitCode::from(code),
        Err(error) => error,
    };
    let (label, code) =
        if Tool::is_slurm(&name) { ("error: ", capstan_slurm::FAILED) } else { ("", FAILED) };
    if !output::is_broken_pipe(&error) {
        for line in format!("{error:#}").lines() {
            output::print_error(format!("{name}: {label}{line}"));
        }
    }
    ExitCode::from(code)
}
