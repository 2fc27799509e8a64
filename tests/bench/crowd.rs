//! Measures a real controller that has a million jobs, or thousands of agents.

use std::{
    net::TcpListener,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use capstan_api::v1;

use crate::{
    cluster::{self, Cluster, RUNTIME},
    fleet::{self, Fleet},
    measure::{median, quantile, timed},
    site::{self, Planning},
};

const MILLION: usize = 1_000_000;

/// Returns the `listen` key of cb.yaml, with a free port and a leading comma.
fn listen_key() -> Result<String> {
    Ok(format!(", listen: '{}'", TcpListener::bind("127.0.0.1:0")?.local_addr()?))
}

/// Measures the rate of submissions over the API, and the memory that a pending job takes.
pub(crate) fn submissions() -> Result<()> {
    let cluster = Cluster::start(
        "server",
        "cluster: {hosts: [h]}\ngeneral: {rootcanrun: yes}\nqueues: [{name: q}]",
    )?;
    let empty = cluster.controller.memory("VmRSS")?;
    let (time, ()) = timed(|| cluster.submit(MILLION, |_| Default::default()))?;
    ensure!(cluster.slots()? == (MILLION as u64, 0), "not every job waits");
    println!("  1,000,000 jobs over the API: {:.0} a second", MILLION as f64 / time);
    println!(
        "  memory: {:.0} bytes a job",
        (cluster.controller.memory("VmRSS")? - empty) / MILLION as f64
    );
    Ok(())
}

/// Runs `work` while `threads` threads each repeat `request`. Returns the result of `work`, and the
/// seconds that each request took.
fn with_clients<T>(
    threads: usize,
    request: impl Fn() -> Result<f64> + Sync,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Vec<f64>)> {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let repeat = || -> Result<Vec<f64>> {
            let mut times = Vec::new();
            while !is_over.load(Relaxed) {
                times.push(request()?);
            }
            Ok(times)
        };
        let clients: Vec<_> = (0..threads).map(|_| scope.spawn(repeat)).collect();
        let result = work();
        let mut times = Vec::new();
        is_over.store(true, Relaxed);
        for client in clients {
            times.extend(client.join().map_err(|_| anyhow!("a client has panicked"))??);
        }
        Ok((result?, times))
    })
}

/// Submits the large site's jobs. They come through a joined host, because such a host may vouch
/// for any user.
fn fill_site(cluster: &Cluster) -> Result<()> {
    const JOBS_PER_TURN: usize = 20;
    let commands =
        site::accounts().into_iter().map(|words| v1::AccountingCommand { words }).collect();
    let edited =
        RUNTIME.block_on(cluster.api().edit_accounting(v1::EditAccountingRequest { commands }))?;
    ensure!(edited.get_ref().refusal.is_none(), "{edited:?}");
    let request = |turn: usize| {
        let user = turn % site::USERS;
        let job = |nth: usize| {
            let (slots, requirement, limit) = site::request(user, nth, Planning::On);
            let slots = Some(slots);
            let run_limit_ms = Some(capstan_api::millis(limit));
            let options = v1::JobOptions {
                slots,
                requirement: Some(requirement.into()),
                run_limit_ms,
                ..Default::default()
            };
            cluster::job(turn * JOBS_PER_TURN + nth, options)
        };
        let mut request =
            tonic::Request::new(v1::SubmitRequest { jobs: (0..JOBS_PER_TURN).map(job).collect() });
        capstan_api::peer::vouch(request.metadata_mut(), &site::user(user));
        request
    };
    cluster::submit_all(
        &fleet::enrol(cluster, 1)?[0],
        (0..(MILLION + site::RUNNING) / JOBS_PER_TURN).map(request),
    )
}

