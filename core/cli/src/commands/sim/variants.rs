//! This module has the options that change a site's policies. An option with several values makes
//! several sites to compare.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use capstan_config::{Module, PolicyChoice};
use capstan_model::{PolicyKind, TimeUnit, format_duration, parse_duration};
use capstan_sim::Site;
use clap::Args;

use crate::commands::policy::module::param;

/// The most simulations that can be compared, which is as many as a report has colours for.
const MAX_VARIANTS: usize = 8;

#[derive(Args)]
pub(super) struct Variants {
    /// Every queue's priority policy: a built-in or a .wasm file, then its params as KEY=VALUE, with commas between them
    #[arg(long, value_name = "MODULE", value_delimiter = ',')]
    priority: Vec<String>,
    /// The same for fair share
    #[arg(long, value_name = "MODULE", value_delimiter = ',')]
    fairshare: Vec<String>,
    /// The same for preemption
    #[arg(long, value_name = "MODULE", value_delimiter = ',')]
    preemption: Vec<String>,
    /// The same for host order
    #[arg(long, value_name = "MODULE", value_delimiter = ',')]
    host_order: Vec<String>,
    /// How many of each queue's blocked jobs have room booked; 1 is EASY [default: 0, or the configuration's]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    backfill: Vec<u32>,
    /// How long a job that backfill turns down may use idle slots, once; 0 for not at all. Every job counts as rerunnable
    #[arg(long, value_name = "TIME", value_delimiter = ',', value_parser = |text: &str| parse_duration(text, TimeUnit::Minutes))]
    trial_run: Vec<Duration>,
}

type Named = (String, Site);

/// Combines each site with each of `options`. If there are several options, each option's name is
/// added to its site's name.
fn cross_product<T>(
    sites: Vec<Named>,
    options: &[(String, T)],
    apply: impl Fn(&mut Site, &T) -> Result<()>,
) -> Result<Vec<Named>> {
    ensure!(
        sites.len() * options.len() <= MAX_VARIANTS,
        "at most {MAX_VARIANTS} simulations can be compared at once"
    );
    if options.is_empty() {
        return Ok(sites);
    }
    let mut variants = Vec::new();
    for (name, site) in &sites {
        for (label, option) in options {
            let mut site = site.clone();
            apply(&mut site, option)?;
            let name = if options.len() > 1 {
                format!("{name} {label}").trim_start().into()
            } else {
                name.clone()
            };
            variants.push((name, site));
        }
    }
    Ok(variants)
}

/// Groups the words of a policy option into modules, each with the params that follow it.
fn choices(words: &[String]) -> Result<Vec<(String, PolicyChoice)>> {
    let is_param = |word: &String| word.contains('=') && !word.ends_with(".wasm");
    let choice = |words: &[String]| {
        ensure!(!is_param(&words[0]), "the param `{}` needs a module before it", words[0]);
        let params = words[1..].iter().flat_map(|word| param(word)).collect();
        Ok((words.join(","), PolicyChoice::new(Module::named(&words[0]), params)))
    };
    words.chunk_by(|_, next| is_param(next)).map(choice).collect()
}

fn set_policy(site: &mut Site, kind: PolicyKind, choice: &PolicyChoice) -> Result<()> {
    let mut choice = choice.clone();
    if let Module::File(path) = &mut choice.module {
        let bytes = capstan_server::read_module(Path::new(path))
            .with_context(|| format!("cannot read {path}"))?;
        // The configuration may have a different module of the same name, from its own folder.
        if site.modules.get(path).is_some_and(|other| *other != bytes) {
            *path = std::path::absolute(&*path)?.display().to_string();
        }
        Arc::make_mut(&mut site.modules).insert(path.clone(), bytes);
    }
    for queue in &mut site.config.queues {
        queue.set_policy(kind, choice.clone());
    }
    Ok(())
}

fn set_trial_run(site: &mut Site, length: &Duration) -> Result<()> {
    let has_backfill = site.config.queues.iter().any(|queue| queue.backfill > 0);
    ensure!(
        has_backfill || length.is_zero(),
        "a trial run is for a job that backfill turns down; add --backfill 1"
    );
    for queue in site.config.queues.iter_mut().filter(|queue| queue.backfill > 0) {
        queue.trial_run = (!length.is_zero()).then_some(*length);
        queue.reruns = true;
    }
    Ok(())
}

impl Variants {
    pub(super) fn of(&self, mut sites: Vec<Named>) -> Result<Vec<Named>> {
        let all = [&self.priority, &self.fairshare, &self.preemption, &self.host_order];
        for (kind, words) in PolicyKind::ALL.into_iter().zip(all) {
            sites = cross_product(sites, &choices(words)?, |site, choice| {
                set_policy(site, kind, choice)
            })?;
        }
        let depths: Vec<_> =
            self.backfill.iter().map(|depth| (format!("backfill {depth}"), *depth)).collect();
        sites = cross_product(sites, &depths, |site, depth| {
            for queue in &mut site.config.queues {
                queue.backfill = *depth;
            }
            Ok(())
        })?;
        let lengths: Vec<_> = self
            .trial_run
            .iter()
            .map(|length| (format!("trial run {}", format_duration(*length)), *length))
            .collect();
        sites = cross_product(sites, &lengths, set_trial_run)?;
        ensure!(
            sites.len() <= MAX_VARIANTS,
            "at most {MAX_VARIANTS} simulations can be compared at once"
        );
        for (name, site) in sites.iter_mut().filter(|(name, _)| name.is_empty()) {
            *name = site.config.queues[0].policy(PolicyKind::Priority).module.to_string();
        }
        Ok(sites)
    }
}
