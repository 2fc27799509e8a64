//! This module declares every command. A *tool* is a native, LSF or Slurm command, which has a link
//! of its own in `DIR/bin`. To add a command, declare it here and run it in `dispatch`.

use std::ffi::OsString;

use anyhow::Result;
use capstan_api::ClusterDir;
use clap::{
    Error, FromArgMatches, Subcommand,
    error::{ContextKind, ErrorKind},
};

use crate::{
    FAILED,
    admin::Csadmin,
    client::Client,
    control, help, listing, lsf, output, slurm,
    submit::{self, RawArgs, options},
    task,
};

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

/// The tools. An LSF `b` command that has the options of its native `c` command shares that
/// command's type.
#[derive(Subcommand)]
pub(crate) enum Tool {
    /// Submit a job
    Csub(RawArgs),
    /// Change what a job asked for
    Cmod(RawArgs),
    Cjobs(listing::Cjobs),
    Chist(listing::Chist),
    Cview(task::Cview),
    Ckill(control::Ckill),
    /// Hold waiting jobs, and suspend running ones
    Cstop(control::JobSelection),
    /// Release held jobs, and resume suspended ones
    Cresume(control::JobSelection),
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
    Csadmin(Csadmin),

    /// Submit a job, as in LSF
    Bsub(RawArgs),
    /// Change what a job asked for
    Bmod(RawArgs),
    Bjobs(listing::Cjobs),
    Bhist(listing::Chist),
    Bpeek(task::Cview),
    Bkill(control::Ckill),
    /// Hold waiting jobs, and suspend running ones
    Bstop(control::JobSelection),
    /// Release held jobs, and resume suspended ones
    Bresume(control::JobSelection),
    Brequeue(control::Crequeue),
    Bswitch(control::Cswitch),
    /// Move a waiting job before your others
    Btop(control::Move),
    /// Move a waiting job after your others
    Bbot(control::Move),
    Blaunch(task::Claunch),
    Bqueues(listing::Cqueues),
    Bhosts(listing::Chosts),
    #[command(subcommand)]
    Badmin(lsf::Badmin),
    Lsclusters(lsf::Lsclusters),
    /// Print the names of the cluster and its controller
    Lsid,

    /// Submit a script, as in Slurm
    Sbatch(RawArgs),
    /// Run tasks in a job, or in a new one
    Srun(RawArgs),
    /// Run a shell or a command here, with a job for its sruns
    Salloc(RawArgs),
    Squeue(slurm::Squeue),
    Scancel(slurm::Scancel),
    Sinfo(slurm::Sinfo),
    Sacct(slurm::Sacct),
    Scontrol(slurm::Scontrol),
    Sacctmgr(slurm::Sacctmgr),
    Sprio(slurm::Sprio),
    Sshare(slurm::Sshare),
}

impl Tool {
    /// The bare declarations of all tools, without the examples that `help` adds.
    pub(crate) fn all() -> clap::Command {
        let all = Self::augment_subcommands(
            clap::Command::new("capstan").multicall(true).max_term_width(100),
        );
        all.mut_subcommands(|tool| {
            let tool = if Self::is_slurm(tool.get_name()) {
                tool.display_name("slurm").version(slurm::RELEASE).infer_long_args(true)
            } else {
                tool.version(env!("CARGO_PKG_VERSION"))
            };
            tool.args_override_self(true)
        })
    }

    pub(crate) fn names() -> Vec<String> {
        Self::all().get_subcommands().map(|command| command.get_name().into()).collect()
    }

    pub(crate) fn is_slurm(name: &str) -> bool {
        Dialect::of(name) == Dialect::Slurm
    }

    /// Parses the words of a tool that has no option table, by the declarations in `all`.
    pub(crate) fn read(all: clap::Command, name: &str, words: &[OsString]) -> Result<Self, Error> {
        // LSF spells long options with one dash. The words of `blaunch` and `claunch` include a
        // command, so they are left alone.
        let spelt = |word: &OsString| match word.to_str() {
            _ if name.ends_with("launch") => word.clone(),
            Some("-noheader") => "--noheader".into(),
            Some("-json") => "--records".into(),
            Some("-sum") => "--sum".into(),
            Some("-UF") => "-l".into(),
            Some("-X") if !Self::is_slurm(name) => "-w".into(),
            _ => word.clone(),
        };
        Self::from_arg_matches(&all.try_get_matches_from(words.iter().map(spelt))?)
    }
}

