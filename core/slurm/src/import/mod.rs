//! This module implements `capstan import`, which translates a slurm.conf into a cb.yaml.

mod conf;
mod general;
mod items;
mod nodes;
mod partitions;
mod section;

use std::path::PathBuf;

use anyhow::Result;
use capstan_cli_kit::output;
use capstan_model::text::Place;
use clap::Args;

use conf::Conf;
use items::{Items, Report};
use nodes::Nodes;
use partitions::Partitions;
use section::Section;

/// Print the cb.yaml that matches a slurm.conf, and list on standard error what it leaves out
///
/// Accounts and QOS are not in that file: `sacctmgr dump` them from Slurm, and `sacctmgr load` them here.
#[derive(Args)]
pub struct Import {
    /// The slurm.conf
    file: PathBuf,
}

fn translate(conf: Conf<'_>) -> Section<'_> {
    let mut nodes = Nodes::new(&conf);
    let mut partitions = Partitions::default();
    let mut top = Section::default();
    let mut cluster = Section::default();
    let mut items = Items::new(conf.cluster);
    cluster.set("name", items.take("ClusterName").map(|item| item.value));
    cluster.set("administrators", items.take("SlurmUser").map(|item| item.value));
    cluster.list("resources", items.take("Licenses").iter().flat_map(nodes::licences));
    cluster.list("hosts", conf.nodes.into_iter().map(|node| nodes.host(node)));
    top.nest("cluster", cluster);
    top.list("hostgroups", conf.node_sets.into_iter().map(|set| nodes.host_group(set)));
    let (mut general, defaults) = general::read(&mut items);
    let queues: Vec<_> =
        conf.partitions.into_iter().map(|entry| partitions.queue(entry, &defaults)).collect();
    top.list("usergroups", partitions.user_groups.into_values());
    general.set_from("default_queue", partitions.default, |name| Some(name.value.clone()));
    top.nest("general", general);
    top.list("queues", queues);
    items.finish();
    top
}

/// Returns the text of cb.yaml. Each error that the text would be refused for is reported as a
/// mistake in the slurm.conf item that caused it.
fn checked(top: &Section<'_>, file: &Place, report: &Report) -> String {
    let yaml = capstan_config::to_yaml(&top.values);
    let found = capstan_config::parse(yaml.as_bytes()).err().unwrap_or_default();
    for mistake in found.iter().filter(|it| it.is_error) {
        let cause = mistake.message.split_once(": ").map_or(&*mistake.message, |(_, cause)| cause);
        match top.origin(&mistake.pointer) {
            Some(item) => _ = item.check::<()>(Err(cause)),
            None => report.mistake(file, &mistake.message),
        }
    }
    yaml
}

impl Import {
    /// Prints the cb.yaml, and returns the exit status.
    pub fn run(self) -> Result<u8> {
        let report = Report::default();
        let file = Place::file(self.file.display());
        let mut conf = Conf::default();
        conf.read(&self.file, &report)?;
        let is_whole = !conf.nodes.is_empty() && !conf.partitions.is_empty();
        let top = translate(conf);
        let yaml = if is_whole {
            checked(&top, &file, &report)
        } else {
            report.mistake(&file, "it needs at least one NodeName line and one PartitionName line");
            String::new()
        };
        let typos = report.typos.take().to_string();
        for typo in typos.lines() {
            output::print_error(format!("warning: {typo}"));
        }
        report.mistakes.take().into_result()?;
        for what in report.left_out.take() {
            output::print_error(format!("left out: {what}"));
        }
        output::print_lines(yaml.lines()).map(|()| 0)
    }
}
