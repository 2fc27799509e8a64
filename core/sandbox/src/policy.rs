//! The engine's [`Policy`], on a component.

use std::sync::Arc;

use capstan_engine::policy::{Needs, Policy, Table, Term};
use capstan_model::Timestamp;

use crate::{
    Compiled, Fault, Input, Monitor, SavedCall,
    contract::{self, Export},
    guest::thread_time,
    instance::{Instance, Question},
};

pub(crate) struct WasmPolicy<K: Export> {
    /// `None` for a policy that could not be loaded, and never answers.
    compiled: Option<Arc<Compiled>>,
    instance: Option<Instance>,
    named: Arc<contract::Needs>,
    needs: Arc<Needs<K>>,
    identity: Arc<str>,
    pub(crate) monitor: Arc<Monitor>,
}

impl<K: Export> WasmPolicy<K> {
    /// The policy, and why it will never answer if that is so.
    pub(crate) fn new(
        compiled: Result<Arc<Compiled>, String>,
        monitor: Arc<Monitor>,
    ) -> (Self, Option<String>) {
        let mut policy = Self {
            compiled: None,
            instance: None,
            named: Arc::default(),
            needs: Arc::default(),
            identity: format!("{} {:?}", monitor.digest, monitor.choice.params).into(),
            monitor,
        };
        let error = compiled
            .and_then(|compiled| policy.configure(compiled).map_err(|fault| fault.cause))
            .err();
        (policy, error)
    }

    fn configure(&mut self, compiled: Arc<Compiled>) -> Result<(), Fault> {
        let (instance, named) = Instance::new::<K>(&compiled, &self.monitor)?;
        self.needs = Arc::new(Needs::parse(&named.columns, &named.facts)?);
        (self.compiled, self.instance, self.named) =
            (Some(compiled), Some(instance), Arc::new(named));
        Ok(())
    }

    /// Another instance, which is made when it is first asked.
    pub(crate) fn twin(&self) -> Self {
        Self {
            compiled: self.compiled.clone(),
            instance: None,
            named: self.named.clone(),
            needs: self.needs.clone(),
            identity: self.identity.clone(),
            monitor: self.monitor.clone(),
        }
    }

    /// How many columns and facts it reads. A table may have more after those.
    pub(crate) fn width(&self) -> (usize, usize) {
        (self.named.columns.len(), self.named.facts.len())
    }

    /// Makes a call on a fresh instance if need be, and keeps the books of it.
    fn call<T>(
        &mut self,
        table: &Table,
        explained: Option<usize>,
        now: Timestamp,
        call: impl FnOnce(&mut Instance, Question<'_>) -> wasmtime::Result<T>,
    ) -> Option<T> {
        let compiled = self.compiled.as_ref().filter(|_| self.monitor.admits(now))?;
        let again = || Instance::again::<K>(compiled, &self.monitor, &self.named);
        let instance = self.instance.take().map_or_else(again, Ok);
        let (columns, facts) = self.width();
        let own = contract::Table {
            rows: table.rows as u32,
            columns: &table.columns[..columns],
            facts: &table.facts[..facts],
        };
        let began = thread_time();
        let result = instance.and_then(|mut instance| {
            let answer = call(&mut instance, (own, table.symbols.texts()))?;
            self.instance = Some(instance);
            Ok(answer)
        });
        self.monitor.note_call(table.rows, thread_time().saturating_sub(began));
        let note_fault = |error: wasmtime::Error| {
            let fault = Fault::from(error);
            if self.monitor.note_fault(&fault, now) {
                let input = Input::named(&self.named, table);
                SavedCall::new(&self.monitor, compiled, input, explained, fault, now)
                    .keep(&self.monitor);
            }
        };
        result.map_err(note_fault).ok()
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
        self.call(table, Some(row), now, |instance, question| instance.explain(question, row))
    }

    fn fork(&self) -> Box<dyn Policy<K>> {
        Box::new(self.twin())
    }
}
