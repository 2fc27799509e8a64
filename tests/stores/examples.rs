//! Examples of every stored record, which between them set every field and use every enum variant.
//!
//! Fields of the same type have different values, so that a conversion which swaps two is noticed.

use std::{sync::Arc, time::Duration};

use capstan_model::{
    accounting::{Account, Accounting, Association, Caps, PreemptMode, Qos, QosFlag, Scope},
    *,
};
use capstan_store::{AppliedPolicy, Provenance};

const ELEMENT: JobRef = JobRef { id: JobId(90), index: Some(91) };

/// Every keyword of the requirement language, but for two kinds of span.
const REQUIREMENT: &str = "select[mem>4G && !(fpga || hname=='c 1')] select[type==any] \
    order[r15s:-ut:slots] rusage[mem=1500M/slot:gpu=0.25/host:vcs=2/job:tape=1] span[hosts=2:block=3]";

/// Every test and operator of the dependency language.
const DEPENDENCY: &str = "done(101) && (ended(102[3]) || !started(103)) && exit(104, != 3) \
    && numdone(105, *) && numended(105, == 1) && numexit(105, > 2) && numstart(105, < 3) \
    && numhold(105, >= 4) && numpend(105, <= 5) && numrun(105, *)";

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn owner() -> Owner {
    Owner { name: "ann".into(), uid: 7, gid: 8 }
}

fn full_request() -> Request {
    Request {
        queue: "normal".into(),
        queues: Vec::new(),
        owner: owner(),
        project: "apollo".into(),
        account: "lab".into(),
        qos: "high".into(),
        slots: 6,
        range: None,
        requirement: REQUIREMENT.parse().unwrap(),
        run_limit: Some(millis(1001)),
        hosts: vec!["c1+".into(), "~c2".into()],
        exclusive: true,
        avoided_hosts: vec!["c3".into()],
    }
}

fn full_spec() -> JobSpec {
    let resolve = |target: &Target| match target {
        Target::Job(job) => Ok(vec![*job]),
        Target::Named(_) => Err(()),
    };
    JobSpec {
        name: "a \"name\"\t队列".into(),
        submitted: Timestamp(11),
        from_host: "login".into(),
        memory_limit: Some(Size(12)),
        labels: [("team".into(), "red".into())].into(),
        begin: Some(Timestamp(13)),
        requeued: Some(Timestamp(14)),
        dependency: Some(
            DEPENDENCY.parse::<Dependency<Target>>().unwrap().resolve(resolve).unwrap(),
        ),
        kill_invalid_depend: None,
        array_limit: Some(15),
        rerunnable: Some(true),
        requeue: Some(false),
        nice: -16,
        site_factor: 17,
        interactive: true,
        dialect: Dialect::Slurm,
        array: "1-9:2,20-22".parse().unwrap(),
        tasks: Tasks { are_counted: true, slots_each: Some(18) },
        warning: Some(Warning { signal: 10, before: millis(19), recipients: Recipients::Tasks }),
        hold: Some(Box::new(Hold::FailedStarts("no space".into()))),
        failed_starts: 3,
        had_trial: false,
    }
}

pub(super) fn bare_run() -> Run {
    Run { allocations: vec![HostAllocation::default()], ..Run::default() }
}

fn full_run() -> Run {
    let allocation = HostAllocation {
        host: "c1".into(),
        slots: 21,
        memory: Size(22),
        gpus: vec![(0, Gpus(250)), (3, Gpus(1000))],
        resources: [("tape".into(), 23)].into(),
        supervisor: u64::MAX,
        vacated: true,
    };
    Run {
        started: Timestamp(24),
        allocations: vec![
            allocation,
            HostAllocation { host: "c2".into(), ..HostAllocation::default() },
        ],
        pooled: [("vcs".into(), 25)].into(),
        limits: Limits {
            run: Some(millis(26)),
            memory: Some(Size(27)),
            total_memory: Some(Size(28)),
            lease: Some(millis(29)),
        },
        owners_max_limit: Some(millis(30)),
        suspension: Suspension {
            by_user: true,
            by_load: true,
            by_job: Some(ELEMENT),
            by_slice: true,
        },
        paused_since: Some(Timestamp(31)),
        paused_for: millis(32),
        setup: millis(33),
        stopping: Some(StopCause::Requeued("bob".into(), true)),
        grace: millis(34),
        hurried: true,
        trial_until: None,
        exit: Some(Exit::Signal(9)),
        cause: Some(EndCause::Finished),
        declined_by: vec!["c4".into()],
        used: ResourceUse { cpu: millis(35), peak_memory: Size(36) },
    }
}

