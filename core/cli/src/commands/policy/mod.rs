//! This module implements `capstan policy`, which writes, builds and checks a policy without a
//! cluster.

mod check;
pub(super) mod module;
mod replay;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use capstan_cli_kit::output;
use capstan_model::PolicyKind;
use capstan_policy_build::{Language, scaffold, scaffold_example};
use clap::Subcommand;

/// Write, build and vet a policy
#[derive(Subcommand)]
pub(crate) enum Policy {
    /// Make a project that has a small policy and its unit test
    New {
        /// The language to write it in
        #[arg(long, ignore_case = true, required_unless_present = "example")]
        lang: Option<Language>,
        /// priority, fairshare, preemption or host-order
        #[arg(long, default_value = "priority")]
        kind: PolicyKind,
        /// Start from an example instead: tapeout, spare-nearly-done or keep-off-gpus
        #[arg(long, value_name = "NAME", conflicts_with_all = ["lang", "kind"])]
        example: Option<String>,
        /// Where to make the project
        dir: PathBuf,
    },
    /// Build a project into a component, with the tools on PATH. RUSTC chooses Rust's compiler
    Build {
        /// The project
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Where to write it [default: DIR/policy.wasm]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    Check(check::Check),
    Replay(replay::Replay),
}

/// Writes a component. A cluster may read the file at any moment, so a regular file is replaced
/// atomically.
fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return fs::write(path, bytes);
    }
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    capstan_api::file::replace(path, bytes, None)
}

impl Policy {
    pub(crate) fn run(self) -> Result<u8> {
        match self {
            Self::New { lang, kind, example, dir } => {
                let lang = match lang {
                    Some(lang) => {
                        scaffold(&dir, lang, &kind.key().replace('_', "-")).map(|()| lang)?
                    }
                    None => scaffold_example(&dir, &example.unwrap_or_default())?,
                };
                let dir = shlex::try_quote(&dir.to_string_lossy()).map(String::from)?;
                output::print_lines([
                    format!("The policy is in {dir}/{}. Next:", lang.source()),
                    format!("  (cd {dir} && {})", lang.test_command()),
                    format!("  capstan policy build {dir} -o policy.wasm"),
                    "  capstan policy check policy.wasm".into(),
                ])
            }
            Self::Build { dir, output } => {
                let component = capstan_policy_build::build(&dir)?;
                let path = output.unwrap_or(dir.join("policy.wasm"));
                replace(&path, &component)
                    .with_context(|| format!("cannot write {}", path.display()))?;
                let size = component.len().div_ceil(1024);
                let digest = capstan_sandbox::digest(&component);
                output::print_line(format!(
                    "Wrote {} ({size} KB, digest {digest:.12})",
                    path.display()
                ))
            }
            Self::Check(command) => return command.run(),
            Self::Replay(command) => return command.run(),
        }
        .map(|()| 0)
    }
}
