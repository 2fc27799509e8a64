//! Builds Python, JavaScript and C with the tools on PATH.

use std::{
    fs, io,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_component::{ComponentEncoder, StringEncoding};

use crate::project::{WIT, write};

const OUTPUT: &str = ".capstan/built.wasm";
/// Each kind's class in Python and JavaScript, its macro in C, and its world.
const KINDS: [(&str, &str, &str); 4] = [
    ("Priority", "CAPSTAN_PRIORITY", "priority-policy"),
    ("FairShare", "CAPSTAN_FAIR_SHARE", "fair-share-policy"),
    ("Preemption", "CAPSTAN_PREEMPTION", "preemption-policy"),
    ("HostOrder", "CAPSTAN_HOST_ORDER", "host-order-policy"),
];

/// A program, the ways in which it may be called, and the command that installs it.
struct Tool {
    name: &'static str,
    calls: &'static [&'static [&'static str]],
    install: &'static str,
}

const COMPONENTIZE_PY: Tool = Tool {
    name: "componentize-py",
    calls: &[&["componentize-py"]],
    install: "pip install componentize-py==0.25.1",
};
const JCO: Tool = Tool {
    name: "jco",
    calls: &[&["jco"]],
    install: "npm install -g @bytecodealliance/jco@1.42.0",
};
const ZIG: Tool = Tool {
    name: "zig",
    calls: &[&["zig"], &["python-zig"], &["python3", "-m", "ziglang"]],
    install: "pip install ziglang==0.17.1",
};

impl Tool {
    /// Runs it in `dir`, and gives what it wrote to [`OUTPUT`].
    fn run(&self, dir: &Path, arguments: &str, files: &[String]) -> Result<Vec<u8>> {
        let command = |call: &[&str]| {
            let mut command = Command::new(call[0]);
            // A Rust backtrace of the tool's own would bury the author's error.
            command
                .args(&call[1..])
                .current_dir(dir)
                .env("RUST_BACKTRACE", "0")
                .stdin(Stdio::null());
            command
        };
        let is_there = |call: &&&[&str]| match call.len() {
            1 => std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
                .any(|path| path.join(call[0]).is_file()),
            _ => command(call).arg("version").output().is_ok_and(|output| output.status.success()),
        };
        let Some(call) = self.calls.iter().find(is_there) else {
            bail!("{} is not on PATH; `{}` installs it", self.name, self.install);
        };
        _ = fs::remove_file(dir.join(OUTPUT));
        let status = command(call)
            .args(arguments.split_whitespace())
            .args(files)
            .args(["-o", OUTPUT])
            .stdout(io::stderr())
            .status();
        let status = status.with_context(|| format!("cannot run {}", self.name))?;
        ensure!(status.success(), "{} could not build {}", self.name, dir.display());
        fs::read(dir.join(OUTPUT)).with_context(|| format!("{} wrote no module", self.name))
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

/// Writes a world, `module`, that exports the kinds which `parents` names.
fn write_world(dir: &Path, parents: &[&str], how: &str) -> Result<()> {
    let kinds =
        KINDS.iter().filter(|(class, name, _)| parents.contains(class) || parents.contains(name));
    let includes: String = kinds.map(|(.., world)| format!("    include {world};\n")).collect();
    ensure!(!includes.is_empty(), "{} has no policy: {how}", dir.display());
    write(
        &dir.join(WIT).join("module.wit"),
        &format!("package capstan:policy@1.0.0;\n\nworld module {{\n{includes}}}\n"),
    )
}

fn source(dir: &Path, name: &str) -> Result<String> {
    let bytes = fs::read(dir.join(name))
        .with_context(|| format!("cannot read {}", dir.join(name).display()))?;
    Ok(format!("\n{}", String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}')))
}

/// The words of what follows each `start` in a source, up to `end`.
fn declared<'a>(source: &'a str, start: &'a str, end: char) -> Vec<&'a str> {
    source
        .split(start)
        .skip(1)
        .flat_map(|rest| words(rest.split(end).next().unwrap_or_default()))
        .collect()
}

pub(crate) fn python(dir: &Path) -> Result<Vec<u8>> {
    let source = source(dir, "policy.py")?;
    let bases =
        source.split("\nclass ").skip(1).filter_map(|rest| rest.split(':').next()?.split_once('('));
    let parents: Vec<_> = bases.flat_map(|(_, bases)| words(bases)).collect();
    write_world(
        dir,
        &parents,
        "policy.py needs a class derived from Priority, FairShare, Preemption or HostOrder",
    )?;
    COMPONENTIZE_PY.run(
        dir,
        &format!("-q -d {WIT} -w module componentize -p . capstan_policy.component"),
        &[],
    )
}

pub(crate) fn js(dir: &Path) -> Result<Vec<u8>> {
    let source = source(dir, "policy.js")?;
    let code: Vec<_> =
        source.lines().filter(|line| !line.trim_start().starts_with(['/', '*'])).collect();
    write_world(
        dir,
        &declared(&code.join(" "), " extends ", '{'),
        "policy.js needs to export a class that extends Priority, FairShare, Preemption or HostOrder",
    )?;
    let entry = ".capstan/policies/sdk/js/component.js";
    JCO.run(dir, &format!("componentize {entry} --cwd . --wit {WIT} -n module --backend qjs --backend-qjs-disable-async"), &[])
}

fn c_files(dir: &Path, folder: &str) -> Result<Vec<String>> {
    let names = crate::dist::sorted_entries(&dir.join(folder))?.into_iter();
    Ok(names
        .filter(|name| name.ends_with(".c") && !name.starts_with("test_"))
        .map(|name| format!("{folder}{name}"))
        .collect())
}

pub(crate) fn c(dir: &Path) -> Result<Vec<u8>> {
    let (own, sdk) = (c_files(dir, "")?, ".capstan/policies/sdk/c/");
    let sources = own.iter().map(|name| source(dir, name)).collect::<Result<String>>()?;
    write_world(
        dir,
        &declared(&sources, "\n", '('),
        "policy.c needs a line that starts with CAPSTAN_PRIORITY( or its like",
    )?;
    let flags = format!(
        "cc -target wasm32-wasi -mexec-model=reactor -O2 -s -Wall -Wextra -Wl,-z,stack-size=1048576 -I{sdk}"
    );
    let mut module = ZIG.run(dir, &flags, &[own, c_files(dir, sdk)?].concat())?;
    let mut contract = wit_parser::Resolve::default();
    let (package, _) = contract.push_dir(dir.join(WIT))?;
    let world = contract.select_world(&[package], Some("module"))?;
    wit_component::embed_component_metadata(
        &mut module,
        &contract,
        world,
        StringEncoding::UTF8,
        false,
    )?;
    // The adapter stays out unless the module needs it, as one that calls printf does.
    ComponentEncoder::default()
        .module(&module)?
        .adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?
        .validate(true)
        .encode()
}
