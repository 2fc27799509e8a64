//! This module implements `capstan up`, which runs a controller and agents in one process.

use std::{
    collections::BTreeSet,
    ffi::OsString,
    fs,
    os::unix::process::ExitStatusExt,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use capstan_agent::{Agent, Probe};
use capstan_api::ClusterDir;
use capstan_cli_kit::output;
use capstan_config::Config;
use capstan_model::Name;
use capstan_server::{ControllerIdentity, Error, Mode, Server};
use clap::Args;
use nix::{
    sys::signal::{Signal, kill},
    unistd::{AccessFlags, Pid, access, getpgrp, tcgetpgrp},
};
use tokio::{process::Command, sync::watch, task::JoinSet};
use tracing::level_filters::LevelFilter;

use super::{
    startup::{DaemonArgs, local_host, lock_controller},
    stop::StopSignals,
};
use crate::commands::lsf::keep_files;

/// How long jobs have between INT and KILL when the cluster shuts down.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// Run a controller and an agent on this machine
///
/// It applies DIR/cb.yaml at every start, and writes one if there is none. When COMMAND ends, or
/// without one on Ctrl-C, it ends the jobs that still run. Waiting jobs stay for the next start.
#[derive(Args)]
pub(crate) struct Up {
    #[command(flatten)]
    daemon: DaemonArgs,
    /// Copy this to DIR/cb.yaml first, with the policy modules that it names
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Start an agent for every host in cb.yaml, and not only for this machine
    #[arg(long)]
    all_hosts: bool,
    /// Run this with the cluster's commands on its PATH, and exit with its code
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// Copies a cb.yaml and its modules into the cluster's directory. A configuration that would be
/// refused changes nothing, and a file that is replaced is kept beside the new file.
fn install(file: &Path, dir: &ClusterDir) -> Result<()> {
    let files = capstan_server::read_files(file).map_err(Error::Config)?;
    let relative = files.modules.iter().filter(|(path, _)| Path::new(path).is_relative());
    let mut copies: Vec<_> =
        relative.map(|(path, bytes)| (dir.path().join(path), path.as_str(), bytes)).collect();
    copies.push((dir.config(), "cb.yaml", &files.text));
    copies.retain(|(to, _, bytes)| fs::read(to).ok().as_ref() != Some(bytes));
    if let Some((_, path, _)) = copies
        .iter()
        .find(|(_, path, _)| Path::new(path).components().any(|part| part == Component::ParentDir))
    {
        bail!(
            "the module `{path}` would be copied to outside {}; give its full path, or move it beside {}",
            dir.path().display(),
            file.display()
        );
    }
    if !copies.is_empty() {
        let findings = capstan_server::check_file(file);
        if !findings.errors.is_empty() {
            return Err(Error::Config(findings).into());
        }
    }
    Ok(capstan_server::write_files(&files, dir)?)
}

/// The agents that run in this process.
struct Agents {
    dir: ClusterDir,
    all_hosts: bool,
    probe: Probe,
    started: BTreeSet<Name>,
    running: JoinSet<Option<capstan_agent::Error>>,
    closing: watch::Sender<()>,
}

impl Agents {
    /// Starts the agents that a configuration calls for, and returns their hosts.
    fn serve(&mut self, config: &Config) -> Result<Vec<Name>> {
        let listed = config.cluster.hosts.iter().map(|host| host.name.clone());
        let own = listed
            .clone()
            .find(|host| self.started.contains(host))
            .unwrap_or_else(|| local_host(config));
        let hosts = if self.all_hosts { listed.collect() } else { vec![own] };
        self.start(&hosts).map(|()| hosts)
    }

    fn start(&mut self, hosts: &[Name]) -> Result<()> {
        for host in hosts {
            if !self.started.insert(host.clone()) {
                continue;
            }
            let mut agent =
                Agent::new(self.dir.clone(), host.to_string(), None, self.probe.clone())?;
            let mut closing = self.closing.subscribe();
            self.running.spawn(async move {
                let failure = tokio::select! {
                    error = agent.run() => Some(error),
                    _ = closing.changed() => None,
                };
                agent.close().await;
                failure
            });
        }
        Ok(())
    }

    /// Starts agents as the configuration changes, until an agent or the controller fails.
    async fn failure(&mut self, server: &Server) -> anyhow::Error {
        let mut configs = server.configs();
        loop {
            tokio::select! {
                error = server.failure() => return error.into(),
                Some(Ok(Some(error))) = self.running.join_next() => return error.into(),
                Ok(()) = configs.changed() => if let Err(error) = self.serve(&configs.borrow().clone()) {
                    tracing::warn!("{error}");
                },
            }
        }
    }
}

impl Up {
    pub(crate) async fn run(self, tools: &[String]) -> Result<u8> {
        self.daemon.log.end(self.serve(tools).await)
    }

    async fn serve(self, tools: &[String]) -> Result<u8> {
        let level = if self.command.is_empty() { LevelFilter::INFO } else { LevelFilter::WARN };
        let dir = self.daemon.prepare(level)?;
        let mut stop = StopSignals::catch()?;
        let locked = lock_controller(&dir, tools)?;
        // Jobs that were left pending start with the cluster, so a mistyped command must be caught
        // before the cluster starts.
        let command = command_in(&dir, &self.command)?;
        if let Some(file) = &self.config {
            tokio::task::block_in_place(|| install(file, &dir))?;
        }
        let server = locked.start(Mode::Up, &ControllerIdentity::default()).await?;
        keep_files(&dir, Some(server.configs())).await;
        let mut agents = Agents {
            dir: dir.clone(),
            all_hosts: self.all_hosts,
            probe: Probe::start(),
            started: BTreeSet::new(),
            running: JoinSet::new(),
            closing: watch::Sender::new(()),
        };
        let mut hosts = agents.serve(&server.configs().borrow().clone())?;
        // An earlier start may have left jobs on hosts for which this start would run no agent.
        let mut busy = server.busy_hosts().await?;
        busy.retain(|host| dir.agents().join(&**host).exists());
        agents.start(&busy)?;
        hosts.extend(busy);
        let work = async {
            tokio::select! {
                joined = server.await_hosts(hosts) => joined?,
                signal = stop.next() => return Ok(128 + signal as u8),
            }
            run_command(&dir, command, &mut stop).await
        };
        let result = tokio::select! {
            error = agents.failure(&server) => Err(error),
            result = work => result,
        };
        let wound_down = server.wind_down(SHUTDOWN_GRACE).await;
        agents.closing.send_replace(());
        agents.running.join_all().await;
        _ = fs::remove_file(dir.socket());
        let code = result?;
        wound_down?;
        Ok(code)
    }
}

/// Builds the user's command, with the cluster's `bin` first on its PATH. Fails if there is no such
/// program.
fn command_in(dir: &ClusterDir, words: &[OsString]) -> Result<Option<Command>> {
    let Some((program, arguments)) = words.split_first() else { return Ok(None) };
    let inherited = std::env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    let folders: Vec<_> =
        std::iter::once(dir.bin()).chain(std::env::split_paths(&inherited)).collect();
    let path = std::env::join_paths(&folders).ok().with_context(|| {
        format!("{} cannot be on a PATH, since it has a colon", dir.bin().display())
    })?;
    let searched =
        if program.as_encoded_bytes().contains(&b'/') { &[PathBuf::new()][..] } else { &folders };
    let is_runnable = |file: PathBuf| file.is_file() && access(&file, AccessFlags::X_OK).is_ok();
    if !searched.iter().any(|folder| is_runnable(folder.join(program))) {
        bail!(
            "cannot run {}: there is no such program, or it is not executable",
            program.display()
        );
    }
    let mut command = Command::new(program);
    command.args(arguments).envs(dir.variables()).env("PATH", path).kill_on_drop(true);
    capstan_api::open_files::restore_for(command.as_std_mut());
    Ok(Some(command))
}

/// Runs the user's command. Without a command, waits for a signal to stop.
async fn run_command(
    dir: &ClusterDir,
    command: Option<Command>,
    stop: &mut StopSignals,
) -> Result<u8> {
    let Some(mut command) = command else {
        let quoted = shlex::try_quote(&dir.path().to_string_lossy())?.into_owned();
        output::print_lines([
            "Capstan is up. In another shell:".into(),
            format!("  export CB_ENVDIR={quoted} LSF_ENVDIR={quoted}/lsf PATH={quoted}/bin:$PATH"),
        ])?;
        stop.next().await;
        return Ok(0);
    };
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {}", command.as_std().get_program().display()))?;
    loop {
        let signal = tokio::select! {
            status = child.wait() => return Ok(status.map(|status| status.code().unwrap_or(128 + status.signal().unwrap_or(0)) as u8)?),
            signal = stop.next() => signal,
        };
        // A Ctrl-C at the terminal has reached the command already.
        let is_from_terminal =
            signal == Signal::SIGINT && tcgetpgrp(std::io::stdin()) == Ok(getpgrp());
        if !is_from_terminal && let Some(pid) = child.id() {
            _ = kill(Pid::from_raw(pid as i32), signal);
        }
    }
}
