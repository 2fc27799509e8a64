//! Keeps compiled components on disk, so that a restart does not compile them again.
//!
//! Loading compiled code is as dangerous as running it. A file is therefore loaded only from a
//! private directory, only under a name that binds it to this host and this compiler, and only if
//! its checksum is right. Anything else is a miss, and a cache that cannot be written is no error.

use std::{
    cmp::Reverse,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt as _},
    path::{Path, PathBuf},
};

use atomic_write_file::{AtomicWriteFile, unix::OpenOptionsExt as _};
use sha2::{Digest, Sha256};
use wasmtime::{Engine, component::Component};

const MAX_FILES: usize = 64;

/// A directory of compiled components. Each file is a SHA-256 checksum followed by the code.
pub(crate) struct Cache {
    /// The directory, or `None` if none was given or other accounts can write to it.
    dir: Option<PathBuf>,
    /// A hash of the compiler's settings and of this host's identity, which ends each file's name.
    fingerprint: u64,
}

impl Cache {
    pub(crate) fn new(dir: Option<PathBuf>, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        nix::unistd::gethostname().ok().hash(&mut hasher);
        fs::read("/etc/machine-id").ok().hash(&mut hasher);
        let dir = match dir {
            Some(dir) if create_private_dir(&dir).unwrap_or(false) => Some(dir),
            _ => None,
        };
        Self { dir, fingerprint: hasher.finish() }
    }

    /// Loads the component with this digest from the cache, or else compiles `bytes` and stores it.
    pub(crate) fn compile(
        &self,
        engine: &Engine,
        digest: &str,
        bytes: &[u8],
    ) -> wasmtime::Result<Component> {
        let Some(dir) = &self.dir else { return Component::from_binary(engine, bytes) };
        let path = dir.join(format!("{digest}-{:016x}", self.fingerprint));
        if let Some(component) = read_component(engine, &path) {
            return Ok(component);
        }
        let component = Component::from_binary(engine, bytes)?;
        let code = component.serialize()?;
        if let Err(error) = write_and_prune(&path, MAX_FILES, &[&Sha256::digest(&code), &code]) {
            tracing::warn!("cannot keep compiled code in {}: {error}", dir.display());
        }
        Ok(component)
    }
}

/// Creates a directory if it is missing. Returns whether this account owns the directory and is
/// the only account that can write to it.
fn create_private_dir(dir: &Path) -> io::Result<bool> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let metadata = fs::metadata(dir)?;
    Ok(metadata.uid() == nix::unistd::geteuid().as_raw() && metadata.mode() & 0o022 == 0)
}

#[allow(unsafe_code, reason = "loading compiled code cannot be checked by the runtime")]
fn read_component(engine: &Engine, path: &Path) -> Option<Component> {
    let file = fs::read(path).ok()?;
    let (checksum, code) = file.split_at_checked(Sha256::output_size())?;
    if Sha256::digest(code)[..] != *checksum {
        return None;
    }
    // SAFETY: the directory is private and the checksum is right, so `code` is exactly what
    // `Cache::compile` stored from this host's own compiler.
    unsafe { Component::deserialize(engine, code) }.ok()
}

/// Writes `parts` atomically to a file that only this account can read. The oldest files in the
/// same directory are removed first, so that the directory ends up with at most `max_files`.
pub(crate) fn write_and_prune(path: &Path, max_files: usize, parts: &[&[u8]]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    let mut newest_first: Vec<_> = fs::read_dir(dir)?.flatten().collect();
    newest_first.sort_by_cached_key(|file| Reverse(file.metadata().ok().map(|meta| meta.mtime())));
    for old_file in newest_first.iter().skip(max_files - 1) {
        fs::remove_file(old_file.path())?;
    }
    let mut file = AtomicWriteFile::options().mode(0o600).preserve_mode(false).open(path)?;
    for part in parts {
        file.write_all(part)?;
    }
    file.commit()
}

#[test]
fn code_is_read_back_only_if_it_is_whole() {
    let dir = tempfile::tempdir().unwrap();
    let engine = Engine::default();
    let cache = Cache::new(Some(dir.path().join("cache")), &engine);
    let module = crate::built_in("fair-tree").unwrap();
    cache.compile(&engine, "key", module).unwrap();
    assert!(cache.compile(&engine, "key", b"not compiled again").is_ok());

    let path = fs::read_dir(dir.path().join("cache")).unwrap().next().unwrap().unwrap().path();
    let mut file = fs::read(&path).unwrap();
    let middle = file.len() / 2;
    file[middle] ^= 1;
    fs::write(&path, file).unwrap();
    assert!(cache.compile(&engine, "key", b"compiled again").is_err());
    assert!(cache.compile(&engine, "key", module).is_ok());
}
