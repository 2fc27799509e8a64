//! This module implements `sprio` and `sshare`, which print the terms by which the policies explain
//! their own answers.

use anyhow::Result;
use capstan_api::{
    elements,
    v1::{self, AccountShare, JobInfo, Term},
};
use capstan_cli_kit::output;
use capstan_client::{Client, JobListBuilder, ListedJobs};
use clap::Args;

use crate::{query::has, table::TableLayout};

fn term(terms: &[Term], name: &str) -> Option<f64> {
    terms.iter().find(|term| term.name == name).map(|term| term.value)
}

/// Show the priority of each job that is free to start, and the terms that make it up
#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Sprio {
    /// Only these jobs
    #[arg(short, long, value_delimiter = ',')]
    jobs: Vec<String>,
    /// Only those of these users
    #[arg(short, long = "user", value_delimiter = ',')]
    users: Vec<String>,
    /// Only those in these queues
    #[arg(short, long = "partition", value_delimiter = ',')]
    partitions: Vec<String>,
    /// Show the user too, and terms that are 0 for every job
    #[arg(short, long)]
    long: bool,
    /// Leave out the heading
    #[arg(short = 'h', long)]
    noheader: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: Option<bool>,
}

/// The order in which Slurm prints the terms of `multifactor`. The terms of other policies follow
/// these.
const TERM_ORDER: [&str; 8] =
    ["site", "age", "assoc", "fairshare", "jobsize", "partition", "qos", "nice"];

impl Sprio {
    /// Runs the command, and returns its exit status.
    pub async fn run(self, client: Client) -> Result<u8> {
        let selectors = self.jobs.clone();
        let request = v1::ListJobsRequest {
            filter: Some(v1::JobFilter { selectors, user: "all".into(), ..Default::default() }),
            states: vec!["PEND".into()],
            details: true,
            without_arrays: !self.json,
            without_dependencies: !self.json,
            by_id: true,
            ..Default::default()
        };
        let mut list = JobListBuilder::default();
        let take = |job: JobInfo| {
            if job.eligible && has(&self.users, &job.user) && has(&self.partitions, &job.queue) {
                list.push((), job);
            }
        };
        let not_found = client.each_job(request, take).await?;
        anyhow::ensure!(not_found.is_empty(), "Job <{}> is not found", not_found.join(","));
        list.finish(not_found).read(|entries| {
            if self.json {
                return output::json(elements::in_order(entries.map(JobInfo::unfolded)))
                    .map(|()| 0);
            }
            self.print_table(entries)
        })
    }

    fn print_table(&self, entries: ListedJobs<'_>) -> Result<u8> {
        let mut names: Vec<String> = Vec::new();
        for term in entries.clone().flat_map(|job| job.score_terms) {
            let name = term.name.strip_prefix("tres.").map_or(&*term.name, |_| "tres");
            let is_shown = self.long || term.value != 0.0 || term.name == "site";
            if is_shown && !names.iter().any(|known| known == name) {
                names.push(name.into());
            }
        }
        names.sort_by_key(|name| {
            TERM_ORDER.iter().position(|known| known == name).unwrap_or(TERM_ORDER.len())
        });
        let whole = |value: Option<f64>| {
            value.map(|value| format!("{:.0}", value.round_ties_even() + 0.0)).unwrap_or_default()
        };
        let cell = |job: &JobInfo, name: &str| match name {
            "nice" => job.nice.to_string(),
            "tres" => {
                let resource = |term: &Term| {
                    let name = term.name.strip_prefix("tres.")?;
                    (term.value != 0.0).then(|| format!("{name}={}", whole(Some(term.value))))
                };
                job.score_terms.iter().filter_map(resource).collect::<Vec<_>>().join(",")
            }
            _ => whole(term(&job.score_terms, name)),
        };
        let row = |job: JobInfo| {
            let id = job.index.map_or(job.id.to_string(), |index| format!("{}_{index}", job.id));
            let known = [
                Some(id),
                Some(job.queue.clone()),
                self.long.then(|| job.user.clone()),
                Some(whole(job.score)),
            ];
            known.into_iter().flatten().chain(names.iter().map(|name| cell(&job, name))).collect()
        };
        let known = ["jobid", "partition", "user", "priority"]
            .into_iter()
            .filter(|name| self.long || *name != "user");
        let headings: Vec<_> =
            known.chain(names.iter().map(String::as_str)).map(str::to_uppercase).collect();
        let layout = TableLayout { noheader: self.noheader, ..TableLayout::default() };
        let jobs = elements::in_order(entries.map(JobInfo::unfolded_without_array));
        layout.print(&headings, jobs.map(row), Some(1), false)
    }
}

