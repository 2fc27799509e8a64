//! The benchmarks behind docs/performance.md: `cargo bench`.

use std::{
    hint::black_box,
    process::{Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use capstan_engine::{Caller, Engine, Submission};
use capstan_model::{JobSpec, Owner, Request, Saved, Timestamp};
use capstan_sandbox::Sandbox;

const JOBS: u32 = 100_000;
const USERS: u32 = 100;
const ROUNDS: usize = 7;

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64()
}

fn timed<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let (began, result) = (Instant::now(), work());
    (began.elapsed(), result)
}

/// An engine whose one queue has `JOBS` waiting jobs, of `USERS` users and ten run limits.
fn crowded(sandbox: &Sandbox, policy: &str) -> Result<Engine> {
    let yaml =
        format!("cluster: {{hosts: [h]}}\nqueues: [{{name: q, policies: {{priority: {policy}}}}}]");
    let (config, _) =
        capstan_config::parse(yaml.as_bytes()).ok().context("the configuration is refused")?;
    let loaded = sandbox.load(&config, &Default::default(), &[]);
    let mut engine = Engine::new(Arc::new(config), loaded.policies, Saved::default(), Timestamp(0));
    for n in 0..JOBS {
        let user =
            Owner { name: format!("user{}", n % USERS).into(), uid: 1000 + n % USERS, gid: 100 };
        let request = Request {
            queue: "q".into(),
            owner: user.clone(),
            project: "default".into(),
            slots: 1,
            requirement: Default::default(),
            run_limit: Some(Duration::from_secs(60 + u64::from(n / USERS % 10))),
            ..Request::default()
        };
        let submission = Submission {
            queues: Vec::new(),
            request,
            spec: JobSpec::default(),
            indices: Default::default(),
            is_held: false,
            history: Default::default(),
        };
        engine.submit(
            &Caller { user, is_operator: false, started_cluster: false },
            submission,
            Timestamp(0),
        )?;
    }
    engine.advance(Timestamp(0));
    drop(engine.take_output());
    Ok(engine)
}

/// Times the engine's own re-scoring: it gathers each job's columns, calls the component, and checks the answer.
fn scoring(sandbox: &Sandbox, policy: &str) -> Result<()> {
    let (mut engine, mut scoring, mut sorting) =
        (crowded(sandbox, policy)?, Vec::new(), Vec::new());
    for _ in 0..3 * ROUNDS {
        let mut refresh = engine.refresh_all(Timestamp(0));
        let (time, scores) = timed(|| refresh.score());
        ensure!(scores == JOBS as usize, "{policy} gave {scores} scores");
        scoring.push(time);
        let (time, refreshed) = timed(|| refresh.sort());
        sorting.push(time);
        black_box(engine.install(refreshed, Timestamp(0)));
    }
    let [scoring, sorting] = [scoring, sorting].map(|times| median(times) * 1e9 / f64::from(JOBS));
    println!(
        "Scoring {JOBS} jobs with {policy}: {scoring:.1} ns a job, gathering included (and {sorting:.0} ns to sort them)"
    );
    Ok(())
}

fn shell(line: &str) -> Result<Duration> {
    let (time, status) =
        timed(|| Command::new("sh").args(["-c", line]).stdout(Stdio::null()).status());
    ensure!(status?.success(), "`{line}` failed");
    Ok(time)
}

/// Runs inside `capstan up`. The two take turns, so that a change in the machine's speed hits both.
fn throughput() -> Result<()> {
    let (mut capstan, mut xargs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        capstan.push(shell("csub -K -o /dev/null -J 'bench[1-1000]' true")?);
        xargs.push(shell("seq 1000 | xargs -P2 -n1 sh -c true")?);
    }
    let (capstan, xargs) = (median(capstan), median(xargs));
    println!(
        "1000 `true` jobs on 2 slots: {capstan:.2} s; xargs -P2: {xargs:.2} s; ratio {:.2}",
        capstan / xargs
    );
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "--in-cluster") {
        return throughput();
    }
    let sandbox = Sandbox::new(None)?;
    ["fifo", "shortest-first"].iter().try_for_each(|policy| scoring(&sandbox, policy))?;

    // The store has to be on a real disk, which the system's temporary directory may not be.
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    std::fs::write(
        dir.path().join("cb.yaml"),
        "cluster: {hosts: [{name: h, maxslots: 2}]}\nqueues: [{name: q}]",
    )?;
    let mut up = Command::new(env!("CARGO_BIN_EXE_capstan"));
    up.args(["up", "--dir"])
        .arg(dir.path())
        .arg("--")
        .arg(std::env::current_exe()?)
        .arg("--in-cluster");
    // Cargo's library path would slow every exec, on both sides.
    ensure!(up.env_remove("LD_LIBRARY_PATH").status()?.success(), "the cluster failed");
    Ok(())
}
