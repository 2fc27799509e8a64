//! Keeps the monitors of the policies in force, which count each policy's calls and faults.

use std::sync::{Arc, Mutex};

use capstan_config::Config;
use capstan_engine::policy::PolicySet;
use capstan_sandbox::{Monitor, Sandbox};
use capstan_store::StoredConfig;

use super::Setup;
use crate::{error::Error, sync::lock, txn::ConfigLoader};

/// The sandbox, and the monitors of the policies that the engine runs in it. A clone shares both.
///
/// The monitors are replaced only on the core's thread, together with the engine's policies. So a
/// request that reads them on that thread finds that they match the engine.
#[derive(Clone)]
pub(crate) struct PolicyMonitors {
    sandbox: Arc<Sandbox>,
    in_force: Arc<Mutex<Vec<Arc<Monitor>>>>,
}

impl PolicyMonitors {
    pub(crate) fn new(sandbox: Arc<Sandbox>, monitors: Vec<Arc<Monitor>>) -> Self {
        Self { sandbox, in_force: Arc::new(Mutex::new(monitors)) }
    }

    pub(crate) fn in_force(&self) -> Vec<Arc<Monitor>> {
        lock(&self.in_force).clone()
    }

    pub(super) fn replace(&self, monitors: Vec<Arc<Monitor>>) {
        *lock(&self.in_force) = monitors;
    }

    pub(super) fn sandbox(&self) -> Arc<Sandbox> {
        self.sandbox.clone()
    }
}

impl ConfigLoader for PolicyMonitors {
    fn reload(&self, files: StoredConfig) -> Result<(Arc<Config>, Vec<PolicySet>), Error> {
        let setup =
            Setup::from_store(files, &self.sandbox, &self.in_force()).map_err(Error::Config)?;
        self.replace(setup.monitors);
        Ok((setup.config, setup.policies))
    }
}
