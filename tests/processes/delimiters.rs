//! Checks that users' text cannot break delimited listings, labels or output paths.

use crate::harness::Cluster;

#[test]
fn a_name_is_one_field_of_every_delimited_listing() {
    let cluster = Cluster::simple(1);
    cluster.run(
        "sbatch -W -o /dev/null -J 'x|COMPLETED|0:0' --comment 'y JobState=COMPLETED' --wrap false",
    );
    cluster.ok("sacctmgr -i add account lab Description='a|b'");
    for (line, expected) in [
        ("sacct -nXP -o jobid,jobname,state,exitcode", r"1|x\x7cCOMPLETED\x7c0:0|FAILED|1:0"),
        ("sacct -nXp --delimiter=: -o jobname,exitcode", r"x|COMPLETED|0\x3a0:1:0:"),
        ("sacct -nXP --delimiter='^|^' -o jobname,state", "x|COMPLETED|0:0^|^FAILED"),
        ("squeue -h -t all -o '%i|%j|%T'", r"1|x\x7cCOMPLETED\x7c0:0|FAILED"),
        ("squeue -h -t all -O 'name:|,state:'", r"x\x7cCOMPLETED\x7c0:0|FAILED"),
        ("squeue -h -t all -o %j", "x|COMPLETED|0:0"),
        (r#"bjobs -a -noheader -o "name stat delimiter='|'""#, r"x\x7cCOMPLETED\x7c0:0|EXIT"),
        ("sacctmgr -nP show account lab format=account,description", r"lab|a\x7cb"),
        ("scontrol -o show job 1 | grep -o 'JobState=[A-Z]*'", "JobState=FAILED"),
    ] {
        assert_eq!(cluster.ok(line).trim_end(), expected, "{line}");
    }
}

#[test]
fn an_option_is_recorded_under_its_own_name() {
    let cluster = Cluster::simple(1);
    cluster.ok("srun --gpu-bind=closest --whole --threads-per-core=1 true; bsub -H -Ne true");
    let labels = |id| cluster.job(id)["labels"].clone();
    assert_eq!(
        [&labels(1)["gpu-bind"], &labels(1)["whole"], &labels(1)["threads-per-core"]],
        ["closest", "yes", "1"]
    );
    assert_eq!(labels(2)["Ne"], "yes");
}

#[test]
fn a_name_in_a_path_stays_in_its_folder() {
    let cluster = Cluster::simple(1);
    cluster.ok("mkdir -p in/logs; cd in; for name in ../up logs/down; do sbatch -W -J $name -o %x.out --wrap true; done");
    assert_eq!(cluster.ok("find . -name '*.out' | sort"), "./in/___up.out\n./in/logs/down.out\n");
}

/// The test asks for every field that a command has, so that a new field with users' text cannot be
/// forgotten.
#[test]
fn no_field_of_a_job_holds_a_delimiter() {
    let cluster = Cluster::new("cluster: {hosts: [{name: h1, tags: a b}]}\nqueues: [{name: q}]");
    cluster.ok("csub -H true; csub -H true; mkdir 'x|y'");
    let both = "-J 'x|y' -o 'x|y' -e 'x|y' -i 'x|y'";
    cluster.ok(&format!(
        "cd 'x|y'; bsub {both} -P 'x|y' -Jd 'x|y' -g 'x|y' -G 'x|y' -R 'a||b' -w '1||2' 'x|y'
        sbatch {both} --comment 'x|y' --wckey 'x|y' -C 'a|b' -d 'afterok:1?afterok:2' --wrap 'x|y'"
    ));
    let refusal = cluster.run("bjobs -o no_such_thing_at_all").stderr;
    let lsf = refusal.split_once("only these: ").unwrap().1.trim();
    let sacct = cluster.ok("sacct -e").trim().replace('\n', ",");
    let letters = "iAFKjuUgGaqPtTrRQpyCcDmbfWhlLMVSeENnxBYvZokw";
    let squeue: Vec<_> = letters.chars().map(|letter| format!("%{letter}")).collect();
    for (line, fields) in [
        (format!(r#"bjobs -o "{lsf} delimiter='|'""#), lsf.split(' ').count()),
        (format!("sacct -P -o {sacct}"), sacct.split(',').count()),
        (format!("squeue -o '{}'", squeue.join("|")), squeue.len()),
    ] {
        let listing = cluster.ok(&line);
        assert_eq!(listing.lines().count(), 5, "{listing}");
        for row in listing.lines() {
            assert_eq!(row.split('|').count(), fields, "{row}");
        }
    }
}
