//! The one executable. It is every command: under that command's name, or as `capstan COMMAND`.

mod admin;
mod client;
mod control;
mod daemon;
mod listing;
mod output;
mod policy;
mod sim;
mod slurm;
mod submit;
mod task;
mod terminal;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use capstan_api::ClusterDir;
use clap::{FromArgMatches, Parser, Subcommand};

use client::Client;

/// The status of a command that failed, as in LSF. Lower ones are left to the jobs that it waits for.
const FAILED: u8 = 255;

/// A batch scheduler whose policies are sandboxed WebAssembly components.
///
/// `capstan up -- bash` starts a cluster on this machine, and a shell in which its commands work.
/// Commands find their cluster through CB_ENVDIR, or else in ~/.local/state/capstan.
#[derive(Parser)]
#[command(name = "capstan", version, propagate_version = true, max_term_width = 100)]
enum Capstan {
    Up(daemon::Up),
    Server(daemon::Server),
    Agent(daemon::Agent),
    Import(slurm::Import),
    #[command(subcommand)]
    Policy(policy::Policy),
    Sim(Box<sim::Sim>),
    #[command(name = capstan_agent::supervisor::COMMAND, hide = true)]
    Supervisor {
        dir: PathBuf,
    },
    #[command(flatten)]
    Tool(Tool),
}

/// The commands that have a link of their own in `DIR/bin`.
#[derive(Subcommand)]
enum Tool {
    /// Submit a job
    Csub(submit::Words),
    /// Change what a job asked for
    Cmod(submit::Words),
    Cjobs(listing::Cjobs),
    Chist(listing::Chist),
    Cview(task::Cview),
    Ckill(control::Ckill),
    /// Hold waiting jobs, and suspend running ones
    Cstop(control::Jobs),
    /// Release held jobs, and resume suspended ones
    Cresume(control::Jobs),
    Crequeue(control::Crequeue),
    Cswitch(control::Cswitch),
    /// Move a waiting job before your others; an administrator moves it before everyone's
    Ctop(control::Move),
    /// Move a waiting job after your others; an administrator moves it after everyone's
    Cbot(control::Move),
    Claunch(task::Claunch),
    Cqueues(listing::Cqueues),
    Chosts(listing::Chosts),
    Cinfo(listing::Cinfo),
    #[command(subcommand)]
    Csadmin(admin::Csadmin),
    Sacctmgr(slurm::Sacctmgr),
    Sprio(slurm::Sprio),
    Sshare(slurm::Sshare),
}

impl Tool {
    fn all() -> clap::Command {
        let all = Self::augment_subcommands(
            clap::Command::new("capstan").multicall(true).max_term_width(100),
        );
        all.mut_subcommands(|tool| tool.version(env!("CARGO_PKG_VERSION")))
    }

    fn names() -> Vec<String> {
        Self::all().get_subcommands().map(|command| command.get_name().into()).collect()
    }

    /// `words` start with the command's name.
    fn parse(name: &str, words: &[OsString]) -> Self {
        // LSF spells this option with one dash.
        let spelt = |word: &OsString| {
            if word == "-noheader" && name != "claunch" {
                "--noheader".into()
            } else {
                word.clone()
            }
        };
        Self::from_arg_matches(&Self::all().get_matches_from(words.iter().map(spelt)))
            .unwrap_or_else(|error| error.exit())
    }

    async fn run(self) -> Result<u8> {
        let client = Client::new(ClusterDir::find(None)?);
        match self {
            Self::Csub(words) => submit::csub(client, words).await,
            Self::Cmod(words) => submit::cmod(client, words).await,
            Self::Cjobs(command) => command.run(client).await,
            Self::Chist(command) => command.run(client).await,
            Self::Cview(command) => command.run(client).await,
            Self::Ckill(command) => command.run(client).await,
            Self::Cstop(jobs) => jobs.stop(client, true).await,
            Self::Cresume(jobs) => jobs.stop(client, false).await,
            Self::Crequeue(command) => command.run(client).await,
            Self::Cswitch(command) => command.run(client).await,
            Self::Ctop(command) => command.run(client, true).await,
            Self::Cbot(command) => command.run(client, false).await,
            Self::Claunch(command) => command.run(client).await,
            Self::Cqueues(command) => command.run(client).await,
            Self::Chosts(command) => command.run(client).await,
            Self::Cinfo(command) => command.run(client).await,
            Self::Csadmin(command) => command.run(client).await,
            Self::Sacctmgr(command) => command.run(client).await,
            Self::Sprio(command) => command.run(client).await,
            Self::Sshare(command) => command.run(client).await,
        }
    }
}

impl Capstan {
    /// Reads the command line. Gives the command's name, for its messages.
    fn from_arguments(mut words: Vec<OsString>) -> (String, Self) {
        let called = words
            .first()
            .and_then(|path| Path::new(path).file_name()?.to_str())
            .unwrap_or_default();
        let is_tool = |name: &str| Tool::has_subcommand(name);
        if is_tool(called) {
            words.splice(..1, ["capstan", called].map(OsString::from));
        }
        let name = words.get(1).and_then(|name| name.to_str()).unwrap_or_default().to_owned();
        let rest = || submit::Words { words: words[2..].to_vec() };
        let command = match &*name {
            // Their options have several letters after one dash, and are read by a table of their own.
            "csub" => Self::Tool(Tool::Csub(rest())),
            "cmod" => Self::Tool(Tool::Cmod(rest())),
            _ if is_tool(&name) => Self::Tool(Tool::parse(&name, &words[1..])),
            _ => Self::parse_from(&words),
        };
        (if is_tool(&name) { name } else { format!("capstan {name}") }, command)
    }

    fn run(self) -> Result<u8> {
        let threads = tokio::runtime::Builder::new_multi_thread;
        match self {
            Self::Supervisor { dir } => Ok(capstan_agent::supervisor::run(&dir).map(|()| 0)?),
            Self::Import(command) => command.run(),
            Self::Policy(command) => command.run(),
            Self::Sim(command) => {
                block_on(tokio::runtime::Builder::new_current_thread(), command.run())
            }
            Self::Up(command) => block_on(threads(), command.run()),
            Self::Server(command) => block_on(threads(), command.run()),
            Self::Agent(command) => block_on(threads(), command.run()),
            Self::Tool(tool) => block_on(tokio::runtime::Builder::new_current_thread(), tool.run()),
        }
    }
}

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
    let (name, command) = Capstan::from_arguments(std::env::args_os().collect());
    ExitCode::from(command.run().unwrap_or_else(|error| {
        if !output::is_broken_pipe(&error) {
            format!("{error:#}")
                .lines()
                .for_each(|line| output::complain(format!("{name}: {line}")));
        }
        FAILED
    }))
}

#[test]
fn the_commands_are_declared_consistently() {
    <Capstan as clap::CommandFactory>::command().debug_assert();
}
