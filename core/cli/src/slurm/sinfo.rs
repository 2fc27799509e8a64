//! `sinfo`.

use std::{collections::BTreeMap, rc::Rc};

use anyhow::{Result, ensure};
use capstan_api::v1::QueueInfo;
use capstan_model::names;
use clap::{ArgAction, Args};

use super::{
    choice::check_clusters,
    format::{self, Field, Format},
    node::{Node, oversubscribe, partition_state},
    time::short,
};
use crate::client::Client;

/// List partitions and nodes, as in Slurm. Nodes that are alike share a line
#[derive(Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Sinfo {
    /// Only these partitions
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only these nodes
    #[arg(short, long, value_name = "NODES")]
    nodes: Option<String>,
    /// Only nodes in these states
    #[arg(short = 't', long, value_name = "STATES", value_delimiter = ',')]
    states: Vec<String>,
    /// Only nodes whose agents answer
    #[arg(short, long)]
    responding: bool,
    /// Only those whose agents do not
    #[arg(short, long)]
    dead: bool,
    /// This cluster's name, or `all`
    #[arg(short = 'M', long, value_name = "NAMES")]
    clusters: Option<String>,
    /// A line for each node and partition
    #[arg(short = 'N', long = "Node")]
    by_node: bool,
    /// A line for each partition
    #[arg(short, long)]
    summarize: bool,
    /// The nodes that take no jobs, and why
    #[arg(short = 'R', long)]
    list_reasons: bool,
    /// More fields
    #[arg(short, long)]
    long: bool,
    /// These fields, by letter
    #[arg(short = 'o', long, value_name = "FORMAT", env = "SINFO_FORMAT", hide_env_values = true)]
    format: Option<String>,
    /// These fields, by name
    #[arg(short = 'O', long = "Format", value_name = "NAMES")]
    named_format: Option<String>,
    /// Sort by these letters; - reverses one
    #[arg(short = 'S', long, value_name = "LETTERS", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Leave out the heading
    #[arg(short = 'h', long)]
    noheader: bool,
    /// As without it: no partition is hidden, and only equal values share a line
    #[arg(short, long, visible_short_alias = 'e', visible_aliases = ["exact", "local", "noconvert"])]
    all: bool,
    #[arg(long, action = ArgAction::Help, hide = true)]
    help: (),
}

/// Nodes of a partition that have the same values.
struct Row {
    queue: Rc<QueueInfo>,
    nodes: Vec<Rc<Node>>,
}

impl Row {
    fn first<T: ToString>(&self, value: impl Fn(&Node) -> T) -> String {
        self.nodes.first().map_or("n/a".into(), |node| value(node).to_string())
    }

    /// The allocated, the idle, the others and all, of what `parts` counts as busy and in all.
    fn counts(&self, parts: fn(&Node) -> (u64, u64)) -> String {
        let (mut busy, mut idle, mut other) = (0, 0, 0);
        for (node, (used, all)) in self.nodes.iter().map(|node| (node, parts(node))) {
            busy += used;
            *if node.takes_jobs() { &mut idle } else { &mut other } += all - used;
        }
        format!("{busy}/{idle}/{other}/{}", busy + idle + other)
    }

    fn node_counts(&self) -> String {
        self.counts(|node| (node.busy_cpus().min(1), 1))
    }
}

/// The letters of the fields that add up over nodes.
const SUMMED: &str = "NDCFA";

#[rustfmt::skip]
const FIELDS: &[Field<Row>] = &[
    Field('P', "Partition", "PARTITION", |row| format!("{}{}", row.queue.name, if row.queue.is_default { "*" } else { "" })),
    Field('R', "PartitionName", "PARTITION", |row| row.queue.name.clone()),
    Field('a', "Available", "AVAIL", |row| partition_state(&row.queue).chars().take(5).collect()),
    Field('l', "Time", "TIMELIMIT", |row| row.queue.max_run_limit_s.map_or("infinite".into(), short)),
    Field('L', "DefaultTime", "DEFAULTTIME", |row| row.queue.default_run_limit_s.map_or("n/a".into(), short)),
    Field('s', "Size", "JOB_SIZE", |_| "1-infinite".into()),
    Field('r', "Root", "ROOT", |_| "no".into()),
    Field('h', "OverSubscribe", "OVERSUBSCRIBE", |row| oversubscribe(&row.queue)),
    Field('g', "Groups", "GROUPS", |row| if row.queue.users.is_empty() { "all".into() } else { row.queue.users.join(",") }),
    Field('p', "PriorityTier", "PRIO_TIER", |row| row.queue.priority.to_string()),
    Field('I', "PriorityJobFactor", "PRIO_JOB_FACTOR", |row| row.queue.job_factor.to_string()),
    Field('N', "NodeList", "NODELIST", |row| names::fold_ranges(&row.nodes.iter().map(|node| &node.0.name).collect::<Vec<_>>())),
    Field('D', "Nodes", "NODES", |row| row.nodes.len().to_string()),
    Field('C', "CPUsState", "CPUS(A/I/O/T)", |row| row.counts(|node| (node.busy_cpus(), node.cpus()))),
    Field('F', "NodeAIOT", "NODES(A/I/O/T)", Row::node_counts),
    Field('A', "NodeAI", "NODES(A/I)", |row| row.node_counts().split('/').take(2).collect::<Vec<_>>().join("/")),
    Field('n', "NodeHost", "HOSTNAMES", |row| row.first(|node| node.0.name.clone())),
    Field('o', "NodeAddr", "NODE_ADDR", |row| row.first(|node| node.0.name.clone())),
    Field('t', "StateCompact", "STATE", |row| row.first(|node| node.state().0)),
    Field('T', "StateLong", "STATE", |row| row.first(|node| node.state().1)),
    Field('c', "CPUs", "CPUS", |row| row.first(Node::cpus)),
    Field('X', "Sockets", "SOCKETS", |row| row.first(Node::cpus)),
    Field('Y', "Cores", "CORES", |_| "1".into()),
    Field('Z', "Threads", "THREADS", |_| "1".into()),
    Field('z', "SocketCoreThread", "S:C:T", |row| row.first(|node| format!("{}:1:1", node.cpus()))),
    Field('m', "Memory", "MEMORY", |row| row.first(|node| node.amounts("mem").0)),
    Field(' ', "AllocMem", "ALLOCMEM", |row| row.first(|node| node.amounts("mem").1)),
    Field('e', "FreeMem", "FREE_MEM", |row| row.first(|node| node.load("mem", 0))),
    Field('O', "CPUsLoad", "CPU_LOAD", |row| row.first(|node| node.load("r1m", 2))),
    Field('d', "Disk", "TMP_DISK", |_| "0".into()),
    Field('w', "Weight", "WEIGHT", |_| "1".into()),
    Field('G', "Gres", "GRES", |row| row.first(|node| node.gres(false))),
    Field(' ', "GresUsed", "GRES_USED", |row| row.first(|node| node.gres(true))),
    Field('f', "Features", "AVAIL_FEATURES", |row| row.first(Node::features)),
    Field('b', "features_act", "ACTIVE_FEATURES", |row| row.first(Node::features)),
    Field('E', "Reason", "REASON", |row| row.first(|node| node.reason().unwrap_or("none".into()))),
    Field('u', "User", "USER", |_| "Unknown".into()),
    Field('H', "TimeStamp", "TIMESTAMP", |_| "Unknown".into()),
];

