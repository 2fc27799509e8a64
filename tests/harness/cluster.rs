//! Runs a controller and its agents in a temporary directory, and runs commands against them.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::{CAPSTAN, Daemon, ProcessOutput, Run, wait_for};

/// Returns a shell line that waits until a file exists. It gives up after about two minutes, so
/// that a failed test leaves no job behind.
pub(crate) fn until_exists(file: &str) -> String {
    format!("n=0; until [ -e {file} ] || [ $((n += 1)) -gt 4000 ]; do sleep 0.03; done")
}

/// A test's working directory, with the daemons that run in it. Tests that need no daemon use
/// [`Cluster::empty`] as a plain working directory.
pub(crate) struct Cluster {
    workdir: tempfile::TempDir,
    /// A shell line that each daemon runs first, in a mount namespace of its own.
    pub(crate) mounts: Option<String>,
    /// The words that come before the executable in each daemon's command line.
    pub(crate) wrapper: Vec<String>,
    /// The controller. Setting this to `None` kills it with SIGKILL, as in a crash.
    pub(crate) server: Option<Daemon>,
    /// The agents, by host name. Removing an agent kills it with SIGKILL.
    pub(crate) agents: BTreeMap<String, Daemon>,
}

impl Cluster {
    /// Makes a cluster with nothing running yet. Its working directory is open to all users, and
    /// holds the cluster's directory, `dir`.
    pub(crate) fn empty() -> Self {
        let workdir = tempfile::tempdir().unwrap();
        fs::set_permissions(&workdir, PermissionsExt::from_mode(0o1777)).unwrap();
        fs::create_dir(workdir.path().join("dir")).unwrap();
        // Under emulation, compiling the built-in policies takes longer than any test, so the tests
        // share one compile cache.
        if let Some(shared) = std::env::var_os("CAPSTAN_TEST_COMPILED") {
            fs::create_dir(workdir.path().join("dir/state")).unwrap();
            std::os::unix::fs::symlink(shared, workdir.path().join("dir/state/compiled")).unwrap();
        }
        Self { workdir, mounts: None, wrapper: Vec::new(), server: None, agents: BTreeMap::new() }
    }

    /// Starts a cluster with this cb.yaml, and an agent for each of its hosts.
    pub(crate) fn new(yaml: &str) -> Self {
        Self::empty().started(yaml)
    }

    /// Starts a cluster with one host `h1` of this many slots, and a queue `q`.
    pub(crate) fn simple(slots: u32) -> Self {
        Self::new(&format!(
            "cluster: {{hosts: [{{name: h1, maxslots: {slots}}}]}}\nqueues: [{{name: q}}]"
        ))
    }

    /// Starts a cluster with hosts `n1` and `n2`, and queues `main` and `shared`. Each host has
    /// this many slots, 4 GB and 2 GPUs.
    pub(crate) fn pair(slots: u32) -> Self {
        Self::new(&format!(
            "cluster: {{name: site, hosts: [{{name: 'n[1-2]', maxslots: {slots}, memory: 4G, gpus: 2}}]}}
queues: [{{name: main, exclusive: yes, resspec: 'order[slots]'}}, {{name: shared}}]"
        ))
    }

    /// Writes cb.yaml, and starts the controller and an agent for each host.
    pub(crate) fn started(mut self, yaml: &str) -> Self {
        self.configure(yaml);
        self.start_server();
        let hosts: Vec<String> =
            self.json("chosts").iter().map(|host| host["name"].as_str().unwrap().into()).collect();
        for host in &hosts {
            self.start_agent(host);
        }
        self
    }

