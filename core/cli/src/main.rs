//! Capstan is one executable. It runs every command, either under that command's own name through a
//! link, or as `capstan COMMAND`.
//!
//! Each module uses only those after it in this list: `dispatch` parses a command line and runs it,
//! `help` adds examples to the declarations, `registry` declares every command, and `commands`
//! implements them.

mod admin;
mod client;
mod control;
mod daemon;
mod delimited;
mod doctor;
mod help;
mod listing;
mod lsf;
#[cfg(test)]
mod manual;
mod output;
mod policy;
mod sim;
mod slurm;
mod submit;
mod task;
mod terminal;
mod tools;
mod top;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use clap::{Parser, Subcommand};

use tools::Tool;

/// The exit status of a command that failed, as in LSF. Lower values are left for the exit codes of
/// the jobs that a command waits for.
const FAILED: u8 = 255;
const MAX_WORKERS: usize = 8;

/// A batch scheduler whose policies are sandboxed WebAssembly components.
///
/// Commands find their cluster through CB_ENVDIR, or else in ~/.local/state/capstan. Those from
/// `csub` on also run under their own names, by the links in that directory's bin or those that
/// `capstan links` makes.
#[derive(Parser)]
#[command(name = "capstan", version, propagate_version = true, max_term_width = 100)]
enum Capstan {
    Up(daemon::Up),
    Server(daemon::Server),
    Agent(daemon::Agent),
    Doctor(doctor::Doctor),
    Top(top::Top),
    Import(slurm::Import),
    #[command(subcommand)]
    Policy(policy::Policy),
    Sim(Box<sim::Sim>),
    Links(help::Links),
    Man(help::Man),
    Completions(help::Completions),
    #[command(name = capstan_agent::supervisor::COMMAND, hide = true)]
    Supervisor {
        dir: PathBuf,
    },
    #[command(hide = true)]
    ShutDownJobs {
        dir: PathBuf,
    },
    #[command(flatten)]
    Tool(Box<Tool>),
}

/// Parses the command line. Also returns the command's name, with which its error messages
/// begin.
fn parse(mut words: Vec<OsString>) -> (String, Capstan) {
    let called =
        words.first().and_then(|path| Path::new(path).file_name()?.to_str()).unwrap_or_default();
    let is_tool = |name: &str| Tool::has_subcommand(name);
    if is_tool(called) {
        words.splice(..1, ["capstan", called].map(OsString::from));
    } else if matches!(&words[..], [_, help, name, ..] if help == "help" && name.to_str().is_some_and(is_tool))
    {
        words.remove(1);
        words.push("--help".into());
    }
    let name = words.get(1).and_then(|name| name.to_str()).unwrap_or_default().to_owned();
    let command = if is_tool(&name) {
        Capstan::Tool(tools::parse_tool(&name, &words[1..]).into())
    } else {
        // After a failure, the full declarations parse the words again to give the help or error.
        Capstan::try_parse_from(&words).unwrap_or_else(|error| {
            help::capstan().try_get_matches_from(&words).err().unwrap_or(error).exit()
        })
    };
    (if is_tool(&name) { name } else { format!("capstan {name}") }, command)
}

/// Runs a command, and returns its exit status.
fn run(command: Capstan) -> Result<u8> {
    match command {
        Capstan::Supervisor { dir } => Ok(capstan_agent::supervisor::run(&dir).map(|()| 0)?),
        Capstan::ShutDownJobs { dir } => block_on(one_thread(), async {
            let agents = capstan_api::ClusterDir::find(Some(dir))?.agents();
            Ok(capstan_agent::supervisor::shut_down(&agents).await.map(|()| 0)?)
        }),
        Capstan::Doctor(command) => block_on(one_thread(), command.run()),
        Capstan::Top(command) => block_on(one_thread(), command.run()),
        Capstan::Import(command) => command.run(),
        Capstan::Policy(command) => command.run(),
        Capstan::Links(command) => command.run(&help::catalog()),
        Capstan::Man(command) => command.run(&help::catalog()),
        Capstan::Completions(command) => command.run(&help::catalog()),
        Capstan::Sim(command) => block_on(one_thread(), command.run()),
        Capstan::Up(command) => block_on(workers(), command.run(&Tool::names())),
        Capstan::Server(command) => command.run(&Tool::names()),
        Capstan::Agent(command) => block_on(one_thread(), command.run(&Tool::names())),
        Capstan::Tool(tool) => block_on(one_thread(), tools::run_tool(*tool)),
    }
}

/// Builds a runtime with no worker threads, which is all that an agent or a client command needs.
fn one_thread() -> tokio::runtime::Builder {
    tokio::runtime::Builder::new_current_thread()
}

/// Builds the controller's runtime. The engine has a thread of its own, so there is one worker
/// fewer than there are cores: more workers would only wake each other.
fn workers() -> tokio::runtime::Builder {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    runtime.worker_threads((cores - 1).clamp(1, MAX_WORKERS));
    runtime
}

/// Runs a command to its end on a new runtime.
fn block_on(
    mut runtime: tokio::runtime::Builder,
    work: impl Future<Output = Result<u8>>,
) -> Result<u8> {
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that is waiting on standard input or on a directory server is not worth waiting for.
    runtime.shutdown_background();
    result
}

fn main() -> ExitCode {
    let (name, command) = parse(std::env::args_os().collect());
    let error = match run(command) {
        Ok(code) => return ExitCode::from(code),
        Err(error) => error,
    };
    let (label, code) =
        if Tool::is_slurm(&name) { ("error: ", slurm::FAILED) } else { ("", FAILED) };
    if !output::is_broken_pipe(&error) {
        for line in format!("{error:#}").lines() {
            output::print_error(format!("{name}: {label}{line}"));
        }
    }
    ExitCode::from(code)
}

#[test]
fn the_commands_are_declared_consistently() {
    <Capstan as clap::CommandFactory>::command().debug_assert();
}
