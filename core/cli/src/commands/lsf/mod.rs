//! This module has the LSF commands that have no native twin: `badmin showconf`, `lsclusters` and
//! `lsid`.

mod files;

use anyhow::Result;
use capstan_cli_kit::output;
use capstan_client::Client;
use clap::{Args, Subcommand};

pub(super) use files::keep_files;

use super::admin::Csadmin;

/// Configure and administer the cluster
#[derive(Subcommand)]
pub(crate) enum Badmin {
    /// Print the settings of lsf.conf
    Showconf {
        /// The daemon; they have the same settings
        #[arg(value_parser = ["mbd", "sbd"], default_value = "mbd")]
        daemon: String,
    },
    #[command(flatten)]
    Native(Csadmin),
}

impl Badmin {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        let daemon = match self {
            Self::Native(command) => return command.run(client).await,
            Self::Showconf { daemon } => daemon.to_uppercase(),
        };
        let settings = files::settings(&client.dir, &client.cluster().await?);
        let title = format!(
            "{daemon} configuration at {}",
            output::local_time(capstan_api::now().as_secs_f64(), "%a %b %e %H:%M:%S %Y")
        );
        let lines = settings.iter().map(|(key, value)| format!("    {key} = {value}"));
        output::print_lines([title].into_iter().chain(lines)).map(|()| 0)
    }
}

/// List the cluster
#[derive(Args)]
pub(crate) struct Lsclusters {
    /// Cut nothing short, as without it
    #[arg(short)]
    wide: bool,
}

impl Lsclusters {
    pub(crate) async fn run(self, client: Client) -> Result<u8> {
        let cluster = client.cluster().await?;
        let hosts = client.hosts(Vec::new()).await?;
        let servers = hosts.iter().filter(|host| host.max_slots != Some(0)).count();
        let headings = ["CLUSTER_NAME", "STATUS", "MASTER_HOST", "ADMIN", "HOSTS", "SERVERS"]
            .map(String::from);
        let row = [
            cluster.name,
            "ok".into(),
            cluster.controller_host,
            "-".into(),
            hosts.len().to_string(),
            servers.to_string(),
        ];
        output::print_lines(output::grid(vec![headings.into(), row.into()], |nth| nth > 3))
            .map(|()| 0)
    }
}

pub(crate) async fn lsid(client: Client) -> Result<u8> {
    let cluster = client.cluster().await?;
    output::print_lines([
        format!("Capstan {}, with the commands of LSF 10.1.0.0", env!("CARGO_PKG_VERSION")),
        String::new(),
        format!("My cluster name is {}", cluster.name),
        format!("My master name is {}", cluster.controller_host),
    ])
    .map(|()| 0)
}
