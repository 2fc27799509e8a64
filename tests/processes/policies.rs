//! Tests swapping policies, refusing bad policies, and containing policies that fail later.

use crate::harness::{Cluster, fixture, until_exists, wait_for};

/// Returns a cb.yaml with these queues, and hosts `h1` and `h2` of one slot each.
fn with_queues(queues: &str) -> String {
    format!("cluster: {{hosts: [{{name: 'h[1-2]', maxslots: 1}}]}}\nqueues: [{queues}]")
}

fn with_priority(policy: &str) -> String {
    with_queues(&format!(
        "{{name: q, hosts: h1, policies: {{priority: {policy}}}}}, {{name: other, hosts: h2}}"
    ))
}

/// Gives each queue a running job and three pending jobs, and then calls `swap`. Returns the order
/// in which each queue's pending jobs ran afterwards.
fn orders_around(cluster: &Cluster, swap: impl FnOnce()) -> [String; 2] {
    cluster.ok("rm -f go q other");
    let mut running = Vec::new();
    let mut waiting = Vec::new();
    for queue in ["q", "other"] {
        running.push(cluster.submit(&format!("-q {queue}"), &until_exists("go")));
        waiting.extend([("a", 30), ("b", 10), ("c", 20)].map(|(name, limit)| {
            cluster.submit(&format!("-q {queue} -W {limit}"), &format!("printf {name} >> {queue}"))
        }));
    }
    swap();
    for id in &running {
        assert_eq!(cluster.job(*id)["state"], "RUN");
    }
    cluster.write("go", "");
    for id in running.iter().chain(&waiting) {
        assert_eq!(cluster.await_state(*id, "DONE")["attempts"], 1);
    }
    ["q", "other"].map(|queue| cluster.read(queue))
}

#[test]
fn a_priority_swap_changes_who_starts_next_in_that_queue_alone() {
    let cluster = Cluster::new(&with_priority("fifo"));
    assert_eq!(orders_around(&cluster, || ()), ["abc", "abc"]);
    assert_eq!(
        orders_around(&cluster, || _ = cluster.reconfigure(&with_priority("shortest-first")).ok()),
        ["bca", "abc"]
    );
    cluster.write("dir/site.wasm", fixture("contrary.wasm"));
    assert_eq!(
        orders_around(&cluster, || _ = cluster.reconfigure(&with_priority("site.wasm")).ok()),
        ["cba", "abc"]
    );

    let digest = cluster.policy("q", "priority")["digest"].clone();
    cluster.write("dir/site.wasm", fixture("shortest-first.wasm"));
    assert_eq!(orders_around(&cluster, || _ = cluster.ok("csadmin reconfig")), ["bca", "abc"]);
    assert_ne!(cluster.policy("q", "priority")["digest"], digest);
}

/// Returns the result of `decide` under three policies: the built-in, a site's module, and that
/// module's file overwritten with the built-in's bytes. `decide` is given the function that makes
/// the swap.
fn decisions_across_swaps<T>(
    kind: &str,
    built_in: &str,
    yaml: impl Fn(&str) -> String,
    decide: impl Fn(&Cluster, &dyn Fn()) -> T,
) -> [T; 3] {
    let cluster = Cluster::new(&yaml(built_in));
    let swap = |bytes: &str| {
        cluster.write("dir/site.wasm", fixture(bytes));
        assert!(
            cluster
                .reconfigure(&yaml("site.wasm"))
                .ok()
                .contains(&format!("Queue q: {kind} policy"))
        );
        assert_eq!(cluster.policy("other", kind)["module"], built_in);
    };
    let swaps: [&dyn Fn(); 3] =
        [&|| (), &|| swap("contrary.wasm"), &|| swap(&format!("{built_in}.wasm"))];
    swaps.map(|swap| {
        let decision = decide(&cluster, swap);
        cluster.ok("ckill -r -u all 0");
        assert!(cluster.policy("q", kind)["calls"].as_u64() > Some(0));
        decision
    })
}

