//! Runs policies as WebAssembly components, and keeps their faults from the engine.
//!
//! [`Sandbox::load`] gives the engine its policies, and the controller a [`Monitor`] for each.

mod cache;
mod contract;
mod guest;
mod monitor;
mod policy;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use capstan_config::{Config, Module, QueueConfig};
use capstan_engine::policy::{Policies, Policy};
use capstan_model::names;
use sha2::{Digest, Sha256};
use wasmtime::component::{InstancePre, Linker};

use cache::Cache;
use contract::Export;
use guest::{Bounds, Guest};
pub use monitor::{Health, Monitor};
use policy::{Recipe, WasmPolicy};

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_bytes!(concat!("../../../policies/dist/", $name, ".wasm")))),*]
    };
}

const BUILT_IN: [(&str, &[u8]); 7] = built_in![
    "dynamic-share",
    "fifo",
    "fair-tree",
    "least-loss",
    "multifactor",
    "resource-order",
    "shortest-first"
];

/// The bytes of a site's modules, by their paths in cb.yaml.
pub type ModuleFiles = BTreeMap<String, Vec<u8>>;

/// The SHA-256 of some bytes, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The WebAssembly runtime could not be set up on this machine.
#[derive(Debug, thiserror::Error)]
#[error("cannot start the policy sandbox: {0:#}")]
pub struct StartError(wasmtime::Error);

/// The policies of one configuration.
pub struct Loaded {
    /// For the engine: those of each queue, in order.
    pub policies: Vec<Policies>,
    /// One for each queue and kind.
    pub monitors: Vec<Arc<Monitor>>,
    /// Why some could not be loaded. Those give no answers, so the engine falls back.
    pub errors: Vec<String>,
}

/// Compiles and runs components.
pub struct Sandbox {
    linker: Linker<Guest>,
    cache: Cache,
    /// The components that a policy is using, by digest.
    in_use: Mutex<BTreeMap<String, Weak<InstancePre<Guest>>>>,
}

impl Sandbox {
    /// `cache` is a directory for compiled code, which only this account may be able to write.
    pub fn new(cache: Option<PathBuf>) -> Result<Self, StartError> {
        let linker = guest::linker().map_err(StartError)?;
        Ok(Self { cache: Cache::new(cache, linker.engine()), linker, in_use: Mutex::default() })
    }

    /// Compiles and configures every policy. One that is unchanged keeps its monitor from `earlier`.
    pub fn load(&self, config: &Config, files: &ModuleFiles, earlier: &[Arc<Monitor>]) -> Loaded {
        let loaded = Loaded { policies: Vec::new(), monitors: Vec::new(), errors: Vec::new() };
        let bounds =
            Bounds { time: config.general.policy_deadline, memory: config.general.policy_memory };
        let mut loader =
            Loader { sandbox: self, files, earlier, bounds, loaded, compiled: BTreeMap::new() };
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

    fn component(&self, digest: &str, bytes: &[u8]) -> Result<Arc<InstancePre<Guest>>, String> {
        let mut in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|_, component| component.strong_count() > 0);
        if let Some(component) = in_use.get(digest).and_then(Weak::upgrade) {
            return Ok(component);
        }
        match bytes {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
                return Err("it is a core WebAssembly module, not a component; `wasm-tools component new` wraps one".into());
            }
            [0, b'a', b's', b'm', ..] => {}
            _ => return Err("it is not a WebAssembly component".into()),
        }
        let component = self.cache.compile(self.linker.engine(), digest, bytes);
        let component = component.map_err(|error| {
            format!("it is not a valid WebAssembly component: {}", error.root_cause())
        })?;
        let linked = self.linker.instantiate_pre(&component);
        let linked = Arc::new(
            linked.map_err(|error| format!("it imports what Capstan does not offer: {error}"))?,
        );
        in_use.insert(digest.into(), Arc::downgrade(&linked));
        Ok(linked)
    }
}

type Compiled = (String, Result<Arc<InstancePre<Guest>>, String>);

/// One call of [`Sandbox::load`].
struct Loader<'a> {
    sandbox: &'a Sandbox,
    files: &'a ModuleFiles,
    earlier: &'a [Arc<Monitor>],
    bounds: Bounds,
    loaded: Loaded,
    /// Each module's digest and component, so that one which many queues use is read once.
    compiled: BTreeMap<String, Compiled>,
}

impl Loader<'_> {
    fn compile(&self, module: &Module) -> Compiled {
        let bytes = match module {
            Module::File(path) => {
                self.files.get(path).map(Vec::as_slice).ok_or("it could not be read".into())
            }
            Module::BuiltIn(name) => BUILT_IN
                .iter()
                .find(|(known, _)| known == name)
                .map(|(_, bytes)| *bytes)
                .ok_or_else(|| {
                    let known = BUILT_IN.map(|(name, _)| name);
                    let near = names::did_you_mean(name, known);
                    format!(
                        "it is not a built-in ({}), nor a path that ends in .wasm{near}",
                        known.join(", ")
                    )
                }),
        };
        let digest = bytes.as_deref().map(digest).unwrap_or_default();
        let component = bytes.and_then(|bytes| self.sandbox.component(&digest, bytes));
        (digest, component)
    }

    fn policy<K: Export>(&mut self, queue: &QueueConfig) -> Box<dyn Policy<K>> {
        let choice = queue.policy(K::KIND);
        let name = choice.module.to_string();
        let (digest, component) =
            self.compiled.get(&name).cloned().unwrap_or_else(|| self.compile(&choice.module));
        self.compiled.insert(name, (digest.clone(), component.clone()));

        let fresh = || {
            Monitor::new(queue.name.clone(), K::KIND, choice.clone(), digest.clone(), self.bounds)
        };
        let kept = self.earlier.iter().find(|monitor| monitor.can_stand_for(&fresh()));
        let mut monitor = kept.cloned().unwrap_or_else(|| Arc::new(fresh()));
        let recipe = component.map(|component| Recipe { component, bounds: self.bounds });
        let (policy, error) = WasmPolicy::<K>::new(recipe, monitor.clone());
        if let Some(error) = error {
            // A monitor that was kept is still the live policy's, should this configuration be refused.
            monitor = Arc::new(fresh().broken(&error));
            self.loaded.errors.push(format!("{monitor}: {error}"));
        }
        self.loaded.monitors.push(monitor);
        Box::new(policy)
    }
}
