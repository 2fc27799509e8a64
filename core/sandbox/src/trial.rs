//! A policy away from any engine, of whichever kind, asked about inputs that the caller makes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capstan_engine::policy::{FairShare, HostOrder, Needs, Preemption, Priority, Term};
use capstan_model::{PolicyKind, Size};

use crate::{
    Answer, Compiled, Fault, Input, Monitor,
    contract::{self, Export},
    guest::thread_time,
    instance::{Instance, Question},
};

/// Calls a function that is generic over the kind.
macro_rules! for_kind {
    ($kind:expr, $function:ident($($argument:expr),*)) => {
        match $kind {
            PolicyKind::Priority => $function::<Priority>($($argument),*),
            PolicyKind::FairShare => $function::<FairShare>($($argument),*),
            PolicyKind::Preemption => $function::<Preemption>($($argument),*),
            PolicyKind::HostOrder => $function::<HostOrder>($($argument),*),
        }
    };
}

fn configure<K: Export>(
    compiled: &Compiled,
    monitor: &Arc<Monitor>,
) -> Result<(Instance, contract::Needs), Fault> {
    let (instance, named) = Instance::new::<K>(compiled, monitor)?;
    Needs::<K>::parse(&named.columns, &named.facts)?;
    Ok((instance, named))
}

fn again<K: Export>(trial: &Trial) -> wasmtime::Result<Instance> {
    Instance::again::<K>(&trial.compiled, &trial.monitor, &trial.named)
}

fn decide<K: Export>(instance: &mut Instance, question: Question<'_>) -> wasmtime::Result<Answer> {
    instance.decide::<K>(question).map(|answer| K::erase(&answer))
}

/// A configured policy. After a fault, its next call goes to a fresh instance.
pub(crate) struct Trial {
    compiled: Arc<Compiled>,
    monitor: Arc<Monitor>,
    instance: Option<Instance>,
    pub(crate) named: contract::Needs,
    /// The processor time of the latest call.
    pub(crate) took: Duration,
}

impl Trial {
    pub(crate) fn new(compiled: Arc<Compiled>, monitor: Monitor) -> Result<Self, Fault> {
        let monitor = Arc::new(monitor);
        let (instance, named) = for_kind!(monitor.kind, configure(&compiled, &monitor))?;
        Ok(Self { compiled, monitor, instance: Some(instance), named, took: Duration::ZERO })
    }

    pub(crate) fn kind(&self) -> PolicyKind {
        self.monitor.kind
    }

    pub(crate) fn deadline(&self) -> Duration {
        self.monitor.bounds.time
    }

    /// Drops the instance, as Capstan may at any time.
    pub(crate) fn restart(&mut self) {
        self.instance = None;
    }

    /// Whether the latest call asked for the time of day.
    pub(crate) fn has_read_clock(&self) -> bool {
        self.instance.as_ref().is_some_and(Instance::has_read_clock)
    }

    pub(crate) fn memory(&self) -> Size {
        self.instance.as_ref().map(Instance::memory).unwrap_or_default()
    }

    fn call<T>(
        &mut self,
        input: &Input,
        call: impl FnOnce(&mut Instance, Question<'_>) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        let pick = |names: &[String], lists: &BTreeMap<String, Vec<f64>>| {
            let find = |name: &String| {
                lists
                    .get(name)
                    .cloned()
                    .ok_or(format!("it reads `{name}`, which this input does not have"))
            };
            names.iter().map(find).collect::<Result<Vec<_>, _>>()
        };
        let (columns, facts) =
            (pick(&self.named.columns, &input.columns)?, pick(&self.named.facts, &input.facts)?);
        let table = contract::Table { rows: input.rows as u32, columns: &columns, facts: &facts };
        let mut instance =
            self.instance.take().map_or_else(|| for_kind!(self.kind(), again(self)), Ok)?;
        let began = thread_time();
        let result = call(&mut instance, (table, input.symbols.clone()));
        self.took = thread_time().saturating_sub(began);
        self.instance = result.is_ok().then_some(instance);
        Ok(result?)
    }

    pub(crate) fn decide(&mut self, input: &Input) -> Result<Answer, Fault> {
        let kind = self.kind();
        self.call(input, |instance, question| for_kind!(kind, decide(instance, question)))
    }

    pub(crate) fn explain(&mut self, input: &Input, row: usize) -> Result<Vec<Term>, Fault> {
        self.call(input, |instance, question| instance.explain(question, row))
    }
}
