//! Tests who may call each API method, the limits on requests, and the handling of hostile text.

use std::collections::BTreeSet;

use capstan_api::{
    peer,
    tls::{self, Credentials},
    v1::{self, agents_client::AgentsClient, scheduler_client::SchedulerClient},
};
use capstan_model::Owner;
use tonic::{Code, Request, Status, transport::Channel};

use crate::harness::{Cluster, is_root, repository, wait_for};

const SITE: &str =
    "cluster: {listen: '127.0.0.1:0', hosts: [{name: h1, maxslots: 2}, {name: desk, attr: client}]}
usergroups: [{name: team, members: ann bob, administrator: lead}]
queues: [{name: q}]";

/// Returns two channels: that of a host which has joined, and that of a stranger who has only an
/// invitation.
async fn channels(cluster: &Cluster) -> [Channel; 2] {
    let invite = |host| {
        Credentials::from_token(&cluster.ok(&format!("csadmin invite --parsable {host}"))).unwrap()
    };
    let invitation = invite("desk");
    let (key, public_key) = tls::new_key().unwrap();
    let reply = AgentsClient::new(invitation.channel().unwrap())
        .enrol(v1::EnrolRequest { public_key })
        .await;
    let joined =
        Credentials { certificate: reply.unwrap().into_inner().certificate, key, ..invitation };
    [joined, invite("h1")].map(|credentials| credentials.channel().unwrap())
}

/// Builds a request that a host makes for `user`. For any name but ann, bob and lead, the host
/// speaks for itself.
fn request_for<T>(user: &str, message: T) -> Request<T> {
    let mut request = Request::new(message);
    if let Some(nth) = ["ann", "bob", "lead"].iter().position(|known| *known == user) {
        peer::vouch(
            request.metadata_mut(),
            &Owner { name: user.into(), uid: 4001 + nth as u32, gid: 4001 },
        );
    }
    request
}

fn submission() -> v1::SubmitRequest {
    let payload = v1::Payload {
        command: Some(v1::payload::Command::Script(b"echo secret".into())),
        environment: vec![b"KEY=secret".into()],
        cwd: b"/secret".into(),
        ..Default::default()
    };
    let options = Some(v1::JobOptions { name: Some("job".into()), ..Default::default() });
    v1::SubmitRequest {
        jobs: vec![v1::NewJob {
            options,
            payload: Some(payload),
            held: true,
            ..Default::default()
        }],
    }
}

