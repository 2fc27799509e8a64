//! One configured instance of a component, and the calls that can be made to it.

use std::sync::Arc;

use capstan_engine::policy::Term;
use capstan_model::{Name, Size};
use wasmtime::{Store, bail, component::Func, format_err};

use crate::{
    Compiled, Monitor,
    compiled::interface,
    contract::{self, Export},
    fault::clip,
    guest::Guest,
};

/// Starting an interpreter costs more than a decision, so `configure` has this many deadlines.
const SETUP_DEADLINES: u32 = 4;
const MAX_TERMS: usize = 64;

/// A configured instance. It must be dropped after any fault, since a trap leaves it unusable.
pub(crate) struct Instance {
    store: Store<Guest>,
    decide: Func,
    explain: Func,
}

/// The input of a call, and the strings behind its symbols.
pub(crate) type Question<'a> = (contract::Table<'a>, Arc<Vec<Name>>);
type Configure<'a> = (&'a [contract::Param<'a>],);
type Explain<'a> = (contract::Table<'a>, u32);
type Returns<T> = (Result<T, String>,);

impl Instance {
    /// It has the monitor's params and bounds.
    pub(crate) fn new<K: Export>(
        compiled: &Compiled,
        monitor: &Arc<Monitor>,
    ) -> wasmtime::Result<(Self, contract::Needs)> {
        let component = compiled.linked.component();
        let Some(interface) = component.get_export_index(None, interface(K::KIND)) else {
            bail!("{}", compiled.lacks(K::KIND));
        };
        let mut store = Guest::store(component.engine(), monitor.clone());
        Guest::allow(&mut store, SETUP_DEADLINES);
        let instance = compiled.linked.instantiate(&mut store)?;
        let mut function = |name: &str| {
            let index = component.get_export_index(Some(&interface), name);
            index
                .and_then(|index| instance.get_func(&mut store, index))
                .ok_or_else(|| format_err!("its interface has no `{name}`"))
        };
        let (configure, decide, explain) =
            (function("configure")?, function(K::DECIDE)?, function("explain")?);
        let mismatch = |name: &str, error: wasmtime::Error| {
            format_err!("its `{name}` does not match the contract: {error:#}")
        };
        decide
            .typed::<(contract::Table<'_>,), Returns<K::Returned>>(&store)
            .map_err(|error| mismatch(K::DECIDE, error))?;
        explain
            .typed::<Explain<'_>, Returns<Vec<contract::Term>>>(&store)
            .map_err(|error| mismatch("explain", error))?;
        let params: Vec<_> = monitor
            .choice
            .params
            .iter()
            .map(|(key, value)| contract::Param { key, value })
            .collect();
        let configure = configure
            .typed::<Configure<'_>, Returns<contract::Needs>>(&store)
            .map_err(|error| mismatch("configure", error))?;
        match configure.call(&mut store, (&params,))? {
            (Ok(needs),) => Ok((Self { store, decide, explain }, needs)),
            (Err(why),) => bail!("it refused its params: {why}"),
        }
    }

    /// Another, which must read what the first did.
    pub(crate) fn again<K: Export>(
        compiled: &Compiled,
        monitor: &Arc<Monitor>,
        named: &contract::Needs,
    ) -> wasmtime::Result<Self> {
        match Self::new::<K>(compiled, monitor)? {
            (instance, needs) if needs == *named => Ok(instance),
            _ => bail!("it asked for other columns when it was configured again"),
        }
    }

    fn with_symbols<T>(&mut self, symbols: Arc<Vec<Name>>, call: impl FnOnce(&mut Self) -> T) -> T {
        Guest::allow(&mut self.store, 1);
        self.store.data_mut().symbols = Some(symbols);
        let result = call(self);
        self.store.data_mut().symbols = None;
        result
    }

    /// A decision that has passed its kind's checks.
    pub(crate) fn decide<K: Export>(
        &mut self,
        (table, symbols): Question<'_>,
    ) -> wasmtime::Result<K::Answer> {
        let rows = table.rows as usize;
        let decide =
            self.decide.typed::<(contract::Table<'_>,), Returns<K::Returned>>(&self.store)?;
        let (returned,) =
            self.with_symbols(symbols, |own| decide.call(&mut own.store, (table,)))?;
        let decision = returned.map_err(|why| format_err!("it returned an error: {why}"))?.into();
        K::check(&decision, rows).map(|()| decision).map_err(wasmtime::Error::msg)
    }

    /// A policy that declines to explain has still decided well, so that gives no terms and no fault.
    pub(crate) fn explain(
        &mut self,
        (table, symbols): Question<'_>,
        row: usize,
    ) -> wasmtime::Result<Vec<Term>> {
        let explain =
            self.explain.typed::<Explain<'_>, Returns<Vec<contract::Term>>>(&self.store)?;
        let (terms,) =
            self.with_symbols(symbols, |own| explain.call(&mut own.store, (table, row as u32)))?;
        Ok(terms
            .into_iter()
            .flatten()
            .take(MAX_TERMS)
            .map(|term| (clip(&term.name), term.value))
            .collect())
    }

    pub(crate) fn has_read_clock(&self) -> bool {
        self.store.data().has_read_clock()
    }

    /// All its memories and tables.
    pub(crate) fn memory(&self) -> Size {
        Size(self.store.data().memory_used)
    }
}
