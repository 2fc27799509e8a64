//! Checks that `capstan doctor` finds each fault, and that the remedy it prints works.

use serde_json::Value;

use crate::harness::{Cluster, has_faketime, has_namespaces, is_root, wait_for};

const SITE: &str =
    "cluster: {listen: '127.0.0.1:0', hosts: [{name: 'h[1-2]', maxslots: 2}]}\nqueues: [{name: q}]";

fn site() -> Cluster {
    let mut cluster = Cluster::empty();
    cluster.configure(SITE);
    cluster.start_server();
    cluster.start_agent("h1");
    cluster.join("h2", "");
    cluster
}

/// Runs a doctor command line, and returns the findings of one check. Also asserts that faults, and
/// only faults, have remedies, and that the exit code matches the verdicts.
#[track_caller]
fn findings(cluster: &Cluster, line: &str, check: &str) -> Vec<Value> {
    let result = cluster.run(&format!("{line} --json"));
    let all: Vec<Value> = serde_json::from_str(&result.stdout).expect(&result.stderr);
    let is_fault =
        |finding: &Value| finding["verdict"] == "warning" || finding["verdict"] == "failed";
    assert!(
        all.iter().all(|finding| is_fault(finding) == finding["remedy"].is_string()),
        "{all:#?}"
    );
    assert_eq!(result.code, Some(all.iter().any(|finding| finding["verdict"] == "failed").into()));
    all.into_iter().filter(|finding| finding["check"] == check).collect()
}

/// Asserts that a check has a finding with this verdict and with `text` in its detail. Returns the
/// finding's remedy.
#[track_caller]
fn assert_finds(cluster: &Cluster, line: &str, [check, status, text]: [&str; 3]) -> String {
    let all = findings(cluster, line, check);
    let found = all
        .iter()
        .find(|row| row["verdict"] == status && row["detail"].as_str().unwrap().contains(text));
    found.unwrap_or_else(|| panic!("{all:#?}"))["remedy"].as_str().unwrap_or_default().into()
}

const ON_CONTROLLER: &str = "capstan doctor";
const ON_JOINED_HOST: &str = "capstan doctor --dir h2";

#[test]
fn a_sound_cluster_has_no_errors_and_an_empty_directory_stays_empty() {
    let cluster = site();
    for line in [ON_CONTROLLER, ON_JOINED_HOST] {
        assert!(!cluster.ok(line).contains("FAILED"));
        for check in ["controller", "certificates", "clock", "permissions", "policies"] {
            assert_finds(&cluster, line, [check, "ok", ""]);
        }
    }
    let workdir = Cluster::empty();
    assert!(
        assert_finds(&workdir, ON_CONTROLLER, ["controller", "warning", "no cluster"])
            .contains("capstan up")
    );
    assert_eq!(workdir.ok("ls -A dir"), "");
}

#[test]
fn the_remedies_for_permissions_work_as_they_are_printed() {
    let cluster = site();
    for (line, damage, text) in [
        (ON_CONTROLLER, "chmod o+rx dir/state", "the store"),
        (ON_CONTROLLER, "chmod o+w dir/cb.yaml", "take over the cluster"),
        (ON_CONTROLLER, "chmod o+w dir/bin", "take over the cluster"),
        (ON_JOINED_HOST, "chmod g+r h2/credentials", "this host's key"),
    ] {
        cluster.ok(damage);
        cluster.ok(&assert_finds(&cluster, line, ["permissions", "failed", text]));
        assert_finds(&cluster, line, ["permissions", "ok", ""]);
    }
    assert_finds(&cluster, ON_CONTROLLER, ["cb.yaml", "ok", ""]);
    cluster.ok("echo '# later' >> dir/cb.yaml");
    assert_finds(
        &cluster,
        ON_CONTROLLER,
        ["cb.yaml", "warning", "differs from the configuration in force"],
    );
    cluster.write("dir/cb.yaml", SITE.replace("maxslots: 2", "maxslots: many"));
    assert_finds(&cluster, ON_CONTROLLER, ["cb.yaml", "failed", "many"]);
}

#[test]
fn doctor_checks_who_owns_a_file_and_who_is_shut_out() {
    if is_root() {
        let cluster = site();
        for (line, path) in [
            (ON_CONTROLLER, "dir/cb.yaml"),
            (ON_JOINED_HOST, "h2/credentials"),
            (ON_CONTROLLER, "dir"),
        ] {
            cluster.ok(&format!("chown 4001 {path}"));
            cluster.ok(&assert_finds(
                &cluster,
                line,
                ["permissions", "failed", "uid 4001 can change"],
            ));
            assert_finds(&cluster, line, ["permissions", "ok", ""]);
        }
        cluster.ok("chgrp 4001 dir && chmod 770 dir");
        assert_finds(&cluster, ON_CONTROLLER, ["permissions", "warning", "group 4001 can write"]);
        assert_finds(
            &cluster,
            ON_CONTROLLER,
            ["permissions", "warning", "other users cannot enter"],
        );
        let stranger = format!("setpriv --reuid 4002 --regid 4002 --clear-groups {ON_CONTROLLER}");
        assert_finds(&cluster, &stranger, ["directory", "failed", "cannot enter"]);
        assert_finds(&cluster, &stranger, ["controller", "skipped", "cannot enter"]);
        cluster.run_as(4002, "capstan cjobs").refused("you cannot enter that directory");
    }
}

