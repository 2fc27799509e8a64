//! Parses a configuration and loads its policies, so that an engine can be built from it.

use std::{fs, path::Path, sync::Arc};

use capstan_api::ClusterDir;
use capstan_config::Config;
use capstan_engine::policy::PolicySet;
use capstan_model::names;
use capstan_sandbox::{Monitor, Sandbox};
use capstan_store::{Store, StoredConfig};

use super::{look_up_groups, read_files};
use crate::{
    error::{Error, Findings},
    identity::Mode,
};

/// A configuration that is ready for an engine.
///
/// Each constructor takes the `earlier` monitors, so that a policy which has not changed keeps its
/// monitor and its counts.
pub(crate) struct Setup {
    pub(crate) files: StoredConfig,
    pub(crate) config: Arc<Config>,
    pub(crate) policies: Vec<PolicySet>,
    pub(crate) monitors: Vec<Arc<Monitor>>,
    /// Any errors here are of policies that could not be loaded, or groups that could not be looked up.
    pub(crate) findings: Findings,
}

/// Checks a cb.yaml as a reconfig would, short of trying its policies on waiting jobs.
pub fn check_file(path: &Path) -> Findings {
    let sandbox = match Sandbox::for_user() {
        Ok(sandbox) => sandbox,
        Err(error) => return Findings::error(error.to_string()),
    };
    match Setup::from_file(path, &sandbox, &[]) {
        Ok(setup) => setup.findings,
        Err(findings) => findings,
    }
}

impl Setup {
    /// Reads a cb.yaml and its modules. This fails unless every policy loads.
    pub(crate) fn from_file(
        path: &Path,
        sandbox: &Sandbox,
        earlier: &[Arc<Monitor>],
    ) -> Result<Self, Findings> {
        Self::strict(read_files(path)?, &path.display().to_string(), sandbox, earlier)
    }

    /// As [`Self::from_file`], for files that have been read. `origin` names them in messages.
    pub(super) fn strict(
        files: StoredConfig,
        origin: &str,
        sandbox: &Sandbox,
        earlier: &[Arc<Monitor>],
    ) -> Result<Self, Findings> {
        let setup = Self::new(files, origin, sandbox, earlier)?;
        if setup.findings.errors.is_empty() { Ok(setup) } else { Err(setup.findings) }
    }

    /// Loads a configuration that was once accepted. A policy that now fails to load leaves its queue on
    /// the fallback, since a cluster that will not start is worse.
    pub(crate) fn from_store(
        files: StoredConfig,
        sandbox: &Sandbox,
        earlier: &[Arc<Monitor>],
    ) -> Result<Self, Findings> {
        Self::new(files, "the stored configuration", sandbox, earlier)
    }

    fn new(
        files: StoredConfig,
        origin: &str,
        sandbox: &Sandbox,
        earlier: &[Arc<Monitor>],
    ) -> Result<Self, Findings> {
        let (mut config, warnings) = capstan_config::parse(&files.text)
            .map_err(|diagnostics| Findings::of(origin, diagnostics))?;
        let mut findings = Findings::of(origin, warnings);
        match look_up_groups(&mut config) {
            Ok(missing) => {
                for name in missing {
                    let warning = format!("{origin}: `@system`: the system has no group `{name}`");
                    findings.warnings.push(warning);
                }
            }
            Err(error) => findings
                .errors
                .push(format!("{origin}: `@system`: cannot look up the system's groups: {error}")),
        }
        let loaded = sandbox.load(&config, &files.modules, earlier);
        findings.errors.extend(loaded.errors.iter().map(|error| format!("{origin}: {error}")));
        Ok(Self {
            files,
            config: Arc::new(config),
            policies: loaded.policies,
            monitors: loaded.monitors,
            findings,
        })
    }

    /// The configuration with which a controller starts. `capstan server` resumes the stored
    /// configuration if there is any. Otherwise cb.yaml is read, and written first if it is missing.
    pub(crate) fn at_start(
        dir: &ClusterDir,
        store: &Store,
        sandbox: &Sandbox,
        mode: Mode,
    ) -> Result<Self, Error> {
        let path = dir.config();
        let setup = match store.config()? {
            Some(stored) if mode == Mode::Server => {
                if read_files(&path).ok().as_ref() != Some(&stored) {
                    tracing::warn!(
                        "{} differs from the configuration in force; `csadmin reconfig` applies it",
                        path.display()
                    );
                }
                Self::from_store(stored, sandbox, &[])
            }
            _ => {
                if fs::symlink_metadata(&path).is_err() {
                    write_default(&path, store)?;
                }
                Self::from_file(&path, sandbox, &[])
            }
        };
        let setup = setup.map_err(Error::Config)?;
        for error in &setup.findings.errors {
            tracing::error!("{error}");
        }
        for warning in &setup.findings.warnings {
            tracing::warn!("{warning}");
        }
        Ok(setup)
    }
}

/// Writes the cb.yaml of a cluster that has only this machine.
fn write_default(path: &Path, store: &Store) -> Result<(), Error> {
    if store.config_serial()? > 0 {
        tracing::warn!(
            "{} is gone, so the default is written there; `csadmin rollback` brings back what was in force",
            path.display()
        );
    }
    let machine = capstan_api::host_name();
    let host = if names::is_plain(&machine) { &machine } else { "localhost" };
    let text = include_str!("default.yaml").replace("{host}", host);
    capstan_api::file::replace(path, text.as_bytes(), None)
        .map_err(|error| Error::File(path.into(), error))
}
