//! Tests `srun` and `salloc`.

use nix::sys::signal::Signal;

use crate::harness::{Cluster, is_alive, until_exists, wait_for};

/// Runs a bash script in a job with these `sbatch` options, and returns what the script prints.
fn in_job(cluster: &Cluster, options: &str, body: &str) -> String {
    cluster.write("job.sh", format!("#!/bin/bash\n{body}\n"));
    let result = cluster.run(&format!("sbatch -W -o out {options} job.sh"));
    assert_eq!(result.code, Some(0), "{result:?} {}", cluster.read("out"));
    cluster.read("out")
}

#[test]
fn tasks_are_numbered_over_the_jobs_hosts() {
    let cluster = Cluster::pair(4);
    cluster.write(
        "who",
        "echo $CB_EXEC_HOST $SLURM_NODEID $SLURM_LOCALID $SLURM_NTASKS $SLURM_STEP_ID",
    );
    let steps = ["", "-m cyclic -n3", "-w n2 -n1", "--ntasks-per-node=1", "-r1 -c2"];
    let printed = in_job(
        &cluster,
        "-N2 -n4",
        &steps.map(|options| format!("srun -l {options} sh who | sort | xargs\n")).concat(),
    );
    let expected = "0: n1 0 0 4 0 1: n1 0 1 4 0 2: n2 1 0 4 0 3: n2 1 1 4 0
0: n1 0 0 3 1 1: n2 1 0 3 1 2: n1 0 1 3 1
0: n2 0 0 1 2
0: n1 0 0 2 3 1: n2 1 0 2 3
0: n2 0 0 1 4\n";
    assert_eq!(printed, expected);
}

#[test]
fn a_step_larger_than_its_job_is_refused_unless_it_overcommits() {
    let cluster = Cluster::pair(2);
    let printed = in_job(
        &cluster,
        "-w n1 -c2",
        "srun -n3 true; srun -N2 true; srun -w n2 true; srun -n2 echo; srun -O -n300 echo x | wc -l",
    );
    let parts = [
        "More processors requested than permitted",
        "Only allocated 1 nodes asked for 2",
        "the job has only n1\n\n\n300\n",
    ];
    assert!(parts.iter().all(|part| printed.contains(part)), "{printed}");
}

#[test]
fn steps_share_out_the_jobs_slots_and_gpus_and_wait_for_each_other() {
    let cluster = Cluster::pair(2);
    cluster.write(
        "hold",
        format!("echo $CB_EXEC_HOST:$CUDA_VISIBLE_DEVICES >> held; {}", until_exists("go")),
    );
    cluster.write("job.sh", "#!/bin/sh\nfor n in 1 2 3 4 5; do srun -n1 -N1 --exclusive --gres=gpu:1 sh hold & done\n\
        until grep -q 'temporarily disabled' out; do sleep 0.05; done; srun --overlap -n1 touch beside; wait");
    cluster.ok("sbatch -N2 -n4 --gres=gpu:2 -o out job.sh");
    wait_for("four steps", || {
        cluster.path("beside").exists() && cluster.read("held").lines().count() >= 4
    });
    assert_eq!(cluster.ok("sort held | xargs; touch go"), "n1:0 n1:1 n2:0 n2:1\n");
    cluster.await_state(1, "DONE");
    assert_eq!(cluster.read("held").lines().count(), 5);
    let each = in_job(
        &cluster,
        "-N1 -n2 --gpus-per-task=1",
        "srun -l printenv CUDA_VISIBLE_DEVICES | sort",
    );
    assert_eq!(each, "0: 0\n1: 1\n");
    let steps = "for ask in --gpus=2 --gres=none --gpus=20; do srun $ask printenv CUDA_VISIBLE_DEVICES; done; true";
    let printed = in_job(&cluster, "-N2 --gres=gpu:2", steps);
    assert!(
        printed.starts_with("0\n0\n\n\n") && printed.contains("GPUs requested than permitted"),
        "{printed}"
    );
}

#[test]
fn srun_on_its_own_makes_a_job_that_ends_as_its_tasks_did() {
    let cluster = Cluster::pair(2);
    assert_eq!(cluster.ok("seq 50000 | srun -n3 wc -l"), "50000\n".repeat(3));
    assert_eq!(
        cluster.ok("echo in | srun -n2 -l -i 1 cat; printf unended | srun cat"),
        "1: in\nunended"
    );
    let result = cluster.run(
        "srun -N2 -J named -o %x.%t sh -c 'echo $SLURM_JOB_NODELIST; exit $((SLURM_PROCID * 3))'",
    );
    assert!(
        result.code == Some(3) && result.stderr.contains("task 1: Exited with exit code 3"),
        "{result:?}"
    );
    assert_eq!([cluster.read("named.0"), cluster.read("named.1")], ["n[1-2]\n"; 2]);
    assert_eq!(
        cluster.ok("sacct -nP -j 1,4 -o jobname,state,exitcode,ncpus"),
        "wc|COMPLETED|0:0|3\nnamed|FAILED|3:0|2\n"
    );
    assert_eq!(
        cluster.run("srun -K -n2 sh -c '[ $SLURM_PROCID = 0 ] && exit 4; exec sleep 600'").code,
        Some(143)
    );
    assert_eq!(cluster.run("srun -t 1s sleep 600").code, Some(143));
    assert!(cluster.ok("srun --pty tty < /dev/null").starts_with("/dev/pts/"));
    cluster.run("srun --mpi=pmix true").refused("`pmix` is not supported");
}

