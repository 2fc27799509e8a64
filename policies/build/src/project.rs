//! Creates and builds policy projects.
//!
//! A project has its author's files, and a `.capstan/` folder with the contract and the SDK.

use std::{collections::BTreeMap, fs, io, os::unix::fs::symlink, path::Path};

use anyhow::{Context, Result, bail, ensure};

use crate::{rust, tools};

/// The files that `build.rs` lists: each file's path in the repository, and its text.
const EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));
/// The folder of a project that Capstan writes, and renews at each build.
const CAPSTAN_DIR: &str = ".capstan";
pub(crate) const WIT: &str = ".capstan/wit/1.0.0";

/// The manifest of a project's copy of the Rust SDK. The SDK's own manifest cannot be used, because
/// it takes these values from the repository's workspace.
const RUST_SDK_MANIFEST: &str = r#"[package]
name = "capstan-policy"
version = "1.0.0"
edition = "2024"

[lib]
test = false
doctest = false

[dependencies]
wit-bindgen = { version = "0.61", default-features = false, features = ["macros", "realloc"] }
"#;

/// A language that has an SDK.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Language {
    /// Built by cargo
    Rust,
    /// Built by componentize-py
    #[value(alias = "py")]
    Python,
    /// JavaScript, built by jco
    #[value(alias = "javascript")]
    Js,
    /// Built by zig
    C,
}

impl Language {
    const ALL: [Self; 4] = [Self::Rust, Self::Python, Self::Js, Self::C];

    fn folder(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
            Self::Js => "js",
            Self::C => "c",
        }
    }

    /// Returns the file that marks a project as being in this language.
    fn marker(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "policy.py",
            Self::Js => "policy.js",
            Self::C => "policy.c",
        }
    }

    /// Returns the file that holds the policy's source.
    pub fn source(self) -> &'static str {
        if self == Self::Rust { "src/lib.rs" } else { self.marker() }
    }

    /// Returns the command that runs a project's unit test.
    pub fn test_command(self) -> &'static str {
        match self {
            Self::Rust => "cargo test",
            Self::Python => "python3 -m unittest",
            Self::Js => "node --test",
            Self::C => "make test",
        }
    }

    /// Returns the symbolic link through which the language's imports find the SDK, and its target.
    fn link(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Python => Some(("capstan_policy", ".capstan/policies/sdk/python/capstan_policy")),
            Self::Js => Some(("node_modules/capstan-policy", "../.capstan/policies/sdk/js")),
            Self::Rust | Self::C => None,
        }
    }
}

/// Writes a file, and makes its directory. A file that has the right text already is left alone, so
/// that nothing is compiled again.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let written = make_parent(path).and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Whether anything is at `path`, even a broken link.
fn is_taken(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

/// Lists the embedded files beneath a folder: each file's path from that folder, and its text.
fn embedded_in(folder: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    EMBEDDED.iter().filter_map(move |(path, text)| {
        Some((path.strip_prefix(folder)?.strip_prefix('/')?, *text))
    })
}

/// Writes the contract and a language's SDK into a project.
fn write_sdk(dir: &Path, language: Language) -> Result<()> {
    let capstan_dir = dir.join(CAPSTAN_DIR);
    for folder in ["wit", &format!("policies/sdk/{}", language.folder())] {
        for (path, text) in embedded_in(folder) {
            write(&capstan_dir.join(folder).join(path), text)?;
        }
    }
    if language == Language::Rust {
        write(&capstan_dir.join("policies/sdk/rust/Cargo.toml"), RUST_SDK_MANIFEST)?;
    }
    if let Some((link, target)) = language.link() {
        let link = dir.join(link);
        if !is_taken(&link) {
            let linked = make_parent(&link).and_then(|()| symlink(target, &link));
            linked.with_context(|| format!("cannot make the link {}", link.display()))?;
        }
    }
    Ok(())
}

/// Makes a project in `dir` from a template. `kind` is the name of the template's folder.
pub fn scaffold(dir: &Path, language: Language, kind: &str) -> Result<()> {
    copy(dir, language, &format!("policies/templates/{}/{kind}", language.folder()))
}

/// Makes a project in `dir` from an example, and returns the example's language.
pub fn scaffold_example(dir: &Path, name: &str) -> Result<Language> {
    let examples = examples();
    let Some(&language) = examples.get(name) else {
        let names: Vec<_> = examples.into_keys().collect();
        bail!("there is no example `{name}`, only these: {}", names.join(", "));
    };
    copy(dir, language, &format!("policies/examples/{name}"))?;
    Ok(language)
}

/// Returns the language of each example that uses an SDK, by the example's name.
fn examples() -> BTreeMap<&'static str, Language> {
    let mut examples = BTreeMap::new();
    for (path, _) in embedded_in("policies/examples") {
        if let Some((name, file)) = path.split_once('/')
            && let Some(language) = Language::ALL.into_iter().find(|each| each.source() == file)
        {
            examples.insert(name, language);
        }
    }
    examples
}

/// Copies the files that a language's projects have in common, then `folder`, and then the SDK. The
/// copy is refused if it would overwrite any of an author's files.
fn copy(dir: &Path, language: Language, folder: &str) -> Result<()> {
    let common = format!("policies/templates/{}/common", language.folder());
    let mut files = Vec::new();
    for (path, text) in embedded_in(&common).chain(embedded_in(folder)) {
        // `.gitignore` and `Cargo.toml` are stored under other names, or git and cargo would take
        // them for the repository's own.
        let path = path.replace("gitignore", ".gitignore");
        files.push((dir.join(path.trim_end_matches(".in")), text));
    }
    let markers = Language::ALL.map(|language| dir.join(language.marker()));
    for path in markers.iter().chain(files.iter().map(|(path, _)| path)) {
        ensure!(!is_taken(path), "{} exists already; choose another directory", path.display());
    }
    for (path, text) in &files {
        write(path, text)?;
    }
    write_sdk(dir, language)
}

/// Renews a project's SDK, builds the project, and returns its component. The tools' own messages
/// go to standard error.
pub fn build(dir: &Path) -> Result<Vec<u8>> {
    ensure!(dir.is_dir(), "{} is not a directory", dir.display());
    let Some(language) =
        Language::ALL.into_iter().find(|language| dir.join(language.marker()).is_file())
    else {
        let markers = Language::ALL.map(Language::marker).join(", ");
        bail!("{} has none of {markers}; `capstan policy new` makes a project", dir.display());
    };
    write_sdk(dir, language)?;
    match language {
        Language::Rust => rust::build(dir, "release"),
        Language::Python => tools::python(dir),
        Language::Js => tools::js(dir),
        Language::C => tools::c(dir),
    }
}

#[test]
fn a_projects_rust_sdk_has_the_dependency_that_the_workspace_tests() {
    let dependency = RUST_SDK_MANIFEST.lines().last().unwrap();
    assert!(include_str!("../../../Cargo.toml").lines().any(|line| line == dependency));
}
