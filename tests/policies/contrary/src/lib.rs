//! Stands for a site's own component in tests. Each of its four policies decides the opposite way
//! from the built-in, so that a test can tell which of the two made a decision.

use capstan_policy::{
    Column, FairShare, HostOrder, Keys, Preemption, Priority, Result, Row, Setup, Table,
};

/// Starts the job with the largest value in the column that the param `by` names, which by default
/// is the newest job. Jobs of the project that the param `lift` names go before all others.
struct Largest {
    by: Column,
    project: Column,
    lift: Option<String>,
}

impl Priority for Largest {
    fn configure(setup: &mut Setup) -> Result<Self> {
        let by: String = setup.param("by")?.unwrap_or("id".into());
        Ok(Self {
            by: setup.column(&by),
            project: setup.column("project"),
            lift: setup.param("lift")?,
        })
    }

    fn score(&self, job: Row<'_>) -> f64 {
        let lifted = self.lift.as_deref() == Some(&job.text(self.project));
        if lifted { f64::INFINITY } else { job[self.by] }
    }
}

/// Gives the next turn to the user with the most running slots.
struct Busiest(Column);

impl FairShare for Busiest {
    fn configure(setup: &mut Setup) -> Result<Self> {
        Ok(Self(setup.column("running-slots")))
    }

    fn factors(&self, tree: &Table) -> Result<Vec<f64>> {
        Ok(tree.rows().map(|node| node[self.0]).collect())
    }
}

/// Chooses the oldest job as the first victim.
struct Oldest(Column);

impl Preemption for Oldest {
    fn configure(setup: &mut Setup) -> Result<Self> {
        Ok(Self(setup.column("id")))
    }

    fn victims(&self, running: &Table) -> Result<Vec<u32>> {
        Ok(running.sorted_by(|job| Some(Keys::from([job[self.0]]))))
    }
}

/// Takes the host with the fewest free slots first, and vetoes the host that the param `veto`
/// names.
struct Fullest {
    free: Column,
    name: Column,
    veto: Option<String>,
}

impl HostOrder for Fullest {
    fn configure(setup: &mut Setup) -> Result<Self> {
        Ok(Self {
            free: setup.column("free-slots"),
            name: setup.column("name"),
            veto: setup.param("veto")?,
        })
    }

    fn keys(&self, host: Row<'_>) -> Option<Keys> {
        if self.veto.as_deref() == Some(&host.text(self.name)) {
            return None;
        }
        Some(Keys::from([host[self.free]]))
    }
}

capstan_policy::export_priority!(Largest);
capstan_policy::export_fair_share!(Busiest);
capstan_policy::export_preemption!(Oldest);
capstan_policy::export_host_order!(Fullest);
