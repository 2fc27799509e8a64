//! Holds the SQLite and PostgreSQL stores to the same behaviour, and pins the stored format.

mod arrays;
mod examples;
mod format;
mod history;
mod migration;

use std::sync::Arc;

use capstan_model::{Command, *};

use capstan_store::*;

use arrays::{a_long_selection_is_read_in_batches, what_an_array_shares_is_stored_once};
use history::{
    a_search_finds_the_jobs_of_a_period_a_user_an_account_or_a_state,
    every_attempt_is_kept_until_its_job_is_purged,
};
use migration::{
    a_backup_of_format_1_keeps_its_format_and_is_restored,
    a_store_of_format_1_is_migrated_when_it_is_opened, an_interrupted_migration_changes_nothing,
};

use crate::harness::{Postgres, has_postgres, wait_for};

fn job(id: u64, after: Option<&str>) -> Job {
    let resolve =
        |target: &Target| if let Target::Job(job) = target { Ok(vec![*job]) } else { Err(()) };
    let after =
        after.map(|text| text.parse::<Dependency<Target>>().unwrap().resolve(resolve).unwrap());
    Job {
        reference: JobRef::plain(id),
        rest: Indices::default(),
        request: Arc::new(Request {
            queue: "q".into(),
            owner: Owner { name: "ann".into(), uid: 7, gid: 8 },
            project: "p".into(),
            slots: 2,
            requirement: "select[ut<0.5] rusage[mem=1G]".parse().unwrap(),
            ..Request::default()
        }),
        spec: Arc::new(JobSpec { dependency: after, ..JobSpec::default() }),
        attempts: 0,
        eligible_since: Timestamp(1),
        place: None,
        phase: Phase::Pending,
    }
}

fn payload(environment: Vec<Vec<u8>>) -> Payload {
    Payload {
        arguments: vec![b"one".into(), Vec::new()],
        command: Command::Argv(vec![b"\xff".to_vec(), Vec::new()]),
        environment,
        cwd: b"/caf\xe9".to_vec(),
        umask: 0o27,
        stdout: Output { path: b"out".to_vec(), overwrite: false },
        stderr: Some(Output { path: b"err".to_vec(), overwrite: true }),
        stdin: None,
        pre_exec: Some(b"true".to_vec()),
        login_shell: None,
    }
}

const NOW: Timestamp = Timestamp(1_800_000_000_000);

/// A store that can be opened again and again.
enum Place {
    File(Lock, #[allow(dead_code, reason = "it is kept for its drop")] tempfile::TempDir),
    Database(Url, Postgres),
}

impl Place {
    fn file() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self::File(Lock::take(dir.path()).unwrap(), dir)
    }

    /// `None` if PostgreSQL is not installed.
    fn database() -> Option<Self> {
        if !has_postgres() {
            return None;
        }
        let postgres = Postgres::on_loopback();
        Some(Self::Database(postgres.database().parse().unwrap(), postgres))
    }

    fn snapshot(&self) -> Snapshot {
        match self {
            Self::File(_, dir) => Snapshot::of_file(&file_in(dir.path())).unwrap(),
            Self::Database(url, _) => Snapshot::of_database(url).unwrap(),
        }
    }

    fn open(&self) -> Store {
        match self {
            Self::File(lock, _) => Store::open(lock, NOW).unwrap(),
            Self::Database(url, _) => {
                Standby::connect(url).unwrap().try_to_take_over("a", NOW).unwrap().unwrap()
            }
        }
    }
}

