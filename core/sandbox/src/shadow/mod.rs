//! Shadow mode: a candidate is given a live policy's inputs, and its answers are only compared.
//!
//! The engine gathers the candidate's columns after the live policy's. A copy goes to one thread of
//! the lowest priority, and is dropped if that thread is behind, so the engine never waits for it.

mod compare;

use std::{
    sync::{Arc, LazyLock, Mutex, PoisonError, mpsc},
    thread,
};

use capstan_engine::policy::{Needs, Policy, Table, Term};
use capstan_model::Timestamp;

use crate::{contract::Export, policy::WasmPolicy};
use compare::{Candidate, own_needs};

const MAX_WAITING: usize = 32;
type Work = Box<dyn FnOnce() + Send>;

static WORKER: LazyLock<mpsc::SyncSender<Work>> = LazyLock::new(|| {
    let (sender, inbox) = mpsc::sync_channel::<Work>(MAX_WAITING);
    // Without its thread, every call counts as skipped.
    _ = thread::Builder::new().name("shadow".into()).spawn(move || {
        yield_to_all();
        inbox.into_iter().for_each(|work| work());
    });
    sender
});

#[allow(unsafe_code, reason = "nix has no wrapper for it")]
fn yield_to_all() {
    // SAFETY: it takes no pointer. On Linux it changes the calling thread alone.
    unsafe { nix::libc::nice(19) };
}

/// A live policy with a candidate behind it.
pub(crate) struct Shadowed<K: Export> {
    live: WasmPolicy<K>,
    /// It is never called, so it is never locked either.
    pattern: WasmPolicy<K>,
    candidate: Arc<Mutex<Candidate<K>>>,
    needs: Arc<Needs<K>>,
}

impl<K: Export> Shadowed<K> {
    pub(crate) fn new(live: WasmPolicy<K>, candidate: WasmPolicy<K>) -> Self {
        Self {
            needs: Arc::new(live.needs().followed_by(&candidate.needs()).followed_by(&own_needs())),
            live,
            pattern: candidate.twin(),
            candidate: Arc::new(Mutex::new(Candidate {
                policy: candidate,
                carried: Default::default(),
            })),
        }
    }
}

impl<K: Export> Policy<K> for Shadowed<K> {
    fn needs(&self) -> Arc<Needs<K>> {
        self.needs.clone()
    }

    fn identity(&self) -> &str {
        self.live.identity()
    }

    fn rows_per_call(&self) -> usize {
        self.live.rows_per_call()
    }

    fn decide(&mut self, table: &Table, now: Timestamp) -> Option<K::Answer> {
        let answer = self.live.decide(table, now)?;
        let (columns, facts) = self.live.width();
        let (copy, live, candidate) =
            (table.part(0..table.rows, columns, facts), K::erase(&answer), self.candidate.clone());
        let work = move || {
            candidate.lock().unwrap_or_else(PoisonError::into_inner).compare(&copy, &live, now)
        };
        if WORKER.try_send(Box::new(work)).is_err() {
            self.pattern.monitor.note_skipped();
        }
        Some(answer)
    }

    fn explain(&mut self, table: &Table, row: usize, now: Timestamp) -> Option<Vec<Term>> {
        self.live.explain(table, row, now)
    }

    fn fork(&self) -> Box<dyn Policy<K>> {
        Box::new(Self::new(self.live.twin(), self.pattern.twin()))
    }
}
