//! Builds a Rust policy with cargo.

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

/// Fails, with the remedy, unless the compiler has the WebAssembly target.
fn ensure_target() -> Result<()> {
    let rustc = env::var_os("RUSTC").filter(|rustc| !rustc.is_empty()).unwrap_or("rustc".into());
    let output =
        Command::new(&rustc).args(["--print", "target-libdir", "--target", TARGET]).output();
    let output = output.with_context(|| format!("cannot run {}; {INSTALL}", rustc.display()))?;
    let is_installed = Path::new(String::from_utf8_lossy(&output.stdout).trim()).is_dir();
    ensure!(
        is_installed,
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

/// Returns the compiler flags that keep the builder's directories out of a component's panic
/// messages.
fn path_remapping() -> String {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let mut flags = Vec::new();
    if let Some(cargo_home) = cargo_home
        && let Ok(registries) = fs::read_dir(cargo_home.join("registry/src"))
    {
        for registry in registries.flatten() {
            flags.push(format!("--remap-path-prefix={}=crates", registry.path().display()));
        }
    }
    // This is the separator of CARGO_ENCODED_RUSTFLAGS.
    flags.join("\x1f")
}

/// Finds the last `.wasm` file that cargo's JSON messages name.
fn last_module(cargo_messages: &[u8]) -> Option<PathBuf> {
    let mut last = None;
    let messages = serde_json::Deserializer::from_slice(cargo_messages).into_iter::<Value>();
    for message in messages.flatten() {
        let Some(files) = message["filenames"].as_array() else { continue };
        for path in files.iter().filter_map(Value::as_str).map(Path::new) {
            if path.extension().is_some_and(|extension| extension == "wasm") {
                last = Some(path.to_path_buf());
            }
        }
    }
    last
}
