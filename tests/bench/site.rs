//! Defines the large site. It has 10,000 hosts, 1,000 users of whom half are at a limit, and 10,000
//! classes of request.

use std::time::Duration;

use capstan_model::Owner;

pub(crate) const HOSTS: usize = 10_000;
pub(crate) const USERS: usize = 1_000;
/// The approximate number of running jobs that fill the site.
pub(crate) const RUNNING: usize = 60_000;

/// The slots and requirements of the jobs; every user submits all ten. Hosts have 4 GB for each
/// slot, so some hosts run out of slots first and others of memory.
const SHAPES: [(u32, &str); 10] = [
    (1, "rusage[mem=1G]"),
    (1, "rusage[mem=2G]"),
    (1, "rusage[mem=4G]"),
    (1, "rusage[mem=12G]"),
    (2, "rusage[mem=4G]"),
    (2, "rusage[mem=12G] span[hosts=1]"),
    (4, "rusage[mem=8G]"),
    (4, "rusage[mem=24G] span[hosts=1]"),
    (6, "rusage[mem=18G] span[hosts=1]"),
    (8, "rusage[mem=32G] span[ptile=4]"),
];

/// The wide jobs, which take the place of one job in [`JOBS_PER_WIDE_JOB`] at a site that plans.
const WIDE_SHAPES: [(u32, &str); 4] = [
    (16, "rusage[mem=48G] span[hosts=1]"),
    (32, "rusage[mem=64G]"),
    (64, "rusage[mem=128G] span[ptile=16]"),
    (256, "rusage[mem=512G]"),
];
const JOBS_PER_WIDE_JOB: usize = 100;

/// Whether the site has `backfill: 500`, a queue that preempts, and wide jobs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Planning {
    Off,
    On,
}

pub(crate) const MULTIFACTOR: &str = "{module: multifactor, params: {weights: {age: 1000, fairshare: 10000, jobsize: 100, qos: 2000}}}";

/// Returns the site's cb.yaml. `more` has more keys for `cluster`, each after a comma.
pub(crate) fn yaml(priority: &str, more: &str, planning: Planning) -> String {
    let (backfill, urgent) = match planning {
        Planning::Off => (0, ""),
        Planning::On => (500, ", {name: urgent, priority: 9, preemption: q}"),
    };
    format!(
        "cluster: {{hosts: [{{name: 'n[1-{HOSTS}]', maxslots: 16}}]{more}}}
general: {{rootcanrun: yes, priority_interval: 4s}}
queues: [{{name: q, backfill: {backfill}, policies: {{priority: {priority}, fairshare: fair-tree}}}}{urgent}]"
    )
}

pub(crate) fn user(nth: usize) -> Owner {
    Owner { name: format!("user{nth}").into(), uid: 100_000 + nth as u32, gid: 100 }
}

/// Returns the words of the `sacctmgr` commands that make 20 accounts. Each account has 25 users
/// who may run 5 jobs, and 25 users with no limit.
pub(crate) fn accounts() -> Vec<Vec<String>> {
    let of_account = |account: usize| {
        let users = |odd| {
            (0..25)
                .map(|nth| format!("user{}", account * 50 + 2 * nth + odd))
                .collect::<Vec<_>>()
                .join(",")
        };
        [
            format!("add account lab{account} fairshare={}", 1 + account % 4),
            format!("add user {} account=lab{account}", users(0)),
            format!("add user {} account=lab{account} MaxJobs=5", users(1)),
        ]
    };
    (0..USERS / 50)
        .flat_map(of_account)
        .map(|line| line.split(' ').map(String::from).collect())
        .collect()
}

/// Returns the slots, requirement and run limit of a user's `nth` job.
pub(crate) fn request(
    user: usize,
    nth: usize,
    planning: Planning,
) -> (u32, &'static str, Duration) {
    let turn = user + nth;
    let (slots, requirement) = if planning == Planning::On && turn.is_multiple_of(JOBS_PER_WIDE_JOB)
    {
        WIDE_SHAPES[turn / JOBS_PER_WIDE_JOB % WIDE_SHAPES.len()]
    } else {
        SHAPES[turn % SHAPES.len()]
    };
    (slots, requirement, Duration::from_secs(3600 + user as u64))
}
