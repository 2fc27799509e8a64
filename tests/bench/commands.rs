//! Times real commands and real jobs, and compares them with Slurm and with no scheduler at all.

use std::{process::Command, time::Duration};

use anyhow::{Context, Result, ensure};

use crate::{
    cluster::Cluster,
    measure::{median, run, shell, timed, wait_until},
    slurm::Slurm,
};

/// Returns the median of each of the `N` times that `round` measures. Every round measures all `N`,
/// so that a change in the machine's speed affects them alike.
fn medians<const N: usize>(
    rounds: usize,
    mut round: impl FnMut() -> Result<[f64; N]>,
) -> Result<[f64; N]> {
    let all = (0..rounds).map(|_| round()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|nth| median(&all.iter().map(|round| round[nth]).collect::<Vec<_>>())))
}

/// Times 1,000 jobs that do nothing on two slots.
pub(crate) fn short_jobs() -> Result<()> {
    let cluster = Cluster::local()?;
    let [capstan, baseline] = medians(9, || {
        let baseline = run(&mut shell("seq 1000 | xargs -P2 -n1 sh -c true"))?.0;
        Ok([cluster.run("csub -K -o /dev/null -J 'short[1-1000]' true")?.0, baseline])
    })?;
    println!(
        "  1,000 jobs on 2 slots: {capstan:.2} s, {:.2} times xargs ({baseline:.2} s)",
        capstan / baseline
    );
    if let Some(slurm) = Slurm::start()? {
        // `sbatch --wait` polls ever more slowly, and would add up to half a minute.
        let line = "sbatch -o /dev/null --array=1-1000 --wrap true && while squeue -h | grep -q .; do sleep 0.2; done";
        let time = slurm.run(line)?.0;
        wait_until("Slurm's accounts to show 1,000 jobs done", || {
            Ok(slurm.run("sacct -nXP -o state")?.1.matches("COMPLETED").count() == 1000)
        })?;
        println!(
            "  Slurm: {time:.1} s, {:.0} times xargs and {:.0} times Capstan",
            time / baseline,
            time / capstan
        );
    }
    Ok(())
}

/// Returns the median milliseconds from the start of the `submit` command to the job's first
/// action.
fn time_to_start(shell: impl Fn(&str) -> Command, submit: &str) -> Result<f64> {
    let pipe = run(&mut shell("mkfifo pipe && printf %s $PWD/pipe"))?.1;
    let mut pauses = (0..).map(|nth| Duration::from_millis(500 + nth * 370 % 1000));
    let [time] = medians(15, || {
        // Slurm schedules once a second, so the pauses spread the submissions over that second.
        std::thread::sleep(pauses.next().unwrap_or_default());
        let mut command = shell(&format!("exec {submit} 'echo > pipe' >/dev/null"));
        let (time, mut child) = timed(|| {
            let child = command.spawn()?;
            // The read blocks until the job has written to the pipe.
            std::fs::read(&pipe)?;
            Ok(child)
        })?;
        ensure!(child.wait()?.success(), "{submit} failed");
        Ok([time])
    })?;
    Ok(time * 1e3)
}

pub(crate) fn latency() -> Result<()> {
    let cluster = Cluster::local()?;
    let capstan = time_to_start(|line| cluster.shell(line), "csub -o /dev/null")?;
    println!("  submit to start: {capstan:.1} ms");
    if let Some(slurm) = Slurm::start()? {
        let time = time_to_start(|line| slurm.shell(line), "sbatch -o /dev/null --wrap")?;
        println!("  Slurm: {time:.0} ms, {:.0} times Capstan", time / capstan);
    }
    Ok(())
}

/// Measures the rate of submissions from a shell loop. The jobs are held, so that running them
/// takes no CPU time from the loop.
pub(crate) fn shell_loop() -> Result<()> {
    const JOBS: f64 = 500.0;
    let line =
        |submit: &str| format!("for n in $(seq {JOBS}); do {submit} true >/dev/null || exit; done");
    let cluster = Cluster::local()?;
    let slurm = Slurm::start()?;
    let [capstan, slurm_time, baseline] = medians(5, || {
        let slurm_time = match &slurm {
            Some(slurm) => slurm.run(&line("sbatch -H -o /dev/null --wrap"))?.0,
            None => 0.0,
        };
        let baseline = run(&mut shell(&line("/bin/true")))?.0;
        Ok([cluster.run(&line("csub -H -o /dev/null"))?.0, slurm_time, baseline])
    })?;
    println!("  csub in a loop: {:.0} a second; /bin/true: {:.0}", JOBS / capstan, JOBS / baseline);
    if slurm.is_some() {
        println!(
            "  Slurm: {:.0} a second, so Capstan has {:.1} times its rate",
            JOBS / slurm_time,
            slurm_time / capstan
        );
    }
    Ok(())
}

/// Measures the rate at which `csub -pack` submits jobs.
pub(crate) fn pack() -> Result<()> {
    const JOBS: u64 = 200_000;
    let cluster = Cluster::local()?;
    cluster.run(&format!("csadmin qinact q && seq -f '-o /dev/null echo %.0f' {JOBS} > jobs"))?;
    let (time, _) = cluster.run("csub -pack jobs > /dev/null")?;
    ensure!(cluster.slots()? == (JOBS, 0), "not every job was taken");
    println!("  csub -pack, {JOBS} jobs: {:.0} a second", JOBS as f64 / time);
    Ok(())
}

/// Runs 200,000 real jobs, to show whether the controller slows down or grows as it works.
pub(crate) fn endurance() -> Result<()> {
    const BATCH: usize = 10_000;
    let cluster = Cluster::local()?;
    let mut batches = Vec::new();
    let baseline =
        || Ok::<_, anyhow::Error>(run(&mut shell("seq 5000 | xargs -P2 -n1 sh -c true"))?.0 * 2.0);
    let baseline_before = baseline()?;
    for _ in 0..20 {
        let (time, ()) = timed(|| {
            cluster.submit(BATCH, |_| Default::default())?;
            cluster.await_empty()
        })?;
        batches.push((time, cluster.controller.memory("VmRSS")? / 1e6));
    }
    let baseline_after = baseline()?;
    let done = cluster.run("cjobs -a -noheader -o stat | grep -c DONE")?.1;
    ensure!(done.trim().parse::<usize>()? > 20 * BATCH, "only {done} jobs are done");
    let (first, last) = batches.first().zip(batches.last()).context("nothing ran")?;
    println!(
        "  200,000 real jobs: the first 10,000 take {:.1} s and the last {:.1} s, {:.2} times",
        first.0,
        last.0,
        last.0 / first.0
    );
    println!(
        "  xargs takes {baseline_before:.1} s for 10,000 before them, and {baseline_after:.1} s after"
    );
    println!(
        "  memory after 10,000, 100,000 and 200,000: {:.0}, {:.0} and {:.0} MB",
        first.1, batches[9].1, last.1
    );
    Ok(())
}
