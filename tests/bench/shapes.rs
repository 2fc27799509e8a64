//! Runs awkward workloads on a real controller, at full size and at a tenth of that size. A
//! workload whose cost is linear takes ten times as long at full size.

use anyhow::{Result, ensure};
use capstan_api::v1::JobOptions;

use crate::{
    cluster::{CAPSTAN, Cluster},
    fleet::Fleet,
    measure::{run, shell, temp_dir, timed},
};

/// Starts a controller with no agents. `queue` has more keys for queue `q`, each after a comma.
fn cluster(hosts: usize, queue: &str) -> Result<Cluster> {
    let yaml = format!(
        "cluster: {{hosts: [{{name: 'n[1-{hosts}]', maxslots: 16}}]}}\ngeneral: {{rootcanrun: yes}}\nqueues: [{{name: q{queue}}}]\n"
    );
    Cluster::start("server", &yaml)
}

/// Prints the time for `size`, and its ratio to the time for a tenth of `size`.
fn compare_sizes(what: &str, size: usize, seconds: impl Fn(usize) -> Result<f64>) -> Result<()> {
    let small = seconds(size / 10)?;
    let large = seconds(size)?;
    println!(
        "  {what}: {large:.2} s for {size}, {:.1} times as long as for {}",
        large / small,
        size / 10
    );
    Ok(())
}

/// Returns the seconds that it takes to submit jobs and then run them all on 100 hosts.
fn run_all(queue: &str, jobs: usize, submit: impl FnOnce(&Cluster) -> Result<()>) -> Result<f64> {
    let cluster = cluster(100, queue)?;
    let (time, fleet) = timed(|| {
        submit(&cluster)?;
        let fleet = Fleet::local(&cluster, 100, true)?;
        cluster.await_empty()?;
        Ok(fleet)
    })?;
    ensure!(fleet.launches() == jobs, "{} of {jobs} jobs ran", fleet.launches());
    Ok(time)
}

pub(crate) fn memories() -> Result<()> {
    // The jobs ask for 1 to 33 GB, so hosts run out of memory first and are left with slots that
    // few jobs can use.
    let options = |nth: usize| JobOptions {
        requirement: Some(format!("rusage[mem={}K]", (1 << 20) + nth * 7919 % 100_000 * 335)),
        ..Default::default()
    };
    for (what, queue) in [
        ("jobs that all differ in memory", ""),
        ("the same, with their user at a limit", ", usermaxslots: 100"),
    ] {
        compare_sizes(what, 100_000, |jobs| {
            run_all(queue, jobs, |cluster| cluster.submit(jobs, options))
        })?;
    }
    Ok(())
}

pub(crate) fn array() -> Result<()> {
    compare_sizes("elements of one array", 1_000_000, |jobs| {
        run_all("", jobs, |cluster| {
            cluster.run(&format!("csub -o /dev/null -J 'all[1-{jobs}]' true")).map(drop)
        })
    })
}

pub(crate) fn chain() -> Result<()> {
    compare_sizes("jobs that each depend on the last, by id and by name in turn", 100_000, |jobs| {
        let line = |nth: usize| match nth {
            1 => "-J j1 true\n".into(),
            _ => format!("-J j{nth} -w 'done({}{})' true\n", ["", "j"][nth % 2], nth - 1),
        };
        run_all("", jobs, |cluster| {
            std::fs::write(
                cluster.dir.path().join("jobs"),
                (1..=jobs).map(line).collect::<String>(),
            )?;
            cluster.run("csub -o /dev/null -pack jobs").map(drop)
        })
    })
}

pub(crate) fn wide() -> Result<()> {
    compare_sizes("hosts of one job, from its submission to its end", 5_000, |hosts| {
        let cluster = cluster(hosts, "")?;
        let fleet = Fleet::local(&cluster, hosts, true)?;
        let (time, _) = cluster
            .run(&format!("csub -K -o /dev/null -n {} -R 'span[ptile=16]' true", 16 * hosts))?;
        ensure!(fleet.launches() == hosts, "it ran on {} hosts", fleet.launches());
        Ok(time)
    })
}

pub(crate) fn kill() -> Result<()> {
    compare_sizes("`ckill 0`, with 1,600 of the jobs running", 100_000, |jobs| {
        let cluster = cluster(100, "")?;
        let _fleet = Fleet::local(&cluster, 100, false)?;
        cluster.submit(jobs, |_| Default::default())?;
        let (time, ()) = timed(|| {
            cluster.run("ckill 0")?;
            cluster.await_empty()
        })?;
        Ok(time)
    })
}

pub(crate) fn python() -> Result<()> {
    if run(&mut shell("command -v componentize-py")).is_err() {
        println!("  left out: componentize-py is not on PATH");
        return Ok(());
    }
    let dir = temp_dir()?;
    let build = "\"$0\" policy new --lang python --kind priority policy && \"$0\" policy build policy -o policy.wasm";
    run(shell(build).arg(CAPSTAN).current_dir(dir.path()))?;
    let python = |horizon: u32| {
        format!(
            "policies: {{priority: {{module: {}/policy.wasm, params: {{horizon_s: {horizon}}}}}}}",
            dir.path().display()
        )
    };
    let options = |nth: usize| JobOptions {
        run_limit_ms: Some(1000 * (60 + nth as u64 % 1000)),
        ..Default::default()
    };
    let check = |cluster: &Cluster, rows: usize| {
        let policies: serde_json::Value =
            serde_json::from_str(&cluster.run("csadmin policies --json")?.1)?;
        ensure!(
            policies[0]["faults"] == 0 && policies[0]["rows"].as_u64() >= Some(rows as u64),
            "{}",
            policies[0]
        );
        Ok(())
    };
    compare_sizes("jobs submitted under a Python policy", 100_000, |jobs| {
        let cluster = cluster(1, &format!(", {}", python(9000)))?;
        let (time, ()) = timed(|| cluster.submit(jobs, options))?;
        check(&cluster, jobs)?;
        Ok(time)
    })?;
    compare_sizes("jobs scored anew when its params change", 100_000, |jobs| {
        let cluster = cluster(1, &format!(", {}", python(9000)))?;
        cluster.submit(jobs, options)?;
        let (time, _) = cluster.run("sed -i 's/: 9000/: 500/' cb.yaml && csadmin reconfig")?;
        check(&cluster, jobs)?;
        Ok(time)
    })
}
