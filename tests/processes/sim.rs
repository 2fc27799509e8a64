//! Tests `capstan sim`.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::harness::{Cluster, fixture};

/// One job of a trace. Times are in seconds.
#[derive(Clone, Copy)]
struct Job {
    submit: u64,
    run: u64,
    slots: u64,
    limit: u64,
    user: u64,
}

fn job([submit, run, slots, limit, user]: [u64; 5]) -> Job {
    Job { submit, run, slots, limit, user }
}

/// Returns a working directory that has these jobs in the trace `t.swf`. Each job's queue number is
/// the same as its user number.
fn with_trace(jobs: &[Job]) -> Cluster {
    let line = |Job { submit, run, slots, limit, user }: &Job| {
        format!(
            "1 {submit} 0 {run} {slots} -1 -1 {slots} {limit} -1 1 {user} 1 -1 {user} -1 -1 -1\n"
        )
    };
    let workdir = Cluster::empty();
    workdir.write("t.swf", jobs.iter().map(line).collect::<String>());
    workdir
}

fn sim(workdir: &Cluster, options: &str) -> Value {
    serde_json::from_str(&workdir.ok(&format!("capstan sim {options} --json"))).unwrap()
}

/// Returns jobs that keep 32 slots nearly full. Each user's jobs have a typical length of their
/// own, and run limits of up to five times their run times.
fn busy_trace() -> Vec<Job> {
    let random = |nth: u64, what: u8, below: u64| {
        let mut hasher = DefaultHasher::new();
        (nth, what).hash(&mut hasher);
        hasher.finish() % below
    };
    let job = |nth: u64| {
        let user = random(nth, 0, 8);
        let run = (10 << user) + random(nth, 1, 10 << user);
        job([nth * 200, run, 1 << random(nth, 2, 6), run * (1 + random(nth, 3, 5)), user])
    };
    (0..1200).map(job).collect()
}

/// Returns each job's wait under EASY backfilling on `machine` slots. No code of the engine is
/// used, so the result is an independent check.
fn easy_waits(jobs: &[Job], machine: u64) -> Vec<u64> {
    let mut starts = vec![None::<u64>; jobs.len()];
    let mut now = 0;
    while starts.contains(&None) {
        let is_running =
            |nth: &usize| starts[*nth].is_some_and(|start| start + jobs[*nth].run > now);
        // The expected end and the slots of each running job.
        let mut ends: Vec<_> = (0..jobs.len())
            .filter(is_running)
            .map(|nth| (starts[nth].unwrap() + jobs[nth].limit, jobs[nth].slots))
            .collect();
        // The first blocked job's reservation: its start time, and the slots to spare at that time.
        let mut reservation = None::<(u64, u64)>;
        for (job, start) in jobs.iter().zip(&mut starts) {
            if start.is_some() || job.submit > now {
                continue;
            }
            let free_at = |time: u64| {
                let still_running = ends.iter().filter(|(end, _)| *end > time);
                machine - still_running.map(|(_, slots)| slots).sum::<u64>()
            };
            let is_in_the_way = reservation
                .is_some_and(|(from, spare)| now + job.limit > from && job.slots > spare);
            if job.slots <= free_at(now) && !is_in_the_way {
                if let Some((from, spare)) = &mut reservation
                    && now + job.limit > *from
                {
                    *spare -= job.slots;
                }
                ends.push((now + job.limit, job.slots));
                *start = Some(now);
            } else if reservation.is_none() {
                let from = ends
                    .iter()
                    .map(|(end, _)| *end)
                    .filter(|end| free_at(*end) >= job.slots)
                    .min()
                    .unwrap();
                reservation = Some((from, free_at(from) - job.slots));
            }
        }
        let events = jobs
            .iter()
            .zip(&starts)
            .map(|(job, start)| start.map_or(job.submit, |start| start + job.run));
        now = events.filter(|time| *time > now).min().unwrap_or(now);
    }
    jobs.iter().zip(starts).map(|(job, start)| start.unwrap() - job.submit).collect()
}

