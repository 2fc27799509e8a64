//! Checks that the jobs of a burst, which launchers start, are like jobs that are forked.

use super::enforcement::has_cgroups;
use crate::harness::{Cluster, is_root, wait_for};

/// A script that prints what its job has inherited, and exits with the job's id. The descriptor 3 is
/// that of `ls`. On standard error it names the job's parent, and that parent's children.
const SHOW: &str = r"
for p in $PPID $(cat /proc/$PPID/task/*/children); do cat /proc/$p/comm; done >&2 2>/dev/null
empty_signal_sets=$(grep -c '^Sig[BI]..:.0*$' /proc/self/status)
in_own_cgroup=$(grep -m1 -c /$CB_JOBID.1$ /proc/self/cgroup)
echo $(id -u) $(id -G) $(umask) $ONLY $(ls /proc/self/fd) $empty_signal_sets $in_own_cgroup
exit $CB_JOBID";

#[test]
fn the_jobs_of_a_burst_keep_their_own_users_variables_and_results() {
    if !is_root() || !has_cgroups() {
        return;
    }
    let cluster = Cluster::simple(1);
    cluster.ok("csadmin qinact q; mkdir -m 777 out");
    cluster.write("show", SHOW);
    // More is submitted than one launcher may run, so some jobs follow a launcher's exit.
    let owner = |id: u32| 4001 + id % 3;
    for id in 1..=30 {
        let only = if id % 2 == 0 { format!("ONLY={id}") } else { String::new() };
        let line = format!(
            "umask 0{}; {only} PAD=$(seq 4000) csub -o out/%J -e out/%J.family '. ./show'",
            id % 8
        );
        cluster.run_as(owner(id), &line).ok();
    }
    cluster.ok("csadmin qact q");
    for id in 1..=30 {
        assert_eq!(cluster.await_state(id.into(), "EXIT")["exit_code"], id);
        let only = if id % 2 == 0 { format!(" {id}") } else { String::new() };
        let (uid, mask) = (owner(id), id % 8);
        let seen = cluster.read(&format!("out/{id}"));
        assert_eq!(seen, format!("{uid} {uid} 000{mask}{only} 0 1 2 3 2 1\n"));
        assert!(cluster.read(&format!("out/{id}.family")).starts_with("capstan-jobs\n"));
    }
    cluster.ok("grep -qx capstan-launch out/*.family");
    let supervisor = super::shutdown::supervisor_of(&cluster, "h1");
    wait_for("the launchers to exit", || {
        cluster.ok(&format!("cat /proc/{supervisor}/task/*/children")).is_empty()
    });
}

#[test]
fn jobs_that_cannot_start_or_that_block_do_not_hold_up_a_burst() {
    let cluster = Cluster::simple(7);
    cluster.ok("csadmin qinact q; mkfifo pipe; csub -J 'first[1-20]%1' -o /dev/null true");
    let after_first = "-w 'done(1)'";
    let blocked: Vec<_> =
        (0..6).map(|_| cluster.submit(&format!("{after_first} -o pipe"), "true")).collect();
    cluster.ok(&format!(
        "for n in $(seq 10); do csub {after_first} -J missing -o /dev/null no-such-program $n; csub {after_first} -J fine -o /dev/null true; done"
    ));
    cluster.ok(&format!("csadmin qact q; csub -K {after_first} -o /dev/null true"));
    for id in (8..28).step_by(2) {
        let reason = &cluster.await_state(id, "EXIT")["reason"];
        assert!(reason.as_str().unwrap().contains("cannot run no-such-program"), "{reason}");
        cluster.await_state(id + 1, "DONE");
    }
    for id in blocked {
        cluster.ok(&format!("ckill {id}"));
        assert_eq!(cluster.await_state(id, "EXIT")["signal"], 2);
    }
}

#[test]
fn a_job_of_a_burst_gets_no_file_that_shows_its_launchers_memory() {
    if !is_root() {
        return;
    }
    let cluster = Cluster::simple(1);
    cluster.ok("mkdir -m 777 out");
    cluster.run_as(4001, "csub -K -J 'a[1-10]' -o /proc/self/mem true; true").ok();
    let jobs = cluster.json("cjobs -a -u all");
    assert_eq!(jobs.len(), 10);
    for job in jobs {
        assert!(job["reason"].as_str().unwrap().contains("Permission denied"), "{job}");
    }
    let pairs = "for n in $(seq 10); do csub -H -o /dev/null true; csub -H -i /proc/self/maps -o out/maps cat; done";
    cluster.run_as(4001, &format!("{pairs}; cresume 0")).ok();
    cluster.await_state(21, "DONE");
    assert_eq!(cluster.read("out/maps"), "");
}
