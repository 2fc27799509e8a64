//! This module has the options by which `squeue`, `sacct` and `scancel` choose jobs.

use std::collections::BTreeSet;

use anyhow::Result;
use capstan_api::v1;
use capstan_client::Client;
use capstan_model::{JobRef, names};
use clap::Args;

use crate::{
    job::Job,
    terms::{native_states, selector, states_named},
};

/// Whether a filter's list lets a value pass. An empty list lets every value pass.
pub(crate) fn has(list: &[String], value: &str) -> bool {
    list.is_empty() || list.iter().any(|own| own == value)
}

/// The conditions that a job must meet to be chosen. An empty list rules out nothing.
#[derive(Default)]
pub(crate) struct JobQuery {
    pub(super) ids: Vec<String>,
    /// The users, by name or uid.
    pub(super) users: Vec<String>,
    pub(super) names: Vec<String>,
    pub(super) partitions: Vec<String>,
    pub(super) accounts: Vec<String>,
    pub(super) qos: Vec<String>,
    pub(super) nodes: Option<String>,
    pub(super) states: Vec<&'static str>,
    pub(super) clusters: Option<String>,
}

/// The options that `squeue` and `scancel` have in common.
#[derive(Args)]
pub(crate) struct FilterArgs {
    /// Only those of these users
    #[arg(short, long, visible_alias = "users", value_name = "USERS", value_delimiter = ',')]
    user: Vec<String>,
    /// Only yours
    #[arg(long)]
    me: bool,
    /// Only those in these states, or `all`
    #[arg(short = 't', long, value_name = "STATES", value_delimiter = ',')]
    states: Vec<String>,
    /// Only those in these partitions
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    partition: Vec<String>,
    /// Only those of these accounts
    #[arg(short = 'A', long, value_name = "NAMES", value_delimiter = ',')]
    account: Vec<String>,
    /// Only those with these QOS
    #[arg(short, long, value_name = "NAMES", value_delimiter = ',')]
    qos: Vec<String>,
    /// Only those on these nodes
    #[arg(short = 'w', long, value_name = "NODES")]
    nodelist: Option<String>,
    /// This cluster's name, or `all`
    #[arg(short = 'M', long, value_name = "NAMES")]
    clusters: Option<String>,
}

impl FilterArgs {
    pub(super) fn with(self, ids: Vec<String>, names: Vec<String>) -> Result<JobQuery> {
        Ok(JobQuery {
            ids,
            users: if self.me { me() } else { self.user },
            names,
            partitions: self.partition,
            accounts: self.account,
            qos: self.qos,
            nodes: self.nodelist,
            states: states_named(&self.states)?,
            clusters: self.clusters,
        })
    }
}

/// Returns a list of users that holds only the caller.
pub(crate) fn me() -> Vec<String> {
    vec![nix::unistd::getuid().to_string()]
}

pub(crate) fn expand_nodes(list: &str) -> Result<Vec<String>> {
    anyhow::ensure!(names::split_list(list).next().is_some(), "the list of nodes is empty");
    Ok(names::expand_list(list)?)
}

/// Turns lists of Slurm's job ids into selectors. A list is split at the commas that are not in
/// brackets.
pub(crate) fn selectors(lists: &[String]) -> Result<Vec<String>> {
    // An unset variable in a script must not stand for every job.
    anyhow::ensure!(
        lists.iter().all(|list| names::split_list(list).next().is_some()),
        "Invalid job id: it is empty"
    );
    lists.iter().flat_map(|list| names::split_list(list)).map(selector).collect()
}

/// Refuses a `--clusters` list that leaves out this cluster.
pub(crate) async fn check_clusters(client: &Client, list: Option<&str>) -> Result<()> {
    let Some(list) = list.filter(|list| !["all", "-1"].contains(list)) else { return Ok(()) };
    let own = client.cluster().await?.name;
    anyhow::ensure!(
        list.split(',').any(|name| name == own),
        "--clusters: there is no cluster `{list}`, only `{own}`"
    );
    Ok(())
}

impl JobQuery {
    /// Whether the query has any condition other than ids.
    pub(super) fn has_filter(&self) -> bool {
        let lists = [&self.users, &self.names, &self.partitions, &self.accounts, &self.qos];
        self.nodes.is_some() || !self.states.is_empty() || lists.iter().any(|list| !list.is_empty())
    }

    /// Returns the matching jobs, and the ids that found nothing. `request` says which ended jobs
    /// to include, and in what detail.
    pub(super) async fn jobs(
        &self,
        client: &Client,
        request: v1::ListJobsRequest,
    ) -> Result<(Vec<Job>, Vec<String>)> {
        let mut jobs = Vec::new();
        let not_found = self.each_job(client, request, |job| jobs.push(job)).await?;
        Ok((jobs, not_found))
    }

    /// As [`Self::jobs`], but gives each job to `take` as it comes. With `any_attempt` in `request`,
    /// each attempt is a job of its own.
    pub(super) async fn each_job(
        &self,
        client: &Client,
        request: v1::ListJobsRequest,
        mut take: impl FnMut(Job),
    ) -> Result<Vec<String>> {
        check_clusters(client, self.clusters.as_deref()).await?;
        let nodes = self.nodes.as_deref().map(expand_nodes).transpose()?.unwrap_or_default();
        // The controller filters where it can, so that fewer jobs are sent.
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
        let may_repeat = filter.selectors.len() > 1;
        let request = v1::ListJobsRequest {
            filter: Some(filter),
            users: self.users.clone(),
            accounts: self.accounts.clone(),
            states: self.states.iter().flat_map(|state| native_states(state)).collect(),
            without_completed: !self.states.is_empty() && !self.states.contains(&"COMPLETED"),
            without_arrays: true,
            ..request
        };
        let is_chosen = |job @ Job { info, .. }: &Job| {
            (has(&self.users, &info.user) || has(&self.users, &info.uid.to_string()))
                && has(&self.names, &info.name)
                && info.queues.iter().any(|queue| has(&self.partitions, queue))
                && has(&self.accounts, info.account())
                && has(&self.qos, &job.qos())
                && (nodes.is_empty() || info.hosts.iter().any(|host| nodes.contains(host)))
                && (self.states.is_empty() || self.states.contains(&job.state()))
        };
        let is_by_id = request.by_id;
        let is_for_each_attempt = request.any_attempt;
        let mut seen = BTreeSet::<(JobRef, String)>::new();
        let take_chosen = |mut info: v1::JobInfo| {
            if is_by_id && seen.first().is_some_and(|(job, _)| job.id.0 != info.id) {
                seen.clear();
            }
            if may_repeat && !seen.insert((info.reference(), info.more_indices.clone())) {
                return;
            }
            let mut attempts = std::mem::take(&mut info.earlier_attempts);
            attempts.push(info);
            // A preempted job keeps its age for its priority, but it did not wait while it ran.
            for nth in 1..attempts.len() {
                attempts[nth].eligible_time =
                    attempts[nth].eligible_time.max(attempts[nth - 1].end_time());
            }
            let first = if is_for_each_attempt { 0 } else { attempts.len() - 1 };
            for job in attempts.drain(first..).map(Job::from).filter(is_chosen) {
                take(job);
            }
        };
        client.each_job(request, take_chosen).await
    }
}
