//! Tests policies in each language, from `capstan policy new` to their decisions in a live cluster.
//!
//! The tests need the tools that `.ci/policy-tools` installs. If `rustc` lacks the Wasm target,
//! `CAPSTAN_TEST_RUSTC` must name a compiler that has it.

use std::process::Command;

use crate::harness::{
    CAPSTAN, Cluster, ProcessOutput, Run, has_prerequisite, repository, until_exists,
};

const KINDS: [&str; 4] = ["priority", "fairshare", "preemption", "host-order"];

fn has_tools(tools: &str) -> bool {
    has_prerequisite(tools, &format!("for tool in {tools}; do command -v $tool || exit; done"))
}

fn has_rust() -> bool {
    has_prerequisite(
        "Rust's Wasm target",
        "test -d \"$(${CAPSTAN_TEST_RUSTC:-rustc} --print target-libdir --target wasm32-unknown-unknown)\"",
    )
}

/// Returns a shell that builds outside this repository's workspace. Build caches are kept under
/// `name` for the next run, because they are slow to make.
///
/// Cargo runs offline, on the crates that this workspace has fetched for the SDK. New projects have
/// no lock file, so online their builds would depend on what the registry lists at that moment.
fn shell(cluster: &Cluster, name: &str) -> Command {
    let mut shell = cluster.command("bash");
    let cache = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    shell
        .env("CARGO_TARGET_DIR", cache.join("target"))
        .env("CARGO_NET_OFFLINE", "true")
        .env("ZIG_GLOBAL_CACHE_DIR", cache.join("zig"));
    if let Some(rustc) = std::env::var_os("CAPSTAN_TEST_RUSTC") {
        shell.env("RUSTC", rustc);
    }
    shell
}

fn build(cluster: &Cluster, line: &str) -> ProcessOutput {
    shell(cluster, "scaffolds").args(["-ec", line]).start().finish_building()
}

/// Returns a cb.yaml with one module for each of `KINDS`. An empty name leaves the built-in policy.
fn config(modules: [&str; 4]) -> String {
    let named = KINDS.iter().zip(modules).filter(|(_, module)| !module.is_empty());
    let policies: Vec<_> = named.map(|(kind, module)| format!("{kind}: {module}")).collect();
    format!(
        "cluster: {{hosts: [{{name: large, maxslots: 4}}, {{name: small, maxslots: 1}}]}}
general: {{preempt_mode: suspend, policies: {{{}}}}}
queues: [{{name: low, resspec: 'order[slots]', fairshare: '[default, 8]'}}, {{name: high, priority: 9, preemption: low}}]",
        policies.join(", ")
    )
}

/// Starts a cluster whose commands and controller share a compile cache, so that each module is
/// compiled once.
fn cluster() -> Cluster {
    let cluster = Cluster::new(&config([""; 4]));
    cluster.ok("mkdir -p cache/capstan && ln -s ../../dir/state/compiled cache/capstan");
    cluster
}

/// Checks that each scaffolded policy makes the decisions of its kind. Neither a built-in policy
/// nor the fallback would decide the same way.
fn check_decisions(cluster: &Cluster, modules: [&str; 4]) {
    cluster.configure(&config(modules));
    build(cluster, "csadmin reconfig").ok();
    let start =
        |options: &str| cluster.await_state(cluster.submit(options, &until_exists("go")), "RUN");
    assert_eq!(start("")["hosts"][0], "small");
    let factor = cluster.json("cqueues low")[0]["shares"][0]["factor"].as_f64().unwrap();
    assert!(factor > 4.0, "{factor}");

    // The job with the lower id starts later.
    let newer = cluster.submit("-H -n 2 -m large", &until_exists("go"));
    start("-n 2 -m large");
    cluster.ok(&format!("cresume {newer}"));
    cluster.await_state(newer, "RUN");
    start("-q high -m large");
    assert_eq!(cluster.job(newer)["state"], "SSUSP");

    let waiting = [30, 10, 20].map(|limit| cluster.submit(&format!("-W {limit}"), "true"));
    let order: Vec<_> =
        cluster.json("cjobs -p").iter().map(|job| job["id"].as_u64().unwrap()).collect();
    assert_eq!(order, [waiting[1], waiting[2], waiting[0]]);
    assert!(cluster.json("csadmin policies").iter().all(|policy| policy["faults"] == 0));
}

