//! Tests the controller and its agents with damaged stores, damaged files and full disks.

use crate::harness::{Cluster, has_namespaces};

const SITE: &str = "cluster: {hosts: [{name: h1, maxslots: 1}]}\nqueues: [{name: q}]";

/// Runs SQL directly on the controller's store.
fn damage(cluster: &Cluster, sql: &str) {
    let store = rusqlite::Connection::open(cluster.path("dir/state/capstan.db")).unwrap();
    store.execute_batch(sql).unwrap();
}

fn log(cluster: &Cluster) -> String {
    cluster.server.as_ref().unwrap().so_far().stderr
}

fn reason(cluster: &Cluster, id: u64) -> String {
    cluster.job(id)["reason"].as_str().unwrap().into()
}

#[test]
fn a_job_whose_command_is_lost_fails_alone() {
    let cluster = Cluster::new(SITE);
    cluster.ok("for n in 1 2 3; do csub -H -o /dev/null true; done");
    damage(
        &cluster,
        "DELETE FROM payloads WHERE id = 1; UPDATE payloads SET environment_difference = x'3f00' WHERE id = 2",
    );
    cluster.ok("cresume 1 2 3");
    cluster.await_state(3, "DONE");
    for id in [1, 2] {
        assert!(reason(&cluster, id).contains(&format!("the command of job {id} is missing")));
        assert!(log(&cluster).contains(&format!("job {id} has failed")));
    }
    assert!(!log(&cluster).contains("going back"), "{}", log(&cluster));
}

#[test]
fn a_garbled_record_is_named_and_stops_neither_the_start_nor_a_listing() {
    let mut cluster = Cluster::new(SITE);
    cluster.ok("csub -K -o /dev/null true; for n in 2 3 4 5; do csub -H -J 'a[1-3]' true; done");
    cluster
        .ok("csub -w 'done(2)' true; csub -H -o /dev/null true; cmod -J kept 7; csadmin qclose q");
    cluster.ok("csadmin qopen q; csub -w 'done(2[3])' true; csadmin qclose q");
    cluster.server = None;
    damage(
        &cluster,
        r#"UPDATE jobs SET record = '{' WHERE id IN (1, 2);
        UPDATE jobs SET request = '{}' WHERE id = 3;
        UPDATE shared SET record = replace(record, '"step":1', '"step":0') WHERE id = 4;
        UPDATE jobs SET record = CAST(x'ff' AS TEXT) WHERE id = 5;
        UPDATE usage SET record = ''; UPDATE hardware SET record = '[]'; UPDATE switches SET switch = '?';
        UPDATE events SET at_ms = -1; UPDATE configurations SET policies = '{'"#,
    );
    cluster.start_server();
    for id in 1..=5 {
        assert_eq!(cluster.job(id)["state"], "EXIT");
        assert!(reason(&cluster, id).contains("record in the store is damaged"));
    }
    for name in
        ["job 2[1] has failed", "job 5[1] has failed", "the usage of", "host h1", "closing of q"]
    {
        assert!(log(&cluster).contains(name), "{name}: {}", log(&cluster));
    }
    assert_eq!([&cluster.job(6)["cause"], &cluster.job(8)["cause"]], ["dependency-lost"; 2]);
    cluster.ok("cjobs -a -u all -l && sacct -a && chist -l 7 && cresume 7");
    cluster.run("crequeue 2").refused("submit it anew");
    cluster.await_state(7, "DONE");
}

#[test]
fn garbled_accounts_stop_the_start_and_are_named() {
    let mut cluster = Cluster::new(SITE);
    cluster.ok("sacctmgr -i add account lab");
    cluster.server = None;
    damage(&cluster, "UPDATE accounting SET record = '{'");
    cluster.run("capstan server").refused("all accounts and QOS");
    damage(&cluster, "DELETE FROM accounting");
    cluster.start_server();
}

#[test]
fn a_store_that_is_emptied_or_deleted_is_not_taken_for_a_new_cluster() {
    let mut cluster = Cluster::new(SITE);
    cluster.ok("csub -H true && csadmin backup saved");
    for loss in [": > dir/state/capstan.db", "rm dir/state/capstan.db"] {
        cluster.server = None;
        cluster.ok(loss);
        cluster.run("capstan server").refused("csadmin restore");
        cluster.run("capstan up -- true").refused("csadmin restore");
        cluster.ok("csadmin restore saved");
        cluster.start_server();
        assert_eq!(cluster.json("cjobs").len(), 1);
        assert!(cluster.submit("-H", "true") > 10_000_000);
    }
}

#[test]
fn a_full_disk_leaves_cb_yaml_and_its_predecessor_as_they_were() {
    if !has_namespaces() {
        return;
    }
    let cluster = Cluster::empty();
    for queue in ["first", "second", "third"] {
        cluster.write(queue, format!("cluster: {{hosts: [h1]}}\nqueues: [{queue}]\n"));
    }
    let lines = "mount -t tmpfs -o size=32m,mode=755 tmpfs dir
        capstan up --config first -- true && chmod 640 dir/cb.yaml && capstan up --config second -- true || exit
        cat /dev/zero > dir/filler
        capstan up --config third -- true || capstan up --config third -- true || echo refused
        cd dir; grep queues cb.yaml*; stat -c %a cb.yaml*; ls -A | grep -c cb.yaml";
    cluster.write("session.sh", lines);
    assert_eq!(
        cluster.ok("unshare -m sh session.sh"),
        "refused\ncb.yaml:queues: [second]\ncb.yaml.previous:queues: [first]\n640\n640\n2\n"
    );
}

#[test]
fn a_script_that_no_host_has_room_for_is_held_and_closes_none() {
    if !has_namespaces() {
        return;
    }
    let mut cluster = Cluster::empty();
    cluster.mounts =
        Some("mkdir -p dir/agents && mount -t tmpfs -o size=4m,mode=755 tmpfs dir/agents".into());
    let cluster =
        cluster.started("cluster: {hosts: [{name: 'h[1-4]', maxslots: 1}]}\nqueues: [{name: q}]");
    cluster.write("large.sh", format!("#!/bin/sh\nexit 0\n{}\n", "#".repeat(6_000_000)));
    cluster.ok("csub -o /dev/null < large.sh");
    assert_eq!(cluster.await_state(1, "PSUSP")["attempts"], 3);
    assert!(reason(&cluster, 1).contains("No space left"), "{}", reason(&cluster, 1));
    assert!(cluster.json("chosts").iter().all(|host| host["status"] == "ok"));
    cluster.ok("echo true | csub -K -n 4 -o /dev/null");
}
