//! Defines what a request may do while it runs on the core's thread.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Instant,
};

use capstan_api::v1;
use capstan_config::Config;
use capstan_engine::{Engine, ShareView, Why, policy::Term};
use capstan_model::{JobRef, Name, Timestamp};
use capstan_store::Store;
use prost::Message;

use super::{
    Timings,
    writer::{Effects, StoreWriter},
};
use crate::{
    addresses,
    agents::AgentHub,
    error::{OperationError, Result},
    sync::drop_in_background,
};

/// The engine and the store, for a request that changes neither. A view includes the uncommitted
/// work of its batch, which is safe because the request's answer waits for the commit.
pub(crate) struct View {
    engine: Engine,
    writer: StoreWriter,
    timings: Timings,
    now: Timestamp,
}

impl View {
    /// The time at which the present request began to run.
    pub(crate) fn now(&self) -> Timestamp {
        self.now
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(crate) fn config(&self) -> &Arc<Config> {
        self.engine.config()
    }

    /// The controller's epoch, which is higher than that of every controller before it.
    pub(crate) fn epoch(&self) -> u64 {
        self.writer.store().epoch()
    }

    /// The addresses of the master candidates, with commas between. SQLite has no candidates.
    pub(crate) fn candidate_addresses(&self) -> String {
        match self.writer.store().term() {
            Some(term) => addresses::of_candidates(self.config(), &term.addresses()),
            None => String::new(),
        }
    }

    /// Reads the store, after writing to it all that the engine has decided so far.
    pub(crate) fn read_store<T>(
        &mut self,
        query: impl FnOnce(&Store) -> capstan_store::Result<T>,
    ) -> Result<T> {
        self.writer.flush(&mut self.engine, self.now);
        self.read_store_unflushed(query)
    }

    /// As [`Self::read_store`], for data that does not depend on the engine's latest decisions.
    pub(crate) fn read_store_unflushed<T>(
        &mut self,
        query: impl FnOnce(&Store) -> capstan_store::Result<T>,
    ) -> Result<T> {
        self.writer.run(|store| query(store))
    }

    /// Lets the engine make a pass now, which it would otherwise do at the end of the batch.
    pub(crate) fn run_pass(&mut self) {
        let began = Instant::now();
        self.engine.advance(self.now);
        self.timings.passes.push(began.elapsed());
    }

    // The next four queries call policies, for which the engine must be mutable. They change no job.

    /// Why a pending job has not started.
    pub(crate) fn why(&mut self, job: JobRef) -> Option<Why> {
        self.engine.why(job, self.now)
    }

    /// A pending job's score, and the terms that make up the score.
    pub(crate) fn explain_priority(&mut self, job: JobRef) -> Option<(f64, Vec<Term>)> {
        self.engine.explain_priority(job, self.now)
    }

    /// The fair shares in a queue.
    pub(crate) fn queue_shares(&mut self, queue: &str) -> Vec<ShareView> {
        self.engine.shares(queue, self.now)
    }

    /// The fair shares of the account tree, with terms for the nodes that `is_explained` chooses.
    pub(crate) fn account_shares(
        &mut self,
        is_explained: impl FnMut(&ShareView) -> bool,
    ) -> Vec<ShareView> {
        self.engine.account_shares(is_explained, self.now)
    }
}

/// A [`View`] that can also change the engine and the store. Its changes join the current batch.
pub(crate) struct Transaction {
    view: View,
    hub: AgentHub,
}

impl Deref for Transaction {
    type Target = View;

    fn deref(&self) -> &View {
        &self.view
    }
}

impl DerefMut for Transaction {
    fn deref_mut(&mut self) -> &mut View {
        &mut self.view
    }
}

impl Transaction {
    pub(crate) fn engine_mut(&mut self) -> &mut Engine {
        &mut self.view.engine
    }

    /// Puts another engine in place of the present engine, whose decisions must have been flushed.
    /// The agents of hosts that the new engine does not have are disconnected.
    pub(crate) fn replace_engine(&mut self, engine: Engine) {
        drop_in_background(std::mem::replace(&mut self.view.engine, engine));
        self.disconnect_removed_hosts();
    }

    pub(crate) fn disconnect_removed_hosts(&mut self) {
        self.hub.retain(|host| self.view.engine.host(host).is_some());
    }

    /// Writes all that the engine has decided so far to the store, without committing.
    pub(crate) fn flush(&mut self) {
        self.view.writer.flush(&mut self.view.engine, self.view.now);
    }

    /// Writes to the store, after all that the engine has decided so far.
    pub(crate) fn write_store<T>(
        &mut self,
        change: impl FnOnce(&mut Store) -> capstan_store::Result<T>,
    ) -> Result<T> {
        self.write_store_with_engine(|store, _| change(store))
    }

    /// As [`Self::write_store`], for a change that has to consult the engine as it goes.
    pub(crate) fn write_store_with_engine<T>(
        &mut self,
        change: impl FnOnce(&mut Store, &Engine) -> capstan_store::Result<T>,
    ) -> Result<T> {
        self.flush();
        self.view.writer.run(|store| change(store, &self.view.engine))
    }

    /// As [`Self::write_store`], for data that does not depend on the engine's latest decisions.
    pub(crate) fn write_store_unflushed<T>(
        &mut self,
        change: impl FnOnce(&mut Store) -> capstan_store::Result<T>,
    ) -> Result<T> {
        self.view.writer.run(change)
    }

    /// Sends an order after the commit, and after all that the engine has ordered so far.
    pub(crate) fn send_after_commit(&mut self, host: Name, order: v1::order::Order) {
        self.flush();
        self.view.writer.add_order(host, order.into());
    }

    /// Makes a change at most once for each `key`. The reply is committed with the change, and a
    /// request that is sent again gets the stored reply.
    pub(crate) fn once<T: Message + Default>(
        &mut self,
        key: &str,
        change: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if let Some(stored) = self.read_store_unflushed(|store| store.reply(key))? {
            return T::decode(&*stored).map_err(OperationError::internal);
        }
        let reply = change(self)?;
        let now = self.now();
        self.write_store_unflushed(|store| store.put_reply(key, now, &reply.encode_to_vec()))?;
        Ok(reply)
    }

    // The remaining methods are for the core alone.

    pub(super) fn new(engine: Engine, store: Store, hub: AgentHub) -> Self {
        let writer = StoreWriter::new(store);
        let view = View { engine, writer, timings: Timings::default(), now: capstan_api::now() };
        Self { view, hub }
    }

    pub(super) fn read_clock(&mut self) {
        self.view.now = capstan_api::now();
    }

    /// Whether the store is written under a lease, so that another controller may take over.
    pub(super) fn has_lease(&self) -> bool {
        self.view.writer.store().term().is_some()
    }

    /// Ends the batch, and begins the next.
    pub(super) fn commit(&mut self) -> (capstan_store::Result<Effects>, Timings) {
        self.flush();
        let mut timings = std::mem::take(&mut self.view.timings);
        let effects = self.view.writer.commit(&mut timings);
        (effects, timings)
    }

    /// Undoes the writes of a batch whose commit failed, and returns the store to recover from.
    pub(super) fn roll_back(&mut self) -> capstan_store::Result<&mut Store> {
        self.view.writer.roll_back()
    }
}
