//! Rebuilds the committed components, and checks that they match their sources.
//!
//! Each `dist/` folder has a component for every policy crate beside it. Its `DIGESTS` file has a
//! line for each component: the name, the digest of the sources, and the digest of the component.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::rust;

/// The folders of the built-in policies, and of the components that the tests load as a site's own.
const FOLDERS: [&str; 2] = ["policies", "tests/policies"];
/// The sources that go into every component, besides its own crate.
const SHARED_SOURCES: [&str; 2] = ["wit", "policies/sdk/rust"];

fn repository() -> PathBuf {
    // Cargo sets this variable at run time too, and that value stays right when several checkouts
    // share a target directory.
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

/// Lists the names in a directory in order, without hidden files.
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

/// Returns the text that `DIGESTS` has if the components were built from the present sources.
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
        let sources_digest = hex::encode(sources.finalize());
        let component_digest = hex::encode(Sha256::digest(component));
        lines += &format!("{name} {sources_digest} {component_digest}\n");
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
