//! Checks that jobs outlive the controller and the agent.

use std::fs;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::harness::{Cluster, has_faketime, has_namespaces, is_alive, until_exists, wait_for};

/// Starts a job that logs each start in `NAME.runs`, and exits with `code` once the file `NAME`
/// exists. Returns the job's id and pid.
fn start_gated_job(cluster: &Cluster, name: &str, code: i32) -> (u64, String) {
    let id =
        cluster.submit("", &format!("echo $$ >> {name}.runs; {}; exit {code}", until_exists(name)));
    (id, cluster.await_line(&format!("{name}.runs")))
}

#[test]
fn the_deepest_dependency_that_is_accepted_outlasts_a_restart() {
    let mut cluster = Cluster::simple(1);
    cluster.submit("-H", "true");
    let deep = format!("-w '{}1 || 1 && 1{}'", "1 || 1 && (".repeat(32), ")".repeat(32));
    let id = cluster.submit(&deep, "true");
    cluster.server = None;
    cluster.start_server();
    cluster.ok("cresume 1");
    cluster.await_state(id, "DONE");
}

/// Kills daemons with `crash`, and brings them back with `recover`. One job ends in between, and
/// another job ends afterwards.
fn jobs_ride_out(crash: impl Fn(&mut Cluster), recover: impl Fn(&mut Cluster)) {
    let mut cluster = Cluster::simple(3);
    let (during, pid) = start_gated_job(&cluster, "during", 7);
    let (after, _) = start_gated_job(&cluster, "after", 9);
    let (killed, _) = start_gated_job(&cluster, "never", 0);
    let waiting = cluster.submit("", "echo once >> waiting.runs");
    let held = cluster.submit("-H", "true");
    let blocked = cluster.start("csub -K 'exit 5'");
    wait_for("its id", || blocked.so_far().stdout.contains("submitted"));
    crash(&mut cluster);
    cluster.write("during", "");
    wait_for("the job to exit", || !is_alive(&pid));
    recover(&mut cluster);

    assert_eq!(cluster.await_state(during, "EXIT")["exit_code"], 7);
    cluster.await_state(waiting, "DONE");
    assert_eq!(blocked.finish().code, Some(5));
    assert_eq!([after, held].map(|id| cluster.job(id)["state"].clone()), ["RUN", "PSUSP"]);
    cluster.ok(&format!("touch after; ckill {killed}"));
    assert_eq!(
        [after, killed].map(|id| cluster.await_state(id, "EXIT")["exit_code"].clone()),
        [9, 130]
    );
    for name in ["during", "after", "waiting"] {
        assert_eq!(cluster.read(&format!("{name}.runs")).lines().count(), 1);
    }
    assert_eq!(cluster.submit("", "true"), held + 2);
}

#[test]
fn jobs_ride_out_a_killed_controller() {
    jobs_ride_out(|cluster| cluster.server = None, Cluster::start_server);
}

#[test]
fn jobs_ride_out_a_killed_agent() {
    jobs_ride_out(|cluster| cluster.agents.clear(), |cluster| cluster.start_agent("h1"));
}

#[test]
fn an_exit_code_waits_on_disk_when_everything_is_gone() {
    let mut cluster = Cluster::simple(1);
    let (id, _) = start_gated_job(&cluster, "go", 7);
    cluster.server = None;
    cluster.agents.clear();
    cluster.write("go", "");
    wait_for("the supervisor to leave", || !cluster.path("dir/agents/h1/supervisor.sock").exists());
    cluster.start_server();
    cluster.start_agent("h1");
    assert_eq!(cluster.await_state(id, "EXIT")["exit_code"], 7);
}

#[test]
fn commands_ride_out_kills_of_the_controller_and_submit_each_job_once() {
    let mut cluster = Cluster::simple(2);
    let stream = cluster.start(
        "for n in $(seq 5000); do [ -e stop ] && break; id=$(csub --parsable -o /dev/null 'echo $CB_JOBID >> ran') || exit; echo $id; done",
    );
    for kills in 1..=25 {
        wait_for("some jobs", || stream.so_far().stdout.lines().count() >= 4 * kills);
        cluster.server = None;
        cluster.start_server();
    }
    cluster.write("stop", "");
    let acknowledged = stream.finish().ok();
    wait_for("them all to end", || cluster.json("cjobs").is_empty());
    assert_eq!(cluster.ok("sort -n ran"), acknowledged);
    cluster.server = None;
    cluster.run("CB_PATIENCE=2 cjobs").refused("trying for up to 2s");
}

#[test]
fn ids_never_repeat_and_pass_two_to_the_32nd_in_every_command() {
    let mut cluster = Cluster::simple(2);
    cluster.ok("csadmin backup copy");
    cluster.server = None;
    cluster.ok("rm -r dir/state && csadmin restore --last-id 4294967294 copy");
    cluster.start_server();
    assert_eq!(
        [cluster.submit("-H", "true"), cluster.submit("-H", "echo $CB_JOBID $LSB_JOBID > seen")],
        [4_294_967_295, 1 << 32]
    );
    cluster.ok("bsub -w 'done(4294967296)' true && sbatch -d afterok:4294967297 --array 1-2 --wrap 'echo $SLURM_JOB_ID >> seen'");
    for line in ["cjobs", "bjobs -l", "chist", "squeue -j", "sacct -P -j", "scontrol show job"] {
        assert!(cluster.ok(&format!("{line} 4294967296")).contains("4294967296"), "{line}");
    }
    cluster.ok("ctop 4294967296 && bmod -W 5 4294967296 && scancel 4294967295 && scontrol release 4294967296");
    wait_for("them all to end", || cluster.json("cjobs").is_empty());
    assert_eq!(
        cluster.ok("sort seen"),
        "4294967296 4294967296
4294967298
4294967299
"
    );
    for _ in 0..2 {
        cluster.server = None;
        cluster.start_server();
    }
    assert_eq!(cluster.submit("", "true"), 4_294_967_300);
}

