//! Tests backups, the move to PostgreSQL, and the stores that the controller refuses to use.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{
    Cluster, Postgres, has_namespaces, has_postgres, is_root, until_exists, wait_for,
};

fn yaml(store: Option<&str>) -> String {
    let store = store.map(|url| format!("store: '{url}', ")).unwrap_or_default();
    format!("cluster: {{{store}hosts: [{{name: h1, maxslots: 1}}]}}\nqueues: [{{name: q}}]")
}

/// Starts a cluster with a QOS and three jobs: job 1 is done, job 2 is running, and job 3 is
/// pending.
fn busy_cluster(store: Option<&str>) -> Cluster {
    let cluster = Cluster::new(&yaml(store));
    cluster.ok("sacctmgr -i add qos high priority=7 && csub -K true");
    cluster.submit("-r", &format!("echo >> runs; {}; exit 7", until_exists("go")));
    cluster.await_line("runs");
    cluster.ok("SHADE=red csub 'echo $SHADE >> shades'");
    cluster
}

/// Backs up the store `from`, and restores into `to`. Each is a PostgreSQL URL, or `None` for
/// SQLite.
fn a_backup_is_restored(from: Option<&str>, to: Option<&str>) {
    let mut cluster = busy_cluster(from);
    let stream = cluster.start("for n in $(seq 30); do csub -H true || exit; done");
    cluster.ok("csadmin backup copy");
    assert_eq!(
        std::fs::metadata(cluster.path("copy")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    cluster.run("csadmin backup copy").refused("copy exists");
    cluster.run("csadmin restore copy").refused("another controller");
    stream.finish().ok();
    cluster.write("go", "");
    cluster.await_state(3, "DONE");
    let last = cluster.submit("-H", "true");

    cluster.server = None;
    cluster.run("csadmin restore copy").refused("already holds a cluster");
    cluster.run("csadmin restore dir/cb.yaml").refused("not a database");
    cluster.ok("rm -r dir/state");
    if from.is_some() {
        cluster
            .run("CB_ENVDIR=new csadmin restore copy")
            .refused("of a cluster on PostgreSQL; first write");
    }
    cluster.configure(&yaml(to));
    assert!(cluster.ok("csadmin restore copy").contains("after the backup: 1."));
    cluster.start_server();
    // Job 2 ended after the backup was made, so the restored cluster cannot know how it ended.
    assert_eq!(cluster.await_state(2, "EXIT")["cause"], "lost");
    assert_eq!([1, 3].map(|id| cluster.job(id)["state"].clone()), ["DONE", "PSUSP"]);
    assert!(cluster.submit("", "true") > last && cluster.ok("sacctmgr show qos").contains("high"));
    assert_eq!([cluster.read("runs"), cluster.read("shades")], ["\n", "red\n"]);
    cluster.ok("cresume 3");
    cluster.await_state(3, "DONE");
    assert_eq!(cluster.read("shades"), "red\nred\n");
}

#[test]
fn a_restored_backup_repeats_no_job_and_no_id() {
    a_backup_is_restored(None, None);
}

#[test]
fn a_backup_of_postgresql_is_restored_into_another_database() {
    if has_postgres() {
        let postgres = Postgres::on_loopback();
        a_backup_is_restored(Some(&postgres.database()), Some(&postgres.database()));
    }
}

#[test]
fn one_command_moves_a_cluster_to_postgresql_under_its_jobs() {
    if !has_postgres() {
        return;
    }
    let postgres = Postgres::on_loopback();
    let mut cluster = busy_cluster(None);
    let url = postgres.database();
    cluster.run("csadmin migrate").refused("first add `store:");
    cluster.configure(&yaml(Some(&url)));
    cluster.run("csadmin migrate").refused("stop the controller first");
    cluster.server = None;
    cluster.run("capstan server --name h1").refused("`csadmin migrate` moves it");
    for (wrong, message) in [
        (url.replace("hush", "guess"), "password authentication failed"),
        (url.replace(":hush", ""), "give it in PGPASSWORD"),
        (url.split('?').next().unwrap().into(), "no encryption"),
        (url.split('&').next().unwrap().into(), "add `sslrootcert=FILE`"),
        (url.replace("verify-full", "prefer"), "its sslmode must be"),
    ] {
        cluster.configure(&yaml(Some(&wrong)));
        let result = cluster.run("csadmin migrate");
        assert!(!result.stderr.contains("hush"), "{result:?}");
        result.refused(message);
    }
    cluster.configure(&yaml(Some(&url)));
    cluster.ok("csadmin migrate");
    // A mistake in cb.yaml must never create a second cluster.
    cluster.configure(&yaml(Some(&postgres.database())));
    cluster.run("capstan server --name h1").refused("this host's cluster is elsewhere");
    cluster.configure(&yaml(Some(&url)).replace("store:", "stor:"));
    cluster.start_server();
    cluster.configure(&yaml(Some(&url)));
    let printed = cluster.run("csadmin reconfig --dry-run");
    assert!(
        printed.stdout.contains("capstan:*@")
            && !format!("{printed:?}").contains("hush")
            && printed.stderr.is_empty(),
        "{printed:?}"
    );
    cluster.ok("csadmin reconfig && csadmin history 2 --export copy.d && grep hush copy.d/cb.yaml");
    assert_eq!(cluster.ok("stat -c %a copy.d/cb.yaml"), "600\n");
    if is_root() {
        let shared = yaml(Some(&url)).replace("hosts:", "administrators: [nobody], hosts:");
        cluster.reconfigure(&shared).ok();
        cluster.ok("mkdir -m 777 open");
        cluster.run_as(65534, "csadmin history 2 --export open/copy").ok();
        let masked = cluster.read("copy.d/cb.yaml").replace("hush", "*");
        assert_eq!(cluster.read("open/copy/cb.yaml"), masked);
    }
    cluster.write("go", "");
    assert_eq!(cluster.await_state(2, "EXIT")["exit_code"], 7);
    cluster.await_state(3, "DONE");
    assert_eq!([cluster.read("runs"), cluster.read("shades")], ["\n", "red\n"]);

    cluster.server = None;
    cluster.write("dir/cb.yaml", "\t");
    cluster.start_server();
    assert_eq!(cluster.submit("", "true"), 4);
    wait_for("its row", || {
        postgres.sql("db1", "SELECT count(*) FROM jobs WHERE ended_ms > 0") == "4\n"
    });
}

#[test]
fn a_store_of_a_later_release_is_refused_and_left_as_it_is() {
    let mut cluster = Cluster::simple(1);
    cluster.ok("csadmin backup copy");
    cluster.server = None;
    // The store's format is the big-endian number in bytes 60 to 63 of a SQLite file.
    let mut bytes = std::fs::read(cluster.path("copy")).unwrap();
    bytes[63] = 99;
    cluster.write("copy", &bytes);
    cluster.ok("rm dir/state/capstan.db* && cp copy dir/state/capstan.db");
    for line in ["capstan server", "csadmin backup again", "CB_ENVDIR=new csadmin restore copy"] {
        cluster.run(line).refused("the store has format 99");
    }
    assert_eq!(
        cluster.ok("cmp copy dir/state/capstan.db && ls dir/state/capstan.db*"),
        "dir/state/capstan.db\n"
    );
}

#[test]
fn sqlite_is_refused_on_a_network_file_system() {
    if has_namespaces() {
        let pretend = "mount -t tmpfs tmpfs dir && sed \"s/ - tmpfs / - nfs4 /\" /proc/self/mountinfo > mounts \
            && mount --bind mounts /proc/$$/mountinfo && exec capstan server";
        Cluster::empty()
            .run(&format!("unshare -m sh -c '{pretend}'"))
            .refused("is on a network file system (nfs4)");
    }
}
