//! Repeats the benchmarks `api` and `short` with the store in PostgreSQL, on this machine and with
//! PostgreSQL's default settings, which sync every commit.

use std::{net::TcpListener, os::unix::fs::PermissionsExt, process::Command};

use anyhow::{Result, ensure};

use crate::{
    cluster::Cluster,
    elements::SHRINK,
    measure::{Daemon, median, run, shell, timed, wait_until},
};

struct Postgres {
    _server: Daemon,
    port: u16,
    _dir: tempfile::TempDir,
}

impl Postgres {
    /// Starts a private server, or returns `None` if PostgreSQL is not installed.
    fn start() -> Result<Option<Self>> {
        // The directory must be on a real disk, and in reach of the account `nobody`.
        let dir = tempfile::tempdir_in("/var/tmp")?;
        std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o777))?;
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let command = |line: &str| -> Command {
            // PostgreSQL refuses to run as root.
            let is_root = nix::unistd::geteuid().is_root();
            let user =
                if is_root { "setpriv --reuid=65534 --regid=65534 --clear-groups" } else { "" };
            let path = "PATH=$(ls -d /usr/lib/postgresql/*/bin 2>/dev/null | tail -n 1):$PATH";
            let mut command = shell(&format!("{path}; exec {user} {line}"));
            command.current_dir(&dir).env("PGPORT", port.to_string());
            command
        };
        if run(&mut command("initdb --version")).is_err() {
            println!("  PostgreSQL is not installed");
            return Ok(None);
        }
        run(&mut command("initdb -N -U capstan -A trust -E UTF8 -D data"))?;
        let server = Daemon::start(&mut command("postgres -D data -k '' -h 127.0.0.1 2> log"))?;
        wait_until("PostgreSQL", || Ok(run(&mut command("pg_isready -h 127.0.0.1")).is_ok()))?;
        Ok(Some(Self { _server: server, port, _dir: dir }))
    }

    /// Starts a cluster on this server. The cluster must be dropped first.
    fn cluster(&self, subcommand: &str) -> Result<Cluster> {
        let url = format!("postgres://capstan@127.0.0.1:{}/postgres", self.port);
        let yaml = format!(
            "cluster: {{store: '{url}', hosts: [{{name: h, maxslots: 2}}]}}\n\
             general: {{rootcanrun: yes}}\nqueues: [{{name: q}}]"
        );
        Cluster::start(subcommand, &yaml)
    }
}

pub(crate) fn submissions() -> Result<()> {
    const JOBS: usize = 200_000 / SHRINK;
    let Some(postgres) = Postgres::start()? else { return Ok(()) };
    let cluster = postgres.cluster("server --name h")?;
    let (time, ()) = timed(|| cluster.submit(JOBS, |_| Default::default()))?;
    ensure!(cluster.slots()? == (JOBS as u64, 0), "not every job waits");
    println!("  {JOBS} jobs over the API: {:.0} a second", JOBS as f64 / time);
    Ok(())
}

pub(crate) fn short_jobs() -> Result<()> {
    const JOBS: usize = 1000 / SHRINK;
    let Some(postgres) = Postgres::start()? else { return Ok(()) };
    let cluster = postgres.cluster("up")?;
    let mut times = Vec::new();
    let mut baselines = Vec::new();
    for _ in 0..9 {
        baselines.push(run(&mut shell(&format!("seq {JOBS} | xargs -P2 -n1 sh -c true")))?.0);
        times.push(cluster.run(&format!("csub -K -o /dev/null -J 'short[1-{JOBS}]' true"))?.0);
    }
    let [time, baseline] = [median(&times), median(&baselines)];
    println!(
        "  {JOBS} jobs on 2 slots: {time:.2} s, {:.2} times xargs ({baseline:.2} s)",
        time / baseline
    );
    Ok(())
}
