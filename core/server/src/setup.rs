//! From cb.yaml to a configuration with its policies loaded.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Component, Path},
    sync::Arc,
};

use capstan_api::ClusterDir;
use capstan_config::{Config, Diagnostic, Module};
use capstan_engine::policy::Policies;
use capstan_model::{Name, names};
use capstan_sandbox::{Monitor, Sandbox};
use capstan_store::{Store, StoredConfig};
use nix::unistd::Group;

use crate::{Error, Mode};

const MAX_MODULE_BYTES: usize = 256 << 20;

/// What is wrong with a configuration, each a line that names its file.
#[derive(Debug, Default)]
pub struct Findings {
    /// What stops it from being used.
    pub errors: Vec<String>,
    /// What does not.
    pub warnings: Vec<String>,
}

impl Findings {
    pub(crate) fn error(error: String) -> Self {
        Self { errors: vec![error], warnings: Vec::new() }
    }

    fn of(origin: &str, diagnostics: Vec<Diagnostic>) -> Self {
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

/// Reads a regular file: a pipe or a device might never end.
fn read(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes {
        Err(io::Error::other(format!("it is over {} MB", max_bytes >> 20)))
    } else {
        Ok(bytes)
    }
}

/// Reads a policy module, or a file that has one in it.
pub fn read_module(path: &Path) -> io::Result<Vec<u8>> {
    read(path, MAX_MODULE_BYTES)
}

/// Reads a cb.yaml, and the modules that it names.
pub fn read_files(path: &Path) -> Result<StoredConfig, Findings> {
    let origin = path.display().to_string();
    let text = read(path, capstan_config::MAX_BYTES)
        .map_err(|error| Findings::error(format!("cannot read {origin}: {error}")))?;
    let modules = RefCell::new(BTreeMap::new());
    let find = |module: &Module| match module {
        Module::BuiltIn(name) => {
            capstan_sandbox::built_in(name).map(drop).map_err(|why| format!("`{name}`: {why}"))
        }
        Module::File(name) if modules.borrow().contains_key(name) => Ok(()),
        Module::File(name) => read_module(&path.with_file_name(name))
            .map(|bytes| _ = modules.borrow_mut().insert(name.clone(), bytes))
            .map_err(|error| format!("cannot read the policy module `{name}`: {error}")),
    };
    let (config, _) = capstan_config::parse_finding(&text, &find)
        .map_err(|diagnostics| Findings::of(&origin, diagnostics))?;
    let (mut modules, used) = (modules.into_inner(), config.module_files());
    modules.retain(|name, _| used.contains(&&**name));
    Ok(StoredConfig { text, modules })
}

/// Puts a configuration and its modules into a directory. A file that is replaced is kept beside the
/// new, and a module whose path leads out of the directory is left alone.
pub fn write_files(files: &StoredConfig, dir: &ClusterDir) -> Result<(), Error> {
    let is_inside = |path: &&String| {
        Path::new(path)
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    };
    let modules = files.modules.iter().filter(|(path, _)| is_inside(path));
    let all = modules
        .map(|(path, bytes)| (dir.path().join(path), bytes))
        .chain([(dir.config(), &files.text)]);
    for (path, bytes) in all.filter(|(path, bytes)| fs::read(path).ok().as_ref() != Some(bytes)) {
        let write = || {
            let old = fs::metadata(&path).ok().map(|found| found.permissions());
            old.as_ref()
                .map(|_| fs::rename(&path, path.with_added_extension("previous")))
                .transpose()?;
            path.parent().map(fs::create_dir_all).transpose()?;
            let has_password = path == dir.config()
                && capstan_config::store_url(bytes)
                    .is_some_and(|url| capstan_config::without_password(&url) != url);
            let mut file = fs::File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(if has_password { 0o600 } else { 0o666 })
                .open(&path)?;
            old.filter(|_| !has_password)
                .map(|permissions| file.set_permissions(permissions))
                .transpose()?;
            file.write_all(bytes)
        };
        write().map_err(|error| Error::File(path.clone(), error))?;
    }
    Ok(())
}

/// Checks a cb.yaml as a reconfig would, short of trying its policies on waiting jobs.
pub fn check_file(path: &Path) -> Findings {
    let sandbox = Sandbox::for_user().map_err(|error| Findings::error(error.to_string()));
    sandbox
        .and_then(|sandbox| Setup::from_file(path, &sandbox, &[]))
        .map_or_else(|findings| findings, |setup| setup.findings)
}

/// Fills in the members of `@system` groups. Gives the groups that the system does not have.
pub fn look_up_groups(config: &mut Config) -> io::Result<Vec<Name>> {
    let mut missing = Vec::new();
    for group in config.user_groups.values_mut() {
        (group.system_members, group.system_gids) = Default::default();
        for name in &group.system_groups {
            match Group::from_name(name)? {
                Some(found) => {
                    group.system_gids.insert(found.gid.as_raw());
                    group.system_members.extend(found.mem.into_iter().map(Name::from));
                }
                None if missing.contains(name) => {}
                None => missing.push(name.clone()),
            }
        }
    }
    Ok(missing)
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
                    fs::write(&path, text).map_err(|error| Error::File(path.clone(), error))?;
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
