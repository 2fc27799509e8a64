//! Generates the steps of the random runs.

use capstan_model::{Job, JobRef};
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};

use super::clusters::{EDITS, LIMITS};
use crate::scenarios::world::World;

/// A line of a script. A line that names a job picks from the jobs that are live when the line is
/// run, so that few steps are wasted on jobs that do not exist.
#[derive(Debug, Clone)]
pub(super) enum Step {
    Line(String),
    /// A line in which `JOB` stands for a job that has started.
    OnStarted(&'static str, Index),
    /// A line in which `JOB` stands for a job, or an array's element, that has not started.
    OnPending(&'static str, Index),
    /// A line in which `ARRAY` stands for the id of an array that has not ended.
    OnArray(&'static str, Index),
    /// A reconfig that replaces one text of cb.yaml by another.
    Edit(&'static str, &'static str),
}

impl Step {
    /// Returns the step's line, or `None` if there is no job for the step to act on.
    pub(super) fn line(&self, world: &World) -> Option<String> {
        let (template, index, has_started) = match self {
            Self::Line(line) => return Some(line.clone()),
            Self::OnArray(template, index) => {
                let jobs = world.engine.active_jobs(None).map(|job| job.reference);
                let elements: Vec<_> = jobs.filter(|job| job.index.is_some()).collect();
                let id = (!elements.is_empty()).then(|| index.get(&elements).id)?;
                return Some(template.replace("ARRAY", &id.to_string()));
            }
            Self::Edit(old, new) => {
                let is_done = world.yaml.contains(new) && new.len() > old.len();
                return (world.yaml.contains(old) && !is_done)
                    .then(|| format!("edit {old:?} {new:?}"));
            }
            Self::OnStarted(template, index) => (template, index, true),
            Self::OnPending(template, index) => (template, index, false),
        };
        let jobs = world.engine.active_jobs(None).filter(|job| job.run().is_some() == has_started);
        let jobs: Vec<JobRef> = jobs.flat_map(Job::references).collect();
        if jobs.is_empty() {
            return None;
        }
        Some(template.replace("JOB", &index.get(&jobs).to_string()))
    }
}

/// The options of small jobs, which fill the hosts and are later preempted.
const SMALL_SHAPES: &[&str] =
    &["", "-n 2", "-n 3", "x3", "x2 -n 2", "x2 -r", "x2 --no-requeue", "-J 1-3", "-J 1-4%2"];
const SHAPES: &[&str] = &[
    "",
    "",
    "-n 2",
    "-n 2",
    "-n 3",
    "-n 4",
    "-n 5",
    "-n 8",
    "x2 -n 3",
    "-x",
    "-H",
    "-b 3s",
    "-J 1-4%2",
    "-J 1-3 -n 2",
    "-m c3",
    "-w ended(1)",
    "-w started(7)",
];
const REQUIREMENTS: &[&str] = &[
    "",
    "",
    "",
    "-R rusage[mem=9G]",
    "-R rusage[gpu=0.5]",
    "-R rusage[gpu=1]",
    "-R rusage[lic=1]",
    "-R rusage[lic=2]",
    "-R rusage[disk=1]",
    "-R span[ptile=2]",
    "-R span[hosts=1]",
];
const ON_STARTED: &[&str] = &[
    "admin kill JOB",
    "admin remove JOB",
    "admin stop JOB",
    "admin resume JOB",
    "admin requeue JOB",
    "admin mod JOB -q low",
    "admin mod JOB -q aged",
    "admin mod JOB -W 3s",
    "admin mod JOB -W 30s",
];
const ON_PENDING: &[&str] = &[
    "admin kill JOB",
    "admin stop JOB",
    "admin resume JOB",
    "admin top JOB",
    "admin bottom JOB",
    "admin mod JOB -q low",
    "admin mod JOB -q right",
    "admin mod JOB -n 3",
    "admin mod JOB -W 2s",
    "admin mod JOB -J %1",
];

const ON_ARRAY: &[&str] = &[
    "admin kill ARRAY",
    "admin stop ARRAY",
    "admin resume ARRAY",
    "ann submit -q low -w done(ARRAY[*]) -ti",
    "ann submit -q low -J 1-9%2 -w ended(ARRAY[*])",
    "bob submit -q low -J 1-4 -w done(ARRAY[*])",
    "bob submit -q left -J 1-4%1 -w done(ARRAY[*]) -ti",
    "cat submit -q low -J 2-4 -w started(ARRAY[*],+2s)",
    "cat submit -q aged -J 1-3 -w numhold(ARRAY[*],==0)&&!exit(ARRAY[*])",
];

fn submit_line(
    shapes: &'static [&'static str],
    queues: &'static [&'static str],
    qos: &'static [&'static str],
) -> impl Strategy<Value = String> {
    let words = (
        select(&["ann", "ann", "bob", "cat"][..]),
        select(shapes),
        select(queues),
        select(REQUIREMENTS),
        select(&["", "-W 2s", "-W 5s", "-W 9s", "-W 20s"][..]),
        select(qos),
    );
    words.prop_map(|(user, shape, queue, requirement, run_limit, qos)| {
        let line = format!("{user} submit {shape} -q {queue} {requirement} {run_limit} {qos}");
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    })
}

/// Generates several small submissions of low priority, which all arrive before the next pass.
pub(super) fn burst() -> impl Strategy<Value = Step> {
    let line = submit_line(SMALL_SHAPES, &["low", "low", "aged"], &[""]);
    vec(line, 1..6).prop_map(|lines| Step::Line(lines.join(" & ")))
}

