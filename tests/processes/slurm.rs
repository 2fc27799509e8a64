//! Tests Slurm's scheduling model on real processes, with its commands, signals and time slices.

use crate::harness::{Cluster, is_root, until_exists, wait_for};

/// Starts the cluster that `capstan import` makes from this slurm.conf.
fn imported(conf: &str) -> Cluster {
    let mut cluster = Cluster::empty();
    cluster.write("slurm.conf", conf);
    cluster.ok("capstan import slurm.conf > dir/cb.yaml");
    cluster.start_server();
    cluster.start_agent("linux");
    cluster
}

/// Returns a shell line that keeps appending to a file for as long as the job is running.
fn keep_appending(file: &str) -> String {
    format!("for n in $(seq 9000); do echo >> {file}; sleep 0.01; done")
}

const QOS_SUSPEND_CONF: &str = "NodeName=linux CPUs=2
PreemptMode=Suspend,Gang
PreemptType=preempt/qos
PartitionName=normal Nodes=linux Default=NO  OverSubscribe=FORCE:1
PartitionName=low Nodes=linux Default=YES OverSubscribe=NO      PriorityTier=10 PreemptMode=requeue
PartitionName=hi  Nodes=linux Default=NO  OverSubscribe=FORCE:1 PriorityTier=30 PreemptMode=off";

#[test]
fn a_qos_suspends_its_victim_which_then_goes_on() {
    let cluster = imported(QOS_SUSPEND_CONF);
    cluster.ok("sacctmgr -i add qos urgent Preempt=normal");
    cluster.submit("-n 2", &keep_appending("victim"));
    cluster.await_line("victim");
    let both =
        format!("cat victim > before; sleep 0.3; cat victim > after; {}", until_exists("go"));
    cluster.submit("-q normal --qos urgent", &both);
    cluster.await_line("after");
    assert_eq!(cluster.read("before"), cluster.read("after"));
    assert_eq!(cluster.await_state(1, "SSUSP")["reason"], "Suspended to make room for job 2");
    cluster.write("go", "");
    wait_for("the victim to go on", || cluster.read("victim") != cluster.read("after"));
    assert_eq!(cluster.job(1)["attempts"], 1);
}

#[test]
fn jobs_that_share_a_slot_take_turns_and_all_finish() {
    let cluster = imported(
        "NodeName=linux\nPreemptMode=GANG\nSchedulerTimeSlice=1\nPartitionName=p Nodes=ALL OverSubscribe=FORCE:2",
    );
    for name in ["a", "b"] {
        let line = format!(
            "n=0; until [ -e go ] || [ $((n += 1)) -gt 9000 ]; do printf {name} >> turns; sleep 0.01; done"
        );
        cluster.submit("", &line);
    }
    let turns = || {
        let text = cluster.read("turns");
        text.as_bytes().chunk_by(u8::eq).count()
    };
    wait_for("two turns each", || turns() >= 4);
    let states: Vec<_> = cluster.json("cjobs").iter().map(|job| job["state"].to_string()).collect();
    assert_eq!(states.iter().filter(|state| state.contains("RUN")).count(), 1, "{states:?}");
    // If the jobs ran at the same time, the letters would alternate almost every time.
    assert!(turns() * 3 < cluster.read("turns").len(), "{}", cluster.read("turns"));
    cluster.write("go", "");
    cluster.await_state(1, "DONE");
    cluster.await_state(2, "DONE");
}

#[test]
fn a_victim_is_warned_and_then_gets_term_and_kill() {
    let cluster = imported(
        "NodeName=linux\nPreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nKillWait=1
        PartitionName=low Nodes=ALL GraceTime=1\nPartitionName=high Nodes=ALL PriorityTier=2",
    );
    let traps = "for s in INT TERM; do trap \"echo $s >> signals\" $s; done; echo > ready";
    cluster.submit("-q low", &format!("{traps}; {}", until_exists("never")));
    cluster.await_line("ready");
    cluster.ok("csub -K -q high true");
    let victim = cluster.await_state(1, "EXIT");
    assert_eq!(
        (&victim["reason"], &victim["exit_code"]),
        (&"Preempted by job 2".into(), &137.into())
    );
    assert_eq!(cluster.read("signals"), "TERM\nTERM\n");
}

