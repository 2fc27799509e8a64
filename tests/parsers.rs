//! Feeds each of Capstan's own parsers random text, made of the parser's own words and of hostile
//! words.
//!
//! No parser may panic or hang, and a parser must read back whatever it prints. Raising
//! `PROPTEST_CASES` turns these tests into a fuzzer.

use capstan_model::*;
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::harness::{Cluster, Run};

const HOSTILE: &str = "0 1 7 -1 1.5 1e999 nan 4294967295 4294967296 18446744073709551615 99999999999999999999 é \u{feff} \0 \\ ' \" \r \n \t";

/// Generates text of fewer than `max_words` words, mostly from the space-separated `words`, with
/// some hostile words and spaces mixed in.
fn random_text(words: &'static str, max_words: usize) -> impl Strategy<Value = String> {
    let all = |words: &'static str| select(words.split(' ').collect::<Vec<_>>());
    let word = prop_oneof![8 => all(words), 1 => all(HOSTILE), 1 => Just(" ")];
    vec(word, 0..max_words).prop_map(|words| words.concat())
}

/// Generates a few settings, joined by `between`. Each is one of the `|`-separated `keys`, followed
/// by random text from `values`.
fn settings(
    keys: &'static str,
    values: &'static str,
    between: &'static str,
) -> impl Strategy<Value = String> {
    let line = (select(keys.split('|').collect::<Vec<_>>()), random_text(values, 4));
    vec(line.prop_map(|(key, value)| format!("{key}{value}")), 0..4)
        .prop_map(move |lines| lines.join(between))
}

/// Returns a configuration that gives the same cases every time, unless `PROPTEST_RNG_SEED` is set.
/// `divisor` cuts the number of cases for slow tests, such as those that start a process for each
/// case.
fn config(divisor: u32) -> ProptestConfig {
    let given = ProptestConfig::default();
    let rng_seed =
        if given.rng_seed == RngSeed::Random { RngSeed::Fixed(8) } else { given.rng_seed };
    ProptestConfig {
        cases: 8 * given.cases / divisor,
        rng_seed,
        failure_persistence: None,
        ..given
    }
}

fn check<S: Strategy>(divisor: u32, strategy: S, test: impl Fn(S::Value)) {
    let run = |value| {
        test(value);
        Ok(())
    };
    proptest::test_runner::TestRunner::new(config(divisor))
        .run(&strategy, run)
        .unwrap_or_else(|failure| panic!("{failure}"));
}

#[test]
fn host_ranges() {
    check(1, random_text("c n-1 .x [ ] [1-3] [01-10] [9,11] [098-101] - , 5 00", 8), |text| {
        if let Ok(names) = names::expand_list(&text) {
            assert!(names.iter().all(|name| names::is_plain(name)));
            assert_eq!(names::expand_list(&names::fold_ranges(&names)).unwrap(), names);
        }
    });
}

#[test]
fn requirements() {
    let inner = "mem ut r15s gpu lic hname type == != < >= && || ! ( ) = : , - + * / 2 4G 0.5 /slot /host hosts=1 ptile=2 block=2 mem=1G";
    let section = (select(&["select", "rusage", "span", "order", ""][..]), random_text(inner, 7));
    check(
        1,
        vec(section.prop_map(|(name, inner)| format!("{name}[{inner}] ")), 0..3),
        |sections| {
            if let Ok(requirement) = sections.concat().parse::<Requirement>() {
                assert_eq!(requirement.to_string().parse::<Requirement>().unwrap(), requirement);
            }
        },
    );
}

#[test]
fn dependencies() {
    let words = "done(1) exit(2,>3) numdone(4,*) ended(5[6]) && || ! ( ) done( exit( numrun( started( singleton() [*] +90s 12 [ ] * , >= name \"a*\"";
    let resolved = |text: &str| {
        let find = |target: &Target| {
            Ok::<_, ()>(vec![if let Target::Job(job) = target { *job } else { JobRef::plain(9) }])
        };
        text.parse::<Dependency<Target>>().ok()?.resolve(find).ok()
    };
    check(1, random_text(words, 7), |text| {
        if let Some(dependency) = resolved(&text) {
            let again = resolved(&dependency.to_string()).unwrap();
            assert_eq!(again, dependency);
        }
    });
}

