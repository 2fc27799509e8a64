//! Turns the input of a recording into a cluster.

use std::{path::PathBuf, process::Command};

use capstan_model::parse_slurm_duration;
use serde_json::Value;

use crate::{
    harness::{CAPSTAN, Run, repository, skip},
    scenarios::{script, world::World},
};

pub(crate) fn recorded_folder() -> PathBuf {
    repository().join("tests/slurm_recordings/recorded")
}

pub(crate) fn read(path: PathBuf) -> Value {
    let text = std::fs::read_to_string(&path).unwrap_or_else(|why| panic!("{path:?}: {why}"));
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .unwrap_or_else(|why| panic!("{path:?}: {why}"))
}

/// Returns the recordings of one kind, each with its file's name.
pub(crate) fn recordings(kind: &str) -> Vec<(String, Value)> {
    // A relative folder is taken from the repository's root, because Cargo runs a test in its
    // package's directory and not in the user's.
    let folder = std::env::var_os("SLURM_RECORDINGS")
        .map_or_else(recorded_folder, |folder| repository().join(folder));
    let files = std::fs::read_dir(&folder).unwrap_or_else(|why| panic!("{folder:?}: {why}"));
    let mut names: Vec<_> =
        files.map(|file| file.unwrap().file_name().to_string_lossy().into_owned()).collect();
    names.retain(|name| name.ends_with(".json"));
    assert!(!names.is_empty(), "{folder:?} has no recordings");
    names.retain(|name| name.starts_with(kind));
    names.sort();
    if names.is_empty() {
        skip(&format!("a {kind}*.json in {folder:?}"));
    }
    names.into_iter().map(|name| (name.clone(), read(folder.join(name)))).collect()
}

/// Formats a value as a command line or slurm.conf would have it.
pub(crate) fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        Value::Bool(yes) => if *yes { "YES" } else { "NO" }.into(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// Formats an object as `KEY=VALUE` words, leaving out empty values.
pub(crate) fn settings(object: &Value) -> Vec<String> {
    let set = entries(object).filter(|(_, value)| !text(value).is_empty());
    set.map(|(key, value)| format!("{key}={}", text(value))).collect()
}

/// Returns the cb.yaml that `capstan import` makes from these lines of slurm.conf.
pub(crate) fn import(lines: &[String]) -> String {
    let conf = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&conf, lines.join("\n")).unwrap();
    Command::new(CAPSTAN).arg("import").arg(conf.path()).run().ok()
}

/// Returns the `sacctmgr` commands that make the `accounts` and `users` of a recording.
pub(crate) fn tree(input: &Value) -> Vec<String> {
    let own = |node: &Value| {
        let priority = node["assoc_priority"].as_u64().filter(|priority| *priority > 0);
        format!(
            "Fairshare={} Priority={}",
            text(&node["shares"]),
            priority.map_or(-1, |n| n as i64)
        )
    };
    let accounts = items(&input["accounts"]).iter().map(|account| {
        let name = text(&account["name"]);
        let parent = text(&account["parent"]);
        format!("add account {name} parent={parent} {}", own(account))
    });
    let users = items(&input["users"]).iter().map(|user| {
        let name = text(&user["user"]);
        let account = text(&user["account"]);
        format!("put user {name} account={account} {} RawUsage={}", own(user), user["raw_usage"])
    });
    accounts.chain(users).collect()
}

pub(crate) fn sacctmgr(world: &mut World, commands: &[String]) {
    script::step(world, &format!("admin sacctmgr {}", commands.join(" ; ")));
}

/// Translates options of `sbatch` into options of a scenario's `submit`.
pub(crate) fn submit_options(sbatch: &str) -> String {
    let mut words = sbatch.split_whitespace();
    let mut options = Vec::new();
    let mut rusage = Vec::new();
    let mut tasks = None;
    let mut cpus_per_task = 1;
    let mut nodes = None;
    while let Some(word) = words.next() {
        let (name, joined) = if word.starts_with("--") {
            word.split_once('=').unwrap_or((word, ""))
        } else {
            word.split_at(2)
        };
        let mut value = || if joined.is_empty() { words.next().unwrap() } else { joined };
        let mut counts = |list: &str, per: &str| {
            for item in list.split(',').map(|item| item.trim_start_matches("gres/")) {
                let (name, count) = item.split_once(':').unwrap_or((item, "1"));
                rusage.push(format!("{name}={}/{per}", count.rsplit(':').next().unwrap()));
            }
        };
        match name {
            "-n" | "--ntasks" => tasks = value().parse().ok(),
            "-c" | "--cpus-per-task" => cpus_per_task = value().parse().unwrap(),
            "-N" | "--nodes" => nodes = value().parse::<u32>().ok(),
            "-p" | "--partition" => options.push(format!("-q {}", value())),
            "-q" | "--qos" => options.push(format!("--qos {}", value())),
            "-A" | "--account" => options.push(format!("--account {}", value())),
            "-a" | "--array" => options.push(format!("-J {}", value())),
            "-t" | "--time" => {
                options.push(format!("-W {}s", parse_slurm_duration(value()).unwrap().as_secs()))
            }
            "-H" | "--hold" => options.push("-H".into()),
            "--requeue" | "--no-requeue" => options.push(name.into()),
            "--mem" => counts(&format!("mem:{}", value()), "job"),
            "--mem-per-cpu" => counts(&format!("mem:{}", value()), "slot"),
            "-G" | "--gpus" => counts(&format!("gpu:{}", value()), "job"),
            "--gres" | "-L" | "--licenses" => counts(value(), "job"),
            _ => panic!("this test cannot give a job `{word}`"),
        }
    }
    let slots = tasks.or(nodes).unwrap_or(1) * cpus_per_task;
    let span = nodes.map(|nodes| format!("span[hosts={nodes}]")).unwrap_or_default();
    let rusage =
        if rusage.is_empty() { String::new() } else { format!("rusage[{}]", rusage.join(":")) };
    format!("{} -n {slots} -R '{span} {rusage}'", options.join(" "))
}
