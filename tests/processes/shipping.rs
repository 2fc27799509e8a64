//! Tests the tools for a policy that is in force: configuration history, rollback, `cjobs --why`,
//! and the replay of a fault.

use crate::harness::{Cluster, fixture, is_root, until_exists};

fn with_priority(policy: &str) -> String {
    format!(
        "cluster: {{hosts: [{{name: h1, maxslots: 1}}]}}\nqueues: [{{name: q, policies: {{priority: {policy}}}}}]"
    )
}

#[test]
fn any_configuration_comes_back_from_the_store_when_its_files_are_gone() {
    let mut cluster = Cluster::new(&with_priority("fifo"));
    cluster.run("csadmin rollback").refused("there has been no other configuration");
    cluster.submit("", &until_exists("go"));
    cluster.ok("csub -W 2 true; csub -W 1 true; csub -W 3 true");
    let order = |cluster: &Cluster| {
        cluster.json("cjobs -p").iter().map(|job| job["id"].to_string()).collect::<String>()
    };
    for module in ["contrary.wasm", "shortest-first.wasm"] {
        cluster.write("dir/site.wasm", fixture(module));
        cluster.reconfigure(&with_priority("site.wasm")).ok();
    }
    cluster.ok("csadmin reconfig; rm dir/site.wasm dir/cb.yaml");
    assert!(
        cluster.ok("csadmin rollback --dry-run").contains("job 4 would move from place 3 to 1")
    );
    assert_eq!(order(&cluster), "324");
    cluster.ok("csadmin rollback");
    assert_eq!(order(&cluster), "432");
    cluster.server = None;
    cluster.start_server();
    assert_eq!(order(&cluster), "432");
    cluster.ok("csadmin rollback 1");
    assert_eq!(order(&cluster), "234");
    cluster.run("csadmin rollback 9").refused("there is no configuration 9");

    let history = cluster.json("csadmin history");
    let user = cluster.job(1)["user"].clone();
    let actions: Vec<_> = history.iter().map(|entry| entry["action"].as_str().unwrap()).collect();
    assert_eq!(actions, ["start", "reconfig", "reconfig", "rollback to 2", "rollback to 1"]);
    assert!(
        history
            .iter()
            .all(|entry| entry["user"] == user && entry["in_force"] == (entry["serial"] == 5))
    );
    let digest = capstan_sandbox::digest(&fixture("contrary.wasm"));
    assert!(
        history[3]["policies"][0]["digest"] == digest
            && cluster.ok("csadmin history").contains(&format!("site.wasm@{digest:.12}"))
    );
    cluster.ok("csadmin history 2 --export old && csadmin ckconfig old/cb.yaml");
    assert_eq!(std::fs::read(cluster.path("old/site.wasm")).unwrap(), fixture("contrary.wasm"));
    cluster.run("csadmin history 3 --export old").refused("old is not empty");
    if is_root() {
        for command in ["history", "history 1 --export own", "rollback", "reconfig --dry-run"] {
            cluster.run_as(4001, &format!("csadmin {command}")).refused("administrator");
        }
    }
}

#[test]
fn why_gives_a_jobs_place_terms_hosts_obstacles_and_start() {
    let cluster = Cluster::new(
        "cluster: {hosts: [{name: 'h[1-2]', maxslots: 2}, {name: h3, maxslots: 2}, {name: other, maxslots: 2}]}
queues: [{name: q, hosts: 'h[1-3]', backfill: 1, policies: {priority: {module: multifactor, params: {weights: {jobsize: 80}}}}}]",
    );
    cluster.ok("csadmin hclose h3");
    let first = cluster.await_state(cluster.submit("-n 4 -W 30", &until_exists("go")), "RUN");
    cluster.ok("csub -n 4 -W 5 true; csub -J 'a[1-5]' true; csub -H true");
    let job = cluster.json("cjobs --why 2").remove(0);
    let ends = first["start_time"].as_f64().unwrap() + 1800.0;
    assert!((job["expected_start_time"].as_f64().unwrap() - ends).abs() < 60.0, "{job:#}");
    let printed = cluster.ok("cjobs --why 2").split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "Place 1 of 6 in queue q Score 30, from multifactor",
        "jobsize: 30",
        "Hosts ruled out host closed (1): h3 no free slot (2): h1, h2 not a host of queue q (1): other",
        "In its way job 1 Expected start",
    ] {
        assert!(printed.contains(part), "{printed}");
    }
    let why = |job: &str| cluster.json(&format!("cjobs --why '{job}'"))[0]["why"].clone();
    assert!(
        why("3[1]")["behind"] == "2"
            && why("3[4]")["place"] == 5
            && why("4")["place"].is_null()
            && why("1").is_null()
    );
    cluster.ok("sacctmgr modify qos normal set GrpJobs=1");
    assert!(
        why("2")["limits"][0].as_str().unwrap().starts_with("QOSGrpJobsLimit")
            && why("2")["in_the_way"][0] == "1"
    );
    cluster.run("cjobs --why 9").refused("Job <9> is not found");
}

#[test]
fn a_fault_is_made_again_from_its_file_alone() {
    let cluster = Cluster::new(&with_priority("{module: faulty.wasm, params: {fault: unlimited}}"));
    cluster.ok("csub -K -W 5 true; csub -K true");
    let file = cluster.policy("q", "priority")["fault_file"].as_str().unwrap().to_owned();
    assert!(cluster.ok("csadmin policies").contains(&format!("capstan policy replay {file}")));
    assert_eq!(cluster.ok(&format!("stat -c %a {file}")), "600\n");
    let elsewhere = Cluster::empty();
    std::fs::copy(file, elsewhere.path("fault.json")).unwrap();
    drop(cluster);

    let result = elsewhere.run("capstan policy replay fault.json");
    assert_eq!(result.code, Some(255));
    assert!(result.stdout.ends_with("row  run-limit\n  0        inf\nIt fails again, in the same way: its score for row 0 is NaN\n"), "{result:#?}");
    let mended = elsewhere.read("fault.json").replace("\"inf\"", "\"60.0\"");
    elsewhere.write("finite.json", mended);
    assert!(elsewhere.ok("capstan policy replay finite.json").ends_with("It does not fail now.\n"));
    assert!(
        elsewhere
            .run("capstan policy replay fault.json --module fifo")
            .stdout
            .contains("in another way: it refused its params")
    );
    elsewhere
        .run("head -c 300 fault.json > cut.json; capstan policy replay cut.json")
        .refused("cut.json is not a saved fault");
}
