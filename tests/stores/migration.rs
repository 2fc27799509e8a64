//! Checks that a store of format 1 opens whole: in SQLite, in PostgreSQL, and as a backup.
//!
//! `format-1.sql` has the rows that release 0.1.0 writes for the examples of its time. It never changes.

use capstan_model::{Job, JobId};
use capstan_store::{EndFilter, Lock, Snapshot, Standby, Store, file_in};
use rusqlite::Connection;

use super::{NOW, Place, examples, format::assert_has_examples, history::found};

const SCHEMA: &str = include_str!("../../core/store/src/migrations/1.sql");
const ROWS: &str = include_str!("format-1.sql");

/// An array of format 1, which has ended but for element 4. Elements 1, 3 and 5 share a record.
const ARRAY: &str = r#"
INSERT INTO jobs VALUES (900, 1, 70, '{"owner":{"name":"ann","uid":7,"gid":8},"slots":1}',
    '{"reference":{"id":900,"index":1},"rest":[{"first":3,"last":5,"step":2}],"spec":{"array":[{"first":1,"last":5,"step":1}]},
      "attempts":0,"eligible_since":0,"phase":{"Ended":{"at":70,"cause":{"Stopped":"Shutdown"},"used":{}}}}');
INSERT INTO jobs VALUES (900, 2, 71, '{"owner":{"name":"ann","uid":7,"gid":8},"slots":1}', '{garbled');
INSERT INTO jobs VALUES (900, 4, NULL, '{"owner":{"name":"ann","uid":7,"gid":8},"slots":1}',
    '{"reference":{"id":900,"index":4},"spec":{"array":[{"first":1,"last":5,"step":1}]},
      "attempts":0,"eligible_since":0,"phase":"Held"}');
"#;

impl Place {
    /// Runs statements that are in SQLite's dialect.
    fn run(&self, sql: &str) {
        match self {
            Self::File(_, dir) => {
                Connection::open(file_in(dir.path())).unwrap().execute_batch(sql).unwrap();
            }
            Self::Database(_, postgres) => {
                let sql = sql.replace("INTEGER", "BIGINT").replace("BLOB", "BYTEA");
                let sql = sql.replace(", WITHOUT ROWID", "").replace(" STRICT", "");
                let file = postgres.dir.path().join("script.sql");
                std::fs::write(file, sql.replace(", x'", ", '\\x")).unwrap();
                postgres.sql("db1", "\\i script.sql");
            }
        }
    }

    fn fill_with_format_1(&self) {
        let format = match self {
            Self::File(..) => "PRAGMA user_version = 1;",
            Self::Database(..) => {
                "CREATE TABLE format (version BIGINT NOT NULL); INSERT INTO format VALUES (1);"
            }
        };
        self.run(&format!("BEGIN;\n{SCHEMA}{ROWS}{ARRAY}{format} COMMIT;"));
    }

    /// Backs the store up. Returns the backup's format, and the text of its jobs.
    fn backed_up(&self) -> (u32, String) {
        let dir = tempfile::tempdir().unwrap();
        self.snapshot().back_up(&dir.path().join("copy")).unwrap();
        let copy = Connection::open(dir.path().join("copy")).unwrap();
        let sql =
            "SELECT user_version, group_concat(request || record) FROM pragma_user_version, jobs";
        copy.query_row(sql, [], |row| Ok((row.get(0)?, row.get(1)?))).unwrap()
    }
}

fn assert_is_whole(store: &Store) {
    let jobs = ROWS.lines().filter(|line| line.starts_with("INSERT INTO jobs")).count();
    assert_has_examples(store, jobs);
    let is_ended = |job: &&Job| job.end().is_some();
    let examples = examples::jobs();
    let ended = examples[..jobs].iter().filter(is_ended).map(|job| job.reference.to_string());
    let all: Vec<_> = ended.chain(["900[1-5]".into()]).collect();
    assert_eq!(found(store, EndFilter::default()), all.join(" "));
    assert_eq!(
        found(store, EndFilter { uids: Some([7].into()), ..EndFilter::default() }),
        "900[1-5]"
    );

    let element = |index| format!("900[{index}]").parse().unwrap();
    let history = store.history([2, 4, 5].map(element)).unwrap();
    assert_eq!(history.values().map(|counts| counts.exited).collect::<Vec<_>>(), [1, 0, 1]);
    let live = store.saved().unwrap().jobs.pop().unwrap();
    assert_eq!((live.reference, live.spec.array.to_string()), (element(4), "1-5".into()));
    assert!(store.ended_of(JobId(900)).unwrap()[1].is_damaged());
}

pub(super) fn a_store_of_format_1_is_migrated_when_it_is_opened(place: &Place) {
    place.fill_with_format_1();
    assert_is_whole(&place.open());
    assert_is_whole(&place.open());
    let (format, text) = place.backed_up();
    assert!(format == 2 && text.contains("{garbled") && !text.contains(r#""array""#), "{text}");
}

pub(super) fn a_backup_of_format_1_keeps_its_format_and_is_restored(place: &Place) {
    place.fill_with_format_1();
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("copy");
    place.snapshot().back_up(&path).unwrap();
    let before = std::fs::read(&path).unwrap();
    let mut restored = Store::open(&Lock::take(&dir.path().join("state")).unwrap(), NOW).unwrap();
    restored.copy_from(&Snapshot::of_file(&path).unwrap().open().unwrap()).unwrap();
    assert_is_whole(&restored);
    assert!(std::fs::read(&path).unwrap() == before, "the backup was changed");
    assert_eq!(place.backed_up().0, 1);
}

pub(super) fn an_interrupted_migration_changes_nothing(place: &Place) {
    place.fill_with_format_1();
    let before = place.backed_up();
    // The conversion of the last row fails, after all others have been converted.
    match place {
        Place::File(lock, _) => {
            place.run(
                "CREATE TRIGGER fault BEFORE UPDATE ON jobs WHEN new.id = 900 AND new.element = 4 \
                 BEGIN SELECT raise(FAIL, 'fault'); END",
            );
            assert!(Store::open(lock, NOW).is_err_and(|error| error.to_string().contains("fault")));
            place.run("DROP TRIGGER fault");
        }
        Place::Database(url, _) => {
            place.run(
                "ALTER TABLE jobs ADD CONSTRAINT fault CHECK (element <> 4 OR request LIKE '{%')",
            );
            assert!(Standby::connect(url).is_err_and(|error| error.to_string().contains("fault")));
            place.run("ALTER TABLE jobs DROP CONSTRAINT fault");
        }
    }
    assert_eq!(place.backed_up(), before);
    assert_is_whole(&place.open());
}

#[test]
fn a_controller_of_format_1_can_neither_commit_nor_take_over_after_a_migration() {
    let Some(place @ Place::Database(url, postgres)) = &Place::database() else { return };
    place.fill_with_format_1();
    place.run("UPDATE lease SET epoch = 5, holder = 'old'");
    Standby::connect(url).unwrap();
    // Release 0.1.0 checks its epoch in each commit, and reads `beats` before it takes the lease.
    assert_eq!(postgres.sql("db1", "SELECT count(*) FROM lease WHERE epoch = 5"), "0\n");
    assert_eq!(postgres.sql("db1", "SELECT to_jsonb(lease) ? 'beats' FROM lease"), "f\n");
}
