//! Checks the limits on short text that expands to a great deal, such as patterns, host ranges,
//! array indices and YAML aliases.

use capstan_api::v1::{self, scheduler_client::SchedulerClient};
use tonic::transport::Channel;

use crate::harness::Cluster;

fn api(cluster: &Cluster) -> SchedulerClient<Channel> {
    SchedulerClient::new(capstan_api::socket::channel(cluster.path("dir/capstan.sock")))
}

/// Starts a controller with this many hosts, and no agent.
fn idle_cluster(hosts: u32) -> Cluster {
    let mut cluster = Cluster::empty();
    cluster.configure(&format!("cluster: {{hosts: ['h[1-{hosts}]']}}\nqueues: [{{name: q}}]"));
    cluster.start_server();
    cluster
}

fn held_job(options: v1::JobOptions) -> v1::NewJob {
    let command = Some(v1::payload::Command::Shell(b"true".into()));
    let payload = Some(v1::Payload { command, cwd: b"/".into(), ..Default::default() });
    v1::NewJob { options: Some(options), payload, held: true, ..Default::default() }
}

/// Submits the jobs in one request. Returns how many were accepted, and why the last job was
/// refused.
async fn submit(cluster: &Cluster, jobs: Vec<v1::NewJob>) -> (usize, String) {
    let results =
        api(cluster).submit(v1::SubmitRequest { jobs }).await.unwrap().into_inner().results;
    let accepted = results.iter().filter(|result| result.refusal.is_none()).count();
    (accepted, results.last().unwrap().refusal.clone().unwrap_or_default().message)
}

#[tokio::test]
async fn a_pattern_is_expanded_once_and_what_patterns_find_is_bounded() {
    let cluster = idle_cluster(1);
    let named = |name: &str| v1::JobOptions { name: Some(name.into()), ..Default::default() };
    let after =
        |text: String| held_job(v1::JobOptions { dependency: Some(text), ..named("later") });
    submit(&cluster, vec![held_job(named("p")); 2000]).await;

    let repeated = ["p*", "p**", "done('p*')"].repeat(5000).join("&&");
    assert_eq!(submit(&cluster, vec![after(repeated)]).await.0, 1);
    assert_eq!(cluster.job(2001)["dependency"].as_str().unwrap().matches("done(").count(), 2000);

    let varied: Vec<_> = (0..5000).map(|count| format!("numdone(p*, {count})")).collect();
    let (_, why) = submit(&cluster, vec![after(varied.join("&&"))]).await;
    assert!(why.contains("more than 250000 jobs"), "{why}");
    assert_eq!(submit(&cluster, vec![after("p*".into()); 1000]).await.0, 125);
    cluster.run("cmod -w 'p*' $(seq 2001 2126) 2001").refused("more than 250000 jobs");

    // A pattern matches earlier jobs of the same request, and a plain name means the newest job of
    // that name.
    let jobs = vec![
        after("l*r".into()),
        after("*ter".into()),
        held_job(named("new")),
        after("n* && p".into()),
    ];
    assert_eq!(submit(&cluster, jobs).await.0, 4);
    assert_eq!(cluster.job(2130)["dependency"], "done(2129) && done(2000)");
}

#[tokio::test]
async fn lists_of_hosts_indices_and_shared_environments_are_bounded_for_a_whole_request() {
    let cluster = idle_cluster(10_000);
    let on = |list: &str, minutes: u64| {
        let hosts = Some(v1::Names { names: vec![list.into()] });
        held_job(v1::JobOptions {
            hosts,
            run_limit_ms: Some(minutes * 60_000),
            ..Default::default()
        })
    };
    assert_eq!(
        submit(&cluster, vec![on("~h1", 1); 1000]).await.0,
        1000,
        "one class is resolved once"
    );
    let each_its_own = (1..=1000).map(|nth| on(&format!("h{nth}"), 1)).collect();
    assert_eq!(submit(&cluster, each_its_own).await.0, 1000);
    // The search for a similar name to suggest also reads every host, so it counts too.
    let mistaken = (1..=1000).map(|nth| on("h[1-10] no-host-is-called-that", nth)).collect();
    let (_, why) = submit(&cluster, mistaken).await;
    assert!(why.contains("more than 5000000 hosts"), "{why}");

    let array =
        |indices: &str| v1::NewJob { indices: indices.into(), ..held_job(Default::default()) };
    assert_eq!(submit(&cluster, vec![array("1-2000000,2000002-4000000"); 1000]).await.0, 1000);
    let (_, why) = submit(&cluster, vec![array("1-1000000:2,2-1000000:2"); 1000]).await;
    assert!(why.contains("array indices in ranges with steps"), "{why}");

    let mut jobs =
        vec![v1::NewJob { same_environment: true, ..held_job(Default::default()) }; 1000];
    jobs[0].same_environment = false;
    jobs[0].payload.as_mut().unwrap().environment =
        vec![format!("A={}", "x".repeat(997)).into(); 4000];
    let (accepted, why) = submit(&cluster, jobs).await;
    assert!(accepted == 501 && why.contains("bytes that its jobs share"), "{accepted}: {why}");
    let store_mb: u32 =
        cluster.ok("du -cm dir/state/capstan.db* | tail -1 | cut -f1").trim().parse().unwrap();
    assert!(store_mb < 100, "the environment is stored once, and the store has {store_mb} MB");
}