/// Calls a method on Ann's job 1. Returns `yes` if the call is allowed, `no` if it is denied, and
/// `who` if the caller is not authenticated at all.
async fn call(method: &str, channel: &Channel, user: &str) -> &'static str {
    let mut api = SchedulerClient::new(channel.clone());
    let mut agents = AgentsClient::new(channel.clone());
    let filter = Some(v1::JobFilter { selectors: vec!["1".into()], ..Default::default() });
    macro_rules! plain {
        ($call:ident) => {
            api.$call(request_for(user, Default::default())).await.map(|_| true)
        };
    }
    let answer: Result<bool, Status> = match method {
        "Submit" => api
            .submit(request_for(user, submission()))
            .await
            .map(|reply| reply.into_inner().results[0].refusal.is_none()),
        // Job 2 has ended.
        "Wait" => api.wait(request_for(user, v1::WaitRequest { id: 2 })).await.map(|_| true),
        "Control" => {
            let request = v1::ControlRequest {
                filter,
                action: Some(v1::control_request::Action::Stop(Default::default())),
                ..Default::default()
            };
            api.control(request_for(user, request))
                .await
                .map(|reply| reply.into_inner().results[0].refusal.is_none())
        }
        "Converse" => {
            let attach = v1::Attach {
                job: Some(v1::JobRef { id: 1, index: None }),
                task: 1,
                ..Default::default()
            };
            let frame =
                v1::Frame { body: Some(v1::frame::Body::Attach(attach)), ..Default::default() };
            // The job's owner passes the permission check, and then hears that the job is not
            // running.
            let status =
                api.converse(request_for(user, tokio_stream::iter([frame]))).await.unwrap_err();
            if status.code() == Code::NotFound { Ok(true) } else { Err(status) }
        }
        "ListJobs" => match api
            .list_jobs(request_for(
                user,
                v1::ListJobsRequest { filter, details: true, ..Default::default() },
            ))
            .await
        {
            Ok(parts) => Ok(format!("{:?}", parts.into_inner().message().await).contains("secret")),
            Err(status) => Err(status),
        },
        "DescribeCluster" => plain!(describe_cluster),
        "ListQueues" => plain!(list_queues),
        "ListHosts" => plain!(list_hosts),
        "ListResources" => plain!(list_resources),
        "ListPolicies" => plain!(list_policies),
        "ListAccounting" => {
            let command = Some(v1::AccountingCommand { words: vec!["show".into(), "qos".into()] });
            api.list_accounting(request_for(
                user,
                v1::ListAccountingRequest { command, own_only: false },
            ))
            .await
            .map(|_| true)
        }
        "ListShares" => plain!(list_shares),
        "EditAccounting" => api
            .edit_accounting(request_for(user, Default::default()))
            .await
            .map(|reply| reply.into_inner().refusal.is_none()),
        "Reconfigure" => plain!(reconfigure),
        "ListConfigurations" => plain!(list_configurations),
        "GetConfiguration" => plain!(get_configuration),
        "Switch" => {
            let request = v1::SwitchRequest {
                kind: v1::switch_request::Kind::QueueClosed.into(),
                names: vec!["q".into()],
                ..Default::default()
            };
            api.switch(request_for(user, request)).await.map(|_| true)
        }
        "Invite" => plain!(invite),
        "Revoke" => api
            .revoke(request_for(user, v1::RevokeRequest { hosts: vec!["h1".into()] }))
            .await
            .map(|_| true),
        "ListCertificates" => plain!(list_certificates),
        "GetMetrics" => plain!(get_metrics),
        "GetMetricsToken" => plain!(get_metrics_token),
        "Serve" => {
            let hello =
                v1::report::Report::Hello(v1::Hello { host: "h1".into(), ..Default::default() });
            agents
                .serve(request_for(user, tokio_stream::iter([v1::Report { report: Some(hello) }])))
                .await
                .map(|_| true)
        }
        // The stranger's invitation would be accepted here and used up, and later calls need it.
        "Enrol" if user == "stranger" => return "who",
        "Enrol" => agents.enrol(request_for(user, Default::default())).await.map(|_| true),
        _ => panic!("this test does not know the method {method}"),
    };
    match answer.map_err(|status| status.code()) {
        Ok(true) => "yes",
        Ok(false) | Err(Code::PermissionDenied | Code::NotFound) => "no",
        Err(Code::Unauthenticated) => "who",
        Err(code) => panic!("{method} by {user}: {code}"),
    }
}

