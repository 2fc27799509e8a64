//! The engine's indexes as text, and a full rebuild to compare them with.

use std::{collections::BTreeMap, fmt::Debug};

use capstan_model::{Saved, Timestamp};

use crate::{
    Engine,
    state::{ActiveJob, Holding, ResolvedRequest},
};

/// What an engine derives from its job records. Keys use names and not internal numbers, so the
/// dumps of two engines with the same records are equal.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct IndexDump {
    /// The value of each index entry.
    pub entries: BTreeMap<String, String>,
}

impl IndexDump {
    /// Adds an entry. A key that is added twice keeps both values, so a duplicate shows.
    pub(crate) fn add(&mut self, key: String, value: impl Debug) {
        self.entries.entry(key).or_default().push_str(&format!("{value:?};"));
    }
}

impl Engine {
    /// Makes a second engine from stored records, with every index built from nothing. It takes
    /// only the configuration, the policies and what agents have reported from `self`.
    ///
    /// Tests compare the live engine with this one, so it must never reuse an index, whatever
    /// shortcuts a reconfig takes.
    pub fn full_rebuild(&self, saved: Saved, now: Timestamp) -> Self {
        let policies = self.queues.iter().map(|queue| queue.deciders.fork()).collect();
        // The store also has the hardware of hosts that were removed and added again, which the
        // live engine does not know until they join.
        let saved = Saved { hardware: Vec::new(), ..saved };
        let mut rebuilt = Self::new(self.config.clone(), policies, saved, now);
        rebuilt.hosts.inherit(&self.hosts);
        rebuilt
    }

    /// The dump that [`Self::dump_indexes`] must equal, from a full rebuild. No policy is asked
    /// for a decision.
    pub fn dump_rebuilt_indexes(&self, saved: Saved, now: Timestamp) -> IndexDump {
        let mut rebuilt = self.full_rebuild(saved, now);
        // Nominations and slot reservations are decisions that are not stored. The rebuilt engine
        // is given the decisions, and works out for itself what they add to each index.
        for (job, seats) in self.vacancies.claims() {
            rebuilt.dequeue(*job);
            rebuilt.add_claim(*job, seats.clone());
        }
        for reservation in self.queues.iter().flat_map(|queue| &queue.reservation) {
            for (id, amounts) in &reservation.held {
                rebuilt.hosts.book(*id, Holding::Kept, amounts, true);
            }
        }
        // A nomination counts towards its array's limit, which may hold back other elements.
        rebuilt.settle_gates(now);
        for queue in 0..rebuilt.queues.len() {
            for (class, entry) in rebuilt.waiting.take_arrivals(queue).into_values() {
                rebuilt.waiting.line_up(class, entry);
            }
        }
        rebuilt.waiting.sweep();
        rebuilt.gates.sweep();
        rebuilt.dump_indexes()
    }

    /// The live indexes. Scores and reservations are left out, since they depend on when they
    /// were made. The engine must have nothing left to do.
    pub fn dump_indexes(&self) -> IndexDump {
        let mut dump = IndexDump::default();
        for ActiveJob { job, demand, is_queued, vacated } in self.jobs.values() {
            let name = job.reference;
            dump.add(format!("job {name}: is eligible"), is_queued);
            dump.add(format!("job {name}: hosts left"), vacated);
            self.dump_resolved_request(&format!("job {name}"), demand, &mut dump);
        }
        for queue in &self.queues {
            let name = &queue.config.name;
            dump.add(format!("queue {name}: running"), &queue.running);
            dump.add(format!("queue {name}: closed, inactive"), (&queue.closed, &queue.inactive));
        }
        self.hosts.dump(&mut dump);
        self.waiting.dump(&mut dump);
        self.gates.dump(&mut dump);
        self.ledger.dump(&mut dump);
        self.meters.dump(&mut dump);
        self.vacancies.dump(&mut dump);
        dump
    }

    /// Adds what the configuration and the accounts make of a job's request.
    fn dump_resolved_request(&self, job: &str, demand: &ResolvedRequest, dump: &mut IndexDump) {
        let queue = demand.queue.map(|id| &self.queues[id].config.name);
        dump.add(format!("{job}: queue"), queue);
        dump.add(format!("{job}: problem"), &demand.problem);
        dump.add(format!("{job}: requirement"), demand.requirement.to_string());
        dump.add(format!("{job}: run limit"), (demand.run_limit, demand.queue_time_limit));
        dump.add(format!("{job}: QOS"), &demand.quota.qos);
        dump.add(format!("{job}: cluster-wide resources"), &demand.pooled);
        for id in demand.hosts.ids() {
            dump.add(format!("{job}: hosts"), (self.hosts[id].name(), demand.hosts.level(id)));
        }
        for bound in &demand.quota.bounds {
            let limit = (&bound.level, bound.scope, &bound.measure, bound.most);
            dump.add(format!("{job}: limits"), (limit, demand.need_under(bound)));
        }
    }
}
