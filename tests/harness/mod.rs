//! Provides what tests need to run the real executable, and to skip where a machine lacks
//! something.

mod cluster;
mod network;
mod postgres;
mod process;
mod random;

use std::{
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub(crate) use cluster::{Cluster, until_exists};
pub(crate) use network::Network;
pub(crate) use postgres::{Postgres, has_postgres};
pub(crate) use process::{Daemon, ProcessOutput, Run};
pub(crate) use random::{Random, seeds};

pub(crate) const CAPSTAN: &str = env!("CARGO_BIN_EXE_capstan");
/// The longest that a test waits for anything. No test should come near this time, which only keeps
/// a broken test from hanging.
const TIMEOUT: Duration = Duration::from_secs(90);
/// The longest that a test waits for a command that compiles a language's runtime.
const BUILD_TIMEOUT: Duration = Duration::from_secs(900);

pub(crate) fn repository() -> PathBuf {
    // Cargo sets this variable at run time too. The run-time value stays right when checkouts share
    // a target directory.
    Path::new(&std::env::var("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into()))
        .join("../..")
}

/// Returns the bytes of a test policy from `tests/policies`, or else those of a built-in policy.
pub(crate) fn fixture(name: &str) -> Vec<u8> {
    let read = |folder: &str| std::fs::read(repository().join(folder).join(name));
    read("tests/policies/dist").or_else(|_| read("policies/dist")).unwrap()
}

/// Polls until a condition holds. `what` names the condition if the wait fails.
#[track_caller]
pub(crate) fn wait_for(what: &str, holds: impl FnMut() -> bool) {
    wait_within(TIMEOUT, what, holds);
}

#[track_caller]
fn wait_within(timeout: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < timeout, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Returns whether this machine has something that a test needs: `probe` is a shell line that
/// succeeds if it does. If not, the test is reported as skipped.
pub(crate) fn has_prerequisite(what: &str, probe: &str) -> bool {
    let is_available = std::process::Command::new("sh")
        .args(["-c", probe])
        .output()
        .is_ok_and(|output| output.status.success());
    if !is_available {
        skip(what);
    }
    is_available
}

/// Reports that a test is skipped because `what` is missing. If `CAPSTAN_TEST_NO_SKIP` is set, the
/// test fails instead.
pub(crate) fn skip(what: &str) {
    assert!(std::env::var_os("CAPSTAN_TEST_NO_SKIP").is_none(), "this test needs {what}");
    // The test runner would hide what `eprintln!` prints.
    let line =
        format!("skipped {}: it needs {what}\n", std::thread::current().name().unwrap_or_default());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

pub(crate) fn is_root() -> bool {
    has_prerequisite("root", "test $(id -u) = 0 && setpriv --reuid 4001 true")
}

const FIND_FAKETIME: &str = "ls /usr/lib/*/faketime/libfaketimeMT.so.1";

pub(crate) fn has_faketime() -> bool {
    has_prerequisite("libfaketime", FIND_FAKETIME)
}

pub(crate) fn has_namespaces() -> bool {
    has_prerequisite(
        "root, and mount and network namespaces",
        "test $(id -u) = 0 && unshare -mn ip link add name one type veth peer name two",
    )
}

/// Returns whether a process exists and is not a zombie.
pub(crate) fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}
