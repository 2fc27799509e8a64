//! `cargo policies`.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use capstan_policy_build::{build_component, rebuild_dist};
use clap::Parser;

/// Builds Rust policies into WebAssembly components. RUSTC chooses the compiler.
#[derive(Parser)]
#[command(bin_name = "cargo policies")]
struct Args {
    /// A policy's crate. Without one, every component that this repository commits is rebuilt
    #[arg(requires = "output")]
    dir: Option<PathBuf>,
    /// Where to write that crate's component
    #[arg(short, long, requires = "dir", value_name = "FILE")]
    output: Option<PathBuf>,
}

fn main() -> Result<()> {
    match Args::parse() {
        Args { dir: Some(dir), output: Some(output) } => {
            let component = build_component(&dir, "release")?;
            fs::write(&output, component)
                .with_context(|| format!("cannot write {}", output.display()))
        }
        _ => rebuild_dist(),
    }
}
