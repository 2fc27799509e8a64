//! Tests `sbatch`.

use crate::harness::{Cluster, until_exists, wait_for};

/// Submits a bash script with this body, and returns the job's id.
fn sbatch(cluster: &Cluster, options: &str, body: &str) -> u64 {
    cluster.write("job.sh", format!("#!/bin/bash\n{body}\n"));
    cluster.ok(&format!("sbatch --parsable {options} job.sh")).trim().parse().unwrap()
}

#[test]
fn a_script_gets_its_arguments_and_slurms_variables() {
    let cluster = Cluster::pair(4);
    cluster.write("job.sh", "#!/bin/sh\n#SBATCH -N2 -n3 -c2 --mem=1G -J script\n#SBATCH -p shared\nprintf '[%s]' \"$@\"; echo; env");
    let line = "SLURM_JOB_ID=7 SLURM_ARRAY_TASK_ID=1 SBATCH_PARTITION=main sbatch -W -J demo job.sh -n 'a b' ''";
    assert_eq!(cluster.ok(line), "Submitted batch job 1\n");
    let printed = cluster.read("slurm-1.out");
    let first = cluster.job(1)["hosts"][0].as_str().unwrap().to_owned();
    let expected = "JOB_ID=1 JOB_NAME=demo JOB_PARTITION=main JOB_NODELIST=n[1-2] NNODES=2 NTASKS=3 CPUS_PER_TASK=2 TASKS_PER_NODE=2,1 \
        JOB_CPUS_PER_NODE=4,2 CPUS_ON_NODE=4 MEM_PER_NODE=1024 PROCID=0 CLUSTER_NAME=site";
    for variable in expected.split(' ') {
        assert!(printed.contains(&format!("\nSLURM_{variable}\n")), "{variable}: {printed}");
    }
    assert!(
        printed.starts_with("[-n][a b][]\n")
            && printed.contains(&format!("SLURMD_NODENAME={first}\n"))
    );
    assert!(!printed.contains("ARRAY") && !printed.contains("\nLSB_"), "{printed}");
    assert_eq!(cluster.job(1)["allocation"][1]["memory_bytes"], 1 << 30);
}

#[test]
fn each_element_of_an_array_has_a_job_id_and_a_file_of_its_own() {
    let cluster = Cluster::pair(2);
    let body = format!(
        "echo $SLURM_JOB_ID $SLURM_ARRAY_JOB_ID $SLURM_ARRAY_TASK_{{ID,MIN,MAX,STEP,COUNT}}; {}",
        until_exists("go")
    );
    sbatch(&cluster, "-a 0-4:2 -o %j.%A_%2a.%x", &body);
    assert_eq!(
        ["2.1_00.job.sh", "1.1_04.job.sh"].map(|file| cluster.await_line(file)),
        ["2 1 0 0 4 2 3", "1 1 4 0 4 2 3"]
    );
    assert_eq!(sbatch(&cluster, "-d afternotok:3", "true"), 4);
    cluster.ok("scancel 3");
    cluster.await_state(4, "DONE");
    assert_eq!(cluster.ok("squeue -h -o '%i %A' -S i"), "1_0 2\n1_4 1\n");
}

#[test]
fn ids_that_an_array_took_are_not_given_again_after_a_restart() {
    let mut cluster = Cluster::pair(1);
    sbatch(&cluster, "-H -a 1-10", "true");
    cluster.server = None;
    cluster.start_server();
    assert_eq!(sbatch(&cluster, "-H", "true"), 11);
}