/// Times reconfigs, `sacctmgr` edits, preemption, a listing and a restart at the large site, which has
/// backfill and preemption on.
pub(crate) fn site() -> Result<()> {
    let listen = listen_key()?;
    let mut cluster =
        Cluster::start("server", &site::yaml(site::MULTIFACTOR, &listen, Planning::On))?;
    fill_site(&cluster)?;
    let fleet = Fleet::local(&cluster, site::HOSTS, false)?;
    thread::sleep(Duration::from_secs(10));
    let slots = cluster.slots()?;
    ensure!(slots.1 > site::HOSTS as u64 * 12, "only {} slots were filled", slots.1);
    println!(
        "  memory with every host connected, at its peak: {:.0} MB",
        cluster.controller.memory("VmHWM")? / 1e6
    );

    let submit = || {
        thread::sleep(Duration::from_millis(2));
        let held = v1::NewJob { held: true, ..cluster::job(0, Default::default()) };
        let request = tonic::Request::new(v1::SubmitRequest { jobs: vec![held] });
        Ok(timed(|| cluster::submit_all(&cluster.channel(), [request].into_iter()))?.0)
    };
    let report = |what: &str, line: &str| {
        // What the last change has set off, such as a refresh of the scores, is not this one's cost.
        thread::sleep(Duration::from_secs(2));
        let ((time, printed), waits) = with_clients(1, submit, || cluster.run(line))?;
        println!(
            "  {what}: {time:.2} s; the slowest of {} submissions meanwhile: {:.0} ms",
            waits.len(),
            quantile(&waits, 1.0) * 1e3
        );
        Ok::<_, anyhow::Error>(printed)
    };
    for (name, priority) in
        [("shortest-first", "shortest-first"), ("multifactor", site::MULTIFACTOR)]
    {
        std::fs::write(
            cluster.dir.path().join("cb.yaml"),
            site::yaml(priority, &listen, Planning::On),
        )?;
        let printed = report(&format!("swapping in {name}"), "csadmin reconfig")?;
        ensure!(printed.contains(&format!("-> {name}")), "{printed}");
    }
    let edits = [
        ("a queue's description", "name: q,", "name: q, description: new,"),
        ("a queue's run limit", "name: q,", "name: q, runlimit: 100d,"),
        ("one more host", "maxslots: 16}", "maxslots: 16}, {name: extra, maxslots: 16}"),
        ("that host's slots", "extra, maxslots: 16", "extra, maxslots: 8"),
    ];
    for (what, old, new) in edits {
        let line = format!(
            "grep -q '{old}' cb.yaml && sed -i 's/{old}/{new}/' cb.yaml && csadmin reconfig"
        );
        report(&format!("a reconfig of {what}"), &line)?;
    }
    for edit in [
        "account lab1 set description=new",
        "user user2 set GrpTRES=cpu=9000",
        "qos normal set MaxJobs=9000",
    ] {
        report(&format!("sacctmgr modify {edit}"), &format!("sacctmgr -i modify {edit}"))?;
    }
    report(
        "ten jobs that preempt",
        "for n in $(seq 10); do csub -q urgent -n 8 -R 'span[hosts=1]' true; sleep 0.2; done",
    )?;
    ensure!(
        cluster.run("cjobs -r -q urgent -noheader -o id")?.1.lines().count() == 10,
        "not all preemptors run"
    );
    report("one user's squeue", "squeue -u user2")?;

    let slots = cluster.slots()?;
    let launches = fleet.launches();
    cluster.controller.crash()?;
    let (serving, ()) = timed(|| cluster.restart())?;
    let (joined, ()) = timed(|| fleet.await_connections(2))?;
    // The plan is made anew, and may find room for a few more jobs.
    ensure!(
        cluster.slots()?.1 >= slots.1 && fleet.launches() - launches < 1_000,
        "the restart changed what runs"
    );
    println!(
        "  after SIGKILL: serving in {serving:.1} s, and every agent is back {joined:.1} s later"
    );
    Ok(())
}

/// Measures how much loops of `squeue` slow down job starts. Every job ends as soon as it is
/// launched, so only the controller limits the rate.
pub(crate) fn polls() -> Result<()> {
    const AGENTS: usize = 2_000;
    const SPAN: Duration = Duration::from_secs(15);
    let yaml = format!(
        "cluster: {{hosts: [{{name: 'n[1-{AGENTS}]', maxslots: 1}}]{}}}\ngeneral: {{rootcanrun: yes}}\nqueues: [{{name: q}}]",
        listen_key()?
    );
    let cluster = Cluster::start("server", &yaml)?;
    let fleet = Fleet::on(fleet::enrol(&cluster, AGENTS)?, true)?;
    cluster.run("csub -o /dev/null -J 'flow[1-4000000]' true")?;
    cluster.submit(3_000, |_| Default::default())?;
    let rate = || {
        let before = fleet.launches();
        thread::sleep(SPAN);
        Ok((fleet.launches() - before) as f64 / SPAN.as_secs_f64())
    };
    let poll = || {
        let (time, lines) = cluster.run("squeue")?;
        ensure!(lines.lines().count() > 3_000, "squeue left jobs out");
        Ok(time)
    };
    let before = rate()?;
    let (polled, polls) = with_clients(20, poll, rate)?;
    let after = rate()?;
    println!(
        "  2,000 agents over TLS: {before:.0} starts a second before the polls, and {after:.0} after"
    );
    println!(
        "  with 20 loops of squeue: {polled:.0}, {:.2} of that; a squeue of 5,000 jobs takes {:.1} s",
        2.0 * polled / (before + after),
        median(&polls)
    );
    Ok(())
}
