//! Checks that every attempt of a job shows in `sacct -D`, and counts in `chist`.

use super::shutdown::supervisor_of;
use crate::harness::{Cluster, wait_for};

const SITE: &str = "cluster: {hosts: [{name: h1, maxslots: 1}]}
queues: [{name: low, priority: 10}, {name: high, priority: 20, preemption: low}]";

fn await_attempt(cluster: &Cluster, number: u64) {
    wait_for("the attempt to run", || cluster.path(&format!("ran.{number}")).exists());
}

#[test]
fn a_preempted_a_requeued_and_a_revived_run_each_have_a_record() {
    let mut cluster = Cluster::new(SITE);
    let script =
        "sleep 1; touch ran.$CB_ATTEMPT; case $CB_ATTEMPT in 1|2) sleep 600;; 3) exit 3;; esac";
    cluster.submit("-q low -o /dev/null", script);
    await_attempt(&cluster, 1);
    cluster.ok("csub -K -q high -o /dev/null true");
    await_attempt(&cluster, 2);
    assert_eq!(cluster.ok("sacct -DXnP -s PR -o jobid,state"), "1|PREEMPTED\n");
    assert_eq!(cluster.ok("sacct -XnP -s PR"), "");
    assert_eq!(cluster.ok("sacct -DXnP -j 1 -o state"), "PREEMPTED\nRUNNING\n");
    let first_end = cluster.ok("sacct -DXnP -s PR -o end");
    assert_eq!(cluster.ok("sacct -XnP -j 1 -o eligible"), first_end);
    let pend_times = ["cjobs", "chist"].map(|name| cluster.ok(&format!("{name} -o pend_time 1")));
    assert_eq!(pend_times[0], pend_times[1]);
    cluster.ok("crequeue 1");
    cluster.await_state(1, "EXIT");
    cluster.ok("crequeue 1");
    cluster.await_state(1, "DONE");
    cluster.server = None;
    cluster.start_server();

    assert_eq!(
        cluster.ok("sacct -DXnP -o jobid,state,restarts,nodelist"),
        "1|PREEMPTED|0|h1\n1|REQUEUED|1|h1\n1|FAILED|2|h1\n1|COMPLETED|3|h1\n2|COMPLETED|0|h1\n"
    );
    assert_eq!(cluster.ok("sacct -DnP -s F -o jobid,exitcode"), "1|3:0\n1.batch|3:0\n");
    assert_eq!(cluster.ok("sacct -XnP -j 1 -o state"), "COMPLETED\n");
    assert_eq!(cluster.run("chist -e").stdout, "");
    let elapsed = cluster.ok("sacct -DXnP -j 1 -o elapsedraw");
    assert!(elapsed.lines().all(|seconds| seconds != "0"), "{elapsed}");

    let job = cluster.json("chist 1").remove(0);
    let seconds = |value: &serde_json::Value| value.as_f64().unwrap();
    let earlier = job["earlier_attempts"].as_array().unwrap();
    let runs = earlier
        .iter()
        .chain([&job])
        .map(|run| seconds(&run["end_time"]) - seconds(&run["start_time"]));
    let ran: f64 = runs.sum();
    assert!(earlier.len() == 3 && (seconds(&job["run_time_s"]) - ran).abs() < 0.1, "{job:#}");
    let shown = cluster.ok("chist -noheader -o 'pend run' 1");
    let shown: Vec<f64> = shown.split_whitespace().map(|cell| cell.parse().unwrap()).collect();
    let lived = seconds(&job["end_time"]) - seconds(&job["submit_time"]);
    assert!((shown[1] - ran).abs() < 1.0 && shown[0] < lived - ran + 1.0, "{shown:?} of {job:#}");
}

#[test]
fn a_run_that_was_lost_with_its_host_shows_as_a_node_failure() {
    let cluster = Cluster::new(SITE);
    cluster.submit(
        "-r -q low -o /dev/null",
        "touch ran.$CB_ATTEMPT; [ $CB_ATTEMPT = 2 ] || sleep 600",
    );
    await_attempt(&cluster, 1);
    cluster.ok(&format!("kill -9 {}", supervisor_of(&cluster, "h1")));
    cluster.await_state(1, "DONE");
    assert_eq!(cluster.ok("sacct -DXnP -o state"), "NODE_FAIL\nCOMPLETED\n");
}
