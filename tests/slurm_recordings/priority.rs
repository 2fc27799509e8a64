//! Compares the multifactor priority with real Slurm's, term by term.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use capstan_engine::policy::{FairShare, Needs, Policy, Table, Term};
use capstan_model::{JobRef, Timestamp};
use serde_json::Value;

use crate::{
    scenarios::{
        script::step,
        world::{World, load},
    },
    site::{entries, import, items, recordings, sacctmgr, settings, text, tree},
};

/// A fair-share policy that returns the recorded factor of each user in each account. The factors
/// cannot be worked out again, because a recording has only the whole part of the usage behind
/// them.
#[derive(Clone)]
struct RecordedFactors(BTreeMap<(String, String), f64>);

impl RecordedFactors {
    /// Reads the recorded factors. A factor is a rank divided by the number of users, and that
    /// fraction is more exact than the six decimals that Slurm prints.
    fn new(rows: &[Value]) -> Self {
        let users = rows.len() as f64;
        let factor = |row: &Value| {
            let shown: f64 = text(&row["FairShare"]).parse().unwrap();
            let exact = (shown * users).round() / users;
            let factor = if (exact - shown).abs() < 1e-6 { exact } else { shown };
            ((text(&row["user"]), text(&row["account"])), factor)
        };
        Self(rows.iter().map(factor).collect())
    }
}

impl Policy<FairShare> for RecordedFactors {
    fn needs(&self) -> Arc<Needs<FairShare>> {
        Arc::new(Needs::parse(&["name".into(), "parent".into()], &[]).unwrap())
    }

    fn identity(&self) -> &str {
        "given"
    }

    fn rows_per_call(&self) -> usize {
        usize::MAX
    }

    fn decide(&mut self, tree: &Table, _: Timestamp) -> Option<Vec<f64>> {
        let name = |row: usize| tree.symbols.texts()[tree.columns[0][row] as usize - 1].to_string();
        let factor = |row| self.0.get(&(name(row), name(tree.columns[1][row] as usize))).copied();
        Some((0..tree.rows).map(|row| factor(row).unwrap_or(0.0)).collect())
    }

    fn explain(&mut self, _: &Table, _: usize, _: Timestamp) -> Option<Vec<Term>> {
        None
    }

    fn fork(&self) -> Box<dyn Policy<FairShare>> {
        Box::new(self.clone())
    }
}

/// Builds the recorded cluster. Every host is closed, as it was in the recording.
fn cluster(input: &Value) -> World {
    let node = |node: &Value| {
        let [name, cpus, memory, gpus] =
            ["name", "cpus", "mem_mb", "gpus"].map(|key| text(&node[key]));
        format!("NodeName={name} CPUs={cpus} RealMemory={memory} Gres=gpu:{gpus}")
    };
    let partition = |partition: &Value| {
        let own = settings(partition).into_iter().filter(|setting| !setting.starts_with("name="));
        format!("PartitionName={} {}", text(&partition["name"]), own.collect::<Vec<_>>().join(" "))
    };
    let mut conf = vec!["PriorityType=priority/multifactor".into()];
    conf.extend(settings(&input["config"]));
    conf.extend(items(&input["nodes"]).iter().map(node));
    conf.extend(items(&input["partitions"]).iter().map(partition));
    let mut world = World::new(&import(&conf));
    let qos = entries(&input["qos_priority"])
        .map(|(name, priority)| format!("put qos {name} Priority={priority}"));
    sacctmgr(&mut world, &qos.chain(tree(input)).collect::<Vec<_>>());
    for node in items(&input["nodes"]) {
        step(&mut world, &format!("admin hclose {}", text(&node["name"])));
    }
    world
}

/// Submits each job to each of its partitions, at the time that gives it the recorded age. A job
/// that is not ageing is held. Returns Capstan's job for each recorded id and partition.
fn submit(world: &mut World, jobs: &[Value]) -> BTreeMap<(u64, String), JobRef> {
    let age = |job: &Value| Duration::from_secs(job["age_secs"].as_u64().unwrap_or(0));
    let mut jobs: Vec<_> = jobs.iter().collect();
    jobs.sort_by_key(|job| Reverse(age(job)));
    let end = world.now + age(jobs[0]);
    let mut submitted = BTreeMap::new();
    for job in jobs {
        world.now = Timestamp(end.0 - age(job).as_millis() as u64);
        let [user, account, qos, nodes, cpus, memory, gpus, nice, site] =
            ["user", "account", "qos", "nodes", "cpus", "mem_mb", "gpus", "nice", "site_factor"]
                .map(|key| text(&job[key]));
        let hold = if job["age_secs"].is_null() { "-H" } else { "" };
        for partition in items(&job["partitions"]).iter().map(text) {
            let id = submitted.len() as u64 + 1;
            step(
                world,
                &format!(
                    "{user} submit -q {partition} --account {account} --qos {qos} -n {cpus} {hold} \
                 -R 'span[hosts={nodes}] rusage[mem={memory}/job:gpu={gpus}/job]' \
                 & admin mod {id} --nice {nice} --site-factor {site}"
                ),
            );
            submitted.insert((job["id"].as_u64().unwrap(), partition), JobRef::plain(id));
        }
    }
    world.now = end;
    submitted
}

#[test]
fn priority_and_each_of_its_terms_are_slurms() {
    for (name, recording) in recordings("priority") {
        let input = &recording["input"];
        let output = &recording["output"];
        let mut world = cluster(input);
        let jobs = submit(&mut world, items(&input["jobs"]));
        let (config, mut loaded) = load(&world.yaml, &[]);
        let given = RecordedFactors::new(items(&input["fairshare"]));
        if !given.0.is_empty() {
            for policies in &mut loaded.policies {
                policies.fair_share = given.fork();
            }
        }
        crate::scenarios::world::reconfigure(&mut world.engine, config, loaded.policies, world.now);
        let mut explained = |job: JobRef| world.engine.explain_priority(job, world.now).unwrap();

        let rows = items(&output["sprio_weighted"]);
        assert!(!rows.is_empty(), "{name} has no sprio_weighted");
        for row in rows {
            let which = (row["id"].as_u64().unwrap(), text(&row["partition"]));
            let (score, terms) = explained(jobs[&which]);
            let mut found =
                serde_json::json!({"id": which.0, "partition": which.1, "priority": score as u64});
            let mut resources = Vec::new();
            for (term, value) in terms {
                let rounded = value.round_ties_even() as i64;
                match (&*term, term.strip_prefix("tres.")) {
                    (_, Some(resource)) => {
                        if value != 0.0 {
                            resources.push(format!("{resource}={value:.0}"));
                        }
                    }
                    ("partition", _) => found["partition_factor"] = rounded.into(),
                    ("nice", _) => found["nice"] = (-rounded).into(),
                    _ => found[term] = rounded.into(),
                }
            }
            found["tres"] = resources.join(",").into();
            for (field, value) in entries(row) {
                assert_eq!(text(&found[field]), text(value), "{name}: {field} of job {which:?}");
            }
        }
        // The rows of `scontrol` include the jobs that do not age. Each row has the priority in one
        // of the job's partitions, or 0 for a held job.
        for row in items(&output["scontrol"]).iter().filter(|row| row["priority"] != 0) {
            let own = jobs.iter().filter(|((id, _), _)| row["id"] == *id);
            let scores: Vec<_> = own.map(|(_, job)| explained(*job).0).collect();
            assert!(
                scores.contains(&row["priority"].as_f64().unwrap()),
                "{name}: {row} has {scores:?}"
            );
        }
    }
}