#[test]
fn a_host_order_swap_changes_where_the_next_job_goes() {
    let yaml = |module: &str| {
        let queues = format!(
            "[{{name: q, resspec: 'order[slots]', policies: {{host_order: {module}}}}}, {{name: other, resspec: 'order[slots]'}}]"
        );
        format!(
            "cluster: {{hosts: [{{name: small, maxslots: 3}}, {{name: big, maxslots: 9}}]}}\nqueues: {queues}"
        )
    };
    let hosts = decisions_across_swaps("host_order", "resource-order", yaml, |cluster, swap| {
        let running = cluster.submit("-m small", "sleep 99");
        swap();
        assert_eq!(cluster.job(running)["state"], "RUN");
        assert_eq!(cluster.job(cluster.submit("-q other", "sleep 99"))["hosts"][0], "big");
        cluster.job(cluster.submit("-q q", "sleep 99"))["hosts"][0].clone()
    });
    assert_eq!(hosts, ["big", "small", "big"]);
}

#[test]
fn a_preemption_swap_changes_the_victim() {
    let yaml = |module: &str| {
        with_queues(&format!(
            "{{name: other, priority: 1}}, {{name: q, priority: 9, preemption: other, policies: {{preemption: {module}}}}}"
        ))
    };
    let victims = decisions_across_swaps("preemption", "least-loss", yaml, |cluster, swap| {
        let [older, newer] = [(); 2].map(|()| cluster.submit("-q other", "sleep 99"));
        swap();
        cluster.await_state(cluster.submit("-q q", "sleep 99"), "RUN");
        [older, newer].map(|id| cluster.job(id)["state"].clone())
    });
    assert_eq!(victims, [["RUN", "PEND"], ["PEND", "RUN"], ["RUN", "PEND"]]);
}

#[test]
fn a_fair_share_swap_changes_whose_turn_it_is() {
    if crate::harness::is_root() {
        let yaml = |module: &str| {
            with_queues(&format!(
                "{{name: q, fairshare: '[default, 1]', policies: {{fairshare: {module}}}}}, {{name: other}}"
            ))
        };
        let next = decisions_across_swaps("fairshare", "dynamic-share", yaml, |cluster, swap| {
            let submit = |uid| {
                cluster
                    .run_as(uid, "csub --parsable -q q -o /dev/null sleep 99")
                    .ok()
                    .trim()
                    .parse::<u64>()
                    .unwrap()
            };
            let [busy, ending, of_busy_user, of_idle_user] = [4001, 4001, 4001, 4002].map(submit);
            swap();
            cluster.ok(&format!("ckill -r {ending}"));
            [busy, of_busy_user, of_idle_user].map(|id| cluster.job(id)["state"].clone())
        });
        assert_eq!(next, [["RUN", "PEND", "RUN"], ["RUN", "RUN", "PEND"], ["RUN", "PEND", "RUN"]]);
    }
}

#[test]
fn a_bad_reconfig_names_its_cause_and_changes_nothing() {
    let mut cluster = Cluster::new(&with_priority("shortest-first"));
    cluster.write("dir/text.wasm", "hello");
    cluster.write("dir/core.wasm", b"\0asm\x01\0\0\0");
    cluster.write("dir/cut.wasm", &fixture("fifo.wasm")[..2000]);
    let before = cluster.policy("q", "priority")["digest"].clone();
    let order = orders_around(&cluster, || {
        for (policy, cause) in [
            ("[", "cb.yaml: line "),
            ("absent.wasm", "cannot read the policy module `absent.wasm`"),
            ("fofo", "did you mean `fifo`"),
            ("text.wasm", "it is not a WebAssembly component"),
            ("core.wasm", "a core WebAssembly module"),
            ("cut.wasm", "not a valid WebAssembly component"),
            (
                "least-loss",
                "does not export the interface capstan:policy/priority@1.0.0; it exports preemption",
            ),
            ("{module: fifo, params: {speed: 9}}", "it refused its params"),
            ("{module: contrary.wasm, params: {by: colour}}", "the column `colour`"),
            ("{module: faulty.wasm, params: {fault: loop, early: true}}", "past its deadline"),
            (
                "{module: faulty.wasm, params: {fault: nan}}",
                "failed when it was tried on the waiting jobs",
            ),
        ] {
            cluster.reconfigure(&with_priority(policy).replace("other", "renamed")).refused(cause);
        }
    });
    assert_eq!(order, ["bca", "abc"]);
    cluster
        .reconfigure(&(with_priority("shortest-first") + "\ngeneral: {policy_memory: 64K}"))
        .refused("memory limit of 64K");
    assert!(
        cluster
            .json("csadmin policies")
            .iter()
            .all(|policy| policy["status"] == "ok" && policy["faults"] == 0)
    );
    cluster.server = None;
    cluster.start_server();
    let log = cluster.server.as_ref().unwrap().so_far().stderr;
    assert!(log.contains("differs from the configuration in force"));
    assert_eq!(
        (
            cluster.policy("q", "priority")["digest"].clone(),
            cluster.policy("other", "priority")["module"].clone()
        ),
        (before, "fifo".into())
    );
}

