//! This module implements `csadmin backup`, `restore` and `migrate`. These commands open the store
//! themselves and ask nothing of the controller, so they must run as the controller's own account.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use capstan_api::ClusterDir;
use capstan_cli_kit::output;
use capstan_client::RETRY_INTERVAL;
use capstan_model::{JobId, names::some_of};
use capstan_server::Location;
use capstan_store::{Lock, Snapshot, Standby, Store, Url, file_in};
use clap::Args;

/// How many job ids a restored cluster skips, so that it does not reuse the id of a job that was
/// submitted after the backup.
const SKIPPED_IDS: u64 = 10_000_000;

#[derive(Args)]
pub(crate) struct Restore {
    /// What `csadmin backup` wrote
    file: PathBuf,
    /// The highest job id that the cluster ever gave [default: ten million over the backup's]
    #[arg(long, value_name = "ID", value_parser = clap::value_parser!(u64).range(..1 << 62))]
    last_id: Option<u64>,
}

pub(super) fn back_up(dir: &ClusterDir, file: &Path) -> Result<u8> {
    ensure!(file.symlink_metadata().is_err(), "{} exists; give a new name", file.display());
    let snapshot = match Location::of(dir)? {
        Some(Location { url, .. }) => Snapshot::of_database(&url)?,
        None => Snapshot::of_file(&file_in(&dir.state()))
            .context("a backup is taken on a controller, by its own account or root")?,
    };
    snapshot.back_up(file)?;
    output::print_line(format!(
        "The cluster is saved in {}, with its keys and its users' scripts.",
        file.display()
    ))
    .map(|()| 0)
}

/// Takes the lease of a PostgreSQL database. Fails if a cluster has run in that database.
fn open_empty_database(url: &Url) -> Result<Store> {
    let mut standby = Standby::connect(url)?;
    loop {
        ensure!(standby.store.is_empty()?, "{url} already holds a cluster; give an empty one");
        if let Some(store) = standby.try_to_take_over("csadmin", capstan_api::now())? {
            return Ok(store);
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}

impl Restore {
    pub(super) fn run(self, dir: &ClusterDir) -> Result<u8> {
        let backup = Snapshot::of_file(&self.file)?.open()?;
        let now = capstan_api::now();
        let lock = Lock::take(&dir.state())?;
        let last = backup.last_id()?;
        let files = backup.config()?.unwrap_or_default();
        let location = Location::of(dir)?;
        ensure!(
            dir.config().exists() || capstan_config::store_url(&files.text).is_none(),
            "the backup is of a cluster on PostgreSQL; first write {}, with a `store` that names an empty database, or with none for SQLite",
            dir.config().display()
        );
        let mut store = match &location {
            Some(location) => open_empty_database(&location.url)?,
            None => Store::open_for_restore(&lock, now)?,
        };
        ensure!(
            store.is_empty()?,
            "{} already holds a cluster; move it away first",
            dir.state().display()
        );
        let last = self.last_id.map_or(JobId(last.0 + SKIPPED_IDS), JobId).max(last);
        let held = store.restore(&backup, last, now)?;
        if let Some(location) = location {
            location.remember(dir)?;
        }
        if !dir.config().exists() {
            capstan_server::write_files(&files, dir)?;
        }
        let hosts: BTreeSet<_> = store.certificates()?.into_iter().map(|it| it.host).collect();
        let mut lines = vec![
            format!("The cluster is restored, and its next job is {}.", last.0 + 1),
            format!(
                "Waiting jobs that are held, since they may have run after the backup: {held}. `cresume` releases them."
            ),
        ];
        if !hosts.is_empty() {
            lines.push(format!(
                "These hosts are let in, as they were then: {}. Run `csadmin revoke` again for any that was revoked since, and `csadmin invite` for any that joined since.",
                some_of(hosts, 100)
            ));
        }
        output::print_lines(lines).map(|()| 0)
    }
}

pub(super) fn migrate(dir: &ClusterDir) -> Result<u8> {
    let Some(location) = Location::of(dir)? else {
        bail!(
            "first add `store: postgres://USER@HOST/DATABASE` under `cluster:` in {}",
            dir.config().display()
        );
    };
    let url = &location.url;
    let file = file_in(&dir.state());
    ensure!(file.exists(), "{} has no SQLite store to move", dir.path().display());
    let lock = Lock::take(&dir.state()).context("stop the controller first; its jobs run on")?;
    let old = Store::open(&lock, capstan_api::now())?;
    let mut new = open_empty_database(url)?;
    new.copy_from(&old)?;
    new.commit()?;
    location.remember(dir)?;
    drop(old);
    let kept = file.with_added_extension("migrated");
    std::fs::rename(&file, &kept)?;
    output::print_line(format!(
        "The cluster is now in {url}. Its old store is kept as {}.",
        kept.display()
    ))
    .map(|()| 0)
}