#[test]
fn a_host_whose_clock_is_off_runs_jobs_and_is_reported() {
    if has_faketime() {
        let mut cluster = Cluster::simple(1);
        assert!(cluster.json("chosts")[0]["clock_skew_s"].is_null());
        cluster.wrapper = cluster.with_faketime(&["FAKETIME=-2h"]);
        cluster.agents.clear();
        cluster.start_agent("h1");
        cluster.ok("csub -K -W 1 true");
        assert!(
            (cluster.json("chosts")[0]["clock_skew_s"].as_f64().unwrap() + 7200.0).abs() < 60.0
        );
        assert!(
            cluster.server.as_ref().unwrap().so_far().stderr.contains("s behind the controller's")
        );
    }
}

#[test]
fn a_killed_supervisor_takes_its_jobs_with_it() {
    let cluster = Cluster::simple(2);
    let (lost, pid) = start_gated_job(&cluster, "never", 0);
    let rerun =
        cluster.submit("-r", &format!("echo $CB_ATTEMPT >> attempts; {}", until_exists("go")));
    cluster.await_line("attempts");
    let tasks = fs::read_dir(format!("/proc/{}/task", cluster.agents["h1"].child.id())).unwrap();
    let supervisor: String = tasks
        .filter_map(|task| fs::read_to_string(task.ok()?.path().join("children")).ok())
        .collect();
    kill(Pid::from_raw(supervisor.trim().parse().unwrap()), Signal::SIGKILL).unwrap();
    assert!(cluster.await_state(lost, "EXIT")["reason"].as_str().unwrap().starts_with("Lost"));
    wait_for("its process to go", || !is_alive(&pid));
    cluster.write("go", "");
    cluster.await_state(rerun, "DONE");
    assert_eq!(cluster.read("attempts"), "1\n2\n");
}

#[test]
fn a_run_limit_fires_while_agent_and_controller_are_away() {
    let mut cluster = Cluster::simple(1);
    let id = cluster.submit("-W 3s", "echo $$ > pid; exec sleep 99");
    let pid = cluster.await_line("pid");
    cluster.server = None;
    cluster.agents.clear();
    wait_for("the limit", || !is_alive(&pid));
    cluster.start_server();
    cluster.start_agent("h1");
    assert_eq!(cluster.await_state(id, "EXIT")["reason"], "Killed at its run limit of 3s");
}

#[test]
fn steps_of_the_wall_clock_kill_nothing() {
    if has_faketime() {
        let mut cluster = Cluster::empty();
        let step = |cluster: &Cluster, offset: &str| {
            cluster.ok(&format!("echo {offset} > next && mv next offset"))
        };
        step(&cluster, "+0");
        let file = format!("FAKETIME_TIMESTAMP_FILE={}", cluster.path("offset").display());
        cluster.wrapper = cluster.with_faketime(&[&file, "FAKETIME_NO_CACHE=1"]);
        let mut cluster =
            cluster.started("cluster: {hosts: [{name: h1, maxslots: 2}]}\nqueues: [{name: q}]");
        let id = cluster.submit("-r -W 10", &until_exists("go"));
        let submitted = ["+1h", "-1h"].map(|offset| {
            step(&cluster, offset);
            cluster.agents.clear();
            cluster.start_agent("h1");
            cluster.await_state(cluster.submit("", "true"), "DONE")["submit_time"].as_f64().unwrap()
        });
        assert!(submitted[0] - submitted[1] > 7000.0, "the clock was not stepped");
        cluster.write("go", "");
        assert_eq!(cluster.await_state(id, "DONE")["attempts"], 1);
    }
}

#[test]
fn a_full_disk_refuses_jobs_and_loses_none() {
    if has_namespaces() {
        let mut cluster = Cluster::empty();
        cluster.mounts =
            Some("mkdir -p dir/state && mount -t tmpfs -o size=8m,mode=700 tmpfs dir/state".into());
        let cluster =
            cluster.started("cluster: {hosts: [{name: h1, maxslots: 1}]}\nqueues: [{name: q}]");
        let filler =
            format!("/proc/{}/cwd/dir/state/filler", cluster.server.as_ref().unwrap().child.id());
        let (running, pid) = start_gated_job(&cluster, "go", 7);
        cluster.run(&format!("cat /dev/zero > {filler}"));
        cluster.run("csub true").refused("nothing was changed");
        cluster.write("go", "");
        wait_for("the job to exit", || !is_alive(&pid));
        cluster.ok(&format!("rm {filler}"));
        wait_for("the controller to recover", || cluster.run("csub -K true").code == Some(0));
        assert_eq!(cluster.job(running)["exit_code"], 7);
    }
}

#[test]
fn an_agent_restarts_as_the_same_host_while_the_file_is_broken() {
    let mut cluster = Cluster::simple(1);
    cluster.agents.clear();
    cluster.write("dir/cb.yaml", "cluster: [");
    let agent = cluster.daemon(&["agent", "--dir", "dir"]);
    cluster.add_agent("h1", agent);
    cluster.ok("csub -K true");
}
