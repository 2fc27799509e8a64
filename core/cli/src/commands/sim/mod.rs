//! This module implements `capstan sim`, which plays a workload on one or more sites and compares
//! the results.

mod history;
mod report;
mod site;
mod variants;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use capstan_api::ClusterDir;
use capstan_cli_kit::{FAILED, output};
use capstan_client::Client;
use capstan_model::{Hardware, Name, TimeUnit, parse_duration};
use capstan_sandbox::Sandbox;
use capstan_sim::{Arrival, Figures, SimulationResult, Site, Trace};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};

use report::{print, print_json};
use site::{machine, site};
use variants::Variants;

/// Play a trace, or the cluster's own history, through the real engine and policies in virtual time
///
/// With several modules of a kind, or several configurations, each is played and compared with the first.
#[derive(Args)]
pub(crate) struct Sim {
    /// A trace in the Standard Workload Format, plain or gzip; - for standard input
    #[arg(required_unless_present = "history", conflicts_with = "history")]
    trace: Option<PathBuf>,
    /// Play the cluster's finished jobs, by default on its own hosts, accounts and configuration
    #[arg(long)]
    history: bool,
    /// How far back that goes; a bare number is minutes
    #[arg(long, default_value = "30d", requires = "history", value_parser = |text: &str| parse_duration(text, TimeUnit::Minutes))]
    since: Duration,
    /// One queue on one machine of this size [default: the trace's MaxProcs]
    #[arg(long, value_name = "N", conflicts_with = "configs", value_parser = clap::value_parser!(u32).range(1..))]
    slots: Option<u32>,
    /// A whole cb.yaml
    #[arg(long = "config", value_name = "FILE")]
    configs: Vec<PathBuf>,
    /// The processors of each host in that file that has no `maxslots`
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    cpus: Option<u32>,
    /// Send the jobs of a trace's queue number to this queue, and not to the default ones
    #[arg(long = "queue", value_name = "NUMBER=NAME", requires = "configs", value_parser = queue)]
    queues: Vec<(i64, Name)>,
    /// Accounts and QOS, as `sacctmgr dump` writes them
    #[arg(long, value_name = "FILE")]
    accounts: Option<PathBuf>,
    #[command(flatten)]
    variants: Variants,
    /// Write a report with plots, as one file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print JSON: the first's figures, with those of the others under `compared`
    #[arg(long)]
    json: bool,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
}

fn queue(text: &str) -> Result<(i64, Name), String> {
    let pair =
        text.split_once('=').and_then(|(number, name)| Some((number.parse().ok()?, name.into())));
    pair.ok_or("write it as in 1=normal".into())
}

