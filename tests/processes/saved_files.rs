//! Tests input files as people really save them. Each must give the same result as a clean file, or
//! else a report of every mistake with its line.

use std::fs;

use crate::harness::{Cluster, ProcessOutput, repository};

/// Two Chinese characters in the GBK encoding, which are not valid UTF-8.
const GBK: &[u8] = b"\xb6\xd3\xc1\xd0";

fn sample(path: &str) -> String {
    fs::read_to_string(repository().join(path)).unwrap()
}

/// Returns `text` as editors save it: with a byte-order mark, with a mark and CRLF, with CRLF, with
/// CR, and with no final newline.
fn saved_variants(text: &str) -> [String; 5] {
    let windows = text.replace('\n', "\r\n");
    let bare = text.trim_end().into();
    [
        format!("\u{feff}{text}"),
        format!("\u{feff}{windows}"),
        windows,
        text.replace('\n', "\r"),
        bare,
    ]
}

/// Makes each replacement in `text`, and fails if a replacement finds nothing to replace.
#[track_caller]
fn with_replacements(text: &str, changes: &[(&str, &str)]) -> String {
    let mut text = text.to_owned();
    for (old, new) in changes {
        assert!(text.contains(old), "there is no `{old}`");
        text = text.replace(old, new);
    }
    text
}

/// Replaces each `?` with bytes that are not UTF-8.
fn with_gbk(text: &str) -> Vec<u8> {
    text.split('?').map(str::as_bytes).collect::<Vec<_>>().join(GBK)
}

/// Asserts that a command failed, and that the messages which name a line of a file match
/// `expected`, in order.
#[track_caller]
fn assert_mistakes(result: ProcessOutput, expected: &[&str]) {
    let lines: Vec<_> = result.stderr.lines().filter(|line| line.contains(" line ")).collect();
    let fits = lines.iter().zip(expected).all(|(line, part)| line.contains(part));
    assert!(fits && lines.len() == expected.len(), "{lines:#?}");
    result.refused("");
}

#[test]
fn a_configuration_means_the_same_however_it_is_saved() {
    let read = |text: &str| capstan_config::parse(text.as_bytes()).unwrap();
    for name in ["by-application", "ownership", "preemption"] {
        let clean = sample(&format!("docs/examples/{name}.yaml"));
        for text in saved_variants(&clean) {
            assert_eq!(read(&text), read(&clean), "{text:?}");
        }
    }
    let clean = sample("docs/examples/preemption.yaml");
    let typed = with_replacements(
        &clean,
        &[
            ("cluster:", "---\nusergroups:\nCluster:\n  resources: []"),
            ("[ops]", "ops"),
            ("define_ncpus: threads", "Define-NCPUs: Threads"),
            ("all ~logins", "[ALL, ~logins]"),
            ("default_queue: regress", "DEFAULT_QUEUE: [regress]\n  policies: {}"),
            ("priority: 10", "Priority: \"10\"\n  runlimit:"),
            ("\"[default, 1]\"", "[Default, '1']"),
            ("rerunonhostfail: yes", "RerunOnHostFail: TRUE"),
            ("users: cat dan", "users:\n  - cat\n  - dan\n\t"),
        ],
    );
    assert_eq!(read(&typed), read(&clean));

    let mut cluster = Cluster::empty();
    cluster.write("dir/cb.yaml", &saved_variants(&typed)[1]);
    cluster.start_server();
    let queues = cluster.json("cqueues");
    cluster.write("dir/cb.yaml", clean);
    cluster.ok("csadmin reconfig");
    assert_eq!((queues.len(), queues), (2, cluster.json("cqueues")));
}

#[test]
fn every_mistake_in_a_configuration_is_named_whatever_its_syntax() {
    let workdir = Cluster::empty();
    let text = with_replacements(
        &sample("docs/examples/preemption.yaml"),
        &[
            ("  name: farm", "  name: farm # ?"),
            ("default_queue: regress", "default_queue: regres"),
            ("  priority: 3", "\tpriority: 3"),
            ("\"[default, 1]\"", "[default, 1] [cat, 2]"),
            ("priority: 10", "priority: 10\n  priority: 11"),
            ("users:", "usres:"),
            ("preemption: regress", "policies: {priority: fofo, host_order: absent.wasm}"),
        ],
    );
    workdir.write("cb.yaml", with_gbk(&text));
    assert_mistakes(
        workdir.run("capstan csadmin ckconfig cb.yaml"),
        &[
            "warning: cb.yaml: line 28: queues.usres: unknown key, ignored; did you mean `users`?",
            "line 3: it is not UTF-8, but perhaps GBK",
            "line 15: general.default_queue: no queue is called `regres`; did you mean `regress`?",
            "line 20: `priority: 3` is indented with a tab",
            "line 22: `fairshare: [default, 1] [cat, 2]` has characters that mean something",
            "line 26: queues.priority: `priority` is given twice",
            "line 29: queues.policies.priority: `fofo`: it is not a built-in",
            "line 29: queues.policies.host_order: cannot read the policy module `absent.wasm`",
        ],
    );
}

