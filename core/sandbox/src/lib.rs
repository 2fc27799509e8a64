//! Runs policies as WebAssembly components, and keeps their faults from the engine.
//!
//! [`Sandbox::load`] gives the engine its policies, and the controller a [`Monitor`] for each.
//! [`check`] and [`SavedCall::replay`] call a policy with no engine.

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
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, Weak},
};

use capstan_model::names;
use sha2::{Digest, Sha256};
use wasmtime::component::Linker;

pub use answer::Answer;
use cache::Cache;
pub use check::{Finding, Verdict, check};
pub use compiled::Compiled;
pub use fault::Fault;
pub use guest::Bounds;
use guest::Guest;
pub use input::Input;
pub use load::{Loaded, ModuleFiles};
pub use monitor::{Health, Monitor};
pub use saved::{Replayed, SavedCall};

macro_rules! built_in {
    ($($name:literal),*) => {
        [$(($name, include_bytes!(concat!("../../../policies/dist/", $name, ".wasm")))),*]
    };
}

const BUILT_IN: [(&str, &[u8]); 8] = built_in![
    "dynamic-share",
    "fair-tree",
    "fifo",
    "least-loss",
    "multifactor",
    "resource-order",
    "responsive",
    "shortest-first"
];

/// The component of a built-in.
pub fn built_in(name: &str) -> Result<&'static [u8], String> {
    let found = BUILT_IN.iter().find(|(known, _)| *known == name);
    found.map(|(_, bytes)| *bytes).ok_or_else(|| {
        let known = BUILT_IN.map(|(name, _)| name);
        let near = names::did_you_mean(name, known);
        format!("it is not a built-in ({}), nor a path that ends in .wasm{near}", known.join(", "))
    })
}

/// The SHA-256 of some bytes, in hexadecimal.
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
    fault_dir: Option<Arc<Path>>,
    /// The components that a policy is using, by digest.
    in_use: Mutex<BTreeMap<String, Weak<Compiled>>>,
}

impl Sandbox {
    /// `cache` is a directory for compiled code, which only this account may be able to write.
    pub fn new(cache: Option<PathBuf>) -> Result<Self, StartError> {
        let linker = runtime::linker().map_err(StartError)?;
        Ok(Self {
            cache: Cache::new(cache, linker.engine()),
            linker,
            fault_dir: None,
            in_use: Mutex::default(),
        })
    }

    /// One for a command, which keeps compiled code in its user's cache directory.
    pub fn for_user() -> Result<Self, StartError> {
        let named =
            std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
        Self::new(
            named
                .or_else(|| Some(std::env::home_dir()?.join(".cache")))
                .map(|dir| dir.join("capstan/compiled")),
        )
    }

    /// The same, with the input of each new fault saved in `dir`.
    pub fn saving_faults(self, dir: PathBuf) -> Self {
        Self { fault_dir: Some(dir.into()), ..self }
    }

    /// Compiles a component and links its imports, or says why it cannot be a policy.
    pub fn compile(&self, bytes: &[u8]) -> Result<Arc<Compiled>, String> {
        let digest = digest(bytes);
        let mut in_use = self.in_use.lock().unwrap_or_else(PoisonError::into_inner);
        in_use.retain(|_, component| component.strong_count() > 0);
        if let Some(component) = in_use.get(&digest).and_then(Weak::upgrade) {
            return Ok(component);
        }
        match bytes {
            [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
                return Err("it is a core WebAssembly module, not a component; `wasm-tools component new` wraps one".into());
            }
            [0, b'a', b's', b'm', ..] => {}
            _ => return Err("it is not a WebAssembly component".into()),
        }
        let component = self.cache.compile(self.linker.engine(), &digest, bytes);
        let component = component.map_err(|error| {
            format!("it is not a valid WebAssembly component: {}", error.root_cause())
        })?;
        let linked = self.linker.instantiate_pre(&component);
        let linked =
            linked.map_err(|error| format!("it imports what Capstan does not offer: {error}"))?;
        let compiled = Arc::new(Compiled { linked, bytes: bytes.into(), digest: digest.clone() });
        in_use.insert(digest, Arc::downgrade(&compiled));
        Ok(compiled)
    }
}
