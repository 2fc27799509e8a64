//! Checks that a job gets exactly the command, environment and files that `csub` was given.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt};

use crate::harness::{Cluster, Run, wait_for};

#[test]
fn a_command_is_a_shell_line_an_exact_argv_or_a_script() {
    let cluster = Cluster::simple(4);
    cluster.ok(
        "csub -K -o line 'echo a  b | tr a c' && csub -K -o argv printf '%s|' 'a  b' '$HOME' ''",
    );
    assert_eq!([cluster.read("line"), cluster.read("argv")], ["c b\n", "a  b|$HOME||"]);

    cluster.write("job.sh", "\u{feff}#!/bin/sh -e\r\n#CSUB -J from-script -n 2\r\n#CSUB -oo script.out # here\r\necho $CB_JOBNAME $LSB_DJOB_NUMPROC\r\nfalse\r\necho more\r\n");
    for (line, expected) in [
        ("job.sh", "from-script 2\n"),
        ("< job.sh", "from-script 2\n"),
        ("-n 3 ./job.sh", "from-script 3\n"),
    ] {
        assert_eq!(cluster.run(&format!("csub -K {line}")).code, Some(1));
        assert_eq!(cluster.read("script.out"), expected);
    }
    cluster.write("plain", "echo submitted");
    let id = cluster.submit("-H", "plain");
    cluster.ok(&format!("echo 'echo edited' > plain; cresume {id}"));
    assert_eq!(cluster.await_line(&format!("capstan-{id}.out")), "submitted");
}

#[test]
fn arguments_and_variables_arrive_byte_for_byte() {
    let cluster = Cluster::simple(1);
    let odd = OsStr::from_bytes(b"a,b\\c '\"\n\xff\xfe=$x");
    let mut csub = cluster.command("csub");
    csub.env("ODD", odd)
        .env("BASH_FUNC_f%%", "() {  echo 1,2\n}")
        .args(["-K", "-o"])
        .arg(OsStr::from_bytes(b"caf\xe9"));
    csub.args(["env", "-0"])
        .arg(OsStr::from_bytes(&[b"ARGUMENT=", odd.as_bytes()].concat()))
        .run()
        .ok();
    let seen = fs::read(cluster.path("").join(OsStr::from_bytes(b"caf\xe9"))).unwrap();
    for expected in [
        [b"ODD=", odd.as_bytes()].concat(),
        [b"ARGUMENT=", odd.as_bytes()].concat(),
        b"BASH_FUNC_f%%=() {  echo 1,2\n}".into(),
    ] {
        assert!(
            seen.split(|byte| *byte == 0).any(|variable| variable == expected),
            "{}",
            String::from_utf8_lossy(&expected)
        );
    }
}