fn slurm_conf() -> String {
    let recording = sample("tests/slurm_recordings/recorded/headers.json");
    let lines = &serde_json::from_str::<serde_json::Value>(&recording).unwrap()["slurm_conf"];
    lines.as_array().unwrap().iter().map(|line| format!("{}\n", line.as_str().unwrap())).collect()
}

#[test]
fn a_slurm_conf_means_the_same_however_it_is_saved() {
    let workdir = Cluster::empty();
    let clean = slurm_conf();
    let import = |text: &[u8]| {
        workdir.write("slurm.conf", text);
        workdir.ok("capstan import slurm.conf")
    };
    let expected = import(clean.as_bytes());
    assert!(expected.contains("tags: a100 h100 ib"), "{expected}");
    let typed = with_replacements(
        &clean,
        &[
            ("NodeName=", "NODENAME = "),
            (" CPUs=16", "\tcpus=\"16\""),
            ("RealMemory=64000", "RealMemory='64000'"),
            ("v100,v100-16g", "v100, v100-16g"),
            ("a100,h100,ib", "\"a100 h100 ib\""),
            ("Default=YES", "QOS= Default=yes DefaultTime= PriorityTier=\"\""),
            ("INFINITE", "Infinite"),
            ("GresTypes=gpu", "Licenses=\nPreemptType=\nGresTypes=gpu # ?"),
        ],
    );
    assert_eq!(import(&with_gbk(&typed)), expected);
    for text in saved_variants(&clean) {
        assert_eq!(import(text.as_bytes()), expected, "{text:?}");
        workdir.write("inner.conf", text);
        assert_eq!(import("\u{feff}INCLUDE \"inner.conf\"\r\n".as_bytes()), expected);
    }
    let [commas, spaces] = ["n1,n3", "n1 n3"].map(|list| clean.replace("n[1-4]", list));
    assert_eq!(import(spaces.as_bytes()), import(commas.as_bytes()));
}

#[test]
fn every_mistake_in_a_slurm_conf_and_its_includes_is_named() {
    let workdir = Cluster::empty();
    workdir
        .write("nodes.conf", with_gbk("NodeName=n[1-2] CPUs=four Feature=?\nInclude slurm.conf"));
    workdir.write(
        "slurm.conf",
        "Include nodes.conf\nInclude absent.conf\nPriorityType=priority/multifactr
        SchedulerTimeSlice=0 SlurmdUser=root\nPartitionName=a Nodes=n1,n22 Default=Yse MaxTme=5
        PartitonName=b Nodes=n2 MaxTime=soon\nKillWait 30\n",
    );
    assert_mistakes(
        workdir.run("capstan import slurm.conf"),
        &[
            "warning: slurm.conf, line 5: MaxTme: unknown key, left out; did you mean `MaxTime`?",
            "nodes.conf, line 1: CPUs: `four` is not a whole number",
            "nodes.conf, line 1: Feature: it is not UTF-8",
            "nodes.conf, line 2: slurm.conf includes itself",
            "slurm.conf, line 2: cannot read absent.conf",
            "slurm.conf, line 3: PriorityType: `priority/multifactr` is not one of",
            "slurm.conf, line 4: SchedulerTimeSlice: it must be more than 0",
            "slurm.conf, line 5: Default: `Yse` is not YES or NO",
            "slurm.conf, line 5: Nodes: no host or host group is called `n22`; did you mean `n2`?",
            "slurm.conf, line 6: MaxTime: ",
            "slurm.conf, line 6: PartitonName: unknown key; did you mean `PartitionName`?",
            "slurm.conf, line 7: `KillWait 30` is not KEY=VALUE",
        ],
    );
}

#[test]
fn a_script_runs_the_same_however_it_is_saved() {
    let cluster = Cluster::simple(2);
    let body = "cat > out <<END\nran \\\n$*\nEND\necho \"$CB_JOBNAME\" >> out\n";
    let with_directives = format!("#!/bin/sh\n#BSUB -J \"a b\"\n#SBATCH -J 'a b'\n{body}");
    for (clean, line, expected) in [
        (&with_directives, "csub -K job", "ran \na b\n"),
        (&with_directives, "bsub -K < job", "ran \na b\n"),
        (&with_directives, "sbatch -W job 1 2", "ran 1 2\na b\n"),
        (&format!("#!/bin/sh\n{body}"), "csub -K -J c ./job", "ran \nc\n"),
        (&format!("#!/bin/sh\n{body}"), "csub -K -J c ./job '1  2'", "ran 1  2\nc\n"),
        (&format!("#!/bin/sh\n{body}"), "bsub -K -J c ./job 1 2", "ran 1 2\nc\n"),
    ] {
        for text in saved_variants(clean).iter().chain([clean]) {
            cluster.write("job", text);
            cluster.ok(&format!("rm -f out; chmod +x job; {line}"));
            assert_eq!(cluster.read("out"), expected, "{line} of {text:?}");
        }
    }
}

