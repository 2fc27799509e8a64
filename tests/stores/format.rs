//! Pins what store format 2 holds for each kind of record, in both directions.
//!
//! `format-2.sql` has the rows that stand for the [`examples`]. Clusters hold such rows, so a line of
//! that file never changes. A new field or variant gets a new example, after the others, and the
//! first test then prints the lines to add.

use capstan_model::{
    EndCause, Hardware, Job, JobId, JobRef, Phase, Record, Timestamp, Usage,
    accounting::{Account, Accounting, Association, Qos},
};
use capstan_store::{Environment, Lock, Outline, Store, StoredConfig, file_in};
use rusqlite::{Connection, types::ValueRef};
use tempfile::TempDir;

use super::examples;

const ROWS: &str = include_str!("format-2.sql");
const TABLES: [&str; 12] = [
    "jobs",
    "shared",
    "attempts",
    "ends",
    "owners",
    "usage",
    "hardware",
    "switches",
    "accounting",
    "environments",
    "payloads",
    "configurations",
];

/// An empty SQLite store, and a second connection to its file.
fn new_store() -> (Store, Connection, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(&Lock::take(dir.path()).unwrap(), Timestamp(0)).unwrap();
    (store, Connection::open(file_in(dir.path())).unwrap(), dir)
}

fn sql_literal(value: ValueRef<'_>) -> String {
    match value {
        ValueRef::Null => "NULL".into(),
        ValueRef::Integer(number) => number.to_string(),
        ValueRef::Real(number) => number.to_string(),
        ValueRef::Text(text) => format!("'{}'", str::from_utf8(text).unwrap().replace('\'', "''")),
        ValueRef::Blob(bytes) => {
            let digits: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
            format!("x'{}'", digits.concat())
        }
    }
}

/// An `INSERT` statement for each row that the store writes for the examples.
fn written_rows() -> Vec<String> {
    let (mut store, file, _dir) = new_store();
    let mut records = vec![Record::Accounting(Box::new(examples::accounting()))];
    records.extend(examples::jobs().into_iter().map(Record::Job));
    records.extend(examples::ranges().into_iter().map(Record::Job));
    records.push(Record::Attempt(examples::attempt()));
    records.extend(examples::usage().into_iter().map(Record::Usage));
    for (host, hardware) in examples::hardware() {
        records.push(Record::Hardware(host, hardware));
    }
    for ((switch, name), comment) in examples::switches() {
        records.push(Record::Switch(switch, name, Some(comment)));
    }
    for record in &records {
        store.put(record).unwrap();
    }
    for (payload, id) in examples::payloads().into_iter().zip(1..) {
        let environment = Environment::new(&payload.environment).unwrap();
        store.put_payload(JobId(id), 7, &Outline(payload), &environment).unwrap();
    }
    store.put_config(&StoredConfig::default(), &examples::provenance()).unwrap();
    store.commit().unwrap();

    let mut statements = Vec::new();
    for table in TABLES {
        let mut query = file.prepare(&format!("SELECT * FROM {table} ORDER BY 1, 2")).unwrap();
        let columns = query.column_count();
        let mut rows = query.query([]).unwrap();
        while let Some(row) = rows.next().unwrap() {
            let values: Vec<_> =
                (0..columns).map(|column| sql_literal(row.get_ref(column).unwrap())).collect();
            statements.push(format!("INSERT INTO {table} VALUES ({});", values.join(", ")));
        }
    }
    statements
}

#[test]
fn each_record_is_written_as_it_always_was() {
    let mut written = written_rows();
    for pinned in ROWS.lines() {
        assert!(written.iter().any(|row| row == pinned), "this is no longer written:\n{pinned}");
    }
    written.retain(|row| !ROWS.lines().any(|pinned| row == pinned));
    assert!(written.is_empty(), "format-2.sql lacks these lines:\n{}", written.join("\n"));
}