/// A job that has nothing but what a record must have.
pub(super) fn bare_job() -> Job {
    Job {
        reference: JobRef::plain(0),
        rest: Indices::default(),
        request: Arc::new(Request { slots: 1, ..Request::default() }),
        spec: Arc::default(),
        attempts: 0,
        eligible_since: Timestamp(0),
        place: None,
        phase: Phase::Pending,
    }
}

fn full_job() -> Job {
    let neighbour = Job {
        reference: ELEMENT,
        request: Arc::new(Request { queue: "other".into(), slots: 41, ..Request::default() }),
        spec: Arc::new(JobSpec { name: "neighbour".into(), ..JobSpec::default() }),
        attempts: 42,
        eligible_since: Timestamp(43),
        ..bare_job()
    };
    Job {
        reference: JobRef { id: JobId(0), index: Some(3) },
        rest: "5-9:2,21".parse().unwrap(),
        request: Arc::new(full_request()),
        spec: Arc::new(full_spec()),
        attempts: 44,
        eligible_since: Timestamp(45),
        place: Some(Box::new(Place { beside: Neighbour::of(&neighbour), offset: -46 })),
        phase: Phase::Running(Box::new(full_run())),
    }
}

/// Jobs that wait in two queues, and whose trial runs are being stopped.
fn trial_runs() -> [Job; 2] {
    let queues = vec!["short".into(), "long".into()];
    let request = Arc::new(Request { queues, slots: 1, ..Request::default() });
    let spec = Arc::new(JobSpec { had_trial: true, ..JobSpec::default() });
    [None, Some(ELEMENT)].map(|in_favour_of| {
        let stopping = Some(StopCause::TrialOver(in_favour_of));
        let run = Run { trial_until: Some(Timestamp(66)), stopping, ..bare_run() };
        let phase = Phase::Running(Box::new(run));
        Job { request: request.clone(), spec: spec.clone(), phase, ..bare_job() }
    })
}

/// Two records of a scattered array. The first has a list of its own, and the second has the end of
/// the array's list.
pub(super) fn ranges() -> [Job; 2] {
    let array: Indices = (1..30).map(|nth| nth * nth).collect::<Vec<_>>().into();
    let spec = Arc::new(JobSpec { array: array.clone(), ..JobSpec::default() });
    let job = Job { reference: JobRef::plain(1000), spec, ..bare_job() };
    let first = array.iter().take(14).collect::<Vec<_>>().into();
    [first, array.tail(200)].map(|indices| job.with_indices(indices).unwrap())
}

pub(super) fn attempt() -> Job {
    let end = End {
        at: Timestamp(7_200_000),
        run: Some(bare_run()),
        exit: Some(Exit::Code(0)),
        cause: EndCause::Finished,
        used: ResourceUse::default(),
    };
    Job {
        reference: JobRef::plain(1001),
        request: Arc::new(Request {
            owner: owner(),
            account: "lab".into(),
            slots: 1,
            ..Request::default()
        }),
        attempts: 2,
        phase: Phase::Ended(Box::new(end)),
        ..bare_job()
    }
}

fn end_causes() -> Vec<EndCause> {
    vec![
        EndCause::Finished,
        EndCause::Stopped(StopCause::Killed("bob".into())),
        EndCause::Stopped(StopCause::Dismissed("bob".into())),
        EndCause::Stopped(StopCause::Requeued("bob".into(), false)),
        EndCause::Stopped(StopCause::Displaced(ELEMENT)),
        EndCause::Stopped(StopCause::Preempted(JobRef::plain(92))),
        EndCause::Stopped(StopCause::MemoryLimit(Size(51))),
        EndCause::Stopped(StopCause::HungUp),
        EndCause::Stopped(StopCause::Shutdown),
        EndCause::RunLimit(millis(52)),
        EndCause::MemoryLimit(Size(53)),
        EndCause::NotStarted("why".into()),
        EndCause::PreExecFailed(54),
        EndCause::HostFailed("why".into()),
        EndCause::Declined("why".into()),
        EndCause::Postponed("why".into()),
        EndCause::Damaged("why".into()),
        EndCause::Lost("c1".into()),
        EndCause::OutOfMemory("c1".into()),
    ]
}

