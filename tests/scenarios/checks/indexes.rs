//! Checks the indexes that the engine updates incrementally against a full rebuild.

use std::collections::BTreeSet;

use capstan_engine::Engine;
use capstan_model::{Saved, Timestamp};

pub(super) fn check(engine: &Engine, saved: Saved, now: Timestamp) {
    let live = engine.dump_indexes().entries;
    let rebuilt = engine.dump_rebuilt_indexes(saved, now).entries;
    let mut differences = String::new();
    for key in live.keys().chain(rebuilt.keys()).collect::<BTreeSet<_>>() {
        let live = live.get(key);
        let rebuilt = rebuilt.get(key);
        if live != rebuilt {
            differences += &format!("\n{key}\n  live:    {live:?}\n  rebuilt: {rebuilt:?}");
        }
    }
    assert!(differences.is_empty(), "indexes are stale:{differences}");
}