#[test]
fn fifo_with_one_reservation_is_easy_and_responsive_does_better() {
    let jobs = busy_trace();
    let workdir = with_trace(&jobs);
    let waits = easy_waits(&jobs, 32);
    let both = sim(&workdir, "t.swf --slots 32 --backfill 1 --priority fifo,responsive");
    assert_eq!(both["max_wait_s"].as_f64(), waits.iter().max().map(|most| *most as f64));
    assert_eq!(both["mean_wait_s"], waits.iter().sum::<u64>() as f64 / jobs.len() as f64);
    let ratio = |figure: &str| {
        both["compared"][0][figure].as_f64().unwrap() / both[figure].as_f64().unwrap()
    };
    assert!(
        ratio("mean_bounded_slowdown") < 0.75 && ratio("max_wait_s") < 1.5,
        "{:?}",
        ["mean_bounded_slowdown", "max_wait_s"].map(ratio)
    );
    workdir.ok("gzip t.swf");
    assert_eq!(
        sim(&workdir, "t.swf.gz --slots 32 --backfill 1 --priority responsive")["by_size"][0]["mean_wait_s"],
        both["compared"][0]["by_size"][0]["mean_wait_s"]
    );
}

#[test]
fn a_sites_own_module_is_compared_in_text_json_and_html() {
    let workdir = with_trace(
        &[[0, 100, 4, 100, 1], [1, 50, 4, 60, 1], [2, 5, 4, 900, 2], [3, 0, 1, 9, 2]].map(job),
    );
    workdir.write("<own>.wasm", fixture("contrary.wasm"));
    let options = "t.swf --slots 4 --priority fifo --priority '<own>.wasm,by=run-limit'";
    let all = sim(&workdir, options);
    let figures = |run: &Value| {
        ["jobs", "mean_wait_s", "max_wait_s", "wait_p50_s", "utilization"]
            .map(|name| run[name].as_f64().unwrap())
    };
    assert_eq!(
        [figures(&all), figures(&all["compared"][0])],
        [[3.0, 247.0 / 3.0, 148.0, 99.0, 1.0], [3.0, 202.0 / 3.0, 104.0, 98.0, 1.0]]
    );
    assert_eq!(
        (&all["mean_bounded_slowdown"], &all["dropped"]),
        (&((1.0 + 149.0 / 50.0 + 15.3) / 3.0).into(), &1.into())
    );

    let printed = workdir
        .ok(&format!("capstan sim {options} --html r.html"))
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    assert!(
        printed.contains("longest wait 2m28s 1m44s")
            && printed.ends_with("u2 1 2m28s 1m38s -50s 1 0 u1 2 50s 52s +2s500ms 0 1"),
        "{printed}"
    );
    let html = workdir.read("r.html");
    assert_eq!((html.matches("<svg").count(), html.matches("<polyline").count()), (6, 8));
    assert!(
        html.contains("&lt;own&gt;.wasm")
            && ["<own>", "NaN", "src=", "href=", "url("].iter().all(|text| !html.contains(text))
    );
}

#[test]
fn a_whole_configuration_preempts_and_its_lost_work_is_counted() {
    let workdir = with_trace(&[[0, 100, 4, 200, 1], [30, 10, 2, 10, 2]].map(job));
    for mode in ["requeue", "suspend", "cancel"] {
        let general = format!("general: {{preempt_type: tier, preempt_mode: {mode}}}");
        workdir.write(mode, format!("cluster: {{hosts: ['h[1-2]']}}\n{general}\nqueues: [{{name: low}}, {{name: high, priority: 2}}]"));
    }
    let options = "t.swf --config requeue --config suspend --config cancel --queue 2=high";
    workdir.run(&format!("capstan sim {options}")).refused("host `h1` has no `maxslots`");
    let all = sim(&workdir, &format!("{options} --cpus 2"));
    let figures = |run: &Value| {
        ["work_lost_slot_s", "max_wait_s", "preemptions", "cancelled"]
            .map(|name| run[name].as_f64().unwrap())
    };
    assert_eq!(
        [&all, &all["compared"][0], &all["compared"][1]].map(figures),
        [[120.0, 40.0, 1.0, 0.0], [0.0, 10.0, 1.0, 0.0], [120.0, 0.0, 1.0, 1.0]]
    );
}

#[test]
fn gains_and_losses_are_of_the_jobs_that_ended_under_both() {
    let workdir = with_trace(&[[0, 100, 4, 100, 1], [0, 10, 2, 10, 1], [0, 10, 2, 10, 1]].map(job));
    for slots in [4, 2] {
        workdir.write(
            &slots.to_string(),
            format!("cluster: {{hosts: [{{name: h, maxslots: {slots}}}]}}\nqueues: [{{name: q}}]"),
        );
    }
    let printed = workdir.ok("capstan sim t.swf --config 4 --config 2 | xargs");
    assert!(
        printed.contains("slots 4 2 jobs 3 2") && printed.ends_with("u1 2 1m40s 5s -1m35s 2 0\n"),
        "{printed}"
    );
}

