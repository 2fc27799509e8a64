//! Samples the load indices from `/proc`. An index that cannot be read keeps its last value.

use std::{fs, os::unix::fs::MetadataExt, time::Instant};

use capstan_model::{Load, LoadIndex::*, Size};
use procfs::{Current, CurrentSI, KernelStats, LoadAverage, Meminfo, Uptime};

/// The kernel's cumulative counters. Rates are the differences between two readings.
#[derive(Clone, Copy)]
struct Counters {
    at: Instant,
    busy_ticks: u64,
    idle_ticks: u64,
    swapped_pages: i64,
    disk_kb: i64,
}

#[derive(Default)]
pub(super) struct LoadSampler {
    load: Load,
    last: Option<Counters>,
}

/// Returns the total and the available bytes of the file system that holds `/tmp`.
pub(super) fn tmp_bytes() -> (u64, u64) {
    let Ok(tmp) = nix::sys::statvfs::statvfs("/tmp") else { return (0, 0) };
    (tmp.blocks() * tmp.fragment_size(), tmp.blocks_available() * tmp.fragment_size())
}

impl LoadSampler {
    pub(super) fn sample(&mut self) -> Load {
        if let Ok(average) = LoadAverage::current() {
            self.load[R1m] = average.one.into();
            self.load[R15m] = average.fifteen.into();
        }
        if let Ok(memory) = Meminfo::current() {
            self.load[Mem] = Size(memory.mem_available.unwrap_or(memory.mem_free)).as_mb().floor();
            self.load[Swp] = Size(memory.swap_free).as_mb().floor();
        }
        let (_, tmp_available) = tmp_bytes();
        self.load[Tmp] = Size(tmp_available).as_mb().floor();
        self.sample_terminals();
        self.sample_rates();
        // Rounding makes nearly idle hosts tie, so that the next key of `order[]` decides.
        let mut rounded = self.load;
        rounded[R15s] = (rounded[R15s] * 10.0).round() / 10.0;
        rounded
    }

    /// Samples `ls`, the number of login sessions, and `it`, the minutes since a terminal was used.
    fn sample_terminals(&mut self) {
        let last_uses = terminal_access_times();
        let since_use =
            last_uses.iter().map(|at| capstan_api::now().as_secs_f64() - at).reduce(f64::min);
        let uptime = Uptime::current().ok().map(|uptime| uptime.uptime);
        let idle_s = since_use.or(uptime).unwrap_or(0.0);
        self.load[Ls] = last_uses.len() as f64;
        self.load[It] = (idle_s.max(0.0) / 60.0).floor();
    }

    /// Samples `r15s`, `ut`, `pg` and `io`, which are exponential moving averages.
    fn sample_rates(&mut self) {
        let kernel = KernelStats::current();
        let paging = procfs::vmstat();
        let (Ok(kernel), Ok(paging)) = (kernel, paging) else { return };
        let cpu = &kernel.total;
        let sum = |names: [&str; 2]| names.iter().filter_map(|name| paging.get(*name)).sum();
        let now = Counters {
            at: Instant::now(),
            busy_ticks: cpu.user
                + cpu.nice
                + cpu.system
                + cpu.irq.unwrap_or(0)
                + cpu.softirq.unwrap_or(0),
            idle_ticks: cpu.idle + cpu.iowait.unwrap_or(0),
            swapped_pages: sum(["pswpin", "pswpout"]),
            disk_kb: sum(["pgpgin", "pgpgout"]),
        };
        let Some(last) = self.last.replace(now) else {
            // The first sample has no history, so the kernel's one-minute average stands in.
            self.load[R15s] = self.load[R1m];
            return;
        };
        let seconds = (now.at - last.at).as_secs_f64().max(1e-3);
        let busy = now.busy_ticks.saturating_sub(last.busy_ticks);
        let idle = now.idle_ticks.saturating_sub(last.idle_ticks);
        // The agent itself is running while it reads the count, so it is left out.
        let runnable =
            kernel.procs_running.unwrap_or(1).saturating_sub(1) + kernel.procs_blocked.unwrap_or(0);
        for (index, value, window_s) in [
            (R15s, runnable.into(), 15.0),
            (Ut, busy as f64 / (busy + idle).max(1) as f64, 60.0),
            (Pg, (now.swapped_pages - last.swapped_pages) as f64 / seconds, 60.0),
            (Io, (now.disk_kb - last.disk_kb) as f64 / seconds, 60.0),
        ] {
            // The new value's weight is 1 - e^(-seconds / window).
            let weight = -(-seconds / window_s).exp_m1();
            self.load[index] += (value - self.load[index]) * weight;
        }
    }
}

/// Returns when each pseudo-terminal was last read, in seconds since 1970.
fn terminal_access_times() -> Vec<f64> {
    let mut times = Vec::new();
    let Ok(entries) = fs::read_dir("/dev/pts") else { return times };
    for entry in entries.flatten() {
        if entry.file_name() != "ptmx"
            && let Ok(metadata) = entry.metadata()
        {
            times.push(metadata.atime() as f64);
        }
    }
    times
}
