//! Tests the purging of old jobs under `general.history_retention`.

use crate::harness::{Cluster, until_exists, wait_for};

fn yaml(retention: &str) -> String {
    format!(
        "cluster: {{hosts: [{{name: h1, maxslots: 2}}]}}\nqueues: [{{name: q, fairshare: '[default, 1]'}}]
general: {{memperiod: 0.2, usage_half_life: 0, history_retention: {retention}}}"
    )
}

fn await_purge(cluster: &Cluster, id: u64) {
    wait_for("the purge", || cluster.run(&format!("chist {id}")).stderr.contains("is not found"));
}

#[test]
fn old_jobs_go_and_their_usage_and_ids_stay() {
    let mut cluster = Cluster::new(&yaml("unlimited"));
    cluster.ok("csub -K sleep 0.1 && csub -K -J 'a[1-3]' true");
    let usage =
        |cluster: &Cluster| cluster.json("cqueues")[0]["shares"][0]["slot_seconds"].as_f64();
    let before = usage(&cluster).unwrap();
    assert!(before > 0.0 && cluster.json("chist").len() == 4);
    cluster.reconfigure(&yaml("1ms")).ok();
    await_purge(&cluster, 2);
    assert!(cluster.json("chist -n 0").is_empty());
    for _ in 0..2 {
        cluster.server = None;
        cluster.start_server();
    }
    assert!((usage(&cluster).unwrap() - before).abs() < 1e-6);
    assert_eq!(cluster.submit("", "true"), 3);
    cluster.run("csub -w 'done(1)' true").refused("1");
}

#[test]
fn what_a_live_job_needs_is_spared() {
    let mut cluster = Cluster::new(&yaml("1ms"));
    let needed = cluster.submit("-H", "true");
    let dependent = cluster.submit(&format!("-H -w 'done({needed})'"), "true");
    let array = cluster
        .submit("-J 'a[1-2]'", &format!("[ $CB_JOBINDEX = 1 ] || {{ {}; }}", until_exists("go")));
    cluster.ok(&format!("cresume {needed}"));
    cluster.await_state(needed, "DONE");
    await_purge(&cluster, cluster.submit("", "true"));
    cluster.server = None;
    cluster.start_server();
    assert_eq!(cluster.json(&format!("chist {needed} {array}")).len(), 3);
    cluster.ok(&format!("cresume {dependent}; touch go"));
    for id in [dependent, needed, array] {
        await_purge(&cluster, id);
    }
    assert!(cluster.path(&format!("capstan-{dependent}.out")).exists());
}
