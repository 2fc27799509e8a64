//! This module implements `sinfo`, and declares its columns in `FIELDS`.

use std::{collections::BTreeMap, rc::Rc};

use anyhow::{Result, ensure};
use capstan_api::v1::QueueInfo;
use capstan_client::Client;
use capstan_model::names;
use clap::{ArgAction, Args};

use crate::{
    format::{self, Field, Format},
    node::{Node, oversubscribe, partition_state},
    query::check_clusters,
    time::short,
};

/// List partitions and nodes, as in Slurm. Nodes that are alike share a line
#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Sinfo {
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

/// One line of the listing: the nodes of a partition that have the same values in the chosen
/// fields.
struct Row {
    queue: Rc<QueueInfo>,
    nodes: Vec<Rc<Node>>,
}

impl Row {
    fn first<T: ToString>(&self, value: impl Fn(&Node) -> T) -> String {
        self.nodes.first().map_or("n/a".into(), |node| value(node).to_string())
    }

    /// Formats `allocated/idle/other/total` over the row's nodes. `parts` returns a node's busy
    /// amount and its total.
    fn counts(&self, parts: fn(&Node) -> (u64, u64)) -> String {
        let mut busy = 0;
        let mut idle = 0;
        let mut other = 0;
        for node in &self.nodes {
            let (used, all) = parts(node);
            busy += used;
            if node.takes_jobs() {
                idle += all - used;
            } else {
                other += all - used;
            }
        }
        format!("{busy}/{idle}/{other}/{}", busy + idle + other)
    }

    fn node_counts(&self) -> String {
        self.counts(|node| (node.busy_cpus().min(1), 1))
    }
}

/// The letters of the fields that add up over nodes, and so do not keep nodes on separate lines.
const SUMMED: &str = "NDCFA";

#[rustfmt::skip]
const FIELDS: &[Field<Row>] = &[
    Field::new('P', "Partition", "PARTITION", |row| format!("{}{}", row.queue.name, if row.queue.is_default { "*" } else { "" })),
    Field::new('R', "PartitionName", "PARTITION", |row| row.queue.name.clone()),
    Field::new('a', "Available", "AVAIL", |row| partition_state(&row.queue).chars().take(5).collect()),
    Field::new('l', "Time", "TIMELIMIT", |row| row.queue.max_run_limit_s.map_or("infinite".into(), short)),
    Field::new('L', "DefaultTime", "DEFAULTTIME", |row| row.queue.default_run_limit_s.map_or("n/a".into(), short)),
    Field::new('s', "Size", "JOB_SIZE", |_| "1-infinite".into()),
    Field::new('r', "Root", "ROOT", |_| "no".into()),
    Field::new('h', "OverSubscribe", "OVERSUBSCRIBE", |row| oversubscribe(&row.queue)),
    Field::new('g', "Groups", "GROUPS", |row| if row.queue.users.is_empty() { "all".into() } else { row.queue.users.join(",") }),
    Field::new('p', "PriorityTier", "PRIO_TIER", |row| row.queue.priority.to_string()),
    Field::new('I', "PriorityJobFactor", "PRIO_JOB_FACTOR", |row| row.queue.job_factor.to_string()),
    Field::new('N', "NodeList", "NODELIST", |row| names::fold_ranges(&row.nodes.iter().map(|node| &node.0.name).collect::<Vec<_>>())),
    Field::new('D', "Nodes", "NODES", |row| row.nodes.len().to_string()),
    Field::new('C', "CPUsState", "CPUS(A/I/O/T)", |row| row.counts(|node| (node.busy_cpus(), node.cpus()))),
    Field::new('F', "NodeAIOT", "NODES(A/I/O/T)", Row::node_counts),
    Field::new('A', "NodeAI", "NODES(A/I)", |row| row.node_counts().split('/').take(2).collect::<Vec<_>>().join("/")),
    Field::new('n', "NodeHost", "HOSTNAMES", |row| row.first(|node| node.0.name.clone())),
    Field::new('o', "NodeAddr", "NODE_ADDR", |row| row.first(|node| node.0.name.clone())),
    Field::new('t', "StateCompact", "STATE", |row| row.first(|node| node.state().0)),
    Field::new('T', "StateLong", "STATE", |row| row.first(|node| node.state().1)),
    Field::new('c', "CPUs", "CPUS", |row| row.first(Node::cpus)),
    Field::new('X', "Sockets", "SOCKETS", |row| row.first(Node::cpus)),
    Field::new('Y', "Cores", "CORES", |_| "1".into()),
    Field::new('Z', "Threads", "THREADS", |_| "1".into()),
    Field::new('z', "SocketCoreThread", "S:C:T", |row| row.first(|node| format!("{}:1:1", node.cpus()))),
    Field::new('m', "Memory", "MEMORY", |row| row.first(|node| node.amounts("mem").0)),
    Field::new(' ', "AllocMem", "ALLOCMEM", |row| row.first(|node| node.amounts("mem").1)),
    Field::new('e', "FreeMem", "FREE_MEM", |row| row.first(|node| node.load("mem", 0))),
    Field::new('O', "CPUsLoad", "CPU_LOAD", |row| row.first(|node| node.load("r1m", 2))),
    Field::new('d', "Disk", "TMP_DISK", |_| "0".into()),
    Field::new('w', "Weight", "WEIGHT", |_| "1".into()),
    Field::new('G', "Gres", "GRES", |row| row.first(|node| node.gres(false))),
    Field::new(' ', "GresUsed", "GRES_USED", |row| row.first(|node| node.gres(true))),
    Field::new('f', "Features", "AVAIL_FEATURES", |row| row.first(Node::features)),
    Field::new('b', "features_act", "ACTIVE_FEATURES", |row| row.first(Node::features)),
    Field::new('E', "Reason", "REASON", |row| row.first(|node| node.reason().unwrap_or("none".into()))),
    Field::new('u', "User", "USER", |_| "Unknown".into()),
    Field::new('H', "TimeStamp", "TIMESTAMP", |_| "Unknown".into()),
];

