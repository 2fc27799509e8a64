//! Tests interactive jobs, whose standard streams belong to the submitting command.

use std::{
    fs::File,
    io::{Read, Write},
};

use nix::{
    fcntl::{FcntlArg, OFlag, fcntl},
    pty::{Winsize, openpty},
    sys::{signal::Signal, termios::tcgetattr},
};

use crate::harness::{Cluster, has_prerequisite, is_alive, wait_for};

#[test]
fn an_interactive_job_passes_its_streams_and_exit_code_through() {
    let cluster = Cluster::simple(1);
    let result =
        cluster.run("seq 300000 | csub --parsable -I 'cat; echo bad > /dev/stderr; exit 4'");
    assert!(result.stdout == format!("1\n{}", cluster.ok("seq 300000")));
    assert_eq!(
        (result.code, &*result.stderr),
        (Some(4), "Job 1 is waiting to be started...\nJob 1 has started on host h1.\nbad\n")
    );
    cluster.ok("csub -I yes | head -n 3");
    cluster.await_state(2, "EXIT");
}

#[test]
fn a_terminal_has_its_size_and_takes_ctrl_c() {
    if !has_prerequisite("setsid", "setsid --version") {
        return;
    }
    let cluster = Cluster::simple(1);
    let pty =
        openpty(&Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    let mut master = File::from(pty.master);
    let name = nix::unistd::ttyname(&pty.slave).unwrap();
    let settings = tcgetattr(&pty.slave).unwrap();
    let csub = cluster.start(&format!(
        "SHELL=/bin/sh PS1='ready> ' exec setsid -wc csub -Is < {0} > {0} 2>&1",
        name.display()
    ));
    let mut exchange = |typed: &str, expected: &str| {
        master.write_all(typed.as_bytes()).unwrap();
        let mut screen = Vec::new();
        wait_for(expected, || {
            master.read_to_end(&mut screen).is_err()
                && String::from_utf8_lossy(&screen).contains(expected)
        });
    };
    exchange("", "ready> ");
    exchange("stty size\r", "31 97");
    cluster.ok(&format!("stty -F {} rows 40 cols 120", name.display()));
    exchange("for n in $(seq 900); do stty size | grep 120 && break; sleep 0.1; done\r", "40 120");
    exchange("sh -c 'echo sleep$((1 + 1)); exec sleep 99'\r", "sleep2");
    exchange("\x03", "ready> ");
    exchange("exit $?\r", "exit");
    assert_eq!(csub.finish().code, Some(130));
    assert_eq!(tcgetattr(&pty.slave).unwrap(), settings);
}

#[test]
fn an_interactive_job_loses_nothing_when_the_controller_and_agent_restart() {
    let mut cluster = Cluster::simple(1);
    let mut csub = cluster.start("exec csub --parsable -I cat");
    csub.input("before\n");
    wait_for("the echo", || csub.so_far().stdout.contains("before"));
    cluster.server = None;
    cluster.agents.clear();
    csub.input("during\n");
    cluster.start_server();
    cluster.start_agent("h1");
    csub.input("after\n");
    assert_eq!(csub.finish().ok(), "1\nbefore\nduring\nafter\n");
}

#[test]
fn an_interactive_job_ends_with_its_command() {
    let cluster = Cluster::simple(1);
    let running = cluster.start("exec csub -I 'echo $$ > pid; exec sleep 99'");
    let pid = cluster.await_line("pid");
    let waiting = cluster.start("exec csub -I true");
    wait_for("the second job", || waiting.so_far().stderr.contains("waiting"));
    waiting.signal(Signal::SIGINT);
    assert!(waiting.finish().code != Some(0) && cluster.job(2)["state"] == "EXIT");
    drop(running);
    assert_eq!(cluster.await_state(1, "EXIT")["reason"], "Killed when its terminal went away");
    assert!(!is_alive(&pid));
}
