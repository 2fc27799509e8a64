//! Keeps compiled components on disk, so that a restart does not compile them again.
//!
//! Loading compiled code is as good as running it. A file is therefore loaded only from the
//! controller's private directory, under a name that binds it to this host and this compiler, and
//! only if it is whole. Anything else is a miss, and a cache that cannot be written is no error.

use std::{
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

pub(crate) struct Cache {
    dir: Option<PathBuf>,
    compiler: u64,
}

fn make_private(dir: &Path) -> io::Result<bool> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let found = fs::metadata(dir)?;
    Ok(found.uid() == nix::unistd::geteuid().as_raw() && found.mode() & 0o022 == 0)
}

impl Cache {
    pub(crate) fn new(dir: Option<PathBuf>, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        (nix::unistd::gethostname().ok(), fs::read("/etc/machine-id").ok()).hash(&mut hasher);
        Self {
            dir: dir.filter(|dir| make_private(dir).unwrap_or(false)),
            compiler: hasher.finish(),
        }
    }

    pub(crate) fn compile(
        &self,
        engine: &Engine,
        digest: &str,
        bytes: &[u8],
    ) -> wasmtime::Result<Component> {
        let Some(dir) = &self.dir else { return Component::from_binary(engine, bytes) };
        let path = dir.join(format!("{digest}-{:016x}", self.compiler));
        if let Some(component) = read(engine, &path) {
            return Ok(component);
        }
        let component = Component::from_binary(engine, bytes)?;
        let code = component.serialize()?;
        if let Err(error) = add_file(&path, MAX_FILES, &[&Sha256::digest(&code), &code]) {
            tracing::warn!("cannot keep compiled code in {}: {error}", dir.display());
        }
        Ok(component)
    }
}

#[allow(unsafe_code, reason = "loading compiled code cannot be checked by the runtime")]
fn read(engine: &Engine, path: &Path) -> Option<Component> {
    let file = fs::read(path).ok()?;
    let (checksum, code) = file.split_at_checked(Sha256::output_size())?;
    if Sha256::digest(code)[..] != *checksum {
        return None;
    }
    // SAFETY: these are, to the byte, what `compile` stored from this host's own compiler.
    unsafe { Component::deserialize(engine, code) }.ok()
}

/// Writes a private file, whole or not at all, and removes the oldest beside it until there are at most so many.
pub(crate) fn add_file(path: &Path, most: usize, parts: &[&[u8]]) -> io::Result<()> {
    let dir = path.parent().unwrap_or(path);
    let mut files: Vec<_> = fs::read_dir(dir)?.flatten().collect();
    files.sort_by_cached_key(|file| {
        std::cmp::Reverse(file.metadata().map(|found| found.mtime()).ok())
    });
    files.iter().skip(most - 1).try_for_each(|oldest| fs::remove_file(oldest.path()))?;
    let mut file = AtomicWriteFile::options().mode(0o600).preserve_mode(false).open(path)?;
    parts.iter().try_for_each(|part| file.write_all(part))?;
    file.commit()
}

#[test]
fn code_is_read_back_only_if_it_is_whole() {
    let (dir, engine) = (tempfile::tempdir().unwrap(), Engine::default());
    let (cache, module) =
        (Cache::new(Some(dir.path().join("cache")), &engine), crate::BUILT_IN[1].1);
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
