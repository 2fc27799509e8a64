//! Inputs for a policy that has no cluster: usual ones, and the extremes that a cluster can give.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use capstan_model::PolicyKind;

use crate::{Input, contract::Needs};

const NOW: f64 = 1_800_000_000.0;
const YEAR: f64 = 365.0 * 86_400.0;
const MOST: f64 = u32::MAX as f64;
const NAN: f64 = f64::NAN;
/// The last two are extremes.
const TEXTS: [&str; 7] = ["ann", "bob", "normal", "gpu01", "42", "队列 \"é\" 🙂", "-1e999"];
const USERS_PER_ACCOUNT: usize = 7;

/// The range of a column's or fact's usual whole values, and its extremes.
fn values(kind: PolicyKind, name: &str) -> ((f64, f64), &'static [f64]) {
    let name = name.strip_prefix("job.").unwrap_or(name);
    match (name.split('.').next().unwrap_or_default(), name.rsplit('.').next().unwrap_or_default())
    {
        ("label-text" | "account" | "qos" | "project", _) => ((0.0, 5.0), &[0.0, 6.0, 7.0]),
        ("label", _) => ((0.0, 100.0), &[NAN, -1e300, 0.0, NOW, 1e300]),
        ("tag", _) => ((0.0, 1.0), &[0.0, 1.0]),
        ("user-run-time", _) => ((1.0, 7200.0), &[NAN, 0.0, YEAR]),
        ("order", _) => ((-9.0, 9.0), &[-1e9, 0.0, 1e9]),
        ("load", "ut") => ((0.0, 1.0), &[0.0, 1.0]),
        (_, "user" | "queue" | "name" | "first-host") => ((1.0, 5.0), &[6.0, 7.0]),
        (_, "now") => ((NOW, NOW), &[NOW - YEAR, NOW + 50.0 * YEAR]),
        (_, "submit-time" | "eligible-since") => {
            ((NOW - 86_400.0, NOW), &[NOW - 10.0 * YEAR, NOW, NOW + 60.0])
        }
        (_, "id") => ((1.0, 1e6), &[1.0, 1e15]),
        (_, "index") => ((-1.0, 3.0), &[-1.0, 0.0, MOST]),
        (_, "run-limit" | "recent-run-limits") => {
            ((60.0, 86_400.0), &[0.001, 10.0 * YEAR, f64::INFINITY])
        }
        (_, "run-time" | "recent-waits" | "longest-wait" | "usage") => {
            ((0.0, 86_400.0), &[0.0, 1e-300, 1e15])
        }
        (_, "action") => ((0.0, 2.0), &[0.0, 2.0]),
        (_, "fairshare") => ((0.0, 1.0), &[0.0, 1e-300, 1e9]),
        (_, "nice" | "site-factor" | "tier") => {
            ((0.0, 10.0), &[i32::MIN as f64, 0.0, i32::MAX as f64])
        }
        ("cluster" | "queue", "slots" | "hosts") => ((64.0, 4096.0), &[0.0, 1.0, 1e7]),
        ("cluster" | "queue", "memory") => ((1e6, 1e7), &[0.0, 1e12]),
        ("max", _) => ((16.0, 100.0), &[0.0, MOST]),
        ("slots" | "hosts", _) if kind != PolicyKind::HostOrder || name == "hosts" => {
            ((1.0, 16.0), &[1.0, 1e6])
        }
        (_, "memory" | "free-memory") => ((0.0, 262_144.0), &[0.0, 1e12]),
        _ => ((0.0, 16.0), &[0.0, 1e6]),
    }
}

fn usual(kind: PolicyKind, name: &str, row: usize, seed: u64) -> f64 {
    // A tree is a root, and then accounts that each have their users after them.
    let place = row.checked_sub(1).map(|row| row % (USERS_PER_ACCOUNT + 1));
    match name {
        "parent" => place.map_or(-1.0, |place| if place == 0 { 0.0 } else { (row - place) as f64 }),
        "is-user" => (place > Some(0)).into(),
        "inherits" => (place == Some(3)).into(),
        "id" => (row + 1) as f64,
        "now" => NOW + 60.0 * seed as f64,
        _ => {
            let (mut hasher, (least, most)) = (DefaultHasher::new(), values(kind, name).0);
            (name, row, seed).hash(&mut hasher);
            least + (hasher.finish() % (most - least + 1.0) as u64) as f64
        }
    }
}

fn is_list(fact: &str) -> bool {
    fact.starts_with("queue.recent-")
}

fn is_shape(column: &str) -> bool {
    ["parent", "is-user", "inherits"].contains(&column)
}

/// Makes a tree keep to the contract: a node has the usage of all beneath it, and no shares if it inherits.
fn add_up(input: &mut Input) {
    for row in (1..input.rows).rev() {
        let shape = |name| usual(PolicyKind::FairShare, name, row, 0);
        for (name, values) in &mut input.columns {
            match name.as_str() {
                "usage" | "running-slots" => values[shape("parent") as usize] += values[row],
                "shares" if shape("inherits") == 1.0 => values[row] = 0.0,
                _ => {}
            }
        }
    }
}

fn build(
    kind: PolicyKind,
    named: &Needs,
    rows: usize,
    value: impl Fn(&str, usize) -> f64,
) -> Input {
    let list = |name: &String, length: usize| {
        (name.clone(), (0..length).map(|row| value(name, row)).collect())
    };
    let mut input = Input {
        rows,
        columns: named.columns.iter().map(|name| list(name, rows)).collect(),
        facts: named
            .facts
            .iter()
            .map(|name| list(name, if is_list(name) { 256 } else { 1 }))
            .collect(),
        symbols: Arc::new(TEXTS.map(Into::into).to_vec()),
    };
    if kind == PolicyKind::FairShare {
        add_up(&mut input);
    }
    input
}

/// An input such as a busy cluster gives. Another seed gives another.
pub(super) fn typical(kind: PolicyKind, named: &Needs, rows: usize, seed: u64) -> Input {
    build(kind, named, rows, |name, row| usual(kind, name, row, seed))
}

/// Inputs that each have extremes, with the words for those.
pub(super) fn extreme(kind: PolicyKind, named: &Needs, rows: usize) -> Vec<(String, Input)> {
    let (mut inputs, names) = (Vec::new(), named.columns.iter().chain(&named.facts));
    for name in names.filter(|name| !is_shape(name)) {
        for &extreme in values(kind, name).1 {
            let value =
                |own: &str, row| if own == name { extreme } else { usual(kind, own, row, 0) };
            let input = build(kind, named, rows, value);
            inputs.push((format!("`{name}` is {}", input.show(name, extreme)), input));
        }
    }
    for (nth, words) in ["everything is at its least, or unknown", "everything is at its most"]
        .into_iter()
        .enumerate()
    {
        let value = |name: &str, row| match values(kind, name).1 {
            [least, .., most] if !is_shape(name) => *[least, most][nth],
            _ => usual(kind, name, row, 0),
        };
        inputs.push((words.into(), build(kind, named, rows, value)));
    }
    let mut new = typical(kind, named, rows, 0);
    new.facts.iter_mut().filter(|(name, _)| is_list(name)).for_each(|(_, list)| list.clear());
    inputs.push(("no job has started yet".into(), new));
    inputs
}
