//! This module renders each view as plain lines: a table, and the details of any of its rows.

mod cluster;
mod jobs;
mod policies;
mod shares;
mod summary;
mod table;

use capstan_cli_kit::output;

pub(super) use summary::summary;
pub(super) use table::{Key, Table};

use super::{
    source::{Snapshot, Topic},
    text::{Text, Tone},
};
use crate::commands::listing::{hosts, queues};
use table::TableRow;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum View {
    Overview,
    Jobs,
    Queues,
    Hosts,
    Shares,
    Policies,
}

fn about<T: TableRow>(
    items: Option<&[T]>,
    key: &Key,
    details: fn(&T) -> Vec<String>,
) -> Vec<String> {
    items.into_iter().flatten().find(|item| item.key() == *key).map(details).unwrap_or_default()
}

impl View {
    pub(super) const ALL: [Self; 6] =
        [Self::Overview, Self::Jobs, Self::Queues, Self::Hosts, Self::Shares, Self::Policies];

    /// Returns the view whose table this view shows.
    pub(super) fn table_view(self) -> Self {
        if self == Self::Overview { Self::Jobs } else { self }
    }

    pub(super) fn topics(self) -> &'static [Topic] {
        match self {
            Self::Overview => &[Topic::Queues, Topic::Policies, Topic::Hosts, Topic::Jobs],
            Self::Jobs => &[Topic::Jobs],
            Self::Queues => &[Topic::Queues],
            Self::Hosts => &[Topic::Hosts],
            Self::Shares => &[Topic::Queues, Topic::Accounts],
            Self::Policies => &[Topic::Policies],
        }
    }

    /// Whether an answer on this topic can change the view's table.
    pub(super) fn is_made_from(self, topic: Topic) -> bool {
        let topic = if let Topic::Job(_) = topic { Topic::Jobs } else { topic };
        self.table_view().topics().contains(&topic)
    }

    pub(super) fn table(self, data: &Snapshot) -> Table {
        match self {
            Self::Overview | Self::Jobs => jobs::table(data),
            Self::Queues => cluster::queues(data),
            Self::Hosts => cluster::hosts(data),
            Self::Shares => shares::table(data),
            Self::Policies => policies::table(data),
        }
    }

    pub(super) fn details(self, data: &Snapshot, key: &Key) -> Vec<String> {
        match self {
            Self::Overview | Self::Jobs => jobs::details(data, key),
            Self::Queues => about(Some(&data.queues), key, queues::details),
            Self::Hosts => about(data.hosts.as_deref(), key, hosts::details),
            Self::Shares => about(Some(&shares::all(data)), key, shares::details),
            Self::Policies => about(data.policies.as_deref(), key, policies::details),
        }
    }

    /// Renders the whole view, for output that is not a screen.
    pub(super) fn render_once(self, data: &Snapshot) -> Vec<String> {
        let mut lines = Vec::new();
        if self == Self::Overview {
            let time = output::local_time(capstan_api::now().as_secs_f64(), "%a %b %e %T");
            lines.push(Text(format!("Cluster   {}, {time}", data.cluster.name), Tone::Plain));
            lines.extend(summary(data, usize::MAX));
        }
        lines.into_iter().chain(self.table(data).into_lines()).map(|text| text.0).collect()
    }
}
