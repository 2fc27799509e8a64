//! Tests the controller with PostgreSQL as sites set it up, and with PostgreSQL failing.

use nix::sys::signal::Signal;

use crate::harness::{
    Cluster, Postgres, Run, has_postgres, has_prerequisite, repository, wait_for,
};

fn cluster_on(url: &str) -> Cluster {
    let cluster = Cluster::empty();
    cluster.configure(&format!(
        "cluster: {{listen: '127.0.0.1:0', store: '{url}', hosts: [h1]}}\nqueues: [{{name: q}}]"
    ));
    cluster
}

#[test]
fn a_database_that_is_not_utf8_is_refused_and_a_cluster_in_one_can_be_moved() {
    if !has_postgres() {
        return;
    }
    let postgres = Postgres::on_loopback();
    let url = postgres.database();
    postgres.sql("postgres", "CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0");
    cluster_on(&url.replace("/db1", "/latin"))
        .run("capstan server --name h1")
        .refused("has the encoding LATIN1");

    // An earlier release allowed such a database, so a cluster may already be in one.
    let mut old = cluster_on(&url);
    old.start_server();
    old.submit("-H", "true");
    old.server = None;
    postgres.sql(
        "postgres",
        "UPDATE pg_database SET encoding = pg_char_to_encoding('LATIN1') WHERE datname = 'db1'",
    );
    old.run("capstan server --name h1").refused("`csadmin backup` still reads this one");
    old.ok("csadmin backup saved");
    let mut new = cluster_on(&postgres.database());
    new.ok(&format!("capstan csadmin restore {}", old.path("saved").display()));
    new.start_server();
    new.submit("-H -J 仿真", "true");
    assert_eq!(new.json("cjobs").len(), 2);
}

#[test]
fn a_certificate_is_refused_in_words_and_the_manuals_recipe_works() {
    if !has_postgres() || !has_prerequisite("openssl", "command -v openssl") {
        return;
    }
    let manual = std::fs::read_to_string(repository().join("docs/operations.md")).unwrap();
    let recipe = manual.split("```").find(|block| block.contains("openssl req")).unwrap();
    let recipe = recipe.trim_start_matches("sh").replace("db.example.com", "localhost");
    let request = "openssl req -new -nodes -keyout server.key -subj /CN=localhost";
    let signed = format!(
        "openssl req -new -x509 -nodes -keyout root.key -out root.crt -subj /CN=root
        {request} | openssl x509 -req -CA root.crt -CAkey root.key -CAcreateserial -out server.crt"
    );
    let mut postgres = Postgres::on_loopback();
    let url = postgres.database().replace("@127.0.0.1", "@localhost");
    for (lines, refusal) in [
        (
            format!("{request} -x509 -out server.crt; cp server.crt root.crt"),
            "marked as an authority's",
        ),
        (signed.clone(), "subjectAltName"),
        (
            format!("echo keyUsage=digitalSignature > more; {signed} -extfile more"),
            "common name (CN) does not count",
        ),
        (format!("{recipe}\ncp cert.pem root.crt"), "not signed by an authority that is trusted"),
        (format!("{recipe}\ncp server.crt root.crt"), ""),
    ] {
        postgres.stop();
        postgres.shell(&format!("set -e; {lines}; cp server.crt server.key disk/data")).run().ok();
        postgres.start();
        let mut cluster = cluster_on(&url.replace("cert.pem", "root.crt"));
        match refusal {
            "" => cluster.start_server(),
            _ => cluster.run("capstan server --name h1").refused(refusal),
        }
    }
}

#[test]
fn a_term_that_comes_while_the_controller_steps_down_stops_it() {
    if !has_postgres() {
        return;
    }
    let mut postgres = Postgres::on_loopback();
    let mut cluster = cluster_on(&postgres.database());
    cluster.start_server();
    let server = cluster.server.take().unwrap();
    postgres.stop();
    wait_for("it to step down", || server.so_far().stderr.contains("has stepped down"));
    server.signal(Signal::SIGTERM);
    assert_eq!(server.finish().code, Some(0));
}

#[test]
fn a_history_reader_that_cannot_connect_is_logged_and_stops_no_reconfig() {
    if !has_postgres() {
        return;
    }
    let postgres = Postgres::on_loopback();
    let mut cluster = cluster_on(&postgres.database());
    cluster.start_server();
    // The reader has run no query yet, so the statement that made it read-only is still its latest.
    let reader = "FROM pg_stat_activity WHERE query = 'SET default_transaction_read_only = on'";
    let has_reader = || !postgres.sql("postgres", &format!("SELECT pid {reader}")).is_empty();
    wait_for("the reader to connect", has_reader);
    postgres.sql("postgres", "ALTER DATABASE db1 ALLOW_CONNECTIONS false");
    postgres.sql("postgres", &format!("SELECT pg_terminate_backend(pid) {reader}"));
    wait_for("the reader to be cut off", || !has_reader());

    cluster.ok("csadmin reconfig");
    let _history = cluster.start("exec csadmin history");
    let server = cluster.server.as_ref().unwrap();
    wait_for("the warning", || server.so_far().stderr.contains("cannot open a second connection"));
    postgres.sql("postgres", "ALTER DATABASE db1 ALLOW_CONNECTIONS true");
    cluster.ok("csadmin history");
}