/// The jobs, numbered from 1.
pub(super) fn jobs() -> Vec<Job> {
    let in_phase = |phase| Job { phase, ..bare_job() };
    let mut jobs = vec![bare_job(), full_job(), in_phase(Phase::Held)];

    let none = Suspension::default();
    for suspension in [
        none,
        Suspension { by_user: true, ..none },
        Suspension { by_load: true, ..none },
        Suspension { by_slice: true, ..none },
    ] {
        jobs.push(in_phase(Phase::Running(Box::new(Run { suspension, ..bare_run() }))));
    }
    let limits = Limits { memory: Some(Size(0)), ..Limits::default() };
    jobs.push(in_phase(Phase::Running(Box::new(Run { limits, ..bare_run() }))));

    for (dialect, recipients, authority) in [
        (Dialect::Native, Recipients::All, Authority::Owner),
        (Dialect::Lsf, Recipients::Command, Authority::Group),
        (Dialect::Slurm, Recipients::Tasks, Authority::Cluster),
    ] {
        let spec = JobSpec {
            dialect,
            warning: Some(Warning { signal: 0, before: Duration::ZERO, recipients }),
            hold: Some(Box::new(Hold::Administrator { name: "root".into(), authority })),
            ..JobSpec::default()
        };
        jobs.push(Job { spec: Arc::new(spec), ..bare_job() });
    }

    for requirement in [
        "order[r1m:r15m:pg] span[ptile=2]",
        "order[io:ls:it] span[hosts=-1]",
        "order[tmp:swp:mem] rusage[mem=1025B]",
        "order[gpu:maxslots:ncpus]",
        "order[ngpus:maxmem:maxswp]",
        "order[maxtmp:fpga]",
    ] {
        let requirement = requirement.parse().unwrap();
        let request = Request { slots: 1, requirement, ..Request::default() };
        jobs.push(Job { request: Arc::new(request), ..bare_job() });
    }

    jobs.push(in_phase(Phase::Ended(Box::new(End {
        at: Timestamp(61),
        run: Some(full_run()),
        exit: Some(Exit::Code(62)),
        cause: EndCause::Finished,
        used: ResourceUse { cpu: millis(63), peak_memory: Size(64) },
    }))));
    for cause in end_causes() {
        let mut job = bare_job();
        job.end_unstarted(cause, Timestamp(65));
        jobs.push(job);
    }

    let range = Some(SizeRange { slots: (2, 6), hosts: Some((1, 3)) });
    let dependency = Dependency::parse_resolved("started(106[*], +1h30m) || singleton()").ok();
    let mut newer = Job {
        request: Arc::new(Request { slots: 2, range, ..Request::default() }),
        spec: Arc::new(JobSpec {
            dependency,
            kill_invalid_depend: Some(true),
            ..JobSpec::default()
        }),
        ..bare_job()
    };
    newer.end_unstarted(EndCause::Stopped(StopCause::DependencyLost), Timestamp(66));
    jobs.push(newer);
    jobs.extend(trial_runs());

    for (job, id) in jobs.iter_mut().zip(1..) {
        job.reference.id = JobId(id);
    }
    jobs
}

/// Usage records, in the order of their keys.
pub(super) fn usage() -> Vec<Usage> {
    let full = Usage {
        queue: "normal".into(),
        user: owner(),
        account: "lab".into(),
        qos: "high".into(),
        slot_seconds: 1.5,
        at: Timestamp(71),
        recent_runs: [(Timestamp(72), millis(73)), (Timestamp(74), millis(75))].into(),
    };
    vec![Usage::default(), full]
}

/// The hardware of hosts, in the order of their names.
pub(super) fn hardware() -> Vec<(Name, Hardware)> {
    let full = Hardware {
        cores: 81,
        threads: 82,
        memory: Size(83),
        swap: Size(84),
        tmp: Size(85),
        gpus: 86,
        host_type: "x86_64Linux".into(),
    };
    vec![("c1".into(), full), ("c2".into(), Hardware::default())]
}

