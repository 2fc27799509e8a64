//! Tests the renewal, expiry and revocation of hosts' certificates.

use serde_json::Value;

use crate::harness::{Cluster, has_faketime, until_exists, wait_for};

fn yaml(hosts: &str, lifetime: &str) -> String {
    format!(
        "cluster: {{listen: '127.0.0.1:0', certificate_lifetime: {lifetime}, hosts: [{{name: '{hosts}', maxslots: 2}}]}}
queues: [{{name: q}}]"
    )
}

fn with_hosts(lifetime: &str) -> Cluster {
    let mut cluster = Cluster::empty();
    cluster.configure(&yaml("n[1-3]", lifetime));
    cluster.start_server();
    for host in ["n1", "n2"] {
        cluster.join(host, "");
    }
    cluster
}

fn certificate(cluster: &Cluster, host: &str) -> Value {
    let mut all = cluster.json("csadmin certificates").into_iter();
    all.find(|row| row["host"] == host && row["kind"] == "host").unwrap_or_default()
}

#[test]
fn a_certificate_is_renewed_under_a_running_job_and_the_old_one_lapses() {
    let mut cluster = with_hosts("1d");
    let first = certificate(&cluster, "n1");
    let id = cluster.submit("-m n1", &until_exists("go"));
    cluster.await_state(id, "RUN");
    cluster.ok("mkdir old && cp n1/credentials old");
    // A shorter lifetime also applies to the certificates that have already been issued.
    cluster.reconfigure(&yaml("n[1-3]", "8s")).ok();
    let mut seen = vec![first["fingerprint"].clone()];
    wait_for("two renewals", || {
        cluster.ok("CB_ENVDIR=n1 cjobs");
        seen.push(certificate(&cluster, "n1")["fingerprint"].clone());
        seen.dedup();
        seen.len() > 2
    });
    cluster.reconfigure(&yaml("n[1-3]", "1d")).ok();
    wait_for("a lasting one", || {
        let time = |field: &str| certificate(&cluster, "n1")[field].as_f64().unwrap();
        time("expiry_time") - time("issue_time") > 80_000.0
    });
    cluster.run("capstan agent --dir old").refused("certificate is not honoured");
    assert_eq!(cluster.agents["n1"].so_far().stderr.matches("connected to the").count(), 1);
    cluster.ok("CB_ENVDIR=n1 csub -K -m n1 true");

    cluster.agents.remove("n1");
    cluster.add_agent("n1", cluster.daemon(&["agent", "--dir", "n1"]));
    cluster.write("go", "");
    assert_eq!(cluster.await_state(id, "DONE")["attempts"], 1);
}

#[test]
fn a_host_that_has_renewed_since_a_backup_returns_to_the_restored_cluster() {
    let mut cluster = with_hosts("1d");
    let address = cluster.address_for_hosts();
    let first = certificate(&cluster, "n1");
    cluster.agents.remove("n2");
    cluster.ok("csadmin backup copy && csadmin revoke n2");
    cluster.reconfigure(&yaml("n[1-3]", "20s")).ok();
    wait_for("a renewal", || certificate(&cluster, "n1")["fingerprint"] != first["fingerprint"]);
    cluster.server = None;
    let printed = cluster.ok("rm -r dir/state && csadmin restore copy");
    assert!(printed.contains("as they were then: n1, n2. Run `csadmin revoke` again"), "{printed}");
    cluster.start_server();
    cluster.reconfigure(&yaml("n[1-3]", "1d").replace("127.0.0.1:0", &address)).ok();
    cluster.ok("csub -K -m n1 true && CB_ENVDIR=n1 cjobs");
}

#[test]
fn a_host_can_join_and_leave_its_agent_to_be_started_later() {
    let mut cluster = with_hosts("1d");
    cluster.ok("capstan agent --dir n3 --join $(csadmin invite --parsable n3) --only-join");
    assert!(!cluster.path("n3/agents").exists());
    cluster.add_agent("n3", cluster.daemon(&["agent", "--dir", "n3"]));
    cluster.ok("csub -K -m n3 true");
}

