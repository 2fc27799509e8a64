//! `cinfo`.

use anyhow::{Result, bail};
use capstan_api::v1;
use capstan_model::{LoadIndex, names};
use clap::Args;

use super::{Format, fields};
use crate::{client::Client, output::Column};

/// List what select[], order[] and rusage[] can name
#[derive(Args)]
pub(crate) struct Cinfo {
    /// By default all
    #[arg(value_name = "RESOURCE")]
    names: Vec<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(serde::Serialize)]
struct Resource {
    name: String,
    /// Numeric, Tag or Text.
    r#type: &'static str,
    /// Whether a number rises with load (Inc) or falls (Dec).
    direction: &'static str,
    /// Whether a bare amount in `rusage[]` is for each slot.
    per_slot: bool,
    /// Whether jobs are given particular ones.
    assigned: bool,
    description: String,
}

const BUILT_IN: [(&str, &str); 21] = [
    ("r15s", "Run queue length over 15 seconds"),
    ("r1m", "Run queue length over a minute (alias: cpu)"),
    ("r15m", "Run queue length over 15 minutes"),
    ("ut", "CPU use over a minute, from 0 to 1"),
    ("pg", "Pages swapped per second"),
    ("io", "Disk traffic in KB per second"),
    ("ls", "Terminals in use (alias: login)"),
    ("it", "Minutes since a terminal was used (alias: idle)"),
    ("tmp", "Free MB in /tmp"),
    ("swp", "Free MB of swap (alias: swap)"),
    ("mem", "Available MB of memory"),
    ("gpu", "GPUs that no job has"),
    ("slots", "Slots that no job has"),
    ("maxslots", "All slots"),
    ("ncpus", "Processors"),
    ("ngpus", "All GPUs"),
    ("maxmem", "All memory in MB"),
    ("maxswp", "All swap in MB"),
    ("maxtmp", "The size of /tmp in MB"),
    ("type", "Processor and system, such as x86_64Linux"),
    ("hname", "The host's name"),
];

fn yes_or_no(yes: bool) -> String {
    if yes { "Yes" } else { "No" }.into()
}

const COLUMNS: [Column<Resource>; 6] = [
    Column("RESOURCE_NAME", |resource| resource.name.clone()),
    Column("TYPE", |resource| resource.r#type.into()),
    Column("DIR.", |resource| resource.direction.into()),
    Column("SLOT_RES", |resource| yes_or_no(resource.per_slot)),
    Column("ASSIGNED", |resource| yes_or_no(resource.assigned)),
    Column("DESCRIPTION", |resource| resource.description.clone()),
];

impl Resource {
    fn new(name: String, r#type: &'static str, description: String) -> Self {
        let rises = LoadIndex::from_name(&name).is_some_and(LoadIndex::rises_with_load);
        let direction = if r#type != "Numeric" {
            "N/A"
        } else if rises {
            "Inc"
        } else {
            "Dec"
        };
        Self {
            per_slot: name == "gpu",
            assigned: name == "gpu",
            name,
            r#type,
            direction,
            description,
        }
    }

    fn of_site(info: v1::ResourceInfo) -> Self {
        let (r#type, amount) = match &*info.scope {
            "tag" => ("Tag", format!("On {} of the hosts", info.total)),
            "host" => ("Numeric", format!("{} over all hosts, {} reserved", info.total, info.used)),
            _ => ("Numeric", format!("{} for the cluster, {} reserved", info.total, info.used)),
        };
        Self::new(
            info.name,
            r#type,
            info.description
                .map_or(amount.clone(), |description| format!("{description} ({amount})")),
        )
    }
}

impl Cinfo {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        let (site, cluster) = (client.resources().await?, client.cluster().await?);
        let built_in = BUILT_IN.map(|(name, description)| {
            let resource = Resource::new(
                name.into(),
                if ["type", "hname"].contains(&name) { "Text" } else { "Numeric" },
                description.into(),
            );
            Resource {
                per_slot: resource.per_slot || (name == "mem" && cluster.memory_per_slot),
                ..resource
            }
        });
        let mut all: Vec<_> =
            built_in.into_iter().chain(site.into_iter().map(Resource::of_site)).collect();
        if let Some(unknown) =
            self.names.iter().find(|name| !all.iter().any(|resource| resource.name == **name))
        {
            bail!(
                "no resource is called `{unknown}`{}",
                names::did_you_mean(unknown, all.iter().map(|resource| &resource.name))
            );
        }
        all.retain(|resource| self.names.is_empty() || self.names.contains(&resource.name));
        self.format.print(&all, &COLUMNS, |resource| {
            fields(COLUMNS.map(|column| (column.0, column.1(resource)))).collect()
        })
    }
}

#[test]
fn every_built_in_attribute_is_described() {
    let names: Vec<_> =
        capstan_model::requirement::Attribute::built_in_names().chain(["type", "hname"]).collect();
    assert_eq!(names, BUILT_IN.map(|(name, _)| name));
}
