//! Holds the host's state for an instance of a policy, and enforces its time and memory limits.
//!
//! A guest sees an empty WASI: no files, no network, a stopped clock and fixed "random" bytes. A
//! policy's answers therefore depend only on its input.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use capstan_model::{Name, Size, format_duration};
use nix::time::ClockId;
use wasmtime::{
    Engine, ResourceLimiter, Result, Store, UpdateDeadline, bail, component::ResourceTable,
};
use wasmtime_wasi::{
    Deterministic, HostMonotonicClock, HostWallClock, WasiCtx, WasiCtxView, WasiView,
};

use crate::Monitor;

/// The most that the host copies out of a guest during a call.
const MAX_ANSWER_BYTES: usize = 32 << 20;
/// The most random bytes that a guest may ask for at once.
const MAX_RANDOM_BYTES: u64 = 1 << 16;
/// The most core instances, and the most memories, that a component may contain.
const MAX_INSTANCES: usize = 256;

/// The limits on an instance of a policy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PolicyLimits {
    /// The deadline: the processor time that a call may take.
    pub time: Duration,
    /// The limit on all of the instance's memories and tables together.
    pub memory: Size,
}

impl PolicyLimits {
    /// Takes the limits from a configuration.
    pub fn of(general: &capstan_config::General) -> Self {
        Self { time: general.policy_deadline, memory: general.policy_memory }
    }
}

/// The processor time that this thread has used. Deadlines are measured in this time, so that a
/// busy machine does not make a policy late.
pub(crate) fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

/// The host's state for an instance, which wasmtime keeps in the instance's [`Store`].
pub(crate) struct Guest {
    wasi: WasiCtx,
    resources: ResourceTable,
    monitor: Arc<Monitor>,
    clock: StoppedClock,
    memory_used: u64,
    /// The value of [`thread_time`] when the current call began.
    call_began: Duration,
    /// The processor time that the current call may take.
    time_allowed: Duration,
    /// The strings behind the current call's symbols; `None` between calls.
    pub(crate) symbols: Option<Arc<Vec<Name>>>,
}

impl Guest {
    /// Makes the store for a new instance, with the limits that the monitor holds.
    pub(crate) fn new_store(engine: &Engine, monitor: Arc<Monitor>) -> Store<Self> {
        let fixed_bytes = || Deterministic::new((1..=251).collect());
        let clock = StoppedClock::default();
        let wasi = WasiCtx::builder()
            .wall_clock(clock.clone())
            .monotonic_clock(clock.clone())
            .allow_tcp(false)
            .allow_udp(false)
            .secure_random(fixed_bytes())
            .insecure_random(fixed_bytes())
            .insecure_random_seed(1)
            .max_random_size(MAX_RANDOM_BYTES)
            .build();
        let guest = Self {
            wasi,
            resources: ResourceTable::new(),
            monitor,
            clock,
            memory_used: 0,
            call_began: Duration::ZERO,
            time_allowed: Duration::ZERO,
            symbols: None,
        };
        let mut store = Store::new(engine, guest);
        store.limiter(|guest| guest);
        store.set_hostcall_fuel(MAX_ANSWER_BYTES);
        store.epoch_deadline_callback(|store| store.data().check_deadline());
        store
    }

    /// Starts timing a call, which may take `deadlines` times the configured deadline.
    pub(crate) fn begin_call(store: &mut Store<Self>, deadlines: u32) {
        let guest = store.data_mut();
        guest.time_allowed = guest.monitor.bounds.time.saturating_mul(deadlines);
        guest.call_began = thread_time();
        guest.clock.was_read.store(false, Ordering::Relaxed);
        store.set_epoch_deadline(1);
    }

    /// Traps a guest that has used up its time, and lets any other guest run for another epoch.
    fn check_deadline(&self) -> Result<UpdateDeadline> {
        if thread_time().saturating_sub(self.call_began) > self.time_allowed {
            bail!("it ran past its deadline of {}", format_duration(self.time_allowed));
        }
        Ok(UpdateDeadline::Continue(1))
    }

    /// Whether the latest call asked for the time of day.
    pub(crate) fn has_read_clock(&self) -> bool {
        self.clock.was_read.load(Ordering::Relaxed)
    }

    /// The size of all of the instance's memories and tables.
    pub(crate) fn memory_used(&self) -> Size {
        Size(self.memory_used)
    }

    /// Looks up a symbol of the current call. Symbols count from 1, and 0 is the empty string.
    pub(crate) fn symbol_text(&self, symbol: u32) -> Result<String> {
        let Some(index) = (symbol as usize).checked_sub(1) else { return Ok(String::new()) };
        match self.symbols.as_ref().and_then(|symbols| symbols.get(index)) {
            Some(text) => Ok(text.to_string()),
            None => bail!("it looked up symbol {symbol}, which it was never given"),
        }
    }

    pub(crate) fn log(&self, line: &str) {
        self.monitor.log(line);
    }

    /// Counts growth against the limit. A component may have many memories and tables, so the limit
    /// is on their sum.
    fn grow(&mut self, bytes: usize) -> Result<bool> {
        self.memory_used = self.memory_used.saturating_add(bytes as u64);
        if self.memory_used > self.monitor.bounds.memory.0 {
            bail!("it went over its memory limit of {}", self.monitor.bounds.memory);
        }
        Ok(true)
    }
}

impl ResourceLimiter for Guest {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.grow(desired - current)
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.grow((desired - current).saturating_mul(size_of::<usize>()))
    }

    fn instances(&self) -> usize {
        MAX_INSTANCES
    }

    fn memories(&self) -> usize {
        MAX_INSTANCES
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

/// A clock that always gives the same time.
#[derive(Default, Clone)]
pub(crate) struct StoppedClock {
    /// Whether the guest has asked for the time of day, which `capstan policy check` warns of.
    was_read: Arc<AtomicBool>,
}

impl HostWallClock for StoppedClock {
    fn resolution(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn now(&self) -> Duration {
        self.was_read.store(true, Ordering::Relaxed);
        Duration::from_secs(1)
    }
}

impl HostMonotonicClock for StoppedClock {
    fn resolution(&self) -> u64 {
        1
    }

    /// The time is not 0, because some languages' runtimes take 0 for a broken clock.
    fn now(&self) -> u64 {
        1
    }
}
