//! Checks, in the commands of each dialect, what a job's owner cannot undo. The rules themselves
//! are tested in `scenarios/authority.scenario`.

use crate::harness::{Cluster, is_root};

const OWNER: u32 = 4001;

#[test]
fn no_dialect_lets_an_owner_lift_an_administrators_hold_or_suspension() {
    if !is_root() {
        return;
    }
    let cluster = Cluster::simple(1);
    cluster
        .run_as(OWNER, "sbatch -o /dev/null --wrap 'sleep 600'; sbatch -o /dev/null --wrap true")
        .ok();
    cluster.await_state(1, "RUN");
    for (stop, job) in [("cstop", 1), ("bstop", 2), ("scontrol suspend", 1), ("scontrol hold", 2)] {
        cluster.ok(&format!("{stop} {job}"));
        let in_slurm = if job == 1 { "scontrol resume" } else { "scontrol release" };
        for undo in ["cresume", "bresume", "bkill -s CONT", "scancel -s CONT", "brequeue", in_slurm]
        {
            cluster.run_as(OWNER, &format!("{undo} {job}")).refused("only an administrator");
        }
        assert_eq!(cluster.job(job)["held_by"], "root");
        cluster.ok(&format!("cresume {job}"));
    }

    let reason = || cluster.ok("squeue -h -j 2 -o %r");
    cluster.ok("scontrol hold 2");
    assert_eq!(reason(), "JobHeldAdmin\n");
    cluster.run_as(OWNER, "scancel 2 && scontrol requeue 2").ok();
    assert_eq!(reason(), "JobHeldAdmin\n", "the hold outlasts the job's end");
    cluster.ok("scontrol uhold 2");
    assert_eq!(reason(), "JobHeldUser\n");
    cluster.run_as(OWNER, "scontrol release 2").ok();
    assert_eq!(cluster.job(2)["state"], "PEND");
}

#[test]
fn scontrol_refuses_to_requeue_a_job_that_may_not_be_requeued() {
    let cluster = Cluster::simple(2);
    cluster.ok("sbatch --no-requeue -o /dev/null --wrap 'sleep 600'; sbatch -W --no-requeue -o /dev/null --wrap true");
    cluster.await_state(1, "RUN");
    for line in ["scontrol requeue 1", "scontrol requeuehold 1", "scontrol requeue 2"] {
        cluster.run(line).refused("may not be requeued");
    }
    assert_eq!([&cluster.job(1)["attempts"], &cluster.job(2)["attempts"]], [1, 1]);
    cluster.ok("scontrol update JobId=1 Requeue=1 && scontrol requeuehold 1");
    cluster.await_state(1, "PSUSP");
}

#[test]
fn an_imported_site_lets_no_owner_raise_a_time_limit() {
    if !is_root() {
        return;
    }
    let cluster = Cluster::empty();
    cluster.write(
        "slurm.conf",
        "NodeName=n1 CPUs=1\nPartitionName=p Nodes=n1 Default=YES MaxTime=60\n",
    );
    let lines = format!(
        "alias owner='setpriv --reuid {OWNER} --regid {OWNER} --clear-groups'
        owner sbatch -t 10 -o /dev/null --wrap 'sleep 600'
        owner scontrol update JobId=1 TimeLimit=20
        owner scontrol update JobId=1 TimeLimit=5 && scontrol update JobId=1 TimeLimit=+25 && squeue -h -o %l"
    );
    cluster.write("session.sh", lines);
    let result = cluster.run(
        "capstan import slurm.conf > site.yaml && capstan up --config site.yaml -- sh session.sh",
    );
    assert!(result.stderr.contains("only an administrator may raise"), "{result:#?}");
    assert_eq!(result.ok(), "Submitted batch job 1\n30:00\n");
}