#[test]
fn sprio_shows_the_policys_own_terms() {
    let cluster = imported(
        "PriorityType=priority/multifactor PriorityWeightQOS=1000 PriorityWeightTRES=CPU=30
        NodeName=linux CPUs=4\nPartitionName=p Nodes=ALL",
    );
    cluster.ok(
        "sacctmgr -i add qos high,half Priority=8 && sacctmgr -i modify qos half set priority=4",
    );
    cluster.ok("csadmin hclose all; csub --qos half --nice 7 -n 2 true; csub -H true; cmod --site-factor 3 1");
    let words = |line: &str| cluster.ok(line).split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(
        words("sprio"),
        "JOBID PARTITION PRIORITY SITE QOS NICE TRES 1 p 511 3 500 7 cpu=15"
    );
    cluster.run("sprio -j 9").refused("Job <9> is not found");
}

#[test]
fn accounts_are_listed_dumped_and_loaded_as_slurm_writes_them() {
    let [first, second] = [(); 2].map(|()| Cluster::simple(1));
    first.ok("sacctmgr -i ADD QOS high priority=9 Preempt=normal Flags=DenyOnLimit MaxTRESPerUser=gres/gpu=2
        sacctmgr -i add account Lab Description=\"Ann's lab: 2nd floor\" MaxWall=1-12 Fairshare=parent
        sacctmgr -i create user john account=lab,root DefaultAccount=lab QOS+=high
        sacctmgr -i modify user where name=john account=lab set GrpTRES=cpu=1500,mem=200,gres/gpu=50
        sacctmgr -i modify user john set GrpCPUs=-1");
    assert_eq!(
        first.ok(
            "sacctmgr -n -P list assoc where user=john format=Account,User%20,GrpTRES,MaxWall,QOS"
        ),
        "root|john|||high,normal\nlab|john|gres/gpu=50,mem=200M|1-12:00:00|high,normal\n"
    );
    first.ok("sacctmgr dump file=site.cfg");
    second.write("site.cfg", format!("\u{feff}{}", first.read("site.cfg").replace('\n', "\r\n")));
    second.ok("sacctmgr -i load file=site.cfg");
    let all = "for e in qos account user assoc; do sacctmgr --json show $e; done";
    assert_eq!(second.ok(all), first.ok(all));

    second.write("bad.cfg", "Account - 'new'\nParent - 'new'\nUser - 'x':MaxJobs=many\n");
    second.run("sacctmgr -i load file=bad.cfg").refused("bad.cfg, line 3: MaxJobs: `many`");
    second.run("sacctmgr -i modify user jhon set MaxJobs=1").refused("did you mean `john`");
    second.run("sacctmgr -i modify qos high set MaxJobz=1").refused("did you mean `MaxJobs`");
    assert_eq!(second.ok(all), first.ok(all));
    assert_eq!(second.ok("sacctmgr -nP show user withcoord where defaultaccount=lab format=user,prio,GrpWall,MaxSubmitJob"), "john|||\n");
    assert_eq!(second.ok("sacctmgr add user john,mary account=lab"), " Added mary in lab\n");
    assert!(
        second
            .run("sacctmgr modify qos high set GrpTRES=license/vcs=1")
            .stderr
            .contains("`license/vcs`, which cb.yaml does not have")
    );
    if is_root() {
        first.run_as(4001, "sacctmgr -i add qos mine").refused("administrator");
    }
}

#[test]
fn an_import_reads_what_sites_write_and_lists_what_it_leaves_out() {
    let workdir = Cluster::empty();
    workdir.write("nodes.conf", "nodename=DEFAULT realmemory=2000 Sockets=2 CoresPerSocket=3\nNODENAME=g[1-2] Gres=gpu:a100:4 Weight=3\n");
    workdir.write(
        "slurm.conf",
        "\u{feff}# site\r\nSlurmctldHost=head\r\nInclude nodes.conf\r\nPartitionName=DEFAULT MaxTime=1-0\r\n\
         PartitionName=gpu Nodes=g1,\\\r\n  g2 \\\r\n  Default=Yes # all\r\n",
    );
    let import = workdir.run("capstan import slurm.conf > site.yaml");
    for left_out in ["SlurmctldHost=head (slurm.conf, line 2)", "Weight=3 (nodes.conf, line 2)"] {
        assert!(import.stderr.contains(left_out), "{import:#?}");
    }
    let job = "csub -K -o out -n 12 -R 'a100 rusage[mem=4000:gpu=8/job]' 'echo $CB_MCPU_HOSTS $CUDA_VISIBLE_DEVICES'";
    workdir.ok(&format!("capstan up --dir dir --config site.yaml --all-hosts -- {job}"));
    assert_eq!(workdir.read("out").replace("g2", "g1"), "g1 6 g1 6 0,1,2,3\n");

    workdir.write(
        "slurm.conf",
        "DefMemPerCPU=9 MinJobAge=0\nNodeName=a Feature=nvme\nNodeName=b Gres=nvme:1
        PartitionName=none Nodes=ALL DefMemPerNode=UNLIMITED\nPartitionName=DEFAULT DefMemPerCPU=5
        PartitionName=own Nodes=ALL DefMemPerNode=70",
    );
    let yaml = workdir.ok("capstan import slurm.conf");
    let kept: Vec<_> = yaml
        .lines()
        .map(str::trim)
        .filter(|line| line.contains("resspec") || line.contains("tags"))
        .collect();
    assert_eq!(kept, ["resspec: rusage[mem=70M/host]"]);

    workdir.write("slurm.conf", "NodeName=n1 CPUs=four\nPartitionName=p Nodes=n1");
    workdir.run("capstan import slurm.conf").refused("line 1: CPUs: `four` is not a whole number");
}

#[test]
fn an_import_carries_the_depth_and_the_window_of_backfill_over() {
    let workdir = Cluster::empty();
    let import = |parameters: &str| {
        workdir.write("slurm.conf", format!("{parameters}\nNodeName=a\nPartitionName=p Nodes=a"));
        let import = workdir.run("capstan import slurm.conf");
        let lines =
            import.stdout.lines().map(str::trim).filter(|line| line.starts_with("backfill"));
        (lines.collect::<Vec<_>>().join(", "), import.stderr)
    };
    assert_eq!(import("").0, "backfill: 500, backfill_window: 1d");
    assert_eq!(
        import("SchedulerParameters=bf_max_job_test=20000,bf_window=10080,bf_interval=60").0,
        "backfill_interval: 60, backfill: 20000, backfill_window: 7d"
    );
    let (kept, warnings) = import("SchedulerParameters=bf_max_job_test=many");
    assert!(kept.starts_with("backfill: 500,") && warnings.contains("bf_max_job_test=many"));
}

#[test]
fn import_finds_kill_invalid_depend_in_either_list() {
    let cluster = Cluster::empty();
    for (line, expected) in [
        ("DependencyParameters=kill_invalid_depend", true),
        ("SchedulerParameters=defer,kill_invalid_depend", true),
        ("DependencyParameters=max_depend_depth=3", false),
    ] {
        cluster
            .write("slurm.conf", format!("NodeName=a CPUs=1\nPartitionName=p Nodes=a\n{line}\n"));
        let yaml = cluster.ok("capstan import slurm.conf 2> /dev/null");
        assert_eq!(yaml.contains("kill_invalid_depend: true"), expected, "{yaml}");
    }
}
