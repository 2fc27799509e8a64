//! Makes and configures an instance of a component, and calls its `decide` and `explain` functions.

use std::sync::Arc;

use capstan_engine::policy::Term;
use capstan_model::{Name, Size};
use wasmtime::{Store, bail, component::Func, format_err};

use crate::{
    Compiled, Monitor,
    contract::{self, Export},
    fault::sanitize,
    guest::Guest,
};

/// How many deadlines instantiation and `configure` may take together. A policy in a language such
/// as Python starts an interpreter, which costs more than a decision.
const SETUP_DEADLINES: u32 = 4;
/// The most terms of an explanation that are kept.
const MAX_TERMS: usize = 64;

type ConfigureArguments<'a> = (&'a [contract::Param<'a>],);
type DecideArguments<'a> = (contract::Table<'a>,);
type ExplainArguments<'a> = (contract::Table<'a>, u32);
type Returns<T> = (Result<T, String>,);

/// The table of a call, and the strings behind the table's symbols.
pub(crate) struct CallInput<'a> {
    pub(crate) table: contract::Table<'a>,
    pub(crate) symbols: Arc<Vec<Name>>,
}

/// A configured instance. Drop the instance after any fault, since a trap leaves it unusable.
pub(crate) struct Instance {
    store: Store<Guest>,
    decide: Func,
    explain: Func,
}

impl Instance {
    /// Makes an instance with the monitor's limits, and configures it with the monitor's params.
    /// Also returns the names of the columns and facts that the policy asks for.
    pub(crate) fn new<K: Export>(
        compiled: &Compiled,
        monitor: &Arc<Monitor>,
    ) -> wasmtime::Result<(Self, contract::Needs)> {
        let Some(interface) = compiled.find_interface(K::KIND) else {
            bail!("{}", compiled.missing_interface_message(K::KIND));
        };
        let component = compiled.linked.component();
        let mut store = Guest::new_store(component.engine(), monitor.clone());
        Guest::begin_call(&mut store, SETUP_DEADLINES);
        let instance = compiled.linked.instantiate(&mut store)?;

        let mut find_function = |name: &str| {
            component
                .get_export_index(Some(&interface), name)
                .and_then(|index| instance.get_func(&mut store, index))
                .ok_or_else(|| format_err!("its interface has no `{name}`"))
        };
        let configure = find_function("configure")?;
        let decide = find_function(K::DECIDE)?;
        let explain = find_function("explain")?;

        // All three signatures are checked now, so that a mismatch is found when the policy loads.
        let mismatch = |name: &str, error: wasmtime::Error| {
            format_err!("its `{name}` does not match the contract: {error:#}")
        };
        decide
            .typed::<DecideArguments<'_>, Returns<K::Returned>>(&store)
            .map_err(|error| mismatch(K::DECIDE, error))?;
        explain
            .typed::<ExplainArguments<'_>, Returns<Vec<contract::Term>>>(&store)
            .map_err(|error| mismatch("explain", error))?;
        let configure = configure
            .typed::<ConfigureArguments<'_>, Returns<contract::Needs>>(&store)
            .map_err(|error| mismatch("configure", error))?;

        let params = &monitor.choice.params;
        let params: Vec<_> =
            params.iter().map(|(key, value)| contract::Param { key, value }).collect();
        match configure.call(&mut store, (&params,))? {
            (Ok(needs),) => Ok((Self { store, decide, explain }, needs)),
            (Err(why),) => bail!("it refused its params: {why}"),
        }
    }

    /// Makes a further instance of a policy that has been configured before. The instance must ask
    /// for the same columns and facts, because tables are still built for `requested`.
    pub(crate) fn recreate<K: Export>(
        compiled: &Compiled,
        monitor: &Arc<Monitor>,
        requested: &contract::Needs,
    ) -> wasmtime::Result<Self> {
        let (instance, needs) = Self::new::<K>(compiled, monitor)?;
        if needs != *requested {
            bail!("it asked for other columns when it was configured again");
        }
        Ok(instance)
    }

    /// Runs `call` under a fresh deadline, and lets the guest look up `symbols` meanwhile.
    fn run<T>(&mut self, symbols: Arc<Vec<Name>>, call: impl FnOnce(&mut Store<Guest>) -> T) -> T {
        Guest::begin_call(&mut self.store, 1);
        self.store.data_mut().symbols = Some(symbols);
        let result = call(&mut self.store);
        // The engine would have to copy the list to add a symbol if this reference were kept.
        self.store.data_mut().symbols = None;
        result
    }

    /// Asks for a decision, and checks that the answer is valid for this kind of policy.
    pub(crate) fn decide<K: Export>(
        &mut self,
        CallInput { table, symbols }: CallInput<'_>,
    ) -> wasmtime::Result<K::Answer> {
        let rows = table.rows as usize;
        let decide = self.decide.typed::<DecideArguments<'_>, Returns<K::Returned>>(&self.store)?;
        let answer = match self.run(symbols, |store| decide.call(store, (table,)))? {
            (Ok(returned),) => returned.into(),
            (Err(why),) => bail!("it returned an error: {why}"),
        };
        K::check(&answer, rows).map_err(wasmtime::Error::msg)?;
        Ok(answer)
    }

    /// Asks for the terms behind a row's answer. A policy may decline by returning an error. The
    /// policy's decisions are still good, so declining gives no terms and is not a fault.
    pub(crate) fn explain(
        &mut self,
        CallInput { table, symbols }: CallInput<'_>,
        row: usize,
    ) -> wasmtime::Result<Vec<Term>> {
        let explain = self
            .explain
            .typed::<ExplainArguments<'_>, Returns<Vec<contract::Term>>>(&self.store)?;
        let (terms,) = self.run(symbols, |store| explain.call(store, (table, row as u32)))?;
        let terms = terms.unwrap_or_default().into_iter().take(MAX_TERMS);
        Ok(terms.map(|term| (sanitize(&term.name), term.value)).collect())
    }

    /// Whether the latest call asked for the time of day.
    pub(crate) fn has_read_clock(&self) -> bool {
        self.store.data().has_read_clock()
    }

    /// The size of all of the instance's memories and tables.
    pub(crate) fn memory(&self) -> Size {
        self.store.data().memory_used()
    }
}