    /// Writes cb.yaml, and the test policies that it names. Settings are added so that root may
    /// submit, and so that kill signals and load reports follow each other quickly.
    pub(crate) fn configure(&self, yaml: &str) {
        let test_settings =
            "general: {rootcanrun: yes, job_terminate_interval: 0.3, load_interval: 0.2";
        let yaml = if yaml.contains("general: {") {
            yaml.replace("general: {", &format!("{test_settings}, "))
        } else {
            format!("{yaml}\n{test_settings}}}")
        };
        for name in ["contrary.wasm", "faulty.wasm"] {
            if yaml.contains(name) {
                self.write(&format!("dir/{name}"), super::fixture(name));
            }
        }
        self.write("dir/cb.yaml", yaml);
    }

    pub(crate) fn reconfigure(&self, yaml: &str) -> ProcessOutput {
        self.configure(yaml);
        self.run("csadmin reconfig")
    }

    /// Starts `capstan` with these arguments, under `mounts` and `wrapper`.
    pub(crate) fn daemon(&self, arguments: &[&str]) -> Daemon {
        // Each part of the command line sets something up, and then executes the rest.
        let mut words = Vec::new();
        if let Some(mounts) = &self.mounts {
            let line = format!("{mounts} && exec \"$@\"");
            words.extend(["unshare", "-m", "sh", "-c", &line, "sh"].map(String::from));
        }
        // The daemon gets a cgroup of its own, as it would under a service manager.
        if let Ok(parent) = std::env::var("CAPSTAN_TEST_DELEGATE") {
            let line = format!(
                "mkdir {parent}/unit$$ && echo 0 > {parent}/unit$$/cgroup.procs && exec \"$@\""
            );
            words.extend(["sh", "-c", &line, "sh"].map(String::from));
        }
        words.extend(self.wrapper.iter().cloned());
        words.push(CAPSTAN.into());
        Command::new(&words[0])
            .args(&words[1..])
            .args(arguments)
            .current_dir(&self.workdir)
            .env_remove("CB_ENVDIR")
            .env("XDG_CACHE_HOME", self.path("cache"))
            .start()
    }

    pub(crate) fn start_server(&mut self) {
        // The controller's `--name` matters only on PostgreSQL.
        let server = self.daemon(&["server", "--dir", "dir", "--name", "h1"]);
        let server = self.server.insert(server);
        wait_for("the controller", || {
            assert_eq!(server.child.try_wait().unwrap(), None);
            server.so_far().stderr.contains("is serving")
        });
    }

    pub(crate) fn start_agent(&mut self, host: &str) {
        self.add_agent(host, self.daemon(&["agent", "--dir", "dir", "--name", host]));
    }

    /// Has a host join over TLS, with a cluster directory named after the host. `options` are for
    /// `csadmin invite`.
    pub(crate) fn join(&mut self, host: &str, options: &str) {
        let token = self.ok(&format!("csadmin invite --parsable {host} {options}"));
        self.add_agent(host, self.daemon(&["agent", "--dir", host, "--join", token.trim()]));
    }

    /// Returns a wrapper that gives a command a fake wall clock. `variables` set that clock, for
    /// example `FAKETIME=-2h`.
    pub(crate) fn with_faketime(&self, variables: &[&str]) -> Vec<String> {
        let library = format!("LD_PRELOAD={}", self.ok(super::FIND_FAKETIME).trim());
        let words = ["env", &library, "FAKETIME_DONT_FAKE_MONOTONIC=1"];
        words.iter().chain(variables).map(|word| word.to_string()).collect()
    }

    /// Waits until an agent has connected, and keeps it as the agent of `host`.
    pub(crate) fn add_agent(&mut self, host: &str, mut agent: Daemon) {
        wait_for("an agent", || {
            assert_eq!(agent.child.try_wait().unwrap(), None);
            agent.so_far().stderr.contains("connected to the controller")
        });
        self.agents.insert(host.into(), agent);
    }