fn what_was_committed_comes_back_and_nothing_else(place: &Place) {
    let mut store = place.open();
    let waiting = job(5, Some("done(4294967297)"));
    let mut ended = job(4_294_967_297, None);
    let usage = Usage { queue: "q".into(), slot_seconds: 1.5, ..Usage::default() };
    store.put(&Record::Job(ended.clone())).unwrap();
    ended.end_unstarted(EndCause::Stopped(StopCause::Shutdown), Timestamp(9));
    let event = |what| Event { job: waiting.reference, at: Timestamp(3), what };
    for record in [
        Record::Job(waiting.clone()),
        Record::Job(ended.clone()),
        Record::Usage(Usage { slot_seconds: 0.5, ..usage.clone() }),
        Record::Usage(usage.clone()),
        Record::Accounting(Box::default()),
        Record::Hardware("c1".into(), Hardware::default()),
        Record::Switch(Switch::HostClosed, "c1".into(), Some("fan\0'?1".into())),
        Record::Switch(Switch::HostClosed, "c2".into(), Some("disk".into())),
        Record::Switch(Switch::HostClosed, "c2".into(), None),
        Record::Event(event(JobEvent::LoadRecovered)),
        Record::Event(event(JobEvent::SlotsReturned)),
    ] {
        store.put(&record).unwrap();
    }
    store.commit().unwrap();
    store.put(&Record::Job(job(1 << 40, None))).unwrap();
    assert_eq!(store.saved().unwrap().jobs.len(), 2, "a read sees what is not committed");
    let first_epoch = store.epoch();
    drop(store);

    let store = place.open();
    let saved = store.saved().unwrap();
    assert!(store.epoch() > first_epoch && saved.accounting.is_some() && saved.hardware.len() == 1);
    assert_eq!(
        store.events(waiting.reference).unwrap(),
        ["Its hosts' load is back within the thresholds", "Given back its slots"]
            .map(|text| (Timestamp(3), text.to_string()))
    );
    assert_eq!(store.job_at_or_before(JobId(6)).unwrap().as_ref(), Some(&waiting));
    assert_eq!(
        (saved.jobs, saved.last_id, saved.usage),
        (vec![waiting], ended.reference.id, vec![usage])
    );
    assert_eq!(saved.history[&ended.reference].exited, 1);
    assert_eq!(saved.switches.into_values().collect::<Vec<_>>(), ["fan\u{fffd}'?1"]);
    assert_eq!(
        [Timestamp(9), Timestamp(10)]
            .map(|since| history::found(&store, EndFilter { since, ..EndFilter::default() })),
        ["4294967297", ""]
    );
    for after in [0, 5] {
        assert_eq!(
            store.latest_ended(JobId(after), Timestamp(0), |_| true, 1).unwrap(),
            [ended.clone()]
        );
    }
    assert_eq!(store.ended_of(JobId(u64::MAX)).unwrap(), []);
}

fn payloads_come_back_byte_for_byte_after_a_roll_back(place: &Place) {
    let mut store = place.open();
    let environment = |n: u64| -> Vec<Vec<u8>> {
        (0..50)
            .map(|i| format!("VARIABLE_{i}={}", if i == 9 { n } else { 0 }).into_bytes())
            .collect()
    };
    let put = |store: &mut Store, n| {
        let variables = Environment::new(&environment(n)).unwrap();
        store.put_payload(JobId(n), 7, &Outline(payload(Vec::new())), &variables).unwrap();
    };
    put(&mut store, 1);
    store.roll_back().unwrap();
    assert!(store.outline(JobId(1)).unwrap().is_none());
    for n in 1..=1200 {
        put(&mut store, n);
    }
    store.commit().unwrap();
    for n in [1, 2, 1200] {
        assert_eq!(store.payload(JobId(n)).unwrap(), payload(environment(n)));
    }
    let backup = tempfile::tempdir().unwrap();
    place.snapshot().back_up(&backup.path().join("copy")).unwrap();
    assert!(
        std::fs::metadata(backup.path().join("copy")).unwrap().len() < 1200 * 400,
        "they share one environment"
    );
    assert_eq!(
        Snapshot::of_file(&backup.path().join("copy"))
            .unwrap()
            .open()
            .unwrap()
            .payload(JobId(77))
            .unwrap(),
        payload(environment(77))
    );
}

