//! Tests the LSF commands: `bsub`, `bjobs` and the rest.

use serde_json::{Value, json};

use crate::harness::{Cluster, until_exists, wait_for};

#[test]
fn bsub_joins_its_words_and_reads_a_script_from_a_file_or_its_input() {
    let cluster = Cluster::pair(2);
    assert_eq!(
        cluster.ok("bsub -K -oout echo '$LSB_JOBID' '|' tr 1 x"),
        "Job <1> is submitted to default queue <main>.\n"
    );
    assert_eq!(cluster.read("out"), "x\n");
    cluster.write("job.lsf", "\u{feff}#BSUB -J \"a b[2-4:2]\" # its name\r\n#BSUB -qshared -n 3 -R 'span[ptile=2]' -W 0:10\r\n#BSUB -o %J.%I\r\n\
        #BSUB -env all\r\n#BSUB -env K=v\r\necho $K $O $LSB_JOBINDEX_END ${SLURM_JOB_ID-none} $(cat $LSB_DJOB_HOSTFILE)\r\n");
    assert_eq!(
        cluster.ok("O=o SLURM_JOB_ID=9 bsub -K job.lsf"),
        "Job <2> is submitted to queue <shared>.\n"
    );
    cluster.ok("bsub -K < job.lsf");
    let printed = cluster.read("2.4");
    assert!(
        ["v o 4 none n1 n1 n2\n", "v o 4 none n2 n2 n1\n"].contains(&&*printed)
            && cluster.read("3.2").starts_with("v 4"),
        "{printed}"
    );
    assert_eq!(
        cluster.ok("bjobs -noheader -o \"jobid name runtimelimit:-6 delimiter='\t'\" '2[4]'"),
        "2\ta b[4]\t  10.0\n"
    );
}

#[test]
fn an_option_is_honoured_or_recorded_or_refused_by_name() {
    let cluster = Cluster::pair(2);
    let result = cluster.run("bsub -H -gpu num=2:mode=shared -nnodes 2 -G lab -a openmpi -R 'rusage[tmp=1]' -M 1000KB true");
    assert!(
        result.stderr.contains("-a has no effect")
            && result.stderr.contains("rusage[tmp] reserves nothing"),
        "{result:?}"
    );
    let job = cluster.job(1);
    assert_eq!(job["requirement"], "select[tmp>=1] rusage[gpu=2/host] span[hosts=2]");
    assert_eq!(
        [&job["exclusive"], &job["labels"]["G"], &job["memory_limit_bytes"]],
        [&json!(true), &json!("lab"), &json!(1 << 20)]
    );
    assert!(
        cluster
            .run("bsub -H -q shared -nnodes 2 true")
            .stderr
            .contains("queue `shared` takes no exclusive jobs")
    );
    for (options, message) in [
        ("-U rsv", "-U is not supported"),
        ("-gpu mps=yes", "`mps=yes`"),
        ("-R 'same[type]'", "`same[]`"),
        ("-Y", "no option `-Y`"),
    ] {
        cluster.run(&format!("bsub {options} true")).refused(message);
    }
    cluster.write("job", "#!/bin/sh\n#SBATCH -n 2\ntrue\n");
    assert!(
        cluster.run("bsub -H job").stderr.contains("job, line 2: bsub does not read #SBATCH lines")
    );
}

