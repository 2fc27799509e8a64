//! This host-order policy keeps small jobs off the hosts that have GPUs.

use capstan_policy::{Column, Fact, HostOrder, Keys, Result, Row, Setup};

/// A job that asks for no GPU takes hosts without GPUs first. If the job also has fewer slots than
/// the param `min_slots`, it never takes a host with GPUs.
struct KeepOffGpus {
    min_slots: f64,
    gpus: Column,
    load: Column,
    job_gpus: Fact,
    job_slots: Fact,
}

impl HostOrder for KeepOffGpus {
    fn configure(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            min_slots: setup.param("min_slots")?.unwrap_or(8.0),
            gpus: setup.column("gpus"),
            load: setup.column("load.r15s"),
            job_gpus: setup.fact("job.gpus"),
            job_slots: setup.fact("job.slots"),
        })
    }

    fn keys(&self, host: Row<'_>) -> Option<Keys> {
        let wastes_gpus = host[self.gpus] > 0.0 && host[self.job_gpus] == 0.0;
        if wastes_gpus && host[self.job_slots] < self.min_slots {
            return None;
        }
        Some(Keys::from([wastes_gpus.into(), host[self.load]]))
    }
}

capstan_policy::export_host_order!(KeepOffGpus);

#[test]
fn only_large_jobs_spill_onto_gpu_hosts() -> Result<()> {
    let trial = capstan_policy::testing::Trial::new(KeepOffGpus::configure, &[])?;
    let order = |slots: f64, gpus: f64| {
        let hosts = trial.table(&[
            ("gpus", &[4.0, 0.0]),
            ("load.r15s", &[0.0, 3.0]),
            ("job.slots", &[slots]),
            ("job.gpus", &[gpus]),
        ]);
        hosts.sorted_by(|host| trial.policy.keys(host))
    };
    assert_eq!(
        [order(1.0, 0.0), order(8.0, 0.0), order(1.0, 1.0)],
        [vec![1], vec![1, 0], vec![0, 1]]
    );
    Ok(())
}
