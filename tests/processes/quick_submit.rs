//! Checks the submissions that are sent without the gRPC library.

use std::{io, net::Shutdown, os::unix::net::UnixStream, thread};

use capstan_api::{quick_submit, socket, v1};

use crate::harness::{Cluster, wait_for};

#[test]
fn a_quick_submission_of_any_size_is_answered_or_left_to_the_library() {
    let cluster = Cluster::simple(1);
    let submit = |id: &str, bytes: usize, jobs: usize| {
        let payload = v1::Payload {
            command: Some(v1::payload::Command::Shell(vec![b':'; bytes])),
            cwd: b"/".into(),
            ..Default::default()
        };
        let job = v1::NewJob { payload: Some(payload), held: true, ..Default::default() };
        let mut request = v1::SubmitRequest { jobs: vec![job] };
        request.jobs.resize(jobs, Default::default());
        let connection = socket::connect_blocking(&cluster.path("dir/capstan.sock")).unwrap();
        let reply = quick_submit::submit(connection, &request, id)?;
        Some(reply.results[0].id)
    };
    assert_eq!(submit("small", 1, 1), Some(1));
    assert_eq!(submit("large", quick_submit::MAX_BYTES - 20, 1), Some(2));
    assert_eq!(submit("small", 1, 1), Some(1));
    assert_eq!(submit("a long reply", 1, 1000), Some(3));
    // The refusals of the empty jobs make this reply too long, and the next call fails as a whole.
    assert_eq!(submit("too long a reply", 1, 9000), None);
    assert_eq!(submit("too many jobs", 1, 10_001), None);
    assert_eq!(cluster.json("cjobs").len(), 4);
}

/// Copies one direction of a connection, until it closes.
fn forward(from: &UnixStream, to: &UnixStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || io::copy(&mut from, &mut to));
}

#[test]
fn a_submission_whose_reply_is_lost_is_made_once() {
    let cluster = Cluster::simple(1);
    cluster.ok("mkdir proxy");
    let proxy = socket::listen(&cluster.path("proxy/capstan.sock"), 0o600).unwrap();
    let accept = || {
        let mut command = None;
        wait_for("csub to connect", || {
            command = proxy.accept().ok();
            command.is_some()
        });
        let controller = socket::connect_blocking(&cluster.path("dir/capstan.sock")).unwrap();
        (command.unwrap().0, controller)
    };
    let csub = cluster.start("CB_ENVDIR=$PWD/proxy csub -H --parsable true");

    let (command, controller) = accept();
    forward(&command, &controller);
    wait_for("the job", || cluster.json("cjobs").len() == 1);
    command.shutdown(Shutdown::Both).unwrap();

    let (command, controller) = accept();
    forward(&command, &controller);
    forward(&controller, &command);
    assert_eq!(csub.finish().ok(), "1\n");
    assert_eq!(cluster.json("cjobs").len(), 1);
}
