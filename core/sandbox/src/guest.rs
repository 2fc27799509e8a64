//! All that an instance can reach, and the bounds that it runs within.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use capstan_model::{Name, Size, format_duration};
use nix::{
    sys::resource::{RLIM_INFINITY, Resource as Limit, getrlimit},
    time::ClockId,
};
use wasmtime::{
    Config, Engine, ResourceLimiter, Result, Store, UpdateDeadline, bail,
    component::{Linker, Resource, ResourceTable, WasmStr},
    format_err,
};
use wasmtime_wasi::{
    Deterministic, HostMonotonicClock, HostWallClock, WasiCtx, WasiCtxView, WasiView,
    p2::DynPollable,
};

use crate::{Monitor, contract};

/// How often a running guest is made to look at its deadline.
const EPOCH: Duration = Duration::from_millis(20);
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
    monitor: Arc<Monitor>,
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
struct StoppedClock(Arc<AtomicBool>);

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

fn runtime_settings() -> Result<Config> {
    let mut config = Config::new();
    // A recorded call must replay to the same answer on any processor.
    config.epoch_interruption(true).relaxed_simd_deterministic(true);
    // Reserving 4 GB of addresses for each memory saves a bounds check on every access, but is more
    // than `ulimit -v` leaves.
    let (address_space, _) = getrlimit(Limit::RLIMIT_AS)?;
    if address_space != RLIM_INFINITY {
        config.memory_reservation(0).memory_guard_size(64 << 10);
        config.memory_reservation_for_growth(4 << 20);
    }
    Ok(config)
}

/// A runtime, with everything that a guest may import.
pub(crate) fn linker() -> Result<Linker<Guest>> {
    let engine = Engine::new(&runtime_settings()?)?;
    let ticking = engine.weak();
    thread::Builder::new().name("epoch".into()).spawn(move || {
        while ticking.upgrade().map(|engine| engine.increment_epoch()).is_some() {
            thread::sleep(EPOCH);
        }
    })?;

    let mut linker = Linker::<Guest>::new(&engine);
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    // A sleeping guest is in host code, where no deadline reaches it.
    let mut clock = linker.allow_shadowing(true).instance("wasi:clocks/monotonic-clock@0.2.12")?;
    clock.func_wrap("now", |_, ()| Ok((HostMonotonicClock::now(&StoppedClock::default()),)))?;
    clock.func_wrap("resolution", |_, ()| {
        Ok((HostMonotonicClock::resolution(&StoppedClock::default()),))
    })?;
    for name in ["subscribe-duration", "subscribe-instant"] {
        clock.func_wrap(name, |_, (_,): (u64,)| -> Result<(Resource<DynPollable>,)> {
            bail!("it tried to sleep")
        })?;
    }

    let mut host = linker.instance(&format!("{}/host@{}", contract::PACKAGE, contract::VERSION))?;
    host.func_wrap("text", |store, (symbol,): (u32,)| {
        let Some(index) = (symbol as usize).checked_sub(1) else { return Ok((String::new(),)) };
        let text = store.data().symbols.as_ref().and_then(|symbols| symbols.get(index));
        Ok((text
            .ok_or_else(|| format_err!("it looked up symbol {symbol}, which it was never given"))?
            .to_string(),))
    })?;
    host.func_wrap("log", |store, (line,): (WasmStr,)| {
        store.data().monitor.log(&line.to_str(&store)?);
        Ok(())
    })?;
    Ok(linker)
}

/// Left to itself, x86 turns this NaN into the lowest integer, and Arm into 0.
#[test]
fn relaxed_simd_gives_the_same_answer_on_every_processor() {
    let module = [
        &b"\0asm\x01\0\0\0"[..],
        b"\x01\x06\x01\x60\x01\x7d\x01\x7f", // a type from f32 to i32
        b"\x03\x02\x01\x00",                 // a function of that type,
        b"\x07\x05\x01\x01f\x00\x00",        // exported as `f`
        b"\x0a\x0e\x01\x0c\x00\x20\x00",     // local.get 0
        b"\xfd\x13\xfd\x81\x02",             // f32x4.splat, i32x4.relaxed_trunc_f32x4_s
        b"\xfd\x1b\x00\x0b",                 // i32x4.extract_lane 0
    ];
    let engine = Engine::new(&runtime_settings().unwrap()).unwrap();
    let module = wasmtime::Module::from_binary(&engine, &module.concat()).unwrap();
    let mut store = Store::new(&engine, ());
    store.set_epoch_deadline(1);
    let instance = wasmtime::Instance::new(&mut store, &module, &[]).unwrap();
    let truncate = instance.get_typed_func::<f32, i32>(&mut store, "f").unwrap();
    assert_eq!([7.5, f32::NAN].map(|value| truncate.call(&mut store, value).unwrap()), [7, 0]);
}
