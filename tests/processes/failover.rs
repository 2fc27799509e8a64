//! Tests failover between three master candidates on PostgreSQL, under load and under faults. Each
//! candidate has a simulated machine of its own.
//!
//! Each takeover must keep to the time that docs/guarantees.md promises. `--nocapture` shows the times.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;

use crate::harness::{
    Cluster, Daemon, Network, Postgres, has_namespaces, has_postgres, is_alive, until_exists,
    wait_for,
};

const CANDIDATES: [&str; 3] = ["c1", "c2", "c3"];
/// The longest that docs/guarantees.md lets a cluster be without a controller. Timeouts make up
/// about 6 s of a takeover, and a busy machine does not lengthen those.
const PROMISED_TAKEOVER: Duration = Duration::from_secs(10);

/// The candidates, and a host `w` that has joined. Each host has a cluster directory named after
/// it, and commands run on `w`.
struct Site {
    cluster: Cluster,
    servers: BTreeMap<&'static str, Daemon>,
    postgres: Postgres,
    network: Network,
}

/// Returns the number of a host's machine in the network: 1 to 3 for the candidates, and 4 for `w`.
fn machine(host: &str) -> usize {
    host[1..].parse().unwrap_or(4)
}

impl Site {
    fn new() -> Option<Self> {
        if !has_namespaces() || !has_postgres() {
            return None;
        }
        let network = Network::new(4);
        let cluster = Cluster::empty();
        let wrapper =
            [network.enter(0), vec![format!("--mount=/proc/{}/ns/mnt", network.pid(0))]].concat();
        let mount =
            |disk: &str| _ = network.run(0, &format!("mount -t tmpfs -o size=160m tmpfs {disk}"));
        let postgres = Postgres::new(wrapper, "10.9.0.1", mount);
        let store = format!("store: '{}'", postgres.database());
        cluster.configure(&format!(
            "cluster: {{{store}, listen: 16324, hosts: [{{name: 'c[1-3]', maxslots: 2}}, {{name: w, maxslots: 2}}]}}
general: {{host_timeout: 4s}}
queues: [{{name: q, resspec: 'order[slots]', policies: {{priority: {{module: contrary.wasm, params: {{by: fairshare}}}}}}}}]"
        ));
        // The standbys get a store URL that differs from c1's. Copying the configuration to a
        // standby must not replace its URL.
        let store = store.replace("?", "?connect_timeout=9&");
        cluster.ok(&format!("mv dir c1 && mkdir c2 c3 && ln -s w dir && echo \"cluster: {{{store}}}\" | tee c2/cb.yaml > c3/cb.yaml"));
        let mut site = Self { cluster, servers: BTreeMap::new(), postgres, network };
        site.start_server("c1");
        site.await_log("c1", "is serving");
        let token = site.cluster.ok("CB_ENVDIR=c1 capstan csadmin invite --parsable w");
        site.start_server("c2");
        site.start_server("c3");
        for host in ["c2", "c3"] {
            site.await_log(host, "standing by, while the lease is with c1");
        }
        for host in CANDIDATES {
            site.start_agent(host, &[]);
        }
        site.start_agent("w", &["--join", token.trim()]);
        wait_for("the standbys' addresses", || {
            site.cluster.path("w/bin").exists() && site.addresses_of_w().contains("10.9.3.2")
        });
        wait_for("the hosts", || {
            site.cluster.json("chosts").iter().all(|host| host["status"] == "ok")
        });
        Some(site)
    }

    fn addresses_of_w(&self) -> String {
        capstan_api::tls::Credentials::from_token(&self.cluster.read("w/credentials"))
            .unwrap()
            .address
    }

    fn start_server(&mut self, host: &'static str) {
        self.cluster.wrapper = self.network.enter(machine(host));
        let address = format!("10.9.{}.2", machine(host));
        self.servers.insert(
            host,
            self.cluster.daemon(&["server", "--dir", host, "--name", host, "--address", &address]),
        );
    }

    fn start_agent(&mut self, host: &str, more: &[&str]) {
        self.cluster.wrapper = self.network.enter(machine(host));
        let agent =
            self.cluster.daemon(&[&["agent", "--dir", host, "--name", host], more].concat());
        self.cluster.agents.insert(host.into(), agent);
    }

