//! `cqueues`.

use anyhow::Result;
use capstan_api::v1::{self, QueueInfo, ShareInfo};
use clap::Args;

use super::{Format, all_slots, count, fields, thresholds};
use crate::{
    client::Client,
    output::{self, Column, or_dash, span},
};

/// List queues, the highest priority first. Counts are of slots
#[derive(Args)]
pub(crate) struct Cqueues {
    /// By default all that you may use
    #[arg(value_name = "QUEUE")]
    names: Vec<String>,
    /// Only those that this user or user group may use
    #[arg(short)]
    user: Option<String>,
    /// Only those that have this host, or one of this range or group
    #[arg(short = 'm')]
    host: Option<String>,
    #[command(flatten)]
    format: Format,
}

/// Scripts find columns by position, so those of AIP's limits that Capstan does not have are kept.
pub(crate) const COLUMNS: [Column<QueueInfo>; 11] = [
    Column("QUEUE_NAME", |queue| queue.name.clone()),
    Column(" PRIO", |queue| queue.priority.to_string()),
    Column("STATUS", |queue| queue.status.clone()),
    Column(" MAX", |_| "-".into()),
    Column(" JL/U", |queue| or_dash(queue.user_max_slots)),
    Column(" JL/P", |_| "-".into()),
    Column(" JL/H", |_| "-".into()),
    Column(" NJOBS", |queue| all_slots(queue.slots).to_string()),
    Column(" PEND", |queue| count(queue.slots, |slots| slots.pending)),
    Column(" RUN", |queue| count(queue.slots, |slots| slots.running)),
    Column(" SUSP", |queue| {
        count(queue.slots, |slots| slots.system_suspended + slots.user_suspended)
    }),
];

const SHARE_COLUMNS: [Column<ShareInfo>; 8] = [
    Column("USER/GROUP", |share| format!("{}{}", share.name, if share.is_user { "" } else { "/" })),
    Column(" SHARES", |share| or_dash(share.shares)),
    Column(" PRIORITY", |share| format!("{:.3}", share.factor)),
    Column(" PEND", |share| count(share.slots, |slots| slots.pending)),
    Column(" RUN", |share| count(share.slots, |slots| slots.running)),
    Column(" USUSP", |share| count(share.slots, |slots| slots.user_suspended)),
    Column(" SSUSP", |share| count(share.slots, |slots| slots.system_suspended)),
    Column(" RUNTIME", |share| format!("{:.3}", share.slot_seconds / 3600.0)),
];

pub(crate) fn details(queue: &QueueInfo) -> Vec<String> {
    let or = |list: &[String], otherwise: &str| {
        if list.is_empty() { otherwise.into() } else { list.join(" ") }
    };
    let yes = |is_set: bool| if is_set { "yes" } else { "" }.to_owned();
    let description =
        if queue.description.is_empty() { "No description provided." } else { &queue.description };
    let run_limit = queue.default_run_limit_s.map(|default| {
        (
            default,
            queue
                .max_run_limit_s
                .map_or("no maximum".into(), |max| format!("{} at most", span(max))),
        )
    });
    let with_level = |host: &String| match queue.host_preferences.get(host) {
        None => host.clone(),
        Some(1) => format!("{host}+"),
        Some(level) => format!("{host}+{level}"),
    };
    let hosts: Vec<_> = queue.hosts.iter().map(with_level).collect();
    let memory_limit = queue.memory_limit_bytes.map(|bytes| capstan_model::Size(bytes).to_string());
    let per_core = queue.memory_limit_per_core.then(|| "percore".into());
    let mut lines = vec![
        format!("QUEUE: {}", queue.name),
        format!("  -- {description}"),
        "PARAMETERS/STATISTICS".into(),
    ];
    lines.extend(output::table(&COLUMNS[1..], [queue]));
    lines.extend(fields([
        ("COMMENT", queue.comment().into()),
        ("DEFAULT QUEUE", yes(queue.is_default)),
        ("USERS", or(&queue.users, "all users")),
        ("HOSTS", or(&hosts, if queue.has_all_hosts { "all hosts" } else { "none" })),
        ("RES_REQ", queue.requirement.clone()),
        (
            "RUNLIMIT",
            run_limit
                .map(|(default, max)| format!("{} by default, {max}", span(default)))
                .unwrap_or_default(),
        ),
        ("MEMLIMIT", memory_limit.or(per_core).unwrap_or_default()),
        ("THRESHOLDS", thresholds(&queue.thresholds)),
        ("PREEMPTS", queue.preempts.join(" ")),
        ("OWNED HOSTS", queue.ownership_hosts.join(" ")),
        ("SLOT RESERVE TIME", queue.slot_reserve_time_s.map(span).unwrap_or_default()),
        (
            "RESERVED SLOTS",
            queue
                .slots
                .filter(|slots| slots.reserved > 0)
                .map(|slots| slots.reserved.to_string())
                .unwrap_or_default(),
        ),
        ("QOS", queue.qos().into()),
        (
            "BACKFILL",
            Some(queue.backfill)
                .filter(|jobs| *jobs > 0)
                .map(|jobs| jobs.to_string())
                .unwrap_or_default(),
        ),
        (
            "JOBS PER SLOT",
            Some(queue.oversubscribe)
                .filter(|jobs| *jobs > 1)
                .map(|jobs| jobs.to_string())
                .unwrap_or_default(),
        ),
        ("EXCLUSIVE", yes(queue.exclusive)),
        ("RERUN ON HOST FAILURE", yes(queue.rerun_on_host_fail)),
        (
            "SCHEDULING POLICIES",
            queue
                .policies
                .iter()
                .map(|(kind, module)| format!("{kind}={module}"))
                .collect::<Vec<_>>()
                .join(" "),
        ),
    ]));
    if !queue.shares.is_empty() {
        lines.extend(output::table(&SHARE_COLUMNS, &queue.shares));
    }
    lines
}

impl Cqueues {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        let request = v1::ListQueuesRequest {
            names: self.names,
            user: self.user.unwrap_or_default(),
            host: self.host.unwrap_or_default(),
        };
        self.format.print(
            &client.check(client.api().list_queues(request).await)?.queues,
            &COLUMNS,
            details,
        )
    }
}
