//! The options that change a site's policies, and so may make several sites of one.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use capstan_config::{Module, PolicyChoice};
use capstan_model::PolicyKind;
use capstan_sim::Site;
use clap::Args;

/// As many as a report has colours for.
const MOST: usize = 8;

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
}

type Named = (String, Site);

/// Each site with each of `options`. An option that tells them apart is added to their names.
fn crossed<T>(
    sites: Vec<Named>,
    options: &[(String, T)],
    apply: impl Fn(&mut Site, &T) -> Result<()>,
) -> Result<Vec<Named>> {
    ensure!(
        sites.len() * options.len() <= MOST,
        "at most {MOST} simulations can be compared at once"
    );
    let pairs =
        sites.iter().flat_map(|site| options.iter().map(move |option| (site.clone(), option)));
    let with = |((name, mut site), (own, option)): (Named, &(String, T))| {
        apply(&mut site, option)?;
        Ok((
            if options.len() > 1 { format!("{name} {own}").trim_start().into() } else { name },
            site,
        ))
    };
    if options.is_empty() { Ok(sites) } else { pairs.map(with).collect() }
}

fn choices(words: &[String]) -> Result<Vec<(String, PolicyChoice)>> {
    let is_param = |word: &String| word.contains('=') && !word.ends_with(".wasm");
    let choice = |words: &[String]| {
        ensure!(!is_param(&words[0]), "the param `{}` needs a module before it", words[0]);
        let params = words[1..].iter().flat_map(|word| crate::policy::param(word)).collect();
        Ok((words.join(","), PolicyChoice::new(Module::named(&words[0]), params)))
    };
    words.chunk_by(|_, next| is_param(next)).map(choice).collect()
}

fn set_policy(site: &mut Site, kind: PolicyKind, choice: &PolicyChoice) -> Result<()> {
    let mut choice = choice.clone();
    if let Module::File(path) = &mut choice.module {
        let bytes = capstan_server::read_module(Path::new(path))
            .with_context(|| format!("cannot read {path}"))?;
        // A configuration's module of the same name is from its own folder.
        if site.modules.get(path).is_some_and(|other| *other != bytes) {
            *path = std::path::absolute(&*path)?.display().to_string();
        }
        Arc::make_mut(&mut site.modules).insert(path.clone(), bytes);
    }
    site.config.queues.iter_mut().for_each(|queue| queue.set_policy(kind, choice.clone()));
    Ok(())
}

impl Variants {
    pub(super) fn of(&self, mut sites: Vec<Named>) -> Result<Vec<Named>> {
        let all = [&self.priority, &self.fairshare, &self.preemption, &self.host_order];
        for (kind, words) in PolicyKind::ALL.into_iter().zip(all) {
            sites =
                crossed(sites, &choices(words)?, |site, choice| set_policy(site, kind, choice))?;
        }
        let depths: Vec<_> =
            self.backfill.iter().map(|depth| (format!("backfill {depth}"), *depth)).collect();
        sites = crossed(sites, &depths, |site, depth| {
            site.config.queues.iter_mut().for_each(|queue| queue.backfill = *depth);
            Ok(())
        })?;
        ensure!(sites.len() <= MOST, "at most {MOST} simulations can be compared at once");
        for (name, site) in sites.iter_mut().filter(|(name, _)| name.is_empty()) {
            *name = site.config.queues[0].policy(PolicyKind::Priority).module.to_string();
        }
        Ok(sites)
    }
}
