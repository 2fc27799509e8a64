//! The engine's [`Policy`], on a component.

use std::sync::Arc;

use capstan_engine::policy::{Needs, Policy, Table, Term};
use capstan_model::{PolicyKind, Timestamp};
use wasmtime::{
    Store, WasmBacktrace, bail,
    component::{Func, InstancePre},
    format_err,
};

use crate::{
    Monitor,
    contract::{self, Export, PACKAGE, VERSION},
    guest::{Bounds, Guest, thread_time},
    monitor::clip,
};

/// Starting an interpreter costs more than a decision, so `configure` has this many deadlines.
const SETUP_DEADLINES: u32 = 4;
const MAX_TERMS: usize = 64;

/// How to make an instance.
#[derive(Clone)]
pub(crate) struct Recipe {
    pub(crate) component: Arc<InstancePre<Guest>>,
    pub(crate) bounds: Bounds,
}

/// A configured instance. It is dropped after any fault, since a trap leaves it unusable.
struct Instance {
    store: Store<Guest>,
    decide: Func,
    explain: Func,
}

type Configure<'a> = (&'a [contract::Param<'a>],);
type Returns<T> = (Result<T, String>,);

impl Recipe {
    fn instantiate<K: Export>(
        &self,
        monitor: &Arc<Monitor>,
    ) -> wasmtime::Result<(Instance, contract::Needs)> {
        let component = self.component.component();
        let export = |kind: PolicyKind| {
            component.get_export_index(None, format!("{PACKAGE}/{}@{VERSION}", kind.interface()))
        };
        let Some(interface) = export(K::KIND) else {
            let others: Vec<_> = PolicyKind::ALL
                .into_iter()
                .filter(|kind| export(*kind).is_some())
                .map(PolicyKind::interface)
                .collect();
            let exported = if others.is_empty() {
                "no policy interface of this version".into()
            } else {
                others.join(" and ")
            };
            bail!(
                "it does not export the interface {PACKAGE}/{}@{VERSION}; it exports {exported}",
                K::KIND.interface()
            );
        };
        let mut store = Guest::store(component.engine(), self.bounds, monitor.clone());
        Guest::allow(&mut store, self.bounds.time.saturating_mul(SETUP_DEADLINES));
        let instance = self.component.instantiate(&mut store)?;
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
            .typed::<(contract::Table<'_>, u32), Returns<Vec<contract::Term>>>(&store)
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
            (Ok(needs),) => Ok((Instance { store, decide, explain }, needs)),
            (Err(why),) => bail!("it refused its params: {why}"),
        }
    }
}

pub(crate) struct WasmPolicy<K: Export> {
    /// `None` for a policy that could not be loaded, and never answers.
    recipe: Option<Recipe>,
    instance: Option<Instance>,
    named: Arc<contract::Needs>,
    needs: Arc<Needs<K>>,
    identity: Arc<str>,
    monitor: Arc<Monitor>,
}

fn cause(error: &wasmtime::Error) -> String {
    clip(&error.root_cause().to_string())
}

impl<K: Export> WasmPolicy<K> {
    /// The policy, and why it will never answer if that is so.
    pub(crate) fn new(
        recipe: Result<Recipe, String>,
        monitor: Arc<Monitor>,
    ) -> (Self, Option<String>) {
        let mut policy = Self {
            recipe: None,
            instance: None,
            named: Arc::default(),
            needs: Arc::default(),
            identity: format!("{} {:?}", monitor.digest, monitor.choice.params).into(),
            monitor,
        };
        let error = recipe.and_then(|recipe| policy.configure(recipe)).err();
        (policy, error)
    }

    fn configure(&mut self, recipe: Recipe) -> Result<(), String> {
        let (instance, named) =
            recipe.instantiate::<K>(&self.monitor).map_err(|error| cause(&error))?;
        self.needs =
            Arc::new(Needs::parse(&named.columns, &named.facts).map_err(|why| clip(&why))?);
        (self.recipe, self.instance, self.named) = (Some(recipe), Some(instance), Arc::new(named));
        Ok(())
    }

    /// Makes a call on a fresh instance if need be, and keeps the books of it.
    fn call<T>(
        &mut self,
        table: &Table,
        now: Timestamp,
        call: impl FnOnce(&mut Instance) -> wasmtime::Result<T>,
    ) -> Option<T> {
        let recipe = self.recipe.as_ref().filter(|_| self.monitor.admits(now))?;
        let instance = self.instance.take().map(Ok).unwrap_or_else(|| {
            match recipe.instantiate::<K>(&self.monitor)? {
                (instance, named) if named == *self.named => Ok(instance),
                _ => bail!("it asked for other columns when it was configured again"),
            }
        });
        let began = thread_time();
        let result = instance.and_then(|mut instance| {
            Guest::allow(&mut instance.store, recipe.bounds.time);
            instance.store.data_mut().symbols = Some(table.symbols.texts());
            let answer = call(&mut instance)?;
            instance.store.data_mut().symbols = None;
            self.instance = Some(instance);
            Ok(answer)
        });
        self.monitor.note_call(table.rows, thread_time().saturating_sub(began), recipe.bounds.time);
        let note_fault = |error: wasmtime::Error| {
            let frames =
                error.downcast_ref::<WasmBacktrace>().map(ToString::to_string).unwrap_or_default();
            let backtrace: String =
                frames.lines().skip(1).map(|frame| format!("\n{}", clip(frame))).collect();
            self.monitor.note_fault(cause(&error), &backtrace, now);
        };
        result.map_err(note_fault).ok()
    }
}

fn answer<T>((returned,): Returns<T>) -> wasmtime::Result<T> {
    returned.map_err(|why| format_err!("it returned an error: {why}"))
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
        self.call(table, now, |Instance { store, decide, .. }| {
            let decide = decide.typed::<(contract::Table<'_>,), Returns<K::Returned>>(&*store)?;
            let decision = answer(decide.call(store, (table.into(),))?)?.into();
            K::check(&decision, table.rows).map(|()| decision).map_err(wasmtime::Error::msg)
        })
    }

    fn explain(&mut self, table: &Table, row: usize, now: Timestamp) -> Option<Vec<Term>> {
        // A policy that declines to explain has still decided well.
        let terms = self.call(table, now, |Instance { store, explain, .. }| {
            let explain = explain
                .typed::<(contract::Table<'_>, u32), Returns<Vec<contract::Term>>>(&*store)?;
            Ok(explain.call(store, (table.into(), row as u32))?.0.unwrap_or_default())
        });
        Some(
            terms?.into_iter().take(MAX_TERMS).map(|term| (clip(&term.name), term.value)).collect(),
        )
    }

    fn fork(&self) -> Box<dyn Policy<K>> {
        Box::new(Self {
            recipe: self.recipe.clone(),
            instance: None,
            named: self.named.clone(),
            needs: self.needs.clone(),
            identity: self.identity.clone(),
            monitor: self.monitor.clone(),
        })
    }
}