#[test]
fn a_script_keeps_the_bytes_that_are_its_data() {
    let cluster = Cluster::simple(1);
    cluster.write("job", with_gbk("#!/bin/sh\n#SBATCH -J a\r\ncat > out <<E\n?,b\r\nE\n"));
    let result = cluster.run("sbatch -W job");
    assert!(
        result.stderr.contains("job, line 4: it ends in a CR that the first line lacks"),
        "{result:?}"
    );
    assert_eq!(fs::read(cluster.path("out")).unwrap(), with_gbk("?,b\r\n"));

    cluster.write("job", b"#!/bin/sh\ntail -n +4 \"$0\" > out\nexit\n\0\xff\r\n\r");
    cluster.ok("sbatch -W job");
    assert_eq!(fs::read(cluster.path("out")).unwrap(), b"\0\xff\r\n\r");
}

#[test]
fn every_mistake_in_a_script_is_named() {
    let cluster = Cluster::simple(1);
    for (command, prefix, queue, typo) in [
        ("csub", "#CSUB", "-q", "#CSBU"),
        ("bsub", "#BSUB", "-q", "#BUSB"),
        ("sbatch", "#SBATCH", "-p", "#SBTACH"),
    ] {
        let text = format!(
            "#!/bin/sh\n{prefix} -n two\n{prefix} {queue} qq\n{prefix} -J ?\n{typo} -n 1\n{prefix} -J 'a\ntrue\n"
        );
        cluster.write("job", with_gbk(&text));
        assert_mistakes(
            cluster.run(&format!("{command} job")),
            &[
                "warning: job, line 4: it is not UTF-8",
                &format!("warning: job, line 5: it is read as a comment; did you mean `{prefix}`?"),
                "job, line 2: -n: ",
                "job, line 3: no queue that you may use is called `qq`; did you mean `q`?",
                "job, line 6: a quote is not closed",
            ],
        );
        cluster.write("job", format!("#!/bin/sh\n{prefix} -J qq\n{prefix} {queue} qq\ntrue\n"));
        let refusal = "job, line 3: no queue is called `qq`; did you mean `q`?";
        assert_mistakes(cluster.run(&format!("{command} job")), &[refusal]);
        assert_mistakes(cluster.run(&format!("{command} {queue} other job")), &[]);
    }
    cluster.run("echo > job; csub job").refused("job is empty");
    assert!(cluster.json("cjobs -a").is_empty());
}

#[test]
fn every_name_in_a_script_that_the_cluster_lacks_is_named() {
    let cluster = Cluster::simple(1);
    cluster.ok("sacctmgr -i add account lab");
    let lines = ["-q qq", "-m hh1", "--qos nromal", "--account lba", "-R rusage[mme=1]"];
    cluster.write("job.sh", lines.map(|line| format!("#CSUB {line}\n")).concat() + "true\n");
    let printed = cluster.run("csub job.sh").stderr;
    for (line, near) in (1..).zip(["q", "h1", "normal", "lab", "mem"]) {
        let position = format!("job.sh, line {line}: ");
        let near = format!("did you mean `{near}`");
        assert!(
            printed.lines().any(|message| message.contains(&position) && message.contains(&near)),
            "{printed}"
        );
    }
}

#[test]
fn a_mistyped_list_of_users_is_named_and_so_is_the_key_behind_an_error() {
    let workdir = Cluster::empty();
    let check = |queue: &str| {
        let groups = "usergroups: [{name: team, members: ann}, {name: rd1, members: bob}]";
        workdir.write("cb.yaml", format!("cluster: {{hosts: h1}}\n{groups}\nqueues: {queue}"));
        workdir.run("capstan csadmin ckconfig cb.yaml")
    };
    for users in ["ann，bob", "ann;bob", "“ann bob”"] {
        check(&format!("[{{name: q, users: {users}}}]")).refused("line 3: queues.users: `");
    }
    for key in ["users: TEAM", "fairshare: '[taem, 9]'"] {
        let result = check(&format!("[{{name: q, {key}}}]"));
        assert!(
            result.code == Some(0) && result.stderr.contains("did you mean `team`"),
            "{result:?}"
        );
    }
    for queues in ["[{name: q, users: rd2 ann DOM\\eve jo@site}]", "[day, night]", "day night"] {
        assert_eq!(check(queues).stderr, "");
    }
    workdir.write("dir/cb.yaml", "cluster: {hosts: h1}\nqueus: q");
    workdir.run("capstan up -- true").refused("line 2: queus: unknown key");
}

