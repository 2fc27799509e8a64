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

#[test]
fn a_range_that_is_split_during_a_listing_loses_no_element_and_repeats_none() {
    let cluster = Cluster::simple(1);
    cluster.ok("csadmin qinact q");
    // As above, these jobs keep the controller from reaching the last array before it is split. Its
    // single elements put the split's parts into different pages.
    cluster.write("pack", format!("-H -J {} true\n", "n".repeat(4000)).repeat(1250));
    cluster.ok("csub -pack pack && csub -pack pack && csub -J 'a[1-1600]' true");
    cluster.ok("ckill $(seq -f '2501[%.0f]' 2 2 1600) && ckill 2501");

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    let mut api =
        SchedulerClient::new(capstan_api::socket::channel(cluster.path("dir/capstan.sock")))
            .max_decoding_message_size(usize::MAX);
    let request = v1::ListJobsRequest { ended: true, ..Default::default() };
    let mut pages = runtime.block_on(api.list_jobs(request)).unwrap().into_inner();
    cluster.ok("crequeue '2501[1,3]' '2501[1501]' '2501[1502]'");

    let mut elements = Vec::new();
    while let Some(page) = runtime.block_on(pages.message()).unwrap() {
        let jobs = page.jobs.into_iter().flat_map(v1::JobInfo::unfolded);
        elements.extend(jobs.filter_map(|job| Some((job.index?, job.state))));
    }
    elements.sort();
    assert!(elements.iter().map(|(index, _)| *index).eq(1..=1600), "{elements:?}");
    elements.retain(|(_, state)| state == "PEND");
    assert!(elements.iter().map(|(index, _)| *index).eq([1, 3, 1501, 1502]), "{elements:?}");
}

#[test]
fn active_and_ended_elements_are_listed_in_one_order() {
    let cluster = Cluster::simple(1);
    cluster.ok("csadmin qinact q && csub true && sbatch -a 1-6 --wrap true && csub true");
    cluster.ok("ckill 1 '2[2,5]'");
    let all = "1 2_1 2_2 2_3 2_4 2_5 2_6 8";
    for (line, ids) in [
        ("sacct -XnP --array -o jobid", all),
        ("sacct -XnP --array -o jobid -j 8,2,1,2", all),
        ("sacct -XnP -o jobid -j 2_5,2_3,2_4", "2_3 2_4 2_5"),
        ("sacct -XnP -o jobid -s CA", "1 2_[2,5]"),
        ("sacct -XnP -o jobid -S 2020-01-01 -E 2020-01-02", ""),
        ("sacct -XnP -o jobid -u nobody", ""),
        ("sacct -XnP -o jobid -s CA -u $(id -un),nobody", "1 2_[2,5]"),
        ("squeue -h -t all -o %i", "2_[1,3,4,6] 8 1 2_[2,5]"),
    ] {
        let listed = cluster.ok(line).replace("3-4", "3,4");
        assert_eq!(listed.split_whitespace().collect::<Vec<_>>().join(" "), ids, "{line}");
    }
}

#[test]
fn a_listing_that_outgrows_memory_is_whole_with_or_without_a_temporary_file() {
    let cluster = Cluster::simple(1);
    cluster.write("pack", format!("-H -J {} true\n", "n".repeat(4000)).repeat(1250));
    cluster.ok("csub -pack pack && csub -pack pack");
    let ids = cluster.ok("seq 2500");
    for line in ["cjobs -noheader -o id", "TMPDIR=missing cjobs -noheader -o id", "squeue -h -o %i"]
    {
        assert_eq!(cluster.ok(line), ids, "{line}");
    }
}
