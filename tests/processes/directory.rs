//! Checks that users keep their names and groups while the directory service is down.
//!
//! The daemons have a private `/etc`. Emptying a file there simulates an outage that NSS reports as
//! "not found". Making a file impossible to open simulates an outage that NSS reports as an error.

use std::fs;

use crate::harness::{Cluster, has_namespaces, wait_for};

const ANN: u32 = 4001;
const NAMELESS: u32 = 4003;
const ROOT_ONLY: &str = "root:x:0:0::/:/bin/sh\n";
const GROUPS: &str = "ann:x:4001:\ncae:x:5000:ann\neda:x:5001:ann\n";
const SITE: &str =
    "cluster: {hosts: [{name: h1, maxslots: 4}]}\nqueues: [{name: q, usermaxslots: 1}]";
pub(super) const PRIVATE_ETC: &str = "mount --bind etc /etc";

/// Ends an outage, by putting complete `passwd` and `group` files in the private `/etc`.
fn restore_directory(cluster: &Cluster) {
    let ann = format!("ann:x:4001:4001::{}:/bin/bash\n", cluster.path("home").display());
    for (name, text) in [("passwd", &*format!("{ROOT_ONLY}{ann}")), ("group", GROUPS)] {
        cluster.write("etc/new", text);
        fs::rename(cluster.path("etc/new"), cluster.path("etc").join(name)).unwrap();
    }
}

/// Returns a cluster that has yet to start, whose daemons will know a user `ann` with her home in
/// `home`. Returns `None` if the test must be skipped.
pub(super) fn with_ann() -> Option<Cluster> {
    if !has_namespaces() {
        return None;
    }
    let mut cluster = Cluster::empty();
    cluster.ok("mkdir etc home; chown 4001 home");
    cluster.write("etc/nsswitch.conf", "passwd: files\ngroup: files\n");
    restore_directory(&cluster);
    cluster.mounts = Some(PRIVATE_ETC.into());
    Some(cluster)
}

/// Returns the groups of a job that ann submits with this gid. A new gid makes the agent look the
/// groups up again.
fn groups_of_job(cluster: &Cluster, gid: u32) -> String {
    cluster
        .ok(&format!("setpriv --reuid {ANN} --regid {gid} --clear-groups csub -K -oo out id -G"));
    cluster.read("out").trim().into()
}

fn await_log(cluster: &Cluster, text: &str) {
    wait_for(text, || cluster.agents["h1"].so_far().stderr.contains(text));
}

#[test]
fn after_newgrp_a_job_keeps_the_login_group() {
    let Some(cluster) = with_ann() else { return };
    assert_eq!(groups_of_job(&cluster.started(SITE), 5000), "5000 4001 5001");
}

#[test]
fn a_job_waits_for_its_groups_through_a_short_outage() {
    let Some(cluster) = with_ann() else { return };
    let cluster = cluster.started(SITE);
    cluster.run_as(ANN, "csub -H -o out id -G").ok();
    cluster.write("etc/passwd", ROOT_ONLY);
    cluster.ok("cresume 1");
    await_log(
        &cluster,
        "new jobs of user ann wait for their groups: the host does not know uid 4001",
    );
    cluster.ok("csub -K -o /dev/null true");
    assert!(!cluster.path("out").exists());
    restore_directory(&cluster);
    cluster.await_state(1, "DONE");
    assert_eq!(cluster.read("out"), "4001 5000 5001\n");
}

#[test]
fn a_long_outage_postpones_a_job_and_closes_no_host() {
    let Some(cluster) = with_ann() else { return };
    let cluster = cluster.started(SITE);
    cluster.ok("rm etc/group; ln -s group etc/group");
    cluster.run_as(ANN, "csub -o out id -G").ok();
    let why = "the groups of user ann cannot be looked up: the directory service fails";
    wait_for("the refusal", || cluster.ok("chist -l 1 | tr -s ' \\n' ' '").contains(why));
    assert!(!cluster.path("out").exists());
    assert_eq!(cluster.job(1)["state"], "PEND");
    restore_directory(&cluster);
    cluster.ok("cmod -b +1s 1");
    cluster.await_state(1, "DONE");
    assert_eq!(cluster.read("out"), "4001 5000 5001\n");
}

