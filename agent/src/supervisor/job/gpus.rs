//! Works out which GPU devices a job may not open, and the variables that name the job's own GPUs.

use std::path::{Path, PathBuf};

use capstan_api::v1;

const VISIBLE_DEVICES: &[u8] = b"CUDA_VISIBLE_DEVICES=";

/// Returns the device nodes of the host's other GPUs, or none if GPUs are not enforced.
pub(super) fn denied_devices(launch: &v1::Launch) -> Vec<&Path> {
    let mut denied = Vec::new();
    if launch.enforce_gpus {
        for (number, device) in (0..).zip(&launch.gpu_devices) {
            let device = Path::new(device);
            if !launch.gpus.contains(&number) && device.exists() {
                denied.push(device);
            }
        }
    }
    denied
}

/// Returns the variables for a job that has these `gpus`, and cannot open `fenced_devices`.
pub(super) fn variables(gpus: &[u32], fenced_devices: &[PathBuf]) -> [Vec<u8>; 3] {
    // CUDA numbers only the devices that it can open, so behind a fence the job's GPUs count from
    // 0.
    let is_nvidia = |path: &PathBuf| path.to_string_lossy().starts_with("/dev/nvidia");
    let is_renumbered = !fenced_devices.is_empty() && fenced_devices.iter().all(is_nvidia);
    let physical = comma_list(gpus.iter().copied());
    let visible = if is_renumbered { comma_list(0..gpus.len() as u32) } else { physical.clone() };
    [
        [VISIBLE_DEVICES, visible.as_bytes()].concat(),
        "CUDA_DEVICE_ORDER=PCI_BUS_ID".into(),
        format!("CB_GPUS={physical}").into(),
    ]
}

fn comma_list(numbers: impl Iterator<Item = u32>) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
}

/// Copies a job's variables for a task. If the task asks for some of the job's GPUs, by their
/// `positions` in `CUDA_VISIBLE_DEVICES`, the copy shows only those GPUs.
pub(super) fn narrow_for_task(variables: &[Vec<u8>], positions: &[u32]) -> Vec<Vec<u8>> {
    let mut variables = variables.to_vec();
    if positions.is_empty() {
        return variables;
    }
    for variable in &mut variables {
        let Some(all) = variable.strip_prefix(VISIBLE_DEVICES) else { continue };
        let mut own = Vec::new();
        for (position, device) in (0..).zip(all.split(|byte| *byte == b',')) {
            if positions.contains(&position) {
                own.push(device);
            }
        }
        *variable = [VISIBLE_DEVICES, &own.join(&b',')].concat();
    }
    variables
}
