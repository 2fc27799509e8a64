//! This module declares the subcommands of `csadmin`, and hands each to the module that implements
//! it.

mod configuration;
mod hosts;
mod policies;
mod store;

use std::path::PathBuf;

use anyhow::Result;
use capstan_api::v1::{self, switch_request::Kind};
use capstan_cli_kit::output;
use capstan_client::Client;
use clap::{Args, Subcommand};
use tokio::task::spawn_blocking;

/// Configure and administer the cluster
#[derive(Subcommand)]
pub(crate) enum Csadmin {
    /// Apply cb.yaml and the policy modules that it names. Any mistake leaves everything as it was
    Reconfig(configuration::Apply),
    /// Check a cb.yaml and its policy modules. No cluster is needed
    Ckconfig {
        /// By default the cluster's
        file: Option<PathBuf>,
    },
    /// List who applied which configuration and modules, and when
    History(configuration::History),
    /// Apply an earlier configuration with its modules, from the store
    Rollback {
        /// Its number in `csadmin history`; by default the one before the present one
        #[arg(value_name = "NUMBER")]
        serial: Option<u64>,
        #[command(flatten)]
        apply: configuration::Apply,
    },
    /// Show each queue's policies and shadows, with their calls, time and faults
    Policies {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Let queues accept jobs again
    Qopen(SwitchArgs),
    /// Stop queues from accepting jobs
    Qclose(SwitchArgs),
    /// Let queues start jobs again
    Qact(SwitchArgs),
    /// Stop queues from starting jobs
    Qinact(SwitchArgs),
    /// Let hosts take jobs again
    Hopen(SwitchArgs),
    /// Stop hosts from taking new jobs
    Hclose(SwitchArgs),
    /// Print the command with which a host of cb.yaml joins the cluster
    ///
    /// The token in it works once, for that host alone. The controller must have `listen:` under
    /// `cluster:` in cb.yaml.
    Invite(hosts::Invite),
    /// Void the certificates and invitations of hosts, and cut them off at once
    ///
    /// Their running jobs become UNKWN, as on any silent host. `csadmin invite` lets one back in.
    Revoke {
        /// Hosts, ranges or groups, or `all`
        #[arg(required = true, value_name = "HOST")]
        hosts: Vec<String>,
    },
    /// List the hosts' certificates and invitations, and when they expire
    Certificates {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the controller's Prometheus metrics
    ///
    /// With `metrics: PORT` under `cluster:` in cb.yaml, it also serves them at /metrics to whoever
    /// shows the token.
    Metrics {
        /// Print the token instead
        #[arg(long)]
        token: bool,
        /// Put a new token in its place, and print that
        #[arg(long)]
        new_token: bool,
    },
    /// Copy the cluster's whole state, as of one moment, to a new file. The controller may be running
    Backup {
        /// Where to. Only its owner can read it
        file: PathBuf,
    },
    /// Fill a new DIR, or an empty PostgreSQL database, from a backup
    Restore(store::Restore),
    /// Move a stopped controller's state from SQLite to the PostgreSQL database that cb.yaml names
    Migrate,
}

#[derive(Args)]
pub(crate) struct SwitchArgs {
    /// Their names, or `all`. Hosts may be given as ranges and groups
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Why, for listings
    #[arg(short = 'C', default_value = "", hide_default_value = true)]
    comment: String,
}

impl SwitchArgs {
    async fn apply(self, client: Client, kind: Kind, on: bool, done: &str) -> Result<u8> {
        let names = client.switch(kind, self.names, on, self.comment).await?;
        let what = if kind == Kind::HostClosed { "Host" } else { "Queue" };
        output::print_lines(names.iter().map(|name| format!("{what} <{name}> is {done}")))
            .map(|()| 0)
    }
}

impl Csadmin {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        match self {
            Self::Reconfig(apply) => apply.run(client, None).await,
            Self::Ckconfig { file } => {
                configuration::check(file.unwrap_or(client.dir.config())).await
            }
            Self::Backup { file } => {
                spawn_blocking(move || store::back_up(&client.dir, &file)).await?
            }
            Self::Restore(restore) => spawn_blocking(move || restore.run(&client.dir)).await?,
            Self::Migrate => spawn_blocking(move || store::migrate(&client.dir)).await?,
            Self::History(history) => history.run(client).await,
            Self::Rollback { serial, apply } => apply.run(client, Some(serial)).await,
            Self::Policies { json } => policies::list(client, json).await,
            Self::Qopen(queues) => queues.apply(client, Kind::QueueClosed, false, "opened").await,
            Self::Qclose(queues) => queues.apply(client, Kind::QueueClosed, true, "closed").await,
            Self::Qact(queues) => {
                queues.apply(client, Kind::QueueInactive, false, "activated").await
            }
            Self::Qinact(queues) => {
                queues.apply(client, Kind::QueueInactive, true, "inactivated").await
            }
            Self::Hopen(hosts) => hosts.apply(client, Kind::HostClosed, false, "opened").await,
            Self::Hclose(hosts) => hosts.apply(client, Kind::HostClosed, true, "closed").await,
            Self::Invite(invite) => invite.run(client).await,
            Self::Revoke { hosts } => hosts::revoke(client, hosts).await,
            Self::Certificates { json } => hosts::list_certificates(client, json).await,
            Self::Metrics { token: false, new_token: false } => {
                let reply = client.api().get_metrics(v1::GetMetricsRequest {}).await;
                output::print_lines(client.check(reply)?.text.lines()).map(|()| 0)
            }
            Self::Metrics { new_token: renew, .. } => {
                let reply =
                    client.api().get_metrics_token(v1::GetMetricsTokenRequest { renew }).await;
                output::print_line(client.check(reply)?.token).map(|()| 0)
            }
        }
    }
}
