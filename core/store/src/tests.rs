use std::sync::Arc;

use capstan_model::*;

use super::*;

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
        spec: Arc::new(JobSpec { after, ..JobSpec::default() }),
        attempts: 0,
        eligible_since: Timestamp(1),
        place: None,
        phase: Phase::Waiting,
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

#[test]
fn what_was_committed_comes_back_and_nothing_else() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
    let (waiting, mut ended) = (job(5, Some("done(4294967297)")), job(4_294_967_297, None));
    ended.end_unstarted(EndCause::Stopped(StopCause::Shutdown), Timestamp(9));
    for job in [&waiting, &ended] {
        store.put(&Record::Job(job.clone())).unwrap();
    }
    store.put(&Record::Switch(Switch::HostClosed, "c1".into(), Some("fan".into()))).unwrap();
    store.commit().unwrap();
    store.put(&Record::Job(job(6, None))).unwrap();
    drop(store);

    let store = Store::open(dir.path()).unwrap();
    let saved = store.saved().unwrap();
    assert_eq!((saved.jobs, saved.last_id), (vec![waiting], ended.reference.id));
    assert_eq!(saved.history[&ended.reference].exited, 1);
    assert_eq!(saved.switches[&(Switch::HostClosed, "c1".into())], "fan");
    assert_eq!(store.ended_since(Timestamp(9)).unwrap(), [ended.reference]);
    assert_eq!(store.ended_since(Timestamp(10)).unwrap(), []);
    assert_eq!(store.ended_of(JobId(u64::MAX)).unwrap(), []);
}

#[test]
fn similar_environments_share_a_base_even_after_a_rollback() {
    let dir = tempfile::tempdir().unwrap();
    let mut store = Store::open(dir.path()).unwrap();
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
    (1..=20).for_each(|n| put(&mut store, n));
    (1..=20).for_each(|n| assert_eq!(store.payload(JobId(n)).unwrap(), payload(environment(n))));
    assert_eq!(
        store.db.query_row("SELECT count(*) FROM environments", [], |row| row.get(0)),
        Ok(1)
    );
}

#[test]
fn a_second_controller_and_a_later_format_are_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    assert!(matches!(Store::open(dir.path()), Err(Error::Locked(_))));
    store.db.pragma_update(None, "user_version", 99).unwrap();
    drop(store);
    assert!(matches!(Store::open(dir.path()), Err(Error::TooNew(99))));
}