#[tokio::test]
async fn every_method_gives_each_caller_what_is_theirs_and_no_more() {
    let mut cluster = Cluster::empty();
    cluster.configure(SITE);
    cluster.start_server();
    let [joined, stranger] = channels(&cluster).await;
    for _ in 1..=2 {
        SchedulerClient::new(joined.clone())
            .submit(request_for("ann", submission()))
            .await
            .unwrap();
    }
    cluster.ok("ckill 2");
    // Each row has methods, and the answers that five callers get: a stranger, an agent speaking
    // for itself, another user, the administrator of the owner's group, and the owner.
    let table = [
        (
            "Submit DescribeCluster ListQueues ListHosts ListResources ListPolicies ListAccounting ListShares",
            "who who yes yes yes",
        ),
        ("Wait Control ListJobs", "who who no yes yes"),
        ("Converse", "who who no no yes"),
        (
            "EditAccounting Reconfigure ListConfigurations GetConfiguration Switch Invite Revoke \
             ListCertificates GetMetrics GetMetricsToken",
            "who who no no no",
        ),
        ("Serve", "who no no no no"),
        ("Enrol", "who who who who who"),
    ];
    let mut tested = BTreeSet::new();
    for (methods, expected) in table {
        for method in methods.split(' ') {
            let mut answers = vec![call(method, &stranger, "stranger").await];
            for user in ["", "bob", "lead", "ann"] {
                answers.push(call(method, &joined, user).await);
            }
            assert_eq!(answers.join(" "), expected, "{method}");
            tested.insert(method.to_owned());
        }
    }
    assert_eq!(call("Submit", &stranger, "ann").await, "who", "a stranger cannot vouch");
    // The table must cover every method, so that a new method cannot go untested.
    let read = |name| {
        std::fs::read_to_string(
            repository().join(format!("core/api/proto/capstan/v1/{name}.proto")),
        )
        .unwrap()
    };
    let protos = read("scheduler") + &read("agents");
    let declared = protos
        .lines()
        .filter_map(|line| Some(line.trim().strip_prefix("rpc ")?.split_once('(')?.0.to_owned()));
    assert_eq!(tested, declared.collect());
}

#[tokio::test]
async fn a_request_that_is_sent_again_gets_its_first_answer_even_after_a_restart() {
    let mut cluster = Cluster::simple(1);
    let submit = async |cluster: &Cluster, id: &str| {
        let mut request = Request::new(submission());
        request.metadata_mut().insert(capstan_api::retry::REQUEST_ID, id.parse().unwrap());
        let mut api =
            SchedulerClient::new(capstan_api::socket::channel(cluster.path("dir/capstan.sock")));
        api.submit(request)
            .await
            .map(|reply| reply.into_inner().results[0].id)
            .map_err(|status| status.code())
    };
    assert_eq!(
        [submit(&cluster, "a").await, submit(&cluster, "b").await, submit(&cluster, "a").await],
        [Ok(1), Ok(2), Ok(1)]
    );
    cluster.server = None;
    cluster.start_server();
    assert_eq!(
        [submit(&cluster, "b").await, submit(&cluster, &"c".repeat(65)).await],
        [Ok(2), Err(Code::InvalidArgument)]
    );
    assert_eq!(cluster.json("cjobs").len(), 2);
}

#[tokio::test]
async fn a_controller_is_not_obeyed_by_a_host_that_has_known_a_later_one() {
    let mut cluster = Cluster::empty();
    cluster.configure(SITE);
    cluster.start_server();
    let register = async |cluster: &Cluster, epoch| {
        let hello =
            v1::report::Report::Hello(v1::Hello { host: "h1".into(), epoch, ..Default::default() });
        let mut agents =
            AgentsClient::new(capstan_api::socket::channel(cluster.path("dir/capstan.sock")));
        let orders = agents.serve(tokio_stream::iter([v1::Report { report: Some(hello) }])).await;
        let mut orders = orders.map_err(|status| status.code())?.into_inner();
        match orders.message().await.unwrap().unwrap().order {
            Some(v1::order::Order::Renewal(renewal)) => Ok(renewal.epoch),
            other => panic!("{other:?}"),
        }
    };
    let first = register(&cluster, 0).await.unwrap();
    assert_eq!(register(&cluster, first + 1).await, Err(Code::Unavailable));
    cluster.server = None;
    cluster.start_server();
    assert!(register(&cluster, first).await.unwrap() > first);
}