#[test]
fn input_holds_up_neither_other_tasks_nor_an_srun_in_the_background() {
    let cluster = Cluster::pair(2);
    cluster.write(
        "task",
        format!("[ $SLURM_PROCID = 0 ] || {{ {}; }}; wc -l; touch read", until_exists("read")),
    );
    assert_eq!(cluster.ok("seq 500000 | srun -n2 sh task"), "500000\n".repeat(2));
    // The outer srun gives a terminal to a shell with job control. A line of input is waiting on
    // that terminal.
    let printed =
        cluster.ok("echo typed | srun --pty bash -mc 'srun sleep 1 & wait $!; echo ended $?'");
    assert!(printed.contains("ended 0"), "{printed}");
}

#[test]
fn an_interrupt_ends_the_tasks_or_the_wait_for_room() {
    let cluster = Cluster::pair(1);
    let running = cluster.start("exec srun -N2 sh -c 'echo $$ > pid$SLURM_PROCID; exec sleep 600'");
    let pids = ["pid0", "pid1"].map(|name| cluster.await_line(name));
    cluster.run("srun -I true").refused("Requested nodes are busy");
    let waiting = cluster.start("exec srun true");
    wait_for("it to wait", || {
        waiting.so_far().stderr.contains("job 3 queued and waiting for resources")
    });
    waiting.signal(Signal::SIGINT);
    waiting.finish().refused("interrupted");
    running.signal(Signal::SIGINT);
    assert_eq!(running.finish().code, Some(130));
    assert!(!pids.iter().any(|pid| is_alive(pid)) && cluster.ok("squeue -h").is_empty());
}

#[test]
fn a_cancelled_jobs_tasks_get_one_term_and_leave_nothing_behind() {
    let cluster = Cluster::pair(1);
    cluster.write(
        "task",
        format!(
            "trap 'echo term >> got$SLURM_PROCID' TERM; echo $$ > pid$SLURM_PROCID; {}",
            until_exists("never")
        ),
    );
    cluster.ok("sbatch -N2 --wrap 'srun sh task'");
    let pids = ["pid0", "pid1"].map(|name| cluster.await_line(name));
    cluster.ok("scancel 1");
    cluster.await_state(1, "EXIT");
    assert!(!pids.iter().any(|pid| is_alive(pid)));
    assert_eq!([cluster.read("got0"), cluster.read("got1")], ["term\n"; 2]);
}

#[test]
fn a_step_loses_nothing_when_the_controller_restarts() {
    let mut cluster = Cluster::pair(1);
    let step = cluster
        .start(&format!("srun -l -N2 sh -c 'echo before; {}; echo after'", until_exists("go")));
    wait_for("both tasks", || step.so_far().stdout.lines().count() == 2);
    cluster.server = None;
    cluster.write("go", "");
    cluster.start_server();
    assert_eq!(step.finish().ok().matches("after").count(), 2);
}

#[test]
fn salloc_runs_a_command_here_whose_sruns_run_there() {
    let cluster = Cluster::pair(2);
    let result = cluster.run("salloc -N2 -n3 sh -c 'echo ${CB_EXEC_HOST-here} $SLURM_TASKS_PER_NODE; srun printenv CB_EXEC_HOST | sort; exit 5'");
    assert_eq!((result.code, &*result.stdout), (Some(5), "here 2,1\nn1\nn1\nn2\n"));
    assert!(
        result.stderr.contains("salloc: Granted job allocation 1\n")
            && cluster.ok("squeue -h").is_empty()
    );
    let shell =
        cluster.start(&format!("salloc -w n2 sh -c 'touch granted; {}'", until_exists("go")));
    wait_for("the job", || cluster.path("granted").exists());
    assert_eq!(
        cluster.ok("srun --jobid=2 printenv SLURM_JOB_ID CB_EXEC_HOST; scancel 2"),
        "2\nn2\n"
    );
    wait_for("the news", || shell.so_far().stderr.contains("Job allocation 2 has been revoked."));
    cluster.ok("touch go");
    shell.finish().ok();
    cluster.run("srun --jobid=2 true").refused("it is cancelled");
}

#[test]
fn srun_runs_in_a_job_of_another_dialect_too() {
    let cluster = Cluster::pair(2);
    cluster.ok("csub -K -n 3 -o out 'srun printenv SLURM_PROCID | sort'");
    assert_eq!(cluster.read("out"), "0\n1\n2\n");
}