#[test]
fn traces() {
    let field = prop_oneof![6 => select(&["1", "2", "60", "-1", "0"][..]).prop_map(String::from), 1 => random_text("1 e . - ;", 3)];
    let line = prop_oneof![5 => vec(field, 17..20).prop_map(|fields| fields.join(" ")), 1 => random_text("; MaxProcs: UnixStartTime: 8", 5)];
    check(4, vec(line, 0..4), |lines| {
        if let Ok(trace) = capstan_sim::Trace::read(lines.join("\n").as_bytes()) {
            let (jobs, dropped) = trace.arrivals(64, &Default::default());
            assert!(
                jobs.len() as u64 + dropped.values().sum::<u64>()
                    <= lines.join("\n").lines().count() as u64
            );
        }
    });
}

#[test]
fn cb_yaml() {
    let sample = include_str!("../docs/examples/preemption.yaml");
    let damage =
        random_text(": - # [ ] { } , = @ &a *a <<: ! | --- ``` \u{a0} \u{ff1a} name n[1-2]", 4);
    check(4, vec((0..sample.len(), damage), 1..4), |mut changes| {
        let mut text = sample.to_owned();
        changes.sort();
        for (at, damage) in changes.iter().rev() {
            text.insert_str(*at, damage);
        }
        if let Err(found) = capstan_config::parse(text.as_bytes()) {
            assert!(found.iter().any(|diagnostic| diagnostic.is_error));
        }
    });
}

/// Writes `text` to `file` and runs `capstan`, which must either succeed or print why it failed.
/// Returns the output if it succeeded.
fn run(cluster: &Cluster, text: &str, arguments: &[&str]) -> Option<String> {
    cluster.write("file", text);
    let result = cluster.command("capstan").args(arguments).env("CB_PATIENCE", "0").run();
    assert!(
        result.code == Some(0)
            || (matches!(result.code, Some(1 | 255)) && !result.stderr.is_empty()),
        "{result:#?}"
    );
    (result.code == Some(0)).then_some(result.stdout)
}

#[test]
fn directives() {
    let mut cluster = Cluster::empty();
    cluster.configure(
        "cluster: {hosts: [{name: 'n[1-4]', maxslots: 8, gpus: 2}]}\nqueues: [{name: q}]",
    );
    cluster.start_server();
    let slurm = "-n |-N |-c |-t |--mem=|--mem-per-cpu=|--array=|--gres=gpu:|--gpus=|--ntasks-per-node=|--ntasks-per-gpu=|--begin=now+|-d afterok:|--signal=|--nice=|-w n|-o %|--";
    let lsf =
        "-n |-W |-M |-J a[|-b |-R rusage[mem=|-R span[ptile=|-gpu num=|-w |-m n|-wt |-env |-o %|-";
    let values = "1 2 4 : - , % ] G T days @ B:USR1 [1-2]";
    check(
        20,
        (settings(slurm, values, "\n#SBATCH "), settings(lsf, values, "\n#BSUB ")),
        |(slurm, lsf)| {
            run(&cluster, &format!("#!/bin/sh\n#SBATCH {slurm}\ntrue\n"), &["sbatch", "file"]);
            run(&cluster, &format!("#!/bin/sh\n#BSUB {lsf}\ntrue\n"), &["bsub", "file"]);
        },
    );
    cluster.ok("cjobs -l && squeue -l && scontrol show job && sacct");
}

#[test]
fn slurm_conf() {
    let cluster = Cluster::empty();
    let values = "1 2 8 : - , = # [1-2] n gpu: UNLIMITED YES requeue gang";
    let nodes = settings(
        "CPUs=|Sockets=|CoresPerSocket=|ThreadsPerCore=|RealMemory=|MemSpecLimit=|Gres=|Feature=|Weight=",
        values,
        " ",
    );
    let partitions = settings(
        "Nodes=|MaxTime=|DefaultTime=|PriorityTier=|OverSubscribe=FORCE:|DefMemPerCPU=|GraceTime=|PreemptMode=",
        values,
        " ",
    );
    let general = settings(
        "Licenses=a:|KillWait=|PriorityDecayHalfLife=|PriorityWeightAge=|PriorityWeightTRES=cpu=|SchedulerTimeSlice=|NodeName=|Include ",
        values,
        "\n",
    );
    check(10, (nodes, partitions, general), |(nodes, partitions, general)| {
        let text = format!(
            "PriorityType=priority/multifactor\n{general}\nNodeName=n[1-2] {nodes}\nPartitionName=p Nodes=ALL {partitions}\n"
        );
        if let Some(yaml) = run(&cluster, &text, &["import", "file"]) {
            capstan_config::parse(yaml.as_bytes()).unwrap();
        }
    });
}
