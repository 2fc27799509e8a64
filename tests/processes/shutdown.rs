//! Checks that a host's orderly shutdown counts as a host failure, and not as each job's own exit.

use std::time::Duration;

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::harness::{Cluster, has_namespaces, is_alive, until_exists, wait_for};

/// Returns a shell line that writes its pid to `file`, and exits with 0 on SIGTERM.
fn trap_term(file: &str) -> String {
    format!("trap 'echo > {file}.term; exit 0' TERM; echo $$ > {file}; sleep 99 & wait")
}

/// Returns the pid of a host's supervisor, which is the only child of the host's agent.
pub(super) fn supervisor_of(cluster: &Cluster, host: &str) -> String {
    let agent = cluster.agents[host].child.id();
    cluster
        .ok(&format!("grep -ls '^PPid:.{agent}$' /proc/[0-9]*/status | cut -d / -f 3"))
        .trim()
        .into()
}

fn terminate(pid: &str) {
    kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGTERM).unwrap();
}

fn stop_agent(cluster: &mut Cluster) {
    let agent = cluster.agents.remove("h1").unwrap();
    agent.signal(Signal::SIGTERM);
    agent.finish().ok();
}

/// Which processes get SIGTERM first.
#[derive(Clone, Copy, PartialEq)]
enum First {
    Supervisor,
    Jobs,
}

fn term_to_all_loses_the_running_jobs(mut cluster: Cluster, first: First, stops_agent: bool) {
    cluster = cluster.started("cluster: {hosts: [{name: h1, maxslots: 4}]}\nqueues: [{name: q}]");
    let trapped = cluster.submit("", &trap_term("trapped"));
    let dependant = cluster.submit(&format!("-w 'done({trapped})'"), "true");
    // Perl is a case of its own, because it removes its signal handler again before it exits.
    let perl = "echo $$ > perl; exec perl -e '$SIG{TERM} = sub { exit 0 }; open F, q(>handles); print F qq(\\n); close F; sleep 99'";
    let perl = cluster.submit("", perl);
    let rerun = cluster.submit("-r", "echo $$ > rerun; [ $CB_ATTEMPT = 2 ] || exec sleep 99");
    let early = cluster.submit("", &format!("echo $$ > early; {}; exit 7", until_exists("go")));
    let pids = ["trapped", "perl", "rerun"].map(|file| cluster.await_line(file));
    let supervisor = supervisor_of(&cluster, "h1");
    let early_pid = cluster.await_line("early");
    cluster.await_line("handles");

    if stops_agent {
        stop_agent(&mut cluster);
    } else if first == First::Jobs {
        // While the agent is up, the supervisor holds back a job's end for only a tenth of the
        // job's run time. The jobs must run long enough for that delay to cover the signals below.
        std::thread::sleep(Duration::from_secs(8));
    }
    cluster.write("go", "");
    wait_for("a job's own end", || !std::path::Path::new("/proc").join(&early_pid).exists());
    // The pause sets this job's own end apart from the shutdown. A process that is reaped at the
    // very moment of the signal could have been signalled too.
    std::thread::sleep(Duration::from_millis(200));
    if first == First::Supervisor {
        terminate(&supervisor);
    }
    for pid in &pids {
        terminate(pid);
    }
    if first == First::Jobs {
        wait_for("the jobs to exit", || !pids.iter().any(|pid| is_alive(pid)));
        terminate(&supervisor);
    }
    if stops_agent {
        wait_for("the supervisor to exit", || !is_alive(&supervisor));
        cluster.start_agent("h1");
    }

    for id in [trapped, perl] {
        let job = cluster.await_state(id, "EXIT");
        assert!(job["cause"] == "lost" && job["exit_code"] != 0, "{job:#}");
    }
    assert_eq!(cluster.await_state(rerun, "DONE")["attempts"], 2);
    assert_eq!(cluster.await_state(early, "EXIT")["exit_code"], 7);
    assert_eq!(cluster.job(dependant)["cause"], "dependency-lost");
}

#[test]
fn jobs_are_lost_if_their_supervisor_gets_term_first() {
    term_to_all_loses_the_running_jobs(Cluster::empty(), First::Supervisor, true);
}

#[test]
fn jobs_are_lost_if_they_get_term_first() {
    term_to_all_loses_the_running_jobs(Cluster::empty(), First::Jobs, true);
}

#[test]
fn jobs_are_lost_if_they_get_term_before_even_the_agent() {
    term_to_all_loses_the_running_jobs(Cluster::empty(), First::Jobs, false);
}

#[test]
fn jobs_are_lost_without_cgroups_too() {
    if has_namespaces() {
        let mut cluster = Cluster::empty();
        cluster.mounts = Some("umount -R /sys/fs/cgroup".into());
        term_to_all_loses_the_running_jobs(cluster, First::Jobs, true);
    }
}

#[test]
fn a_job_is_lost_when_a_tasks_host_shuts_down() {
    let cluster = Cluster::pair(1);
    cluster.write("task", trap_term("pid"));
    let other = "$(echo n1 n2 | sed s/$CB_EXEC_HOST//)";
    cluster.submit(
        "-n 2",
        &format!("echo {other} > host; claunch {other} 'exec sh task' && echo > went-on"),
    );
    let host = cluster.await_line("host");
    let task = cluster.await_line("pid");
    terminate(&supervisor_of(&cluster, &host));
    terminate(&task);
    let job = cluster.await_state(1, "EXIT");
    assert!(job["reason"].as_str().unwrap().starts_with(&format!("Lost: host {host}")), "{job:#}");
    assert!(!cluster.path("went-on").exists());
}

#[test]
fn term_to_a_job_alone_or_to_the_supervisor_alone_is_no_shutdown() {
    let cluster = Cluster::simple(3);
    let trapped = cluster.submit("", &trap_term("trapped"));
    let plain = cluster.submit("", "echo $$ > plain; exec sleep 99");
    let survivor = cluster.submit("", &format!("echo > ready; {}", until_exists("go")));
    terminate(&cluster.await_line("trapped"));
    terminate(&cluster.await_line("plain"));
    cluster.await_state(trapped, "DONE");
    assert_eq!(cluster.await_state(plain, "EXIT")["signal"], 15);

    cluster.await_line("ready");
    terminate(&supervisor_of(&cluster, "h1"));
    cluster.ok("csub -K sleep 2; touch go");
    cluster.await_state(survivor, "DONE");
}

#[test]
fn the_units_stop_command_ends_running_and_suspended_jobs_as_lost() {
    let mut cluster = Cluster::simple(3);
    let names = ["running", "suspended"];
    let ids = names.map(|name| cluster.submit("", &trap_term(name)));
    let pids = names.map(|name| cluster.await_line(name));
    // Once a later job has run, the supervisor must have received the stop.
    cluster.ok("cstop 2; csub -K true");
    stop_agent(&mut cluster);
    cluster.ok("capstan shut-down-jobs dir");
    assert!(!pids.iter().any(|pid| is_alive(pid)));
    assert!(names.iter().all(|name| cluster.path(&format!("{name}.term")).exists()));
    cluster.ok("capstan shut-down-jobs dir");
    cluster.start_agent("h1");
    assert_eq!(ids.map(|id| cluster.await_state(id, "EXIT")["cause"].clone()), ["lost"; 2]);
}
