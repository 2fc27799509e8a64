//! Checks that one user's requests and streams, sent through joined hosts, cannot hold up another
//! user's work.

use std::time::Duration;

use capstan_api::v1::{self, frame::Body, scheduler_client::SchedulerClient};
use nix::sys::signal::Signal;
use tokio_stream::StreamExt;
use tonic::transport::Channel;

use crate::harness::{Cluster, Daemon, Random, is_root, wait_for};

const HOG: u32 = 4001;
const OTHER: u32 = 4002;
const JOINED: [&str; 2] = ["n1", "desk"];

/// A Perl proxy for one connection, which makes the connection come from the user that the proxy
/// runs as. It pauses after each piece of a request.
const PROXY: &str = r#"
    use IO::Socket::UNIX; use IO::Select;
    ($own, $far, $pause) = @ARGV;
    $near = IO::Socket::UNIX->new(Local => $own, Listen => 1)->accept;
    $far = IO::Socket::UNIX->new(Peer => $far);
    while (@ready = IO::Select->new($near, $far)->can_read) {
        for $from (@ready) {
            sysread($from, $bytes, 16384) or exit;
            syswrite($from == $near ? $far : $near, $bytes);
            select(undef, undef, undef, $pause) if $from == $near;
        }
    }"#;

struct Site {
    /// The hog's processes. They and `calls` are declared first, so that they are dropped before
    /// the cluster.
    processes: Vec<Daemon>,
    calls: tokio::runtime::Runtime,
    cluster: Cluster,
}

impl Site {
    fn new(general: &str) -> Self {
        let mut cluster = Cluster::empty();
        let hosts = "[{name: n1, maxslots: 64}, {name: desk, attr: client}]";
        cluster.write(
            "dir/cb.yaml",
            format!(
                "cluster: {{listen: '127.0.0.1:0', hosts: {hosts}}}\nqueues: [q]
general: {{rootcanrun: yes, job_terminate_interval: 0.3, {general}}}"
            ),
        );
        cluster.start_server();
        for host in JOINED {
            cluster.join(host, "");
        }
        cluster.write("proxy.pl", PROXY);
        Self { processes: Vec::new(), calls: tokio::runtime::Runtime::new().unwrap(), cluster }
    }

    fn run(&self, uid: u32, host: &str, line: &str) -> String {
        self.cluster.run_as(uid, &format!("export CB_ENVDIR=$PWD/{host}; {line}")).ok()
    }

    fn start_as_hog(&mut self, host: &str, line: &str) -> &Daemon {
        let as_hog = format!("setpriv --reuid {HOG} --regid {HOG} --clear-groups");
        self.processes
            .push(self.cluster.start(&format!("CB_ENVDIR=$PWD/{host} exec {as_hog} {line}")));
        self.processes.last().unwrap()
    }

    /// Connects to a joined host's socket as the hog. Requests pause for `pause_s` after each 16
    /// KB.
    fn connect(&mut self, host: &str, pause_s: f64) -> SchedulerClient<Channel> {
        let socket = self.cluster.path(&format!("proxy{}", self.processes.len()));
        self.start_as_hog(
            host,
            &format!("perl proxy.pl {} {host}/capstan.sock {pause_s}", socket.display()),
        );
        wait_for("the proxy", || socket.exists());
        let _runtime = self.calls.enter();
        SchedulerClient::new(capstan_api::socket::channel(socket))
            .max_decoding_message_size(usize::MAX)
    }

    fn start_job(&self, line: &str) -> u64 {
        let id = self
            .run(HOG, "n1", &format!("sbatch --parsable -o /dev/null {line}"))
            .trim()
            .parse()
            .unwrap();
        self.cluster.await_state(id, "RUN");
        id
    }

    /// Waits until `count` tasks of [`writer`] have left their files, whose names start with
    /// `name`.
    fn await_writers(&self, name: &str, count: u64) {
        wait_for("the tasks to write", || {
            self.cluster.ok(&format!("ls | grep -c ^{name} || true")).trim() == count.to_string()
        });
    }

