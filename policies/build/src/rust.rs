//! Builds Rust with cargo.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const TARGET: &str = "wasm32-unknown-unknown";
const INSTALL: &str =
    "`curl https://sh.rustup.rs -sSf | sh -s -- -t wasm32-unknown-unknown` installs Rust";

fn ensure_target() -> Result<()> {
    let rustc = env::var_os("RUSTC").filter(|rustc| !rustc.is_empty()).unwrap_or("rustc".into());
    let output =
        Command::new(&rustc).args(["--print", "target-libdir", "--target", TARGET]).output();
    let output = output.with_context(|| format!("cannot run {}; {INSTALL}", rustc.display()))?;
    let is_there = Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir();
    ensure!(
        is_there,
        "{} has no WebAssembly target; `rustup target add {TARGET}` installs it",
        rustc.display()
    );
    Ok(())
}

/// Compiles the library in `dir` with a Cargo profile, and wraps it as a component.
pub(crate) fn build(dir: &Path, profile: &str) -> Result<Vec<u8>> {
    ensure_target()?;
    let output = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["rustc", "--lib", "--crate-type=cdylib", "--target", TARGET, "--profile", profile])
        .args(["--message-format=json-render-diagnostics", "--manifest-path"])
        .arg(dir.join("Cargo.toml"))
        .env("CARGO_ENCODED_RUSTFLAGS", path_remapping())
        .stderr(Stdio::inherit())
        .output()
        .context(format!("cannot run cargo; {INSTALL}"))?;
    ensure!(output.status.success(), "cargo could not build {}", dir.display());
    let module = last_module(&output.stdout).context("cargo built no .wasm file")?;
    let module = fs::read(&module).with_context(|| format!("cannot read {}", module.display()))?;
    wit_component::ComponentEncoder::default().module(&module)?.validate(true).encode()
}

/// Keeps the builder's directories out of the panic messages in a component.
fn path_remapping() -> String {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let registries = home.and_then(|home| fs::read_dir(home.join("registry/src")).ok());
    let remap = |dir: fs::DirEntry| format!("--remap-path-prefix={}=crates", dir.path().display());
    registries.into_iter().flatten().flatten().map(remap).collect::<Vec<_>>().join("\x1f")
}

fn last_module(cargo_messages: &[u8]) -> Option<PathBuf> {
    let messages = serde_json::Deserializer::from_slice(cargo_messages).into_iter::<Value>();
    let files = messages.flatten().filter_map(|message| message["filenames"].as_array().cloned());
    let paths = files.flatten().filter_map(|file| file.as_str().map(PathBuf::from));
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "wasm")).last()
}