#[test]
fn each_record_is_read_as_it_always_was() {
    let (store, file, _dir) = new_store();
    file.execute_batch(&format!("BEGIN; {ROWS} COMMIT")).unwrap();
    assert_has_examples(&store, examples::jobs().len());
    assert!(store.saved().unwrap().jobs.ends_with(&examples::ranges()));
    let requeued = Job { phase: Phase::Pending, ..examples::attempt() };
    assert_eq!(store.earlier_attempts(&requeued).unwrap(), [examples::attempt()]);
}

/// Asserts that a store has the first `jobs` of the example jobs, and the examples of other kinds.
pub(super) fn assert_has_examples(store: &Store, jobs: usize) {
    for job in examples::jobs().into_iter().take(jobs) {
        assert_eq!(store.job_at_or_before(job.reference.id).unwrap(), Some(job));
    }
    for (payload, id) in examples::payloads().into_iter().zip(1..) {
        assert_eq!(store.payload(JobId(id)).unwrap(), payload);
    }
    let saved = store.saved().unwrap();
    assert_eq!(saved.usage, examples::usage());
    assert_eq!(saved.hardware, examples::hardware());
    assert_eq!(saved.switches, examples::switches().into());
    assert_eq!(saved.accounting, Some(examples::accounting()));
    assert_eq!(store.config_history(1).unwrap()[0].1, examples::provenance());
}

#[test]
fn a_missing_field_has_its_default_and_an_unknown_field_is_ignored() {
    let (store, file, _dir) = new_store();
    let rows = r#"
        INSERT INTO jobs VALUES (1, -1, NULL, '{"slots":1,"unknown":1}',
            '{"reference":{"id":1},"spec":{"tasks":{}},"attempts":0,"eligible_since":0,
              "phase":{"Running":{"seats":[{}],"limits":{},"suspension":{},"used":{}}}}', NULL);
        INSERT INTO usage VALUES ('', '', '', '', '{}');
        INSERT INTO hardware VALUES ('c1', '{}');
        INSERT INTO accounting VALUES (1,
            '{"qos":{"q":{}},"accounts":{"a":{"users":{"u":{}}}},"users":{}}');"#;
    file.execute_batch(rows).unwrap();
    let saved = store.saved().unwrap();

    let phase = Phase::Running(Box::new(examples::bare_run()));
    assert_eq!(saved.jobs, [Job { reference: JobRef::plain(1), phase, ..examples::bare_job() }]);
    assert_eq!(saved.usage, [Usage::default()]);
    assert_eq!(saved.hardware, [("c1".into(), Hardware::default())]);
    let one_share = Association { shares: Some(1), ..Association::default() };
    let users = [("u".into(), one_share.clone())].into();
    let accounting = Accounting {
        qos: [("q".into(), Qos::default())].into(),
        accounts: [("a".into(), Account { own: one_share, users, ..Account::default() })].into(),
        users: [].into(),
    };
    assert_eq!(saved.accounting, Some(accounting));
}

#[test]
fn a_value_that_the_model_cannot_hold_makes_its_record_damaged() {
    for (good, bad, why) in [
        (r#""step":2"#, r#""step":0"#, "its array indices are out of order"),
        ("done(101)", "done(name)", "`name` is not a job's id"),
        (r#""Slurm""#, r#""Pbs""#, "unknown variant `Pbs`"),
        ("rusage[", "usage[", "is not a requirement"),
    ] {
        let (store, file, _dir) = new_store();
        let damage = format!("UPDATE shared SET record = replace(record, '{good}', '{bad}')");
        file.execute_batch(&format!("BEGIN; {ROWS} {damage}; COMMIT")).unwrap();
        let job = store.job_at_or_before(JobId(2)).unwrap().unwrap();
        let cause = job.end().map(|end| &end.cause);
        assert!(matches!(cause, Some(EndCause::Damaged(text)) if text.contains(why)), "{cause:?}");
    }
}
