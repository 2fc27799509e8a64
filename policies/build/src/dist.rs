//! The committed components. Each `dist/` folder has one for every policy crate beside it, and a
//! `DIGESTS` file with a line for each: its name, its sources' digest and its own.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::rust;

/// The built-ins, and the components that the tests load as a site's own.
const FOLDERS: [&str; 2] = ["policies", "tests/policies"];
const SHARED_SOURCES: [&str; 2] = ["wit", "policies/sdk/rust"];

fn repository() -> PathBuf {
    // Cargo sets this at run time too, which stays right when a target directory is shared.
    let this_crate = std::env::var_os("CARGO_MANIFEST_DIR");
    PathBuf::from(this_crate.unwrap_or(env!("CARGO_MANIFEST_DIR").into())).join("../..")
}

/// Rebuilds every committed component from source.
pub fn rebuild_dist() -> Result<()> {
    for folder in FOLDERS.map(|folder| repository().join(folder)) {
        fs::create_dir_all(folder.join("dist"))?;
        for name in policy_crates(&folder)? {
            let component = rust::build(&folder.join(&name), "guest")?;
            fs::write(component_path(&folder, &name), component)?;
        }
        fs::write(folder.join("dist/DIGESTS"), digests(&folder)?)?;
    }
    Ok(())
}

fn component_path(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!("dist/{name}.wasm"))
}

pub(crate) fn sorted_entries(dir: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))?;
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<Result<Vec<_>>>()?;
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

fn policy_crates(folder: &Path) -> Result<Vec<String>> {
    let mut names = sorted_entries(folder)?;
    names.retain(|name| name != "build" && folder.join(name).join("Cargo.toml").is_file());
    Ok(names)
}

/// What `DIGESTS` says if the components were built from the sources as they are now.
fn digests(folder: &Path) -> Result<String> {
    let mut lines = String::new();
    for name in policy_crates(folder)? {
        let mut sources = Sha256::new();
        for dir in SHARED_SOURCES.map(|dir| repository().join(dir)) {
            digest_tree(&dir, &mut sources)?;
        }
        digest_tree(&folder.join(&name), &mut sources)?;
        let path = component_path(folder, &name);
        let component =
            fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let (sources, component) = (sources.finalize(), Sha256::digest(component));
        lines += &format!("{name} {} {}\n", hex::encode(sources), hex::encode(component));
    }
    Ok(lines)
}

fn digest_tree(dir: &Path, digest: &mut Sha256) -> Result<()> {
    for name in sorted_entries(dir)? {
        let path = dir.join(&name);
        if path.is_dir() {
            digest_tree(&path, digest)?;
        } else if [".rs", ".toml", ".wit"].iter().any(|ending| name.ends_with(ending)) {
            digest.update(name);
            digest.update(Sha256::digest(fs::read_to_string(path)?.replace("\r\n", "\n")));
        }
    }
    Ok(())
}

#[test]
fn committed_components_were_built_from_the_present_sources() {
    for folder in FOLDERS.map(|folder| repository().join(folder)) {
        let recorded = fs::read_to_string(folder.join("dist/DIGESTS")).unwrap();
        assert_eq!(recorded, digests(&folder).unwrap(), "run `cargo policies` to rebuild them");
    }
}
