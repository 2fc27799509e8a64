//! Tests hosts that join the cluster over TLS.

use capstan_api::{
    tls::{Authority, Credentials},
    v1::{self, agents_client::AgentsClient, scheduler_client::SchedulerClient},
};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::harness::{Cluster, Network, has_namespaces, is_alive, until_exists, wait_for};

fn yaml(listen: &str) -> String {
    let hosts = "[{name: 'n[1-2]', maxslots: 2}, {name: desk, attr: client}]";
    format!(
        "cluster: {{listen: '{listen}', hosts: {hosts}}}\nqueues: [{{name: q, hosts: n1+ n2}}]\ngeneral: {{host_timeout: 3s, runaway_job_grace_period: 1}}"
    )
}

fn on_loopback() -> Cluster {
    let mut cluster = Cluster::empty();
    cluster.configure(&yaml("127.0.0.1:0"));
    cluster.start_server();
    cluster
}

fn token(cluster: &Cluster, arguments: &str) -> String {
    cluster.ok(&format!("csadmin invite --parsable {arguments}")).trim().into()
}

/// A controller on machine 0 of a simulated network, and a joined host on each of the three other
/// machines.
struct Site {
    cluster: Cluster,
    network: Network,
}

impl Site {
    fn new() -> Self {
        let mut site = Self { cluster: Cluster::empty(), network: Network::new(3) };
        site.cluster.configure(&yaml("16324"));
        site.start_server();
        for (host, nth) in ["n1", "n2", "desk"].into_iter().zip(1..) {
            site.cluster.wrapper = site.network.enter(nth);
            site.cluster.join(host, "--address 10.9.0.1");
        }
        site
    }

    fn start_server(&mut self) {
        self.cluster.wrapper = self.network.enter(0);
        self.cluster.start_server();
    }

    fn namespace(&self, nth: usize) -> String {
        self.network.run(nth, "readlink /proc/self/ns/net")
    }
}

#[test]
fn a_job_from_a_submit_only_host_spans_two_others() {
    if has_namespaces() {
        let site = Site::new();
        let cluster = &site.cluster;
        let tasks = "echo $CB_MCPU_HOSTS; readlink /proc/self/ns/net; echo in | claunch n2 'cat; id -u; readlink /proc/self/ns/net; exit 3'";
        cluster.write("job.sh", format!("{tasks}; echo $?; claunch n2 grep -c capstan- /proc/self/cgroup > in-cgroup; claunch desk true"));
        assert_eq!(
            cluster
                .run_as(4001, "CB_ENVDIR=desk csub -K -o out -e err -n 3 -R 'span[ptile=2]' job.sh")
                .code,
            Some(255)
        );
        assert_eq!(
            cluster.read("out"),
            format!("n1 2 n2 1\n{}in\n4001\n{}3\n", site.namespace(1), site.namespace(2))
        );
        assert!(
            cluster.read("err").contains("has no slots on host desk")
                && cluster.await_line("in-cgroup") != "0"
        );
        assert_eq!(
            ["from_host", "user"].map(|field| cluster.job(1)[field].clone()),
            ["desk", "4001"]
        );
        cluster.run_as(4002, "CB_ENVDIR=desk cjobs 1").refused("is not found");
        assert!(
            cluster
                .run_as(4001, "echo far | CB_ENVDIR=desk csub -I -m n2 cat")
                .ok()
                .ends_with("far\n")
        );
    }
}

#[test]
fn a_partitioned_job_is_frozen_before_it_runs_elsewhere_and_killed_when_its_host_returns() {
    if has_namespaces() {
        let site = Site::new();
        let cluster = &site.cluster;
        let rerun = cluster.submit("-r", "echo $$ > pid.$CB_ATTEMPT; for n in $(seq 9000); do echo $CB_ATTEMPT >> beats; sleep 0.02; done");
        let plain = cluster.submit("", &format!("echo > started; {}; exit 6", until_exists("go")));
        let pid = cluster.await_line("pid.1");
        cluster.await_line("started");
        site.network.plug(1, false);
        cluster.await_state(plain, "UNKWN");
        wait_for("the second attempt", || cluster.read("beats").ends_with(&"2\n".repeat(5)));
        assert!(is_alive(&pid) && cluster.job(rerun)["hosts"][0] == "n2");
        cluster.write("go", "");
        site.network.plug(1, true);
        assert_eq!(cluster.await_state(plain, "EXIT")["exit_code"], 6);
        wait_for("the first attempt to be killed", || !is_alive(&pid));
        assert_eq!(cluster.ok("uniq beats"), "1\n2\n");
    }
}

#[test]
fn a_controller_outage_kills_neither_a_rerunnable_job_nor_its_tasks() {
    if has_namespaces() {
        let mut site = Site::new();
        let beats = "echo > started; for n in $(seq 9000); do [ -e go ] && break; echo >> beats; sleep 0.02; done; echo done";
        let id = site.cluster.submit("-r -n 4 -o out", &format!("claunch n2 '{beats}'"));
        site.cluster.await_line("started");
        site.cluster.server = None;
        wait_for("the lease to run out", || {
            let is_frozen = "before=$(wc -c < beats); sleep 0.5; test $before = $(wc -c < beats)";
            site.cluster.run(is_frozen).code == Some(0)
        });
        site.cluster.write("go", "");
        site.start_server();
        assert_eq!(
            (site.cluster.await_state(id, "DONE")["attempts"].clone(), site.cluster.read("out")),
            (1.into(), "done\n".into())
        );
    }
}