#[test]
fn bjobs_has_the_shapes_that_clients_parse() {
    let cluster = Cluster::pair(1);
    cluster.ok("bsub -J 'rule___(u-1)' 'exit 3'; bsub -J other sleep 60; bsub -H true");
    cluster.await_state(1, "EXIT");
    cluster.await_state(2, "RUN");
    assert_eq!(cluster.ok("bjobs -noheader -o 'jobid stat exit_code' -aJ '*u-1*'"), "1 EXIT 3\n");
    assert_eq!(
        cluster.ok("bjobs -o 'jobid:5 stat' 2 99 3"),
        "JOBID STAT\n2     RUN\n3     PSUSP\n"
    );
    assert!(cluster.ok("bjobs -w").starts_with("JOBID  USER"));
    cluster.run("bjobs 99").refused("Job <99> is not found");
    cluster.run("bjobs -o 'jobid stta'").refused("did you mean `stat`");
    assert_eq!(cluster.ok("bkill 2"), "Job <2> is being terminated\n");
    cluster.await_state(2, "EXIT");
    let listed: Value = serde_json::from_str(
        &cluster.ok("bjobs -o 'JOBID STAT EXIT_REASON KILL_REASON' -json -a 2 99"),
    )
    .unwrap();
    let records = json!([{"JOBID": "2", "STAT": "EXIT", "EXIT_REASON": "", "KILL_REASON": ""}, {"JOBID": "99", "ERROR": "Job <99> is not found"}]);
    assert_eq!(listed, json!({"COMMAND": "bjobs", "JOBS": 2, "RECORDS": records}));
    assert!(cluster.ok("bjobs -noheader -o exit_reason 2").starts_with("TERM_OWNER"));
    cluster.run("bkill 2").refused("already finished");
    cluster.run("bkill 99").refused("No matching job");
    assert!(cluster.ok("bhist -l -a").contains("Project <default>"));
    assert_eq!(
        cluster.ok("bqueues -noheader -o queue_name; bhosts -noheader -o 'host_name max' n2"),
        "main\nshared\nn2 1\n"
    );
}

#[test]
fn a_job_of_another_dialect_is_seen_and_controlled() {
    let cluster = Cluster::pair(1);
    cluster.ok("sbatch -a 0-1 --wrap 'echo said; sleep 60'");
    wait_for("its output", || {
        cluster.run("bpeek '1[0]'").stdout == "<< output from stdout >>\nsaid\n"
    });
    cluster.ok("bstop '1[0]'; bmod -W 5 -J new 1");
    assert_eq!(cluster.ok("squeue -h -o '%i %j %l %t' -j 1_0"), "1_0 new 5:00 S\n");
    cluster.ok("bresume 1; bsub -w 'done(1[*])' true; bkill -d 1");
    cluster.await_state(3, "DONE");
    assert_eq!(cluster.ok("bjobs -noheader -o stat 1"), "DONE\nDONE\n");
}

#[test]
fn blaunch_joins_its_words_and_with_no_host_runs_in_each_slot() {
    let cluster = Cluster::pair(2);
    cluster.write("job", r#"$LSF_BINDIR/blaunch -n n2 '"echo"' '$CB_EXEC_HOST'; blaunch echo '$LSF_PM_TASKID' | sort"#);
    cluster.ok("bsub -K -n 4 -o out job");
    assert_eq!(cluster.read("out"), "n2\n1\n2\n3\n4\n");
}

#[test]
fn a_warning_comes_before_the_run_limit() {
    let cluster = Cluster::pair(1);
    cluster.ok(&format!(
        "bsub -K -W 60s -wa URG -wt 58s 'trap \"touch warned\" URG; {}'",
        until_exists("warned")
    ));
    assert!(cluster.path("warned").exists());
}

#[test]
fn clients_find_the_files_that_they_read() {
    let cluster = Cluster::pair(1);
    let shown = cluster.ok("badmin showconf mbd");
    let settings: std::collections::BTreeMap<_, _> =
        shown.lines().skip(1).map(|line| line.trim().split_once(" = ").unwrap()).collect();
    assert_eq!(cluster.ok("lsclusters | awk 'NR == 2 {print $1}'"), "site\n");
    let params = format!("{}/lsbatch/site/configdir/lsb.params", settings["LSF_CONFDIR"]);
    assert!(
        cluster.read(&params).contains("\nDEFAULT_QUEUE = main,shared\n")
            && settings.contains_key("LSB_SHAREDIR")
    );
    cluster.ok("bsub -K -env none -o out 'grep ^LSF_UNIT $LSF_ENVDIR/lsf.conf; command -v bjobs > /dev/null'");
    assert_eq!(cluster.read("out"), "LSF_UNIT_FOR_LIMITS=MB\n");
    cluster.configure("cluster: {name: site, hosts: ['n[1-2]']}\nqueues: [{name: new}]\ngeneral: {rusage_mem: slot}");
    cluster.ok("badmin reconfig");
    wait_for("the new files", || {
        cluster.read(&params).contains("= new\n")
            && cluster.read("dir/lsf/lsf.conf").contains("PER_TASK=Y")
    });
}
