//! This module makes the sites that a simulation runs on.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow};
use capstan_sim::Site;

/// Makes a site from the text of a cb.yaml and its policy modules.
pub(super) fn site(text: &[u8], modules: BTreeMap<String, Vec<u8>>) -> Result<Site> {
    let (config, _) = capstan_config::parse(text).map_err(|mistakes| anyhow!("{}", mistakes[0]))?;
    Ok(Site { config, modules: Arc::new(modules), hardware: BTreeMap::new(), accounting: None })
}

/// Makes a site of one host and one queue.
pub(super) fn machine(slots: u32) -> Result<Site> {
    let yaml = format!(
        "cluster: {{hosts: [{{name: machine, maxslots: {slots}}}]}}\ngeneral: {{accounting_enforce: limits}}\nqueues: [{{name: all}}]"
    );
    site(yaml.as_bytes(), BTreeMap::new())
}
