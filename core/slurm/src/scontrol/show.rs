//! This module implements `scontrol show`. The text of each record is made in `records`.

use anyhow::{Context, Result, ensure};
use capstan_api::v1;
use capstan_cli_kit::output;
use capstan_client::Client;
use capstan_model::names;

use super::{
    operands::keyword,
    records::{Record, config, job, node, partition},
};
use crate::{
    node::Node,
    query::{JobQuery, expand_nodes},
};

async fn records(client: &Client, entity: &str, name: Option<&str>) -> Result<Vec<Record>> {
    let is_named = |own: &str| name.is_none_or(|name| name == own);
    Ok(match entity {
        "jobs" | "jobid" => {
            let query = JobQuery {
                ids: name.map(String::from).into_iter().collect(),
                ..JobQuery::default()
            };
            let request = v1::ListJobsRequest { ended: true, details: true, ..Default::default() };
            let (jobs, not_found) = query.jobs(client, request).await?;
            let cluster = client.cluster().await?;
            ensure!(not_found.is_empty(), "Invalid job id specified");
            jobs.iter().map(|each| job(each, &cluster)).collect()
        }
        "nodes" | "nodename" => {
            let queues = client.queues().await?;
            Node::list(client, name).await?.iter().map(|each| node(each, &queues)).collect()
        }
        "licenses" => {
            let mut pools = client.resources().await?;
            pools.retain(|pool| pool.scope == "cluster" && is_named(&pool.name));
            let record = |v1::ResourceInfo { name, total, used, .. }| {
                let free = total - used;
                vec![
                    format!("LicenseName={name}"),
                    format!("Total={total} Used={used} Free={free} Reserved=0 Remote=no"),
                ]
            };
            pools.into_iter().map(record).collect()
        }
        "reservations" => Vec::new(),
        _ => {
            let nodes = Node::list(client, None).await?;
            let cluster = client.cluster().await?;
            let mut queues = client.queues().await?;
            queues.retain(|queue| is_named(&queue.name));
            queues.iter().map(|queue| partition(queue, &nodes, &cluster)).collect()
        }
    })
}

pub(super) async fn show(client: &Client, operands: &[String], is_one_line: bool) -> Result<()> {
    // The first operand may hold the name too, as in `job=12`.
    let words: Vec<_> = operands
        .iter()
        .enumerate()
        .flat_map(|(nth, word)| word.splitn(if nth == 0 { 2 } else { 1 }, '='))
        .collect();
    let known = [
        "jobs",
        "jobid",
        "nodes",
        "nodename",
        "partitions",
        "partitionname",
        "licenses",
        "reservations",
        "config",
        "hostnames",
        "hostlist",
        "hostlistsorted",
    ];
    let entity = keyword(words.first().context("say what to show")?, &known)?;
    ensure!(words.len() <= 2, "too many arguments for keyword: show");
    let name = words.get(1).copied();
    if entity == "config" {
        return output::print_lines(config(&client.cluster().await?, &client.queues().await?));
    }
    if entity.starts_with("host") {
        let list = name
            .map(String::from)
            .or(std::env::var("SLURM_JOB_NODELIST").ok())
            .context("host list is empty")?;
        let mut hosts = expand_nodes(&list)?;
        if entity == "hostlistsorted" {
            hosts.sort_by_key(|host| {
                (host.trim_end_matches(char::is_numeric).to_owned(), host.len(), host.clone())
            });
        }
        return output::print_lines(if entity == "hostnames" {
            hosts
        } else {
            vec![names::fold_ranges(&hosts)]
        });
    }
    let records = records(client, entity, name).await?;
    if records.is_empty() {
        ensure!(name.is_none(), "{} not found", words.join(" "));
        return output::print_line(format!("No {entity} in the system"));
    }
    let indented =
        |(nth, line): (usize, String)| if nth == 0 { line } else { format!("   {line}") };
    if is_one_line {
        return output::print_lines(records.iter().map(|lines| lines.join(" ")));
    }
    let paragraph =
        |lines: Record| lines.into_iter().enumerate().map(indented).chain([String::new()]);
    output::print_lines(records.into_iter().flat_map(paragraph))
}