    fn await_log(&self, host: &str, text: &str) {
        wait_for(text, || self.servers[host].so_far().stderr.contains(text));
    }

    /// Returns the host of the active controller.
    fn active_controller(&self) -> &'static str {
        let printed = self.cluster.ok("lsid");
        CANDIDATES
            .into_iter()
            .find(|host| printed.contains(&format!("master name is {host}")))
            .unwrap()
    }

    /// Applies a fault to the active controller, and checks that another controller accepts a job
    /// within the promised time. Returns the host of the controller that failed.
    fn fail_over(
        &mut self,
        how: &str,
        fault: impl FnOnce(&mut Self, &'static str),
    ) -> &'static str {
        let old = self.active_controller();
        fault(self, old);
        // The clock starts once the fault is in place, since the test's own commands can be slow.
        let began = Instant::now();
        self.cluster.ok("csub -o /dev/null true");
        let outage = began.elapsed();
        println!("{how}: served again after {:.1} s", outage.as_secs_f64());
        assert!(outage <= PROMISED_TAKEOVER, "{how}: no controller served for {outage:?}");
        assert_ne!(self.active_controller(), old);
        old
    }

    /// Runs `faults` while jobs are submitted in a loop. Every submission must succeed, and every
    /// job must run exactly once.
    fn under_load(&mut self, faults: impl FnOnce(&mut Self)) {
        let load = self.cluster.start(
            "for n in $(seq 5000); do [ -e stop ] && break; \
             csub --parsable -J load -o /dev/null \"sleep 0.2; echo \\$CB_JOBID $n >> ran\" > id || exit; \
             echo $(cat id) $n >> acknowledged; sleep 0.05; done",
        );
        self.await_progress();
        faults(self);
        self.await_progress();
        self.cluster.write("stop", "");
        load.finish().ok();
        wait_for("the jobs to end", || self.cluster.json("cjobs").is_empty());
        assert_eq!(self.cluster.ok("sort -n ran"), self.cluster.read("acknowledged"));
        let states: Vec<_> =
            self.cluster.json("cjobs -a -J load").iter().map(|job| job["state"].clone()).collect();
        assert_eq!(states, vec!["DONE"; self.cluster.read("ran").lines().count()]);
    }

    fn await_progress(&self) {
        let count = || self.cluster.read("ran").lines().count();
        let before = count();
        wait_for("more jobs to run", || count() >= before + 5);
    }
}

#[test]
fn a_standby_takes_over_with_the_jobs_and_the_policies() {
    let Some(mut site) = Site::new() else { return };
    let id =
        site.cluster.submit("-m c1", &format!("echo $$ >> runs; {}; exit 7", until_exists("go")));
    let pid = site.cluster.await_line("runs");
    let waiter = site.cluster.start(&format!("csub -K -w 'ended({id})' 'exit 5'"));
    wait_for("its id", || waiter.so_far().stdout.contains("submitted"));
    site.cluster.ok("CB_ENVDIR=c2 csub -K true && sed 's/connect_timeout=9&//' c2/cb.yaml | cmp c1/cb.yaml && grep -q timeout=9 c2/cb.yaml && test $(stat -c %a c2/cb.yaml) = 600 && cmp c1/contrary.wasm c2/contrary.wasm");
    site.cluster
        .run("sed -i 's/listen: 16324,//' c1/cb.yaml; csadmin reconfig")
        .refused("which standbys need");
    site.cluster.ok("rm c[1-3]/contrary.wasm");
    let start_on_w =
        "mkdir extra; cp c1/cb.yaml extra; nsenter -n -t $0 capstan server --dir extra --name w"
            .replace("$0", &site.network.pid(4).to_string());
    site.cluster.run(&start_on_w).refused("not a master candidate");
    site.fail_over("killed", |site, host| drop(site.servers.remove(host)));
    site.cluster.write("go", "");
    wait_for("the job to exit", || !is_alive(&pid));
    assert_eq!(site.cluster.policy("q", "priority")["faults"], 0);

    // Commands on c1 work, though the controller on c1 is still dead.
    site.cluster.ok("CB_ENVDIR=c1 csub -K -m c1 true");
    assert_eq!(site.cluster.await_state(id, "EXIT")["exit_code"], 7);
    assert_eq!((waiter.finish().code, site.cluster.read("runs").lines().count()), (Some(5), 1));
    site.start_server("c1");
    site.fail_over("stopped", |site, host| site.servers[host].signal(Signal::SIGTERM));
}

