//! The load indices, from `/proc`. One that cannot be read keeps its last value.

use std::{fs, os::unix::fs::MetadataExt, time::Instant};

use capstan_model::{Load, LoadIndex::*, Size};
use procfs::{Current, CurrentSI, KernelStats, LoadAverage, Meminfo, Uptime};

/// The counters that rates are made from.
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

/// The size of the file system that holds `/tmp`, and what is free of it.
pub(super) fn tmp_bytes() -> (u64, u64) {
    let found = nix::sys::statvfs::statvfs("/tmp");
    found.map_or((0, 0), |fs| {
        (fs.blocks() * fs.fragment_size(), fs.blocks_available() * fs.fragment_size())
    })
}

impl LoadSampler {
    pub(super) fn sample(&mut self) -> Load {
        if let Ok(average) = LoadAverage::current() {
            (self.load[R1m], self.load[R15m]) = (average.one.into(), average.fifteen.into());
        }
        if let Ok(memory) = Meminfo::current() {
            self.load[Mem] = Size(memory.mem_available.unwrap_or(memory.mem_free)).as_mb().floor();
            self.load[Swp] = Size(memory.swap_free).as_mb().floor();
        }
        self.load[Tmp] = Size(tmp_bytes().1).as_mb().floor();
        self.sample_terminals();
        self.sample_rates();
        // Hosts that are as good as idle then tie, and the next key of `order[]` decides.
        let mut rounded = self.load;
        rounded[R15s] = (rounded[R15s] * 10.0).round() / 10.0;
        rounded
    }

    fn sample_terminals(&mut self) {
        let terminals = fs::read_dir("/dev/pts")
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name() != "ptmx");
        let used: Vec<_> =
            terminals.filter_map(|entry| Some(entry.metadata().ok()?.atime() as f64)).collect();
        let since_use =
            used.iter().map(|at| capstan_api::now().as_secs_f64() - at).reduce(f64::min);
        let idle_s =
            since_use.or(Uptime::current().ok().map(|uptime| uptime.uptime)).unwrap_or(0.0);
        (self.load[Ls], self.load[It]) = (used.len() as f64, (idle_s.max(0.0) / 60.0).floor());
    }

    fn sample_rates(&mut self) {
        let (Ok(kernel), Ok(paging)) = (KernelStats::current(), procfs::vmstat()) else { return };
        let (cpu, sum) = (&kernel.total, |names: [&str; 2]| {
            names.iter().filter_map(|name| paging.get(*name)).sum()
        });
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
        let Some(last) = self.last.replace(now) else { return self.load[R15s] = self.load[R1m] };
        let seconds = (now.at - last.at).as_secs_f64().max(1e-3);
        let (busy, idle) = (
            now.busy_ticks.saturating_sub(last.busy_ticks),
            now.idle_ticks.saturating_sub(last.idle_ticks),
        );
        // This process is running as it reads, and does not count.
        let runnable =
            kernel.procs_running.unwrap_or(1).saturating_sub(1) + kernel.procs_blocked.unwrap_or(0);
        for (index, value, window_s) in [
            (R15s, runnable.into(), 15.0),
            (Ut, busy as f64 / (busy + idle).max(1) as f64, 60.0),
            (Pg, (now.swapped_pages - last.swapped_pages) as f64 / seconds, 60.0),
            (Io, (now.disk_kb - last.disk_kb) as f64 / seconds, 60.0),
        ] {
            self.load[index] += (value - self.load[index]) * -(-seconds / window_s).exp_m1();
        }
    }
}