#[tokio::test]
async fn an_empty_list_stands_for_nothing_and_an_unknown_choice_is_refused() {
    let cluster = Cluster::empty().started(&SITE.replace("}, {name: desk, attr: client}", "}"));
    cluster.submit("-H", "true");
    let mut api =
        SchedulerClient::new(capstan_api::socket::channel(cluster.path("dir/capstan.sock")));
    let kill = |reach, way| {
        let action = Some(v1::control_request::Action::Kill(v1::Kill { way }));
        v1::ControlRequest { filter: Some(Default::default()), reach, action }
    };
    assert_eq!(api.control(kill(0, 0)).await.unwrap().into_inner().results, []);
    for unknown in [kill(9, 0), kill(1, 9)] {
        assert_eq!(api.control(unknown).await.unwrap_err().code(), Code::InvalidArgument);
    }
    assert_eq!(cluster.job(1)["state"], "PSUSP");
    cluster.run("csadmin invite ''").refused("name the hosts");
}

#[test]
fn one_users_flood_is_refused_and_locks_nobody_else_out() {
    if !is_root() {
        return;
    }
    let yaml = |limit: &str| {
        format!("cluster: {{hosts: [h1]}}\nqueues: [{{name: q}}]\ngeneral: {{{limit}}}")
    };
    let cluster = Cluster::new(&yaml("user_connections: 5"));
    let flood = "use IO::Socket::UNIX; @all = map { IO::Socket::UNIX->new(Peer => q(dir/capstan.sock)) } 1..shift; $| = 1; print qq(open\\n); <STDIN>";
    let descriptors = || {
        cluster
            .ok(&format!("ls /proc/{}/fd", cluster.server.as_ref().unwrap().child.id()))
            .lines()
            .count()
    };
    for count in [6, 500] {
        let before = descriptors();
        let flooder = cluster.start(&format!(
            "exec setpriv --reuid 4001 --regid 4001 --clear-groups perl -e '{flood}' {count}"
        ));
        wait_for("the flood", || flooder.so_far().stdout == "open\n");
        cluster.run_as(4002, "csub -K -o /dev/null true").ok();
        assert!(descriptors() < before + 50);
        let message = if count == 6 { "more than 5 commands open" } else { "cluster" };
        cluster.run_as(4001, "CB_PATIENCE=0 cjobs").refused(message);
        flooder.finish().ok();
        wait_for("its connections to close", || cluster.run_as(4001, "cqueues").code == Some(0));
    }
    cluster.reconfigure(&yaml("user_request_rate: 1")).ok();
    cluster
        .run_as(4001, "for n in $(seq 200); do cinfo || exit; done")
        .refused("more than 1 requests a second");
    cluster.run_as(4002, "csub -H true").ok();
}

#[tokio::test]
async fn what_is_past_a_limit_is_refused_by_name() {
    let cluster = Cluster::simple(1);
    let nested = |inner: &str| format!("{}{inner}{}", "(".repeat(40), ")".repeat(40));
    for (line, message) in [
        ("head -c 9m /dev/zero | tr '\\0' x | csub".into(), "is over 8 MB"),
        ("csub -J 'a[1-4000001]' true".into(), "at most 4000000 elements"),
        ("csub -m 'h[1-400][1-400]' true".into(), "more than 100000 hosts"),
        (format!("csub -m '{}[1-99999]' true", "h".repeat(5000)), "a name is too long"),
        (format!("csub -R 'select[{}]' true", nested("ut<1")), "nest"),
        (format!("csub -w '{}' true", nested("done(1)")), "nest"),
        (
            "head -c 17m /dev/zero | tr '\\0' '#' > big; csadmin ckconfig big".into(),
            "is over 16 MB",
        ),
        ("truncate -s 257m big.wasm; capstan policy check big.wasm".to_owned(), "is over 256 MB"),
    ] {
        cluster.run(&line).refused(message);
    }
    let mut api =
        SchedulerClient::new(capstan_api::socket::channel(cluster.path("dir/capstan.sock")));
    let with_environment = |megabytes: usize| {
        let mut request = submission();
        request.jobs[0].payload.as_mut().unwrap().environment.push(vec![b'x'; megabytes << 20]);
        request
    };
    let results = api.submit(with_environment(17)).await.unwrap().into_inner().results;
    assert!(results[0].refusal.as_ref().unwrap().message.contains("more than 16"));
    assert_eq!(api.submit(with_environment(65)).await.unwrap_err().code(), Code::OutOfRange);
    let many = v1::SubmitRequest { jobs: vec![submission().jobs.remove(0); 10_001] };
    assert!(api.submit(many).await.unwrap_err().message().contains("at most 10000 jobs"));
    assert!(cluster.json("cjobs").is_empty());
}

