//! Checks that a listing stays whole and consistent when jobs change between its pages.

use capstan_api::v1::{self, scheduler_client::SchedulerClient};

use crate::harness::Cluster;

#[test]
fn a_requeue_during_a_listing_loses_no_job_and_repeats_no_event() {
    let cluster = Cluster::simple(1);
    let ended = cluster.submit("-o /dev/null", "true");
    cluster.await_state(ended, "DONE");
    // These jobs fill five pages of 2 MB each. The controller cannot get that far ahead of a caller
    // who is not reading, so it makes the sixth page after the requeues.
    cluster.write("pack", format!("-H -J {} true\n", "n".repeat(4000)).repeat(1250));
    cluster.ok("csub -pack pack && csub -pack pack");
    let running = cluster.submit("-o /dev/null", "sleep 600");
    cluster.await_state(running, "RUN");
    cluster.ok("csadmin qinact q");

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    let mut api =
        SchedulerClient::new(capstan_api::socket::channel(cluster.path("dir/capstan.sock")))
            .max_decoding_message_size(usize::MAX);
    let request = v1::ListJobsRequest { ended: true, details: true, ..Default::default() };
    let mut pages = runtime.block_on(api.list_jobs(request)).unwrap().into_inner();
    cluster.ok(&format!("crequeue {ended} {running}"));
    cluster.await_state(running, "PEND");

    let mut jobs = Vec::new();
    while let Some(page) = runtime.block_on(pages.message()).unwrap() {
        jobs.extend(page.jobs);
    }
    assert_eq!(jobs.len(), 2502);
    let row = |id| jobs.iter().find(|job| job.id == id).unwrap();
    assert_eq!(row(ended).state, "PEND");
    assert_eq!(row(running).state, "RUN");
    let events: Vec<_> = row(running).events.iter().map(|event| &event.text).collect();
    assert_eq!(events.iter().filter(|text| text.starts_with("Started")).count(), 1, "{events:?}");
    assert!(!events.iter().any(|text| text.contains("back in its queue")), "{events:?}");
}
