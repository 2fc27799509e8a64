//! Loads the policies that a configuration chooses: four for each queue, and their shadows.

use std::{collections::BTreeMap, sync::Arc};

use capstan_config::{Config, Module, PolicyChoice, QueueConfig};
use capstan_engine::policy::{Policy, PolicySet};

use crate::{
    Compiled, Monitor, PolicyLimits, Sandbox, built_in, contract::Export, policy::WasmPolicy,
    shadow::Shadowed,
};

/// The bytes of a site's own modules, by their paths in `cb.yaml`.
pub type ModuleFiles = BTreeMap<String, Vec<u8>>;

/// The loaded policies of a configuration.
#[derive(Default)]
pub struct Loaded {
    /// The policies of each queue, in the order of the queues, for the engine.
    pub policies: Vec<PolicySet>,
    /// A monitor for each live policy and for each shadow.
    pub monitors: Vec<Arc<Monitor>>,
    /// A message for each policy that could not be loaded. Such a policy never answers, so the
    /// engine uses its fallback.
    pub errors: Vec<String>,
}

/// Implements [`Sandbox::load`].
pub(crate) fn load(
    sandbox: &Sandbox,
    config: &Config,
    files: &ModuleFiles,
    earlier_monitors: &[Arc<Monitor>],
) -> Loaded {
    let mut loader = Loader {
        sandbox,
        files,
        earlier_monitors,
        bounds: PolicyLimits::of(&config.general),
        loaded: Loaded::default(),
        compiled: BTreeMap::new(),
    };
    for queue in &config.queues {
        let policies = PolicySet {
            priority: loader.load_with_shadow(queue),
            fair_share: loader.load_with_shadow(queue),
            preemption: loader.load_with_shadow(queue),
            host_order: loader.load_with_shadow(queue),
        };
        loader.loaded.policies.push(policies);
    }
    loader.loaded
}

/// The state of a call to [`load`].
struct Loader<'a> {
    sandbox: &'a Sandbox,
    files: &'a ModuleFiles,
    earlier_monitors: &'a [Arc<Monitor>],
    bounds: PolicyLimits,
    loaded: Loaded,
    /// The result for each module's name, so that a module that many queues use is digested once.
    compiled: BTreeMap<String, Result<Arc<Compiled>, String>>,
}

impl Loader<'_> {
    fn compile(&mut self, module: &Module) -> Result<Arc<Compiled>, String> {
        let compile = || {
            let bytes = match module {
                Module::File(path) => self.files.get(path).ok_or("it could not be read")?,
                Module::BuiltIn(name) => built_in(name)?,
            };
            self.sandbox.compile(bytes)
        };
        self.compiled.entry(module.to_string()).or_insert_with(compile).clone()
    }

    /// Loads a queue's live policy of kind `K`, together with any shadow of that policy.
    fn load_with_shadow<K: Export>(&mut self, queue: &QueueConfig) -> Box<dyn Policy<K>> {
        let live = self.load_policy::<K>(queue, queue.policy(K::KIND), None);
        let Some(choice) = queue.shadow(K::KIND) else { return Box::new(live) };
        let shadow = self.load_policy(queue, choice, Some(live.identity()));
        Box::new(Shadowed::new(live, shadow))
    }

    /// Loads a policy, and records its monitor and any error. For a shadow, `shadow_of` is the
    /// identity of the live policy.
    fn load_policy<K: Export>(
        &mut self,
        queue: &QueueConfig,
        choice: &PolicyChoice,
        shadow_of: Option<&str>,
    ) -> WasmPolicy<K> {
        let compiled = self.compile(&choice.module);
        let digest = compiled.as_ref().map(|compiled| compiled.digest.clone()).unwrap_or_default();
        let new_monitor = || {
            let mut monitor = Monitor::new(
                queue.name.clone(),
                K::KIND,
                choice.clone(),
                digest.clone(),
                self.bounds,
            );
            monitor.shadow_of = shadow_of.map(String::from);
            monitor.fault_dir = self.sandbox.fault_dir.clone();
            monitor
        };
        let fresh = new_monitor();
        let reusable = self.earlier_monitors.iter().find(|old| old.is_reusable_for(&fresh));
        let monitor = reusable.cloned().unwrap_or_else(|| Arc::new(fresh));

        let mut policy = WasmPolicy::unconfigured(monitor.clone());
        match compiled.and_then(|compiled| policy.configure(compiled).map_err(|fault| fault.cause))
        {
            Ok(()) => self.loaded.monitors.push(monitor),
            Err(error) => {
                // The error goes on a new monitor. A reused monitor still belongs to the running
                // policy, which stays in force if this configuration is refused.
                let broken = new_monitor().into_broken(&error);
                self.loaded.errors.push(format!("{broken}: {error}"));
                self.loaded.monitors.push(Arc::new(broken));
            }
        }
        policy
    }
}
