//! Checks that jobs run as their owners, and that a user cannot touch another user's jobs.

use serde_json::Value;

use crate::harness::{Cluster, has_namespaces, is_root};

const ANN: u32 = 4001;
const BOB: u32 = 4002;
const ONE_QUEUE: &str = "cluster: {hosts: [{name: h1, maxslots: 4}]}\nqueues: [{name: q}]";

fn listing(cluster: &Cluster, uid: u32, line: &str) -> Vec<Value> {
    serde_json::from_str(&cluster.run_as(uid, &format!("{line} --json")).ok()).unwrap()
}

#[test]
fn one_user_cannot_signal_change_or_read_anothers_job() {
    if is_root() {
        let cluster = Cluster::new(ONE_QUEUE);
        cluster.run_as(ANN, "echo 'echo $0 > script; sleep 99 # secret' | csub -J mine --label k=secret; csub -H true").ok();
        for line in [
            "ckill 1",
            "ckill -s USR1 1",
            "ckill -r 1",
            "cstop 1",
            "cresume 2",
            "crequeue 1",
            "cmod -W 1 1",
            "cswitch q 1",
            "ctop 2",
            "cbot 2",
            "claunch --job 1 h1 id",
        ] {
            cluster
                .run_as(BOB, &format!("USER=4001 LOGNAME=4001 {line}"))
                .refused("User permission denied");
        }
        cluster.run_as(BOB, "ckill -u all 0").refused("No matching job found");
        for line in ["cjobs -l 1", "chist 1", "cview 1", "csub -w 'exit(1, 3)' true"] {
            cluster.run_as(BOB, line).refused("is not found");
        }
        for line in ["reconfig", "qclose q", "hclose h1", "invite h1"] {
            cluster.run_as(BOB, &format!("csadmin {line}")).refused("not an administrator");
        }
        assert!(listing(&cluster, BOB, "cjobs -a -u all").is_empty());
        for private in [cluster.await_line("script"), "dir/state/capstan.db".into()] {
            assert!(
                cluster.run_as(BOB, &format!("cat {private}")).stderr.contains("Permission denied")
            );
        }
        cluster.run("claunch --job 1 h1 id").refused("User permission denied");

        cluster.reconfigure(&format!("{ONE_QUEUE}\ngeneral: {{user_view_alljobs: y}}")).ok();
        let seen = listing(&cluster, BOB, "cjobs -l 1").remove(0);
        assert!(seen["name"] == "mine" && !seen.to_string().contains("secret"), "{seen:#}");
        cluster.run_as(BOB, "cview 1").refused("User permission denied");
        assert_eq!([1, 2].map(|id| cluster.job(id)["state"].clone()), ["RUN", "PSUSP"]);
        assert!(
            listing(&cluster, ANN, "cjobs 1")[0]["command"].as_str().unwrap().contains("secret")
        );
    }
}

#[test]
fn a_jobs_paths_are_touched_only_as_its_owner() {
    if is_root() {
        let cluster = Cluster::new(ONE_QUEUE);
        cluster.ok("mkdir -m 700 closed; echo kept > roots; chmod 600 roots");
        for (options, what) in [
            ("-cwd closed", "enter the working directory"),
            ("-oo roots", "open the output file"),
            ("-i roots", "open the input file"),
        ] {
            let result = cluster.run_as(ANN, &format!("csub -K {options} true"));
            assert!(
                result.code == Some(127)
                    && result.stderr.contains(what)
                    && result.stderr.contains("Permission denied"),
                "{result:?}"
            );
        }
        assert_eq!(
            (cluster.read("roots"), cluster.host_status("h1")),
            ("kept\n".into(), "ok".into())
        );
    }
}

#[test]
fn names_and_groups_come_from_the_system() {
    if has_namespaces() {
        let mut cluster = Cluster::empty();
        cluster.write(
            "passwd",
            "root:x:0:0::/:/bin/sh\nann:x:4001:4001::/:/bin/sh\nbob:x:4002:4002::/:/bin/sh\n",
        );
        cluster.write("group", "root:x:0:\ncae:x:5000:ann\n");
        cluster.mounts =
            Some("mount --bind passwd /etc/passwd && mount --bind group /etc/group".into());
        let groups = "usergroups: [{name: cae, members: '@system'}]";
        let yaml = format!(
            "cluster: {{hosts: [h1], administrators: [bob]}}\n{groups}\nqueues: [{{name: q, users: cae}}]"
        );
        let cluster = cluster.started(&yaml);
        cluster.run_as(ANN, "csub -K -o out 'id -u; id -G'").ok();
        assert_eq!(
            (cluster.read("out"), cluster.job(1)["user"].clone()),
            ("4001\n4001 5000\n".into(), "ann".into())
        );
        assert_eq!(cluster.ok("stat -c %u out"), "4001\n");
        cluster.run_as(BOB, "csub -q q true").refused("bob may not use queue `q`");
        assert!(listing(&cluster, 4003, "cqueues").is_empty());

        cluster.write("group", "cae:x:5000:ann,bob\n");
        cluster.run_as(BOB, "csadmin reconfig && csub -K -o /dev/null true").ok();
        cluster.reconfigure(&format!("{yaml}\ngeneral: {{system_group_interval: 1s}}")).ok();
        cluster.write("group", "cae:x:5000:ann\n");
        crate::harness::wait_for("the next look-up", || {
            cluster.run_as(BOB, "csub -H -q q true").stderr.contains("may not use")
        });
    }
}

#[test]
fn root_needs_rootcanrun_and_an_agent_needs_root_for_other_users() {
    if is_root() {
        let cluster = Cluster::new(ONE_QUEUE);
        cluster.write("dir/cb.yaml", ONE_QUEUE);
        cluster.run("csadmin reconfig; csub true").refused("root may not submit jobs");

        cluster.write("own.yaml", format!("{ONE_QUEUE}\ngeneral: {{rootcanrun: yes}}"));
        let wait = crate::harness::until_exists("go");
        let up = cluster.start(&format!("exec setpriv --reuid {ANN} capstan up --dir own --config own.yaml -- sh -c 'echo > ready; {wait}'"));
        cluster.await_line("ready");
        assert!(
            cluster
                .run("CB_ENVDIR=own csub -K id")
                .stderr
                .contains("runs only its own user's jobs")
        );
        cluster.run_as(BOB, "capstan agent --dir own --name h1").refused("Permission denied");
        cluster.write("go", "");
        up.finish().ok();
    }
}