#[test]
fn a_paused_controller_wakes_to_find_that_it_is_a_standby() {
    let Some(mut site) = Site::new() else { return };
    site.under_load(|site| {
        let old = site.fail_over("paused", |site, host| site.servers[host].signal(Signal::SIGSTOP));
        let new = site.active_controller();
        let queued = site.cluster.start(&format!("CB_ENVDIR={old} csub -K 'echo once >> queued'"));
        site.await_progress();
        site.servers[old].signal(Signal::SIGCONT);
        site.await_log(old, "stepped down");
        site.await_log(old, &format!("the lease is with {new}"));
        queued.finish().ok();
        assert_eq!((site.active_controller(), &*site.cluster.read("queued")), (new, "once\n"));
    });
}

#[test]
fn a_controller_that_is_cut_off_renews_no_lease_and_its_hosts_job_never_runs_in_two_places() {
    let Some(mut site) = Site::new() else { return };
    let line = "n=0; until [ -e go ] || [ $((n += 1)) -gt 4000 ]; do echo $CB_ATTEMPT >> beats; sleep 0.03; done";
    let rerunnable = site.cluster.submit("-r -m 'c1+ w'", line);
    let plain = site.cluster.submit("-m c1", &until_exists("go"));
    assert_eq!(site.cluster.await_state(rerunnable, "RUN")["hosts"][0], "c1");
    site.under_load(|site| {
        site.fail_over("cut off", |site, host| site.network.plug(machine(host), false));
        site.await_log("c1", "stepped down");
        site.cluster.await_state(plain, "UNKWN");
        wait_for("a second attempt", || site.cluster.read("beats").ends_with("2\n"));
        site.network.plug(1, true);
        site.cluster.await_state(plain, "RUN");
        site.cluster.write("go", "");
    });
    assert_eq!(site.cluster.ok("uniq beats"), "1\n2\n");
    assert_eq!(
        [rerunnable, plain].map(|id| site.cluster.await_state(id, "DONE")["attempts"].clone()),
        [2, 1]
    );
}

#[test]
fn a_crash_of_the_database_and_its_full_disk_lose_nothing() {
    let Some(mut site) = Site::new() else { return };
    site.under_load(|site| {
        site.postgres.stop();
        site.await_log("c1", "stepped down");
        site.postgres.start();
        site.await_progress();

        let steps_down = |site: &Site| {
            site.servers
                .values()
                .map(|server| server.so_far().stderr.matches("stepped down").count())
                .sum::<usize>()
        };
        let before = steps_down(site);
        let filler = site.postgres.dir.path().join("disk/filler");
        site.network.run(0, &format!("cat /dev/zero > {}; true", filler.display()));
        wait_for("a commit to fail", || steps_down(site) > before);
        site.network.run(0, &format!("rm {}", filler.display()));
        site.postgres.start();
    });
}

#[test]
fn two_hundred_kills_of_controllers_and_agents_lose_no_job_and_repeat_none() {
    let Some(mut site) = Site::new() else { return };
    site.under_load(|site| {
        let mut random = 7_usize;
        let mut active = site.active_controller();
        for nth in 1..=200 {
            random = (random * 1103 + 12_345) % 65_537;
            let host = ["c1", "c2", "c3", "w"][random % 4];
            if nth % 16 == 0 {
                site.servers.remove(active);
                site.start_server(active);
                active = site.active_controller();
            } else if random.is_multiple_of(3) && ![active, "w"].contains(&host) {
                site.servers.remove(host);
                site.start_server(host);
            } else {
                site.cluster.agents.remove(host);
                site.start_agent(host, &[]);
            }
            // This sleep waits for nothing. It makes the kills land at varied points in the
            // daemons' work.
            std::thread::sleep(std::time::Duration::from_millis(random as u64 % 200));
        }
    });
}
