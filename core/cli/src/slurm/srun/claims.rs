//! How the `srun`s of one job share its slots and GPUs.
//!
//! Each slot and GPU is a byte of the file that `CB_STEPS` names, and a step has it while it holds a lock
//! on that byte. The kernel frees the locks of an `srun` that dies, and the controller needs to know
//! nothing. The file's content is the number of the next step.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path};

use nix::{
    fcntl::{FcntlArg, fcntl},
    libc,
};

use super::layout::{Layout, Room, Want};

/// The bytes of one host: its GPUs, and then its slots.
const BYTES_PER_HOST: i64 = 1 << 32;
const BYTES_FOR_GPUS: i64 = 1 << 10;

/// A step's part of its job, which lasts as long as this does.
pub(super) struct Claim {
    pub(super) step: u32,
    pub(super) layout: Layout,
    /// For each host of the layout, the places among the job's GPUs there of those that it has.
    pub(super) gpus: Vec<Vec<u32>>,
    _locks: Option<File>,
}

/// Says whether it could. A length of 0 goes to the end.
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

/// Takes what a step wants, unless others have it. With no file, or if it `overlaps`, it minds no others.
pub(super) fn claim(
    path: Option<&Path>,
    want: &Want,
    rooms: &[Room],
    overlaps: bool,
) -> io::Result<Option<Claim>> {
    let file = path.and_then(|path| File::options().read(true).write(true).open(path).ok());
    file.iter().try_for_each(File::lock)?;
    let locks = file.as_ref().filter(|_| !overlaps);
    let base = |host: usize, are_slots: bool| {
        host as i64 * BYTES_PER_HOST + if are_slots { BYTES_FOR_GPUS } else { 0 }
    };
    let seize = |base: i64, count: u32| -> Vec<u32> {
        (0..count)
            .filter(|nth| {
                locks.is_none_or(|file| set_lock(file, libc::F_WRLCK, base + i64::from(*nth), 1))
            })
            .collect()
    };
    let free: Vec<_> = rooms
        .iter()
        .enumerate()
        .map(|(host, room)| {
            (seize(base(host, true), room.slots), seize(base(host, false), room.gpus))
        })
        .collect();
    let left: Vec<_> = free
        .iter()
        .map(|(slots, gpus)| Room { slots: slots.len() as u32, gpus: gpus.len() as u32 })
        .collect();
    locks.map(|file| set_lock(file, libc::F_UNLCK, 0, 0));
    let Some(layout) = want.lay_out(&left) else { return Ok(None) };
    let keep = |&(host, tasks): &(usize, u32)| {
        let slots = &free[host].0[..(tasks * want.slots_each) as usize];
        let gpus = &free[host].1[..(tasks * want.gpus_each).max(want.gpus_per_node) as usize];
        for (base, units) in [(base(host, true), slots), (base(host, false), gpus)] {
            locks.iter().for_each(|file| {
                units
                    .iter()
                    .for_each(|nth| _ = set_lock(file, libc::F_WRLCK, base + i64::from(*nth), 1))
            });
        }
        gpus.to_vec()
    };
    let (gpus, step) = (layout.iter().map(keep).collect(), file.as_ref().map_or(Ok(0), next_step)?);
    file.iter().try_for_each(File::unlock)?;
    Ok(Some(Claim { step, layout, gpus, _locks: file }))
}