#[test]
fn a_job_starts_clean_in_its_submitters_directory_and_umask() {
    let cluster = Cluster::simple(1);
    cluster.ok("mkdir sub; umask 027; csub -K -cwd sub -o out 'pwd; umask'; csub -K -o status grep -E '^Sig(Blk|Ign)' /proc/self/status; csub -K -o fds ls /proc/self/fd");
    assert_eq!(cluster.read("sub/out"), format!("{}\n0027\n", cluster.path("sub").display()));
    assert_eq!(cluster.read("status"), "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    assert_eq!(cluster.read("fds"), "0\n1\n2\n3\n");
}

#[test]
fn streams_go_to_the_files_that_were_named() {
    let cluster = Cluster::simple(2);
    cluster.ok("echo old | tee o e oo eo > in.3; mkdir logs");
    cluster
        .ok("csub -K -o o -e e 'echo 1; echo 2 >&2'; csub -K -oo oo -eo eo 'echo 1; echo 2 >&2'");
    assert_eq!(
        ["o", "e", "oo", "eo"].map(|name| cluster.read(name)),
        ["old\n1\n", "old\n2\n", "1\n", "2\n"]
    );
    cluster.ok("csub -K -J 'a[3]' -i in.%I -o %J.%I 'cat; echo $LSB_JOBINDEX >&2'; csub -K -o logs 'echo 4'");
    assert_eq!(["3.3", "logs/4.out"].map(|name| cluster.read(name)), ["old\n3\n", "4\n"]);
}

#[test]
fn an_output_file_that_cannot_be_opened_is_named_and_blocks_nobody() {
    let cluster = Cluster::simple(2);
    let job = cluster.await_state(cluster.submit("-o no/such", "true"), "EXIT");
    assert_eq!(
        job["reason"],
        "Could not start: cannot open the output file no/such: No such file or directory (os error 2)"
    );
    cluster.ok("mkfifo pipe");
    let stuck = cluster.submit("-o pipe", "true");
    cluster.ok(&format!("csub -K true; ckill {stuck}"));
    assert_eq!(cluster.await_state(stuck, "EXIT")["signal"], 2);
}

#[test]
fn the_environment_can_be_cut_down_or_made_by_a_login_shell() {
    let cluster = Cluster::simple(1);
    cluster.write(".profile", "export FROM_PROFILE=yes; cd /");
    let show = "'echo $A-$B-$FROM_PROFILE-$CB_QUEUE >> seen'";
    cluster.ok(&format!("export A=1 B=2 HOME=$PWD; csub -K -env none {show}; csub -K -env '~A,B=3' {show}; csub -K -L /bin/sh {show}"));
    assert_eq!(cluster.read("seen"), "---q\n-3--q\n--yes-q\n");
}

#[test]
fn a_job_waits_until_its_pre_execution_command_succeeds() {
    let cluster = Cluster::simple(1);
    cluster.ok("csub -K -E 'echo try >> log; test -e ready || ! touch ready' 'echo run >> log'");
    assert_eq!(cluster.read("log"), "try\ntry\nrun\n");
    assert!(
        cluster
            .ok("chist -l 1")
            .contains("pre-execution command failed with exit code 1; back in its queue")
    );
}

#[test]
fn arrays_dependencies_and_begin_times_order_real_jobs() {
    let cluster = Cluster::simple(4);
    cluster.ok("csub -H -J 'step[1-3]%1' 'echo $CB_JOBINDEX >> log'");
    let later = cluster.submit("-b +1h -J late", "echo late >> log");
    let last = cluster.submit("-w 'done(step) && ended(\"la*\")'", "echo last >> log");
    cluster.run("csub -w nobody true").refused("no recent job of yours has that name");
    cluster.run("csub -w 'done(99)' true").refused("job 99, which is not found");
    assert_eq!(
        cluster.json("cjobs 1").iter().map(|job| job["index"].clone()).collect::<Vec<_>>(),
        [1, 2, 3]
    );
    cluster.ok(&format!("cresume 1; csub -K -w 1 true; cmod -b +1s {later}"));
    cluster.await_state(last, "DONE");
    assert_eq!(cluster.read("log"), "1\n2\n3\nlate\nlast\n");
}

#[test]
fn a_pack_is_read_whole_before_any_of_it_is_submitted() {
    let cluster = Cluster::simple(2);
    cluster.write("pack", "-J a true\n-n x true\n");
    cluster.run("csub -pack pack").refused("pack, line 2: -n:");
    assert!(cluster.json("cjobs -a").is_empty());
    cluster.write(
        "pack",
        "# two good\n-J a 'echo $CB_PROJECT_NAME > out'\n\n-q nowhere true\n-w a touch 'x y'\n",
    );
    let result = cluster.run("csub --parsable -K -P shared -pack pack");
    assert_eq!(result.stdout, "1\n2\n");
    result.refused("pack, line 4: no queue is called `nowhere`");
    assert!(cluster.read("out") == "shared\n" && cluster.path("x y").exists());
}

#[test]
fn a_thousand_instant_jobs_all_finish_and_leave_no_zombie() {
    let cluster = Cluster::simple(8);
    cluster.ok("csub -K -J 'many[1-1000]' -o /dev/null 'echo $CB_JOBINDEX >> ran'");
    assert_eq!(cluster.ok("sort -n ran"), cluster.ok("seq 1000"));
    let children = |pid: &str| cluster.ok(&format!("cat /proc/{}/task/*/children", pid.trim()));
    let supervisor = children(&cluster.agents["h1"].child.id().to_string());
    // The burst's launchers stay for a moment after it.
    wait_for("the supervisor to have no children", || children(&supervisor).is_empty());
}

#[test]
fn each_end_is_mailed_unless_mail_is_off() {
    let cluster = Cluster::empty();
    let yaml = |program: &str| {
        format!(
            "cluster: {{hosts: [h1]}}\nqueues: [{{name: q}}]\ngeneral: {{mailprog: '{program}'}}"
        )
    };
    cluster
        .write("mail.sh", format!("(echo \"for $1\"; cat) >> {}", cluster.path("mail").display()));
    let program = format!("sh {}", cluster.path("mail.sh").display());
    let cluster = cluster.started(&yaml(":"));
    cluster.ok("csub -K -J quiet true");
    cluster.reconfigure(&yaml(&program)).ok();
    cluster.run("csub -K -J told 'exit 3'");
    wait_for("the mail", || cluster.read("mail").contains("Exited with exit code 3"));
    let mail = cluster.read("mail");
    let user = cluster.job(2)["user"].as_str().unwrap().to_owned();
    assert!(
        mail.starts_with(&format!("for {user}\nTo: {user}\nSubject: Job 2: <told>"))
            && !mail.contains("quiet"),
        "{mail}"
    );
}

#[test]
fn each_line_of_a_pack_has_its_own_environment_though_most_share_one() {
    let cluster = Cluster::simple(1);
    let line = |options: &str| format!("{options} 'echo $CB_JOBID $SHADE >> shades'\n");
    cluster.write(
        "pack",
        ["-q nowhere", "", "-env 'all,SHADE=red'", "-env 'all,SHADE=red'", ""].map(line).concat(),
    );
    cluster.run("SHADE=grey csub -K -pack pack").refused("no queue is called");
    assert_eq!(cluster.read("shades"), "1 grey\n2 red\n3 red\n4 grey\n");
}

#[test]
fn a_name_in_a_dependency_is_the_newest_job_that_has_it_whether_that_has_ended_or_not() {
    let cluster = Cluster::simple(1);
    cluster.ok("csub -H -J step true && csub -K -J step true && csub -H -J other true");
    assert_eq!(cluster.job(cluster.submit("-H -w step", "true"))["dependency"], "done(2)");
    cluster.submit("-H -J step", "true");
    assert_eq!(cluster.job(cluster.submit("-H -w step", "true"))["dependency"], "done(5)");
    assert_eq!(
        cluster.job(cluster.submit("-H -w 'st*'", "true"))["dependency"],
        "done(1) && done(2) && done(5)"
    );
}