#[test]
fn a_renewal_that_cannot_be_kept_stays_due() {
    let cluster = with_hosts("1d");
    cluster.ok("mv n1/credentials kept && mkdir n1/credentials");
    let first = certificate(&cluster, "n1");
    cluster.reconfigure(&yaml("n[1-3]", "2s")).ok();
    wait_for("a try", || cluster.agents["n1"].so_far().stderr.contains("is not renewed"));
    let listed = certificate(&cluster, "n1");
    assert!(listed["fingerprint"] == first["fingerprint"] && listed["status"] == "due", "{listed}");
}

#[test]
fn a_token_is_not_spent_beside_a_running_agent() {
    let cluster = with_hosts("1d");
    let token = cluster.ok("csadmin invite --parsable n1");
    cluster.run(&format!("capstan agent --dir n1 --join {token}")).refused("stop it first");
    cluster.ok("CB_ENVDIR=n1 csub -K -m n1 true");
    assert!(cluster.json("csadmin certificates").iter().any(|row| row["kind"] == "invitation"));
}

#[test]
fn a_host_that_was_away_past_its_certificate_must_join_again() {
    if has_faketime() {
        let mut cluster = Cluster::empty();
        cluster.configure(&yaml("n1", "2"));
        cluster.write("offset", "+0");
        let file = format!("FAKETIME_TIMESTAMP_FILE={}", cluster.path("offset").display());
        cluster.wrapper = cluster.with_faketime(&[&file, "FAKETIME_NO_CACHE=1"]);
        cluster.start_server();
        cluster.wrapper.clear();
        cluster.join("n1", "");
        cluster.agents.clear();
        for (offset, status, message) in
            [("+25h", "due", "due for renewal"), ("+49h", "expired", "expired")]
        {
            cluster.ok(&format!("echo {offset} > next && mv next offset"));
            wait_for(status, || certificate(&cluster, "n1")["status"] == status);
            let report = cluster.ok("capstan doctor");
            assert!(
                report.lines().any(|line| line.contains("of n1") && line.contains(message)),
                "{report}"
            );
        }
        cluster.run("capstan agent --dir n1").refused("has expired; join again");
        cluster.join("n1", "");
        cluster.ok("csub -K true");
    }
}

#[test]
fn a_revoked_host_is_cut_off_at_once_and_until_it_is_invited_again() {
    let mut cluster = with_hosts("1");
    let id = cluster.submit("-m n1", &format!("echo > started; {}; exit 5", until_exists("go")));
    cluster.await_line("started");
    let invitation = cluster.ok("csadmin invite --parsable n1");
    cluster.run("csadmin revoke ''").refused("none of these hosts");
    cluster.run("csadmin revoke n3").refused("none of these hosts");
    cluster.run("csadmin revoke n1 n9").refused("n9");
    assert_eq!(cluster.ok("csadmin revoke n1"), "Host <n1> is revoked\n");
    assert_eq!([cluster.host_status("n1"), cluster.host_status("n2")], ["unavail", "ok"]);
    cluster.await_state(id, "UNKWN");
    wait_for("its agent to hear", || cluster.agents["n1"].so_far().stderr.contains("revoked"));
    cluster.run("CB_ENVDIR=n1 cjobs").refused("may have been revoked");
    cluster.agents.remove("n1");
    cluster.run(&format!("capstan agent --dir n1 --join {invitation}")).refused("the token has");
    cluster.run("capstan agent --dir n1").refused("may have been revoked");

    cluster.join("n1", "");
    cluster.write("go", "");
    assert_eq!(cluster.await_state(id, "EXIT")["exit_code"], 5);

    // A host that has been removed from cb.yaml can be revoked too. Its certificate would otherwise
    // be valid again if the host were added back.
    cluster.reconfigure(&yaml("n1", "1")).ok();
    cluster.ok("csadmin revoke n2");
    assert_eq!(cluster.json("csadmin certificates").len(), 1);
}
