//! Tests the ways to learn what a policy would do before it is in force: checks, dry runs and
//! shadows.

use serde_json::Value;

use crate::harness::{Cluster, fixture, repository, until_exists, wait_for};

fn one_slot(queue: &str) -> String {
    format!("cluster: {{hosts: [{{name: h1, maxslots: 1}}]}}\nqueues: [{{name: q, {queue}}}]")
}

#[test]
fn every_built_in_passes_its_check() {
    let workdir = Cluster::empty();
    for file in std::fs::read_dir(repository().join("policies/dist")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let findings = name
            .strip_suffix(".wasm")
            .map(|name| workdir.json(&format!("capstan policy check {name}")));
        assert!(
            findings
                .iter()
                .all(|all| all.len() > 8 && all.iter().all(|row| row["verdict"] == "ok")),
            "{findings:#?}"
        );
    }
}

#[test]
fn a_check_finds_each_way_to_break_the_contract() {
    let workdir = Cluster::empty();
    workdir.write("faulty.wasm", fixture("faulty.wasm"));
    for (kind, fault, check, verdict, detail) in [
        ("priority", "loop", "usual input", "failed", "deadline"),
        ("host-order", "nan", "usual input", "failed", "NaN"),
        ("preemption", "stranger", "usual input", "failed", "not among"),
        ("fairshare", "count", "same answers", "failed", "must keep no state"),
        ("priority", "relative", "independent rows", "failed", "16 among others, and 1 alone"),
        ("priority", "empty", "empty input", "failed", "wrong length"),
        ("priority", "unlimited", "extreme inputs", "failed", "when `run-limit` is inf"),
        ("fairshare", "large", "growth", "failed", "256 rows"),
        ("priority", "crowded", "growth", "failed", "3 among 1024 rows, and 0 among 16"),
        ("fairshare", "late", "steady memory", "failed", "changed after many calls"),
        ("priority", "clock", "clock", "warning", "the fact `now`"),
        ("priority", "leak", "steady memory", "warning", "it grew"),
    ] {
        let result = workdir.run(&format!(
            "capstan policy check faulty.wasm --kind {kind} --param fault={fault} --json"
        ));
        let findings: Vec<Value> = serde_json::from_str(&result.stdout).unwrap();
        let wrong: Vec<_> = findings.iter().filter(|finding| finding["verdict"] != "ok").collect();
        assert!(
            wrong[0]["check"] == check && wrong[0]["verdict"] == verdict,
            "{fault}: {wrong:#?}"
        );
        assert!(wrong[0]["detail"].as_str().unwrap().contains(detail), "{fault}: {wrong:#?}");
        assert_eq!(
            result.code == Some(0),
            verdict == "warning" && wrong.len() == 1,
            "{fault}: {wrong:#?}"
        );
    }
    workdir.run("capstan policy check faulty.wasm").refused("give that with --param");
    workdir.run("capstan policy check fifo --kind preemption").refused("configure");
    workdir.run("capstan policy check absent.wasm").refused("absent.wasm: it cannot be read");
    workdir
        .run("echo text > text.wasm; capstan policy check text.wasm")
        .refused("not a WebAssembly component");
}

#[test]
fn a_dry_run_says_what_would_change_and_changes_nothing() {
    let yaml = |high: &str, low: &str| {
        format!(
            "cluster: {{hosts: [{{name: h1, maxslots: 1}}]}}\nqueues: [{{name: low, {low}}}, {{name: high, priority: 9, {high}}}]"
        )
    };
    let cluster = Cluster::new(&yaml("", ""));
    cluster.submit("-q low", &until_exists("go"));
    cluster.ok("csub -q low -W 30 true; csub -q low -W 10 true; csub -q high true");
    let state = || cluster.ok("cjobs -p; cjobs -r; csadmin history; csadmin policies | cut -c -60");
    let before = state();
    assert!(
        cluster
            .ok("csadmin reconfig --dry-run")
            .contains("Settings: no change\nModules: no change\nDecisions: no job")
    );

    cluster.configure(&yaml("preemption: low", "policies: {priority: shortest-first}"));
    assert_eq!(
        cluster.ok("csadmin reconfig --dry-run"),
        "Settings:
  + queues.low.policies.priority: shortest-first
  + queues.high.preemption: low
Modules:
  Queue low: priority policy fifo -> shortest-first
Decisions:
  job 1 would be displaced by job 4, and requeued
  job 4 would start once these had left: 1
  job 3 would move from place 2 to 1
  job 2 would move from place 1 to 2
This was a dry run. Nothing was changed.
"
    );
    cluster.configure(&yaml("", "hosts: none").replace("maxslots: 1", "maxslots: 2"));
    let printed = cluster.ok("csadmin reconfig --dry-run");
    for line in [
        "~ cluster.hosts.h1.maxslots: 1 -> 2",
        "job 4 would start on h1",
        "job 2 could no longer start: no host",
    ] {
        assert!(printed.contains(line), "{printed}");
    }
    cluster
        .configure(&yaml("", "policies: {priority: {module: faulty.wasm, params: {fault: nan}}}"));
    cluster.run("csadmin reconfig --dry-run").refused("is NaN");
    assert_eq!(state(), before);
}