#[test]
fn wait_gives_slurms_exit_codes() {
    let cluster = Cluster::pair(2);
    let lines = [
        "--wrap true",
        "--wrap 'exit 7'",
        "--wrap 'kill -9 $$'",
        "-a 1-3 --wrap 'exit $SLURM_ARRAY_TASK_ID'",
        "-t 1s --wrap 'sleep 60'",
    ];
    assert_eq!(
        lines.map(|line| cluster.run(&format!("sbatch -W {line}")).code.unwrap()),
        [0, 7, 1, 3, 1]
    );
    let expected = "2|FAILED|7:0\n2.batch|FAILED|7:0\n3|FAILED|0:9\n3.batch|CANCELLED|0:9\n7|TIMEOUT|0:0\n7.batch|CANCELLED|0:15\n";
    assert_eq!(cluster.ok("sacct -nPb -j 2,3 -j 7"), expected);
    assert_eq!(
        cluster.ok("squeue -h -t all -j 2,7 -o '%t %R'"),
        "F (NonZeroExitCode)\nTO (TimeLimit)\n"
    );
}

#[test]
fn dependencies_wait_in_slurms_words() {
    let cluster = Cluster::pair(4);
    sbatch(&cluster, "-J one", &format!("{}; exit 1", until_exists("go")));
    for after in [
        "afterok:1",
        "afterany:1",
        "singleton -J one",
        "'afterok:1?afternotok:1'",
        "after:1",
        "singleton",
    ] {
        sbatch(&cluster, &format!("-J j -d {after}"), "true");
    }
    cluster.await_state(6, "DONE");
    assert_eq!(
        cluster.ok("squeue -h -j 2,4 -o '%r %E' -S i"),
        "Dependency afterok:1(unfulfilled)\nDependency singleton(unfulfilled)\n"
    );
    cluster.ok("touch go");
    for id in [3, 4, 5] {
        cluster.await_state(id, "DONE");
    }
    assert_eq!(
        cluster.ok("squeue -h -o '%i %r' -S i"),
        "2 DependencyNeverSatisfied\n7 Dependency\n"
    );
}

#[test]
fn aftercorr_pairs_elements_and_a_lost_dependency_cancels_those_that_ask() {
    let mut cluster = Cluster::pair(4);
    let body = format!("{}; [ $SLURM_ARRAY_TASK_ID != 2 ]", until_exists("go$SLURM_ARRAY_TASK_ID"));
    sbatch(&cluster, "-a 1-3 -J first", &body);
    let paired = sbatch(&cluster, "-a 1-3 -d aftercorr:1 --kill-on-invalid-dep=yes", "true");
    let delayed = sbatch(&cluster, "-d after:1+90", "true");
    assert_eq!(
        cluster.ok(&format!("squeue -h -j {paired},{delayed} -o '%i %r %E' -S i")),
        "4_[1-3] Dependency aftercorr:1_*(unfulfilled)\n7 Dependency after:1+90(unfulfilled)\n"
    );
    let states = |cluster: &Cluster| cluster.ok("sacct -nXP -j 4 -o jobid,state");
    cluster.ok("touch go3");
    wait_for("the third pair", || states(&cluster).contains("4_3|COMPLETED"));
    cluster.server.take();
    cluster.start_server();
    cluster.ok("touch go2");
    wait_for("the second pair", || states(&cluster).contains("4_2|CANCELLED"));
    let shown = cluster.ok("scontrol show job 4_2");
    assert!(shown.contains("JobState=CANCELLED Reason=DependencyNeverSatisfied"), "{shown}");
    assert_eq!(cluster.ok("squeue -h -j 4 -o '%i %r'"), "4_1 Dependency\n");

    cluster.ok("scontrol requeuehold 1_2; scontrol requeue 4_2");
    assert_eq!(cluster.ok("squeue -h -j 4_2 -o %r"), "Dependency\n");
    cluster.ok("scontrol update JobId=4_1 Dependency=aftercorr:1?singleton");
    wait_for("the first element", || states(&cluster).contains("4_1|COMPLETED"));
    cluster.ok("scontrol update JobId=7 Dependency=after:1_1+1s");
    cluster.await_state(delayed, "DONE");
}

#[test]
fn singletons_that_are_submitted_at_one_moment_run_one_at_a_time() {
    let cluster = Cluster::pair(8);
    cluster.write("one.sh", "#!/bin/sh\nmkdir lock && sleep 0.1 && rmdir lock\n");
    cluster.ok("for n in 1 2 3 4 5 6; do sbatch -J one -d singleton one.sh & done; wait");
    for id in 1..=6 {
        cluster.await_state(id, "DONE");
    }
}

