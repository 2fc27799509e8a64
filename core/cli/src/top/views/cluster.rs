//! Queues and hosts, with the columns of `cqueues` and `chosts`.

use capstan_api::v1::{HostInfo, QueueInfo};

use super::{Facts, Item, Key, Sheet, Tone};
use crate::{
    listing::{hosts, load_value, queues},
    output::{Column, or_dash},
};

impl Item for QueueInfo {
    fn key(&self) -> Key {
        Key::Named(self.name.clone())
    }

    fn tone(&self) -> Tone {
        if self.is_open && self.is_active { Tone::Plain } else { Tone::Odd }
    }
}

impl Item for HostInfo {
    fn key(&self) -> Key {
        Key::Named(self.name.clone())
    }

    fn tone(&self) -> Tone {
        match &*self.status {
            "unavail" => Tone::Bad,
            "closed_Adm" | "closed_Busy" => Tone::Odd,
            _ => Tone::Plain,
        }
    }
}

/// A listing's columns, less those that are blank or not worth their room, and then some more.
fn columns<T>(usual: &[Column<T>], less: &[&str], more: Vec<Column<T>>) -> Vec<Column<T>> {
    let kept = usual.iter().filter(|column| !less.contains(&column.0.trim()));
    kept.map(|column| Column(column.0, column.1)).chain(more).collect()
}

pub(super) fn queues(facts: &Facts) -> Sheet {
    let more: Vec<Column<QueueInfo>> = vec![Column("COMMENT", |queue| queue.comment().into())];
    let columns = columns(&queues::COLUMNS, &["MAX", "JL/P", "JL/H"], more);
    Sheet::new(&columns, Some(&facts.queues), "There is no queue that you may use.")
}

fn load(host: &HostInfo, index: &str) -> String {
    or_dash(host.load.get(index).map(|value| load_value(index, *value)))
}

pub(super) fn hosts(facts: &Facts) -> Sheet {
    let more: Vec<Column<HostInfo>> = vec![
        Column(" r1m", |host| load(host, "r1m")),
        Column(" ut", |host| load(host, "ut")),
        Column(" mem", |host| load(host, "mem")),
        Column("COMMENT", |host| host.comment().into()),
    ];
    let columns = columns(&hosts::COLUMNS, &["JL/U", "NJOBS"], more);
    Sheet::new(&columns, facts.hosts.as_deref(), "There is no host.")
}