/// Checks that the projects which each release scaffolded pass their tests on the current SDK, and
/// that the priority project builds.
///
/// This check is part of each language's test, because two tests that shared a build directory
/// could not run at once.
fn check_released_projects(language: &str, test: &str) {
    for workdir in crate::frozen::releases().iter().map(|release| release.unpack("projects")) {
        let each = format!(
            "[ -d .capstan ] || cp -r ../priority/.capstan .; find . -type f -exec touch {{}} +; {test}"
        );
        let line = format!(
            "cd projects/{language}; capstan policy build priority; for it in *; do (cd $it; {each}); done"
        );
        build(&workdir, &line).ok();
    }
}

/// Makes, tests, builds and checks a project of each kind, and each example. Then checks the
/// decisions of the four scaffolds in a cluster.
fn check_scaffolds(language: &str, test: &str, examples: &[&str]) -> Cluster {
    check_released_projects(language, test);
    let cluster = cluster();
    let projects = KINDS.iter().map(|kind| (*kind, format!("--lang {language} --kind {kind}")));
    for (name, options) in
        projects.chain(examples.iter().map(|name| (*name, format!("--example {name}"))))
    {
        build(
            &cluster,
            &format!(
                "capstan policy new {options} {name}; (cd {name}; {test})
            capstan policy build {name} -o dir/{name}.wasm; capstan policy check dir/{name}.wasm"
            ),
        )
        .ok();
    }
    check_decisions(
        &cluster,
        KINDS.map(|kind| format!("{kind}.wasm")).each_ref().map(String::as_str),
    );
    cluster
}

#[test]
fn rust() {
    if has_rust() {
        let cluster = check_scaffolds("rust", "env -u RUSTC cargo test -q", &["keep-off-gpus"]);
        build(&cluster, "echo 'fn (' >> priority/src/lib.rs; capstan policy build priority")
            .refused("src/lib.rs:");
    }
}

#[test]
fn javascript() {
    if has_tools("jco node") {
        check_scaffolds("js", "node --test", &["spare-nearly-done"]);
    }
}

#[test]
fn c() {
    if has_tools("zig make cc") {
        let cluster = check_scaffolds("c", "make test", &[]);
        let prints = "sed -i 's/^    run_limit = /    puts(\"hello\");&/; 1i #include <stdio.h>' priority/policy.c";
        let checked = build(
            &cluster,
            &format!(
                "{prints}; capstan policy build priority; capstan policy check priority/policy.wasm"
            ),
        )
        .ok();
        assert!(checked.contains("of WASI, which is empty"), "{checked}");
    }
}

/// The Python interpreter is slow to compile, so the four scaffolds are joined into one module.
#[test]
fn python_is_swapped_into_a_busy_cluster_and_rolled_back() {
    if !has_tools("componentize-py python3") {
        return;
    }
    check_released_projects("python", "python3 -m unittest");
    let cluster = cluster();
    for kind in KINDS {
        build(&cluster, &format!(
            "capstan policy new --lang python --kind {kind} {kind}; (cd {kind}; python3 -m unittest); mkdir -p all; cat {kind}/policy.py >> all/policy.py"
        )).ok();
    }
    build(&cluster, "capstan policy build all -o dir/all.wasm").ok();
    cluster.configure(&config(["all.wasm"; 4]));
    let mut reconfig = cluster.start("csadmin reconfig");
    let mut served = 0;
    while reconfig.is_running() {
        cluster.ok("csub -K sleep 0.2");
        if cluster.policy("low", "priority")["module"] == "fifo" {
            served += 1;
        }
    }
    reconfig.finish().ok();
    // The first two jobs could have run before the compilation began.
    assert!(served > 2, "{served} jobs ran while it was compiled");
    check_decisions(&cluster, ["all.wasm"; 4]);
    build(&cluster, "capstan policy check dir/all.wasm; rm dir/all.wasm; csadmin rollback").ok();
    let waiting: Vec<_> = cluster.json("cjobs -p").iter().map(|job| job["id"].as_u64()).collect();
    assert!(
        waiting.len() == 3
            && waiting.is_sorted()
            && cluster.policy("low", "priority")["module"] == "fifo"
    );
}

