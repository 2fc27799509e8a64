//! This module implements `cinfo`, and declares its columns.

use anyhow::{Result, bail};
use capstan_api::v1;
use capstan_cli_kit::output::Column;
use capstan_client::Client;
use capstan_model::{LoadIndex, names};
use clap::Args;

use super::{cells::fields, format::Format};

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
    /// The type is `numeric`, `tag` or `text`.
    r#type: &'static str,
    /// Whether the value rises as a host gets busier. Only a numeric resource has a direction.
    rises_with_load: Option<bool>,
    /// Whether a bare amount in `rusage[]` is for each slot.
    per_slot: bool,
    /// Whether a job is given particular units of the resource, as with GPUs.
    assigned: bool,
    description: Option<String>,
    /// Only the site's own resources have a scope, a total and a used amount, as in the API's
    /// `ResourceInfo`.
    scope: Option<String>,
    total: Option<f64>,
    used: Option<f64>,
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
    Column::left("RESOURCE_NAME", |resource| resource.name.clone()),
    Column::left("TYPE", |resource| resource.r#type[..1].to_uppercase() + &resource.r#type[1..]),
    Column::left("DIR.", |resource| {
        resource.rises_with_load.map_or("N/A", |rises| if rises { "Inc" } else { "Dec" }).into()
    }),
    Column::left("SLOT_RES", |resource| yes_or_no(resource.per_slot)),
    Column::left("ASSIGNED", |resource| yes_or_no(resource.assigned)),
    Column::left("DESCRIPTION", Resource::described),
];

impl Resource {
    fn new(name: String, r#type: &'static str, description: Option<String>) -> Self {
        let rises = LoadIndex::from_name(&name).is_some_and(LoadIndex::rises_with_load);
        let is_gpu = name == "gpu";
        Self {
            name,
            r#type,
            rises_with_load: (r#type == "numeric").then_some(rises),
            per_slot: is_gpu,
            assigned: is_gpu,
            description,
            scope: None,
            total: None,
            used: None,
        }
    }

    fn of_site(
        v1::ResourceInfo { name, scope, total, used, description }: v1::ResourceInfo,
    ) -> Self {
        let own = Self::new(name, if scope == "tag" { "tag" } else { "numeric" }, description);
        Self { scope: Some(scope), total: Some(total), used: Some(used), ..own }
    }

    fn described(&self) -> String {
        let total = self.total.unwrap_or(0.0);
        let used = self.used.unwrap_or(0.0);
        let amount = match self.scope.as_deref() {
            None => return self.description.clone().unwrap_or_default(),
            Some("tag") => format!("On {total} of the hosts"),
            Some("host") => format!("{total} over all hosts, {used} reserved"),
            Some(_) => format!("{total} for the cluster, {used} reserved"),
        };
        self.description.as_ref().map_or(amount.clone(), |words| format!("{words} ({amount})"))
    }
}

impl Cinfo {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        let site = client.resources().await?;
        let cluster = client.cluster().await?;
        let built_in = BUILT_IN.map(|(name, description)| {
            let resource = Resource::new(
                name.into(),
                if ["type", "hname"].contains(&name) { "text" } else { "numeric" },
                Some(description.into()),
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
            fields(COLUMNS.map(|column| (column.heading, (column.value)(resource)))).collect()
        })
    }
}

#[test]
fn every_built_in_attribute_is_described() {
    let names: Vec<_> =
        capstan_model::requirement::Attribute::built_in_names().chain(["type", "hname"]).collect();
    assert_eq!(names, BUILT_IN.map(|(name, _)| name));
}
