//! Measures how the cost of an array's elements grows with the array, at two sizes ten times apart.

use anyhow::{Result, ensure};

use crate::{
    cluster::Cluster,
    measure::{median, wait_until},
};

/// An unoptimised build is only for checking the benchmarks, and runs them at a fraction of the size.
pub(crate) const SHRINK: usize = if cfg!(debug_assertions) { 10 } else { 1 };

/// Measures something at `small` and at ten times that size, and prints both with their ratio.
fn growth(
    what: &str,
    unit: &str,
    small: usize,
    measure: impl Fn(usize) -> Result<f64>,
) -> Result<()> {
    let small = small / SHRINK;
    let [first, second] = [measure(small)?, measure(10 * small)?];
    println!(
        "  {what}, N = {small} and {}: {first:.2} and {second:.2} {unit}, {:.1} times",
        10 * small,
        second / first
    );
    Ok(())
}

/// Writes to the file `indices` this many indices, of which no three in a row are evenly spaced.
fn scatter(cluster: &Cluster, count: usize) -> Result<()> {
    let indices: Vec<_> = (0..count).map(|nth| (4 * nth + nth % 2).to_string()).collect();
    Ok(std::fs::write(cluster.dir.path().join("indices"), indices.join(","))?)
}

/// The milliseconds of the controller's processor time that a shell line causes.
fn controller_ms(cluster: &Cluster, line: &str) -> Result<f64> {
    let before = cluster.controller.processor_time()?;
    cluster.run(line)?;
    Ok((cluster.controller.processor_time()? - before) * 1e3)
}

fn dependency_on_ended(count: usize) -> Result<f64> {
    let cluster = Cluster::local()?;
    cluster.run(&format!("csub -K -o /dev/null -J 'a[1-{count}]' true"))?;
    let line =
        format!("csub -H -o /dev/null -w \"$(seq -s '&&' -f 'done(2[%.0f])' {count})\" true");
    let times = (0..9).map(|_| controller_ms(&cluster, &line)).collect::<Result<Vec<_>>>()?;
    cluster.run("cresume 3")?;
    wait_until("the dependent job", || Ok(cluster.run("cjobs 3")?.1.contains("DONE")))?;
    Ok(median(&times))
}

fn srun_after_ended(count: usize) -> Result<f64> {
    const RUNS: usize = 50;
    let cluster = Cluster::local()?;
    // The last element starts once all the others have ended, and its steps when `go` is written.
    let script = format!(
        "[ $SLURM_ARRAY_TASK_ID -le {count} ] && exit; echo > ready; read line < go; \
         for n in $(seq {RUNS}); do srun echo; done > steps; echo > over"
    );
    cluster.run(&format!(
        "mkfifo ready go over && sbatch -H -o /dev/null -a 1-{} --wrap '{script}' && cresume '2[1-{count}]'",
        count + 1
    ))?;
    wait_until("the others to end", || {
        Ok(cluster.run("squeue -h -t PD,R,CG -o %K")?.1.trim() == (count + 1).to_string())
    })?;
    cluster.run("cresume 2 && read line < ready")?;
    let time = controller_ms(&cluster, "echo > go && read line < over")?;
    ensure!(cluster.run("cat steps")?.1.len() == RUNS, "not every step ran");
    Ok(time / RUNS as f64)
}

/// The megabytes of the store's pages that are in use.
fn store_size(cluster: &Cluster) -> Result<f64> {
    let store = rusqlite::Connection::open(cluster.dir.path().join("state/capstan.db"))?;
    let sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    Ok(store.query_row(sql, [], |row| row.get::<_, f64>(0))? / 1e6)
}

fn store_of_scattered(count: usize) -> Result<f64> {
    let cluster = Cluster::local()?;
    scatter(&cluster, count)?;
    let before = store_size(&cluster)?;
    cluster.run("sbatch -W -o /dev/null -a $(cat indices) --wrap true")?;
    let done = cluster.run("sacct -XnP -s CD -j 2 | wc -l")?.1;
    ensure!(done.trim().parse::<usize>()? == count, "only {done} elements are done");
    Ok(store_size(&cluster)? - before)
}

/// The peak megabytes of a command that must print at least `count` lines.
fn listing_memory(cluster: &Cluster, command: &str, count: usize) -> Result<f64> {
    let lines = cluster.run(&format!("/usr/bin/time -o peak -f %M {command} | wc -l"))?.1;
    ensure!(lines.trim().parse::<usize>()? >= count, "`{command}` printed only {lines} lines");
    Ok(cluster.run("cat peak")?.1.trim().parse::<f64>()? * 1024.0 / 1e6)
}

pub(crate) fn elements() -> Result<()> {
    growth("a submission that depends on N ended elements", "ms", 150, dependency_on_ended)?;
    growth("an srun in an array with N ended elements", "ms", 2000, srun_after_ended)?;
    growth("the store, for an array of N scattered indices", "MB", 400, store_of_scattered)?;
    growth("cjobs on N scattered waiting elements", "MB", 1500, |count| {
        let cluster = Cluster::local()?;
        scatter(&cluster, count)?;
        cluster.run("sbatch -H -a $(cat indices) --wrap true")?;
        listing_memory(&cluster, "cjobs", count)
    })?;
    for command in ["cjobs", "cjobs --json", "sprio", "squeue -r", "sacct --array"] {
        growth(&format!("{command} on N waiting elements"), "MB", 30_000, |count| {
            let cluster = Cluster::local()?;
            cluster.run(&format!("csadmin qinact q && csub -J 'a[1-{count}]' true"))?;
            listing_memory(&cluster, command, count)
        })?;
    }
    Ok(())
}