#[test]
fn a_restart_needs_no_module_file() {
    let mut cluster = Cluster::new(&with_priority("contrary.wasm"));
    cluster.ok("rm dir/contrary.wasm dir/cb.yaml");
    cluster.server = None;
    cluster.start_server();
    wait_for("the agents", || ["h1", "h2"].iter().all(|host| cluster.host_status(host) == "ok"));
    assert_eq!(orders_around(&cluster, || ()), ["cba", "abc"]);
}

#[test]
fn removing_a_queue_and_a_host_loses_no_job() {
    let cluster = Cluster::new(&with_priority("fifo"));
    let [running, waiting] = [until_exists("go") + "; exit 3", "true".into()]
        .map(|line| cluster.submit("-q other", &line));
    let result =
        cluster.reconfigure("cluster: {hosts: [{name: h1, maxslots: 1}]}\nqueues: [{name: q}]");
    assert!(
        result.stderr.contains("queue `other` is gone but has jobs")
            && result.stderr.contains("host `h2` is gone"),
        "{result:?}"
    );
    cluster.write("go", "");
    assert_eq!(cluster.await_state(running, "EXIT")["exit_code"], 3);
    assert!(
        cluster.job(waiting)["reason"]
            .as_str()
            .unwrap()
            .contains("queue `other` is not in the configuration")
    );
    cluster.ok(&format!("cswitch q {waiting}"));
    cluster.await_state(waiting, "DONE");
}

#[test]
fn every_fault_of_every_kind_is_contained_and_shown() {
    let yaml = |fault: &str| {
        let module = format!("{{module: faulty.wasm, params: {{fault: {fault}}}}}");
        let policies = format!(
            "{{priority: {module}, fairshare: {module}, preemption: {module}, host_order: {module}}}"
        );
        let queues = with_queues(&format!(
            "{{name: low, priority: 1}}, {{name: q, priority: 9, preemption: low, fairshare: '[default, 1]', policies: {policies}}}"
        ));
        queues + "\ngeneral: {policy_deadline: 100ms, policy_memory: 64M}"
    };
    let cluster = Cluster::new(&yaml("none"));
    let all = &["priority", "fairshare", "preemption", "host_order"][..];
    // Only some kinds of policy answer with numbers, and only some with rows.
    let numbers = &["priority", "fairshare", "host_order"][..];
    let rows = &["preemption", "host_order"][..];
    for (fault, kinds, shown) in [
        ("loop", all, "past its deadline of 100ms"),
        ("chatter", all, "past its deadline"),
        ("sleep", all, "it tried to sleep"),
        ("memory", all, "over its memory limit of 64M"),
        ("recurse", all, "call stack exhausted"),
        ("trap", all, "unreachable"),
        ("error", all, "told to refuse"),
        ("nan", numbers, "is NaN"),
        ("length", numbers, "wrong length"),
        ("stranger", rows, "was not among the"),
        ("twice", rows, "twice"),
    ] {
        cluster.reconfigure(&yaml(fault)).ok();
        let bystander = cluster.submit("-q low -m h1", "sleep 99");
        let blocked = cluster.submit("-q q -m h1", "true");
        cluster.ok("csub -K -q q true && cqueues -l q");
        for kind in kinds {
            let policy = cluster.policy("q", kind);
            assert!(
                policy["faults"].as_u64() > Some(0)
                    && policy["last_fault"].as_str().unwrap().contains(shown),
                "{fault}: {policy:#}"
            );
        }
        assert!(cluster.ok("csadmin policies").contains(shown));
        assert_eq!(
            (&cluster.job(bystander)["reason"], &cluster.job(blocked)["state"]),
            (&serde_json::Value::Null, &"PEND".into()),
            "{fault}"
        );
        cluster.ok(&format!("ckill -r {bystander}"));
        cluster.await_state(blocked, "DONE");
    }
    let log = cluster.server.as_ref().unwrap().so_far().stderr;
    assert!(
        log.contains("this policy was told to panic") && log.contains("faulty::recurse"),
        "{log}"
    );
    assert!(log.matches("still here").count() <= 4 * 20);
}
