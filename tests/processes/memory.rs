//! Checks that a kill for lack of memory is blamed on the right limit, and that a job's memory
//! limit does no harm to its host.

use std::{fs, path::PathBuf};

use super::{
    enforcement::{has_cgroups, hold_memory, log_signals},
    shutdown::supervisor_of,
};
use crate::harness::{Cluster, until_exists, wait_for};

/// Limits the memory of the cgroup that the agent has made as the parent of its jobs.
fn limit_all_jobs(cluster: &Cluster, size: &str) {
    cluster.ok("csub -K -oo where cat /proc/self/cgroup");
    let listed = cluster.read("where");
    let (dir, files) = match listed.lines().find_map(|line| line.split_once(":memory:")) {
        Some((_, path)) => (
            format!("/sys/fs/cgroup/memory{path}"),
            [("memory.limit_in_bytes", size), ("memory.memsw.limit_in_bytes", size)],
        ),
        None => (
            format!("/sys/fs/cgroup{}", listed.trim().strip_prefix("0::").unwrap()),
            [("memory.max", size), ("memory.swap.max", "0")],
        ),
    };
    let parent = PathBuf::from(dir).parent().unwrap().to_owned();
    assert!(parent.file_name().unwrap().to_str().unwrap().starts_with("capstan-"), "{listed}");
    let [(memory, size), (swap, swap_size)] = files;
    fs::write(parent.join(memory), size).unwrap();
    if parent.join(swap).exists() {
        fs::write(parent.join(swap), swap_size).unwrap();
    }
}

#[test]
fn a_kill_for_a_parent_cgroups_limit_is_not_blamed_on_the_jobs() {
    if !has_cgroups() {
        return;
    }
    let cluster = Cluster::simple(1);
    limit_all_jobs(&cluster, "80M");
    let hog = "head -c 200m /dev/zero | tail > /dev/null";
    for options in ["-M 4G", ""] {
        let job = cluster.await_state(cluster.submit(options, hog), "EXIT");
        let reason = job["reason"].as_str().unwrap();
        assert!(
            job["cause"] == "out-of-memory"
                && reason.starts_with("Killed when host h1, or a cgroup above the job's, ran out")
                && job["peak_memory_bytes"].as_u64() < Some(100 << 20),
            "{job:#}"
        );
    }
    assert_eq!(cluster.ok("sacct -nXP -j 2 -o state"), "OUT_OF_MEMORY\n");
    let job = cluster.await_state(cluster.submit("-M 30", hog), "EXIT");
    assert_eq!(job["reason"], "Killed at its memory limit of 30M");

    // A job with no limit may survive the kill of one of its processes. That kill must not be
    // blamed on the next job.
    cluster.ok("csadmin qinact q");
    let recovers = cluster.submit("", &format!("{hog}; true"));
    let follows = cluster.submit("", "exit 3");
    cluster.ok("csadmin qact q");
    cluster.await_state(recovers, "DONE");
    assert_eq!(cluster.await_state(follows, "EXIT")["reason"], "Exited with exit code 3");
}

#[test]
fn a_cap_below_what_a_job_holds_leaves_it_to_the_queues_signals() {
    let cluster = Cluster::new(
        "cluster: {hosts: [h1]}\nqueues: [{name: q, memlimit: 1G}, {name: small, memlimit: 20M}]",
    );
    let holder = format!("(trap '' INT TERM; {}) &", hold_memory(60));
    let id = cluster.submit("", &format!("{holder} {}", log_signals("INT TERM")));
    cluster.await_line("ready");
    wait_for("it to fill", || cluster.job(id)["memory_bytes"].as_u64() > Some(55 << 20));
    cluster.ok("cswitch small 1");
    assert_eq!(
        cluster.await_state(id, "EXIT")["reason"],
        "Killed at its queue's memory limit of 20M"
    );
    assert_eq!(cluster.read("signals"), "INT\nTERM\n");
}

#[test]
fn a_limit_too_small_to_start_in_ends_the_job_and_spares_the_host() {
    if !has_cgroups() {
        return;
    }
    let sizes = ["1K", "8K", "32K", "100K"];
    let queues = sizes.map(|size| format!("{{name: q{size}, memlimit: {size}}}")).join(", ");
    let cluster = Cluster::new(&format!("cluster: {{hosts: [h1]}}\nqueues: [{queues}]"));
    for size in sizes {
        let job =
            cluster.await_state(cluster.submit(&format!("-q q{size}"), &hold_memory(9)), "EXIT");
        let is_own_fault = job["cause"] == "memory-limit" || job["cause"] == "not-started";
        assert!(is_own_fault && job["attempts"] == 1, "{job:#}");
    }
    assert_eq!(cluster.host_status("h1"), "ok");
}

#[test]
fn a_job_is_not_charged_for_the_files_of_the_job_before_it() {
    if !has_cgroups() {
        return;
    }
    let cluster = Cluster::simple(1);
    // Only on cgroup v1 are cgroups reused, and only v1 has this file.
    let show = "cat /sys/fs/cgroup/memory$(sed -n 's/.*:memory://p' /proc/self/cgroup)/memory.kmem.usage_in_bytes || echo 0";
    for options in ["-M 2", "-M 1G", ""] {
        cluster.ok("csadmin qinact q");
        cluster.submit("", "mkdir $CB_JOBID; cd $CB_JOBID; seq 20000 | xargs touch");
        let id = cluster.submit(&format!("{options} -oo charged -e /dev/null"), show);
        cluster.ok("csadmin qact q");
        wait_for("a start", || cluster.job(id)["attempts"] != 0);
        assert_eq!(cluster.await_state(id, "DONE")["attempts"], 1);
        let charged: u64 = cluster.await_line("charged").parse().unwrap();
        assert!(charged < 5 << 20, "{options}: {charged}");
    }
    assert_eq!(cluster.host_status("h1"), "ok");
}

/// Protecting a process needs CAP_SYS_RESOURCE. Without that capability, every process must keep
/// the agent's score.
#[test]
fn the_supervisor_is_safe_from_the_oom_killer_and_jobs_are_not() {
    const FILE: &str = "/proc/self/oom_score_adj";
    let can_protect = Cluster::empty().run(&format!("echo -1000 > {FILE}")).code == Some(0);
    let cases: &[_] =
        if can_protect { &[(-500, -1000, 0), (900, -1000, 900)] } else { &[(900, 900, 900)] };
    for (of_agent, of_supervisor, of_jobs) in cases {
        let mut cluster = Cluster::empty();
        let line = format!("echo {of_agent} > {FILE} && exec \"$@\"");
        cluster.wrapper = ["sh", "-c", &line, "sh"].map(String::from).into();
        let cluster = cluster.started("cluster: {hosts: [h1]}\nqueues: [{name: q}]");
        let line =
            format!("echo $(cat {FILE}) $(claunch h1 cat {FILE}) > seen; {}", until_exists("go"));
        cluster.submit("", &line);
        assert_eq!(cluster.await_line("seen"), format!("{of_jobs} {of_jobs}"));
        let supervisor = supervisor_of(&cluster, "h1");
        let own = cluster.ok(&format!("cat /proc/{supervisor}/oom_score_adj"));
        assert_eq!(own, format!("{of_supervisor}\n"));
    }
}
