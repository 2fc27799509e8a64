//! Tests signals, limits and device restrictions, under each way in which an agent can track a
//! job's processes.

use crate::harness::{Cluster, has_namespaces, has_prerequisite, is_alive, until_exists, wait_for};

/// How the agent tracks a job's processes.
#[derive(Clone, Copy, PartialEq)]
enum Tracking {
    /// The agent uses whatever this machine and this user allow.
    Usual,
    /// The cgroup v1 hierarchies are hidden. On a hybrid machine, that leaves v2 with no
    /// controllers.
    V2,
    /// Every cgroup is hidden, so the agent follows the process tree.
    ProcessTree,
}

fn cluster_with(tracking: Tracking, yaml: &str) -> Option<Cluster> {
    let mut cluster = Cluster::empty();
    cluster.mounts = match tracking {
        Tracking::Usual => None,
        Tracking::V2 => Some("umount -a -t cgroup && grep -q cgroup2 /proc/mounts".into()),
        Tracking::ProcessTree => Some("umount -R /sys/fs/cgroup".into()),
    };
    if tracking != Tracking::Usual && !has_namespaces() {
        return None;
    }
    Some(cluster.started(yaml))
}

pub(super) fn has_cgroups() -> bool {
    has_prerequisite(
        "root and writable cgroups",
        "test $(id -u) = 0 && test -w /sys/fs/cgroup/freezer -o -w /sys/fs/cgroup/cgroup.procs",
    )
}

/// Returns a shell line that survives each of these signals, and logs it in the file `signals`.
pub(super) fn log_signals(signals: &str) -> String {
    format!(
        "for s in {signals}; do trap \"echo $s >> signals\" $s; done; echo > ready; {}",
        until_exists("never")
    )
}

/// Returns a shell line that holds this many MB of memory until it is killed.
pub(super) fn hold_memory(mb: u32) -> String {
    format!("{{ head -c {mb}m /dev/zero; sleep 99; }} | tail")
}

const PLAIN: &str = "cluster: {hosts: [{name: h1, maxslots: 2}]}\nqueues: [{name: q}]";

fn no_process_outlives_its_job(tracking: Tracking) {
    let Some(cluster) = cluster_with(tracking, PLAIN) else { return };
    let escapee = "(setsid sh -c 'trap \"\" INT TERM; echo $$ > escapee; exec sleep 99' &)";
    cluster.submit("", &format!("{escapee}; {}", until_exists("go")));
    let pid = cluster.await_line("escapee");
    cluster.ok("ckill 1");
    cluster.await_state(1, "EXIT");
    assert!(!is_alive(&pid));

    cluster.ok("rm escapee");
    cluster.submit("", &format!("{escapee}; {}", until_exists("go")));
    let pid = cluster.await_line("escapee");
    cluster.write("go", "");
    cluster.await_state(2, "DONE");
    assert!(!is_alive(&pid));
}

fn a_stopped_job_stands_still_and_can_be_resumed_or_killed(tracking: Tracking) {
    let Some(cluster) = cluster_with(tracking, PLAIN) else { return };
    let id =
        cluster.submit("", "(for n in $(seq 9000); do echo >> count; sleep 0.01; done) & wait");
    cluster.await_line("count");
    // Once a later job has started and ended, the agent must have received the stop.
    cluster.ok("cstop 1; csub -K sleep 0.1");
    let stopped_at = cluster.read("count");
    cluster.ok("csub -K sleep 0.3");
    assert_eq!(
        (cluster.read("count"), cluster.job(id)["state"].clone()),
        (stopped_at.clone(), "USUSP".into())
    );
    cluster.ok("cresume 1");
    wait_for("it to go on", || cluster.read("count") != stopped_at);
    cluster.ok("cstop 1; ckill 1");
    cluster.await_state(id, "EXIT");
}

fn memory_is_limited_and_usage_is_recorded(tracking: Tracking) {
    let Some(cluster) = cluster_with(tracking, PLAIN) else { return };
    assert_eq!(
        cluster.await_state(cluster.submit("-M 30", &hold_memory(90)), "EXIT")["reason"],
        "Killed at its memory limit of 30M"
    );
    let job = cluster.await_state(cluster.submit("-M 200", "head -c 60m /dev/zero | tail | cksum; n=0; while [ $((n += 1)) -lt 100000 ]; do :; done"), "DONE");
    assert!(
        (60 << 20..200 << 20).contains(&job["peak_memory_bytes"].as_u64().unwrap())
            && job["cpu_time_s"].as_f64() > Some(0.01),
        "{job:#}"
    );
}