fn configurations_certificates_and_replies_are_kept(place: &Place) {
    let mut store = place.open();
    assert!(store.is_empty().unwrap() && store.secret(Secret::Authority).unwrap().is_none());
    let files = |text: &str| StoredConfig {
        text: text.into(),
        modules: [("p.wasm".into(), vec![0, 255])].into(),
    };
    let policy = AppliedPolicy {
        queue: "q".into(),
        kind: "priority".into(),
        is_shadow: false,
        module: "p.wasm".into(),
        digest: "d".into(),
    };
    let provenance = Provenance { policies: vec![policy], ..Provenance::default() };
    assert_eq!(
        ["a", "a", "b"].map(|text| store.put_config(&files(text), &provenance).unwrap()),
        [1, 1, 2]
    );
    assert_eq!(
        (store.config().unwrap(), store.numbered_config(1).unwrap()),
        (Some(files("b")), Some(files("a")))
    );
    assert_eq!(store.config_history(1).unwrap(), [(2, provenance, b"b".into())]);
    assert!(matches!(store.copy_from(&Store::in_memory().unwrap()), Err(Error::NotEmpty)));

    let valid = Validity { issued: Timestamp(1), expires: NOW };
    let honoured = |store: &Store| {
        let mut all: Vec<_> =
            store.certificates().unwrap().into_iter().map(|it| it.fingerprint).collect();
        all.sort();
        all.join(" ")
    };
    store.put_certificate("other", "c2", valid, None).unwrap();
    store.put_certificate("a", "c1", valid, None).unwrap();
    for fingerprint in ["i", "j"] {
        store.put_invitation(fingerprint, "c1", valid).unwrap();
    }
    assert_eq!(
        store.certificate("j").unwrap().unwrap().standing,
        CertificateKind::Invitation(valid)
    );
    for (new, renews, left) in [
        ("b", Some("a"), "a b j other"),
        ("c", Some("a"), "a c j other"),
        ("d", Some("c"), "c d j other"),
        ("e", None, "e other"),
    ] {
        store.put_certificate(new, "c1", valid, renews).unwrap();
        assert_eq!(honoured(&store), left);
    }
    store.revoke("c1").unwrap();
    assert_eq!(honoured(&store), "other");
    for key in ["old", "key"] {
        store.put_secret(Secret::Authority, key).unwrap();
    }
    assert_eq!(
        [Secret::Authority, Secret::MetricsToken].map(|it| store.secret(it).unwrap()),
        [Some("key".into()), None]
    );

    store.put_reply("early", Timestamp(1), b"").unwrap();
    store.put_reply("late", Timestamp(5), b"\0").unwrap();
    store.forget_replies(Timestamp(5)).unwrap();
    assert_eq!(
        ["early", "late"].map(|request| store.reply(request).unwrap()),
        [None, Some(vec![0])]
    );
}