#[test]
fn a_pack_and_a_list_of_hosts_are_read_as_they_are_saved() {
    let cluster = Cluster::simple(2);
    for text in saved_variants("-J a touch 'x y'\n\n# none\n-J b touch z\n") {
        cluster.write("pack", text);
        cluster.ok("csub -K -pack pack && rm 'x y' z");
    }
    cluster.write("hosts", "\u{feff}h1\r\n");
    cluster.ok("sbatch -W -w ./hosts --wrap true");
    cluster.write("pack", "-n x true\ntrue\n-J 'a true\n-I true\n");
    assert_mistakes(
        cluster.run("csub -pack pack"),
        &[
            "pack, line 1: -n: ",
            "pack, line 3: a quote is not closed",
            "pack, line 4: a pack cannot",
        ],
    );
}

const DUMP: &str = "QOS - 'high':Priority=9:Preempt='normal'
Account - 'lab':Fairshare=4:QOS='high,normal':GrpTRES='cpu=8,mem=1G'
Parent - 'lab'
User - 'ann':DefaultAccount='lab':MaxJobs=2
";

#[test]
fn a_dump_means_the_same_however_it_is_saved() {
    let cluster = Cluster::simple(1);
    let load = |text: &str| {
        cluster.write("in.cfg", text);
        cluster.ok("sacctmgr -i load in.cfg && sacctmgr dump file=out.cfg
            sacctmgr -i delete account lab && sacctmgr -i delete qos high");
        cluster.read("out.cfg")
    };
    let expected = load(DUMP);
    assert!(expected.contains("User - 'ann'"), "{expected}");
    let changes = [
        ("Account - 'lab'", "ACCOUNT-\"Lab\""),
        ("Fairshare=4", " fairshare = \"4\" "),
        ("high,normal", "High Normal"),
        ("cpu=8,mem=1G", "CPU=8, mem=1g"),
        ("MaxJobs=2", "\tMaxJobs=2:"),
    ];
    for text in saved_variants(DUMP).into_iter().chain([with_replacements(DUMP, &changes)]) {
        assert_eq!(load(&text), expected, "{text:?}");
    }
}

#[test]
fn every_mistake_in_a_dump_is_named() {
    let cluster = Cluster::simple(1);
    let changes = [
        ("Fairshare=4:QOS='high", "Fairshare=four:MaxJobs=many:QOS='hihg"),
        ("Parent - 'lab'", "Parent - 'lba'"),
        ("MaxJobs=2", "MaxJobs=2\nUsre - 'bob'\nAccount - 'x':Description='?'"),
    ];
    cluster.write("in.cfg", with_gbk(&with_replacements(DUMP, &changes)));
    assert_mistakes(
        cluster.run("sacctmgr -i load in.cfg"),
        &[
            "in.cfg, line 2: Fairshare: `four`",
            "in.cfg, line 2: MaxJobs: `many`",
            "in.cfg, line 2: no QOS is called `hihg`; did you mean `high`?",
            "in.cfg, line 3: no account above this line is called `lba`; did you mean `lab`?",
            "in.cfg, line 5: `Usre` is not one of",
            "in.cfg, line 6: it is not UTF-8",
        ],
    );
    assert_eq!(cluster.ok("sacctmgr -nP show qos format=name"), "normal\n");
}

#[test]
fn a_trace_is_played_the_same_however_it_is_saved_or_else_every_bad_line_is_named() {
    let clean = "; MaxProcs: 4
1 0 0 60 4 -1 -1 4 90 -1 1 7 3 -1 2 -1 -1 -1
2 10 0 30 2 -1 -1 2 90 -1 1 8 3 -1 2 -1 -1 -1
";
    let workdir = Cluster::empty();
    let wait = |text: &str| {
        workdir.write("t.swf", text);
        let figures = workdir.ok("capstan sim t.swf --json");
        serde_json::from_str::<serde_json::Value>(&figures).unwrap()["mean_wait_s"].as_f64()
    };
    let typed =
        with_replacements(clean, &[("MaxProcs: 4", "MAXPROCS:\"4\""), (" 60 ", " \"60\" ")]);
    let columns = ["\t", ","].map(|between| clean.replace(' ', between));
    for text in saved_variants(clean).iter().chain(&columns).chain([&typed]) {
        assert_eq!(wait(text), Some(25.0), "{text:?}");
    }
    workdir.write("t.swf", with_gbk(&format!("; ?\n{}3 4\n?\n", clean.replace(" 60 ", " 1,5 "))));
    assert_mistakes(
        workdir.run("capstan sim t.swf"),
        &["line 3: `1,5` is not a number", "line 5: it has 2 fields", "line 6: it is not UTF-8"],
    );
}
