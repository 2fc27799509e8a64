//! Writes and searches the index of the history, which is the tables `ends` and `owners`.
//!
//! A job belongs to a period if it ended after the period's start and was submitted before its end.
//! An index of end times bounds only the first of these. So ends are grouped by how long their jobs
//! lived, and within a group the second condition bounds the end time too.
//!
//! A row stays when its job is requeued. A search therefore finds at least what it would have found
//! at any earlier commit, and may be spread over many commits.

use std::collections::{BTreeMap, BTreeSet};

use capstan_model::{End, Indices, Job, JobId, JobSelector, Owner, Timestamp};

use crate::{
    Result,
    database::{Database, Row, Value},
    jobs::element,
    values,
};

const HOUR_MS: u64 = 3_600_000;
/// For each value of the column `span`, the longest time from submission to end. This is part of
/// the format.
pub(crate) const SPANS_MS: [u64; 5] =
    [HOUR_MS, 16 * HOUR_MS, 256 * HOUR_MS, 4096 * HOUR_MS, u64::MAX];

const ROWS_PER_QUERY: usize = 5000;
const QUERIES_PER_STEP: usize = 50;

pub(crate) fn put(db: &dyn Database, job: &Job, end: &End) -> Result<()> {
    let submitted = job.spec.submitted;
    let span = SPANS_MS.partition_point(|longest| *longest < end.at.0.saturating_sub(submitted.0));
    let first = element(job.reference);
    let account = Some(&*job.request.account).filter(|account| !account.is_empty());
    db.write(
        "INSERT INTO ends VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT DO NOTHING",
        values![
            span as u64,
            end.at.0,
            job.reference.id.0,
            first,
            i64::from(end.is_completed()),
            job.rest.last().map_or(first, i64::from),
            submitted.0,
            i64::from(job.request.owner.uid),
            account,
        ],
    )
}

pub(crate) fn put_owner(db: &dyn Database, Owner { name, uid, gid }: &Owner) -> Result<()> {
    let sql = "INSERT INTO owners VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
    db.write(sql, values![&**name, i64::from(*uid), i64::from(*gid)])
}

pub(crate) fn owners(db: &dyn Database) -> Result<Vec<Owner>> {
    db.read_all("SELECT name, uid, gid FROM owners", &[], |row| {
        Ok(Owner {
            name: row.text(0)?.into(),
            uid: row.count(1)? as u32,
            gid: row.count(2)? as u32,
        })
    })
}

/// Which ends of jobs and attempts a search is for. An end must meet every condition.
#[derive(Debug, Clone, Default)]
pub struct EndFilter {
    /// The earliest time of the end.
    pub since: Timestamp,
    /// The latest time of the job's submission.
    pub submitted_until: Option<Timestamp>,
    /// The job's owner is one of these.
    pub uids: Option<BTreeSet<u32>>,
    /// The job's account is one of these. The empty name stands for no account.
    pub accounts: Option<BTreeSet<String>>,
    /// Whether to leave out the commands that exited with 0 by themselves.
    pub skips_completed: bool,
}

/// One range of one index.
struct Scan {
    /// The clauses that choose the index. Their parameter, if they have one, is `key`.
    condition: &'static str,
    key: Option<Value<'static>>,
    span: usize,
    /// The columns `ended_ms`, `id` and `element` of the last row that was read.
    after: [i64; 3],
}

const BY_USER: &str = "INDEXED BY ends_by_user WHERE uid = ?6 AND";
const BY_ACCOUNT: &str = "INDEXED BY ends_by_account WHERE account = ?6 AND";
const BY_STATE: &str = "INDEXED BY ends_by_state WHERE completed = 0 AND";
const BY_TIME: &str = "WHERE";

fn scan_query(condition: &str) -> String {
    format!(
        "SELECT ended_ms, id, element, last_element, submitted_ms, completed, account FROM ends \
         {condition} span = ?1 AND (ended_ms, id, element) > (?2, ?3, ?4) AND ended_ms <= ?5 \
         ORDER BY ended_ms, id, element LIMIT {ROWS_PER_QUERY}"
    )
}

/// A search of the history, which is made in short steps.
pub struct Search {
    filter: EndFilter,
    /// The ranges that have yet to be read.
    scans: Vec<Scan>,
    found: Found,
}