    /// Checks that another user can submit, run, talk to, list and kill jobs from each joined host.
    fn assert_others_can_work(&self) {
        for host in JOINED {
            assert_eq!(self.run(OTHER, host, "echo there | srun -Q cat"), "there\n");
            let id = self.run(OTHER, host, "csub --parsable -o /dev/null sleep 600");
            self.cluster.await_state(id.trim().parse().unwrap(), "RUN");
            assert!(self.run(OTHER, host, &format!("cjobs; ckill {id}")).contains("RUN"));
            self.cluster.await_state(id.trim().parse().unwrap(), "EXIT");
        }
        let log = self.cluster.server.as_ref().unwrap().so_far().stderr;
        assert!(!log.contains("has disconnected"), "{log}");
    }
}

/// Returns a task that fills its flow-control window, leaves a file, and then writes for ever.
fn writer(name: &str) -> String {
    format!("sh -c \"head -c 2m /dev/zero; : > {name}\\$SLURM_PROCID; exec yes\"")
}

fn frame(number: u64, acknowledged: u64, body: Body) -> v1::Frame {
    v1::Frame { number, acknowledged, body: Some(body) }
}

fn attach(job: u64, task: u64) -> v1::Frame {
    let job = Some(v1::JobRef { id: job, index: None });
    frame(0, 0, Body::Attach(v1::Attach { job, task, host: String::new() }))
}

fn shell(line: &[u8]) -> Option<v1::Payload> {
    let command = Some(v1::payload::Command::Script(line.into()));
    Some(v1::Payload { command, cwd: b"/".into(), ..Default::default() })
}

fn suspends_a_job_that_streams(site: &mut Site, random: &mut Random) {
    let tasks = 12 + random.below(8);
    let id = site.start_job(&format!("-n {tasks} --wrap 'srun {}'", writer("inner")));
    site.await_writers("inner", tasks);
    site.run(HOG, "n1", &format!("scontrol suspend {id}"));
}

fn stops_a_busy_srun(site: &mut Site, random: &mut Random) {
    let tasks = 12 + random.below(8);
    let host = JOINED[random.below(2) as usize];
    site.start_as_hog(host, &format!("srun -n {tasks} {} > /dev/null", writer("outer")));
    site.await_writers("outer", tasks);
    site.processes.last().unwrap().signal(Signal::SIGSTOP);
    // Even the hog's own commands go on.
    site.run(HOG, host, "squeue");
}

/// The hog acknowledges output that it never reads, asks for output again, and sends more input
/// than its window allows.
fn ignores_the_rules_of_a_stream(site: &mut Site, random: &mut Random) {
    let job = site.start_job("--wrap 'sleep 600'");
    let mut api = site.connect("desk", 0.0);
    let start =
        frame(1, 0, Body::Start(v1::Start { payload: shell(b"exec yes"), ..Default::default() }));
    let flood = (2..1000 + random.below(1000)).flat_map(move |number| {
        [frame(number, u64::MAX, Body::Input(vec![0; 32 << 10])), attach(job, 1)]
    });
    let frames = tokio_stream::iter([attach(job, 1), start].into_iter().chain(flood));
    let unread = site.calls.block_on(api.converse(frames.chain(tokio_stream::pending()))).unwrap();
    site.calls.spawn(async move {
        tokio::time::sleep(Duration::MAX).await;
        drop(unread)
    });
}

fn submits_large_scripts_at_once(site: &mut Site, random: &mut Random) {
    site.cluster.write("large.sh", format!("#!/bin/sh\ntrue\n{}\n", "#".repeat(2 << 20)));
    let count = 12 + random.below(4);
    let line = format!(
        "for host in n1 desk; do for n in $(seq {count}); do CB_ENVDIR=$host sbatch -H large.sh & done; done; wait"
    );
    assert_eq!(site.run(HOG, "n1", &line).lines().count() as u64, 2 * count);
}

