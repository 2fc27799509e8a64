//! Calls a shadow, and compares the order that it gives to rows with the live policy's order.

use std::{cmp::Ordering, mem};

use capstan_engine::policy::{Needs, Policy, Table};
use capstan_model::{Name, PolicyKind, Timestamp};

use crate::{Answer, contract::Export, policy::WasmPolicy};

/// How many of the best jobs are remembered from call to call. New jobs are scored a few at a time,
/// so without this memory a new job would hardly be compared with any other.
const REMEMBERED_JOBS: usize = 256;
/// How many rows of each order a disagreement names.
const ROWS_NAMED: usize = 3;

/// The two columns and the fact that a comparison needs for itself, to identify the rows and the
/// call. Asking for `now` also makes the engine renew scores regularly, so comparisons keep coming.
pub(super) fn comparison_needs<K: Export>() -> Needs<K> {
    let (columns, fact) = match K::KIND {
        PolicyKind::Priority => (["id", "index"], "now"),
        PolicyKind::FairShare => (["name", "is-user"], "now"),
        PolicyKind::Preemption => (["id", "index"], "job.id"),
        // `cpus` is not read, and is there so that every kind has two columns.
        PolicyKind::HostOrder => (["name", "cpus"], "now"),
    };
    Needs::parse(&columns.map(String::from), &[fact.into()]).unwrap_or_default()
}

/// A job, user or host, with the sort keys that each policy gave it. A row that a policy spared or
/// vetoed has no keys from that policy.
struct Row {
    name: String,
    /// Orders rows whose keys are equal: a job's id and array index, or else the row's position.
    tie_break: (u64, i64),
    live_keys: Option<Vec<f64>>,
    shadow_keys: Option<Vec<f64>>,
}

/// Holds a shadow policy, and compares its answers with the answers of a live instance.
pub(super) struct Comparer<K: Export> {
    shadow: WasmPolicy<K>,
    /// For a priority policy, the jobs from earlier calls that the live policy scored best.
    best_jobs: Vec<Row>,
    /// The value of `now` for which `best_jobs` were scored.
    best_jobs_scored_at: f64,
}

impl<K: Export> Comparer<K> {
    pub(super) fn new(shadow: WasmPolicy<K>) -> Self {
        Self { shadow, best_jobs: Vec::new(), best_jobs_scored_at: 0.0 }
    }

    /// Asks the shadow about a table, and records with its monitor whether it agrees with `live`.
    /// The table has the shadow's columns and facts, followed by [`comparison_needs`].
    pub(super) fn compare(&mut self, table: &Table, live: &Answer, now: Timestamp) {
        let Some(shadow_keys) = self.ask_shadow(table, now) else { return };
        let [.., first_column, second_column] = &table.columns[..] else { return };
        let [.., fact] = &table.facts[..] else { return };
        let symbols = table.symbols.texts();
        let mut rows = Vec::new();
        for (row, shadow_keys) in shadow_keys.into_iter().enumerate() {
            let identity = identify(K::KIND, row, first_column[row], second_column[row], &symbols);
            if let Some((name, tie_break)) = identity {
                rows.push(Row { name, tie_break, live_keys: live.sort_keys(row), shadow_keys });
            }
        }
        let disagreement = match K::KIND {
            PolicyKind::Priority => self.compare_with_best_jobs(rows, fact[0]),
            PolicyKind::Preemption => first_difference(&rows)
                .map(|difference| format!("to make room for job {}, {difference}", fact[0])),
            PolicyKind::FairShare | PolicyKind::HostOrder => first_difference(&rows),
        };
        self.shadow.monitor.record_comparison(disagreement, now);
    }

    /// Returns the shadow's sort keys for each row, or `None` if the shadow gives no answer. The
    /// shadow may be slower than the live policy, so it gets batches of its own size if it can.
    fn ask_shadow(&mut self, table: &Table, now: Timestamp) -> Option<Vec<Option<Vec<f64>>>> {
        let mut keys = Vec::new();
        while keys.len() < table.rows {
            let batch_size =
                if K::KIND.is_divisible() { self.shadow.rows_per_call() } else { table.rows };
            let batch = table.part(keys.len()..table.rows.min(keys.len() + batch_size), 0, 0);
            let answer = K::to_any_answer(&self.shadow.decide(&batch, now)?);
            keys.extend((0..batch.rows).map(|row| answer.sort_keys(row)));
        }
        Some(keys)
    }