fn shared_pages_count_once_and_file_cache_not_at_all(tracking: Tracking) {
    let yaml = "cluster: {hosts: [{name: h1, maxslots: 2}]}\nqueues: [{name: q, memlimit: 400M}, {name: small, memlimit: 25M}]";
    let Some(cluster) = cluster_with(tracking, yaml) else { return };
    if !has_prerequisite(
        "perl, and a /var/tmp on disk",
        "perl -e 1 && test $(stat -fc %T /var/tmp) != tmpfs",
    ) {
        return;
    }
    let sharers = cluster.submit("-q q", "perl -e 'vec($x, 200 << 20, 8) = 1; fork for 1..3; open F, \">>forked\"; print F \"\\n\"; close F; sleep 99'");
    let on_disk = tempfile::NamedTempFile::new_in("/var/tmp").unwrap();
    let streamer = cluster.submit(
        "-q small -M 25",
        &format!(
            "dd if=/dev/zero of={0} bs=1M count=100 oflag=dsync && cksum {0} && sleep 0.5",
            on_disk.path().display()
        ),
    );
    cluster.await_state(streamer, "DONE");
    wait_for("eight processes", || cluster.read("forked").len() == 8);
    cluster.ok("csub -K sleep 0.6");
    let job = cluster.job(sharers);
    assert!(
        job["reason"].is_null()
            && (200 << 20..300 << 20).contains(&job["memory_bytes"].as_u64().unwrap()),
        "{job:#}"
    );
}

macro_rules! with_each_tracking {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn usual() {
                super::$test(super::Tracking::Usual);
            }

            #[test]
            fn v2() {
                super::$test(super::Tracking::V2);
            }

            #[test]
            fn process_tree() {
                super::$test(super::Tracking::ProcessTree);
            }
        }
    )*};
}

with_each_tracking!(
    no_process_outlives_its_job,
    a_stopped_job_stands_still_and_can_be_resumed_or_killed,
    memory_is_limited_and_usage_is_recorded,
    shared_pages_count_once_and_file_cache_not_at_all
);

#[test]
fn a_run_limit_sends_usr2_int_term_and_kill() {
    let cluster = Cluster::new(
        "cluster: {hosts: [h1]}\nqueues: [{name: q, runlimit: 2s}]\ngeneral: {runaway_job_grace_period: 1}",
    );
    let job = cluster.await_state(cluster.submit("", &log_signals("USR2 INT TERM")), "EXIT");
    assert_eq!(
        (cluster.read("signals"), job["signal"].clone()),
        ("USR2\nINT\nTERM\n".into(), 9.into())
    );
    assert!(
        job["run_time_s"].as_f64() > Some(3.5) && job["reason"] == "Killed at its run limit of 2s",
        "{job:#}"
    );
}

#[test]
fn a_memlimit_is_summed_over_hosts_and_sends_int_term_and_kill() {
    let cluster = Cluster::new(
        "cluster: {hosts: [{name: 'h[1-2]', maxslots: 1}]}\nqueues: [{name: q, memlimit: 100M}]",
    );
    let line = format!(
        "({}; claunch -z 'h1 h2' '{}') & {}",
        until_exists("ready"),
        hold_memory(60),
        log_signals("INT TERM")
    );
    let job = cluster.await_state(cluster.submit("-n 2", &line), "EXIT");
    assert_eq!(
        (cluster.read("signals"), job["reason"].clone()),
        ("INT\nTERM\n".into(), "Killed at its queue's memory limit of 100M".into())
    );
}

#[test]
fn real_load_past_a_threshold_suspends_a_job_until_it_is_back() {
    let yaml = |bounds: &str| {
        format!(
            "cluster: {{hosts: [{{name: h1, maxslots: 2, thresholds: [mem {bounds}]}}]}}\nqueues: [{{name: q}}]"
        )
    };
    let cluster = Cluster::new(&yaml("1M/1K"));
    let id = cluster.submit("", &until_exists("go"));
    cluster.reconfigure(&yaml("2P/1P")).ok();
    cluster.await_state(id, "SSUSP");
    assert_eq!(cluster.host_status("h1"), "closed_Busy");
    cluster.write("go", "");
    cluster.reconfigure(&yaml("1M/1K")).ok();
    cluster.await_state(id, "DONE");
}

#[test]
fn a_job_is_in_a_cgroup_of_its_own_on_as_many_processors_as_it_has_slots() {
    if has_cgroups() && has_prerequisite("two processors", "test $(nproc) -ge 2") {
        let cluster = Cluster::new(
            "cluster: {hosts: [{name: h1, define_ncpus: threads}]}\nqueues: [{name: q}]\ngeneral: {cgroup: acct cpu}",
        );
        let line = format!(
            "grep Cpus_allowed_list /proc/self/status > cpus.$CB_JOBID; nproc > count; cat /proc/self/cgroup > cgroup; {}",
            until_exists("go")
        );
        let [first, second] =
            [(); 2].map(|()| cluster.await_line(&format!("cpus.{}", cluster.submit("", &line))));
        assert_ne!(first, second);
        assert_eq!(cluster.await_line("count"), "1");
        let own = cluster.ok("cat /proc/self/cgroup");
        let theirs = cluster.await_line("cgroup");
        assert!(
            theirs.contains("/capstan-")
                && own.lines().zip(theirs.lines()).all(|(own, theirs)| theirs.starts_with(own)),
            "{theirs}"
        );
    }
}