fn makes_many_calls(site: &mut Site, random: &mut Random) {
    let api = site.connect(JOINED[random.below(2) as usize], 0.0);
    for _ in 0..1000 + random.below(1000) {
        let mut api = api.clone();
        site.calls.spawn(async move { api.list_hosts(v1::ListHostsRequest::default()).await });
    }
}

fn sends_requests_slowly(site: &mut Site, random: &mut Random) {
    for host in JOINED {
        let api = site.connect(host, 0.05);
        for _ in 0..10 + random.below(10) {
            let job = v1::NewJob {
                payload: shell(&vec![b'#'; 4 << 20]),
                held: true,
                ..Default::default()
            };
            let mut api = api.clone();
            site.calls
                .spawn(async move { api.submit(v1::SubmitRequest { jobs: vec![job] }).await });
        }
    }
}

fn leaves_listings_unread(site: &mut Site, random: &mut Random) {
    let api = site.connect(JOINED[random.below(2) as usize], 0.0);
    for _ in 0..10 + random.below(10) {
        let mut api = api.clone();
        site.calls.spawn(async move {
            let _unread = api.list_jobs(v1::ListJobsRequest::default()).await;
            std::future::pending::<()>().await
        });
    }
}

/// One way in which the hog loads the cluster.
type Workload = fn(&mut Site, &mut Random);

#[test]
fn nothing_that_one_user_sends_stops_anothers_jobs_and_commands() {
    if !is_root() {
        return;
    }
    for seed in crate::harness::seeds(0..1) {
        println!("seed {seed}");
        let mut site = Site::new("load_interval: 4");
        let mut random = Random::new(seed);
        site.cluster.write("pack", format!("-H -J {} true\n", "n".repeat(4000)).repeat(2000));
        site.run(HOG, "desk", "csub -pack pack");
        // The second set uses up the hog's own share of requests, so the first set could not run
        // after it.
        let sets: [Vec<Workload>; 2] = [
            vec![
                suspends_a_job_that_streams,
                stops_a_busy_srun,
                ignores_the_rules_of_a_stream,
                submits_large_scripts_at_once,
            ],
            vec![makes_many_calls, sends_requests_slowly, leaves_listings_unread],
        ];
        for mut workloads in sets {
            while !workloads.is_empty() {
                let workload = workloads.swap_remove(random.below(workloads.len() as u64) as usize);
                workload(&mut site, &mut random);
                site.assert_others_can_work();
            }
        }
        site.cluster.ok(&format!("ckill -s KILL -u {HOG} 0"));
        wait_for("the hog's jobs to end", || site.cluster.json("cjobs -u all").is_empty());
    }
}

/// The controller's thread makes a pass for each batch of work, so the number of passes shows
/// whether the output crossed that thread.
#[test]
fn heavy_output_gives_the_scheduling_thread_no_work() {
    if !is_root() {
        return;
    }
    let site = Site::new("");
    let passes = || -> u64 {
        let line =
            site.cluster.ok("csadmin metrics | grep ^capstan_pass_seconds_count | cut -d ' ' -f 2");
        line.trim().parse().unwrap()
    };
    let before = passes();
    // 64 MB is at least 2,048 frames each way, and as many acknowledgements.
    let copied = site.run(HOG, "desk", "head -c 64m /dev/zero | srun -Q cat | wc -c");
    assert_eq!(copied.trim(), (64 << 20).to_string());
    assert!(passes() - before < 200, "{} passes", passes() - before);
}

#[test]
fn a_user_has_a_stream_for_each_slot_and_only_so_many_more() {
    if !is_root() {
        return;
    }
    let mut site = Site::new("user_connections: 10");
    let job = site.start_job("-n 5 --wrap 'sleep 600'");
    let mut api = site.connect("desk", 0.0);
    let mut open = |task| {
        let frames = tokio_stream::iter([attach(job, task)]).chain(tokio_stream::pending());
        site.calls.block_on(api.converse(frames))
    };
    let _streams: Vec<_> = (1..=15).map(|task| open(task).unwrap()).collect();
    wait_for("a refusal", || open(16).unwrap_err().message().contains("you have 15 tasks open"));
    site.assert_others_can_work();
}
