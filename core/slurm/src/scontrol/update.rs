//! This module implements `scontrol update`, for jobs, nodes and partitions.

use anyhow::{Context, Result, bail, ensure};
use capstan_api::v1::{self, control_request::Action, switch_request::Kind};
use capstan_cli_kit::options::values::{adjustment, count};
use capstan_client::Client;
use capstan_model::{Requirement, names, requirement::Span};

use super::{control::act, operands::named_jobs};
use crate::{
    job::Job,
    submit::{SBATCH, Submission},
    time::limit_ms,
};

/// The keys that are read as options of `sbatch`, each with that option's name.
const OPTIONS: [(&str, &str); 17] = [
    ("name", "job-name"),
    ("jobname", "job-name"),
    ("partition", "partition"),
    ("account", "account"),
    ("qos", "qos"),
    ("nice", "nice"),
    ("comment", "comment"),
    ("wckey", "wckey"),
    ("dependency", "dependency"),
    ("starttime", "begin"),
    ("eligibletime", "begin"),
    ("minmemorynode", "mem"),
    ("minmemorycpu", "mem-per-cpu"),
    ("features", "constraint"),
    ("licenses", "licenses"),
    ("reqnodelist", "nodelist"),
    ("excnodelist", "exclude"),
];

/// Reads `TimeLimit`, which may add to or take from the job's present limit. Returns milliseconds.
fn time_limit(job: &Job, value: &str) -> Result<u64> {
    let present = || {
        job.info
            .run_limit_s
            .map(|limit| (limit * 1e3) as u64)
            .context("it has no time limit to add to")
    };
    Ok(match value.split_at_checked(1) {
        Some(("+", more)) => present()? + limit_ms(more)?,
        Some(("-", less)) if less != "1" => present()?.saturating_sub(limit_ms(less)?).max(1),
        _ => limit_ms(value)?,
    })
}

/// Completes a change of a job's size. `nodes` is the new range of nodes, and `options` has the new
/// slots, if they were given.
fn resize(job: &Job, nodes: Option<(u32, u32)>, options: &mut v1::JobOptions) {
    let range = job.info.size_range.unwrap_or_default();
    let Some((least, most)) = nodes else {
        // New slots are spread over the range of nodes that the job has.
        options.max_hosts = options.slots.and(range.max_hosts);
        return;
    };
    let is_counted = job.info.dialect != "slurm" || job.info.tasks.is_some_and(|it| it.counted);
    let grows_with_nodes = range.max_hosts.is_some() && range.min_slots < range.max_slots;
    if options.slots.is_none() && (grows_with_nodes || !is_counted) {
        let each = job.info.slots.div_ceil(job.nodes() as u32);
        options.slots = Some(each.saturating_mul(least));
        options.max_slots = Some(each.saturating_mul(most));
    }
    options.max_hosts = Some(most);
}