/// Parses a tool's command line, in which `words` start with the tool's name. Exits after
/// printing help or a usage error.
pub(crate) fn parse_tool(name: &str, words: &[OsString]) -> Tool {
    // These tools parse their own words by option tables, since a script may give their options
    // too.
    let by_table = match name {
        "csub" => Tool::Csub,
        "cmod" => Tool::Cmod,
        "bsub" => Tool::Bsub,
        "bmod" => Tool::Bmod,
        "sbatch" => Tool::Sbatch,
        "srun" => Tool::Srun,
        "salloc" => Tool::Salloc,
        _ => return parse_declared(name, words),
    };
    by_table(RawArgs { words: words[1..].to_vec() })
}

/// Parses by the bare declarations. After a failure, the full declarations parse the words again,
/// to give the help or the error.
fn parse_declared(name: &str, words: &[OsString]) -> Tool {
    let read = |all| Tool::read(all, name, words);
    read(Tool::all()).or_else(|_| read(help::tools())).unwrap_or_else(|error| {
        match (error.kind(), error.get(ContextKind::InvalidArg)) {
            (ErrorKind::UnknownArgument, Some(word)) => output::print_error(format!(
                "{name}: error: `{word}` is not supported; --help lists its options"
            )),
            _ => _ = error.print(),
        }
        std::process::exit(match (error.exit_code(), Dialect::of(name)) {
            (code @ 0, _) | (code, Dialect::Native) => code,
            (_, Dialect::Slurm) => slurm::FAILED.into(),
            (_, Dialect::Lsf) => FAILED.into(),
        })
    })
}

pub(crate) async fn run_tool(tool: Tool) -> Result<u8> {
    let client = Client::new(ClusterDir::find(None)?)?;
    if let Tool::Csadmin(command) | Tool::Badmin(lsf::Badmin::Native(command)) = &tool
        && let Csadmin::Backup { .. } | Csadmin::Migrate | Csadmin::Ckconfig { file: None } =
            command
    {
        client.expect_files()?;
    }
    match tool {
        Tool::Csub(words) => submit::submit(&options::CSUB, client, words, help::footer).await,
        Tool::Bsub(words) => submit::submit(&options::BSUB, client, words, help::footer).await,
        Tool::Cmod(words) => submit::modify(&options::CMOD, client, words, help::footer).await,
        Tool::Bmod(words) => submit::modify(&options::BMOD, client, words, help::footer).await,
        Tool::Cjobs(command) => command.run(client, false).await,
        Tool::Bjobs(command) => command.run(client, true).await,
        Tool::Chist(command) | Tool::Bhist(command) => command.run(client).await,
        Tool::Cview(command) => command.run(client, false).await,
        Tool::Bpeek(command) => command.run(client, true).await,
        Tool::Ckill(command) | Tool::Bkill(command) => command.run(client).await,
        Tool::Cstop(jobs) | Tool::Bstop(jobs) => jobs.stop(client, true).await,
        Tool::Cresume(jobs) | Tool::Bresume(jobs) => jobs.stop(client, false).await,
        Tool::Crequeue(command) | Tool::Brequeue(command) => command.run(client).await,
        Tool::Cswitch(command) | Tool::Bswitch(command) => command.run(client).await,
        Tool::Ctop(command) | Tool::Btop(command) => command.run(client, true).await,
        Tool::Cbot(command) | Tool::Bbot(command) => command.run(client, false).await,
        Tool::Claunch(command) => command.run(client, false).await,
        Tool::Blaunch(command) => command.run(client, true).await,
        Tool::Cqueues(command) | Tool::Bqueues(command) => command.run(client).await,
        Tool::Chosts(command) | Tool::Bhosts(command) => command.run(client).await,
        Tool::Cinfo(command) => command.run(client).await,
        Tool::Csadmin(command) => command.run(client).await,
        Tool::Badmin(command) => command.run(client).await,
        Tool::Lsclusters(command) => command.run(client).await,
        Tool::Lsid => lsf::lsid(client).await,
        Tool::Sbatch(words) => slurm::sbatch(client, words, help::footer).await,
        Tool::Srun(words) => slurm::srun(client, words, help::footer).await,
        Tool::Salloc(words) => slurm::salloc(client, words, help::footer).await,
        Tool::Squeue(command) => command.run(client).await,
        Tool::Scancel(command) => command.run(client).await,
        Tool::Sinfo(command) => command.run(client).await,
        Tool::Sacct(command) => command.run(client).await,
        Tool::Scontrol(command) => command.run(client).await,
        Tool::Sacctmgr(command) => command.run(client).await,
        Tool::Sprio(command) => command.run(client).await,
        Tool::Sshare(command) => command.run(client).await,
    }
}

#[test]
fn the_tools_are_declared_consistently() {
    Tool::all().debug_assert();
}
