//! Builds Python, JavaScript and C policies with the tools on PATH.
//!
//! A component must export only the kinds of policy that its author defines. Each builder therefore
//! scans the source for those kinds, and writes a WIT world that includes just them.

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

/// The file, in the project, to which a tool writes what it builds.
const OUTPUT: &str = ".capstan/built.wasm";
/// For each kind of policy: its class in Python and JavaScript, its macro in C, and its WIT world.
const KINDS: [(&str, &str, &str); 4] = [
    ("Priority", "CAPSTAN_PRIORITY", "priority-policy"),
    ("FairShare", "CAPSTAN_FAIR_SHARE", "fair-share-policy"),
    ("Preemption", "CAPSTAN_PREEMPTION", "preemption-policy"),
    ("HostOrder", "CAPSTAN_HOST_ORDER", "host-order-policy"),
];

/// An external program that builds policies.
struct Tool {
    name: &'static str,
    /// The command lines that may run the tool, in order of preference.
    calls: &'static [&'static [&'static str]],
    /// The command that installs the tool.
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
    /// Runs the tool in `dir`, and returns what it wrote to [`OUTPUT`].
    fn run(&self, dir: &Path, arguments: &str, files: &[String]) -> Result<Vec<u8>> {
        let Some(call) = self.calls.iter().find(|call| is_installed(call, dir)) else {
            bail!("{} is not on PATH; `{}` installs it", self.name, self.install);
        };
        _ = fs::remove_file(dir.join(OUTPUT));
        let status = command(call, dir)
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

fn command(call: &[&str], dir: &Path) -> Command {
    let mut command = Command::new(call[0]);
    // A Rust backtrace from the tool itself would bury the author's error.
    command.args(&call[1..]).current_dir(dir).env("RUST_BACKTRACE", "0").stdin(Stdio::null());
    command
}

/// Whether a command line works. A plain program is looked for on PATH, but a command line with
/// arguments, such as a Python module, has to be tried.
fn is_installed(call: &[&str], dir: &Path) -> bool {
    if let [program] = call {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        return std::env::split_paths(&search_path).any(|path| path.join(program).is_file());
    }
    command(call, dir).arg("version").output().is_ok_and(|output| output.status.success())
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

/// Writes the world `module`, which exports each kind whose class or macro is among `names`. If
/// there is no such kind, the error ends with `remedy`.
fn write_world(dir: &Path, names: &[&str], remedy: &str) -> Result<()> {
    let mut includes = String::new();
    for (class, c_macro, world) in KINDS {
        if names.contains(&class) || names.contains(&c_macro) {
            includes += &format!("    include {world};\n");
        }
    }
    ensure!(!includes.is_empty(), "{} has no policy: {remedy}", dir.display());
    write(
        &dir.join(WIT).join("module.wit"),
        &format!("package capstan:policy@1.0.0;\n\nworld module {{\n{includes}}}\n"),
    )
}

/// Reads a source file without its byte order mark. A newline is put in front, so that a search for
/// the start of a line finds the first line too.
fn read_source(dir: &Path, name: &str) -> Result<String> {
    let path = dir.join(name);
    let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(format!("\n{}", String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}')))
}

/// Returns the words between each `start` in a source and the next `end`.
fn words_between<'a>(source: &'a str, start: &str, end: char) -> Vec<&'a str> {
    let mut found = Vec::new();
    for rest in source.split(start).skip(1) {
        found.extend(words(rest.split(end).next().unwrap_or_default()));
    }
    found
}

pub(crate) fn python(dir: &Path) -> Result<Vec<u8>> {
    let source = read_source(dir, "policy.py")?;
    let mut parents = Vec::new();
    for class in source.split("\nclass ").skip(1) {
        let header = class.split(':').next().unwrap_or_default();
        if let Some((_, bases)) = header.split_once('(') {
            parents.extend(words(bases));
        }
    }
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
    let source = read_source(dir, "policy.js")?;
    // Comment lines are left out, since they may contain " extends " too.
    let code: Vec<_> =
        source.lines().filter(|line| !line.trim_start().starts_with(['/', '*'])).collect();
    write_world(
        dir,
        &words_between(&code.join(" "), " extends ", '{'),
        "policy.js needs to export a class that extends Priority, FairShare, Preemption or HostOrder",
    )?;
    let entry = ".capstan/policies/sdk/js/component.js";
    JCO.run(dir, &format!("componentize {entry} --cwd . --wit {WIT} -n module --backend qjs --backend-qjs-disable-async"), &[])
}

/// Lists the C files in a folder of the project, except for unit tests.
fn c_files(dir: &Path, folder: &str) -> Result<Vec<String>> {
    let names = crate::dist::sorted_entries(&dir.join(folder))?.into_iter();
    Ok(names
        .filter(|name| name.ends_with(".c") && !name.starts_with("test_"))
        .map(|name| format!("{folder}{name}"))
        .collect())
}

pub(crate) fn c(dir: &Path) -> Result<Vec<u8>> {
    let own = c_files(dir, "")?;
    let sdk = ".capstan/policies/sdk/c/";
    let sources = own.iter().map(|name| read_source(dir, name)).collect::<Result<String>>()?;
    write_world(
        dir,
        &words_between(&sources, "\n", '('),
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
    // The encoder leaves the WASI adapter out unless the module needs it, for example to call
    // printf.
    ComponentEncoder::default()
        .module(&module)?
        .adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?
        .validate(true)
        .encode()
}
