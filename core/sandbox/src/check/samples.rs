//! Makes up inputs for a policy: typical inputs, and the extremes that a real cluster can produce.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    ops::RangeInclusive,
    sync::Arc,
};

use capstan_model::PolicyKind;

use crate::{Input, contract::Needs};

/// The time at which the samples are set, in seconds since 1970.
const NOW: f64 = 1_800_000_000.0;
const YEAR: f64 = 365.0 * 86_400.0;
const MAX_U32: f64 = u32::MAX as f64;
const NAN: f64 = f64::NAN;
/// The strings behind symbols 1 to 7. Only the extreme inputs use symbols 6 and 7.
const TEXTS: [&str; 7] = ["ann", "bob", "normal", "gpu01", "42", "队列 \"é\" 🙂", "-1e999"];
const USERS_PER_ACCOUNT: usize = 7;
/// The number of values in a fact that is a list.
const LIST_LENGTH: usize = 256;

/// Makes an input such as a busy cluster gives. Each seed gives different values.
pub(super) fn typical(kind: PolicyKind, requested: &Needs, rows: usize, seed: u64) -> Input {
    build(kind, requested, rows, |name, row| typical_value(kind, name, row, seed))
}

/// Makes inputs with extreme values, each with a description of what is extreme about it.
pub(super) fn extreme(kind: PolicyKind, requested: &Needs, rows: usize) -> Vec<(String, Input)> {
    // Builds a typical input, apart from the columns and facts for which `extreme` gives a value.
    let build_with = |extreme: &dyn Fn(&str) -> Option<f64>| {
        build(kind, requested, rows, |name, row| match extreme(name) {
            Some(value) if !is_tree_shape(name) => value,
            _ => typical_value(kind, name, row, 0),
        })
    };
    let mut inputs = Vec::new();
    for name in requested.columns.iter().chain(&requested.facts) {
        if is_tree_shape(name) {
            continue;
        }
        for &value in domain(kind, name).extremes {
            let input = build_with(&|other| (other == name).then_some(value));
            inputs.push((format!("`{name}` is {}", input.show(name, value)), input));
        }
    }
    let all_least = build_with(&|name| domain(kind, name).extremes.first().copied());
    inputs.push(("everything is at its least, or unknown".into(), all_least));
    let all_most = build_with(&|name| domain(kind, name).extremes.last().copied());
    inputs.push(("everything is at its most".into(), all_most));

    let mut without_history = typical(kind, requested, rows, 0);
    for (name, values) in &mut without_history.facts {
        if is_list(name) {
            values.clear();
        }
    }
    inputs.push(("no job has started yet".into(), without_history));
    inputs
}

/// The values that a column or a fact can have.
struct Domain {
    /// The range of the typical values, which are whole numbers.
    typical: RangeInclusive<f64>,
    /// The extreme values, from the least (or NaN, for unknown) to the greatest.
    extremes: &'static [f64],
}

/// Looks up the domain of a column or a fact by the first and the last part of its dotted name.
fn domain(kind: PolicyKind, name: &str) -> Domain {
    let name = name.strip_prefix("job.").unwrap_or(name);
    let first_part = name.split('.').next().unwrap_or_default();
    let last_part = name.rsplit('.').next().unwrap_or_default();
    let (typical, extremes): (_, &[f64]) = match (first_part, last_part) {
        ("label-text" | "account" | "qos" | "project", _) => (0.0..=5.0, &[0.0, 6.0, 7.0]),
        ("label", _) => (0.0..=100.0, &[NAN, -1e300, 0.0, NOW, 1e300]),
        ("tag", _) => (0.0..=1.0, &[0.0, 1.0]),
        ("user-run-time", _) => (1.0..=7200.0, &[NAN, 0.0, YEAR]),
        ("order", _) => (-9.0..=9.0, &[-1e9, 0.0, 1e9]),
        ("load", "ut") => (0.0..=1.0, &[0.0, 1.0]),
        (_, "user" | "queue" | "name" | "first-host") => (1.0..=5.0, &[6.0, 7.0]),
        (_, "now") => (NOW..=NOW, &[NOW - YEAR, NOW + 50.0 * YEAR]),
        (_, "submit-time" | "eligible-since") => {
            (NOW - 86_400.0..=NOW, &[NOW - 10.0 * YEAR, NOW, NOW + 60.0])
        }
        (_, "id") => (1.0..=1e6, &[1.0, 1e15]),
        (_, "index") => (-1.0..=3.0, &[-1.0, 0.0, MAX_U32]),
        (_, "run-limit" | "recent-run-limits") => {
            (60.0..=86_400.0, &[0.001, 10.0 * YEAR, f64::INFINITY])
        }
        (_, "run-time" | "recent-waits" | "longest-wait" | "usage") => {
            (0.0..=86_400.0, &[0.0, 1e-300, 1e15])
        }
        (_, "action") => (0.0..=2.0, &[0.0, 2.0]),
        (_, "fairshare") => (0.0..=1.0, &[0.0, 1e-300, 1e9]),
        (_, "nice" | "site-factor" | "tier") => {
            (0.0..=10.0, &[i32::MIN as f64, 0.0, i32::MAX as f64])
        }
        ("cluster" | "queue", "slots" | "hosts") => (64.0..=4096.0, &[0.0, 1.0, 1e7]),
        ("cluster" | "queue", "memory") => (1e6..=1e7, &[0.0, 1e12]),
        ("max", _) => (16.0..=100.0, &[0.0, MAX_U32]),
        // A job has at least 1 slot, but a host, which is the row of a host-order policy, may have 0.
        ("slots" | "hosts", _) if kind != PolicyKind::HostOrder || name == "hosts" => {
            (1.0..=16.0, &[1.0, 1e6])
        }
        (_, "memory" | "free-memory") => (0.0..=262_144.0, &[0.0, 1e12]),
        _ => (0.0..=16.0, &[0.0, 1e6]),
    };
    Domain { typical, extremes }
}

