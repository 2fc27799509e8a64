//! Tests every command's help and examples, and how each command behaves with no cluster and in a
//! closed pipe.

use std::{collections::BTreeSet, fs};

use crate::harness::{Cluster, ProcessOutput, fixture, has_namespaces, until_exists};

/// The examples that are not run, because they go on until they are stopped or need what other
/// tests set up.
const NOT_RUN: [&str; 16] = [
    "capstan agent",
    "capstan policy build",
    "capstan policy replay",
    "capstan server",
    "capstan up -- bash",
    "cview -f",
    "bpeek -f",
    "csadmin invite",
    "badmin invite",
    "csadmin migrate",
    "badmin migrate",
    "csadmin restore",
    "badmin restore",
    "csadmin revoke",
    "badmin revoke",
    "srun --pty",
];
const SITE: &str = "cluster: {hosts: [{name: 'n[1-2]', maxslots: 8, memory: 8G}]}
queues: [{name: normal}, {name: night}]";

/// Returns the words that call each command and subcommand.
pub(crate) fn commands(workdir: &Cluster) -> BTreeSet<String> {
    workdir.ok("capstan man pages --dialect native,lsf,slurm");
    let path = |page: &str| page.trim_end_matches(".1").replace('-', " ");
    workdir.ok("ls pages").lines().map(path).collect()
}

/// Returns the command lines in the "Examples" section of a command's help.
fn examples(workdir: &Cluster, command: &str) -> Vec<String> {
    let help = workdir.ok(&format!("{} --help", through_capstan(command)));
    let (_, section) = help.split_once("\nExamples:\n").expect(command);
    let lines = section.lines().take_while(|line| !line.is_empty()).map(str::trim);
    lines.filter(|line| !line.starts_with('#')).map(String::from).collect()
}

fn through_capstan(line: &str) -> String {
    if line.starts_with("capstan") { line.into() } else { format!("capstan {line}") }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
}

/// Writes the files that the examples name.
fn write_example_files(workdir: &Cluster) {
    workdir.write("simulate", "#!/bin/sh\n");
    workdir.write("job.sh", "#!/bin/sh\ntrue\n");
    workdir.write("slurm.conf", "NodeName=n1 CPUs=2\nPartitionName=p Nodes=n1 Default=YES\n");
    workdir.write("trace.swf", "1 0 0 9 1 -1 -1 1 9 -1 1 1 1 1 1 1 -1 -1\n");
    workdir.write("tapeout.wasm", fixture("fifo.wasm"));
    workdir.write("site.yaml", SITE);
    workdir.write("proposed.yaml", SITE);
    workdir.ok("chmod +x simulate job.sh");
}

/// Submits the jobs that an example names (12, 13 and 14), and returns the example with their real
/// ids.
fn with_jobs(cluster: &Cluster, line: &str) -> String {
    let running = || {
        let line = format!("echo output; {}", until_exists("never"));
        let id = cluster.submit("-J sweep -n 2 -R 'span[ptile=1]' -o log.%J", &line);
        cluster.await_line(&format!("log.{id}"));
        id
    };
    let piece = |piece: &str| {
        let number = piece.trim_end_matches(|c: char| !c.is_ascii_digit());
        let id = match number {
            "12" => running(),
            "13" => cluster.submit("-b +1h -H", "true"),
            "14" => cluster.submit("-H -J 'a[1-3]'", "true"),
            _ => return piece.to_owned(),
        };
        piece.replace(number, &id.to_string())
    };
    // `claunch` and `blaunch` act on the job that they run in, and job 0 means every job.
    let needs_running_job = line.contains("launch") || line.ends_with(" 0");
    let job = if needs_running_job { Some(running()) } else { None };
    let line: String = line.split_inclusive(|c: char| !c.is_ascii_digit()).map(piece).collect();
    match job {
        Some(id) => format!("CB_BATCH_JID={id} {line}"),
        None => line,
    }
}