#[test]
fn a_signal_goes_to_the_tasks_or_to_the_shell_alone() {
    let cluster = Cluster::pair(2);
    cluster.write(
        "task.sh",
        format!("trap 'echo task >> $1' USR1; touch $1.up; {}", until_exists("$1.end")),
    );
    let body = |name: &str| {
        format!("trap 'echo shell >> {name}' USR1; srun sh task.sh {name} & until wait; do :; done")
    };
    sbatch(&cluster, "", &body("asked"));
    wait_for("the task", || cluster.path("asked.up").exists());
    cluster.ok("scancel 1 --signal USR1");
    assert_eq!(cluster.await_line("asked"), "task");
    cluster.ok("scancel -b -s SIGUSR1 1");
    wait_for("the shell", || cluster.read("asked").contains("shell"));
    sbatch(&cluster, "-t 1 --signal=B:USR1@57", &body("shell"));
    sbatch(&cluster, "-t 1 --signal=10@57", &body("task"));
    for name in ["shell", "task"] {
        cluster.await_line(name);
    }
    cluster.ok("touch asked.end shell.end task.end");
    for id in 1..=3 {
        cluster.await_state(id, "DONE");
    }
    assert_eq!(
        ["asked", "shell", "task"].map(|name| cluster.read(name)),
        ["task\nshell\n", "shell\n", "task\n"]
    );
}

#[test]
fn a_job_that_requeues_itself_appends_or_truncates() {
    let cluster = Cluster::pair(1);
    let body = "echo run ${SLURM_RESTART_COUNT-0}; srun -o step.%j echo step; [ $SLURM_RESTART_COUNT ] || { trap : TERM; scontrol requeue $SLURM_JOB_ID || echo cut short; }";
    for options in ["-W -e /dev/null --open-mode=append", "-W -e /dev/null"] {
        sbatch(&cluster, options, body);
    }
    assert_eq!(
        [cluster.read("slurm-1.out"), cluster.read("slurm-2.out")],
        ["run 0\nrun 1\n", "run 1\n"]
    );
    assert_eq!([cluster.read("step.1"), cluster.read("step.2")], ["step\nstep\n", "step\n"]);
}

#[test]
fn export_keeps_only_what_it_names_and_the_commands_are_still_found() {
    let cluster = Cluster::pair(1);
    for (list, expected) in
        [("NONE", "--"), ("A,C=3", "1--3"), ("ALL,C=3", "1-2-3"), ("C=3", "--3")]
    {
        cluster
            .ok(&format!("A=1 B=2 sbatch -W -o out --export={list} --wrap 'srun echo $A-$B-$C'"));
        assert_eq!(cluster.read("out").trim(), expected);
    }
}

#[test]
fn memory_for_each_cpu_is_a_limit_and_an_exclusive_job_has_every_cpu() {
    let cluster = Cluster::pair(4);
    sbatch(&cluster, "-W -c 2 --mem-per-cpu=100", "true");
    assert_eq!(cluster.job(1)["memory_limit_bytes"], 200 << 20);
    sbatch(
        &cluster,
        "-W --exclusive -o out",
        "echo $SLURM_CPUS_ON_NODE $SLURM_TASKS_PER_NODE; srun echo a; srun -n 4 echo b",
    );
    assert_eq!(cluster.read("out"), "4 4\na\nb\nb\nb\nb\n");
}