fn a_purge_takes_whole_submissions_that_are_old_and_not_needed(place: &Place) {
    let mut store = place.open();
    let variables = || vec![b"SHARED=1".to_vec()];
    let put = |store: &mut Store, id, index, ended: Option<u64>| {
        let mut job = Job { reference: JobRef { id: JobId(id), index }, ..job(id, None) };
        if let Some(at) = ended {
            job.end_unstarted(EndCause::Stopped(StopCause::Shutdown), Timestamp(at));
        }
        store
            .put(&Record::Event(Event {
                job: job.reference,
                at: NOW,
                what: JobEvent::SlotsReturned,
            }))
            .unwrap();
        store.put(&Record::Job(job)).unwrap();
        if index.is_none_or(|index| index == 1) {
            let environment = Environment::new(&variables()).unwrap();
            store.put_payload(JobId(id), 7, &Outline(payload(Vec::new())), &environment).unwrap();
        }
    };
    // Job 1 has the environment that the other jobs build on. Jobs 10 and up all end at the same
    // moment.
    put(&mut store, 1, None, Some(5));
    put(&mut store, 2, None, Some(100));
    put(&mut store, 3, None, Some(5));
    for index in 1..=300 {
        put(&mut store, 4, Some(index), (index < 300).then_some(5));
    }
    for id in 10..=500 {
        put(&mut store, id, None, Some(7));
    }
    store.commit().unwrap();
    let purge = |store: &mut Store, before, needed| {
        let mut purge = Purge::new(Timestamp(before));
        while store.purge(&mut purge, |id| id == JobId(needed)).unwrap() {}
        store.commit().unwrap();
        purge.purged
    };
    assert_eq!(purge(&mut store, 100, 3), 492);
    let left = [1, 2, 3, 4, 500].map(|id| store.ended_of(JobId(id)).unwrap().len());
    assert_eq!(left, [0, 1, 1, 299, 0]);
    assert_eq!(store.payload(JobId(2)).unwrap(), payload(variables()));
    assert!(store.outline(JobId(1)).unwrap().is_none());
    assert_eq!(store.events(JobRef::plain(1)).unwrap(), []);

    put(&mut store, 4, Some(300), Some(6));
    assert_eq!((purge(&mut store, 101, 0), store.last_id().unwrap()), (3, JobId(500)));
    put(&mut store, 501, None, None);
    store.commit().unwrap();
    assert_eq!(store.payload(JobId(501)).unwrap(), payload(variables()));
}

macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn sqlite() {
                super::$test(&super::Place::file());
            }

            #[test]
            fn postgresql() {
                if let Some(place) = super::Place::database() {
                    super::$test(&place);
                }
            }
        }
    )*};
}

on_both!(
    what_was_committed_comes_back_and_nothing_else,
    payloads_come_back_byte_for_byte_after_a_roll_back,
    configurations_certificates_and_replies_are_kept,
    a_purge_takes_whole_submissions_that_are_old_and_not_needed,
    what_an_array_shares_is_stored_once,
    a_long_selection_is_read_in_batches,
    a_search_finds_the_jobs_of_a_period_a_user_an_account_or_a_state,
    every_attempt_is_kept_until_its_job_is_purged,
    a_store_of_format_1_is_migrated_when_it_is_opened,
    a_backup_of_format_1_keeps_its_format_and_is_restored,
    an_interrupted_migration_changes_nothing
);

#[test]
fn a_directory_admits_one_controller() {
    let dir = tempfile::tempdir().unwrap();
    let _first = Lock::take(dir.path()).unwrap();
    assert!(matches!(Lock::take(dir.path()), Err(Error::Locked(_))));
}

#[test]
fn a_controller_that_has_been_replaced_commits_nothing_though_it_does_not_know() {
    let Some(place @ Place::Database(url, postgres)) = &Place::database() else { return };
    let mut old = place.open();
    let mut standby = Standby::connect(url).unwrap();
    assert!(standby.try_to_take_over("b", NOW).unwrap().is_none());
    assert!(matches!(standby.store.commit(), Err(Error::Deposed)));
    old.put(&Record::Job(job(1, None))).unwrap();
    // The old controller's next heartbeat would tell it that it was replaced, but the commit
    // usually comes first.
    postgres.sql("db1", "UPDATE lease SET epoch = epoch + 1");
    assert!(matches!(old.commit(), Err(Error::Deposed)));

    let mut new = None;
    wait_for("the lease to run out", || {
        new = standby.try_to_take_over("b", NOW).unwrap();
        new.is_some()
    });
    assert_eq!(new.unwrap().saved().unwrap().jobs, []);
    postgres.sql("db1", "UPDATE format SET version = 99");
    assert!(matches!(Standby::connect(url), Err(Error::TooNew(99))));
}

#[test]
fn a_handshake_that_breaks_off_is_worth_another_try() {
    use std::io::{Read, Write};
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://a@{}/b?sslmode=require", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.read_exact(&mut [0; 8]).and_then(|()| stream.write_all(b"S")).unwrap();
    });
    assert!(Standby::connect(&url.parse().unwrap()).is_err_and(|error| error.is_transient()));
}
