//! Times `sacct` in a short history and in a long one.

use std::path::Path;

use anyhow::{Result, ensure};
use rusqlite::Connection;

use crate::{cluster::Cluster, elements::SHRINK, measure::median};

const USERS: usize = 100;
const JOBS_PER_DAY: usize = 20_000 / SHRINK;
const DAY_MS: usize = 86_400_000;
/// 2020-01-01 UTC, when the history begins.
const FIRST_DAY_MS: usize = 1_577_836_800_000;

/// Writes a history straight into a store, since running it would take hours. Users take turns, each
/// account has ten of them, a job runs for a minute, and one in 101 fails.
fn fill(path: &Path, jobs: usize) -> Result<()> {
    let gap_ms = DAY_MS / JOBS_PER_DAY;
    let all = format!(
        "WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids LIMIT {jobs}),
         made AS (SELECT id, 1000 + id % {USERS} AS uid, 'a' || (id % 10) AS account, id % 101 = 0 AS code,
             {FIRST_DAY_MS} + (id - 1) * {gap_ms} AS at FROM ids)"
    );
    let request = r#"'{"queue":"q","owner":{"name":"u' || uid || '","uid":' || uid || ',"gid":100},"account":"' || account || '","slots":1}'"#;
    let record = r#"'{"reference":{"id":' || id || '},"spec":{"name":"job","submitted":' || at
        || '},"attempts":1,"eligible_since":' || at || ',"phase":{"Ended":{"at":' || (at + 60000)
        || ',"run":{"started":' || at || ',"seats":[{"host":"h","slots":1}]},"exit":{"Code":' || code
        || '},"cause":"Finished","used":{}}}}'"#;
    Ok(Connection::open(path)?.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN;
         {all} INSERT INTO jobs SELECT id, -1, at + 60000, {request}, {record}, NULL FROM made;
         {all} INSERT INTO ends SELECT 0, at + 60000, id, -1, 1 - code, -1, at, uid, account FROM made;
         INSERT INTO owners SELECT DISTINCT 'u' || uid, uid, 100 FROM ends;
         UPDATE cluster SET last_job_id = {jobs}; COMMIT"
    ))?)
}

fn cluster_with(jobs: usize) -> Result<Cluster> {
    let mut cluster = Cluster::start("server", "cluster: {hosts: [h]}\nqueues: [{name: q}]")?;
    cluster.controller.crash()?;
    fill(&cluster.dir.path().join("state/capstan.db"), jobs)?;
    cluster.restart()?;
    Ok(cluster)
}

/// The median milliseconds of `sacct` on each cluster. The clusters take turns, and must print the same.
fn times(clusters: &[Cluster; 2], options: &str, about: usize) -> Result<[f64; 2]> {
    let line = format!("TZ=UTC exec sacct -XnP -S 2020-01-03 -E 2020-01-04 {options}");
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..15 {
        let [short, long] = [clusters[0].run(&line)?, clusters[1].run(&line)?];
        let rows = short.1.lines().count();
        ensure!(short.1 == long.1 && rows.abs_diff(about) <= 3, "`{line}` printed {rows} rows");
        times[0].push(short.0 * 1e3);
        times[1].push(long.0 * 1e3);
    }
    Ok(times.map(|times| median(&times)))
}

/// Both histories have the same first days, and the day that is asked for is one of those.
pub(crate) fn history() -> Result<()> {
    let sizes = [100_000 / SHRINK, 10_000_000 / SHRINK];
    let clusters = [cluster_with(sizes[0])?, cluster_with(sizes[1])?];
    for (what, options, rows) in [
        ("one user", "-u u1007", JOBS_PER_DAY / USERS),
        ("one account", "-a -A a3", JOBS_PER_DAY / 10),
        ("the failed jobs", "-a -s F", JOBS_PER_DAY / 101),
    ] {
        let [short, long] = times(&clusters, options, rows)?;
        println!(
            "  a day's sacct for {what}, among {} and {} ended jobs: {short:.1} and {long:.1} ms, {:.2} times",
            sizes[0],
            sizes[1],
            long / short
        );
    }
    let cluster = &clusters[1];
    let days = 25;
    let before = cluster.controller.memory("VmHWM")?;
    let line = format!(
        "TZ=UTC /usr/bin/time -o peak -f %M sacct -aXnP -S 2020-01-01 -E 2020-01-{days}T23:59:59 | wc -l"
    );
    let (time, rows) = cluster.run(&line)?;
    ensure!(rows.trim().parse::<usize>()? == days * JOBS_PER_DAY, "{rows} rows were printed");
    println!(
        "  sacct of {} jobs: {time:.1} s; the command takes {:.0} MB, and the controller grows by {:.0} MB",
        rows.trim(),
        cluster.run("cat peak")?.1.trim().parse::<f64>()? * 1024.0 / 1e6,
        (cluster.controller.memory("VmHWM")? - before) / 1e6
    );
    Ok(())
}
