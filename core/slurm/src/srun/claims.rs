//! This module lets the `srun`s of one job share the job's slots and GPUs.
//!
//! Each slot and GPU is a byte of the file that `CB_STEPS` names, and a step has the slot or GPU
//! while it holds a lock on that byte. The kernel frees the locks of an `srun` that dies, and the
//! controller needs to know nothing. The file's content is the number of the next step.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};

use super::layout::{FreeResources, Layout, StepRequest};

/// The size of one host's range of bytes, which holds the host's GPUs and then its slots.
const BYTES_PER_HOST: i64 = 1 << 32;

const BYTES_FOR_GPUS: i64 = 1 << 10;

/// The part of a job that one step holds. Dropping the claim releases that part.
pub(super) struct Claim {
    pub(super) step: u32,
    pub(super) layout: Layout,
    /// For each host of the layout, the step's GPUs, as indices into the job's GPUs on that host.
    pub(super) gpus: Vec<Vec<u32>>,
    _locks: Option<File>,
}

/// Locks or unlocks a range of bytes, and returns whether that succeeded. A length of 0 reaches to
/// the end of the file.
fn set_lock(file: &File, kind: i32, start: i64, length: i64) -> bool {
    let range = libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: start,
        l_len: length,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_SETLK(&range)).is_ok()
}

fn next_step(file: &File) -> io::Result<u32> {
    let mut bytes = [0; 4];
    file.read_at(&mut bytes, 0)?;
    let step = u32::from_le_bytes(bytes);
    file.write_all_at(&step.wrapping_add(1).to_le_bytes(), 0).map(|()| step)
}

/// Claims what a step needs, or returns `None` if other steps hold too much. With no file, or if
/// the step `overlaps`, other steps are ignored.
pub(super) fn claim(
    path: Option<&Path>,
    request: &StepRequest,
    free_by_host: &[FreeResources],
    overlaps: bool,
) -> io::Result<Option<Claim>> {
    let file = path.and_then(|path| File::options().read(true).write(true).open(path).ok());
    // The lock on the whole file keeps two steps from claiming at once.
    if let Some(file) = &file {
        file.lock()?;
    }
    let locks = if overlaps { None } else { file.as_ref() };
    let base = |host: usize, are_slots: bool| {
        host as i64 * BYTES_PER_HOST + if are_slots { BYTES_FOR_GPUS } else { 0 }
    };
    let lock_free_units = |base: i64, count: u32| -> Vec<u32> {
        let mut locked = Vec::new();
        for nth in 0..count {
            if locks.is_none_or(|file| set_lock(file, libc::F_WRLCK, base + i64::from(nth), 1)) {
                locked.push(nth);
            }
        }
        locked
    };
    // To find the free units, lock all that can be locked and then unlock them again.
    let free: Vec<_> = free_by_host
        .iter()
        .enumerate()
        .map(|(host, free)| {
            (
                lock_free_units(base(host, true), free.slots),
                lock_free_units(base(host, false), free.gpus),
            )
        })
        .collect();
    let left: Vec<_> = free
        .iter()
        .map(|(slots, gpus)| FreeResources { slots: slots.len() as u32, gpus: gpus.len() as u32 })
        .collect();
    if let Some(file) = locks {
        set_lock(file, libc::F_UNLCK, 0, 0);
    }
    let Some(layout) = request.lay_out(&left) else { return Ok(None) };
    let mut step_gpus = Vec::new();
    for &(host, tasks) in &layout {
        let slots = &free[host].0[..(tasks * request.slots_each) as usize];
        let gpus = &free[host].1[..(tasks * request.gpus_each).max(request.gpus_per_node) as usize];
        if let Some(file) = locks {
            for (base, units) in [(base(host, true), slots), (base(host, false), gpus)] {
                for nth in units {
                    set_lock(file, libc::F_WRLCK, base + i64::from(*nth), 1);
                }
            }
        }
        step_gpus.push(gpus.to_vec());
    }
    let mut step = 0;
    if let Some(file) = &file {
        step = next_step(file)?;
        file.unlock()?;
    }
    Ok(Some(Claim { step, layout, gpus: step_gpus, _locks: file }))
}