/// Show the shares, usage and fair-share factors of accounts and their users
#[derive(Args)]
pub struct Sshare {
    /// All users, and not only you
    #[arg(short, long)]
    all: bool,
    /// Only these accounts
    #[arg(short = 'A', long, value_delimiter = ',')]
    accounts: Vec<String>,
    /// These users, and not you
    #[arg(short, long, value_delimiter = ',')]
    users: Vec<String>,
    /// Leave out the accounts' own rows
    #[arg(short = 'U', long = "Users")]
    users_only: bool,
    /// Add NormUsage and LevelFS
    #[arg(short, long)]
    long: bool,
    /// These fields
    #[arg(short = 'o', long, value_delimiter = ',')]
    format: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    layout: TableLayout,
}

const FIELDS: [&str; 9] = [
    "Account",
    "User",
    "RawShares",
    "NormShares",
    "RawUsage",
    "NormUsage",
    "EffectvUsage",
    "FairShare",
    "LevelFS",
];

impl Sshare {
    /// Runs the command, and returns its exit status.
    pub async fn run(self, client: Client) -> Result<u8> {
        let users = if self.all && self.users.is_empty() { vec!["all".into()] } else { self.users };
        let mut shares =
            client.check(client.api().list_shares(v1::ListSharesRequest { users }).await)?.shares;
        let all_usage = shares.first().map_or(0.0, |root| root.slot_seconds);
        shares.retain(|share| {
            has(&self.accounts, &share.account) && (share.user.is_some() || !self.users_only)
        });
        if self.json {
            return output::json(shares).map(|()| 0);
        }
        let known = |requested: &String| {
            let found = FIELDS.into_iter().find(|field| {
                field.eq_ignore_ascii_case(requested.split('%').next().unwrap_or_default())
            });
            found
                .ok_or_else(|| anyhow::anyhow!("`{requested}` is not one of {}", FIELDS.join(", ")))
        };
        let usual = FIELDS
            .into_iter()
            .filter(|field| self.long || !["NormUsage", "LevelFS"].contains(field));
        let fields: Vec<_> = if self.format.is_empty() {
            usual.collect()
        } else {
            self.format.iter().map(known).collect::<Result<_>>()?
        };
        let decimal =
            |value: Option<f64>| value.map(|value| format!("{value:.6}")).unwrap_or_default();
        let cell = |share: &AccountShare, field: &str| match (field, share.depth) {
            ("Account", depth) => format!(
                "{}{}",
                " ".repeat(if self.users_only { 0 } else { depth as usize }),
                share.account
            ),
            ("User", _) => share.user().into(),
            ("RawShares" | "NormUsage" | "LevelFS", 0) => String::new(),
            ("EffectvUsage", 0) => decimal(Some(1.0)),
            ("RawShares", _) => share.shares.map_or("parent".into(), |shares| shares.to_string()),
            // Usage decays from the moment that it is set, which must not turn a fresh 100 into 99.
            ("RawUsage", _) => {
                format!(
                    "{:.0}",
                    (share.slot_seconds * (1.0 + 1e-4)).min(share.slot_seconds.ceil()).floor()
                )
            }
            ("NormUsage", _) => {
                decimal(Some(if all_usage > 0.0 { share.slot_seconds / all_usage } else { 0.0 }))
            }
            ("FairShare", _) => decimal(share.factor),
            _ => decimal(term(&share.terms, field)),
        };
        let rows: Vec<_> = shares
            .iter()
            .map(|share| fields.iter().map(|field| cell(share, field)).collect())
            .collect();
        let headings: Vec<_> = fields.iter().map(ToString::to_string).collect();
        let left = fields.iter().position(|field| *field == "Account");
        self.layout.print(&headings, rows, left, true)
    }
}