#[test]
fn a_component_with_no_sdk_and_with_wasi_imports_schedules() {
    if has_tools("componentize-py") {
        let cluster = cluster();
        let root = repository().display().to_string();
        cluster.configure(&config(["widest.wasm", "", "", ""]));
        let checked = build(&cluster, &format!(
            "cp {root}/policies/examples/no-sdk/widest.py .
            componentize-py -q -d {root}/wit/1.0.0 -w priority-policy componentize widest -o dir/widest.wasm
            csadmin reconfig; capstan policy check dir/widest.wasm"
        )).ok();
        assert!(checked.contains("of WASI, which is empty"), "{checked}");
        cluster.ok("csadmin qinact low; for n in 3 5 4; do csub -n $n \"echo $n >> order\"; done; csadmin qact low; csub -K -w '1 && 2 && 3' true");
        assert_eq!(cluster.read("order"), "5\n4\n3\n");
    }
}

/// Runs the tutorial's commands in an empty directory, leaving out the sections whose headings
/// contain `skipped`.
fn follow_tutorial(skipped: &str) {
    let text = std::fs::read_to_string(repository().join("docs/tutorial.md")).unwrap();
    let sections =
        text.split("\n##").filter(|section| !section.lines().next().unwrap().contains(skipped));
    let commands: String = sections
        .flat_map(|section| section.split("```sh\n").skip(1))
        .filter_map(|block| block.split("```").next())
        .collect();
    let workdir = Cluster::empty();
    workdir.ok("mkdir empty");
    let mut reader = shell(&workdir, "tutorial");
    let mut reader = reader
        .current_dir(workdir.path("empty"))
        .env_remove("CB_ENVDIR")
        .env("SHELLOPTS", "errexit")
        .start();
    reader.input(&commands);
    let printed = reader.finish_building().ok();
    for part in [
        "job 4 would move from place 3 to 1",
        "the shadow has job 4",
        "deadline lift: 1",
        "rollback to 2",
    ] {
        assert!(printed.contains(part), "{part}: {printed}");
    }
}

#[test]
fn the_tutorial_in_python() {
    if has_tools("componentize-py python3") {
        follow_tutorial("In Rust");
    }
}

#[test]
fn the_tutorial_in_rust() {
    if has_rust() {
        follow_tutorial("In Python");
    }
}

#[test]
fn a_missing_toolchain_is_named_with_the_command_that_installs_it() {
    let workdir = Cluster::empty();
    for (language, install) in [
        ("rust", "rustup"),
        ("python", "pip install componentize-py"),
        ("js", "npm install -g"),
        ("c", "pip install ziglang"),
    ] {
        workdir.ok(&format!("capstan policy new --lang {language} {language}"));
        workdir
            .run(&format!("PATH=/nowhere RUSTC= {CAPSTAN} policy build {language}"))
            .refused(install);
        workdir.run(&format!("capstan policy new --lang c {language}")).refused("exists already");
    }
    workdir.run("capstan policy build dir").refused("`capstan policy new` makes a project");
    workdir
        .run("echo > python/policy.py; capstan policy build python")
        .refused("needs a class derived from Priority");
    workdir
        .run("capstan policy new --example tapeuot new")
        .refused("only these: keep-off-gpus, spare-nearly-done, tapeout");
}
