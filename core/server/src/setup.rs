//! From cb.yaml to a configuration with its policies loaded.

use std::{fmt, fs, path::Path, sync::Arc};

use capstan_api::ClusterDir;
use capstan_config::{Config, Diagnostic};
use capstan_engine::policy::Policies;
use capstan_model::names;
use capstan_sandbox::{Monitor, Sandbox};
use capstan_store::{Store, StoredConfig};

use crate::{Error, Mode, look_up_groups, read_files};

/// What is wrong with a configuration, each a line that names its file.
#[derive(Debug, Default)]
pub struct Findings {
    /// What stops it from being used.
    pub errors: Vec<String>,
    /// What does not.
    pub warnings: Vec<String>,
}

/// The warnings are there too, since a misspelt key is often the cause of an error.
impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let warnings = self.warnings.iter().map(|warning| format!("warning: {warning}"));
        f.write_str(&warnings.chain(self.errors.iter().cloned()).collect::<Vec<_>>().join("\n"))
    }
}

impl Findings {
    pub(crate) fn error(error: String) -> Self {
        Self { errors: vec![error], warnings: Vec::new() }
    }

    pub(crate) fn of(origin: &str, diagnostics: Vec<Diagnostic>) -> Self {
        let lines = |errors: bool| {
            let chosen = diagnostics.iter().filter(|diagnostic| diagnostic.is_error == errors);
            chosen.map(|diagnostic| format!("{origin}: {diagnostic}")).collect()
        };
        Self { errors: lines(true), warnings: lines(false) }
    }
}

/// A configuration that is ready for an engine.
pub(crate) struct Setup {
    pub(crate) files: StoredConfig,
    pub(crate) config: Arc<Config>,
    pub(crate) policies: Vec<Policies>,
    pub(crate) monitors: Vec<Arc<Monitor>>,
    /// Its errors are those of policies that could not be loaded.
    pub(crate) findings: Findings,
}

/// Checks a cb.yaml as a reconfig would, short of trying its policies on waiting jobs.
pub fn check_file(path: &Path) -> Findings {
    let sandbox = Sandbox::for_user().map_err(|error| Findings::error(error.to_string()));
    sandbox
        .and_then(|sandbox| Setup::from_file(path, &sandbox, &[]))
        .map_or_else(|findings| findings, |setup| setup.findings)
}

impl Setup {
    /// Fails unless every policy loads.
    pub(crate) fn from_file(
        path: &Path,
        sandbox: &Sandbox,
        earlier: &[Arc<Monitor>],
    ) -> Result<Self, Findings> {
        Self::whole(read_files(path)?, &path.display().to_string(), sandbox, earlier)
    }

    /// The same for files that have been read.
    pub(crate) fn whole(
        files: StoredConfig,
        origin: &str,
        sandbox: &Sandbox,
        earlier: &[Arc<Monitor>],
    ) -> Result<Self, Findings> {
        let setup = Self::new(files, origin, sandbox, earlier)?;
        if setup.findings.errors.is_empty() { Ok(setup) } else { Err(setup.findings) }
    }

    /// A policy that was once accepted and now fails to load leaves its queue on the fallback,
    /// since a cluster that will not start is worse.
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
            Ok(missing) => findings.warnings.extend(
                missing
                    .iter()
                    .map(|name| format!("{origin}: `@system`: the system has no group `{name}`")),
            ),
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

    pub(crate) fn at_start(
        dir: &ClusterDir,
        store: &Store,
        sandbox: &Sandbox,
        mode: Mode,
    ) -> Result<Self, Error> {
        let (path, stored) = (dir.config(), store.config()?);
        let setup = match stored.filter(|_| mode == Mode::Server) {
            Some(stored) => {
                if read_files(&path).ok().as_ref() != Some(&stored) {
                    tracing::warn!(
                        "{} differs from the configuration in force; `csadmin reconfig` applies it",
                        path.display()
                    );
                }
                Self::from_store(stored, sandbox, &[])
            }
            None => {
                if fs::symlink_metadata(&path).is_err() {
                    if store.config_serial()? > 0 {
                        tracing::warn!(
                            "{} is gone, so the default is written there; `csadmin rollback` brings back what was in force",
                            path.display()
                        );
                    }
                    let host = Some(capstan_api::host_name()).filter(|name| names::is_plain(name));
                    let text = include_str!("default.yaml")
                        .replace("{host}", host.as_deref().unwrap_or("localhost"));
                    capstan_api::file::replace(&path, text.as_bytes(), None)
                        .map_err(|error| Error::File(path.clone(), error))?;
                }
                Self::from_file(&path, sandbox, &[])
            }
        };
        let setup = setup.map_err(Error::Config)?;
        setup.findings.errors.iter().for_each(|error| tracing::error!("{error}"));
        setup.findings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(setup)
    }
}
