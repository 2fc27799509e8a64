//! Runs a private Slurm to compare with. It has one node of two CPUs, listens on loopback, and is
//! tuned for throughput.
//!
//! The settings are those of Slurm's high-throughput guide, with the two scheduling delays at 0.
//! The epilog does nothing, but having an epilog makes a job's end start a scheduling pass at once.
//! This Slurm makes no cgroups.

use std::{fs, net::TcpListener, process::Command};

use anyhow::Result;

use crate::measure::{Daemon, run, shell, wait_until};

const PROGRAMS: [&str; 5] = ["munged", "mariadbd", "slurmdbd", "slurmctld", "slurmd"];
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const FOR_THROUGHPUT: &str = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_max_job_start=200,\
    partition_job_depth=500,bf_continue,bf_interval=300,bf_min_age_reserve=10800,bf_resolution=600,bf_yield_interval=1000000";

pub(crate) struct Slurm {
    /// The daemons in reverse order of their start, so that the last to start is the first to be
    /// stopped.
    daemons: Vec<Daemon>,
    /// Slurm's files. They are under `/var/tmp`, because Munge requires every directory above its
    /// socket to be open to all users.
    dir: tempfile::TempDir,
}

impl Slurm {
    /// Starts Slurm's daemons. If Slurm cannot run here, prints why and returns `None`.
    pub(crate) fn start() -> Result<Option<Self>> {
        Self::start_with(FOR_THROUGHPUT)
    }

    /// As [`Self::start`], with these lines of slurm.conf in place of the scheduler's usual settings.
    pub(crate) fn start_with(lines: &str) -> Result<Option<Self>> {
        let is_installed =
            |name: &&str| run(shell(&format!("command -v {name}")).env("PATH", PATH)).is_ok();
        if !nix::unistd::geteuid().is_root() || !PROGRAMS.iter().all(is_installed) {
            println!(
                "  Slurm is left out: it needs root, and Debian's slurm-wlm, slurmdbd, munge and mariadb-server"
            );
            return Ok(None);
        }
        let mut slurm = Self { daemons: Vec::new(), dir: tempfile::tempdir_in("/var/tmp")? };
        let listeners = [(); 4].map(|()| TcpListener::bind("127.0.0.1:0"));
        let mut ports = Vec::new();
        for listener in listeners {
            ports.push(listener?.local_addr()?.port());
        }
        slurm.write_files(&ports, lines)?;
        let database = "--no-defaults --user=root --datadir=$PWD/db --innodb-buffer-pool-size=512M";
        slurm.run(&format!(
            "chmod 755 . && chmod 600 slurmdbd.conf init.sql && mkdir state spool && (umask 77; head -c 128 /dev/urandom >key) \
             && mariadb-install-db {database} --skip-test-db"
        ))?;
        let munge = "munged -F --socket=$PWD/munge --key-file=key --pid-file=$PWD/munge.pid --seed-file=$PWD/seed --num-threads=10";
        let mariadb = format!(
            "mariadbd {database} --bind-address=127.0.0.1 --port={} --socket=$PWD/db.sock --init-file=$PWD/init.sql --skip-name-resolve",
            ports[0]
        );
        for (daemon, is_ready) in [
            (munge, "test -S munge"),
            (&mariadb, "mariadb-admin --no-defaults -S db.sock ping"),
            ("slurmdbd -D", "sacctmgr -i add cluster peer"),
            ("slurmctld -D -i", "scontrol ping | grep UP"),
            ("slurmd -D -N n1", "sinfo -h -n n1 -o %t | grep -x idle"),
        ] {
            let mut started =
                Daemon::start(&mut slurm.shell(&format!("exec {daemon} >>log 2>&1")))?;
            wait_until(daemon, || {
                anyhow::ensure!(started.is_running(), "{}", slurm.run("tail log")?.1);
                Ok(slurm.run(is_ready).is_ok())
            })?;
            slurm.daemons.insert(0, started);
        }
        println!("  beside {}", slurm.run("sinfo --version")?.1.trim());
        Ok(Some(slurm))
    }

    fn write_files(&self, ports: &[u16], lines: &str) -> Result<()> {
        let dir = self.dir.path().display();
        let name = capstan_api::host_name();
        let host = name.split('.').next().unwrap_or_default();
        let password = self.run("od -An -N12 -tx /dev/urandom | tr -d ' \\n'")?.1;
        let common = format!("AuthType=auth/munge AuthInfo=socket={dir}/munge SlurmUser=root");
        let database = format!(
            "{common} CommunicationParameters=NoInAddrAny DbdHost={host} DbdAddr=127.0.0.1 DbdPort={} PidFile={dir}/dbd.pid \
             StorageType=accounting_storage/mysql StorageHost=127.0.0.1 StoragePort={} StorageUser=slurm StoragePass={password} CommitDelay=1",
            ports[1], ports[0]
        );
        let settings = format!(
            "{common} ClusterName=peer SlurmctldHost={host}(127.0.0.1) SlurmctldPort={} SlurmdPort={} \
             CommunicationParameters=NoInAddrAny,NoCtldInAddrAny StateSaveLocation={dir}/state SlurmdSpoolDir={dir}/spool \
             SlurmctldPidFile={dir}/ctld.pid SlurmdPidFile={dir}/d.pid MailProg=/bin/true MpiDefault=none \
             ProctrackType=proctrack/pgid TaskPlugin=task/none JobAcctGatherType=jobacct_gather/none JobCompType=jobcomp/none \
             SlurmdParameters=config_overrides SelectType=select/cons_tres SelectTypeParameters=CR_CPU \
             PriorityType=priority/multifactor AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=127.0.0.1 \
             AccountingStoragePort={} AccountingStoragePass={dir}/munge MaxJobCount=300000 MaxArraySize=100001 MinJobAge=5 \
             MessageTimeout=60 SlurmctldDebug=error SlurmdDebug=error Epilog=/bin/true",
            ports[2], ports[3], ports[1]
        );
        let nodes = format!(
            "\nNodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=64000\nPartitionName=main Nodes=n1 Default=YES\n"
        );
        let user = "slurm@'127.0.0.1'";
        for (file, text) in [
            ("slurmdbd.conf", database.replace(' ', "\n")),
            ("slurm.conf", settings.replace(' ', "\n") + &nodes + lines),
            // The plug-in for cgroup v2 makes a cgroup as it loads. The plug-in for v1 does not.
            (
                "cgroup.conf",
                format!(
                    "CgroupPlugin=cgroup/v1\nCgroupAutomount=no\nCgroupMountpoint={dir}/spool\n"
                ),
            ),
            (
                "init.sql",
                format!(
                    "CREATE USER {user} IDENTIFIED BY '{password}';\nGRANT ALL ON slurm_acct_db.* TO {user};\n"
                ),
            ),
        ] {
            fs::write(self.dir.path().join(file), text)?;
        }
        Ok(())
    }

    pub(crate) fn shell(&self, line: &str) -> Command {
        let mut command = shell(line);
        command
            .env("SLURM_CONF", self.dir.path().join("slurm.conf"))
            .env("PATH", PATH)
            .current_dir(self.dir.path());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Result<(f64, String)> {
        run(&mut self.shell(line))
    }
}

impl Drop for Slurm {
    /// Waits for the last jobs first. The step daemon of a job that is still ending would otherwise
    /// outlive the other daemons.
    fn drop(&mut self) {
        _ = self.run("timeout 20 sh -c 'while squeue -h -t R,CG | grep -q .; do sleep 0.2; done'");
    }
}
