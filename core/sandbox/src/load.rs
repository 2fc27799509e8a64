//! From a configuration to its policies.

use std::{collections::BTreeMap, sync::Arc};

use capstan_config::{Config, Module, PolicyChoice, QueueConfig};
use capstan_engine::policy::{Policies, Policy};

use crate::{
    Bounds, Compiled, Monitor, Sandbox, built_in, contract::Export, policy::WasmPolicy,
    shadow::Shadowed,
};

/// The bytes of a site's modules, by their paths in cb.yaml.
pub type ModuleFiles = BTreeMap<String, Vec<u8>>;

/// The policies of one configuration.
#[derive(Default)]
pub struct Loaded {
    /// For the engine: those of each queue, in order.
    pub policies: Vec<Policies>,
    /// One for each queue and kind, and one for each shadow.
    pub monitors: Vec<Arc<Monitor>>,
    /// Why some could not be loaded. Those give no answers, so the engine falls back.
    pub errors: Vec<String>,
}

impl Sandbox {
    /// Compiles and configures every policy. One that is unchanged keeps its monitor from `earlier`.
    pub fn load(&self, config: &Config, files: &ModuleFiles, earlier: &[Arc<Monitor>]) -> Loaded {
        let bounds = Bounds::of(&config.general);
        let mut loader = Loader {
            sandbox: self,
            files,
            earlier,
            bounds,
            loaded: Loaded::default(),
            compiled: BTreeMap::new(),
        };
        for queue in &config.queues {
            let policies = Policies {
                priority: loader.policy(queue),
                fair_share: loader.policy(queue),
                preemption: loader.policy(queue),
                host_order: loader.policy(queue),
            };
            loader.loaded.policies.push(policies);
        }
        loader.loaded
    }
}

/// One call of [`Sandbox::load`].
struct Loader<'a> {
    sandbox: &'a Sandbox,
    files: &'a ModuleFiles,
    earlier: &'a [Arc<Monitor>],
    bounds: Bounds,
    loaded: Loaded,
    /// Each module, so that one which many queues use is digested once.
    compiled: BTreeMap<String, Result<Arc<Compiled>, String>>,
}

impl Loader<'_> {
    fn compile(&mut self, module: &Module) -> Result<Arc<Compiled>, String> {
        let compile = || {
            self.sandbox.compile(match module {
                Module::File(path) => self.files.get(path).ok_or("it could not be read")?,
                Module::BuiltIn(name) => built_in(name)?,
            })
        };
        self.compiled.entry(module.to_string()).or_insert_with(compile).clone()
    }

    fn policy<K: Export>(&mut self, queue: &QueueConfig) -> Box<dyn Policy<K>> {
        let live = self.one::<K>(queue, queue.policy(K::KIND), None);
        match queue.shadow(K::KIND).map(|choice| self.one(queue, choice, Some(live.identity()))) {
            Some(candidate) => Box::new(Shadowed::new(live, candidate)),
            None => Box::new(live),
        }
    }

    fn one<K: Export>(
        &mut self,
        queue: &QueueConfig,
        choice: &PolicyChoice,
        shadows: Option<&str>,
    ) -> WasmPolicy<K> {
        let compiled = self.compile(&choice.module);
        let digest = compiled.as_ref().map(|compiled| compiled.digest.clone()).unwrap_or_default();
        let fresh = || {
            let mut monitor = Monitor::new(
                queue.name.clone(),
                K::KIND,
                choice.clone(),
                digest.clone(),
                self.bounds,
            );
            (monitor.shadows, monitor.fault_dir) =
                (shadows.map(Into::into), self.sandbox.fault_dir.clone());
            monitor
        };
        let kept = self.earlier.iter().find(|monitor| monitor.can_stand_for(&fresh()));
        let mut monitor = kept.cloned().unwrap_or_else(|| Arc::new(fresh()));
        let (policy, error) = WasmPolicy::new(compiled, monitor.clone());
        if let Some(error) = error {
            // A monitor that was kept is still the live policy's, should this configuration be refused.
            monitor = Arc::new(fresh().broken(&error));
            self.loaded.errors.push(format!("{monitor}: {error}"));
        }
        self.loaded.monitors.push(monitor);
        policy
    }
}
