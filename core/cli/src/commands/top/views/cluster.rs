//! This module has the views of queues and hosts, which reuse the columns of `cqueues` and
//! `chosts`.

use capstan_api::v1::{HostInfo, QueueInfo};
use capstan_cli_kit::output::{Column, or_dash};

use super::table::{Key, Table, TableRow};
use crate::commands::{
    listing::{cells::load_value, hosts, queues},
    top::{source::Snapshot, text::Tone},
};

impl TableRow for QueueInfo {
    fn key(&self) -> Key {
        Key::Named(self.name.clone())
    }

    fn tone(&self) -> Tone {
        if self.is_open && self.is_active { Tone::Plain } else { Tone::Warning }
    }
}

impl TableRow for HostInfo {
    fn key(&self) -> Key {
        Key::Named(self.name.clone())
    }

    fn tone(&self) -> Tone {
        match &*self.status {
            "unavail" => Tone::Bad,
            "closed_Adm" | "closed_Busy" => Tone::Warning,
            _ => Tone::Plain,
        }
    }
}

/// Takes a listing's columns, removes those in `less`, which are blank or not worth their room, and
/// appends `more`.
fn columns<T>(usual: &[Column<T>], less: &[&str], more: Vec<Column<T>>) -> Vec<Column<T>> {
    let kept = usual.iter().filter(|column| !less.contains(&column.heading));
    kept.map(|column| Column { ..*column }).chain(more).collect()
}

pub(super) fn queues(data: &Snapshot) -> Table {
    let more: Vec<Column<QueueInfo>> =
        vec![Column::left("COMMENT", |queue| queue.comment().into())];
    let columns = columns(&queues::COLUMNS, &["MAX", "JL/P", "JL/H"], more);
    Table::new(&columns, Some(&data.queues), "There is no queue that you may use.")
}

fn load(host: &HostInfo, index: &str) -> String {
    or_dash(host.load.get(index).map(|value| load_value(index, *value)))
}

pub(super) fn hosts(data: &Snapshot) -> Table {
    let more: Vec<Column<HostInfo>> = vec![
        Column::right("r1m", |host| load(host, "r1m")),
        Column::right("ut", |host| load(host, "ut")),
        Column::right("mem", |host| load(host, "mem")),
        Column::left("COMMENT", |host| host.comment().into()),
    ];
    let columns = columns(&hosts::COLUMNS, &["JL/U", "NJOBS"], more);
    Table::new(&columns, data.hosts.as_deref(), "There is no host.")
}