fn submission() -> impl Strategy<Value = Step> {
    let queues = &["low", "low", "aged", "left", "left", "left", "right"];
    submit_line(SHAPES, queues, &["", "--qos high"]).prop_map(Step::Line)
}

fn host_event() -> impl Strategy<Value = Step> {
    let events = &[
        "down HOST",
        "up HOST",
        "up HOST",
        "reboot HOST",
        "admin hclose HOST",
        "admin hopen HOST",
        "load HOST ut 0",
        "load HOST ut 0.6",
        "load HOST ut 0.9",
    ];
    (select(&events[..]), select(&["c1", "c2", "c3"][..]))
        .prop_map(|(event, host)| Step::Line(event.replace("HOST", host)))
}

fn one_of(lines: &'static [&'static str]) -> impl Strategy<Value = Step> {
    select(lines).prop_map(|line| Step::Line(line.into()))
}

/// Generates steps in which more jobs arrive than end, so that pending jobs pile up.
pub(super) fn on_a_busy_cluster() -> impl Strategy<Value = Step> {
    prop_oneof![
        10 => submission(),
        2 => burst(),
        7 => any::<Index>().prop_map(|job| Step::OnStarted("finish JOB", job)),
        2 => (select(ON_STARTED), any::<Index>()).prop_map(|(line, job)| Step::OnStarted(line, job)),
        4 => (select(ON_PENDING), any::<Index>()).prop_map(|(line, job)| Step::OnPending(line, job)),
        2 => host_event(),
        4 => one_of(&["drain", "drain", "wait 1s", "wait 3s"]),
        1 => one_of(&["restart", "reconfig", "admin qinact left", "admin qact left"]),
    ]
}

/// Generates the steps of a busy cluster, and now and then a new limit on jobs that are already
/// running.
pub(super) fn against_limits() -> impl Strategy<Value = Step> {
    let new_limit = select(LIMITS)
        .prop_map(|limit| Step::Line(format!("admin sacctmgr modify {}", limit.words)));
    prop_oneof![30 => on_a_busy_cluster(), 1 => new_limit]
}

/// Generates the steps of a busy cluster whose jobs wait for each other.
pub(super) fn with_dependencies() -> impl Strategy<Value = Step> {
    let on_array = (select(ON_ARRAY), any::<Index>());
    let others = &[
        "ann submit -q low -J 1-9",
        "ann submit -q left -J 1-7:2%2",
        "ann submit -q low --name one",
        "ann submit -q low --name one -w singleton()",
        "ann submit -q left --name one -J 1-2 -w singleton()",
        "bob submit -q low -w started(2,+2s)",
    ];
    prop_oneof![
        6 => on_a_busy_cluster(),
        3 => on_array.prop_map(|(line, job)| Step::OnArray(line, job)),
        2 => one_of(others),
        3 => any::<Index>().prop_map(|job| Step::OnStarted("finish JOB", job)),
        1 => any::<Index>().prop_map(|job| Step::OnStarted("fail JOB 1", job)),
    ]
}

/// Generates the steps of a busy cluster, on which some jobs have ranges of sizes.
pub(super) fn with_ranges() -> impl Strategy<Value = Step> {
    let shapes = &["-n 1,3", "-n 2,9", "-n 3,5", "-J 1-2 -n 1,4", "-x -n 2,6"];
    let by_hosts = &[
        "bob submit -q low -n 2,6 -R span[hosts=1] --max-hosts 3",
        "ann submit -q left -n 4 -R span[hosts=1] --max-hosts 3 -W 5s",
    ];
    let by_slots = submit_line(shapes, &["low", "aged", "left"], &["", "--qos high"]);
    prop_oneof![
        5 => on_a_busy_cluster(),
        3 => by_slots.prop_map(Step::Line),
        1 => one_of(by_hosts),
        5 => any::<Index>().prop_map(|job| Step::OnStarted("finish JOB", job)),
    ]
}

/// Generates the steps of a busy cluster, and jobs that wait in two queues.
pub(super) fn in_several_queues() -> impl Strategy<Value = Step> {
    let in_two = submit_line(SHAPES, &["low,left", "left,low"], &[""]).prop_map(Step::Line);
    prop_oneof![4 => on_a_busy_cluster(), 1 => in_two]
}

/// Generates the steps of a busy cluster, in which wide jobs keep slots idle and long jobs want them.
pub(super) fn with_idle_slots() -> impl Strategy<Value = Step> {
    let lines = &[
        "ann submit -q low -n 9 -W 5s",
        "ann submit -q left -n 9 -W 5s",
        "bob submit -q low -W 60",
        "bob submit -q left -W 60 -J 1-2",
    ];
    let kill = any::<Index>().prop_map(|job| Step::OnPending("admin kill JOB", job));
    prop_oneof![8 => on_a_busy_cluster(), 3 => one_of(lines), 1 => kill]
}

/// Generates the steps of a busy cluster, and changes to its configuration and accounts.
pub(super) fn with_reconfigs() -> impl Strategy<Value = Step> {
    let accounts = &[
        "admin sacctmgr modify account ops set parent=lab",
        "admin sacctmgr modify qos high set Priority=9",
        "admin sacctmgr modify qos normal set UsageFactor=2",
        "admin sacctmgr modify qos part set Preempt=normal",
        "admin sacctmgr modify user ann set MaxJobs=-1",
    ];
    prop_oneof![
        12 => against_limits(),
        3 => select(EDITS).prop_map(|(old, new)| Step::Edit(old, new)),
        1 => one_of(accounts),
    ]
}