/// Gives a value that looks random, but depends only on the name, the row and the seed.
fn typical_value(kind: PolicyKind, name: &str, row: usize, seed: u64) -> f64 {
    match name {
        "parent" => TreeNode::at(row).parent.map_or(-1.0, |parent| parent as f64),
        "is-user" => TreeNode::at(row).is_user.into(),
        "inherits" => TreeNode::at(row).inherits.into(),
        "id" => (row + 1) as f64,
        "now" => NOW + 60.0 * seed as f64,
        _ => {
            let (least, most) = domain(kind, name).typical.into_inner();
            let mut hasher = DefaultHasher::new();
            (name, row, seed).hash(&mut hasher);
            least + (hasher.finish() % (most - least + 1.0) as u64) as f64
        }
    }
}

/// A row of the sample share tree. Row 0 is the root, and each account is followed by its users.
struct TreeNode {
    parent: Option<usize>,
    is_user: bool,
    /// Whether the node takes its parent's shares, as the third user of each account does.
    inherits: bool,
}

impl TreeNode {
    fn at(row: usize) -> Self {
        if row == 0 {
            return Self { parent: None, is_user: false, inherits: false };
        }
        match (row - 1) % (USERS_PER_ACCOUNT + 1) {
            0 => Self { parent: Some(0), is_user: false, inherits: false },
            user => Self { parent: Some(row - user), is_user: true, inherits: user == 3 },
        }
    }
}

fn is_list(fact: &str) -> bool {
    fact.starts_with("queue.recent-")
}

/// Whether a column describes the shape of the share tree, which must stay valid in every sample.
fn is_tree_shape(column: &str) -> bool {
    ["parent", "is-user", "inherits"].contains(&column)
}

/// Builds an input with the requested columns and facts. `value` is given a name and a row.
fn build(
    kind: PolicyKind,
    requested: &Needs,
    rows: usize,
    value: impl Fn(&str, usize) -> f64,
) -> Input {
    let values = |name: &str, length: usize| (0..length).map(|row| value(name, row)).collect();
    let mut columns = BTreeMap::new();
    for name in &requested.columns {
        columns.insert(name.clone(), values(name, rows));
    }
    let mut facts = BTreeMap::new();
    for name in &requested.facts {
        facts.insert(name.clone(), values(name, if is_list(name) { LIST_LENGTH } else { 1 }));
    }
    let symbols = Arc::new(TEXTS.map(Into::into).to_vec());
    let mut input = Input { rows, columns, facts, symbols };
    if kind == PolicyKind::FairShare {
        make_tree_consistent(&mut input);
    }
    input
}

/// Makes a share tree keep to the contract: a node's usage includes all usage beneath it, and a
/// node that inherits has no shares of its own.
fn make_tree_consistent(input: &mut Input) {
    for row in (0..input.rows).rev() {
        let node = TreeNode::at(row);
        let Some(parent) = node.parent else { continue };
        for (name, values) in &mut input.columns {
            match name.as_str() {
                "usage" | "running-slots" => values[parent] += values[row],
                "shares" if node.inherits => values[row] = 0.0,
                _ => {}
            }
        }
    }
}
