//! Lists the files of the contract, the SDKs, the templates and the examples, for `project.rs` to
//! embed.

use std::{env, fs, io, path::Path};

const FOLDERS: [&str; 4] = ["wit", "policies/examples", "policies/sdk", "policies/templates"];
/// The names of files that an SDK's user does not need, and of folders that tools leave behind.
const LEFT_OUT: [&str; 7] =
    ["tests", "Cargo.toml", "Cargo.lock", "ruff.toml", "target", "node_modules", "__pycache__"];

/// Adds a line of Rust to `lines` for each file at or beneath `path`.
fn list(root: &Path, path: &str, lines: &mut Vec<String>) -> io::Result<()> {
    if root.join(path).is_symlink() || path.ends_with(".wasm") {
        return Ok(());
    } else if root.join(path).is_file() {
        lines.push(format!("({path:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/../../\", {path:?}))),"));
        return Ok(());
    }
    for entry in fs::read_dir(root.join(path))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if !name.starts_with('.') && !LEFT_OUT.contains(&&*name) {
            list(root, &format!("{path}/{name}"), lines)?;
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut lines = Vec::new();
    for folder in FOLDERS {
        println!("cargo::rerun-if-changed=../../{folder}");
        list(Path::new("../.."), folder, &mut lines)?;
    }
    lines.sort();
    let output = Path::new(&env::var("OUT_DIR")?).join("embedded.rs");
    fs::write(output, format!("&[{}]", lines.join("\n")))?;
    Ok(())
}
