//! This module implements `cqueues` and `bqueues`, and declares their columns.

use anyhow::Result;
use capstan_api::v1::{self, QueueInfo, ShareInfo};
use capstan_cli_kit::output::{self, Column, or_dash, span};
use capstan_client::Client;
use clap::Args;

use super::{
    cells::{all_slots, count, fields, thresholds},
    format::Format,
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

/// The columns of `cqueues`. Scripts find columns by position, so the columns for AIP's limits that
/// Capstan lacks are kept. A column added here can be chosen with `-o`, and `capstan top` shows it.
pub(crate) const COLUMNS: [Column<QueueInfo>; 11] = [
    Column::left("QUEUE_NAME", |queue| queue.name.clone()),
    Column::right("PRIO", |queue| queue.priority.to_string()),
    Column::left("STATUS", |queue| queue.status.clone()),
    Column::right("MAX", |_| "-".into()),
    Column::right("JL/U", |queue| or_dash(queue.user_max_slots)),
    Column::right("JL/P", |_| "-".into()),
    Column::right("JL/H", |_| "-".into()),
    Column::right("NJOBS", |queue| all_slots(queue.slots).to_string()),
    Column::right("PEND", |queue| count(queue.slots, |slots| slots.pending)),
    Column::right("RUN", |queue| count(queue.slots, |slots| slots.running)),
    Column::right("SUSP", |queue| {
        count(queue.slots, |slots| slots.system_suspended + slots.user_suspended)
    }),
];

/// The columns of the fair-share table in `cqueues -l`.
const SHARE_COLUMNS: [Column<ShareInfo>; 8] = [
    Column::left("USER/GROUP", |share| {
        format!("{}{}", share.name, if share.is_user { "" } else { "/" })
    }),
    Column::right("SHARES", |share| or_dash(share.shares)),
    Column::right("PRIORITY", |share| format!("{:.3}", share.factor)),
    Column::right("PEND", |share| count(share.slots, |slots| slots.pending)),
    Column::right("RUN", |share| count(share.slots, |slots| slots.running)),
    Column::right("USUSP", |share| count(share.slots, |slots| slots.user_suspended)),
    Column::right("SSUSP", |share| count(share.slots, |slots| slots.system_suspended)),
    Column::right("RUNTIME", |share| format!("{:.3}", share.slot_seconds / 3600.0)),
];

/// The lines of `cqueues -l` for one queue.
pub(crate) fn details(queue: &QueueInfo) -> Vec<String> {
    let or = |list: &[String], otherwise: &str| {
        if list.is_empty() { otherwise.into() } else { list.join(" ") }
    };
    let yes = |is_set: bool| if is_set { "yes" } else { "" }.to_owned();
    let description =
        if queue.description.is_empty() { "No description provided." } else { &queue.description };
    let run_limit = queue.default_run_limit_s.map(|default| {
        let max = queue
            .max_run_limit_s
            .map_or("no maximum".into(), |max| format!("{} at most", span(max)));
        format!("{} by default, {max}", span(default))
    });
    let if_over =
        |floor: u64, count: u64| if count > floor { count.to_string() } else { String::new() };
    let policies = queue.policies.iter().map(|(kind, module)| format!("{kind}={module}"));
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
        ("RUNLIMIT", run_limit.unwrap_or_default()),
        ("MEMLIMIT", memory_limit.or(per_core).unwrap_or_default()),
        ("THRESHOLDS", thresholds(&queue.thresholds)),
        ("PREEMPTS", queue.preempts.join(" ")),
        ("OWNED HOSTS", queue.ownership_hosts.join(" ")),
        ("SLOT RESERVE TIME", queue.slot_reserve_time_s.map(span).unwrap_or_default()),
        ("RESERVED SLOTS", if_over(0, queue.slots.map_or(0, |slots| slots.reserved))),
        ("QOS", queue.qos().into()),
        ("BACKFILL", if_over(0, queue.backfill.into())),
        ("BACKFILL WINDOW", queue.backfill_window_s.map(span).unwrap_or_default()),
        ("TRIAL RUN", queue.trial_run_s.map(span).unwrap_or_default()),
        ("JOBS PER SLOT", if_over(1, queue.oversubscribe.into())),
        ("EXCLUSIVE", yes(queue.exclusive)),
        ("RERUN ON HOST FAILURE", yes(queue.rerun_on_host_fail)),
        ("SCHEDULING POLICIES", policies.collect::<Vec<_>>().join(" ")),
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
        let queues = client.check(client.api().list_queues(request).await)?.queues;
        self.format.print(&queues, &COLUMNS, details)
    }
}
