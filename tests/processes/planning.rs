//! Checks what users see of the backfill plan, of trial runs, and of jobs in several queues.

use crate::harness::{Cluster, until_exists, wait_for};

#[test]
fn every_planned_job_shows_its_start_and_its_hosts() {
    let cluster = Cluster::new(
        "cluster: {hosts: [{name: h1, maxslots: 2}]}\nqueues: [{name: q, backfill: 50}]",
    );
    cluster.submit("-n 2 -W 60 -o /dev/null", "sleep 600");
    cluster.await_state(1, "RUN");
    for _ in 0..30 {
        cluster.submit("-n 2 -W 10 -o /dev/null", "true");
    }

    let started = cluster.job(1)["start_time"].as_f64().unwrap();
    for job in cluster.json("cjobs -p") {
        let ahead = job["id"].as_f64().unwrap() - 2.0;
        let expected = job["expected_start_time"].as_f64().unwrap();
        assert!((expected - started - 3600.0 - 600.0 * ahead).abs() < 1.0, "{job:#}");
    }
    assert_eq!(cluster.ok("squeue --start -h -o %Y"), "h1\n".repeat(30));
    assert!(!cluster.ok("squeue --start -h -o %S").contains("N/A"));
    let why = cluster.ok("cjobs --why 31");
    assert!(
        why.lines().any(|line| line.contains("Expected hosts") && line.ends_with("h1")),
        "{why}"
    );
}

/// Job 1 has one of two slots, and job 2 has booked both, so backfill turns a long job down.
fn cluster_with_an_idle_slot(trial_run: &str) -> Cluster {
    let cluster = Cluster::new(&format!(
        "cluster: {{hosts: [{{name: h1, maxslots: 2}}]}}
queues: [{{name: q, backfill: 1, trial_run: {trial_run}}}]"
    ));
    cluster.submit("-W 10 -o /dev/null", &until_exists("go"));
    cluster.await_state(1, "RUN");
    cluster.submit("-n 2 -W 10 -o /dev/null", "true");
    cluster
}

#[test]
fn a_short_job_ends_in_its_trial_run_if_it_is_rerunnable() {
    let cluster = cluster_with_an_idle_slot("5m");
    cluster.submit("-W 60 -o /dev/null", "true");
    cluster.submit("-r -W 60 -o /dev/null", "exit 3");
    assert_eq!(cluster.await_state(4, "EXIT")["exit_code"], 3);
    assert_eq!(cluster.job(3)["state"], "PEND");
}

#[test]
fn a_trial_run_outlasts_a_restart_and_gives_way_free_of_charge() {
    let mut cluster = cluster_with_an_idle_slot("5m");
    cluster.submit("-r -W 60 -o /dev/null", "sleep 1; touch ran; [ $CB_ATTEMPT = 2 ] || sleep 600");
    wait_for("the trial run", || cluster.path("ran").exists());
    cluster.server = None;
    cluster.start_server();
    assert!(cluster.job(3)["trial_end_time"].is_number());
    assert!(cluster.ok("cjobs -l 3").contains("trial run"));

    cluster.write("go", "");
    let wide = cluster.await_state(2, "DONE");
    let tried = cluster.await_state(3, "DONE");
    assert!(wide["end_time"].as_f64() <= tried["start_time"].as_f64());
    let attempts = cluster.ok("sacct -DXnP -j 3 -o state,cputimeraw");
    assert!(attempts.starts_with("PREEMPTED|0\nCOMPLETED|"), "{attempts}");
}

#[test]
fn a_job_has_one_trial_run_which_ends_when_its_time_is_up() {
    let cluster = cluster_with_an_idle_slot("1s");
    cluster.submit("-r -W 60 -o /dev/null", "sleep 600");
    wait_for("the trial run's end", || {
        cluster.ok("sacct -DXnP -j 3 -o state") == "PREEMPTED\nPENDING\n"
    });
    cluster.ok("csub -K -r -W 60 -o /dev/null true");
    assert_eq!(cluster.job(3)["state"], "PEND");
}

#[test]
fn a_job_that_was_killed_after_its_trial_run_finds_its_dependency_met_when_it_is_requeued() {
    let cluster = cluster_with_an_idle_slot("1s");
    cluster.ok("csub -K -W 1 -o /dev/null true");
    cluster.submit("-r -W 60 -w 'done(3)' -o /dev/null", "[ $CB_ATTEMPT = 2 ] || sleep 600");
    wait_for("the trial run's end", || {
        cluster.ok("sacct -DXnP -j 4 -o state") == "PREEMPTED\nPENDING\n"
    });
    cluster.ok("ckill 4");
    cluster.await_state(4, "EXIT");
    cluster.ok("crequeue 4");
    cluster.write("go", "");
    cluster.await_state(4, "DONE");
}

#[test]
fn a_job_in_two_queues_is_listed_in_both_and_starts_in_the_one_that_has_room() {
    let mut cluster = Cluster::new(
        "cluster: {hosts: [{name: h1, maxslots: 3}]}
queues: [{name: a, usermaxslots: 1}, {name: b, usermaxslots: 1}, {name: c}, {name: d, runlimit: 1}]",
    );
    cluster.submit("-q a -o /dev/null", "sleep 600");
    cluster.submit("-q b -o /dev/null", &until_exists("go"));
    cluster.await_state(2, "RUN");
    cluster.ok("sbatch -p a,b -o out --wrap 'echo $SLURM_JOB_PARTITION'");
    let long = cluster.run("csub -q 'a b d' -W 5 -o /dev/null true");
    assert!(long.stderr.contains("job 4 does not wait in `d`: "), "{long:#?}");
    cluster.server = None;
    cluster.start_server();
    assert_eq!(cluster.ok("squeue -h -t PD -p b -o '%i %P'"), "3 a,b\n4 a,b\n");
    assert_eq!(cluster.json("cjobs -p -q b").len(), 2);

    cluster.ok("scontrol update JobId=4 Partition=a,c");
    assert_eq!(cluster.await_state(4, "DONE")["queue"], "c");
    cluster.write("go", "");
    assert_eq!(cluster.await_state(3, "DONE")["queue"], "b");
    assert_eq!(cluster.read("out"), "b\n");
}