/// Runs every example that can be run, with standard input closed and after the shell line
/// `before`. Each result must pass `check`.
fn run_examples(before: &str, check: impl Fn(&ProcessOutput) -> bool) {
    let cluster = Cluster::new(SITE);
    write_example_files(&cluster);
    // Some examples need an earlier configuration to roll back to, or a finished job.
    cluster.reconfigure(&SITE.replace("8G", "9G")).ok();
    cluster.ok("csub -K true");
    let mut failures = Vec::new();
    for command in commands(&cluster) {
        for line in examples(&cluster, &command) {
            if !NOT_RUN.iter().any(|start| line.starts_with(start)) {
                let line = with_jobs(&cluster, &line);
                let result = cluster.run(&format!("export HOME=$PWD; exec <&-; {before} {line}"));
                if !check(&result) {
                    failures.push(format!("{line}: {result:?}"));
                }
            }
        }
        cluster.run("ckill -r 0; csadmin qopen all; csadmin qact all; csadmin hopen all");
        cluster.ok("rm -rf friday.backup tapeout");
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn the_examples_work_and_write_no_escape_codes_to_a_file() {
    run_examples("", |result| {
        result.code == Some(0) && !result.stdout.contains('\x1b') && !result.stderr.contains('\x1b')
    });
}

/// Returns whether a command kept quiet about a closed pipe. The command may fail, but must not
/// complain or panic.
fn is_quiet_about_pipes(result: &ProcessOutput) -> bool {
    let printed = result.stderr.to_lowercase();
    matches!(result.code, Some(0 | 1 | 255))
        && !printed.contains("pipe")
        && !printed.contains("panic")
}

/// A shell line that makes standard output a pipe whose reader has gone.
const NO_READER: &str = "mkfifo p$$; exec 3<> p$$ > p$$ 3<&-;";

#[test]
fn the_examples_are_quiet_when_their_reader_has_gone() {
    run_examples(NO_READER, is_quiet_about_pipes);
}

#[test]
fn a_long_output_ends_quietly_when_its_reader_has_seen_enough() {
    let cluster = Cluster::simple(8);
    let job =
        cluster.submit("-o long", &format!("seq 200000; echo > ready; {}", until_exists("x")));
    cluster.await_line("ready");
    cluster.submit("-H -J 'a[1-3000]'", "true");
    for line in [
        "cjobs --json",
        "bjobs -o 'jobid:99'",
        "squeue -r",
        "sacct --array",
        "capstan completions bash",
        "csub -I seq 9999999",
        "srun seq 9999999",
        &format!("cview -f {job}"),
        &format!("claunch --job {job} h1 seq 9999999"),
    ] {
        let result = cluster.run(&format!("{line} | head -2"));
        assert!(
            result.stdout.lines().count() == 2 && is_quiet_about_pipes(&result),
            "{line}: {result:?}"
        );
    }
    cluster.run("cjobs > /dev/full").refused("No space left");
}

#[test]
fn help_needs_no_cluster_and_speaks_as_the_command_that_was_called() {
    let workdir = Cluster::empty();
    let commands = commands(&workdir);
    for command in &commands {
        let line = format!("{} --help", through_capstan(command));
        let result = workdir.run(&line);
        assert!(result.stderr.is_empty() && result.stdout.contains(&format!("Usage: {command}")));
        let help = result.ok();
        assert!(help.lines().all(|line| line.len() <= 100) && !help.contains('\x1b'), "{help}");
        let is_native =
            |word: &&str| word.starts_with('c') && *word != "capstan" && commands.contains(*word);
        // The help of an LSF command must not name a native command.
        if command.starts_with(['b', 'l']) {
            assert_eq!(words(&help).find(is_native), None, "{help}");
        }
        let unread = workdir.run(&format!("{NO_READER} {line}"));
        assert_eq!(unread.stderr, "", "{command}");
    }
    assert_eq!(workdir.ok("capstan help sbatch"), workdir.ok("capstan sbatch --help"));
}

#[test]
fn with_no_cluster_every_tool_says_how_to_get_one() {
    let workdir = Cluster::empty();
    write_example_files(&workdir);
    workdir.write("site.cfg", "Cluster - 'site'\n");
    // Some examples work on files alone, and need no cluster.
    let needs_none = |line: &str| {
        (line.starts_with("capstan") && !line.contains("--history"))
            || ["ckconfig proposed.yaml", "restore"].iter().any(|part| line.contains(part))
    };
    let mut failures = Vec::new();
    for command in commands(&workdir) {
        for line in examples(&workdir, &command).into_iter().filter(|line| !needs_none(line)) {
            // A command that waited for a controller would outlast the test.
            let result =
                workdir.run(&format!("CB_PATIENCE=30m CB_BATCH_JID=1 {}", through_capstan(&line)));
            let says_how = result.stderr.contains("`capstan up`") && result.stdout.is_empty();
            let is_right = says_how && matches!(result.code, Some(1 | 255));
            if !is_right {
                failures.push(format!("{line}: {result:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!(fs::read_dir(workdir.path("dir")).unwrap().count(), 0);
}

#[test]
fn a_command_points_to_the_packaged_cluster_where_there_is_one() {
    if has_namespaces() {
        let workdir = Cluster::empty();
        let run = |line: &str| {
            workdir.run(&format!("unshare -m sh -c 'mount -t tmpfs none /var/lib && {line}'"))
        };
        run("capstan cjobs").refused("set CB_ENVDIR to its directory");
        run("mkdir /var/lib/capstan && touch /var/lib/capstan/capstan.sock && capstan cjobs")
            .refused("export CB_ENVDIR=/var/lib/capstan");
        run("CB_ENVDIR=/var/lib/capstan capstan cjobs").refused("systemctl start capstan-server");
    }
}
