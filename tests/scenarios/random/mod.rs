//! Random scripts. Beside the checks that always hold, a pass that looks only at what has changed must
//! leave nothing for an engine that looks at everything afresh.

use capstan_model::JobState;
use proptest::{prelude::*, sample::select};

use super::{script::try_step, world::World};

/// What a cluster has beside its queues' plain preemption.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Extra {
    None,
    Reservation,
    Backfill,
    TimeSlices,
}

const ACCOUNTS: &str = "admin sacctmgr add qos high Preempt=normal GrpTRES=cpu=6 \
    ; add account lab GrpJobs=7 ; add user ann,bob account=lab MaxJobs=5";

fn config(suspends: bool, by_qos: bool, extra: Extra) -> String {
    let more = ["", ", slotreservetime: 5s", ", backfill: 2", ", oversubscribe: 2"][extra as usize];
    let (preempt_type, [left, right]) = match by_qos {
        true => ("qos", ["", ""]),
        false => ("listed", ["preemption: low aged right, ", "preemption: low left, "]),
    };
    format!(
        "cluster:
  resources: [{{name: lic, count: 3}}]
  hosts: [{{name: c1, gpus: 2}}, {{name: c2, maxslots: 2}}, {{name: c3, resources: {{disk: 2}}}}]
general: {{preemption_suspend: {suspends}, preempt_type: {preempt_type}, host_timeout: 4s, priority_interval: 2s, time_slice: 2s}}
queues:
- {{name: low, priority: 1, exclusive: yes, fairshare: '[default, 1]', thresholds: [ut 0.5/0.8]{more}}}
- {{name: aged, priority: 1, usermaxslots: 3, policies: {{priority: {{module: contrary.wasm, params: {{by: fairshare}}}}}}}}
- {{name: left, priority: 5, exclusive: yes, {left}ownership_hosts: c1{more}}}
- {{name: right, priority: 5, ownership_hosts: c2 c3, {right}resspec: 'order[slots]'}}"
    )
}

fn line() -> impl Strategy<Value = String> {
    let (user, host, job) =
        (|| select(&["ann", "bob"][..]), || select(&["c1", "c2", "c3"][..]), || 1..16u32);
    let wants = [
        "",
        "-n 2",
        "-n 5",
        "-x",
        "-r",
        "-H",
        "-b 3s",
        "-J 1-4%2",
        "-J 1-3",
        "-m c3",
        "-w ended(1)",
        "-w started(2)",
    ];
    let rusage = [
        "",
        "",
        "rusage[mem=9G]",
        "rusage[gpu=0.5]",
        "rusage[lic=2]",
        "rusage[disk=1]",
        "span[ptile=2]",
        "span[hosts=1]",
    ];
    let submit = (
        user(),
        select(&["low", "aged", "left", "right"][..]),
        select(wants.to_vec()),
        select(rusage.to_vec()),
        select(&["", "-W 2s", "-W 9s", "--qos high", "--qos high -W 5s"][..]),
    );
    let verb = select(&["kill", "stop", "resume", "requeue", "top", "bottom", "remove"][..]);
    prop_oneof![
        8 => submit.prop_map(|(user, queue, wants, rusage, more)| format!("{user} submit -q {queue} {wants} {more} -R '{rusage}'")),
        3 => job().prop_map(|id| format!("finish {id} {id}[1-2]")),
        3 => (verb, job(), select(&["", "[2]"][..])).prop_map(|(verb, id, element)| format!("admin {verb} {id}{element}")),
        1 => (job(), select(&["-q low", "-n 3", "-J %1"][..])).prop_map(|(id, change)| format!("admin mod {id} {change}")),
        2 => (select(&["down", "up", "up", "reboot", "admin hclose", "admin hopen"][..]), host()).prop_map(|(verb, host)| format!("{verb} {host}")),
        1 => (host(), select(&["0", "0.6", "0.9"][..])).prop_map(|(host, load)| format!("load {host} ut {load}")),
        4 => select(&["drain", "drain", "wait 3s", "restart", "admin qinact left", "admin qact left"][..]).prop_map(String::from),
    ]
}

/// Each job's attempt and state, and whether it is leaving. It is all one whose turn it is.
fn states(world: &World) -> Vec<(String, JobState, bool)> {
    let state = |job: &capstan_model::Job| {
        let takes_turns = job.state() == JobState::Ssusp
            && job.run().is_some_and(|run| run.suspension.by_job.is_none());
        let state = if takes_turns { JobState::Run } else { job.state() };
        (job.attempt().to_string(), state, job.run().is_some_and(|run| run.is_draining()))
    };
    world.engine.live_jobs(None).map(state).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(std::env::var("PROPTEST_CASES").map_or(60, |n| n.parse().unwrap())) })]

    #[test]
    fn no_job_that_could_run_is_left_waiting(suspends: bool, by_qos: bool, extra in select(&[Extra::None, Extra::Reservation, Extra::Backfill, Extra::TimeSlices][..]), lines in proptest::collection::vec(line(), 1..50)) {
        let mut world = World::new(&config(suspends, by_qos, extra));
        try_step(&mut world, ACCOUNTS).unwrap();
        lines.iter().for_each(|line| _ = try_step(&mut world, line));
        // Preemption must come to an end, however quickly its victims leave.
        for round in 0.. {
            assert!(round < 40, "jobs displace each other for ever");
            let before = states(&world);
            try_step(&mut world, "drain & wait 1s").unwrap();
            if states(&world) == before {
                break;
            }
        }
        // What is kept or booked depends on when it was, so a fresh engine may choose otherwise.
        if [Extra::None, Extra::TimeSlices].contains(&extra) {
            let before = states(&world);
            try_step(&mut world, "reconfig").unwrap();
            assert_eq!(states(&world), before);
        }
    }
}
