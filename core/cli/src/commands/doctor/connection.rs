//! This module checks that the controller can be reached, and checks the certificates, clocks and
//! policies that the controller reports.

use std::time::Duration;

use capstan_api::{
    ClusterDir, MAX_MESSAGE_BYTES, MAX_SKEW_S, peer,
    tls::Credentials,
    v1::{self, scheduler_client::SchedulerClient},
};
use capstan_cli_kit::output::{local_time, span};
use capstan_model::{Owner, names::some_of};
use tokio::time::timeout;
use tonic::{Code, Request, Status, transport::Channel};

use super::finding::{Check, Finding, quoted};

const PATIENCE: Duration = Duration::from_secs(10);

const MAX_NAMED: usize = 8;

pub(super) const NO_CONTROLLER: &str = "it needs the controller";

/// The controller's answers, which several checks share.
pub(super) struct Cluster {
    pub(super) info: v1::ClusterInfo,
    /// The hosts whose agents belong in this directory.
    pub(super) own: Vec<v1::HostInfo>,
    others: Vec<v1::HostInfo>,
    policies: Vec<v1::PolicyInfo>,
    /// The hosts' certificates, which only an administrator may list.
    certificates: Option<Vec<v1::CertificateInfo>>,
    /// The digest of the cb.yaml that is in force, which only an administrator may read.
    pub(super) in_force: Option<String>,
    /// How far this machine's clock is ahead of the controller's, at the least.
    skew_s: f64,
}

impl Cluster {
    /// The certificate with which this host reaches the controller. The controller's own host has
    /// none.
    pub(super) fn certificate(&self) -> Option<&v1::CertificateInfo> {
        self.info.caller.as_ref()?.certificate.as_ref()
    }
}

async fn ask(dir: &ClusterDir, channel: Channel) -> Result<Cluster, Status> {
    // Over TLS this process stands in for the agent, so it vouches for its user as the agent would.
    // A call over the socket ignores that claim.
    let user = peer::own_user().await;
    fn by<T: Default>(user: &Owner) -> Request<T> {
        let mut request = Request::new(T::default());
        peer::vouch(request.metadata_mut(), user);
        request
    }
    let mut api = SchedulerClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let all = async {
        let before = capstan_api::now().as_secs_f64();
        let info = api.describe_cluster(by(&user)).await?.into_inner();
        let after = capstan_api::now().as_secs_f64().max(before);
        let hosts = api.list_hosts(by(&user)).await?.into_inner().hosts;
        let policies = api.list_policies(by(&user)).await?.into_inner().policies;
        let certificates = api.list_certificates(by(&user)).await.ok();
        let certificates = certificates.map(|reply| reply.into_inner().certificates);
        let applied = api.get_configuration(by(&user)).await.ok();
        let in_force = applied.map(|reply| capstan_sandbox::digest(&reply.into_inner().text));
        let certified = info.caller.iter().flat_map(|caller| &caller.certificate).next();
        let is_own = |host: &v1::HostInfo| match certified {
            Some(certificate) => certificate.host == host.name,
            None => dir.agents().join(&host.name).exists(),
        };
        let (own, others) = hosts.into_iter().partition(is_own);
        let skew_s = info.time.clamp(before, after) - info.time;
        Ok(Cluster { info, own, others, policies, certificates, in_force, skew_s })
    };
    let silent =
        || Status::deadline_exceeded(format!("no answer in {}", span(PATIENCE.as_secs_f64())));
    timeout(PATIENCE, all).await.unwrap_or_else(|_| Err(silent()))
}

/// Calls the controller over the socket, as commands do. If that fails on a joined host, tries
/// again over TLS, to tell a stopped agent from a controller that is out of reach.
pub(super) async fn reach(dir: &ClusterDir) -> (Vec<Finding>, Option<Cluster>) {
    let mut check = Check::new("controller");
    let place = quoted(dir.path());
    let channel = dir.channel();
    let mut answer = ask(dir, channel).await;
    let credentials = capstan_agent::credentials(dir).ok().flatten();
    if answer.is_err()
        && let Some(Ok(channel)) = credentials.as_ref().map(Credentials::channel)
    {
        answer = ask(dir, channel).await;
        if answer.is_ok() {
            let remedy = format!("start the agent: capstan agent --dir {place}");
            check.fail("it can be reached, but nothing relays this host's commands to it", remedy);
        }
    }
    let status = match answer {
        Ok(cluster) => {
            let v1::ClusterInfo { name, controller_host, version, .. } = &cluster.info;
            if version != env!("CARGO_PKG_VERSION") {
                let text =
                    format!("it runs release {version}, and this is {}", env!("CARGO_PKG_VERSION"));
                check.warn(text, "install one release everywhere, on the controller first, and restart the daemons");
            }
            let text = format!("{controller_host} answers for the cluster {name}");
            return (check.or_ok(text), Some(cluster));
        }
        Err(status) => status,
    };
    let why = capstan_api::describe(&status);
    let rejoin = "run `csadmin invite HOST` on the controller; here, stop the agent and run the command that it prints";
    let at = credentials.map(|it| format!(" at {}", it.address)).unwrap_or_default();
    match status.code() {
        Code::Unauthenticated => check.fail(why, rejoin),
        Code::NotFound => check.fail(why, "add it on the controller, and run `csadmin reconfig`"),
        _ if dir.socket().try_exists().is_err() => {
            return (check.or_skipped("its socket is in a directory that you cannot enter"), None);
        }
        _ if why.contains("certificate") => {
            check.fail(format!("what answers{at} is another cluster's ({why})"), rejoin)
        }
        _ if dir.credentials().exists() => check.fail(
            format!("it cannot be reached{at} ({why})"),
            "see that this host's agent and the controller run, that the controller has `listen` in cb.yaml, \
             and that its name resolves here and no firewall blocks its port",
        ),
        _ if dir.state().exists() => check.fail(
            format!("it does not answer ({why})"),
            format!("start it with `capstan server --dir {place}` or `capstan up`; if it runs, read its log"),
        ),
        _ => check.warn(
            format!("there is no cluster in {}", dir.path().display()),
            "start one with `capstan up`, join one with `capstan agent --join`, or give its directory in --dir or CB_ENVDIR",
        ),
    }
    (check.findings, None)
}

