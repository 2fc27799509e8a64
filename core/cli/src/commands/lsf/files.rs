//! This module writes `lsf.conf` and `lsb.params` in `DIR/lsf`, for programs that drive LSF.
//! Capstan never reads these files.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use capstan_api::{ClusterDir, v1::ClusterInfo};
use capstan_client::{Client, RETRY_INTERVAL};
use capstan_config::Config;
use capstan_model::Indices;
use tokio::sync::watch;

/// How often a joined host polls the controller, since a reconfig is not announced to it.
const INTERVAL: Duration = Duration::from_secs(60);

const HEADING: &str =
    "# Written by Capstan from cb.yaml, for clients of LSF. A change here has no effect.\n";

pub(super) fn settings(dir: &ClusterDir, cluster: &ClusterInfo) -> Vec<(&'static str, String)> {
    let own = dir.lsf().display().to_string();
    vec![
        ("LSB_CONFDIR", format!("{own}/lsbatch")),
        ("LSB_JOB_MEMLIMIT", "Y".into()),
        ("LSB_SHAREDIR", own.clone()),
        ("LSF_BINDIR", dir.bin().display().to_string()),
        ("LSF_CONFDIR", own.clone()),
        ("LSF_ENVDIR", own),
        ("LSF_MASTER_LIST", cluster.controller_host.clone()),
        ("LSF_UNIT_FOR_LIMITS", "MB".into()),
        ("RESOURCE_RESERVE_PER_TASK", if cluster.memory_per_slot { "Y" } else { "N" }.into()),
    ]
}

/// Replaces a file atomically, and lets everyone read it.
fn publish(top: &Path, path: &str, text: &str) -> std::io::Result<()> {
    let path = top.join(path);
    let text = format!("{HEADING}{text}");
    if fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(top);
    fs::create_dir_all(folder)?;
    for folder in folder.ancestors().take_while(|folder| folder.starts_with(top)) {
        fs::set_permissions(folder, PermissionsExt::from_mode(0o755))?;
    }
    capstan_api::file::replace(&path, text.as_bytes(), Some(0o644))
}

fn write(dir: &ClusterDir, cluster: &ClusterInfo) -> Result<()> {
    let conf: String =
        settings(dir, cluster).iter().map(|(key, value)| format!("{key}={value}\n")).collect();
    let params = format!(
        "Begin Parameters\nDEFAULT_QUEUE = {}\nCLEAN_PERIOD = {:.0}\nMAX_JOB_ARRAY_SIZE = {}\nEnd Parameters\n",
        // Snakemake passes this list to -q without quotes, so it must hold no space.
        cluster.default_queues.join(","),
        cluster.keep_finished_s,
        Indices::MAX
    );
    let top = dir.lsf();
    let name = &cluster.name;
    publish(&top, "lsf.conf", &conf)
        .and_then(|()| publish(&top, &format!("lsbatch/{name}/configdir/lsb.params"), &params))
        .with_context(|| format!("cannot write in {}", top.display()))
}

/// Rewrites the files from the controller's settings. Returns whether the controller answered.
async fn renew(client: &Client) -> bool {
    let Ok(cluster) = client.cluster().await else { return false };
    if let Err(error) = write(&client.dir, &cluster) {
        tracing::warn!("{error:#}");
    }
    true
}

/// Keeps the files current for as long as this process runs. A controller passes its `configs`, and
/// its files exist when this function returns. A joined host passes `None`, and polls.
pub(crate) async fn keep_files(dir: &ClusterDir, configs: Option<watch::Receiver<Arc<Config>>>) {
    let client = Client::with_patience(dir.clone(), Duration::ZERO);
    if let Some(mut configs) = configs {
        renew(&client).await;
        tokio::spawn(async move {
            while configs.changed().await.is_ok() {
                renew(&client).await;
            }
        });
    } else {
        tokio::spawn(async move {
            let mut pause = RETRY_INTERVAL;
            loop {
                tokio::time::sleep(pause).await;
                pause = if renew(&client).await { INTERVAL } else { INTERVAL.min(pause * 2) };
            }
        });
    }
}
