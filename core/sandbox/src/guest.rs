//! All that an instance can reach, and the bounds that it runs within.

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

/// The most that the host copies out of a guest for one call.
const MAX_ANSWER_BYTES: usize = 32 << 20;
const MAX_RANDOM_BYTES: u64 = 1 << 16;
const MAX_INSTANCES: usize = 256;

/// What one instance may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    /// Processor time, for one call.
    pub time: Duration,
    /// All its memories together.
    pub memory: Size,
}

impl Bounds {
    /// Those that a configuration sets.
    pub fn of(general: &capstan_config::General) -> Self {
        Self { time: general.policy_deadline, memory: general.policy_memory }
    }
}

/// The state beside one instance.
pub(crate) struct Guest {
    wasi: WasiCtx,
    resources: ResourceTable,
    pub(crate) monitor: Arc<Monitor>,
    clock: StoppedClock,
    pub(crate) memory_used: u64,
    /// The processor time at which the present call began, and how much it may take.
    deadline: (Duration, Duration),
    /// The strings of the present call.
    pub(crate) symbols: Option<Arc<Vec<Name>>>,
}

/// The time that this thread has spent on a processor. A busy machine adds nothing to it.
pub(crate) fn thread_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

/// It notes that it was asked for the time of day.
#[derive(Default, Clone)]
pub(crate) struct StoppedClock(Arc<AtomicBool>);

impl HostWallClock for StoppedClock {
    fn resolution(&self) -> Duration {
        Duration::from_secs(1)
    }

    fn now(&self) -> Duration {
        self.0.store(true, Ordering::Relaxed);
        Duration::from_secs(1)
    }
}

impl HostMonotonicClock for StoppedClock {
    fn resolution(&self) -> u64 {
        1
    }

    /// Not 0, which some runtimes take for a broken clock.
    fn now(&self) -> u64 {
        1
    }
}

impl Guest {
    pub(crate) fn store(engine: &Engine, monitor: Arc<Monitor>) -> Store<Self> {
        let fixed_bytes = || Deterministic::new((1..=251).collect());
        let (mut wasi, clock) = (WasiCtx::builder(), StoppedClock::default());
        wasi.wall_clock(clock.clone())
            .monotonic_clock(clock.clone())
            .allow_tcp(false)
            .allow_udp(false);
        wasi.secure_random(fixed_bytes()).insecure_random(fixed_bytes()).insecure_random_seed(1);
        let guest = Self {
            wasi: wasi.max_random_size(MAX_RANDOM_BYTES).build(),
            resources: ResourceTable::new(),
            monitor,
            clock,
            memory_used: 0,
            deadline: Default::default(),
            symbols: None,
        };
        let mut store = Store::new(engine, guest);
        store.limiter(|guest| guest);
        store.set_hostcall_fuel(MAX_ANSWER_BYTES);
        store.epoch_deadline_callback(|store| match store.data().deadline {
            (began, allowed) if thread_time().saturating_sub(began) <= allowed => {
                Ok(UpdateDeadline::Continue(1))
            }
            (_, allowed) => bail!("it ran past its deadline of {}", format_duration(allowed)),
        });
        store
    }

    /// Starts the clock of a call that may take so many deadlines.
    pub(crate) fn allow(store: &mut Store<Self>, deadlines: u32) {
        let time = store.data().monitor.bounds.time.saturating_mul(deadlines);
        store.data_mut().deadline = (thread_time(), time);
        store.data().clock.0.store(false, Ordering::Relaxed);
        store.set_epoch_deadline(1);
    }

    /// Whether the latest call asked for the time of day.
    pub(crate) fn has_read_clock(&self) -> bool {
        self.clock.0.load(Ordering::Relaxed)
    }

    /// A component may have many memories and tables, so the cap is on their sum.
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