const STATES: [&str; 9] =
    ["idle", "mixed", "allocated", "down*", "drained", "draining", "drng", "completing", "all"];

impl Sinfo {
    fn format(&self, queues: &[QueueInfo], nodes: &[Rc<Node>]) -> Result<Format<Row>> {
        let p = queues.iter().map(|queue| queue.name.len() + 1).fold(9, usize::max);
        let n = nodes.iter().map(|node| node.0.name.len()).fold(9, usize::max);
        let letters = match (&self.named_format, &self.format) {
            (Some(names), _) => return Format::of_names(names, FIELDS),
            (_, Some(letters)) => letters.clone(),
            _ if self.list_reasons => "%20E %9u %19H %N".into(),
            _ if self.summarize => format!("%{p}P %.5a %.10l %.16F %N"),
            _ if self.by_node && self.long => {
                format!("%{n}N %.6D %.{p}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E")
            }
            _ if self.by_node => format!("%{n}N %.6D %.{p}P %6t"),
            _ if self.long => format!("%{p}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"),
            _ => format!("%{p}P %.5a %.10l %.6D %.6t %N"),
        };
        Format::of_letters(&letters, FIELDS)
    }

    fn is_chosen(&self, node: &Node) -> bool {
        let ((brief, full), is_dead) = (node.state(), node.0.status == "unavail");
        (self.states.is_empty()
            || self
                .states
                .iter()
                .any(|state| state == "all" || state == brief || full.starts_with(state)))
            && !(self.responding && is_dead)
            && (!self.dead || is_dead)
            && !(self.list_reasons && node.takes_jobs())
    }

    pub(crate) async fn run(mut self, client: Client) -> Result<u8> {
        check_clusters(&client, self.clusters.as_deref()).await?;
        for state in &mut self.states {
            state.make_ascii_lowercase();
            ensure!(
                STATES.iter().any(|known| known.starts_with(&**state)),
                "invalid node state: {state}"
            );
        }
        let mut queues = client.queues().await?;
        queues.retain(|queue| self.partition.is_empty() || self.partition.contains(&queue.name));
        let nodes = Node::list(&client, self.nodes.as_deref()).await?;
        let nodes: Vec<_> =
            nodes.into_iter().filter(|node| self.is_chosen(node)).map(Rc::new).collect();
        let format = self.format(&queues, &nodes)?;
        let (mut rows, mut places) = (Vec::<Row>::new(), BTreeMap::new());
        let mut seen = std::collections::BTreeSet::new();
        for queue in queues.into_iter().map(Rc::new) {
            let own: Vec<_> = nodes.iter().filter(|node| node.is_in(&queue)).collect();
            if own.is_empty() && !self.by_node && !self.list_reasons {
                rows.push(Row { queue: queue.clone(), nodes: Vec::new() });
            }
            for node in own {
                let row = Row { queue: queue.clone(), nodes: vec![node.clone()] };
                let values = format
                    .fields()
                    .filter(|field| !SUMMED.contains(field.0))
                    .map(|field| field.3(&row));
                let key: Vec<_> = values
                    .chain(self.by_node.then(|| format!("{} {}", node.0.name, queue.name)))
                    .collect();
                let place = *places.entry(key).or_insert(rows.len());
                match rows.get_mut(place) {
                    _ if !seen.insert((place, &node.0.name)) => {}
                    Some(alike) => alike.nodes.push(node.clone()),
                    None => rows.push(row),
                }
            }
        }
        format::sort(
            &mut rows,
            self.sort.as_deref().unwrap_or(if self.by_node { "N" } else { "" }),
            FIELDS,
        )?;
        format.print(&rows, !self.noheader, self.long)
    }
}