#[test]
fn selectors_neither_spell_an_array_out_nor_cut_it_to_shreds() {
    let cluster = idle_cluster(1);
    cluster.ok("csub -H -J 'a[1-4000000]' true");
    cluster.ok("ckill $(seq -f '1[%.0f]' 2000 2000 2000000) '1[3000000-4000000:2]'");
    assert_eq!(cluster.ok("squeue -h -j 1_1999-2001 -o %K"), "1999,2001\n");
    cluster.run("cjobs $(yes 1 | head -300)").refused("repeated selectors");
    cluster.run("ckill '1[2000001-2200000:3]' '1[2200001-2400000:3]'").refused("<1[2200001-");
    cluster.run("ckill '1[2400001-2999999:3]'").refused("more than 100000 ranges");
    cluster.ok("ckill '1[2500000]'");
    cluster.run("cjobs $(seq 100001)").refused("at most 100000 jobs");
    cluster.run("cjobs -J $(yes '*x' | head -9000 | tr -d '\\n')").refused("longer than any name");
}

#[test]
fn a_cb_yaml_that_stands_for_too_much_is_refused_by_name() {
    let cluster = Cluster::empty();
    let usual = "cluster: {hosts: [h1]}\nqueues: [q]";
    let doubled: String =
        (1..40).map(|nth| format!("k{nth}: &k{nth} [*k{0}, *k{0}]\n", nth - 1)).collect();
    let tags: Vec<_> = (0..200).map(|nth| format!("t{nth}")).collect();
    for (text, message) in [
        (
            format!("{usual}\na: &a {}\nb: [{}x]", "x".repeat(100_000), "*a,".repeat(3000)),
            "aliases",
        ),
        (format!("{usual}\nk0: &k0 x\n{doubled}"), "aliases"),
        (
            format!("{usual}\nx: {}{}", "[".repeat(300_000), "]".repeat(300_000)),
            "line 3: lists and maps nest",
        ),
        (format!("{usual}\nx:\n{}y", "- ".repeat(300_000)), "nest more than 128 deep"),
        (
            format!(
                "cluster: {{hosts: [{{name: 'h[1-99999]', tags: {}}}]}}\nqueues: [q]",
                tags.join(" ")
            ),
            "names in all",
        ),
    ] {
        cluster.write("cb.yaml", text);
        let result = cluster.run("ulimit -d 500000; capstan csadmin ckconfig cb.yaml");
        assert!(
            result.code == Some(255) && (result.stdout.clone() + &result.stderr).contains(message),
            "{message}: {result:#?}"
        );
    }
}

#[test]
fn an_error_that_quotes_a_long_argument_is_still_that_error() {
    let cluster = idle_cluster(1);
    for word in ["x".repeat(100_000), "队".repeat(30_000)] {
        cluster.write("word", word);
        let result = cluster.run("CB_PATIENCE=5 cjobs -q $(cat word)");
        assert!(
            result.stderr.starts_with("cjobs: no queue is called") && result.stderr.len() < 2000,
            "{result:?}"
        );
    }
}

#[test]
fn policies_run_where_address_space_is_limited() {
    let cluster = Cluster::empty();
    cluster.configure("cluster: {hosts: [h1]}\nqueues: [a, b, c, d]");
    let printed = cluster.ok("ulimit -v 4000000; capstan csadmin ckconfig \
        && capstan up -- sh -c 'csub -K -o /dev/null true && csadmin policies --json'");
    assert!(printed.matches(r#""status": "ok""#).count() == 16, "{printed}");
}
