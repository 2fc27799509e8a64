//! Tests the native commands' listings, job control and handling of bad input.

use crate::harness::{CAPSTAN, Cluster, until_exists, wait_for};

/// Returns one line of `text`, counted from 0, with single spaces between its words.
fn words(text: &str, line: usize) -> String {
    text.lines().nth(line).unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn listings_show_jobs_queues_hosts_and_resources() {
    let hosts = "hosts: [{name: h1, maxslots: 2, gpus: 2, tags: fpga}], resources: [{name: vcs, count: 5, description: Simulator}]";
    let cluster = Cluster::new(&format!(
        "cluster: {{{hosts}}}\nqueues: [{{name: q, priority: 3, description: 通用, usermaxslots: 9}}]"
    ));
    assert_eq!(cluster.run("cjobs").stderr, "No unfinished job found\n");
    cluster.ok("csub -K -J over true; csub -J busy -n 2 -R 'rusage[gpu=0.25:vcs=2]' sleep 99; csub -J next true");

    let jobs = cluster.ok("cjobs");
    assert_eq!(words(&jobs, 0), "JOBID USER STAT QUEUE FROM_HOST EXEC_HOST JOB_NAME SUBMIT_TIME");
    assert!(
        words(&jobs, 1).contains(" RUN q ")
            && words(&jobs, 1).contains(" 2*h1 busy ")
            && jobs.lines().count() == 3,
        "{jobs}"
    );
    assert_eq!(
        words(&cluster.ok("cjobs -p -noheader"), 1),
        "Needs 1 slot, and can have 0; no free slot (h1)"
    );
    assert!(cluster.ok("cjobs -l 3").contains("PRIORITY: arrival -3"));
    for (options, expected) in [
        ("-a", &[2, 3, 1][..]),
        ("-r", &[2]),
        ("-d", &[1]),
        ("-J 'n*'", &[3]),
        ("-m h1", &[2]),
        ("-u nobody", &[]),
        ("-P other", &[]),
    ] {
        let listed = cluster.json(&format!("cjobs {options}"));
        let ids: Vec<_> = listed.iter().map(|job| job["id"].clone()).collect();
        assert_eq!(ids, expected, "{options}");
    }
    let queues = cluster.ok("cqueues");
    assert_eq!(
        [0, 1].map(|line| words(&queues, line)),
        [
            "QUEUE_NAME PRIO STATUS MAX JL/U JL/P JL/H NJOBS PEND RUN SUSP",
            "q 3 Open:Active - 9 - - 3 1 2 0"
        ]
    );
    assert!(cluster.ok("cqueues -l").contains("  -- 通用"));
    assert_eq!(words(&cluster.ok("chosts"), 1), "h1 closed_Full - 2 2 2 0 0 0 1.5");
    assert_eq!(words(&cluster.ok("chosts -s"), 1), "vcs 5 2 cluster");
    assert_eq!(
        words(&cluster.ok("cinfo vcs"), 1),
        "vcs Numeric Dec No No Simulator (5 for the cluster, 2 reserved)"
    );
    let host = cluster.json("chosts").remove(0);
    assert!(
        host["load"]["mem"].as_f64() > Some(0.0)
            && host["load"]["mem"].as_f64() < host["resources"][0]["total"].as_f64(),
        "{host:#}"
    );
}

#[test]
fn jobs_are_signalled_moved_changed_and_requeued() {
    let cluster =
        Cluster::new("cluster: {hosts: [{name: h1, maxslots: 1}]}\nqueues: [{name: q}, {name: r}]");
    let first = cluster.submit(
        "",
        &format!("trap 'echo got > signalled' USR1; echo >> runs; {}", until_exists("go")),
    );
    cluster.await_line("runs");
    cluster.ok("for name in a b c d; do csub -J $name \"printf $name >> order\"; done");
    assert_eq!(cluster.ok("ckill -s usr1 1"), "Job <1> is being signaled\n");
    cluster.await_line("signalled");
    assert_eq!(cluster.ok("ctop 4"), "Job <4> has been moved to position 1 from top.\n");
    assert_eq!(
        cluster
            .ok("cbot 2; cswitch r 3; cmod -W 5 -J renamed 3; ckill -J d; crequeue 1")
            .lines()
            .count(),
        5
    );
    wait_for("its second run", || cluster.read("runs") == "\n\n");
    cluster.write("go", "");
    assert_eq!(cluster.await_state(first, "DONE")["attempts"], 2);
    wait_for("the rest", || cluster.json("cjobs").is_empty());
    assert_eq!(cluster.read("order"), "cba");
    let changed = cluster.job(3);
    assert!(
        changed["queue"] == "r" && changed["name"] == "renamed" && changed["run_limit_s"] == 300.0,
        "{changed:#}"
    );

    cluster.run("ckill 1").refused("Job has already finished");
    cluster.ok("crequeue 5");
    cluster.await_state(5, "DONE");
    let events: Vec<_> = cluster.json("chist 1")[0]["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(|event| words(event["text"].as_str().unwrap(), 0)[..7].to_owned())
        .collect();
    assert_eq!(events, ["Started", "Sent si", "Requeue", "Started", "Done su"]);
}

#[test]
fn queues_and_hosts_are_closed_and_opened() {
    let cluster = Cluster::simple(1);
    cluster
        .run("csadmin qclose -C 'moving house' q; csub true")
        .refused("queue `q` is closed: moving house");
    cluster.ok("csadmin qopen q; csadmin qinact q; csadmin hclose -C fan h1");
    let id = cluster.submit("", "true");
    assert_eq!(
        (cluster.job(id)["reason"].clone(), cluster.host_status("h1")),
        ("Queue q is inactive".into(), "closed_Adm".into())
    );
    assert!(cluster.ok("csadmin qact all; chosts -l").contains("COMMENT: fan"));
    assert_eq!(cluster.job(id)["state"], "PEND");
    cluster.ok("csadmin hopen all");
    cluster.await_state(id, "DONE");
}

#[test]
fn cview_follows_a_job_from_before_its_start_to_its_end() {
    let cluster = Cluster::simple(1);
    let id = cluster
        .submit("-H -e err", &format!("echo one; echo bad >&2; {}; echo two", until_exists("go")));
    cluster.run("cview 1").refused("has not started");
    let follower = cluster.start("cview -f 1");
    cluster.ok(&format!("cresume {id}"));
    wait_for("the first line", || follower.so_far().stdout == "one\n");
    cluster.write("go", "");
    assert_eq!([follower.finish().ok(), cluster.ok("cview -e 1")], ["one\ntwo\n", "bad\n"]);
}

#[test]
fn bad_input_gets_one_message_and_changes_nothing() {
    let cluster = Cluster::simple(1);
    cluster.write("wide.sh", b"\xff\xfe#\0!\0");
    cluster.write(
        "indent.yaml",
        "cluster:\n  name: a\n  hosts:\n  - name: h1\n enterprise: yes\nqueues: {name: q}",
    );
    cluster.write(
        "twice.yaml",
        "cluster: {hosts: [h1]}\nqueues: [{name: q}]\nusergroups:\n- name: rd1\n- name: rd1\n",
    );
    for (line, message) in [
        ("csub", "give a command"),
        ("csub ''", "it has no command"),
        ("csub -n 99999999999 true", "not a number of slots"),
        ("csub -n 2 true", "it asks for 2 slots"),
        ("csub -M lots true", "not a size"),
        ("csub -R 'rusage[mem' true", "has no `]`"),
        ("csub -q qq true", "did you mean `q`?"),
        ("csub -b 25:61 true", "not a time"),
        ("csub -J %3 true", "only an array"),
        ("csub --label 'a b=c' true", "cannot name a label"),
        ("csub -I -o out true", "takes no -o"),
        ("csub wide.sh", "UTF-16"),
        ("cjobs 7", "Job <7> is not found"),
        ("cjobs seven", "not a job id"),
        ("cjobs 18446744073709551615", "is not found"),
        ("cjobs -q nowhere", "no queue is called"),
        ("ckill", "name a job"),
        ("ckill -s LOUD 1", "not a signal"),
        ("ckill -s 999 1", "there is no signal 999"),
        ("cmod 1", "give what to change"),
        ("claunch h1 true", "not part of a job"),
        ("chosts h9", "no host or host group is called `h9`"),
        ("cqueues r", "no queue that you may use"),
        ("cinfo men", "did you mean `mem`?"),
        ("csadmin invite h1", "listens for no hosts"),
        ("csadmin ckconfig /dev/zero", "not a regular file"),
        ("csadmin ckconfig indent.yaml", "line 5"),
        (
            "csadmin ckconfig twice.yaml",
            "line 5: usergroups.name: user group `rd1` is defined twice",
        ),
        ("CB_ENVDIR=nowhere cjobs", "no cluster answers"),
        ("capstan agent --dir dir --name h1", "already running"),
        ("capstan agent --dir dir --name h9", "host `h9` is not in cb.yaml"),
        ("capstan agent --dir other --join nonsense", "not a whole Capstan token"),
        ("capstan up --dir /dev/null/x -- true", "cannot make /dev/null/x"),
    ] {
        let result = cluster.run(line);
        assert!(
            result.stderr.lines().filter(|line| !line.contains("WARN")).count() <= 2,
            "{line}: {result:#?}"
        );
        result.refused(message);
    }
    assert!(cluster.json("cjobs -a").is_empty());
}

#[test]
fn every_command_has_help_under_its_own_name() {
    let cluster = Cluster::simple(1);
    for name in cluster.ok("ls dir/bin").lines().filter(|name| *name != "capstan") {
        let help = cluster.ok(&format!("{name} --help"));
        assert!(help.replace('\n', " ").contains(&format!("Usage: {name} ")), "{help}");
        assert_eq!(help, cluster.ok(&format!("{CAPSTAN} {name} --help")));
    }
}