/// Two harmless devices, `/dev/full` and `/dev/random`, stand in for the GPUs.
fn gpus_are_exported_and_fenced(tracking: Tracking) {
    let yaml = "cluster: {hosts: [{name: h1, maxslots: 4, gpu_devices: /dev/full /dev/random}]}\nqueues: [{name: q}]\ngeneral: {cgroup: acct gpu}";
    let Some(cluster) = cluster_with(tracking, yaml) else { return };
    if !has_cgroups() {
        return;
    }
    let probe = "opens=; for node in full random zero; do head -c 1 /dev/$node > /dev/null && opens=\"$opens $node\"; done";
    let line = format!(
        "{probe}; echo \"[$CUDA_VISIBLE_DEVICES]$opens\" > seen.$CB_JOBID; {}",
        until_exists("go")
    );
    let seen = ["0.25", "1", "0.25", "0"].map(|gpus| {
        let id = cluster.submit(&format!("-R 'rusage[gpu={gpus}]'"), &line);
        cluster.await_line(&format!("seen.{id}"))
    });
    assert_eq!(seen, ["[0] full zero", "[1] random zero", "[0] full zero", "[] zero"]);
}

#[test]
fn gpus_are_fenced_by_the_usual_cgroups() {
    gpus_are_exported_and_fenced(Tracking::Usual);
}

#[test]
fn gpus_are_fenced_by_ebpf() {
    gpus_are_exported_and_fenced(Tracking::V2);
}

#[test]
fn gpus_are_found_through_nvml() {
    let mut cluster = Cluster::empty();
    cluster.write("nvml.c", include_str!("nvml.c"));
    cluster.ok("cc -shared -fPIC -o libnvidia-ml.so.1 nvml.c");
    cluster.wrapper = vec!["env".into(), format!("LD_LIBRARY_PATH={}", cluster.path("").display())];
    let cluster = cluster.started(PLAIN);
    cluster.ok("csub -K -o out -n 2 -R 'rusage[gpu=1.5]' 'echo $CUDA_VISIBLE_DEVICES'");
    assert_eq!(cluster.read("out"), "0,1,2\n");
    cluster.run("csub -R 'rusage[gpu=4]' true").refused("have 3");
}

#[test]
fn a_host_that_cannot_launch_is_closed_and_the_job_runs_elsewhere() {
    let cluster = Cluster::new("cluster: {hosts: [h1, h2]}\nqueues: [{name: q, hosts: h1+ h2}]");
    cluster.ok("rm -r dir/agents/h1/scripts; echo 'echo $CB_EXEC_HOST' | csub -K -o out");
    assert_eq!(
        (cluster.read("out"), cluster.host_status("h1")),
        ("h2\n".into(), "closed_Adm".into())
    );
    assert!(cluster.ok("chosts -l h1").contains("job 1 could not start: cannot write"));
}

#[test]
fn a_switch_of_queue_moves_the_kernels_cap_too() {
    let cluster = Cluster::new(
        "cluster: {hosts: [{name: h1, maxslots: 3}]}\nqueues: [{name: q, memlimit: 20M}, {name: big, memlimit: 1G}, {name: free}]",
    );
    let jobs = [(); 2].map(|()| {
        cluster.submit(
            "",
            &format!("{}; head -c 60m /dev/zero | tail > /dev/null", until_exists("go")),
        )
    });
    cluster.ok("cswitch big 1; cswitch free 2; csub -K touch go");
    for id in jobs {
        cluster.await_state(id, "DONE");
    }
}

#[test]
fn a_pre_execution_command_uses_none_of_the_run_limit_on_any_host() {
    let cluster = Cluster::new(
        "cluster: {hosts: [{name: 'h[1-2]', maxslots: 1}]}\nqueues: [{name: q, hosts: h1+ h2}]",
    );
    let job = cluster
        .await_state(cluster.submit("-n 2 -W 6s -E 'sleep 5'", "claunch h2 sleep 1.5"), "DONE");
    assert!(job["run_time_s"].as_f64() < Some(6.0), "{job:#}");
}

#[test]
fn a_job_that_follows_another_at_once_has_nothing_of_its_cgroup() {
    if !has_cgroups() {
        return;
    }
    let cluster = Cluster::simple(1);
    cluster.ok("csadmin qinact q");
    cluster.submit("", "n=0; while [ $((n += 1)) -lt 400000 ]; do :; done");
    cluster.submit("", "cat /proc/self/cgroup > second");
    cluster.submit("-M 20", "true");
    cluster.submit("", "head -c 60m /dev/zero | tail > /dev/null");
    cluster.ok("csadmin qact q");
    cluster.await_state(4, "DONE");
    let cpu = |id| cluster.job(id)["cpu_time_s"].as_f64().unwrap();
    assert!(cpu(2) < cpu(1) / 2.0, "{} after {}", cpu(2), cpu(1));
    assert!(
        cluster.read("second").contains("/2.1\n") && !cluster.read("second").contains("/1.1\n")
    );
}
