//! Ends a host's jobs ahead of a shutdown, while they still have their network and files.

use std::{
    fs::{self, File},
    io,
    path::Path,
    time::{Duration, Instant},
};

use capstan_api::socket;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{LOCK, SOCKET};

/// The signal that tells a supervisor to end its jobs, and to record them as lost with their host.
pub(super) const SIGNAL: Signal = Signal::SIGPWR;
/// How long jobs have between TERM and KILL after that signal.
pub(super) const GRACE: Duration = Duration::from_secs(20);
/// How long a supervisor has to exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(25);

/// Tells each supervisor under a cluster's `agents` directory to end its jobs, and waits for it to
/// exit. The agents must have stopped.
///
/// A supervisor that does not exit is killed; a supervisor of release 0.1.0 ignores the signal.
/// Left alive, it would record the exits that the shutdown's TERM causes as the jobs' own results.
pub async fn shut_down(agents: &Path) -> io::Result<()> {
    let hosts = match fs::read_dir(agents) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        hosts => hosts?,
    };
    let mut supervisors = Vec::new();
    for host in hosts {
        let dir = host?.path();
        // A host that has no jobs has no supervisor.
        let Ok(stream) = socket::connect(&dir.join(SOCKET)) else { continue };
        // A supervisor in another pid namespace has the pid 0 here, and signalling 0 would reach
        // this process's own group.
        let Some(pid @ 1..) = stream.peer_cred()?.pid() else { continue };
        _ = kill(Pid::from_raw(pid), SIGNAL);
        supervisors.push((Pid::from_raw(pid), File::open(dir.join(LOCK))?));
    }
    let deadline = Instant::now() + EXIT_TIMEOUT;
    for (pid, lock) in supervisors {
        while lock.try_lock().is_err() {
            if Instant::now() >= deadline {
                _ = kill(pid, Signal::SIGKILL);
                break;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}