#[test]
fn a_users_text_drives_no_terminal_and_forges_no_line() {
    let cluster = Cluster::empty();
    cluster.write("mail.sh", format!("cat >> {}", cluster.path("mail").display()));
    let mail = format!("general: {{mailprog: 'sh {}'}}", cluster.path("mail.sh").display());
    let cluster =
        cluster.started(&format!("cluster: {{hosts: [h1]}}\nqueues: [{{name: q}}]\n{mail}"));
    cluster.write("text", "x\x1b]0;t\x07\u{9b}2J\r\nForged: <b>");
    cluster.ok("t=$(cat text); mkdir \"$t\"; cd \"$t\"; csub -J \"$t\" -P \"$t\" --label \"k=$t\" -o \"$t/out\" true \"$t\"");
    cluster.ok("t=$(cat text); sbatch -H -J \"$t\" --comment \"$t\" -o \"$t\" --wrap \"$t\" && csadmin qclose -C \"$t\" q");
    cluster.await_state(1, "EXIT");
    wait_for("the mail", || cluster.read("mail").contains("Forged"));
    let listings = "cjobs -a; cjobs -al; cjobs -aw; chist -l; cjobs --why 2; bjobs -a -o 'name command proj_name'; cqueues -l; \
        squeue -t all -o '%j %k %o %Z'; sacct -P -o jobname,workdir,comment; scontrol show job; scontrol show partition; cjobs -a --json";
    let listed = cluster.run(listings);
    let logs = cluster.agents.values().chain(&cluster.server);
    assert!(listed.stdout.matches("Forged").count() > 20, "{listed:#?}");
    for text in logs.map(|daemon| daemon.so_far().stderr).chain([
        listed.stdout,
        listed.stderr,
        cluster.read("mail"),
    ]) {
        let is_hostile = |line: &&str| {
            line.starts_with("Forged") || line.contains(|c: char| c.is_control() && c != '\t')
        };
        assert_eq!(text.split('\n').find(is_hostile), None);
    }
}

#[test]
fn state_and_keys_are_private_and_a_link_gives_a_job_nothing() {
    if !is_root() {
        return;
    }
    let mut cluster = Cluster::empty();
    cluster.configure(SITE);
    cluster.start_server();
    cluster.start_agent("h1");
    cluster.join("desk", "");
    cluster
        .run_as(4001, "echo 'echo $0 > script; sleep 99 # secret' | KEY=secret csub -J job")
        .ok();
    cluster.await_line("script");
    let files = cluster
        .ok("find dir desk -type f -size +0 ! -name cb.yaml ! -path '*/lsf/*' ! -name '*.log'");
    assert!(
        ["capstan.db", "credentials", "scripts/"].iter().all(|name| files.contains(name)),
        "{files}"
    );
    for file in files.lines() {
        assert!(
            cluster.run_as(4002, &format!("cat {file}")).stderr.contains("Permission denied"),
            "{file}"
        );
    }
    cluster.run_as(4002, "csadmin backup copy").refused("Permission denied");
    cluster.ok("echo kept > roots; chmod 600 roots; mkdir own; chown 4002 own");
    for option in ["-o", "-oo", "-e", "-i"] {
        let result = cluster
            .run_as(4002, &format!("cd own; ln -sf ../roots link; csub -K {option} link cat"));
        assert!(
            result.code == Some(127) && result.stderr.contains("Permission denied"),
            "{result:?}"
        );
    }
    assert_eq!(cluster.read("roots"), "kept\n");
}
