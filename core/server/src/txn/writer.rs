//! Writes the engine's decisions to the store, and holds back their effects until the commit.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use capstan_engine::{Engine, Order};
use capstan_model::{
    EndCause, Job, JobId, JobRef, Name, Outcome, Payload, Phase, Record, Timestamp,
};
use capstan_store::{Error as StoreError, Store};

use super::Timings;
use crate::{
    agents::{OrderBuilder, Orders, Outgoing},
    error::{OperationError, Result},
};

/// The effects of a batch, which nobody may learn of before its commit.
#[derive(Default)]
pub(super) struct Effects {
    pub(super) orders: Orders,
    pub(super) started: Vec<(Name, Duration)>,
    pub(super) changed: Vec<JobRef>,
    pub(super) ended: Vec<Job>,
}

/// The store's writing connection, and the batch that is open on it.
pub(super) struct StoreWriter {
    store: Store,
    effects: Effects,
    /// The batch's first error from the store. The database may have rolled back by itself after any
    /// error, so the batch must not be committed.
    failure: Option<StoreError>,
    /// The payload that was read last. The next launch is often of the same array.
    last_payload: Option<(JobId, Arc<Payload>)>,
}

impl StoreWriter {
    pub(super) fn new(store: Store) -> Self {
        Self { store, effects: Effects::default(), failure: None, last_payload: None }
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    /// Runs an action on the store. An error fails the whole batch, unless it is a damaged record.
    pub(super) fn run<T>(
        &mut self,
        action: impl FnOnce(&mut Store) -> capstan_store::Result<T>,
    ) -> Result<T> {
        match action(&mut self.store) {
            Ok(value) => Ok(value),
            // A damaged record fails only the request that reads it, and would fail it again.
            Err(error @ StoreError::Damaged(_)) => Err(OperationError::Damaged(error.to_string())),
            Err(error) => {
                let failed = OperationError::internal(&error);
                self.failure.get_or_insert(error);
                Err(failed)
            }
        }
    }

    /// Adds an order to those that follow the commit.
    pub(super) fn add_order(&mut self, host: Name, order: Outgoing) {
        self.effects.orders.push(host, order);
    }

    /// Writes all that the engine has decided so far into the open transaction.
    pub(super) fn flush(&mut self, engine: &mut Engine, now: Timestamp) {
        if let Err(error) = self.try_flush(engine, now) {
            self.failure.get_or_insert(error);
        }
    }

    fn try_flush(&mut self, engine: &mut Engine, now: Timestamp) -> capstan_store::Result<()> {
        let output = engine.take_output();
        self.effects.started.extend(output.waits);
        for record in output.records {
            self.store.put(&record)?;
            if let Record::Job(job) = &record {
                self.effects.changed.push(job.reference);
            }
            if let Record::Job(job @ Job { phase: Phase::Ended(_), .. }) = record {
                self.effects.ended.push(job);
            }
        }
        let mut builder = OrderBuilder::new(engine, &self.store, &mut self.last_payload);
        let mut unlaunchable = Vec::new();
        for (host, order) in output.orders {
            match (builder.build(&order), order) {
                (Err(error @ StoreError::Damaged(_)), Order::Launch(job, _)) => {
                    unlaunchable.push((host, job.attempt(), error.to_string()));
                }
                (message, _) => self.effects.orders.push(host, message?),
            }
        }
        if unlaunchable.is_empty() {
            return Ok(());
        }
        for (host, attempt, why) in unlaunchable {
            tracing::error!("job {} has failed, because {why}", attempt.job);
            engine.attempt_ended(&host, attempt, Outcome::of(EndCause::NotStarted(why)), now);
        }
        // The ends of these jobs join the same commit as their starts.
        self.try_flush(engine, now)
    }

    /// Commits what has been flushed, and releases the batch's effects.
    pub(super) fn commit(&mut self, timings: &mut Timings) -> capstan_store::Result<Effects> {
        let effects = std::mem::take(&mut self.effects);
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        let has_writes = self.store.has_writes();
        let began = Instant::now();
        // Even an empty commit is made, because on PostgreSQL it checks that the lease still holds.
        let result = self.store.commit();
        if has_writes {
            timings.commit = Some(began.elapsed());
        }
        result.map(|()| effects)
    }

    /// Undoes the writes of a batch whose commit failed, and returns the store to recover from.
    pub(super) fn roll_back(&mut self) -> capstan_store::Result<&mut Store> {
        self.store.roll_back()?;
        self.last_payload = None;
        Ok(&mut self.store)
    }
}
