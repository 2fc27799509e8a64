//! Runs scheduling policies as WebAssembly components, and keeps their faults from the engine.
//!
//! [`Sandbox::load`] gives the engine its policies, and gives the controller a [`Monitor`] for each
//! policy. [`check`] and [`SavedCall::replay`] call a policy without an engine.

mod answer;
mod cache;
mod check;
mod compiled;
mod contract;
mod fault;
mod guest;
mod input;
mod instance;
mod load;
mod monitor;
mod policy;
mod runtime;
mod saved;
mod shadow;
mod trial;

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, Weak},
};

use capstan_config::Config;
use capstan_model::names;
use sha2::{Digest, Sha256};
use wasmtime::component::Linker;

pub use answer::Answer;
use cache::Cache;
pub use check::{Finding, Verdict, check};
pub use compiled::Compiled;
pub use fault::Fault;
use guest::Guest;
pub use guest::PolicyLimits;
pub use input::Input;
pub use load::{Loaded, ModuleFiles};
pub use monitor::{Health, Monitor};
pub use saved::{Replayed, SavedCall};

/// Pairs each name with the bytes of the component of that name in `policies/dist`.
macro_rules! embed_components {
    ($($name:literal),*) => {
        [$(($name, include_bytes!(concat!("../../../policies/dist/", $name, ".wasm")))),*]
    };
}

const BUILT_IN: [(&str, &[u8]); 8] = embed_components![
    "dynamic-share",
    "fair-tree",
    "fifo",
    "least-loss",
    "multifactor",
    "resource-order",
    "responsive",
    "shortest-first"
];

/// Returns the component of a built-in policy. The error lists the built-ins.
pub fn built_in(name: &str) -> Result<&'static [u8], String> {
    if let Some((_, bytes)) = BUILT_IN.iter().find(|(known, _)| *known == name) {
        return Ok(bytes);
    }
    let known = BUILT_IN.map(|(name, _)| name);
    let suggestion = names::did_you_mean(name, known);
    let known = known.join(", ");
    Err(format!("it is not a built-in ({known}), nor a path that ends in .wasm{suggestion}"))
}

/// The SHA-256 digest of some bytes, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The WebAssembly runtime could not be set up on this machine.
#[derive(Debug, thiserror::Error)]
#[error("cannot start the policy sandbox: {0:#}")]
pub struct StartError(wasmtime::Error);

/// Compiles and runs components.
pub struct Sandbox {
    linker: Linker<Guest>,
    cache: Cache,
    /// The directory in which failed calls are saved for replay, if they are saved.
    fault_dir: Option<Arc<Path>>,
    /// The components that some policy is using, by digest, so that they are compiled only once.
    in_use: Mutex<BTreeMap<String, Weak<Compiled>>>,
}

impl Sandbox {
    /// Starts the runtime. Compiled code is kept in `cache_dir`, provided that no other account can
    /// write to that directory.
    pub fn new(cache_dir: Option<PathBuf>) -> Result<Self, StartError> {
        let linker = runtime::start().map_err(StartError)?;
        let cache = Cache::new(cache_dir, linker.engine());
        Ok(Self { linker, cache, fault_dir: None, in_use: Mutex::default() })
    }

    /// Starts a sandbox for a command, which keeps compiled code in its user's cache directory.
    pub fn for_user() -> Result<Self, StartError> {
        let user_cache = match env::var_os("XDG_CACHE_HOME").map(PathBuf::from) {
            Some(dir) if dir.is_absolute() => Some(dir),
            _ => env::home_dir().map(|home| home.join(".cache")),
        };
        Self::new(user_cache.map(|dir| dir.join("capstan/compiled")))
    }

    /// Makes the sandbox save the call behind each new fault in `dir`, as a [`SavedCall`].
    pub fn saving_faults(self, dir: PathBuf) -> Self {
        Self { fault_dir: Some(dir.into()), ..self }
    }

    /// Compiles and configures every policy of a configuration. A policy that has not changed keeps
    /// its monitor from `earlier`, and so keeps its record of calls and faults across a reconfig.
    pub fn load(&self, config: &Config, files: &ModuleFiles, earlier: &[Arc<Monitor>]) -> Loaded {
        load::load(self, config, files, earlier)
    }

    /// Compiles a component and links its imports, or says why the bytes cannot be a policy.
    pub fn compile(&self, bytes: &[u8]) -> Result<Arc<Compiled>, String> {
        let digest = digest(bytes);
        let mut in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|_, component| component.strong_count() > 0);
        if let Some(component) = in_use.get(&digest).and_then(Weak::upgrade) {
            return Ok(component);
        }
        check_header(bytes)?;
        let component =
            self.cache.compile(self.linker.engine(), &digest, bytes).map_err(|error| {
                format!("it is not a valid WebAssembly component: {}", error.root_cause())
            })?;
        let linked = self
            .linker
            .instantiate_pre(&component)
            .map_err(|error| format!("it imports what Capstan does not offer: {error}"))?;
        let compiled = Arc::new(Compiled { linked, bytes: bytes.into(), digest: digest.clone() });
        in_use.insert(digest, Arc::downgrade(&compiled));
        Ok(compiled)
    }
}

/// Recognizes a core module, and a file that is not WebAssembly, to give a helpful message for each.
fn check_header(bytes: &[u8]) -> Result<(), &'static str> {
    if bytes.starts_with(b"\0asm\x01\0\0\0") {
        Err(
            "it is a core WebAssembly module, not a component; `wasm-tools component new` wraps one",
        )
    } else if bytes.starts_with(b"\0asm") {
        Ok(())
    } else {
        Err("it is not a WebAssembly component")
    }
}
