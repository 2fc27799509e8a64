//! This module turns a live cluster into a simulated site, and its finished jobs into arrivals.

use std::time::Duration;

use anyhow::Result;
use capstan_api::v1::{self, HostInfo, JobInfo};
use capstan_client::Client;
use capstan_model::{Hardware, JobSpec, Name, Owner, Request, Size, accounting::Accounting};
use capstan_sim::{Arrival, Site};

fn hardware(host: &HostInfo) -> Option<(Name, Hardware)> {
    let total =
        |name: &str| host.resources.iter().find(|it| it.name == name).map_or(0.0, |it| it.total);
    let memory = Size((total("mem") * Size::MB as f64) as u64);
    let gpus = total("gpu") as u32;
    let hardware = Hardware {
        cores: host.cpus?,
        threads: host.cpus?,
        memory,
        gpus,
        host_type: host.host_type().into(),
        ..Hardware::default()
    };
    Some((host.name.as_str().into(), hardware))
}

/// Converts a finished job. The job arrives when it became eligible, so its holds and dependencies
/// need not be simulated.
fn arrival(job: JobInfo) -> Option<Arrival> {
    let seconds = |seconds: f64| Duration::try_from_secs_f64(seconds).ok();
    let request = Request {
        avoided_hosts: Vec::new(),
        queue: job.queue.as_str().into(),
        queues: Vec::new(),
        owner: Owner { name: job.user.as_str().into(), uid: job.uid, gid: job.gid },
        project: job.project.as_str().into(),
        account: job.account().into(),
        qos: job.qos().into(),
        slots: job.slots,
        range: None,
        requirement: job.requirement.parse().ok()?,
        run_limit: job.run_limit_s.and_then(seconds),
        hosts: job.requested_hosts.iter().map(|host| host.as_str().into()).collect(),
        exclusive: job.exclusive,
    };
    let labels = job
        .labels
        .iter()
        .map(|(key, value)| (key.as_str().into(), value.as_str().into()))
        .collect();
    let spec = JobSpec {
        labels,
        nice: job.nice,
        site_factor: job.site_factor,
        requeue: job.requeue,
        ..JobSpec::default()
    };
    Some(Arrival {
        at: capstan_api::from_seconds(job.eligible_time),
        runs_for: seconds(job.run_time_s?)?,
        request,
        spec,
    })
}

/// Strips a job's request down to what one plain machine can give.
pub(super) fn keep_to_slots(Arrival { request, .. }: &mut Arrival) {
    request.queue = Default::default();
    request.requirement = Default::default();
    request.hosts.clear();
    request.exclusive = false;
}

pub(super) async fn fetch(client: &Client, since: Duration) -> Result<(Site, Vec<Arrival>)> {
    let files = client
        .check(client.api().get_configuration(v1::GetConfigurationRequest::default()).await)?;
    let hosts = client.hosts(Vec::new()).await?;
    let accounting = Some(capstan_slurm::fetch_accounts(client).await?)
        .filter(|all| *all != Accounting::default());
    let mut site = Site {
        hardware: hosts.iter().filter_map(hardware).collect(),
        accounting,
        ..super::site(&files.text, files.modules)?
    };
    // The controller admitted these jobs, whoever may use their queues now.
    for queue in &mut site.config.queues {
        queue.users.clear();
    }
    let request = v1::ListJobsRequest {
        filter: Some(v1::JobFilter { user: "all".into(), ..Default::default() }),
        states: vec!["DONE".into(), "EXIT".into()],
        ended: true,
        without_arrays: true,
        without_dependencies: true,
        ended_since: Some((capstan_api::now().as_secs_f64() - since.as_secs_f64()).max(0.0)),
        ..Default::default()
    };
    let mut arrivals: Vec<_> =
        client.jobs(request).await?.jobs.into_iter().filter_map(arrival).collect();
    arrivals.sort_by_key(|arrival| arrival.at);
    Ok((site, arrivals))
}
