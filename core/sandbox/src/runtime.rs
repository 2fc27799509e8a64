//! Sets up wasmtime, and links everything that a guest may import.

use std::{thread, time::Duration};

use nix::sys::resource::{RLIM_INFINITY, Resource as Limit, getrlimit};
use wasmtime::{
    Config, Engine, Result, bail,
    component::{Linker, Resource, WasmStr},
};
use wasmtime_wasi::{HostMonotonicClock, p2::DynPollable};

use crate::{
    contract::{PACKAGE, VERSION},
    guest::{Guest, StoppedClock},
};

/// How often a running guest is interrupted to check its deadline.
const EPOCH: Duration = Duration::from_millis(20);

/// Starts a runtime, and returns a linker that offers everything that a guest may import.
pub(crate) fn start() -> Result<Linker<Guest>> {
    let engine = Engine::new(&runtime_settings()?)?;
    start_epoch_thread(&engine)?;
    let mut linker = Linker::new(&engine);
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    forbid_sleeping(&mut linker)?;
    link_host_interface(&mut linker)?;
    Ok(linker)
}

fn runtime_settings() -> Result<Config> {
    let mut config = Config::new();
    config.epoch_interruption(true);
    // A saved call must replay to the same answer on any processor.
    config.relaxed_simd_deterministic(true);
    // By default wasmtime reserves 4 GB of addresses for each memory, which saves a bounds check on
    // every access. A process under `ulimit -v` does not have that many addresses to spare.
    let (address_space, _) = getrlimit(Limit::RLIMIT_AS)?;
    if address_space != RLIM_INFINITY {
        config.memory_reservation(0).memory_guard_size(64 << 10);
        config.memory_reservation_for_growth(4 << 20);
    }
    Ok(config)
}

/// Starts the thread that interrupts running guests. The thread ends when the engine is dropped.
fn start_epoch_thread(engine: &Engine) -> Result<()> {
    let weak_engine = engine.weak();
    thread::Builder::new().name("epoch".into()).spawn(move || {
        while let Some(engine) = weak_engine.upgrade() {
            engine.increment_epoch();
            drop(engine);
            thread::sleep(EPOCH);
        }
    })?;
    Ok(())
}

/// Replaces WASI's monotonic clock with a clock whose timers trap. A sleeping guest would be in
/// host code, where its deadline cannot interrupt it.
fn forbid_sleeping(linker: &mut Linker<Guest>) -> Result<()> {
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
    Ok(())
}

/// Links the contract's `host` interface, through which a guest looks up symbols and logs lines.
fn link_host_interface(linker: &mut Linker<Guest>) -> Result<()> {
    let mut host = linker.instance(&format!("{PACKAGE}/host@{VERSION}"))?;
    host.func_wrap("text", |store, (symbol,): (u32,)| Ok((store.data().symbol_text(symbol)?,)))?;
    host.func_wrap("log", |store, (line,): (WasmStr,)| {
        store.data().log(&line.to_str(&store)?);
        Ok(())
    })?;
    Ok(())
}

/// Without the deterministic setting, x86 turns a NaN into the lowest integer, and Arm into 0.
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
    let mut store = wasmtime::Store::new(&engine, ());
    store.set_epoch_deadline(1);
    let instance = wasmtime::Instance::new(&mut store, &module, &[]).unwrap();
    let truncate = instance.get_typed_func::<f32, i32>(&mut store, "f").unwrap();
    assert_eq!([7.5, f32::NAN].map(|value| truncate.call(&mut store, value).unwrap()), [7, 0]);
}
