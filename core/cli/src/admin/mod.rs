//! `csadmin`.

mod configuration;
mod policies;
mod store;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use capstan_api::v1::{self, switch_request::Kind};
use capstan_model::{TimeUnit, parse_duration};
use clap::{Args, Subcommand};
use tokio::task::spawn_blocking;

use crate::{client::Client, output};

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
    Qopen(Switched),
    /// Stop queues from accepting jobs
    Qclose(Switched),
    /// Let queues start jobs again
    Qact(Switched),
    /// Stop queues from starting jobs
    Qinact(Switched),
    /// Let hosts take jobs again
    Hopen(Switched),
    /// Stop hosts from taking new jobs
    Hclose(Switched),
    /// Print the command with which a host of cb.yaml joins the cluster
    ///
    /// The token in it works once, for that host alone. The controller must have `listen:` under
    /// `cluster:` in cb.yaml.
    Invite(Invite),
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
pub(crate) struct Switched {
    /// Their names, or `all`. Hosts may be given as ranges and groups
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Why, for listings
    #[arg(short = 'C', default_value = "", hide_default_value = true)]
    comment: String,
}

#[derive(Args)]
pub(crate) struct Invite {
    /// Hosts, ranges or groups
    #[arg(required = true, value_name = "HOST")]
    hosts: Vec<String>,
    /// How long the tokens last; a bare number is minutes
    #[arg(long, default_value = "15m", value_parser = |text: &str| parse_duration(text, TimeUnit::Minutes))]
    lifetime: Duration,
    /// The name or address by which those hosts reach the controller, if not the one that it has
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Option<String>,
    /// Print each token alone
    #[arg(long)]
    parsable: bool,
}

impl Switched {
    async fn turn(self, client: Client, kind: Kind, on: bool, done: &str) -> Result<u8> {
        let names = client.switch(kind, self.names, on, self.comment).await?;
        let what = if kind == Kind::HostClosed { "Host" } else { "Queue" };
        output::say_all(names.iter().map(|name| format!("{what} <{name}> is {done}"))).map(|()| 0)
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
            Self::Qopen(queues) => queues.turn(client, Kind::QueueClosed, false, "opened").await,
            Self::Qclose(queues) => queues.turn(client, Kind::QueueClosed, true, "closed").await,
            Self::Qact(queues) => {
                queues.turn(client, Kind::QueueInactive, false, "activated").await
            }
            Self::Qinact(queues) => {
                queues.turn(client, Kind::QueueInactive, true, "inactivated").await
            }
            Self::Hopen(hosts) => hosts.turn(client, Kind::HostClosed, false, "opened").await,
            Self::Hclose(hosts) => hosts.turn(client, Kind::HostClosed, true, "closed").await,
            Self::Invite(Invite { hosts, lifetime, address, parsable }) => {
                let request = v1::InviteRequest {
                    hosts,
                    lifetime_ms: capstan_api::millis(lifetime).max(1),
                    address: address.unwrap_or_default(),
                };
                let tokens = client.check(client.api().invite(request).await)?.tokens;
                let lines = |(host, token): (String, String)| match parsable {
                    true => vec![token],
                    false => vec![
                        format!("# On {host}, as root:"),
                        format!("capstan agent --dir /var/lib/capstan --join {token}"),
                    ],
                };
                output::say_all(tokens.into_iter().flat_map(lines)).map(|()| 0)
            }
        }
    }
}