fn read_trace(path: &Path) -> Result<Trace> {
    let read =
        || if path == "-" { Trace::read(io::stdin()) } else { Trace::read(File::open(path)?) };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Waits for `work` and reports its progress. A terminal has the bar; any other output gets a line
/// at each tenth, once the run has taken a while.
fn show_progress(bar: &ProgressBar, work: &thread::ScopedJoinHandle<'_, impl Sized>) {
    let mut shown = 0;
    while !work.is_finished() {
        thread::park_timeout(Duration::from_millis(50));
        let done = bar.position();
        let all = bar.length().unwrap_or(1);
        if !io::stderr().is_terminal() && bar.elapsed().as_millis() > 200 && done * 10 / all > shown
        {
            shown = done * 10 / all;
            output::print_error(format!("{}% ({done} of {all} jobs)", shown * 10));
        }
    }
}

impl Sim {
    /// Builds the sites that the options ask for, each with its name. `usual` makes the site for
    /// when they ask for none.
    fn sites(&self, usual: impl FnOnce() -> Result<Site>) -> Result<Vec<(String, Site)>> {
        let read = |path: &PathBuf| {
            let files = capstan_server::read_files(path).map_err(capstan_server::Error::Config)?;
            Ok((path.display().to_string(), site(&files.text, files.modules)?))
        };
        match self.slots {
            Some(slots) => Ok(vec![(String::new(), machine(slots)?)]),
            None if self.configs.is_empty() => Ok(vec![(String::new(), usual()?)]),
            None => self.configs.iter().map(read).collect(),
        }
    }

    /// Applies `--accounts` and `--cpus` to every site, and returns the slots of the largest site.
    fn complete(&self, sites: &mut [(String, Site)]) -> Result<u64> {
        let accounting = self.accounts.as_deref().map(capstan_slurm::read_accounts).transpose()?;
        let mut most = 0;
        for (_, site) in sites {
            site.accounting = accounting.clone().or(site.accounting.take());
            if let Some(cores) = self.cpus {
                for host in &site.config.cluster.hosts {
                    let hardware = Hardware { cores, threads: cores, ..Hardware::default() };
                    site.hardware.entry(host.name.clone()).or_insert(hardware);
                }
            }
            most =
                most.max(site.slots().map_err(|error| anyhow!("{error}; give them with --cpus"))?);
        }
        Ok(most)
    }

    /// Returns the sites, the arrivals, and how many of a trace's jobs were dropped for each
    /// defect.
    async fn workload(
        &self,
    ) -> Result<(Vec<(String, Site)>, Vec<Arrival>, BTreeMap<&'static str, u64>)> {
        let Some(path) = &self.trace else {
            let (own, mut arrivals) =
                history::fetch(&Client::new(ClusterDir::find(None)?)?, self.since).await?;
            let mut sites = self.sites(|| Ok(own.clone()))?;
            for (_, site) in &mut sites {
                site.hardware = own.hardware.clone();
                site.accounting = own.accounting.clone();
                capstan_server::look_up_groups(&mut site.config)
                    .context("cannot look up the system's groups")?;
            }
            if self.slots.is_some() {
                for arrival in &mut arrivals {
                    history::keep_to_slots(arrival);
                }
            }
            self.complete(&mut sites)?;
            return Ok((sites, arrivals, BTreeMap::new()));
        };
        let trace = read_trace(path)?;
        let mut sites = self.sites(|| {
            machine(trace.slots.context("the trace has no MaxProcs; give --slots or --config")?)
        })?;
        for (_, name) in &self.queues {
            for (file, site) in &sites {
                ensure!(site.config.queue(name).is_some(), "--queue: {file} has no queue `{name}`");
            }
        }
        let (arrivals, dropped) =
            trace.arrivals(self.complete(&mut sites)?, &self.queues.iter().cloned().collect());
        Ok((sites, arrivals, dropped))
    }

    /// Plays every site, as many at a time as there are processors.
    fn play(
        &self,
        sites: &[(String, Site)],
        arrivals: &[Arrival],
    ) -> Result<Vec<SimulationResult>> {
        let sandbox = Sandbox::for_user()?;
        let all = (sites.len() * arrivals.len()) as u64;
        let bar = if self.quiet { ProgressBar::hidden() } else { ProgressBar::new(all) };
        bar.set_style(ProgressStyle::with_template(
            "{wide_bar} {human_pos}/{human_len} jobs, {eta} left",
        )?);
        let left = Mutex::new(sites.iter().enumerate());
        let played = Mutex::new(BTreeMap::new());
        let worker = || {
            while let Some((nth, (_, site))) = left.lock().ok().and_then(|mut left| left.next()) {
                let shown = std::cell::Cell::new(0);
                let progress = |done: u64| {
                    if done > shown.get() {
                        bar.inc(done - shown.replace(done));
                    }
                };
                let result = capstan_sim::simulate(&sandbox, site, arrivals, progress);
                played.lock().unwrap_or_else(PoisonError::into_inner).insert(nth, result);
            }
        };
        thread::scope(|scope| {
            let threads = thread::available_parallelism().map_or(1, usize::from).min(sites.len());
            let work = scope.spawn(move || {
                thread::scope(|scope| {
                    for _ in 0..threads {
                        scope.spawn(worker);
                    }
                })
            });
            if !self.quiet {
                show_progress(&bar, &work);
            }
        });
        bar.finish_and_clear();
        Ok(played
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .into_values()
            .collect::<Result<_, _>>()?)
    }

    /// Checks the path of `--html` first, so that a mistake in it neither wastes the simulation nor
    /// overwrites an input.
    fn check_report_path(&self) -> Result<()> {
        let Some(path) = &self.html else { return Ok(()) };
        let mut inputs = self.trace.iter().chain(&self.configs).chain(&self.accounts);
        let is_input = path.canonicalize().is_ok_and(|own| {
            inputs.any(|input| input.canonicalize().is_ok_and(|input| input == own))
        });
        ensure!(!is_input, "--html would overwrite {}, which is an input", path.display());
        let has_folder = std::path::absolute(path)?.parent().is_some_and(Path::is_dir);
        ensure!(has_folder && !path.is_dir(), "--html: cannot write {}", path.display());
        Ok(())
    }

    pub(crate) async fn run(self) -> Result<u8> {
        self.check_report_path()?;
        let (sites, arrivals, dropped) = self.workload().await?;
        let source = self.trace.as_ref().map_or("The cluster's history".into(), |path| {
            path.file_name().unwrap_or_default().display().to_string()
        });
        let defects: Vec<_> =
            dropped.iter().map(|(defect, count)| format!("{count} with {defect}")).collect();
        let defects = if defects.is_empty() {
            String::new()
        } else {
            format!("; left out: {}", defects.join(", "))
        };
        ensure!(!arrivals.is_empty(), "{source} has no job that can be played{defects}");
        let sites = self.variants.of(sites)?;
        let mut all = Vec::<Figures>::new();
        let mut has_faults = false;
        for ((name, _), played) in sites.iter().zip(self.play(&sites, &arrivals)?) {
            let figures = Figures::of(name.clone(), &arrivals, &played, all.first());
            if let Some(why) = &played.first_unrun_reason {
                let trouble = format!(
                    "{} jobs were refused or never started, the first because: {why}",
                    figures.refused + figures.never_started
                );
                if figures.all.jobs == 0 {
                    bail!("{name}: {trouble}");
                }
                output::print_error(format!("warning: {name}: {trouble}"));
            }
            for fault in &played.last_faults {
                output::print_error(format!(
                    "warning: {name}: {fault}; the fallback decided in its place"
                ));
            }
            has_faults |= played.faults > 0;
            all.push(figures);
        }
        let title = format!("{source}: {} jobs on {} slots", arrivals.len(), all[0].slots);
        if let Some(path) = &self.html {
            std::fs::write(path, capstan_sim::html(&title, &all))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if self.json {
            print_json(&all, dropped.values().sum())?;
        } else {
            print(&format!("{title}{defects}"), &all)?;
        }
        Ok(if has_faults { FAILED } else { 0 })
    }
}
