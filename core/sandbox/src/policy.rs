//! Implements the engine's [`Policy`] trait by calling a WebAssembly component.
//!
//! A fault never reaches the engine. The call gives no answer, the monitor records the fault, and
//! the next call goes to a new instance.

use std::sync::Arc;

use capstan_engine::policy::{Needs, Policy, Table, Term};
use capstan_model::Timestamp;

use crate::{
    Compiled, Fault, Input, Monitor, SavedCall,
    contract::{self, Export},
    guest::thread_time,
    instance::{CallInput, Instance},
};

/// A policy of kind `K` that runs in the sandbox.
pub(crate) struct WasmPolicy<K: Export> {
    /// The component, or `None` if the policy could not be loaded and so never answers.
    compiled: Option<Arc<Compiled>>,
    /// The current instance. With `None`, as after a fault, the next call makes a new instance.
    instance: Option<Instance>,
    /// The columns and facts that the policy asked for, by name.
    requested: Arc<contract::Needs>,
    /// The columns and facts that the policy asked for, as the engine knows them.
    needs: Arc<Needs<K>>,
    identity: Arc<str>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<K: Export> WasmPolicy<K> {
    /// Makes a policy that gives no answers until [`Self::configure`] succeeds.
    pub(crate) fn unconfigured(monitor: Arc<Monitor>) -> Self {
        Self {
            compiled: None,
            instance: None,
            requested: Arc::default(),
            needs: Arc::default(),
            identity: format!("{} {:?}", monitor.digest, monitor.choice.params).into(),
            monitor,
        }
    }

    /// Makes the first instance, and learns which columns and facts the policy reads.
    pub(crate) fn configure(&mut self, compiled: Arc<Compiled>) -> Result<(), Fault> {
        let (instance, requested) = Instance::new::<K>(&compiled, &self.monitor)?;
        self.needs = Arc::new(Needs::parse(&requested.columns, &requested.facts)?);
        self.requested = Arc::new(requested);
        self.compiled = Some(compiled);
        self.instance = Some(instance);
        Ok(())
    }

    /// Copies the policy. The copy shares the monitor, and makes its own instance when first called.
    pub(crate) fn duplicate(&self) -> Self {
        Self {
            compiled: self.compiled.clone(),
            instance: None,
            requested: self.requested.clone(),
            needs: self.needs.clone(),
            identity: self.identity.clone(),
            monitor: self.monitor.clone(),
        }
    }

    /// How many columns the policy reads. A table may have further columns, for a shadow.
    pub(crate) fn column_count(&self) -> usize {
        self.requested.columns.len()
    }

    /// How many facts the policy reads. A table may have further facts, for a shadow.
    pub(crate) fn fact_count(&self) -> usize {
        self.requested.facts.len()
    }

    /// Makes a call, and records its time and any fault with the monitor. Returns `None` if the
    /// policy is not loaded, is benched, or faults. `explained_row` is saved with a failed call.
    fn call<T>(
        &mut self,
        table: &Table,
        explained_row: Option<usize>,
        now: Timestamp,
        call: impl FnOnce(&mut Instance, CallInput<'_>) -> wasmtime::Result<T>,
    ) -> Option<T> {
        let compiled = self.compiled.as_ref()?;
        if !self.monitor.admit_call(now) {
            return None;
        }
        let instance = match self.instance.take() {
            Some(instance) => Ok(instance),
            None => Instance::recreate::<K>(compiled, &self.monitor, &self.requested),
        };
        let input = CallInput {
            table: contract::Table {
                rows: table.rows as u32,
                columns: &table.columns[..self.column_count()],
                facts: &table.facts[..self.fact_count()],
            },
            symbols: table.symbols.texts(),
        };
        let began = thread_time();
        let result = instance.and_then(|mut instance| Ok((call(&mut instance, input)?, instance)));
        self.monitor.record_call(table.rows, thread_time().saturating_sub(began));
        match result {
            Ok((answer, instance)) => {
                self.instance = Some(instance);
                Some(answer)
            }
            Err(error) => {
                let fault = Fault::from(error);
                let is_new_fault = self.monitor.record_fault(&fault, now);
                if is_new_fault {
                    let input = Input::from_table(&self.requested, table);
                    SavedCall::new(&self.monitor, compiled, input, explained_row, fault, now)
                        .save(&self.monitor);
                }
                None
            }
        }
    }
}

impl<K: Export> Policy<K> for WasmPolicy<K> {
    fn needs(&self) -> Arc<Needs<K>> {
        self.needs.clone()
    }

    fn identity(&self) -> &str {
        &self.identity
    }

    fn rows_per_call(&self) -> usize {
        self.monitor.rows_per_call()
    }

    fn decide(&mut self, table: &Table, now: Timestamp) -> Option<K::Answer> {
        self.call(table, None, now, Instance::decide::<K>)
    }

    fn explain(&mut self, table: &Table, row: usize, now: Timestamp) -> Option<Vec<Term>> {
        self.call(table, Some(row), now, |instance, input| instance.explain(input, row))
    }

    fn fork(&self) -> Box<dyn Policy<K>> {
        Box::new(self.duplicate())
    }
}
