//! This module implements `csadmin invite`, `revoke` and `certificates`.

use std::time::Duration;

use anyhow::Result;
use capstan_api::v1::{self, CertificateInfo};
use capstan_cli_kit::output::{self, Column, local_time, or_dash};
use capstan_client::Client;
use capstan_model::{TimeUnit, parse_duration};
use clap::Args;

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

impl Invite {
    pub(super) async fn run(self, client: Client) -> Result<u8> {
        let request = v1::InviteRequest {
            hosts: self.hosts,
            lifetime_ms: capstan_api::millis(self.lifetime).max(1),
            address: self.address.unwrap_or_default(),
        };
        let tokens = client.check(client.api().invite(request).await)?.tokens;
        let mut lines = Vec::new();
        for (host, token) in tokens {
            if self.parsable {
                lines.push(token);
            } else {
                lines.push(format!("# On {host}, as root:"));
                lines.push(format!("capstan agent --dir /var/lib/capstan --join {token}"));
            }
        }
        output::print_lines(lines).map(|()| 0)
    }
}

pub(super) async fn revoke(client: Client, hosts: Vec<String>) -> Result<u8> {
    let hosts = client.check(client.api().revoke(v1::RevokeRequest { hosts }).await)?.hosts;
    output::print_lines(hosts.iter().map(|host| format!("Host <{host}> is revoked"))).map(|()| 0)
}

const COLUMNS: [Column<CertificateInfo>; 6] = [
    Column::left("HOST", |it| it.host.clone()),
    Column::left("KIND", |it| it.kind.clone()),
    Column::left("STATUS", |it| it.status.clone()),
    Column::left("ISSUED", |it| or_dash(it.issue_time.map(|time| local_time(time, "%F %T")))),
    Column::left("EXPIRES", |it| or_dash(it.expiry_time.map(|time| local_time(time, "%F %T")))),
    Column::left("FINGERPRINT", |it| format!("{:.12}", it.fingerprint)),
];

pub(super) async fn list_certificates(client: Client, json: bool) -> Result<u8> {
    let reply = client.api().list_certificates(v1::ListCertificatesRequest {}).await;
    let all = client.check(reply)?.certificates;
    if json {
        output::json(all)?;
    } else {
        output::print_lines(output::table(&COLUMNS, &all))?;
    }
    Ok(0)
}
