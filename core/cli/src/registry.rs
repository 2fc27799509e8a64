//! This module declares every command. A *tool* is a native, LSF or Slurm command, which has a link
//! of its own in `DIR/bin`. To add a command, declare it here and run it in `dispatch`.

use std::{ffi::OsString, path::PathBuf};

use anyhow::Result;
use capstan_cli_kit::options::RawArgs;
use clap::{Error, FromArgMatches, Parser, Subcommand};

use crate::{
    commands::{
        admin::Csadmin, control, daemon, doctor, generate, launch, listing, lsf, policy, sim, top,
        view,
    },
    dialect::Dialect,
};

/// A batch scheduler whose policies are sandboxed WebAssembly components.
///
/// Commands find their cluster through CB_ENVDIR, or else in ~/.local/state/capstan. Those from
/// `csub` on also run under their own names, by the links in that directory's bin or those that
/// `capstan links` makes.
#[derive(Parser)]
#[command(name = "capstan", version, propagate_version = true, max_term_width = 100)]
pub(crate) enum Capstan {
    Up(daemon::Up),
    Server(daemon::Server),
    Agent(daemon::Agent),
    Doctor(doctor::Doctor),
    Top(top::Top),
    Import(capstan_slurm::Import),
    #[command(subcommand)]
    Policy(policy::Policy),
    Sim(Box<sim::Sim>),
    Links(generate::Links),
    Man(generate::Man),
    Completions(generate::Completions),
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
    Cview(view::Cview),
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
    Claunch(launch::Claunch),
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
    Bpeek(view::Cview),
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
    Blaunch(launch::Claunch),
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
    Squeue(capstan_slurm::Squeue),
    Scancel(capstan_slurm::Scancel),
    Sinfo(capstan_slurm::Sinfo),
    Sacct(capstan_slurm::Sacct),
    Scontrol(capstan_slurm::Scontrol),
    Sacctmgr(capstan_slurm::Sacctmgr),
    Sprio(capstan_slurm::Sprio),
    Sshare(capstan_slurm::Sshare),
}

impl Tool {
    /// The bare declarations of all tools, without the examples that `help` adds.
    pub(crate) fn all() -> clap::Command {
        let all = Self::augment_subcommands(
            clap::Command::new("capstan").multicall(true).max_term_width(100),
        );
        all.mut_subcommands(|tool| {
            let tool = if Self::is_slurm(tool.get_name()) {
                tool.display_name("slurm").version(capstan_slurm::RELEASE).infer_long_args(true)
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

#[test]
fn the_commands_are_declared_consistently() {
    <Capstan as clap::CommandFactory>::command().debug_assert();
}

#[test]
fn the_tools_are_declared_consistently() {
    Tool::all().debug_assert();
}