#[test]
fn doctor_tells_a_stopped_agent_from_a_revoked_host_and_from_a_stopped_controller() {
    let mut cluster = site();
    cluster.ok("csadmin hclose -C fan h1");
    cluster.ok(&assert_finds(&cluster, ON_CONTROLLER, ["agent", "warning", "closed: fan"]));
    assert_eq!(cluster.host_status("h1"), "ok");
    cluster.ok("mkdir dir/agents/h2");
    cluster.agents.remove("h2");
    wait_for("h2 to go", || cluster.host_status("h2") == "unavail");
    assert_finds(&cluster, ON_CONTROLLER, ["agent", "warning", "h2 has run here too"]);
    cluster.agents.clear();
    wait_for("the hosts to go", || {
        cluster.json("chosts").iter().all(|host| host["status"] == "unavail")
    });
    assert_finds(&cluster, ON_CONTROLLER, ["agent", "failed", "h1 is not connected"]);
    assert!(
        assert_finds(&cluster, ON_JOINED_HOST, ["controller", "failed", "nothing relays"])
            .contains("capstan agent")
    );
    cluster.ok("csadmin revoke h2");
    assert!(
        assert_finds(&cluster, ON_JOINED_HOST, ["controller", "failed", "revoked"])
            .contains("csadmin invite")
    );
    cluster.server = None;
    assert_finds(
        &cluster,
        ON_JOINED_HOST,
        ["controller", "failed", "cannot be reached at 127.0.0.1:"],
    );
    assert!(
        assert_finds(&cluster, ON_CONTROLLER, ["controller", "failed", "does not answer"])
            .contains("capstan server")
    );
    cluster.write("h2/credentials", "torn");
    assert_finds(&cluster, ON_JOINED_HOST, ["certificates", "failed", "cannot be used"]);
}

#[test]
fn doctor_finds_a_clock_that_is_off_from_either_end() {
    if has_faketime() {
        let mut cluster = site();
        cluster.wrapper = cluster.with_faketime(&["FAKETIME=-2h"]);
        cluster.agents.remove("h2");
        cluster.add_agent("h2", cluster.daemon(&["agent", "--dir", "h2"]));
        assert_finds(
            &cluster,
            &format!("{} {ON_JOINED_HOST}", cluster.wrapper.join(" ")),
            ["clock", "warning", "behind"],
        );
        cluster.ok("csub -K -m h2 true");
        assert_finds(&cluster, ON_CONTROLLER, ["clock", "warning", "of h2"]);
    }
}

#[test]
fn doctor_compares_the_gpus_that_are_there_with_those_that_are_offered() {
    let cluster = Cluster::new("cluster: {hosts: [{name: h1, gpus: 64}]}\nqueues: [{name: q}]");
    assert_finds(&cluster, ON_CONTROLLER, ["gpus", "warning", "offers jobs 64 GPUs"]);
    cluster.write("nvml.c", include_str!("nvml.c"));
    cluster.ok("cc -shared -fPIC -o libnvidia-ml.so.1 nvml.c");
    let with_driver = format!("LD_LIBRARY_PATH=$PWD {ON_CONTROLLER}");
    assert!(
        assert_finds(&cluster, &with_driver, ["gpus", "warning", "there are now 3"])
            .contains("restart")
    );
    cluster
        .reconfigure(
            "cluster: {hosts: [{name: h1, gpu_devices: /dev/absent}]}\nqueues: [{name: q}]",
        )
        .ok();
    assert_finds(&cluster, ON_CONTROLLER, ["gpus", "failed", "/dev/absent"]);
}

#[test]
fn doctor_says_what_cgroups_an_agent_has_or_would_have() {
    if is_root() && has_namespaces() {
        let hide = "mount -t tmpfs none /sys/fs/cgroup";
        let mut cluster = Cluster::empty();
        assert_finds(
            &cluster,
            &format!("unshare -m sh -c '{hide} && {ON_CONTROLLER} $0'"),
            ["cgroups", "warning", "would have none"],
        );
        let says_none = |cluster: &Cluster| {
            findings(cluster, ON_CONTROLLER, "cgroups")[0]["detail"].to_string().contains("none")
        };
        assert!(!says_none(&cluster));
        cluster.mounts = Some(hide.into());
        let cluster = cluster.started("cluster: {hosts: [h1]}\nqueues: [{name: q}]");
        assert!(
            assert_finds(&cluster, ON_CONTROLLER, ["cgroups", "warning", "the agent has none"])
                .contains("Delegate=yes")
        );
        let with_cgroups = Cluster::simple(1);
        assert!(!says_none(&with_cgroups));
    }
}

#[test]
fn doctor_reports_a_policy_that_has_faulted() {
    let policy = "{host_order: {module: faulty.wasm, params: {fault: trap}}}";
    let cluster = Cluster::new(&format!(
        "cluster: {{hosts: [h1]}}\nqueues: [{{name: q, policies: {policy}}}]"
    ));
    cluster.ok("csub -K true");
    assert_finds(
        &cluster,
        ON_CONTROLLER,
        ["policies", "warning", "host_order policy of queue q, faulty.wasm"],
    );
}
