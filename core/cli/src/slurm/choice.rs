//! The options by which `squeue`, `sacct` and `scancel` choose jobs.

use anyhow::Result;
use capstan_api::v1;
use capstan_model::names;

use super::job::{Job, selector};
use crate::client::Client;

/// An empty list rules out nothing.
#[derive(Default)]
pub(super) struct Choice {
    pub(super) ids: Vec<String>,
    /// Names or uids.
    pub(super) users: Vec<String>,
    pub(super) names: Vec<String>,
    pub(super) partitions: Vec<String>,
    pub(super) accounts: Vec<String>,
    pub(super) qos: Vec<String>,
    pub(super) nodes: Option<String>,
    pub(super) states: Vec<&'static str>,
    pub(super) clusters: Option<String>,
}

pub(super) fn me() -> Vec<String> {
    vec![nix::unistd::getuid().to_string()]
}

pub(super) fn expand_nodes(list: &str) -> Result<Vec<String>> {
    Ok(names::split_list(list).map(names::expand_range).collect::<Result<Vec<_>, _>>()?.concat())
}

/// Splits lists of ids at the commas that are not in brackets.
pub(super) fn selectors(lists: &[String]) -> Result<Vec<String>> {
    lists.iter().flat_map(|list| names::split_list(list)).map(selector).collect()
}

/// Refuses a `--clusters` that leaves out this one.
pub(super) async fn check_clusters(client: &Client, list: Option<&str>) -> Result<()> {
    let Some(list) = list.filter(|list| !["all", "-1"].contains(list)) else { return Ok(()) };
    let own = client.cluster().await?.name;
    anyhow::ensure!(
        list.split(',').any(|name| name == own),
        "--clusters: there is no cluster `{list}`, only `{own}`"
    );
    Ok(())
}

impl Choice {
    /// The jobs, and the ids that found nothing. `request` says which have ended lately, and in what detail.
    pub(super) async fn jobs(
        &self,
        client: &Client,
        request: v1::ListJobsRequest,
    ) -> Result<(Vec<Job>, Vec<String>)> {
        check_clusters(client, self.clusters.as_deref()).await?;
        let nodes = expand_nodes(self.nodes.as_deref().unwrap_or_default())?;
        // What the controller can rule out need not be sent.
        let user = match &self.users[..] {
            only if only == me() && self.ids.is_empty() => "",
            [only] if only.parse::<u32>().is_err() && self.ids.is_empty() => only,
            _ => "all",
        };
        let name = if let ([only], []) = (&self.names[..], &self.ids[..]) { only } else { "" };
        let filter = v1::JobFilter {
            selectors: selectors(&self.ids)?,
            user: user.into(),
            name: name.into(),
            ..Default::default()
        };
        let reply = client.jobs(v1::ListJobsRequest { filter: Some(filter), ..request }).await?;
        let has =
            |list: &[String], value: &str| list.is_empty() || list.iter().any(|own| own == value);
        let mut seen = std::collections::BTreeSet::new();
        let is_chosen = |job @ Job { info, .. }: &Job| {
            (has(&self.users, &info.user) || has(&self.users, &info.uid.to_string()))
                && has(&self.names, &info.name)
                && has(&self.partitions, &info.queue)
                && has(&self.accounts, info.account())
                && has(&self.qos, &job.qos())
                && (nodes.is_empty() || info.hosts.iter().any(|host| nodes.contains(host)))
                && (self.states.is_empty() || self.states.contains(&job.state()))
                && seen.insert(job.id())
        };
        Ok((reply.jobs.into_iter().map(Job::from).filter(is_chosen).collect(), reply.not_found))
    }
}
