//! This crate is a host-order policy for Capstan.

use capstan_policy::{Column, HostOrder, Keys, Result, Row, Setup};

/// Takes preferred hosts first, then the fullest, to keep whole hosts free for wide jobs.
struct Pack {
    preference: Column,
    free_slots: Column,
}

impl HostOrder for Pack {
    fn configure(setup: &mut Setup) -> Result<Self> {
        Ok(Self { preference: setup.column("preference"), free_slots: setup.column("free-slots") })
    }

    /// Returns up to four keys, or `None` to veto the host. The smallest keys go first.
    fn keys(&self, host: Row<'_>) -> Option<Keys> {
        Some(Keys::from([-host[self.preference], host[self.free_slots]]))
    }
}

capstan_policy::export_host_order!(Pack);

#[test]
fn the_fullest_host_goes_first() -> Result<()> {
    let trial = capstan_policy::testing::Trial::new(Pack::configure, &[])?;
    let hosts = trial.table(&[("preference", &[0.0; 3]), ("free-slots", &[8.0, 2.0, 4.0])]);
    assert_eq!(hosts.sorted_by(|host| trial.policy.keys(host)), [1, 2, 0]);
    Ok(())
}
