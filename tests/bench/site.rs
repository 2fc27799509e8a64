//! The large site: 10,000 hosts, 1,000 users of whom half are at a limit, and 10,000 classes of request.

use std::time::Duration;

use capstan_model::Owner;

pub(crate) const HOSTS: usize = 10_000;
pub(crate) const USERS: usize = 1_000;
/// About as many jobs as fill it.
pub(crate) const RUNNING: usize = 60_000;

/// Each user has each of these. There are 4 GB to a slot, so some run out of slots and some of memory.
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

pub(crate) const MULTIFACTOR: &str = "{module: multifactor, params: {weights: {age: 1000, fairshare: 10000, jobsize: 100, qos: 2000}}}";

pub(crate) fn yaml(priority: &str, more: &str) -> String {
    format!(
        "cluster: {{hosts: [{{name: 'n[1-{HOSTS}]', maxslots: 16}}]{more}}}
general: {{rootcanrun: yes, priority_interval: 4s}}
queues: [{{name: q, policies: {{priority: {priority}, fairshare: fair-tree}}}}]"
    )
}

pub(crate) fn user(nth: usize) -> Owner {
    Owner { name: format!("user{nth}").into(), uid: 100_000 + nth as u32, gid: 100 }
}

/// The words of `sacctmgr` commands: 20 accounts, and in each 25 users who may run 5 jobs and 25 with no limit.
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

/// The slots, requirement and run limit of a user's job.
pub(crate) fn request(user: usize, nth: usize) -> (u32, &'static str, Duration) {
    let (slots, requirement) = SHAPES[(user + nth) % SHAPES.len()];
    (slots, requirement, Duration::from_secs(3600 + user as u64))
}
