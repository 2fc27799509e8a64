//! Replays real Slurm's preemption timelines in virtual time, and compares what happens to each
//! job.

use std::{collections::BTreeMap, time::Duration};

use capstan_model::{JobRef, JobState};
use serde_json::Value;

use crate::{
    harness::repository,
    scenarios::{script::step, world::World},
    site::{
        entries, import, items, read, recorded_folder, sacctmgr, settings, submit_options, text,
    },
};

/// The deliberate differences. Each has its name in docs/moving.md, a recording, a job, and that
/// job's summary under Capstan.
const DIFFERENCES: &[(&str, &str, &str, &str)] = &[
    ("Idle slots first", "preempt-partition-seed", "low_rq", "requeued, started"),
    ("The victim that loses least", "preempt-partition-victim-equal", "low1", "started"),
    ("The victim that loses least", "preempt-partition-victim-equal", "low4", "preempted"),
    ("A preemptor does not take turns", "preempt-qos-suspend", "hi", "completed"),
    ("Suspend always makes room", "preempt-seed-literal", "low", "suspended, started"),
    ("Suspend always makes room", "preempt-seed-literal", "normal_hi_qos", "completed"),
    ("Suspend always makes room", "quirks/preempt-seed-literal-long", "low", "suspended, started"),
    ("Suspend always makes room", "quirks/preempt-seed-literal-long", "hi", "completed"),
];

/// Sums up whether a job was requeued or suspended, and how it ended. Running and suspended both
/// count as "started", because whose time slice it is when a recording ends is a matter of seconds.
fn summary(was_requeued: bool, was_suspended: bool, end: &str) -> String {
    let mut parts = Vec::new();
    if was_requeued {
        parts.push("requeued");
    }
    if was_suspended {
        parts.push("suspended");
    }
    parts.push(if ["running", "suspended"].contains(&end) { "started" } else { end });
    parts.join(", ")
}

fn recorded_summary(job: &Value) -> String {
    let states: Vec<_> =
        items(&job["states"]).iter().map(|state| text(&state[1]).to_lowercase()).collect();
    let end = states.last().unwrap().split(' ').next().unwrap();
    summary(job["Restarts"] != 0, states.iter().any(|state| state == "suspended"), end)
}

/// A job of the replay, and what has happened to it so far.
#[derive(Default)]
struct ReplayedJob {
    id: u64,
    worked_s: u64,
    stopping_s: u64,
    was_requeued: bool,
    was_suspended: bool,
}

impl ReplayedJob {
    /// Lets the job do what it would in one second.
    fn tick(&mut self, world: &mut World, recorded: &Value) {
        let (job, state, _) = world.find(JobRef::plain(self.id));
        let is_stopping = job.run().is_some_and(|run| run.stopping.is_some());
        self.was_suspended |= state == JobState::Ssusp;
        self.stopping_s = if is_stopping { self.stopping_s + 1 } else { 0 };
        if state == JobState::Run && !is_stopping {
            self.worked_s += 1;
        }
        let kill_wait = world.engine.config().general.terminate_interval.as_secs();
        let exit_delay_s = if recorded["on_sigterm"] == "ignore" { kill_wait } else { 0 };
        if self.stopping_s > exit_delay_s {
            world.drain(|job| job.id.0 == self.id);
            self.was_requeued = world.find(job.reference).0.end().is_none();
            self.worked_s = 0;
        } else if recorded["work_secs"] == self.worked_s && job.run().is_some() {
            step(world, &format!("finish {}", self.id));
        }
    }

    fn summary(&self, world: &World) -> String {
        let end = match world.find(JobRef::plain(self.id)) {
            (_, JobState::Pend, _) => "pending",
            (_, JobState::Done, _) => "completed",
            (_, JobState::Exit, why) if why.starts_with("Preempted") => "preempted",
            (_, JobState::Exit, _) => "cancelled",
            _ => "started",
        };
        summary(self.was_requeued, self.was_suspended, end)
    }
}

/// Replays a recording's input, and returns the summary of each job by name.
fn play(input: &Value) -> BTreeMap<String, String> {
    let mut conf = vec![format!("NodeName=n1 CPUs={} RealMemory=64000", input["cpus"])];
    conf.extend(items(&input["slurm_conf"]).iter().map(text));
    if !conf.iter().any(|line| line.starts_with("PartitionName")) {
        conf.push("PartitionName=main Nodes=n1 Default=YES".into());
    }
    let mut world = World::new(&import(&conf));
    let mut commands = vec!["add user ann account=root".to_owned()];
    for (name, qos) in entries(&input["qos"]) {
        commands.push(format!(
            "add qos {name} {} ; modify user ann set QOS+={name}",
            settings(qos).join(" ")
        ));
    }
    sacctmgr(&mut world, &commands);

    let mut jobs = BTreeMap::<String, (&Value, ReplayedJob)>::new();
    for second in 0..input["watch_secs"].as_u64().unwrap() {
        for event in items(&input["jobs"]).iter().filter(|event| event["at"] == second) {
            if let Some((_, job)) = jobs.get(&text(&event["scancel"])) {
                step(&mut world, &format!("ann kill {}", job.id));
            } else {
                step(
                    &mut world,
                    &format!("ann submit {}", submit_options(&text(&event["sbatch"]))),
                );
                let id = jobs.len() as u64 + 1;
                jobs.insert(
                    text(&event["name"]),
                    (event, ReplayedJob { id, ..ReplayedJob::default() }),
                );
            }
        }
        for (recorded, job) in jobs.values_mut() {
            job.tick(&mut world, recorded);
        }
        world.wait(Duration::from_secs(1));
    }
    jobs.into_iter().map(|(name, (_, job))| (name, job.summary(&world))).collect()
}

#[test]
fn each_timeline_has_slurms_victims_and_ends_or_a_listed_difference() {
    let manual = std::fs::read_to_string(repository().join("docs/moving.md")).unwrap();
    let files = ["", "quirks/"].into_iter().flat_map(|folder| {
        let files = std::fs::read_dir(recorded_folder().join(folder)).unwrap();
        let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.starts_with("preempt-")).map(move |name| format!("{folder}{name}"))
    });
    let mut found = BTreeMap::new();
    let mut expected = BTreeMap::new();
    for file in files {
        let recording = read(recorded_folder().join(&file));
        let name = file.trim_end_matches(".json");
        for (job, summary) in play(&recording["input"]) {
            found.insert(format!("{name} {job}"), summary);
        }
        for (job, recorded) in entries(&recording["output"]) {
            expected.insert(format!("{name} {job}"), recorded_summary(recorded));
        }
    }
    for &(difference, file, job, summary) in DIFFERENCES {
        assert!(
            manual.contains(&format!("| {difference} |")),
            "`{difference}` is not in the manual"
        );
        let recorded = expected.insert(format!("{file} {job}"), summary.into()).unwrap();
        assert_ne!(recorded, summary, "{file} {job} is no different");
    }
    // A summary that agrees is removed from both maps, so that only the mistakes remain.
    found.retain(|job, summary| expected.remove(job).as_ref() != Some(summary));
    assert_eq!(
        (found, expected),
        Default::default(),
        "stories that differ, and jobs that have none"
    );
}
