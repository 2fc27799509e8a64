//! Compares a shadow's answers with the live policy's.

use std::cmp::Ordering;

use capstan_engine::policy::{Needs, Policy, Table};
use capstan_model::{PolicyKind, Timestamp};

use crate::{Answer, contract::Export, policy::WasmPolicy};

/// Arrivals are scored a few at a time, so each is compared with so many of the best before it.
const CARRIED: usize = 256;
const NAMED: usize = 3;

/// The columns and facts that a comparison reads. `now` also has scores renewed, and so compared, regularly.
pub(super) fn own_needs<K: Export>() -> Needs<K> {
    let (columns, facts): (&[&str], &[&str]) = match K::KIND {
        PolicyKind::Priority => (&["id", "index"], &["now"]),
        PolicyKind::FairShare => (&["name", "is-user"], &["now"]),
        PolicyKind::Preemption => (&["id", "index"], &["job.id"]),
        PolicyKind::HostOrder => (&["name", "cpus"], &["now"]),
    };
    let owned = |names: &[&str]| names.iter().map(ToString::to_string).collect::<Vec<_>>();
    Needs::parse(&owned(columns), &owned(facts)).unwrap_or_default()
}

/// A job, user or host, with the keys that each of the two policies gave it.
pub(super) struct Judged {
    name: String,
    /// What puts equal keys in order.
    tie: (u64, i64),
    keys: [Option<Vec<f64>>; 2],
}

/// The rows that one of the two policies chose, in its order.
fn order(rows: &[Judged], side: usize) -> Vec<&Judged> {
    let mut chosen: Vec<_> = rows.iter().filter(|row| row.keys[side].is_some()).collect();
    chosen.sort_by(|a, b| {
        a.keys[side].partial_cmp(&b.keys[side]).unwrap_or(Ordering::Equal).then(a.tie.cmp(&b.tie))
    });
    chosen
}

/// Where the two orders part, if they do.
fn difference(rows: &[Judged]) -> Option<String> {
    let orders =
        [0, 1].map(|side| order(rows, side).into_iter().map(|row| &*row.name).collect::<Vec<_>>());
    let place = (0..rows.len()).find(|place| orders[0].get(*place) != orders[1].get(*place))?;
    let [live, shadow] = orders.map(|order| match &order[place..] {
        [] => "no more".into(),
        rest => rest[..rest.len().min(NAMED)].join(", "),
    });
    Some(format!(
        "from place {} of {}, the live policy has {live}; the shadow has {shadow}",
        place + 1,
        rows.len()
    ))
}

/// The candidate's side of one instance of a live policy.
pub(super) struct Candidate<K: Export> {
    pub(super) policy: WasmPolicy<K>,
    /// The best jobs so far, and the `now` of their scores.
    pub(super) carried: (f64, Vec<Judged>),
}

impl<K: Export> Candidate<K> {
    /// The candidate's keys for each row; `None` after a fault.
    fn keys(&mut self, table: &Table, now: Timestamp) -> Option<Vec<Option<Vec<f64>>>> {
        let mut keys = Vec::new();
        while keys.len() < table.rows {
            let most =
                if K::KIND.is_divisible() { self.policy.rows_per_call() } else { table.rows };
            let part = table.part(keys.len()..table.rows.min(keys.len() + most), 0, 0);
            let answer = K::erase(&self.policy.decide(&part, now)?);
            keys.extend((0..part.rows).map(|row| answer.keys(row)));
        }
        Some(keys)
    }

    /// `table` has the candidate's columns and facts, and then [`own_needs`].
    pub(super) fn compare(&mut self, table: &Table, live: &Answer, now: Timestamp) {
        let (Some(keys), [.., first, second], [.., fact]) =
            (self.keys(table, now), &table.columns[..], &table.facts[..])
        else {
            return;
        };
        let texts = table.symbols.texts();
        let judged = |(row, own): (usize, Option<Vec<f64>>)| {
            let (name, tie) = match (K::KIND, first[row] as u64, second[row] as i64) {
                (PolicyKind::FairShare, _, 0) => return None,
                (PolicyKind::FairShare | PolicyKind::HostOrder, symbol, _) => {
                    (texts.get(symbol as usize - 1)?.to_string(), (row as u64, 0))
                }
                (_, id, -1) => (format!("job {id}"), (id, -1)),
                (_, id, index) => (format!("job {id}[{index}]"), (id, index)),
            };
            Some(Judged { name, tie, keys: [live.keys(row), own] })
        };
        let mut rows: Vec<_> = keys.into_iter().enumerate().filter_map(judged).collect();
        let (moment, mut earlier) = std::mem::take(&mut self.carried);
        earlier.retain(|old| moment == fact[0] && rows.iter().all(|new| new.tie != old.tie));
        rows.append(&mut earlier);
        let on_behalf = if K::KIND == PolicyKind::Preemption {
            format!("to make room for job {}, ", fact[0])
        } else {
            String::new()
        };
        self.policy.monitor.note_comparison(difference(&rows).map(|found| on_behalf + &found), now);
        if K::KIND == PolicyKind::Priority {
            rows.sort_by(|a, b| a.keys[0].partial_cmp(&b.keys[0]).unwrap_or(Ordering::Equal));
            rows.truncate(CARRIED);
            self.carried = (fact[0], rows);
        }
    }
}

#[test]
fn a_difference_names_the_place_where_the_orders_part() {
    let rows = |shadow: [Option<f64>; 3]| {
        let row = |(nth, key): (usize, Option<f64>)| Judged {
            name: format!("h{nth}"),
            tie: (nth as u64, 0),
            keys: [Some(vec![nth as f64]), key.map(|key| vec![key])],
        };
        difference(&shadow.into_iter().enumerate().map(row).collect::<Vec<_>>())
    };
    assert_eq!(rows([Some(7.0); 3]), None);
    assert_eq!(
        rows([Some(0.0), Some(9.0), Some(1.0)]).unwrap(),
        "from place 2 of 3, the live policy has h1, h2; the shadow has h2, h1"
    );
    assert_eq!(
        rows([Some(0.0), Some(1.0), None]).unwrap(),
        "from place 3 of 3, the live policy has h2; the shadow has no more"
    );
}