    /// Returns the address at which the controller first listened for hosts. The address comes from
    /// the log, because the system chooses the port if cb.yaml gives port 0.
    pub(crate) fn address_for_hosts(&self) -> String {
        let log = self.server.as_ref().unwrap().so_far().stderr;
        log.split("listening for hosts on ").nth(1).unwrap().lines().next().unwrap().into()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.workdir.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Returns a file's text, or an empty string if there is no such file.
    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    /// Waits until a file ends with a newline, and returns its trimmed text.
    #[track_caller]
    pub(crate) fn await_line(&self, name: &str) -> String {
        wait_for(name, || self.read(name).ends_with('\n'));
        self.read(name).trim().into()
    }

    /// Builds a command that runs in the working directory, with the cluster's commands on its
    /// `PATH`.
    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        let [cluster_bin, build_dir] =
            [&self.path("dir/bin"), Path::new(CAPSTAN).parent().unwrap()]
                .map(|dir| dir.display().to_string());
        let path = format!("{cluster_bin}:{build_dir}:{}", std::env::var("PATH").unwrap());
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command.current_dir(&self.workdir).env("CB_ENVDIR", self.path("dir")).env("PATH", path);
        command
    }

    /// Starts a shell line in the background.
    pub(crate) fn start(&self, line: &str) -> Daemon {
        self.command("sh").args(["-c", line]).start()
    }

    /// Runs a shell line to its end.
    pub(crate) fn run(&self, line: &str) -> ProcessOutput {
        self.start(line).finish()
    }

    /// Runs a shell line with this uid and gid. The system need not have such a user.
    pub(crate) fn run_as(&self, uid: u32, line: &str) -> ProcessOutput {
        self.command("setpriv")
            .args([
                &format!("--reuid={uid}"),
                &format!("--regid={uid}"),
                "--clear-groups",
                "sh",
                "-c",
                line,
            ])
            .run()
    }

    /// Runs a shell line that must succeed, and returns its standard output.
    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        self.run(line).ok()
    }

    /// Runs a listing command with `--json`, and returns its rows.
    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Vec<Value> {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Submits a shell line with these `csub` options, and returns the job's id.
    #[track_caller]
    pub(crate) fn submit(&self, options: &str, line: &str) -> u64 {
        self.ok(&format!("csub --parsable {options} {}", shlex::try_quote(line).unwrap()))
            .trim()
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub(crate) fn job(&self, id: u64) -> Value {
        self.json(&format!("cjobs {id}")).remove(0)
    }

    /// Waits until a job is in `state`, and returns its listing. Fails at once if the job ends in
    /// another state.
    #[track_caller]
    pub(crate) fn await_state(&self, id: u64, state: &str) -> Value {
        let mut job = Value::Null;
        wait_for(&format!("job {id} to be {state}"), || {
            job = self.job(id);
            assert!(
                job["state"] == state || job["end_time"].is_null(),
                "it will never be {state}: {job:#}"
            );
            job["state"] == state
        });
        job
    }

    pub(crate) fn host_status(&self, host: &str) -> Value {
        self.json(&format!("chosts {host}"))[0]["status"].clone()
    }

    /// Returns the row of `csadmin policies` for one policy of a queue.
    pub(crate) fn policy(&self, queue: &str, kind: &str) -> Value {
        self.json("csadmin policies")
            .into_iter()
            .find(|policy| policy["queue"] == queue && policy["kind"] == kind)
            .unwrap()
    }
}

impl Drop for Cluster {
    /// Kills the jobs first, because they would outlive the daemons. Each supervisor then exits
    /// with its agent.
    fn drop(&mut self) {
        if self.server.is_some() {
            self.run("export CB_PATIENCE=0; csadmin qinact all; ckill -r -u all 0");
        }
        for mut agent in std::mem::take(&mut self.agents).into_values() {
            // After a failure the agent is only dropped, which kills it and prints its log.
            if !std::thread::panicking() && agent.child.try_wait().unwrap().is_none() {
                agent.signal(nix::sys::signal::Signal::SIGTERM);
                agent.finish();
            }
        }
    }
}
