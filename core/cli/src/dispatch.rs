//! This module parses a command line by the registry's declarations, and runs the command.

use std::{ffi::OsString, path::Path};

use anyhow::Result;
use capstan_api::ClusterDir;
use capstan_cli_kit::{FAILED, options::RawArgs, output};
use capstan_client::Client;
use clap::{
    Parser, Subcommand,
    error::{ContextKind, ErrorKind},
};

use crate::{
    commands::{
        admin::Csadmin,
        lsf,
        submit::{self, options},
    },
    dialect::Dialect,
    help,
    registry::{Capstan, Tool},
    runtime::{block_on, block_on_lazily, one_thread, workers},
};

/// Parses the command line. Also returns the command's name, with which its error messages
/// begin.
pub(crate) fn parse(mut words: Vec<OsString>) -> (String, Capstan) {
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
        Capstan::Tool(parse_tool(&name, &words[1..]).into())
    } else {
        // After a failure, the full declarations parse the words again to give the help or error.
        Capstan::try_parse_from(&words).unwrap_or_else(|error| {
            help::capstan().try_get_matches_from(&words).err().unwrap_or(error).exit()
        })
    };
    (if is_tool(&name) { name } else { format!("capstan {name}") }, command)
}

/// Runs a command, and returns its exit status.
pub(crate) fn run(command: Capstan) -> Result<u8> {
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
        Capstan::Tool(tool) => match *tool {
            Tool::Csub(_) | Tool::Bsub(_) | Tool::Sbatch(_) => block_on_lazily(run_tool(*tool)),
            _ => block_on(one_thread(), run_tool(*tool)),
        },
    }
}

/// Parses a tool's command line, in which `words` start with the tool's name. Exits after
/// printing help or a usage error.
fn parse_tool(name: &str, words: &[OsString]) -> Tool {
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
            (_, Dialect::Slurm) => capstan_slurm::FAILED.into(),
            (_, Dialect::Lsf) => FAILED.into(),
        })
    })
}

/// Runs a tool against the cluster that the environment names.
async fn run_tool(tool: Tool) -> Result<u8> {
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
        Tool::Sbatch(words) => capstan_slurm::sbatch(client, words, help::footer).await,
        Tool::Srun(words) => capstan_slurm::srun(client, words, help::footer).await,
        Tool::Salloc(words) => capstan_slurm::salloc(client, words, help::footer).await,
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
