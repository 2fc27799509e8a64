//! Reads a cb.yaml and its policy modules from disk, and writes them back.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs,
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Component, Path},
};

use capstan_api::{ClusterDir, file};
use capstan_config::Module;
use capstan_store::StoredConfig;

use crate::error::{Error, Findings};

const MAX_MODULE_BYTES: usize = 256 << 20;

/// The URL of a cb.yaml's database, if there is a password in it.
fn url_with_password(yaml: &[u8]) -> Option<String> {
    capstan_config::store_url(yaml).filter(|url| capstan_config::without_password(url) != *url)
}

/// Whether a cb.yaml has the password of its database in it.
pub fn has_password(yaml: &[u8]) -> bool {
    url_with_password(yaml).is_some()
}

/// A cb.yaml with the password of its database hidden. If the URL is written with escapes, the password
/// cannot be found in the text, so a notice takes the place of the whole file.
pub(crate) fn without_password(yaml: Vec<u8>) -> Vec<u8> {
    let Some(url) = url_with_password(&yaml) else {
        return yaml;
    };
    let text = String::from_utf8_lossy(&yaml);
    if text.contains(&url) {
        text.replace(&url, &capstan_config::without_password(&url)).into_bytes()
    } else {
        b"# It has a password, so only root can export it, on the controller.\n".into()
    }
}

/// Reads a file, which must be a regular file, because a pipe or a device might never end.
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

/// Reads a policy module, or a fault file, which contains a module.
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
        Module::File(name) => {
            let bytes = read_module(&path.with_file_name(name))
                .map_err(|error| format!("cannot read the policy module `{name}`: {error}"))?;
            modules.borrow_mut().insert(name.clone(), bytes);
            Ok(())
        }
    };
    let (config, _) = capstan_config::parse_checking_modules(&text, &find)
        .map_err(|diagnostics| Findings::of(&origin, diagnostics))?;
    let mut modules = modules.into_inner();
    let used = config.module_files();
    modules.retain(|name, _| used.contains(&&**name));
    Ok(StoredConfig { text, modules })
}

/// Puts a configuration and its modules into a directory. A file that is replaced is kept with the
/// extension `.previous`, and a module whose path leads out of the directory is left alone.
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

    // Everything is on disk before anything is replaced, so that a full disk changes nothing.
    let mut staged = Vec::new();
    for (path, bytes) in all {
        let unwritable = |error| Error::File(path.clone(), error);
        let mut mode = None;
        match fs::read(&path) {
            Ok(old) if old == *bytes => continue,
            Ok(old) => {
                mode = Some(fs::metadata(&path).map_err(unwritable)?.mode() & 0o777);
                let previous = path.with_added_extension("previous");
                staged.push((file::stage(&previous, &old, mode).map_err(unwritable)?, previous));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                fs::create_dir_all(path.parent().unwrap_or(dir.path())).map_err(unwritable)?;
            }
            Err(error) => return Err(unwritable(error)),
        }
        if path == dir.config() && has_password(bytes) {
            mode = Some(file::PRIVATE);
        }
        staged.push((file::stage(&path, bytes, mode).map_err(unwritable)?, path));
    }
    for (file, path) in staged {
        file.commit().map_err(|error| Error::File(path, error))?;
    }
    Ok(())
}

#[test]
fn a_password_is_left_out_however_it_was_written() {
    for url in ["postgres://a:hush@h/d", "\"postgres://a:hus\\x68@h/d\""] {
        let yaml = format!("cluster:\n  store: {url}\n").into_bytes();
        assert!(
            has_password(&yaml)
                && !String::from_utf8(without_password(yaml)).unwrap().contains("hus")
        );
    }
}