#[test]
fn a_run_limit_and_a_jobs_end_reach_its_other_hosts() {
    let mut cluster = on_loopback();
    for host in ["n1", "n2"] {
        cluster.join(host, "");
    }
    cluster.write("far.sh", format!("for s in USR2 INT TERM; do trap \"echo $s >> signals\" $s; done; echo $$ > pid; {} 2> /dev/null", until_exists("never")));
    let line =
        format!("trap '' USR2 INT TERM; claunch n2 'exec sh far.sh' & {}", until_exists("never"));
    cluster.await_state(cluster.submit("-n 4 -W 3s", &line), "EXIT");
    assert!(
        cluster.read("signals").starts_with("USR2\nINT\n")
            && cluster.read("signals").ends_with("TERM\n")
            && !is_alive(&cluster.read("pid"))
    );

    cluster.ok("rm pid");
    cluster.await_state(
        cluster.submit("-n 4", &format!("claunch n2 'exec sh far.sh' & {}", until_exists("pid"))),
        "DONE",
    );
    assert!(!is_alive(&cluster.read("pid")));
}

#[test]
fn cview_reads_output_that_is_only_on_the_jobs_host() {
    if has_namespaces() {
        let mut cluster = on_loopback();
        cluster.mounts = Some("mkdir scratch && mount -t tmpfs tmpfs scratch".into());
        cluster.join("n1", "");
        cluster.submit("-o scratch/out", "echo local; echo > started; sleep 99");
        cluster.await_line("started");
        assert_eq!([cluster.read("scratch/out"), cluster.ok("cview 1")], ["", "local\n"]);
    }
}

#[test]
fn a_token_works_once_for_a_while_and_a_certificate_for_one_host() {
    let mut cluster = on_loopback();
    let expired = token(&cluster, "n2 --lifetime 1ms");
    let used = token(&cluster, "n1");
    let agent = cluster.daemon(&["agent", "--dir", "n1", "--join", &used]);
    cluster.add_agent("n1", agent);
    for token in [expired, used] {
        cluster
            .run(&format!("capstan agent --dir other --join {token}"))
            .refused("the token has expired, or has been used");
    }
    cluster.ok("mkdir copy invited; cp n1/credentials copy");
    cluster
        .run("capstan agent --dir copy --name n2")
        .refused("the certificate of host `n1` cannot speak for `n2`");
    cluster.write("invited/credentials", token(&cluster, "n2"));
    cluster.run("capstan agent --dir invited").refused("certificate is not honoured");
    assert_eq!(cluster.host_status("n2"), "unavail");

    cluster.agents.clear();
    let agent = cluster.daemon(&["agent", "--dir", "n1"]);
    cluster.add_agent("n1", agent);
    cluster.ok("CB_ENVDIR=n1 csub -K true");
    cluster.run("CB_ENVDIR=n1 csadmin invite n2").refused("only on the controller");
    let replacement = cluster.daemon(&["agent", "--dir", "new", "--join", &token(&cluster, "n1")]);
    cluster.add_agent("new", replacement);
    cluster.run("CB_ENVDIR=n1 cjobs").refused("certificate is not honoured");
}

#[tokio::test]
async fn no_call_is_answered_without_a_certificate_of_the_cluster() {
    let mut cluster = on_loopback();
    cluster.join("desk", "");
    let genuine = Credentials::from_token(&token(&cluster, "n1")).unwrap();
    let foreign = Authority::new(&Authority::generate().unwrap())
        .unwrap()
        .invite("n1", &genuine.address)
        .unwrap();
    let trusting = ClientTlsConfig::new().domain_name("controller.capstan.invalid").ca_certificate(
        Certificate::from_pem(pem::encode(&pem::Pem::new("CERTIFICATE", &*genuine.authority))),
    );
    let endpoint =
        |scheme: &str| Endpoint::from_shared(format!("{scheme}://{}", genuine.address)).unwrap();
    let channels = [
        endpoint("http").connect_lazy(),
        endpoint("https").tls_config(trusting).unwrap().connect_lazy(),
        Credentials { authority: genuine.authority.clone(), ..foreign.clone() }.channel().unwrap(),
        Credentials { authority: foreign.authority, ..genuine.clone() }.channel().unwrap(),
    ];
    let enrolment = || v1::EnrolRequest { public_key: capstan_api::tls::new_key().unwrap().1 };
    for channel in channels {
        let status = AgentsClient::new(channel).enrol(enrolment()).await.unwrap_err();
        assert!(
            std::error::Error::source(&status).is_some(),
            "the controller itself answered: {status}"
        );
    }
    let invited = SchedulerClient::new(genuine.channel().unwrap())
        .list_hosts(v1::ListHostsRequest::default())
        .await;
    assert_eq!(invited.unwrap_err().code(), tonic::Code::Unauthenticated);
    let relayed =
        AgentsClient::new(capstan_api::socket::channel(cluster.path("desk/capstan.sock")))
            .enrol(enrolment())
            .await;
    assert_eq!(relayed.unwrap_err().code(), tonic::Code::PermissionDenied);
    AgentsClient::new(genuine.channel().unwrap()).enrol(enrolment()).await.unwrap();
}
