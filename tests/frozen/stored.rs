//! Checks that a release's directory, backup, credentials, components and fault files still work.

use capstan_api::tls::Credentials;
use serde_json::Value;

use super::{Release, releases};
use crate::harness::{Cluster, Postgres, has_postgres, is_root, wait_for};

fn jobs(cluster: &Cluster, name: &str) -> Vec<Value> {
    cluster.json(&format!("chist -u all -n 0 -J '{name}'"))
}

fn id(cluster: &Cluster, name: &str) -> u64 {
    jobs(cluster, name)[0]["id"].as_u64().unwrap()
}

/// Starts a controller on the release's directory, and waits until it finds that no host is there.
pub(super) fn open(release: &Release) -> Cluster {
    let mut cluster = release.unpack("stored");
    cluster.start_server();
    for name in ["running", "unreported"] {
        cluster.await_state(id(&cluster, name), "UNKWN");
    }
    cluster
}

/// Asserts that the release's jobs, accounts, usage and token are all there, and that its policy
/// modules are in force.
fn assert_intact(cluster: &Cluster) {
    let ends = ["done", "failed", "overdue", "unstarted", "killed"].map(|name| {
        let job = jobs(cluster, name).remove(0);
        format!("{} {}", job["cause"].as_str().unwrap(), job["exit_code"])
    });
    assert_eq!(
        ends,
        ["finished 0", "finished 3", "run-limit 140", "not-started 127", "killed null"]
    );
    assert_eq!(["tasks", "sweep", "*"].map(|name| jobs(cluster, name).len()), [3, 5, 28]);
    assert_eq!(
        cluster.ok("sacctmgr -nP show qos high format=priority,usagefactor"),
        "100|2.000000\n"
    );
    let shares = cluster.json("sshare -a");
    let used = |user: &str| {
        shares.iter().find(|share| share["user"] == user).unwrap()["slot_seconds"].as_f64()
    };
    assert!(used("ann") > Some(1.0) && used("bob") >= Some(864_000.0), "{shares:#?}");
    assert_eq!(cluster.ok("csadmin metrics --token"), cluster.read("token"));
    assert!(
        cluster
            .json("csadmin policies")
            .iter()
            .all(|policy| policy["status"] == "ok" && policy["faults"] == 0)
    );
}

/// Returns the names of a queue's jobs in listing order, with each array named once.
fn order(cluster: &Cluster, queue: &str) -> String {
    let listed = cluster.json(&format!("cjobs -u all -q {queue}"));
    let mut names: Vec<_> = listed.iter().map(|job| job["name"].as_str().unwrap()).collect();
    names.dedup();
    names.join(" ")
}

#[test]
fn a_releases_directory_opens_intact_and_its_hosts_return() {
    for release in releases() {
        let mut cluster = open(&release);
        assert_intact(&cluster);
        assert_eq!(order(&cluster, "parked"), "script sweep waiting");
        assert_eq!(order(&cluster, "plain"), "moved short10 short20 short30");
        assert_eq!(cluster.run("csadmin ckconfig").stderr, "");

        cluster.start_agent("h1");
        assert_eq!(cluster.await_state(id(&cluster, "unreported"), "EXIT")["exit_code"], 7);
        let address = cluster.address_for_hosts();
        let credentials = Credentials::from_token(&cluster.read("h2/credentials")).unwrap();
        cluster.write("h2/credentials", Credentials { address, ..credentials }.to_token());
        cluster.ok("ckill -u all -J wide");
        cluster.add_agent("h2", cluster.daemon(&["agent", "--dir", "h2"]));
        assert_eq!(cluster.await_state(id(&cluster, "running"), "EXIT")["cause"], "lost");
        assert_eq!(cluster.submit("-H", "true"), id(&cluster, "wide") + 1);

        if is_root() {
            cluster.ok("csadmin qact parked");
            wait_for("its waiting jobs", || order(&cluster, "parked").is_empty());
            let all = cluster.json("chist -u all -n 0 -q parked");
            assert!(all.len() == 7 && all.iter().all(|job| job["exit_code"] == 42), "{all:#?}");
        }
        cluster.ok("csadmin rollback 1");
        assert_eq!(cluster.json("cqueues normal")[0]["description"], "The first draft");
    }
}

#[test]
fn a_releases_backup_is_restored() {
    for release in releases() {
        let mut cluster = release.unpack("stored");
        cluster.ok("rm -r dir && capstan csadmin restore backup");
        cluster.start_server();
        assert_intact(&cluster);
    }
}

#[test]
fn a_releases_store_moves_to_postgresql() {
    for release in releases() {
        if !has_postgres() {
            continue;
        }
        let mut cluster = release.unpack("stored");
        let postgres = Postgres::on_loopback();
        let store = format!("cluster:\n  store: '{}'\n", postgres.database());
        cluster.write("dir/cb.yaml", cluster.read("dir/cb.yaml").replacen("cluster:\n", &store, 1));
        cluster.ok("capstan csadmin migrate");
        cluster.start_server();
        assert_intact(&cluster);
    }
}

#[test]
fn a_releases_components_pass_the_check_and_its_fault_is_replayed() {
    for release in releases() {
        let workdir = release.unpack("stored");
        let checked =
            workdir.ok("capstan policy check dir/rust.wasm && capstan policy check dir/c.wasm");
        assert!(
            ["fairshare", "preemption", "host_order"].iter().all(|kind| checked.contains(kind)),
            "{checked}"
        );
        let result = workdir.run("capstan policy replay $(ls dir/faults/* | head -1)");
        assert!(
            format!("{result:?}").contains("told to refuse") && result.code != Some(0),
            "{result:?}"
        );
    }
}
