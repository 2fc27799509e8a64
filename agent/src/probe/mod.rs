//! Measures this machine's hardware and load.

mod load;
pub(crate) mod topology;

use std::{sync::Arc, time::Duration};

use capstan_api::v1;
use capstan_model::Load;
use nvml_wrapper::{Nvml, error::NvmlError};
use procfs::{Current, Meminfo};
use tokio::sync::watch;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// The machine's hardware and its latest load. The agents of one process share a probe.
#[derive(Clone)]
pub struct Probe {
    /// The device node of each GPU that was found, in the order of their PCI addresses.
    gpus: Arc<[String]>,
    load: watch::Receiver<Load>,
}

/// Returns the device node of each GPU. NVIDIA's library is loaded at run time, so a host without
/// the library simply has no GPUs.
pub fn find_gpus() -> Result<Vec<String>, String> {
    let find = || {
        let nvml = Nvml::init()?;
        let node =
            |index| Ok(format!("/dev/nvidia{}", nvml.device_by_index(index)?.minor_number()?));
        (0..nvml.device_count()?).map(node).collect()
    };
    match find() {
        Err(NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound) => Ok(Vec::new()),
        found => found.map_err(|error| error.to_string()),
    }
}

impl Probe {
    /// Finds the GPUs, and samples the load on the current tokio runtime from now on.
    pub fn start() -> Self {
        let gpus = find_gpus().unwrap_or_else(|error| {
            tracing::warn!("no GPUs were found: {error}");
            Vec::new()
        });
        let mut sampler = load::LoadSampler::default();
        let (sender, load) = watch::channel(sampler.sample());
        tokio::spawn(async move {
            while !sender.is_closed() {
                tokio::time::sleep(SAMPLE_INTERVAL).await;
                sender.send_replace(sampler.sample());
            }
        });
        Self { gpus: gpus.into(), load }
    }

    pub(crate) fn load(&self) -> Load {
        *self.load.borrow()
    }

    pub(crate) fn hardware(&self) -> v1::Hardware {
        let cores = topology::cores();
        let memory = Meminfo::current().ok();
        let (tmp_bytes, _) = load::tmp_bytes();
        v1::Hardware {
            cores: cores.len() as u32,
            threads: cores.iter().map(Vec::len).sum::<usize>() as u32,
            memory_bytes: memory.as_ref().map_or(0, |memory| memory.mem_total),
            swap_bytes: memory.map_or(0, |memory| memory.swap_total),
            tmp_bytes,
            gpus: self.gpus.len() as u32,
            host_type: format!("{}Linux", std::env::consts::ARCH),
        }
    }

    /// Returns the device nodes of all GPUs that were found. If the configuration declares more
    /// GPUs than that, the rest are assumed to have the usual names.
    pub(crate) fn gpu_devices(&self, declared: u32) -> Vec<String> {
        let assumed =
            (self.gpus.len() as u32..declared).map(|number| format!("/dev/nvidia{number}"));
        self.gpus.iter().cloned().chain(assumed).collect()
    }
}