#[test]
fn a_group_that_vanishes_is_kept_and_one_that_the_user_has_left_is_not() {
    let Some(cluster) = with_ann() else { return };
    let cluster = cluster.started(SITE);
    assert_eq!(groups_of_job(&cluster, 7001), "7001 4001 5000 5001");
    cluster.write("etc/group", "");
    assert_eq!(groups_of_job(&cluster, 7002), "7002 4001 5000 5001");
    await_log(&cluster, "keep group 5000, which has vanished");
    cluster.write("etc/group", "cae:x:5000:\neda:x:5001:ann\n");
    assert_eq!(groups_of_job(&cluster, 7003), "7003 4001 5001");
}

#[test]
fn a_host_may_lack_the_account_only_if_it_has_no_directory_service() {
    let Some(mut cluster) = with_ann() else { return };
    cluster.configure(SITE);
    cluster.start_server();
    cluster.ok("cp -r etc other");
    cluster.write("other/passwd", ROOT_ONLY);
    cluster.mounts = Some("mount --bind other /etc".into());
    cluster.start_agent("h1");
    assert_eq!(groups_of_job(&cluster, 7001), "7001");

    cluster.write("other/nsswitch.conf", "passwd: files unreachable\n");
    cluster.run_as(NAMELESS, "csub -K -o /dev/null true").ok();
    cluster.run_as(ANN, "csub -o waits id -G").ok();
    await_log(&cluster, "new jobs of user ann wait for their groups");
    assert!(!cluster.path("waits").exists());
}

#[test]
fn a_submitter_waits_for_their_name_and_a_uid_without_one_does_not() {
    let Some(cluster) = with_ann() else { return };
    let cluster = cluster.started(SITE);
    cluster.run_as(ANN, "csub -H true").ok();
    cluster.write("etc/passwd", ROOT_ONLY);
    wait_for("the next look-up", || cluster.run_as(ANN, "CB_PATIENCE=0 cjobs").code != Some(0));
    cluster.run_as(ANN, "CB_PATIENCE=0 csub true").refused("it was `ann`, and is now unknown");
    cluster.run_as(NAMELESS, "csub -K -o /dev/null true").ok();
    assert_eq!(cluster.job(2)["user"], "4003");

    cluster.ok("rm etc/passwd; ln -s passwd etc/passwd");
    cluster.run_as(4004, "CB_PATIENCE=0 csub true").refused("cannot look up your name (uid 4004)");
    let waiting = cluster.start(&format!("setpriv --reuid {ANN} csub -H true"));
    wait_for("it to wait", || waiting.so_far().stderr.contains("cannot look up your name"));
    assert_eq!(cluster.json("cjobs -u all").len(), 1);
    restore_directory(&cluster);
    waiting.finish().ok();
    assert_eq!(cluster.job(3)["user"], "ann");
}

#[test]
fn a_uid_that_has_jobs_under_a_name_keeps_that_name_and_its_limits() {
    let Some(cluster) = with_ann() else { return };
    let mut cluster = cluster.started(SITE);
    cluster.run_as(ANN, "csub -o /dev/null 'echo > ready; sleep 99'").ok();
    cluster.await_line("ready");
    cluster.server = None;
    cluster.write("etc/passwd", ROOT_ONLY);
    cluster.start_server();
    cluster.run_as(ANN, "csub true").ok();
    assert_eq!(cluster.job(2)["user"], "ann");
    wait_for("the limit", || cluster.job(2)["cause"] == "slot-limit");
}

#[test]
fn a_system_group_keeps_its_members_through_an_outage() {
    let Some(cluster) = with_ann() else { return };
    let cluster = cluster.started(
        "cluster: {hosts: [h1]}\nusergroups: [{name: cae, members: '@system'}]
queues: [{name: q, users: cae}]\ngeneral: {system_group_interval: 1s}",
    );
    cluster.write("etc/group", "");
    let server = cluster.server.as_ref().unwrap();
    wait_for("the next look-up", || server.so_far().stderr.contains("does not know cae"));
    cluster.run_as(ANN, "csub -H -q q true").ok();
}
