//! Says how a controller was started, and which master candidate it is.

use capstan_config::Config;
use capstan_model::Name;

use crate::error::Error;

/// How a controller was started.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// By `capstan up`. The controller applies cb.yaml, and its account may submit even as root.
    Up,
    /// By `capstan server`. The controller resumes the configuration that was last accepted.
    Server,
}

/// Who a controller is among the master candidates.
#[derive(Debug, Clone, Default)]
pub struct ControllerIdentity {
    /// The controller's host. The default is this machine's entry in cb.yaml.
    pub host: Option<Name>,
    /// The address at which other hosts reach the controller, if not by the host's name.
    pub address: Option<String>,
}

impl ControllerIdentity {
    /// The controller's host, which must be a master candidate unless `capstan up` started it.
    pub(crate) fn candidate(&self, config: &Config, mode: Mode) -> Result<Name, Error> {
        let machine = capstan_api::host_name();
        let entry = || config.cluster.host_of_machine(&machine).map(|host| host.name.clone());
        let host = self.host.clone().or_else(entry).unwrap_or(machine.as_str().into());
        let candidates: Vec<_> = config.cluster.candidates().cloned().collect();
        if mode == Mode::Up || candidates.contains(&host) {
            Ok(host)
        } else {
            Err(Error::NoCandidate(host, candidates.join(", ")))
        }
    }
}