#[test]
fn a_shadow_of_each_kind_reports_where_it_disagrees_and_decides_nothing() {
    let shadows = "shadow: {priority: contrary.wasm, preemption: contrary.wasm, fairshare: contrary.wasm, host_order: {module: contrary.wasm, params: {veto: h1}}}";
    let cluster = Cluster::new(&format!(
        "cluster: {{hosts: [{{name: h1, maxslots: 2}}]}}\ngeneral: {{preempt_mode: suspend, {shadows}}}
queues: [{{name: low}}, {{name: high, priority: 9, preemption: low, fairshare: '[default, 1]'}}]"
    ));
    let disagreement = |queue: &str, kind: &str| {
        wait_for("a disagreement", || cluster.policy(queue, kind)["shadow"]["disagreed"] != 0);
        let all = cluster.policy(queue, kind)["shadow"]["disagreements"].clone();
        all.as_array().unwrap().last().unwrap()["text"].as_str().unwrap().to_owned()
    };
    for _ in 0..2 {
        cluster.await_state(cluster.submit("-q low", &until_exists("go")), "RUN");
    }
    assert_eq!(
        disagreement("low", "host_order"),
        "from place 1 of 1, the live policy has h1; the shadow has no more"
    );
    assert_eq!(
        disagreement("low", "priority"),
        "from place 1 of 2, the live policy has job 1, job 2; the shadow has job 2, job 1"
    );
    cluster.await_state(cluster.submit("-q high", &until_exists("go")), "RUN");
    assert_eq!(
        disagreement("high", "preemption"),
        "to make room for job 3, from place 1 of 2, the live policy has job 2, job 1; the shadow has job 1, job 2"
    );
    assert_eq!([1, 2].map(|id| cluster.job(id)["state"].clone()), ["RUN", "SSUSP"]);
    cluster.ok("cqueues -l");
    wait_for("a comparison", || cluster.policy("high", "fairshare")["shadow"]["compared"] != 0);
    assert_eq!(
        (
            cluster.json("csadmin policies").len(),
            &cluster.policy("high", "fairshare")["shadow"]["disagreed"]
        ),
        (8, &0.into())
    );
    assert!(
        cluster
            .ok("csadmin policies")
            .contains("The shadow of high preemption disagreed in 1 of 1 calls")
    );
}

#[test]
fn a_shadow_that_never_answers_holds_nothing_up() {
    // The shadow's deadline is an hour, so the test would time out if anything waited for the
    // shadow.
    let yaml = one_slot("shadow: {priority: {module: faulty.wasm, params: {fault: loop}}}")
        + "\ngeneral: {policy_deadline: 1h}";
    let cluster = Cluster::new(&yaml);
    cluster.ok("csub -K -J 'a[1-50]' true");
    let live = cluster.policy("q", "priority");
    assert!(
        live["faults"] == 0 && live["shadow"]["compared"] == 0 && live["shadow"]["skipped"] != 0,
        "{live:#}"
    );
}

#[test]
fn a_shadows_faults_are_its_own() {
    let cluster = Cluster::new(&one_slot(""));
    cluster.submit("", &until_exists("go"));
    cluster.submit("", "true");
    let printed = cluster
        .reconfigure(&one_slot("shadow: {priority: {module: faulty.wasm, params: {fault: trap}}}"))
        .ok();
    assert!(printed.contains("priority shadow none -> faulty.wasm"), "{printed}");
    wait_for("a fault", || cluster.policy("q", "priority")["shadow"]["policy"]["faults"] != 0);
    assert_eq!(cluster.policy("q", "priority")["faults"], 0);
    cluster
        .reconfigure(&one_slot("shadow: {priority: least-loss}"))
        .refused("priority shadow `least-loss`: it does not export");
}
