//! Finds the variables that a user has after logging in, for `sbatch --export` and
//! `--get-user-env`.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read, Seek},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use capstan_model::{variable_name, variable_value};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::program::{DEFAULT_PATH, SHELL, login_name, path};

/// How long login files may take.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(120);
/// The line that separates whatever login files print from the variables.
const MARKER: &str = "capstan-login-environment";
/// The variables that describe the login shell's own process, and would be wrong for the job.
const SHELL_VARIABLES: [&[u8]; 3] = [b"PWD", b"OLDPWD", b"_"];

/// Runs the login shell of the account that `job`'s variables describe, as `su -` would, and
/// returns the variables that it exports. The caller must have become the job's owner.
pub(super) fn variables(job: &[Vec<u8>]) -> io::Result<Vec<Vec<u8>>> {
    let shell = path(variable_value(job, "SHELL").unwrap_or(SHELL));
    let home = variable_value(job, "HOME").map(path).filter(|home| home.is_dir());
    // The output goes to a file, because a daemon that a login file starts would keep a pipe open.
    let mut output = File::from(memfd_create(c"login", MFdFlags::MFD_CLOEXEC)?);
    let mut command = Command::new(shell);
    command
        .arg0(path(&login_name(shell)))
        .args(["-c", &format!("echo {MARKER}; exec /bin/cat /proc/self/environ")])
        .current_dir(home.unwrap_or(Path::new("/")))
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(Stdio::null())
        .env_clear()
        .env("PATH", path(DEFAULT_PATH))
        .envs(system_wide(&fs::read_to_string("/etc/environment").unwrap_or_default()));
    for name in ["HOME", "USER", "LOGNAME", "SHELL"] {
        if let Some(value) = variable_value(job, name) {
            command.env(name, OsStr::from_bytes(value));
        }
    }
    let failed =
        |why: &dyn std::fmt::Display| io::Error::other(format!("{}: {why}", shell.display()));
    command.spawn().and_then(wait).map_err(|error| failed(&error))?;
    let mut printed = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut printed)?;
    parse(&printed).ok_or_else(|| failed(&"it exited before the end of its login files"))
}

/// Waits for the shell to exit, and kills it after [`LOGIN_TIMEOUT`].
fn wait(mut shell: Child) -> io::Result<()> {
    let began = Instant::now();
    while shell.try_wait()?.is_none() {
        if began.elapsed() > LOGIN_TIMEOUT {
            shell.kill()?;
            shell.wait()?;
            let seconds = LOGIN_TIMEOUT.as_secs();
            return Err(io::Error::other(format!("its login files took more than {seconds} s")));
        }
        std::thread::sleep(Duration::from_millis(1).max(began.elapsed() / 50));
    }
    Ok(())
}

/// Parses the settings of `/etc/environment`, which PAM gives to every login.
fn system_wide(text: &str) -> Vec<(&str, &str)> {
    let mut settings = Vec::new();
    for line in text.lines().map(str::trim) {
        let line = line.strip_prefix("export ").unwrap_or(line);
        if let Some((name, value)) = line.split_once('=')
            && !name.starts_with('#')
        {
            settings.push((name, value.trim_matches(['"', '\''])));
        }
    }
    settings
}

/// Returns the variables after the marker, each of which ends with a zero byte.
fn parse(printed: &[u8]) -> Option<Vec<Vec<u8>>> {
    let marker = format!("{MARKER}\n");
    let at = printed.windows(marker.len()).position(|text| text == marker.as_bytes())?;
    let mut variables = Vec::new();
    for entry in printed[at + marker.len()..].split_inclusive(|byte| *byte == 0) {
        if let Some(variable) = entry.strip_suffix(&[0])
            && !SHELL_VARIABLES.contains(&variable_name(variable))
        {
            variables.push(variable.to_vec());
        }
    }
    Some(variables)
}

#[test]
fn what_login_files_print_is_not_taken_for_variables() {
    let printed = format!("X=noise{MARKER}\nA=two\nlines\0PWD=/home\0B=\0Y=late noise");
    assert_eq!(parse(printed.as_bytes()).unwrap(), [&b"A=two\nlines"[..], b"B="]);
    assert_eq!(parse(b"This account is currently not available.\n"), None);
}

#[test]
fn the_systems_settings_lose_their_quotes_and_comments() {
    let text = "# A=0\nPATH=\"/a:/b\"\n\nexport B=x=y\n";
    assert_eq!(system_wide(text), [("PATH", "/a:/b"), ("B", "x=y")]);
}