#[test]
fn a_range_takes_what_is_free_at_each_start_and_the_job_is_told() {
    let cluster = Cluster::pair(4);
    let body = "echo $SLURM_NNODES $SLURM_NTASKS $(srun printenv SLURMD_NODENAME | sort)";
    let id = sbatch(&cluster, "-H -N 1-3 --ntasks-per-node=2 -o out --open-mode=append", body);
    let size = || cluster.ok(&format!("scontrol show job {id} | grep -o 'NumNodes.*NumCPUs=.'"));
    assert_eq!(size(), "NumNodes=1-3 NumCPUs=2\n");
    cluster.ok("scontrol release 1");
    cluster.await_state(id, "DONE");
    assert_eq!(size(), "NumNodes=2 NumCPUs=4\n");
    assert_eq!(cluster.ok("sacct -nXP -j 1 -o reqnodes,reqcpus,nnodes,alloccpus"), "1|2|2|4\n");

    let other = cluster.submit("-n 3 -m n1", &until_exists("end"));
    cluster.await_state(other, "RUN");
    cluster.ok("scontrol requeuehold 1; scontrol update JobId=1 NumNodes=1-2");
    assert_eq!(size(), "NumNodes=1-2 NumCPUs=2\n");
    cluster.ok("scontrol release 1");
    cluster.await_state(id, "DONE");
    assert_eq!(cluster.read("out"), "2 4 n1 n1 n2 n2\n1 2 n2 n2\n");

    let spread = cluster.run("srun -N 1-2 -n 2 printenv SLURMD_NODENAME | sort");
    assert_eq!(spread.stdout, "n1\nn2\n");
    assert!(spread.stderr.contains("until its tasks fit on 1 of them"), "{}", spread.stderr);

    let told = "echo $LSB_DJOB_NUMPROC $LSB_MAX_NUM_PROCESSORS";
    let ranged = cluster.submit("-H -n 1,2 -o lsf", told);
    cluster.ok(&format!("cmod -n 2,9 {ranged}"));
    assert!(cluster.ok(&format!("cjobs -l {ranged}")).contains("2-9 slots"));
    cluster.ok(&format!("cresume {ranged}"));
    assert_eq!(cluster.await_state(ranged, "DONE")["slots"], 5);
    assert_eq!(cluster.read("lsf"), "5 9\n");
    let columns = format!("bjobs -noheader -o 'min_req_proc max_req_proc slots' {ranged}");
    assert_eq!(cluster.ok(&columns), "2 9 5\n");
}

#[test]
fn a_job_gets_as_many_nodes_as_its_tasks_or_gpus_need() {
    let cluster = Cluster::pair(4);
    cluster.ok("SBATCH_MEM_PER_CPU=100 sbatch -H -N1-3 -n8 --mem=1G --wrap true; SBATCH_MEM_PER_CPU=100 sbatch -H --gpus=4 --wrap true");
    assert_eq!(cluster.ok("squeue -h -S i -o '%D %C %m %b'"), "2 8 1G N/A\n2 2 100M gres:gpu:2\n");
    cluster.run("sbatch --gres=gpu:1 --gpus-per-task=2 --wrap true").refused("needs more GPUs");
}

#[test]
fn a_mistake_is_named_and_has_slurms_exit_code() {
    let cluster = Cluster::pair(1);
    cluster.write("dash.sh", "#!/bin/sh\n\n#SBATCH –J x\n");
    cluster.write("bare.sh", "true\n");
    for (line, code, message) in [
        ("dash.sh", 255, "dash.sh, line 3: `–J` has a typographic dash"),
        ("--bogus bare.sh", 255, "no option `--bogus`"),
        ("--n=2 bare.sh", 255, "`--n` could be"),
        ("--reservation=r bare.sh", 255, "--reservation is not supported"),
        ("-d bogus --wrap true", 255, "Invalid job id bogus"),
        ("bare.sh", 1, "must start with #!"),
        ("nosuch.sh", 1, "cannot read nosuch.sh"),
        ("-p nosuch --wrap true", 1, "Batch job submission failed: no queue is called `nosuch`"),
        ("-M other --wrap true", 1, "only `site`"),
        ("-C nosuch --wrap true", 1, "nosuch"),
    ] {
        let result = cluster.run(&format!("sbatch {line}"));
        assert!(
            result.code == Some(code)
                && result.stderr.starts_with("sbatch: error: ")
                && result.stderr.contains(message),
            "{line}: {result:?}"
        );
    }
    assert_eq!(cluster.ok("squeue -h -t all; sinfo --version"), "slurm 22.05.8\n");
}