pub(super) fn switches() -> [((Switch, Name), String); 3] {
    [
        ((Switch::HostClosed, "c1".into()), "fan".into()),
        ((Switch::QueueClosed, "normal".into()), String::new()),
        ((Switch::QueueInactive, "night".into()), "by day".into()),
    ]
}

pub(super) fn accounting() -> Accounting {
    let caps: Caps = [
        (Scope::Job, [("wall".into(), 1)].into()),
        (Scope::User, [("jobs".into(), 2), ("gres/gpu".into(), 3)].into()),
        (Scope::Account, [("submitted".into(), 4)].into()),
        (Scope::Group, [("cpu".into(), 5), ("mem".into(), 6)].into()),
    ]
    .into();
    let mut all = Accounting::default();
    let high = Qos {
        description: "urgent".into(),
        priority: 7,
        preempts: ["normal".into(), "off".into()].into(),
        preempt_mode: Some(PreemptMode::Suspend),
        grace: millis(8),
        usage_factor: Some(2.5),
        flags: [QosFlag::DenyOnLimit, QosFlag::OverPartQOS, QosFlag::PartitionTimeLimit].into(),
        caps: caps.clone(),
    };
    all.qos.insert("high".into(), high);
    for (name, mode, flag) in [
        ("off", PreemptMode::Off, QosFlag::DenyOnLimit),
        ("cancel", PreemptMode::Cancel, QosFlag::OverPartQOS),
        ("requeue", PreemptMode::Requeue, QosFlag::PartitionTimeLimit),
    ] {
        let qos = Qos { preempt_mode: Some(mode), flags: [flag].into(), ..Qos::default() };
        all.qos.insert(name.into(), qos);
    }
    let own = Association {
        shares: Some(9),
        priority: Some(10),
        qos: Some(["high".into()].into()),
        qos_changes: [("normal".into(), false), ("off".into(), true)].into(),
        default_qos: Some("high".into()),
        caps,
    };
    let lab = Account {
        parent: Some("root".into()),
        description: "the lab".into(),
        organization: "physics".into(),
        own,
        users: [("ann".into(), Association { shares: None, ..Association::default() })].into(),
    };
    all.accounts.insert("lab".into(), lab);
    all.users.insert("ann".into(), "lab".into());
    all
}

/// The payloads of jobs 1 to 3.
pub(super) fn payloads() -> [Payload; 3] {
    let full = Payload {
        command: Command::Script(b"#!/bin/sh\n".to_vec()),
        arguments: vec![b"one".to_vec(), Vec::new()],
        environment: vec![b"A=1".to_vec(), b"B=\xff".to_vec()],
        cwd: b"/home".to_vec(),
        umask: 0o27,
        stdout: Output { path: b"out".to_vec(), overwrite: false },
        stderr: Some(Output { path: b"err".to_vec(), overwrite: true }),
        stdin: Some(b"in".to_vec()),
        pre_exec: Some(b"true".to_vec()),
        login_shell: Some(b"bash".to_vec()),
    };
    let shell = Payload {
        command: Command::Shell(b"date".to_vec()),
        arguments: Vec::new(),
        environment: vec![b"A=1".to_vec(), b"C=2".to_vec()],
        cwd: b"/".to_vec(),
        umask: 0,
        stdout: Output { path: b"out".to_vec(), overwrite: true },
        stderr: None,
        stdin: None,
        pre_exec: None,
        login_shell: None,
    };
    let command = Command::Argv(vec![b"ls".to_vec(), b"-l".to_vec()]);
    let argv = Payload { command, environment: Vec::new(), ..shell.clone() };
    [full, shell, argv]
}

pub(super) fn provenance() -> Provenance {
    let policy = AppliedPolicy {
        queue: "normal".into(),
        kind: "priority".into(),
        is_shadow: true,
        module: "site.wasm".into(),
        digest: "abc".into(),
    };
    Provenance {
        at: Timestamp(95),
        user: "root".into(),
        action: "reconfig".into(),
        policies: vec![policy],
    }
}
