//! Tests `squeue`, `sinfo`, `sacct`, `scancel` and `scontrol`. The expected text has the layout
//! that real Slurm prints.

use crate::harness::Cluster;

/// Starts a cluster in which job 1 and element 0 of array 2 are running. Each other job is pending
/// for a different reason.
fn busy_cluster() -> Cluster {
    let cluster = Cluster::pair(2);
    cluster.ok("sbatch -J a_rather_long_job_name -n2 -w n1 -t 1-02:03:04 --mem=100 --wrap 'sleep 600'
        sbatch -a 0-9%1 -J sweep -t 20 --wrap 'sleep 600'
        sbatch -n4 --wrap true; sbatch -n3 --wrap true; sbatch -H --wrap true; sbatch -p shared --begin=now+1hour --wrap true");
    cluster
}

#[test]
fn squeue_has_slurms_columns_states_and_reasons() {
    let cluster = busy_cluster();
    let expected = "             JOBID PARTITION     NAME ST TIME_LIMI  NODES NODELIST(REASON)
                12      main     wrap PD UNLIMITED      1 (Resources)
                13      main     wrap PD UNLIMITED      1 (Priority)
         2_[1-9%1]      main    sweep PD     20:00      1 (JobArrayTaskLimit)
                14      main     wrap PD UNLIMITED      1 (JobHeldUser)
                 1      main a_rather  R 1-02:04:00      1 n1
               2_0      main    sweep  R     20:00      1 n2
                15    shared     wrap PD UNLIMITED      1 (BeginTime)\n";
    assert_eq!(
        cluster.ok("squeue -o '%.18i %.9P %.8j %.2t %.9l %.6D %R'"),
        expected.replace("1-02:04:00", "1-02:04:0")
    );
    assert_eq!(cluster.ok("squeue -h -j 13 -o %r"), "Priority\n");
    assert!(cluster.ok("squeue --me").starts_with(
        "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n"
    ));
    assert_eq!(
        cluster.ok("squeue -O 'jobid:.4,tres-alloc:0|' --job 1"),
        "JOBITRES_ALLOC|\n   1cpu=2,mem=100M,node=1,billing=2|\n"
    );
    assert_eq!(
        cluster.ok("squeue -hr -n sweep -t PD -o '%i\t%A' -S -K | head -2"),
        "2_9\t2\n2_8\t11\n"
    );
    cluster.run("squeue -j 999").refused("Invalid job id specified");
    cluster.run("squeue -o %!").refused("Invalid format specification: %!");
    cluster.run("squeue -t sleeping").refused("Invalid job state");
}

#[test]
fn sinfo_groups_nodes_that_are_alike() {
    let cluster = Cluster::pair(2);
    let heading = "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\n";
    assert_eq!(
        cluster.ok("sinfo -p main"),
        format!("{heading}main*        up   infinite      2   idle n[1-2]\n")
    );
    cluster.ok("sbatch -w n1 --wrap 'sleep 600'; scontrol update NodeName=n2 State=DRAIN Reason='bad disk'; scontrol update PartitionName=shared State=DOWN");
    assert_eq!(
        cluster.ok("sinfo -h -o '%P %a %C %F'"),
        "main* up 1/1/2/4 1/0/1/2\nshared down 1/1/2/4 1/0/1/2\n"
    );
    assert_eq!(
        cluster.ok("sinfo -h -o '%N %T %m %G %E'"),
        "n1 mixed 4096 gpu:2 none\nn2 drained 4096 gpu:2 bad disk\n"
    );
    assert_eq!(
        cluster.ok("sinfo -hN -t drain -O nodelist:3,partitionname:0"),
        "n2 main\nn2 shared\n"
    );
    let shown =
        cluster.ok("scontrol show node n2; scontrol show partition main; scontrol show config");
    for part in [
        "State=IDLE+DRAIN",
        "Reason=bad disk",
        "Default=YES",
        "TotalCPUs=4 TotalNodes=2",
        "ClusterName             = site",
    ] {
        assert!(shown.contains(part), "{part}: {shown}");
    }
    assert_eq!(cluster.ok("scontrol update nodename=n2 state=resume; sinfo -hR; SLURM_JOB_NODELIST='a[09-10],b' scontrol show hostnames"), "a09\na10\nb\n");
}

#[test]
fn scancel_chooses_jobs_and_sacct_tells_of_them() {
    let cluster = busy_cluster();
    cluster
        .ok("scancel '2_[3-5]' 999 -Q; scancel -t pending --name wrap --clusters=all; scancel 12");
    let uid = nix::unistd::getuid();
    let expected = format!(
        "1|RUNNING|n1\n2_0|RUNNING|n2\n2_[1-2,6-9%1]|PENDING|None assigned\n2_[3-5]|CANCELLED by {uid}|None assigned\n"
    );
    assert_eq!(cluster.ok("sacct -X -n -o JobID,State,NodeList --parsable2 -j 1 -j 2"), expected);
    let table = "JobID           JobName      State ExitCode \n------------ ---------- ---------- -------- \n\
        1            a_rather_+    RUNNING      0:0 \n1.batch           batch    RUNNING      0:0 \n12                 wrap CANCELLED+      0:0 \n";
    assert_eq!(cluster.ok("sacct --format=jobid,jobname,state,exitcode --job 12,1"), table);
    assert_eq!(cluster.ok("sacct -Xnp -s ca --name wrap --starttime now-1hour --endtime now -o jobidraw%-3 | xargs"), "12| 13| 14| 15|\n");
    assert_eq!(cluster.ok("sacct -nX -S now+1hour -s ca; sacct -n -j 999"), "");
    cluster.run("sacct -o jobid,stqte").refused("did you mean `State`");
    cluster.run("scancel").refused("No job identification provided");
    cluster.run("scancel -s USR1 12").refused("already completing or completed");
}

#[test]
fn scontrol_changes_a_job_only_in_the_states_where_that_makes_sense() {
    let cluster = busy_cluster();
    cluster.run("scontrol hold 1").refused("already started for job 1");
    cluster.run("scontrol suspend 12").refused("not started for job 12");
    assert_eq!(cluster.ok("scontrol suspend 1; scontrol release 1; scontrol hold 12,13; squeue -h -j 1,12 -o '%T %r'"), "PENDING JobHeldUser\nSUSPENDED None\n");
    cluster.ok("scontrol resume 1; scontrol update jobid=1 TimeLimit+=1:00:00 Comment='a b'; scontrol update JobId=2 ArrayTaskThrottle=2");
    cluster.ok("scontrol update JobId=12 NumTasks=2 NumNodes=2 MinMemoryNode=1G Partition=shared ExcNodeList= Name=new");
    let shown = cluster.ok("scontrol show job 1; scontrol -o show jobid=12");
    for part in [
        "JobState=RUNNING",
        "TimeLimit=1-03:04:00",
        "\n   Comment=a b\n",
        "JobName=new UserId",
        "NumNodes=2 NumCPUs=2",
        "MinMemoryNode=1G",
        "/slurm-12.out",
    ] {
        assert!(shown.contains(part), "{part}: {shown}");
    }
    assert_eq!(cluster.ok("squeue -h -t R -n sweep -o %i"), "2_0\n2_1\n");
    cluster.run("scontrol update JobId=1 NumCPUs=1").refused("cannot be changed while it runs");
    cluster.run("scontrol update JobId=12 Bogus=1").refused("not supported: bogus=1");
    cluster.run("scontrol show job 999").refused("Invalid job id specified");
    cluster.write("dir/cb.yaml", "queues: [");
    cluster.run("scontrol reconfig").refused("Nothing was changed");
}

#[test]
fn an_unset_variable_stands_for_no_job() {
    let cluster = busy_cluster();
    let before = cluster.ok("squeue -h -o '%i %t'");
    for line in [
        "scancel -w ''",
        "scancel --me ''",
        "scancel -t PD ,",
        "bkill -J ''",
        "bkill -m ' ' 0",
        "cstop -u '' 0",
        "scontrol hold ''",
        "sacct -j ''",
    ] {
        cluster.run(line).refused("empty");
    }
    assert_eq!(
        cluster.ok("scancel -u ''; scancel -n ''; scancel -p ''; squeue -h -o '%i %t'"),
        before
    );
    cluster.run("bjobs -sum").refused("bjobs: error: `--sum` is not supported");
    assert_eq!(cluster.ok("sacct -nP -o jobid -j 1.0; sacct -nP -o jobid -j 1.batch"), "1.batch\n");
    cluster.ok("sbatch -H -x n1 --wrap true; scontrol update job=16 ReqNodeList='n[1-2]'");
    assert_eq!(cluster.ok("squeue -h -j 16 -o '%n %x'"), "n[1-2] n1\n");
}

#[test]
fn what_snakemake_asks_of_accounts_is_answered() {
    let cluster = Cluster::pair(1);
    cluster.ok("sacctmgr -i add account lab; sacctmgr -i add user $(id -un) account=lab");
    assert!(
        cluster
            .ok("sacctmgr -n -s list user $(id -un) format=account%256")
            .split_whitespace()
            .any(|account| account == "lab")
    );
    assert!(cluster.ok("sshare -U --format Account%256 --noheader").contains("lab"));
    cluster.run("sacct -nu ann -o Account%256 '|' tail -1").refused("error");
}
