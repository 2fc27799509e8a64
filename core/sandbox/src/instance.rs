//! One configured instance of a component, and the calls that can be made to it.

use std::{fmt, sync::Arc};

use capstan_engine::policy::Term;
use capstan_model::{Name, PolicyKind, Size};
use wasmtime::{
    Store, WasmBacktrace, bail,
    component::{Func, InstancePre},
    format_err,
};

use crate::{
    Monitor,
    contract::{self, Export, PACKAGE, VERSION},
    guest::Guest,
    monitor::clip,
};

/// Starting an interpreter costs more than a decision, so `configure` has this many deadlines.
const SETUP_DEADLINES: u32 = 4;
const MAX_TERMS: usize = 64;

/// A call that failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// What went wrong.
    pub cause: String,
    /// The guest's frames, each after a line break.
    pub backtrace: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl From<wasmtime::Error> for Fault {
    fn from(error: wasmtime::Error) -> Self {
        let frames =
            error.downcast_ref::<WasmBacktrace>().map(ToString::to_string).unwrap_or_default();
        Self {
            cause: clip(&error.root_cause().to_string()),
            backtrace: frames.lines().skip(1).map(|frame| format!("\n{}", clip(frame))).collect(),
        }
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self { cause: clip(&cause), backtrace: String::new() }
    }
}

/// A component that is ready to have instances.
pub struct Compiled {
    pub(crate) linked: InstancePre<Guest>,
    pub(crate) bytes: Vec<u8>,
    /// The digest of its bytes.
    pub digest: String,
}

fn interface(kind: PolicyKind) -> String {
    format!("{PACKAGE}/{}@{VERSION}", kind.interface())
}

impl Compiled {
    /// The kinds of policy that it exports.
    pub fn kinds(&self) -> Vec<PolicyKind> {
        let is_exported = |kind: &PolicyKind| {
            self.linked.component().get_export_index(None, interface(*kind)).is_some()
        };
        PolicyKind::ALL.into_iter().filter(is_exported).collect()
    }

    /// The interfaces that it imports.
    pub fn imports(&self) -> Vec<String> {
        let component = self.linked.component();
        component
            .component_type()
            .imports(component.engine())
            .map(|(name, _)| name.into())
            .collect()
    }

    /// Why it cannot be a policy of this kind.
    pub(crate) fn lacks(&self, kind: PolicyKind) -> String {
        let others: Vec<_> = self.kinds().into_iter().map(PolicyKind::interface).collect();
        let exported = if others.is_empty() {
            "no policy interface of this version".into()
        } else {
            others.join(" and ")
        };
        format!("it does not export the interface {}; it exports {exported}", interface(kind))
    }
}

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
