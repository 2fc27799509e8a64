//! Compares limits with real Slurm's: which jobs are accepted, which run, and why the rest are
//! pending.

use capstan_model::{JobId, JobState};
use serde_json::Value;

use crate::{
    scenarios::{script::try_step, world::World},
    site::{entries, import, items, recordings, sacctmgr, settings, submit_options, text},
};

/// Returns the `sacctmgr` commands for all that is beneath an account. `beneath` is either a list
/// of users or a map of more accounts.
fn accounts(name: &str, beneath: &Value) -> Vec<String> {
    let users = items(beneath).iter().map(|user| format!("add user {} account={name}", text(user)));
    let more = entries(beneath).flat_map(|(child, beneath)| {
        [format!("add account {child} parent={name}")].into_iter().chain(accounts(child, beneath))
    });
    users.chain(more).collect()
}

fn cluster(common: &Value, limits: &Value) -> World {
    let is_replaced = |line: &String| {
        entries(&limits["config"]).any(|(key, _)| line.starts_with(&format!("{key}=")))
    };
    let mut conf: Vec<_> =
        items(&common["slurm_conf"]).iter().map(text).filter(|line| !is_replaced(line)).collect();
    conf.extend(settings(&limits["config"]));
    conf.push(format!(
        "PartitionName=p Nodes=ALL QOS=pq {}",
        settings(&limits["partition"]).join(" ")
    ));
    let mut commands = vec!["add qos pq,jq".into(), "modify account root set QOS+=jq".into()];
    commands.extend(accounts("root", &common["tree"]["root"]));
    for (level, limits) in entries(limits).filter(|(_, limits)| !settings(limits).is_empty()) {
        let entity = match level.as_str() {
            "config" | "partition" => continue,
            "partition_qos" => "qos pq",
            "job_qos" => "qos jq",
            association => association,
        };
        commands.push(format!("modify {entity} set {}", settings(limits).join(" ")));
    }
    let mut world = World::new(&import(&conf));
    sacctmgr(&mut world, &commands);
    world
}

/// Whether Capstan's reason includes Slurm's reason `code`. Capstan names every limit in the way,
/// and Slurm names only one.
fn includes_code(reason: &str, code: &str) -> bool {
    match code {
        "Resources" | "Priority" | "Licenses" => reason.starts_with("Needs "),
        _ => reason.split("; ").any(|part| part.starts_with(&format!("{code}: "))),
    }
}

fn check(name: &str, common: &Value, case: &Value) {
    let mut world = cluster(common, &case["input"]["limits"]);
    let job = text(&common["job"]);
    let usual = job.strip_prefix("sbatch").and_then(|job| job.split("ARGS").next()).unwrap();
    let mut groups = Vec::new();
    let mut last_id = 0;
    for group in items(&case["input"]["submit"]) {
        let options = submit_options(&format!("{usual} {}", text(&group["args"])));
        let line = format!("{} submit {options}", text(&group["user"]));
        let count = group["count"].as_u64().unwrap();
        let mut refusals = Vec::new();
        for _ in 0..count {
            if let Err(refusal) = try_step(&mut world, &line) {
                refusals.push(refusal);
            }
        }
        let first_id = last_id + 1;
        last_id += count - refusals.len() as u64;
        groups.push((JobId(first_id)..=JobId(last_id), refusals));
    }
    assert_eq!(groups.len(), items(&case["output"]).len(), "{name}: the number of groups");
    for ((ids, refusals), recorded) in groups.into_iter().zip(items(&case["output"])) {
        let refusals: Vec<_> = refusals.iter().map(ToString::to_string).collect();
        // Slurm lets a job that is larger than the cluster wait for ever.
        if ["PartitionConfig", "PartitionNodeLimit"]
            .iter()
            .any(|code| recorded["pending"][code] == refusals.len())
        {
            continue;
        }
        let jobs: Vec<_> =
            world.live().into_iter().filter(|view| ids.contains(&view.job.reference.id)).collect();
        let reasons: Vec<_> = jobs
            .iter()
            .flat_map(|view| Some((view.reason.as_ref()?.to_string(), view.job.count())))
            .collect();
        let found = format!("{name}: recorded {recorded}, and found {reasons:?}, {refusals:?}");
        let running = jobs.iter().filter(|view| view.state == JobState::Run).count();
        assert!(recorded["refused"] == refusals.len() && recorded["running"] == running, "{found}");
        assert_eq!(recorded["accepted"], ids.end().0 + 1 - ids.start().0, "{found}");
        let count_pending = |code: Option<&str>| -> u64 {
            reasons
                .iter()
                .filter(|(reason, _)| code.is_none_or(|code| includes_code(reason, code)))
                .map(|(_, jobs)| jobs)
                .sum()
        };
        let pending =
            || entries(&recorded["pending"]).map(|(code, jobs)| (code, jobs.as_u64().unwrap()));
        assert_eq!(count_pending(None), pending().map(|(_, jobs)| jobs).sum::<u64>(), "{found}");
        assert!(pending().all(|(code, jobs)| count_pending(Some(code)) >= jobs), "{found}");
        // A refusal for a limit of an association or a QOS starts with that limit's code.
        let refusal = text(&recorded["refusal"]);
        let code = refusal.lines().next().and_then(|line| line.strip_prefix("sbatch: error: "));
        let code = code.filter(|code| !code.contains(' '));
        assert!(
            code.is_none_or(|code| refusals.iter().any(|why| includes_code(why, code))),
            "{found}"
        );
    }
}

#[test]
fn limits_accept_run_and_hold_back_what_slurm_does() {
    for (file, recording) in recordings("limits") {
        let cases = items(&recording["cases"]);
        let fails = |case: &&Value| {
            let name = format!("{file}: {}", case["name"]);
            std::panic::catch_unwind(|| check(&name, &recording["common"], case)).is_err()
        };
        assert!(!cases.is_empty(), "{file} has no cases");
        assert_eq!(cases.iter().filter(fails).count(), 0, "{file}: cases that differ");
    }
}
