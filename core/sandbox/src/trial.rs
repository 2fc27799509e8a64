//! Calls a policy of any kind without an engine, for `capstan policy check` and `replay`.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use capstan_engine::policy::{FairShare, HostOrder, Needs, Preemption, Priority, Term};
use capstan_model::{PolicyKind, Size};

use crate::{
    Answer, Compiled, Fault, Input, Monitor,
    contract::{self, Export},
    guest::thread_time,
    instance::{CallInput, Instance},
};

/// Calls a function that is generic over the kind of policy, for a kind known only at run time.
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

/// A configured policy that is given inputs made by the caller. A fault is returned to the caller,
/// and the next call goes to a new instance.
pub(crate) struct Trial {
    compiled: Arc<Compiled>,
    monitor: Arc<Monitor>,
    instance: Option<Instance>,
    /// The columns and facts that the policy asked for.
    pub(crate) requested: contract::Needs,
    /// The processor time of the latest call.
    pub(crate) last_call_time: Duration,
}

impl Trial {
    pub(crate) fn new(compiled: Arc<Compiled>, monitor: Monitor) -> Result<Self, Fault> {
        let monitor = Arc::new(monitor);
        let (instance, requested) = for_kind!(monitor.kind, configure(&compiled, &monitor))?;
        let instance = Some(instance);
        Ok(Self { compiled, monitor, instance, requested, last_call_time: Duration::ZERO })
    }

    pub(crate) fn kind(&self) -> PolicyKind {
        self.monitor.kind
    }

    pub(crate) fn deadline(&self) -> Duration {
        self.monitor.bounds.time
    }

    /// Drops the instance, as the controller may do between any two calls.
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

    pub(crate) fn decide(&mut self, input: &Input) -> Result<Answer, Fault> {
        let kind = self.kind();
        self.call(input, |instance, input| for_kind!(kind, decide(instance, input)))
    }

    pub(crate) fn explain(&mut self, input: &Input, row: usize) -> Result<Vec<Term>, Fault> {
        self.call(input, |instance, input| instance.explain(input, row))
    }

    fn call<T>(
        &mut self,
        input: &Input,
        call: impl FnOnce(&mut Instance, CallInput<'_>) -> wasmtime::Result<T>,
    ) -> Result<T, Fault> {
        let columns = select_lists(&self.requested.columns, &input.columns)?;
        let facts = select_lists(&self.requested.facts, &input.facts)?;
        let table = contract::Table { rows: input.rows as u32, columns: &columns, facts: &facts };
        let mut instance = match self.instance.take() {
            Some(instance) => instance,
            None => for_kind!(self.kind(), recreate(self))?,
        };
        let began = thread_time();
        let result = call(&mut instance, CallInput { table, symbols: input.symbols.clone() });
        self.last_call_time = thread_time().saturating_sub(began);
        if result.is_ok() {
            self.instance = Some(instance);
        }
        Ok(result?)
    }
}

/// Copies the named columns or facts, in the order of `names`.
fn select_lists(
    names: &[String],
    lists: &BTreeMap<String, Vec<f64>>,
) -> Result<Vec<Vec<f64>>, String> {
    let select = |name: &String| match lists.get(name) {
        Some(list) => Ok(list.clone()),
        None => Err(format!("it reads `{name}`, which this input does not have")),
    };
    names.iter().map(select).collect()
}

/// Makes the first instance, and checks that the engine offers the requested columns and facts.
fn configure<K: Export>(
    compiled: &Compiled,
    monitor: &Arc<Monitor>,
) -> Result<(Instance, contract::Needs), Fault> {
    let (instance, requested) = Instance::new::<K>(compiled, monitor)?;
    Needs::<K>::parse(&requested.columns, &requested.facts)?;
    Ok((instance, requested))
}

fn recreate<K: Export>(trial: &Trial) -> wasmtime::Result<Instance> {
    Instance::recreate::<K>(&trial.compiled, &trial.monitor, &trial.requested)
}

fn decide<K: Export>(instance: &mut Instance, input: CallInput<'_>) -> wasmtime::Result<Answer> {
    instance.decide::<K>(input).map(|answer| K::to_any_answer(&answer))
}