const STATES: [&str; 9] =
    ["idle", "mixed", "allocated", "down*", "drained", "draining", "drng", "completing", "all"];

impl Sinfo {
    fn format(&self, queues: &[QueueInfo], nodes: &[Rc<Node>]) -> Result<Format<Row>> {
        // These are the widths of the partition and node columns.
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
        let (brief, full) = node.state();
        let is_dead = node.0.status == "unavail";
        let has_state =
            |state: &String| state == "all" || state == brief || full.starts_with(state);
        (self.states.is_empty() || self.states.iter().any(has_state))
            && !(self.responding && is_dead)
            && (!self.dead || is_dead)
            && !(self.list_reasons && node.takes_jobs())
    }

    /// Runs the command, and returns its exit status.
    pub async fn run(mut self, client: Client) -> Result<u8> {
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
        let mut rows = Vec::<Row>::new();
        let mut places = BTreeMap::new();
        let mut seen = std::collections::BTreeSet::new();
        for queue in queues.into_iter().map(Rc::new) {
            let own: Vec<_> = nodes.iter().filter(|node| node.is_in(&queue)).collect();
            if own.is_empty() && !self.by_node && !self.list_reasons {
                rows.push(Row { queue: queue.clone(), nodes: Vec::new() });
            }
            for node in own {
                let row = Row { queue: queue.clone(), nodes: vec![node.clone()] };
                let compared = format.fields().filter(|field| !SUMMED.contains(field.letter));
                let mut key: Vec<_> = compared.map(|field| (field.value)(&row)).collect();
                if self.by_node {
                    key.push(format!("{} {}", node.0.name, queue.name));
                }
                let place = *places.entry(key).or_insert(rows.len());
                // A node of several partitions counts once in a line that they share.
                if !seen.insert((place, &node.0.name)) {
                    continue;
                }
                match rows.get_mut(place) {
                    Some(alike) => alike.nodes.push(node.clone()),
                    None => rows.push(row),
                }
            }
        }
        let order = self.sort.as_deref().unwrap_or(if self.by_node { "N" } else { "" });
        format::sort(&mut rows, order, FIELDS)?;
        format.print(rows, !self.noheader, self.long)
    }
}