#[test]
fn time_slices_and_reservations_go_on_between_events() {
    let workdir =
        with_trace(&[[0, 100, 2, 200, 1], [0, 10, 2, 200, 1], [1, 10, 1, 200, 1]].map(job));
    let longest_wait = |queue: &str, slots: u32, user: usize| {
        workdir.write("cb.yaml", format!("cluster: {{hosts: [{{name: h, maxslots: {slots}}}]}}\nqueues: [{{name: q, {queue}}}]"));
        sim(&workdir, "t.swf --config cb.yaml")["by_size"][user]["max_wait_s"].as_f64().unwrap()
    };
    assert_eq!([longest_wait("", 2, 1), longest_wait("oversubscribe: 2", 2, 1)], [100.0, 30.0]);
    assert_eq!([longest_wait("", 3, 0), longest_wait("slotreservetime: 20s", 3, 0)], [0.0, 19.0]);
}

#[test]
fn a_clusters_own_history_is_played_on_its_own_hosts_and_accounts() {
    let cluster = Cluster::simple(2);
    cluster.run("capstan sim --history").refused("has no job that can be played");
    cluster.ok("csadmin qinact q; csub -J 'a[1-4]' sleep 0.2; csub -H true; ckill 2; csadmin qact q; csub -K -w 1 -R 'rusage[mem=1]' true");
    let own = sim(&cluster, "--history");
    assert_eq!(
        (&own["jobs"], &own["slots"], &own["by_user"][0]["name"]),
        (&5.into(), &2.into(), &cluster.job(1)["user"])
    );
    assert!(own["max_wait_s"].as_f64() >= Some(0.2), "{own:#}");
    assert_eq!(sim(&cluster, "--history --slots 9")["max_wait_s"], 0.0);
    let group = cluster.ok("id -gn");
    cluster.write("limited.yaml", format!(
        "cluster: {{hosts: [{{name: h1, maxslots: 9}}]}}\nqueues: [{{name: q, users: {0}}}]\nusergroups: [{{name: {0}, members: '@system', usermaxslots: 1}}]", group.trim()
    ));
    assert!(sim(&cluster, "--history --config limited.yaml")["max_wait_s"].as_f64() >= Some(0.6));
    cluster.ok("sacctmgr modify qos normal set GrpJobs=1");
    assert!(sim(&cluster, "--history --slots 9")["max_wait_s"].as_f64() >= Some(0.6));
}

#[test]
fn what_cannot_be_played_or_trusted_is_said() {
    let workdir = with_trace(&[[0, 9, 4, 9, 1]].map(job));
    workdir.write("faulty.wasm", fixture("faulty.wasm"));
    workdir.write("long.swf", with_trace(&busy_trace()).read("t.swf"));
    workdir.write("cb.yaml", "cluster: {hosts: [{name: h, maxslots: 4}]}\nqueues: [{name: q}]");
    for (options, message) in [
        ("t.swf", "give --slots"),
        ("t.swf --slots 0", "--slots"),
        ("t.swf --slots 2", "1 with more processors than the machine"),
        ("absent.swf --slots 4", "cannot read absent.swf"),
        ("faulty.wasm --slots 4", "line 1: it is not plain text"),
        ("t.swf --slots 4 --html t.swf", "which is an input"),
        ("t.swf --slots 4 --html no/r.html", "cannot write no/r.html"),
        ("t.swf --config cb.yaml --queue 1=typo", "has no queue `typo`"),
        (
            "long.swf --slots 32 --priority faulty.wasm,fault=trap",
            "failed 10 times, so the simulation was stopped",
        ),
        ("t.swf --slots 4 --priority fiffo", "did you mean `fifo`"),
        ("t.swf --slots 4 --priority responsive,gaurd=1", "unknown param `gaurd`"),
        ("t.swf --slots 4 --priority faulty.wasm,fault=nan", "is NaN; the fallback decided"),
    ] {
        workdir.run(&format!("capstan sim {options}")).refused(message);
    }
}
