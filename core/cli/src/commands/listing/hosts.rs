//! This module implements `chosts` and `bhosts`, and declares their columns.

use anyhow::Result;
use capstan_api::v1::{HostInfo, ResourceInfo};
use capstan_cli_kit::output::{self, Column, or_dash};
use capstan_client::Client;
use capstan_model::LoadIndex;
use clap::Args;

use super::{
    cells::{all_slots, count, fields, load_value, thresholds},
    format::Format,
};

/// List hosts. Counts are of slots
#[derive(Args)]
pub(crate) struct Chosts {
    /// Hosts, ranges or groups; by default all
    #[arg(value_name = "HOST")]
    names: Vec<String>,
    /// List the site's counted resources, such as licences, instead
    #[arg(short, conflicts_with = "names")]
    shared: bool,
    #[command(flatten)]
    format: Format,
}

/// The columns of `chosts` and `bhosts`. Each is printed by default, can be chosen with `-o`, and is
/// shown by `capstan top`. Scripts read them by position, so a new column goes last.
pub(crate) const COLUMNS: [Column<HostInfo>; 10] = [
    Column::left("HOST_NAME", |host| host.name.clone()),
    Column::left("STATUS", |host| host.status.clone()),
    Column::right("JL/U", |_| "-".into()),
    Column::right("MAX", |host| or_dash(host.max_slots)),
    Column::right("NJOBS", |host| all_slots(host.slots).to_string()),
    Column::right("RUN", |host| count(host.slots, |slots| slots.running)),
    Column::right("SSUSP", |host| count(host.slots, |slots| slots.system_suspended)),
    Column::right("USUSP", |host| count(host.slots, |slots| slots.user_suspended)),
    Column::right("RSV", |host| count(host.slots, |slots| slots.reserved)),
    Column::right("gpu", free_gpus),
];

/// The columns of `chosts -s`.
const SHARED_COLUMNS: [Column<ResourceInfo>; 4] = [
    Column::left("RESOURCE", |resource| resource.name.clone()),
    Column::right("TOTAL", |resource| resource.total.to_string()),
    Column::right("RESERVED", |resource| resource.used.to_string()),
    Column::left("LOCATION", |resource| resource.scope.clone()),
];

fn free_gpus(host: &HostInfo) -> String {
    let gpus =
        host.resources.iter().find(|resource| resource.name == "gpu" && resource.total > 0.0);
    or_dash(gpus.map(|gpus| ((gpus.total - gpus.used) * 1e3).round() / 1e3))
}

/// The lines of `chosts -l` for one host.
pub(crate) fn details(host: &HostInfo) -> Vec<String> {
    let load = LoadIndex::ALL.iter().filter_map(|index| {
        Some(format!("{} {}", index.name(), index.show(*host.load.get(index.name())?)))
    });
    let reserved = |ResourceInfo { name, used, total, .. }: &ResourceInfo| {
        format!("{name} {} of {}", load_value(name, *used), load_value(name, *total))
    };
    let resources = host.resources.iter().filter(|resource| resource.total > 0.0);
    let facts = fields([
        ("COMMENT", host.comment().into()),
        ("TYPE", host.host_type().into()),
        ("CPUS", host.cpus.map(|cpus| cpus.to_string()).unwrap_or_default()),
        ("TAGS", host.tags.join(" ")),
        ("CURRENT LOAD", load.collect::<Vec<_>>().join(", ")),
        ("RESERVED", resources.map(reserved).collect::<Vec<_>>().join(", ")),
        ("THRESHOLDS", thresholds(&host.thresholds)),
    ]);
    [format!("HOST  {}", host.name)]
        .into_iter()
        .chain(output::table(&COLUMNS[1..], [host]))
        .chain(facts)
        .collect()
}

impl Chosts {
    pub(crate) async fn run(mut self, client: Client) -> Result<u8> {
        if self.shared {
            let mut resources = client.resources().await?;
            resources.retain(|resource| resource.scope != "tag");
            self.format.long = false;
            return self.format.print(&resources, &SHARED_COLUMNS, |_| Vec::new());
        }
        let hosts = client.hosts(self.names).await?;
        self.format.print(&hosts, &COLUMNS, details)
    }
}