/// Translates the settings of `scontrol update JobId=...` into changes of one job's options.
fn changes(job: &Job, settings: &[(String, &str)]) -> Result<v1::JobOptions> {
    let mut submission = Submission::default();
    let old = job.info.requirement.parse::<Requirement>()?;
    let mut requirement = old.clone();
    let listed =
        |are_excluded| job.listed_nodes(are_excluded).into_iter().map(String::from).collect();
    submission.shape.wanted_nodes = listed(false);
    submission.shape.excluded_nodes = listed(true);
    for (key, value) in settings {
        let options = &mut submission.draft.options;
        // Slurm also takes `TimeLimit+=10`.
        let (key, value) = match key.strip_suffix(['+', '-']) {
            Some(bare) => (bare, &*format!("{}{value}", &key[bare.len()..])),
            None => (&**key, *value),
        };
        if key == "features" {
            requirement.select.clear();
        }
        match (key, value) {
            ("timelimit", _) => options.run_limit_ms = Some(time_limit(job, value)?),
            ("requeue", "0" | "1") => options.requeue = Some(value == "1"),
            ("sitefactor", _) => options.site_factor = Some(adjustment(value)?),
            ("arraytaskthrottle", _) => {
                options.array_limit = Some(value.parse().context("ArrayTaskThrottle is a number")?)
            }
            ("numcpus", _) => options.slots = Some(count(value, "CPUs")?),
            ("numtasks", _) => {
                options.slots = Some(count(value, "tasks")?.saturating_mul(job.cpus_per_task()))
            }
            ("numnodes", _) => submission.shape.set_nodes(value)?,
            ("dependency", "" | "0") => options.dependency = Some(String::new()),
            ("reqnodelist", "") => submission.shape.wanted_nodes.clear(),
            ("excnodelist", "") => submission.shape.excluded_nodes.clear(),
            ("features", "") => {}
            _ => {
                let option = OPTIONS.iter().find(|(own, _)| *own == key);
                let (_, option) = option.with_context(|| {
                    format!("Update of this parameter is not supported: {key}={value}")
                })?;
                SBATCH.read(&mut submission, &[format!("--{option}={value}").into()])?;
            }
        }
    }
    if let Some((least, _)) = submission.shape.nodes {
        requirement.span = Some(Span::Hosts(least));
    }
    resize(job, submission.shape.nodes, &mut submission.draft.options);
    submission.draft.print_warnings("scontrol");
    let requirement = submission.shape.resources(job.tasks())?.over(&requirement);
    let mut options = submission.draft.options;
    options.requirement = (requirement != old).then(|| requirement.to_string());
    let names_nodes = settings.iter().any(|(key, _)| key.ends_with("nodelist"));
    options.hosts = names_nodes.then(|| submission.shape.hosts().unwrap_or_default());
    options.memory_limit_bytes = submission.shape.memory.map(|_| submission.shape.memory_limit());
    Ok(options)
}

async fn switch(client: &Client, kind: Kind, names: &str, on: bool, comment: &str) -> Result<u8> {
    let names: Vec<_> = names::split_list(names).map(String::from).collect();
    ensure!(!names.is_empty(), "nothing is named");
    client.switch(kind, names, on, comment.into()).await.map(|_| 0)
}

pub(super) async fn update(client: &Client, operands: &[String]) -> Result<u8> {
    let pairs = operands.iter().map(|word| {
        word.split_once('=').with_context(|| format!("write KEY=VALUE, and not `{word}`"))
    });
    let mut settings: Vec<_> = pairs
        .map(|pair| pair.map(|(key, value)| (key.to_lowercase(), value)))
        .collect::<Result<_>>()?;
    let mut take = |keys: &[&str]| {
        Some(settings.remove(settings.iter().position(|(key, _)| keys.contains(&&**key))?).1)
    };
    if let Some(ids) = take(&["jobid", "job"]) {
        ensure!(!settings.is_empty(), "No changes specified");
        let mut code = 0;
        for selector in named_jobs(client, &[ids.into()]).await? {
            let found = client.jobs_named(vec![selector.clone()], false).await?.jobs.pop();
            let job = Job::from(
                found.with_context(|| format!("Invalid job id specified for job {selector}"))?,
            );
            let modify = Action::Modify(changes(&job, &settings)?);
            code = code.max(act(client, vec![selector], modify).await?);
        }
        return Ok(code);
    }
    let nodes = take(&["nodename", "node"]);
    let partition = take(&["partitionname", "partition"]);
    let state = take(&["state"]).unwrap_or_default().to_lowercase();
    let reason = take(&["reason"]).unwrap_or_default();
    match (nodes, partition, &*state, settings.first()) {
        (None, None, ..) => bail!("name a JobId, NodeName or PartitionName"),
        (.., Some((key, _))) => {
            bail!("`{key}` is not changed here; change cb.yaml, and run `scontrol reconfigure`")
        }
        (Some(nodes), None, "drain" | "resume" | "undrain" | "idle", _) => {
            switch(client, Kind::HostClosed, nodes, state == "drain", reason).await
        }
        (None, Some(name), "up" | "down" | "drain" | "inactive", _) => {
            let is_closed = ["drain", "inactive"].contains(&&*state);
            let is_inactive = ["down", "inactive"].contains(&&*state);
            switch(client, Kind::QueueClosed, name, is_closed, reason).await?;
            switch(client, Kind::QueueInactive, name, is_inactive, reason).await
        }
        _ => bail!(
            "give State=DRAIN or RESUME for nodes, and State=UP, DOWN, DRAIN or INACTIVE for a partition"
        ),
    }
}
