//! What the tests' checkers read. See [`audit`].

use capstan_model::{Saved, Timestamp};

use super::Engine;
use crate::{
    audit::{self, IndexDump, Snapshot},
    cluster::Transition,
};

/// What an engine's passes have looked at so far. Tests use it to bound their cost without a clock.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Work {
    /// How many times a class was tried.
    pub tries: u64,
    /// Host evaluations: each time that a host was filtered, ranked, or had its available resources
    /// worked out. Placement, backfill, slot reservation, preemption and time slicing all count.
    pub hosts: u64,
}

impl Engine {
    /// The work of this engine's passes so far.
    pub fn work(&self) -> Work {
        Work { tries: self.scheduler.tries(), hosts: self.cluster.hosts().evaluations() }
    }

    /// How many jobs and array elements have a backfill reservation.
    pub fn reservations(&self) -> usize {
        self.scheduler.backfill().schedule().len()
    }

    /// Does what [`Self::advance`] does, and returns the decisions in the order they were made.
    pub fn advance_with_log(&mut self, now: Timestamp) -> Vec<audit::Decision> {
        self.decision_log = Some(Vec::new());
        self.advance(now);
        self.decision_log.take().unwrap_or_default()
    }

    /// Copies the scheduler's state. The cost grows with the number of active jobs.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.cluster, &self.scheduler)
    }

    /// Makes a second engine from stored records, with every index built from nothing. It takes only
    /// the configuration, the policies and what agents have reported from `self`.
    ///
    /// Tests compare the live engine with the result, so this must never reuse an index, whatever
    /// shortcuts a reconfig takes.
    pub fn full_rebuild(&self, saved: Saved, now: Timestamp) -> Self {
        let cluster = self.cluster.reload(self.config().clone(), saved, now);
        Self::around(cluster, self.policies.fork(), now)
    }

    /// The live indexes. Scores and reservations are left out, since they depend on when they were
    /// made. The engine must have nothing left to do.
    pub fn dump_indexes(&self) -> IndexDump {
        let mut dump = IndexDump::default();
        self.cluster.dump(&mut dump);
        self.scheduler.dump(&mut dump);
        dump
    }

    /// The dump that [`Self::dump_indexes`] must equal, from a full rebuild. No policy is asked for
    /// a decision.
    pub fn dump_rebuilt_indexes(&self, saved: Saved, now: Timestamp) -> IndexDump {
        let mut rebuilt = self.full_rebuild(saved, now);
        rebuilt.apply_all(audit::unstored_decisions(&self.cluster, &rebuilt.cluster), now);
        rebuilt.scheduler.skip_scoring(&rebuilt.cluster);
        rebuilt.apply(Transition::Sweep, now);
        rebuilt.dump_indexes()
    }
}
