//! Holds the engine's and the server's modules to the directions of imports that
//! docs/architecture.md describes. The compiler keeps cycles out of the crates, but not out of the
//! modules of one crate.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use crate::harness::repository;

/// Each top-level module of a crate, with the modules that it may import. A module may import only
/// modules that are listed before it, so there can be no cycle.
type Layers = &'static [(&'static str, &'static [&'static str])];

const ENGINE: Layers = &[
    ("ids", &[]),
    ("dump", &[]),
    ("ticker", &[]),
    ("outbox", &[]),
    ("policy", &["ids"]),
    ("cluster", &["ids", "dump", "outbox"]),
    ("placement", &["ids", "cluster"]),
    ("scheduler", &["ids", "dump", "policy", "cluster", "placement"]),
    ("commands", &["ids", "outbox", "policy", "cluster", "placement", "scheduler"]),
    ("query", &["ids", "policy", "cluster", "placement", "scheduler"]),
    ("audit", &["ids", "dump", "cluster", "scheduler"]),
    (
        "engine",
        &[
            "ids",
            "ticker",
            "outbox",
            "policy",
            "cluster",
            "scheduler",
            "commands",
            "query",
            "audit",
        ],
    ),
];

const SERVER: Layers = &[
    ("error", &[]),
    ("addresses", &[]),
    ("sync", &["error"]),
    ("identity", &["error"]),
    ("history", &["error"]),
    ("agents", &["sync"]),
    ("txn", &["error", "addresses", "sync", "agents"]),
    ("secrets", &["error", "txn"]),
    ("metrics", &["txn"]),
    ("notify", &["sync", "txn"]),
    ("streams", &["error", "sync", "agents", "txn"]),
    ("config", &["error", "sync", "identity", "history", "txn", "secrets"]),
    ("app", SERVER_PARTS),
    ("grpc", &["error", "app"]),
    ("http", &["app"]),
    (
        "daemon",
        &[
            "app",
            "grpc",
            "http",
            "error",
            "addresses",
            "sync",
            "identity",
            "history",
            "agents",
            "txn",
            "secrets",
            "metrics",
            "notify",
            "streams",
            "config",
        ],
    ),
];

/// Everything beneath the server's operations.
const SERVER_PARTS: &[&str] = &[
    "error",
    "addresses",
    "sync",
    "identity",
    "history",
    "agents",
    "txn",
    "secrets",
    "metrics",
    "notify",
    "streams",
    "config",
];

#[test]
fn the_servers_modules_import_only_in_the_allowed_directions() {
    check_crate("core/server/src", SERVER, &[]);
}

#[test]
fn only_the_grpc_transport_knows_grpcs_errors() {
    let source_dir = repository().join("core/server/src");
    for file in rust_files(&source_dir) {
        let code = code_of(&fs::read_to_string(&file).unwrap());
        let uses_only_sockets =
            code.split("tonic::").skip(1).all(|it| it.starts_with("transport::"));
        let is_transport = file.starts_with(source_dir.join("grpc"));
        assert!(is_transport || uses_only_sockets, "{} uses gRPC's types", file.display());
    }
}

#[test]
fn the_engines_modules_import_only_in_the_allowed_directions() {
    check_crate("core/engine/src", ENGINE, &["RECENT_RUNS"]);
}

#[test]
fn every_way_of_writing_an_import_is_seen() {
    let source = "use crate::{a::{x, y}, b,\n c::z};\n// crate::not_code\nfn f() { crate::d::g() }";
    assert_eq!(crate_imports(source), ["a", "b", "c", "d"].map(String::from).into());
    assert_eq!(deepest_super("use super::super::a;\nuse super::b;"), 2);
}

/// Checks every file of a crate. `root_items` are the items of its `lib.rs` that any module may use.
fn check_crate(source_dir: &str, layers: Layers, root_items: &[&str]) {
    let source_dir = repository().join(source_dir);
    for (nth, (module, allowed)) in layers.iter().enumerate() {
        for import in *allowed {
            let is_earlier = layers[..nth].iter().any(|(earlier, _)| earlier == import);
            assert!(is_earlier, "`{module}` may import `{import}`, which is not listed before it");
        }
    }
    for file in rust_files(&source_dir) {
        let path = file.strip_prefix(&source_dir).unwrap().with_extension("");
        let parts: Vec<_> = path.iter().map(|part| part.to_str().unwrap()).collect();
        if parts == ["lib"] {
            continue;
        }
        let Some((module, allowed)) = layers.iter().find(|(module, _)| *module == parts[0]) else {
            panic!("{} is in no listed module", file.display());
        };
        let source = fs::read_to_string(&file).unwrap();
        for import in crate_imports(&source) {
            let import = import.as_str();
            let is_allowed =
                import == *module || allowed.contains(&import) || root_items.contains(&import);
            assert!(is_allowed, "{} may not import `crate::{import}`", file.display());
        }
        // A path through `super` must not reach the crate's root, from where it could go anywhere.
        // A file's own test module is one level deeper than the file.
        let depth = parts.iter().filter(|part| **part != "mod").count();
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        assert!(deepest_super(code) < depth, "{} leaves its module by `super`", file.display());
    }
}

fn rust_files(dir: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

/// A file's code, without its comment lines and its white space.
fn code_of(source: &str) -> String {
    let lines = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    lines.flat_map(str::split_whitespace).collect()
}

/// The first name of every path that starts with `crate::`.
fn crate_imports(source: &str) -> BTreeSet<String> {
    let first_name = |path: &str| -> String {
        path.chars().take_while(|letter| letter.is_alphanumeric() || *letter == '_').collect()
    };
    let mut imports = BTreeSet::new();
    for path in code_of(source).split("crate::").skip(1) {
        if !path.starts_with('{') {
            imports.insert(first_name(path));
            continue;
        }
        let mut depth = 0;
        for (at, letter) in path.char_indices() {
            match letter {
                '{' => depth += 1,
                '}' => depth -= 1,
                _ => {}
            }
            if depth == 0 {
                break;
            }
            if depth == 1 && matches!(letter, '{' | ',') {
                imports.insert(first_name(&path[at + 1..]));
            }
        }
    }
    // A list that ends with a comma gives an empty name.
    imports.remove("");
    imports
}

/// The most levels that any path climbs with `super::`.
fn deepest_super(source: &str) -> usize {
    let code = code_of(source);
    let mut levels = 0;
    while code.contains(&"super::".repeat(levels + 1)) {
        levels += 1;
    }
    levels
}