    /// Compares newly scored jobs together with the remembered jobs, and remembers the best of both.
    fn compare_with_best_jobs(&mut self, mut jobs: Vec<Row>, scored_at: f64) -> Option<String> {
        let mut earlier = mem::take(&mut self.best_jobs);
        // Scores of different moments cannot be compared.
        if scored_at == self.best_jobs_scored_at {
            earlier.retain(|old| jobs.iter().all(|new| new.tie_break != old.tie_break));
            jobs.append(&mut earlier);
        }
        let difference = first_difference(&jobs);
        jobs.sort_by(|a, b| compare_keys(&a.live_keys, &b.live_keys));
        jobs.truncate(REMEMBERED_JOBS);
        self.best_jobs = jobs;
        self.best_jobs_scored_at = scored_at;
        difference
    }
}

/// Gives a row's name and tie-break, from its values in the two columns of [`comparison_needs`].
/// Returns `None` for an account in a share tree, because only the order of users is compared.
fn identify(
    kind: PolicyKind,
    row: usize,
    first: f64,
    second: f64,
    symbols: &[Name],
) -> Option<(String, (u64, i64))> {
    match kind {
        PolicyKind::Priority | PolicyKind::Preemption => {
            let id = first as u64;
            let index = second as i64;
            let name = if index == -1 { format!("job {id}") } else { format!("job {id}[{index}]") };
            Some((name, (id, index)))
        }
        PolicyKind::FairShare if second == 0.0 => None,
        PolicyKind::FairShare | PolicyKind::HostOrder => {
            let name = symbols.get(first as usize - 1)?;
            Some((name.to_string(), (row as u64, 0)))
        }
    }
}

fn compare_keys(a: &Option<Vec<f64>>, b: &Option<Vec<f64>>) -> Ordering {
    a.partial_cmp(b).unwrap_or(Ordering::Equal)
}

/// Lists the names of the rows that a policy chose, in the order of that policy's `keys`.
fn names_in_order(rows: &[Row], keys: fn(&Row) -> &Option<Vec<f64>>) -> Vec<&str> {
    let mut chosen: Vec<_> = rows.iter().filter(|row| keys(row).is_some()).collect();
    chosen.sort_by(|a, b| compare_keys(keys(a), keys(b)).then(a.tie_break.cmp(&b.tie_break)));
    chosen.into_iter().map(|row| row.name.as_str()).collect()
}

/// Describes the first place at which the two policies' orders differ, if they differ.
fn first_difference(rows: &[Row]) -> Option<String> {
    let live = names_in_order(rows, |row| &row.live_keys);
    let shadow = names_in_order(rows, |row| &row.shadow_keys);
    let place = (0..rows.len()).find(|place| live.get(*place) != shadow.get(*place))?;
    let next_names = |order: &[&str]| match &order[place..] {
        [] => "no more".into(),
        rest => rest[..rest.len().min(ROWS_NAMED)].join(", "),
    };
    Some(format!(
        "from place {} of {}, the live policy has {}; the shadow has {}",
        place + 1,
        rows.len(),
        next_names(&live),
        next_names(&shadow)
    ))
}

#[test]
fn a_difference_names_the_place_where_the_orders_part() {
    let difference = |shadow_keys: [Option<f64>; 3]| {
        let row = |(index, key): (usize, Option<f64>)| Row {
            name: format!("h{index}"),
            tie_break: (index as u64, 0),
            live_keys: Some(vec![index as f64]),
            shadow_keys: key.map(|key| vec![key]),
        };
        first_difference(&shadow_keys.into_iter().enumerate().map(row).collect::<Vec<_>>())
    };
    assert_eq!(difference([Some(7.0); 3]), None);
    assert_eq!(
        difference([Some(0.0), Some(9.0), Some(1.0)]).unwrap(),
        "from place 2 of 3, the live policy has h1, h2; the shadow has h2, h1"
    );
    assert_eq!(
        difference([Some(0.0), Some(1.0), None]).unwrap(),
        "from place 3 of 3, the live policy has h2; the shadow has no more"
    );
}