impl Search {
    /// Begins a search, with the index that is likely to rule out the most.
    pub fn new(filter: EndFilter) -> Self {
        let keys: Vec<(_, Option<Value<'static>>)> = match (&filter.uids, &filter.accounts) {
            (Some(uids), _) => {
                uids.iter().map(|uid| (BY_USER, Some(i64::from(*uid).into()))).collect()
            }
            (None, Some(accounts)) if !accounts.contains("") => {
                let key = |account: &String| Value::from(&**account).into_owned();
                accounts.iter().map(|account| (BY_ACCOUNT, Some(key(account)))).collect()
            }
            _ if filter.skips_completed => vec![(BY_STATE, None)],
            _ => vec![(BY_TIME, None)],
        };
        let after = [filter.since.0.try_into().unwrap_or(i64::MAX), -1, -1];
        let mut scans = Vec::new();
        for (condition, key) in keys {
            for span in 0..SPANS_MS.len() {
                scans.push(Scan { condition, key: key.clone(), span, after });
            }
        }
        Self { filter, scans, found: Found::default() }
    }

    /// Reads some more of the index, and returns whether more remains. A failed step can be repeated.
    pub(crate) fn step(&mut self, db: &dyn Database) -> Result<bool> {
        for _ in 0..QUERIES_PER_STEP {
            let Some(scan) = self.scans.last_mut() else { break };
            let until = self.filter.submitted_until.map_or(u64::MAX, |until| until.0);
            let latest_end = until.saturating_add(SPANS_MS[scan.span]);
            let [ended_ms, id, element] = scan.after;
            let mut values = values![scan.span as u64, ended_ms, id, element, latest_end].to_vec();
            values.extend(scan.key.clone());
            let mut rows = 0;
            db.read(&scan_query(scan.condition), &values, &mut |row| {
                if self.filter.admits(row)? {
                    self.found.insert(row.count(1)?, row.integer(2)?, row.integer(3)?);
                }
                scan.after = [row.integer(0)?, row.integer(1)?, row.integer(2)?];
                rows += 1;
                Ok(())
            })?;
            if rows == ROWS_PER_QUERY {
                break;
            }
            self.scans.pop();
        }
        Ok(!self.scans.is_empty())
    }

    /// Takes what the search has found.
    pub fn take_found(&mut self) -> Found {
        std::mem::take(&mut self.found)
    }
}

impl EndFilter {
    /// Checks a row of [`scan_query`] against the conditions that its index may not have applied.
    fn admits(&self, row: Row<'_>) -> Result<bool> {
        let submitted = Timestamp(row.count(4)?);
        let is_completed = row.count(5)? == 1;
        let account = row.text(6).unwrap_or_default();
        Ok(self.submitted_until.is_none_or(|until| submitted <= until)
            && !(self.skips_completed && is_completed)
            && self.accounts.as_ref().is_none_or(|accounts| accounts.contains(account)))
    }
}

/// The submissions that a search has found, as selectors in the order of their ids. An array's selector
/// runs from the first element that was found to the last.
#[derive(Default)]
pub struct Found {
    /// A bit for each id, in words of 64, so that millions of jobs take a few megabytes.
    ids: BTreeMap<u64, u64>,
    elements: BTreeMap<u64, (u32, u32)>,
}

impl Found {
    fn insert(&mut self, id: u64, first: i64, last: i64) {
        *self.ids.entry(id / 64).or_default() |= 1 << (id % 64);
        if let (Ok(first), Ok(last)) = (u32::try_from(first), u32::try_from(last)) {
            let range = self.elements.entry(id).or_insert((first, last));
            *range = (range.0.min(first), range.1.max(last));
        }
    }
}

impl Iterator for Found {
    type Item = JobSelector;

    fn next(&mut self) -> Option<JobSelector> {
        let mut word = self.ids.first_entry()?;
        let bit = word.get().trailing_zeros();
        let id = word.key() * 64 + u64::from(bit);
        *word.get_mut() &= !(1 << bit);
        if *word.get() == 0 {
            word.remove();
        }
        let indices = self.elements.remove(&id).map(|(first, last)| Indices::range(first, last));
        Some(JobSelector { id: JobId(id), indices })
    }
}

#[test]
fn each_kind_of_search_reads_a_range_of_its_own_index() {
    for (condition, index) in [
        (BY_USER, "INDEX ends_by_user (uid=? AND"),
        (BY_ACCOUNT, "INDEX ends_by_account (account=? AND"),
        (BY_STATE, "INDEX ends_by_state (completed=? AND"),
        (BY_TIME, "PRIMARY KEY ("),
    ] {
        let plan = crate::database::Sqlite::plan(&scan_query(condition));
        assert!(plan.contains(index) && plan.ends_with("AND ended_ms<?)"), "{plan}");
    }
}