/// Lists the first few names, or returns `None` if there is no name.
fn list_some<'a>(names: impl Iterator<Item = &'a String>) -> Option<String> {
    Some(some_of(names, MAX_NAMED)).filter(|listed| !listed.is_empty())
}

pub(super) fn certificates(dir: &ClusterDir, cluster: Option<&Cluster>) -> Vec<Finding> {
    let mut check = Check::new("certificates");
    if let Err(capstan_agent::Error::File(path, error)) = capstan_agent::credentials(dir)
        && error.kind() != std::io::ErrorKind::PermissionDenied
    {
        let remedy =
            "join again, with the command that `csadmin invite HOST` prints on the controller";
        check.fail(format!("{} cannot be used: {error}", path.display()), remedy);
    }
    let Some(cluster) = cluster else { return check.or_skipped(NO_CONTROLLER) };
    let until = |it: &v1::CertificateInfo| {
        it.expiry_time
            .map_or("for ever".into(), |time| format!("until {}", local_time(time, "%F %T")))
    };
    if let Some(own) = cluster.certificate() {
        if own.status == "due" {
            let remedy =
                "a running agent renews it at its next report; if this lasts, read the agent's log";
            check.warn(format!("this host's is due for renewal, and holds {}", until(own)), remedy);
        }
        return check.or_ok(format!("this host's holds {}", until(own)));
    }
    let Some(all) = &cluster.certificates else {
        return check.or_skipped("this host needs none, and only administrators see the others'");
    };
    let hosts = || all.iter().filter(|it| it.kind == "host");
    let with_status =
        |status: &str| list_some(hosts().filter(|it| it.status == status).map(|it| &it.host));
    if let Some(names) = with_status("due") {
        let remedy = "start their agents before they expire; `csadmin certificates` says when";
        check.warn(format!("those of {names} are due for renewal"), remedy);
    }
    if let Some(names) = with_status("expired") {
        let remedy = "`csadmin invite` lets them join again, and `csadmin revoke` forgets them";
        check.warn(format!("those of {names} have expired"), remedy);
    }
    check
        .or_ok(format!("this host needs none, and those of joined hosts hold: {}", hosts().count()))
}

pub(super) fn clock(cluster: Option<&Cluster>) -> Vec<Finding> {
    let mut check = Check::new("clock");
    let Some(cluster) = cluster else { return check.or_skipped(NO_CONTROLLER) };
    let remedy = "run chrony or another NTP client on every host. Limits hold meanwhile, but `make` and logs go by the clock";
    if cluster.skew_s.abs() > MAX_SKEW_S {
        let way = if cluster.skew_s > 0.0 { "ahead of" } else { "behind" };
        check.warn(
            format!("it is {} {way} the controller's", span(cluster.skew_s.abs().round())),
            remedy,
        );
    }
    if cluster.certificate().is_some() {
        return check.or_ok(format!("it is within {MAX_SKEW_S} s of the controller's"));
    }
    let off = cluster.others.iter().filter(|host| host.clock_skew_s.is_some());
    if let Some(names) = list_some(off.map(|host| &host.name)) {
        check.warn(format!("those of {names} are over {MAX_SKEW_S} s from this one"), remedy);
    }
    check.or_ok(format!("no connected host's is over {MAX_SKEW_S} s from this one"))
}

pub(super) fn policies(cluster: Option<&Cluster>) -> Vec<Finding> {
    let mut check = Check::new("policies");
    let Some(cluster) = cluster else { return check.or_skipped(NO_CONTROLLER) };
    for policy in cluster.policies.iter().filter(|it| it.faults > 0 || it.status != "ok") {
        let v1::PolicyInfo { queue, kind, module, status, faults, .. } = policy;
        let state =
            if status == "ok" { format!("has faults: {faults}") } else { format!("is {status}") };
        check.warn(
            format!("the {kind} policy of queue {queue}, {module}, {state}"),
            "`csadmin policies` shows the last fault; mend the module, or run `csadmin rollback`",
        );
    }
    check.or_ok("none has had a fault")
}
