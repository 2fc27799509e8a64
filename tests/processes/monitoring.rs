//! Tests the controller's metrics and the daemons' logs.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::TcpStream,
};

use crate::harness::{Cluster, has_prerequisite, until_exists, wait_for};

fn yaml(metrics: &str) -> String {
    format!(
        "cluster: {{{metrics} hosts: [{{name: 'h[1-2]', maxslots: 2}}]}}
queues: [{{name: q}}, {{name: odd, policies: {{host_order: {{module: faulty.wasm, params: {{fault: trap}}}}}}}}]"
    )
}

/// Parses metrics text into the value of each series. Quotes are dropped from the labels.
fn samples(text: &str) -> BTreeMap<String, f64> {
    let pairs =
        text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    pairs.map(|(name, value)| (name.replace('"', ""), value.parse().unwrap())).collect()
}

fn get(address: &str, request: &str, token: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    let mut answer = String::new();
    write!(
        stream,
        "{request} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {}\r\n\r\n",
        token.trim()
    )?;
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}

#[test]
fn metrics_follow_queues_hosts_and_policies() {
    let cluster = Cluster::new(&yaml(""));
    cluster.ok("csub -K -q odd true; csadmin hclose h2; csadmin qclose odd");
    cluster.await_state(cluster.submit("-n 2", &until_exists("go")), "RUN");
    cluster.ok("csub -n 2 -J 'a[1-3]' true && csub -H true && ckill 4");
    let text = cluster.ok("csadmin metrics");
    let found = samples(&text);
    let odd = "{queue=odd,kind=host_order,module=faulty.wasm,role=live}";
    for (name, value) in [
        ("queue_waiting_jobs{queue=q}", 3),
        ("queue_waiting_jobs{queue=odd}", 0),
        ("queue_slots{queue=q,state=pending}", 6),
        ("queue_slots{queue=q,state=running}", 2),
        ("queue_open{queue=odd}", 0),
        ("queue_longest_wait_seconds{queue=odd}", 0),
        ("job_wait_seconds_count{queue=q}", 1),
        ("jobs_ended_total{queue=q,state=EXIT}", 1),
        ("jobs_ended_total{queue=q,state=DONE}", 0),
        ("jobs_ended_total{queue=odd,state=DONE}", 1),
        ("hosts{status=closed_Adm}", 1),
        ("hosts{status=closed_Full}", 1),
        ("hosts{status=unavail}", 0),
        ("policy_faults_total{queue=q,kind=priority,module=fifo,role=live}", 0),
    ] {
        assert_eq!(found.get(&format!("capstan_{name}")), Some(&value.into()), "{name}: {text}");
    }
    let policy = ["calls", "faults", "cpu_seconds"].map(|name| format!("policy_{name}_total{odd}"));
    let own = ["pass_seconds_sum", "commit_seconds_count", "queue_longest_wait_seconds{queue=q}"];
    for name in policy.iter().map(String::as_str).chain(own) {
        assert!(found[&format!("capstan_{name}")] > 0.0, "{name}: {text}");
    }
}

/// Returns the address at which the controller last said that it serves metrics.
fn address(cluster: &Cluster) -> String {
    let log = cluster.server.as_ref().unwrap().so_far().stderr;
    let (_, rest) = log.rsplit_once("http://").expect(&log);
    rest.split('/').next().unwrap().into()
}

#[test]
fn metrics_are_served_only_when_configured_and_only_for_the_token() {
    let mut cluster = Cluster::new(&yaml(""));
    let pid = cluster.server.as_ref().unwrap().child.id();
    let sockets = cluster.ok(&format!("ls -l /proc/{pid}/fd"));
    let tcp = cluster.ok("cat /proc/net/tcp*");
    let mut inodes = tcp.lines().filter_map(|line| line.split_whitespace().nth(9));
    assert!(
        sockets.contains("socket:[")
            && !inodes.any(|inode| sockets.contains(&format!("[{inode}]")))
    );

    cluster.reconfigure(&yaml("metrics: '127.0.0.1:0',")).ok();
    let at = address(&cluster);
    let token = cluster.ok("csadmin metrics --token");
    let status = |request, token: &str| get(&at, request, token).unwrap()[9..12].to_owned();
    let answer = get(&at, "GET /metrics", &token).unwrap();
    assert!(answer.contains("openmetrics-text") && answer.ends_with("# EOF\n"), "{answer}");
    assert_eq!([status("GET /metrics", ""), status("GET /metrics", &token[1..])], ["401"; 2]);
    assert_eq!([status("GET /", &token), status("POST /metrics", &token)], ["404", "405"]);
    let new = cluster.ok("csadmin metrics --new-token");
    assert_eq!([status("GET /metrics", &token), status("GET /metrics", &new)], ["401", "200"]);

    cluster.server = None;
    cluster.start_server();
    let at = address(&cluster);
    assert!(get(&at, "GET /metrics", &new).unwrap().contains("capstan_hosts{"));
    cluster.reconfigure(&yaml("")).ok();
    wait_for("the port to close", || get(&at, "GET /metrics", &new).is_err());
}

#[test]
fn prometheus_itself_scrapes_them_whatever_a_module_is_called() {
    if !has_prerequisite("Prometheus", "command -v prometheus && command -v promtool") {
        return;
    }
    let cluster = Cluster::empty();
    cluster.write("dir/a\"b\\c.wasm", crate::harness::fixture("fifo.wasm"));
    let cluster = cluster.started(
        "cluster: {metrics: '127.0.0.1:0', hosts: [h1]}\nqueues: [{name: q, policies: {priority: 'a\"b\\c.wasm'}}]",
    );
    cluster.ok("csub -H true; csadmin metrics --token > token");
    let target = format!("static_configs: [{{targets: ['{}']}}]", address(&cluster));
    cluster.write(
        "prometheus.yml",
        format!("scrape_configs: [{{job_name: capstan, scrape_interval: 1s, authorization: {{credentials_file: token}}, {target}}}]"),
    );
    let free = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let _prometheus = cluster.start(&format!(
        "exec prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address {free}"
    ));
    let query =
        |what: &str| cluster.run(&format!("promtool query instant http://{free} {what}")).stdout;
    wait_for("a scrape", || query("capstan_queue_waiting_jobs").contains("queue=\"q\"} => 1 "));
    assert!(query("capstan_policy_calls_total").contains(r#"module="a\"b\\c.wasm""#));
}

#[test]
fn a_log_in_json_has_an_object_on_every_line_even_the_last_error() {
    let mut cluster = Cluster::empty();
    cluster.wrapper = vec!["env".into(), "CAPSTAN_LOG_FORMAT=json".into()];
    let cluster = cluster.started(&format!("{}\nmisspelt: 1", yaml("")));
    cluster.ok("csub -K -q odd true");
    let second = cluster.run("capstan server --log-format JSON");
    assert_eq!(second.code, Some(255));
    let daemons = cluster.server.iter().chain(cluster.agents.values());
    let log: String = daemons.map(|daemon| daemon.so_far().stderr).chain([second.stderr]).collect();
    let lines: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string()));
    for (level, text) in [
        ("INFO", "connected to the controller"),
        ("WARN", "misspelt"),
        ("ERROR", "`faulty.wasm` failed"),
        ("ERROR", "already running"),
    ] {
        let says = |line: &&serde_json::Value| line["message"].as_str().unwrap().contains(text);
        assert!(lines.iter().filter(says).any(|line| line["level"] == level), "{text}: {log}");
    }
    cluster.run("CAPSTAN_LOG=loud capstan server").refused("CAPSTAN_LOG is not one of");
}
