//! Tests `capstan up`.

use nix::sys::signal::Signal;

use crate::harness::{CAPSTAN, Cluster, Run, fixture, is_alive, is_root, repository};

fn up(arguments: &str) -> String {
    format!("exec {CAPSTAN} up --dir dir {arguments}")
}

#[test]
fn with_no_configuration_it_runs_a_job_and_returns_its_code() {
    let workdir = Cluster::empty();
    let result = workdir.run(&up("-- csub -K -o out 'echo hello; exit 7'"));
    assert_eq!(
        (result.code, &*result.stdout),
        (Some(7), "Job 1 has been submitted to the default queue [normal].\n")
    );
    assert_eq!(workdir.read("out"), "hello\n");
    assert_eq!(workdir.ok("csadmin ckconfig"), "No errors found.\n");
}

#[test]
fn up_needs_no_root() {
    if is_root() {
        let workdir = Cluster::empty();
        workdir.ok(&up("-- true"));
        let result = workdir.run_as(
            4001,
            "capstan up --dir own -- csub -K -o out 'id -u; setsid sleep 99 & echo $! > left'",
        );
        assert_eq!(
            (result.code, result.stderr.matches("no cgroup can be made").count()),
            (Some(0), 1)
        );
        assert_eq!(workdir.read("out"), "4001\n");
        assert!(!is_alive(&workdir.read("left")));
    }
}

#[test]
fn running_jobs_end_with_it_and_waiting_ones_stay() {
    let workdir = Cluster::empty();
    workdir.write(
        "site.yaml",
        "cluster: {hosts: [{name: m, maxslots: 0}, {name: h1, maxslots: 1}]}\nqueues: [{name: q}]",
    );
    let jobs = "csub 'trap \"\" INT TERM; echo $$ > pid; sleep 99'; csub 'echo second > out'";
    workdir.write("jobs.sh", format!("{jobs}; sleep 99"));
    let first = workdir.start(&up("--config site.yaml -- sh -c '. ./jobs.sh'"));
    let pid = workdir.await_line("pid");
    crate::harness::wait_for("the second job", || first.so_far().stdout.contains("Job 2"));
    workdir.run(&up("-- true")).refused("another controller is already running");
    first.signal(Signal::SIGTERM);
    assert_eq!(first.finish().code, Some(143));
    assert!(!is_alive(&pid) && workdir.read("out").is_empty());

    let listing = workdir.ok(&up("-- sh -c 'csub -K -w 2 true && cjobs -l 1'"));
    assert!(
        listing.contains("Started on <h1>") && listing.contains("Killed when capstan up shut down"),
        "{listing}"
    );
    assert_eq!(workdir.read("out"), "second\n");
}

#[test]
fn a_configuration_is_copied_with_its_modules_unless_it_is_broken() {
    let workdir = Cluster::empty();
    workdir.ok("mkdir -p site/wasm");
    workdir.write("site/wasm/own.wasm", fixture("contrary.wasm"));
    workdir.write(
        "site/cb.yaml",
        "cluster: {hosts: ['h[1-3]']}\nqueues: [{name: q, policies: {priority: wasm/own.wasm}}]",
    );
    workdir.ok(&up("--config site/cb.yaml --all-hosts -- csub -K -o out -n 3 -R 'span[ptile=1]' 'echo $CB_HOSTS'"));
    assert_eq!(workdir.read("out").split_whitespace().count(), 3);

    workdir.write("site/wasm/own.wasm", "damaged");
    workdir.run(&up("--config site/cb.yaml -- true")).refused("it is not a WebAssembly component");
    assert!(workdir.ok(&up("-- csadmin policies")).contains("wasm/own.wasm"));
}

#[test]
fn the_tour_swaps_a_policy_and_puts_the_configuration_back() {
    let workdir = Cluster::empty();
    let printed = workdir
        .command(CAPSTAN)
        .args(["up", "--dir", "dir", "--", "sh"])
        .arg(repository().join("docs/tour.sh"))
        .run()
        .ok();
    assert!(
        printed.contains("priority policy fifo -> shortest-first")
            && printed.contains("short\nmedium\nlong\n"),
        "{printed}"
    );
    assert!(workdir.read("dir/cb.yaml").contains("name: normal"));
}

#[test]
fn a_mistyped_command_starts_no_waiting_job() {
    let workdir = Cluster::empty();
    workdir.ok(&up(
        "-- sh -c 'csadmin qinact all; csub true; csub -b +1s sleep 99; csadmin qact all'",
    ));
    workdir.run(&format!("sleep 1; {}", up("-- cjbos"))).refused("cannot run cjbos");
    assert!(workdir.ok(&up("-- cjobs -r 2")).contains("sleep 99"));
}

#[test]
fn a_job_left_on_a_host_that_has_since_been_removed_is_heard_from() {
    let workdir = Cluster::empty();
    workdir.write("dir/cb.yaml", "cluster: {hosts: [old]}\nqueues: [{name: q}]");
    let wait = crate::harness::until_exists("go");
    workdir.write("job.sh", format!("echo $$ > pid; {wait}; exit 5"));
    let first = workdir.start(&up(&format!("-- sh -c 'csub job.sh; {wait}'")));
    let pid = workdir.await_line("pid");
    drop(first);
    workdir.write("go", "");
    crate::harness::wait_for("the job to exit", || !is_alive(&pid));
    workdir.write("dir/cb.yaml", "cluster: {hosts: [new]}\nqueues: [{name: q}]");
    workdir.ok(&up("-- csub -K -w 'exit(1, 5)' true"));
}

#[test]
fn up_holds_more_commands_than_its_limit_on_open_files_and_passes_that_limit_on() {
    let workdir = Cluster::empty();
    workdir.write("many.sh", "csub -H -J gate true; for n in $(seq 70); do csub -K -w gate true > id.$n & done; until [ $(cat id.* | wc -l) = 70 ]; do sleep 0.1; done; cresume 1; wait");
    workdir.ok(&format!(
        "ulimit -Sn 60; {}",
        up("-- sh -c 'timeout 80 sh many.sh && ulimit -n > own && csub -K -o out \"ulimit -n\"'")
    ));
    assert_eq!([workdir.read("own"), workdir.read("out")], ["60\n", "60\n"]);
}
