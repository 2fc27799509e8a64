//! A policy's project: its author's files, and `.capstan/`, which has the contract and the SDK.

use std::{collections::BTreeMap, fs, os::unix::fs::symlink, path::Path};

use anyhow::{Context, Result, bail, ensure};

use crate::{rust, tools};

/// Each file's path in the repository, and its text.
const EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));
pub(crate) const OWN: &str = ".capstan";
pub(crate) const WIT: &str = ".capstan/wit/1.0.0";

/// In the repository the SDK takes these from its workspace.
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
        ["rust", "python", "js", "c"][self as usize]
    }

    /// The file by which its projects are known.
    fn marker(self) -> &'static str {
        ["Cargo.toml", "policy.py", "policy.js", "policy.c"][self as usize]
    }

    /// The file that has the policy.
    pub fn source(self) -> &'static str {
        if self == Self::Rust { "src/lib.rs" } else { self.marker() }
    }

    /// The command that runs a project's unit test.
    pub fn test_command(self) -> &'static str {
        ["cargo test", "python3 -m unittest", "node --test", "make test"][self as usize]
    }

    /// Where its imports look for the SDK, and the way from there to it.
    fn link(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Python => Some(("capstan_policy", ".capstan/policies/sdk/python/capstan_policy")),
            Self::Js => Some(("node_modules/capstan-policy", "../.capstan/policies/sdk/js")),
            Self::Rust | Self::C => None,
        }
    }
}

/// A file that has the right text already keeps its time, so that nothing is compiled again.
pub(crate) fn write(path: &Path, text: &str) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == text.as_bytes()) {
        return Ok(());
    }
    let written =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text));
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn beneath(folder: String) -> impl Iterator<Item = (&'static str, &'static str)> {
    EMBEDDED.iter().filter_map(move |(path, text)| {
        Some((path.strip_prefix(&folder)?.strip_prefix('/')?, *text))
    })
}

fn write_sdk(dir: &Path, language: Language) -> Result<()> {
    for folder in ["wit".into(), format!("policies/sdk/{}", language.folder())] {
        let own = dir.join(OWN).join(&folder);
        beneath(folder).try_for_each(|(path, text)| write(&own.join(path), text))?;
    }
    if language == Language::Rust {
        write(&dir.join(OWN).join("policies/sdk/rust/Cargo.toml"), RUST_SDK_MANIFEST)?;
    }
    let link = language.link().map(|(link, target)| (dir.join(link), target));
    link.filter(|(link, _)| fs::symlink_metadata(link).is_err()).map_or(Ok(()), |(link, target)| {
        let linked =
            link.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| symlink(target, &link));
        linked.with_context(|| format!("cannot make the link {}", link.display()))
    })
}

/// Makes a project in `dir`. `kind` is a folder of the templates.
pub fn scaffold(dir: &Path, language: Language, kind: &str) -> Result<()> {
    copy(dir, language, format!("policies/templates/{}/{kind}", language.folder()))
}

/// Makes one of an example, and gives its language.
pub fn scaffold_example(dir: &Path, name: &str) -> Result<Language> {
    let language = |(path, _): (&'static str, _)| {
        let (example, file) = path.split_once('/')?;
        Some((example, Language::ALL.into_iter().find(|language| language.source() == file)?))
    };
    let examples: BTreeMap<_, _> =
        beneath("policies/examples".into()).filter_map(language).collect();
    let unknown = || {
        format!(
            "there is no example `{name}`, only these: {}",
            examples.keys().copied().collect::<Vec<_>>().join(", ")
        )
    };
    let language = *examples.get(name).with_context(unknown)?;
    copy(dir, language, format!("policies/examples/{name}")).map(|()| language)
}

/// Copies what a language's projects have in common, and then a folder. It overwrites nothing of an author's.
fn copy(dir: &Path, language: Language, folder: String) -> Result<()> {
    let templates =
        [format!("policies/templates/{}/common", language.folder()), folder].map(beneath);
    // Under their own names, git and cargo would take these for the repository's.
    let named =
        |path: &str| dir.join(path.replace("gitignore", ".gitignore").trim_end_matches(".in"));
    let files: Vec<_> =
        templates.into_iter().flatten().map(|(path, text)| (named(path), text)).collect();
    let markers = Language::ALL.map(|language| dir.join(language.marker()));
    if let Some(taken) = markers
        .iter()
        .chain(files.iter().map(|(path, _)| path))
        .find(|path| fs::symlink_metadata(path).is_ok())
    {
        bail!("{} exists already; choose another directory", taken.display());
    }
    files.iter().try_for_each(|(path, text)| write(path, text))?;
    write_sdk(dir, language)
}

/// Renews a project's SDK, and gives its component. The tools' own messages go to standard error.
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
