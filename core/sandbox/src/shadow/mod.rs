//! Runs a shadow: a policy that is given a live policy's inputs, but whose answers are only compared.
//!
//! The engine gathers the shadow's columns after the live policy's. A copy of them goes to a single
//! thread of the lowest priority, and is dropped if that thread is behind, so the engine never
//! waits for a shadow.

mod compare;

use std::{
    sync::{Arc, LazyLock, Mutex, PoisonError, mpsc},
    thread,
};

use capstan_engine::policy::{Needs, Policy, Table, Term};
use capstan_model::Timestamp;

use crate::{contract::Export, policy::WasmPolicy};
use compare::{Comparer, comparison_needs};

/// The most comparisons that may wait for the shadows' thread.
const MAX_QUEUED: usize = 32;

type Comparison = Box<dyn FnOnce() + Send>;

/// The queue of the thread that runs every shadow in this process.
static SHADOW_THREAD: LazyLock<mpsc::SyncSender<Comparison>> = LazyLock::new(|| {
    let (sender, comparisons) = mpsc::sync_channel::<Comparison>(MAX_QUEUED);
    // If the thread cannot be started, every send fails, and so every call counts as skipped.
    _ = thread::Builder::new().name("shadow".into()).spawn(move || {
        lower_thread_priority();
        for comparison in comparisons {
            comparison();
        }
    });
    sender
});

#[allow(unsafe_code, reason = "nix has no wrapper for `nice`")]
fn lower_thread_priority() {
    // SAFETY: `nice` takes no pointer. On Linux it affects only the calling thread.
    unsafe { nix::libc::nice(19) };
}

/// A live policy together with its shadow. The engine sees only the live policy's answers.
pub(crate) struct Shadowed<K: Export> {
    live: WasmPolicy<K>,
    /// The shadow that is called. Only the shadows' thread takes this lock.
    comparer: Arc<Mutex<Comparer<K>>>,
    /// A copy of the shadow that is never called. Through this copy the engine's thread can fork
    /// the shadow and reach its monitor without waiting for the lock.
    idle_shadow: WasmPolicy<K>,
    /// The live policy's columns and facts, then the shadow's, and then [`comparison_needs`].
    needs: Arc<Needs<K>>,
}

impl<K: Export> Shadowed<K> {
    pub(crate) fn new(live: WasmPolicy<K>, shadow: WasmPolicy<K>) -> Self {
        let needs = live.needs().followed_by(&shadow.needs()).followed_by(&comparison_needs());
        Self {
            live,
            idle_shadow: shadow.duplicate(),
            comparer: Arc::new(Mutex::new(Comparer::new(shadow))),
            needs: Arc::new(needs),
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
        let shadow_table =
            table.part(0..table.rows, self.live.column_count(), self.live.fact_count());
        let live_answer = K::to_any_answer(&answer);
        let comparer = self.comparer.clone();
        let comparison = move || {
            let mut comparer = comparer.lock().unwrap_or_else(PoisonError::into_inner);
            comparer.compare(&shadow_table, &live_answer, now);
        };
        if SHADOW_THREAD.try_send(Box::new(comparison)).is_err() {
            self.idle_shadow.monitor.record_skipped();
        }
        Some(answer)
    }

    fn explain(&mut self, table: &Table, row: usize, now: Timestamp) -> Option<Vec<Term>> {
        self.live.explain(table, row, now)
    }

    fn fork(&self) -> Box<dyn Policy<K>> {
        Box::new(Self::new(self.live.duplicate(), self.idle_shadow.duplicate()))
    }
}
