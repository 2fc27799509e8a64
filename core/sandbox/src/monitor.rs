//! One policy's record of calls and faults, which all its instances share.

use std::{
    collections::VecDeque,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use capstan_config::PolicyChoice;
use capstan_model::{Alarm, Name, PolicyKind, Timestamp, format_duration};

use crate::{Bounds, Fault, fault::clip};

/// So many faults bench a policy, unless it gives answers for `PARDON` in between.
const STRIKES: u32 = 3;
const PARDON: Duration = Duration::from_secs(60);
/// The first spell on the bench. Each further fault doubles it.
const FIRST_BENCH: Duration = Duration::from_secs(5);
const LONGEST_BENCH: Duration = Duration::from_secs(600);

pub(crate) const FEWEST_ROWS: usize = 16;
/// Beyond this a batch no longer fits in the processor's cache, and gains nothing.
pub(crate) const MAX_ROWS: usize = 4096;
const DISAGREEMENTS_KEPT: usize = 8;
const LINES_PER_MINUTE: u32 = 20;

/// How a policy has fared since it was loaded.
#[derive(Debug, Clone, Default)]
pub struct Health {
    /// Calls made.
    pub calls: u64,
    /// Rows in those calls.
    pub rows: u64,
    /// Processor time in those calls.
    pub time: Duration,
    /// Calls that failed.
    pub faults: u64,
    /// When the latest did, and how.
    pub last_fault: Option<(Timestamp, String)>,
    /// The file that has the input of that fault, or of the first in a row that were alike.
    pub fault_file: Option<PathBuf>,
    /// For a shadow, the live policy's calls that it has answered too.
    pub compared: u64,
    /// Those in which it would have chosen otherwise.
    pub disagreed: u64,
    /// Those that it was too far behind to be given.
    pub skipped: u64,
    /// Its latest different disagreements, the latest first.
    pub disagreements: VecDeque<(Timestamp, String)>,
    /// Whether it could not be loaded at all.
    pub is_broken: bool,
    bench: Option<Alarm>,
    strikes: u32,
    rows_per_call: usize,
    lines_left: u32,
    more_lines: Option<Alarm>,
}

impl Health {
    /// When it will be asked again, if its queue is using the fallback until then.
    pub fn benched_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.bench.filter(|bench| !bench.has_rung(now)).map(Alarm::due)
    }
}

/// One queue's policy of one kind.
#[derive(Debug)]
pub struct Monitor {
    /// The queue.
    pub queue: Name,
    /// The kind.
    pub kind: PolicyKind,
    /// The module and its params.
    pub choice: PolicyChoice,
    /// The digest of the module's bytes.
    pub digest: String,
    pub(crate) bounds: Bounds,
    /// For a shadow, the identity of the live policy.
    pub(crate) shadows: Option<String>,
    pub(crate) fault_dir: Option<Arc<Path>>,
    health: Mutex<Health>,
}

impl fmt::Display for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue `{}`: {} {} `{}`", self.queue, self.kind, self.role(), self.choice.module)
    }
}

impl Monitor {
    pub(crate) fn new(
        queue: Name,
        kind: PolicyKind,
        choice: PolicyChoice,
        digest: String,
        bounds: Bounds,
    ) -> Self {
        let health = Health {
            rows_per_call: MAX_ROWS / 16,
            lines_left: LINES_PER_MINUTE,
            ..Health::default()
        };
        Self {
            queue,
            kind,
            choice,
            digest,
            bounds,
            shadows: None,
            fault_dir: None,
            health: Mutex::new(health),
        }
    }

    /// Whether its answers are only compared with the live policy's.
    pub fn is_shadow(&self) -> bool {
        self.shadows.is_some()
    }

    /// `policy` or `shadow`.
    pub fn role(&self) -> &'static str {
        if self.is_shadow() { "shadow" } else { "policy" }
    }

    fn lock(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Its record so far.
    pub fn health(&self) -> Health {
        self.lock().clone()
    }

    /// How many of its calls have failed.
    pub fn faults(&self) -> u64 {
        self.lock().faults
    }

    pub(crate) fn can_stand_for(&self, other: &Self) -> bool {
        (&self.queue, self.kind, &self.choice, &self.digest)
            == (&other.queue, other.kind, &other.choice, &other.digest)
            && (self.bounds, &self.shadows) == (other.bounds, &other.shadows)
            && !self.lock().is_broken
    }

    pub(crate) fn rows_per_call(&self) -> usize {
        self.lock().rows_per_call
    }

    /// This one, for a policy that could not be loaded.
    pub(crate) fn broken(self, why: &str) -> Self {
        let health = Health {
            is_broken: true,
            faults: 1,
            last_fault: Some((Timestamp(0), why.into())),
            ..Health::default()
        };
        Self { health: Mutex::new(health), ..self }
    }

    /// Whether it may be called now.
    pub(crate) fn admits(&self, now: Timestamp) -> bool {
        let mut health = self.lock();
        if health.more_lines.is_none_or(|alarm| alarm.has_rung(now)) {
            (health.lines_left, health.more_lines) =
                (LINES_PER_MINUTE, Some(Alarm::after(now, Duration::from_secs(60))));
        }
        health.benched_until(now).is_none()
    }

    /// Counts a call, and sizes the next so that it should take a tenth of the deadline.
    pub(crate) fn note_call(&self, rows: usize, time: Duration) {
        let mut health = self.lock();
        health.calls += 1;
        health.rows += rows as u64;
        health.time += time;
        let affordable = (rows as f64 * (self.bounds.time / 10).div_duration_f64(time)) as usize;
        if affordable < rows || rows >= health.rows_per_call {
            health.rows_per_call = affordable.min(4 * rows).clamp(FEWEST_ROWS, MAX_ROWS);
        }
    }

    /// Counts a fault. Says whether it differs from the last; only then is it logged.
    pub(crate) fn note_fault(&self, Fault { cause, backtrace }: &Fault, now: Timestamp) -> bool {
        let mut health = self.lock();
        let asked_since =
            health.last_fault.as_ref().map(|(at, _)| *at).max(health.bench.map(Alarm::due));
        let is_pardoned = asked_since.is_some_and(|since| now.since(since) > PARDON);
        health.strikes = if is_pardoned { 1 } else { health.strikes + 1 };
        health.faults += 1;
        let is_new =
            health.last_fault.replace((now, cause.clone())).is_none_or(|(_, last)| last != *cause);
        if is_new {
            tracing::error!("{self} failed: {cause}{backtrace}");
        }
        if let Some(again) = health.strikes.checked_sub(STRIKES) {
            let spell = (FIRST_BENCH * (1 << again.min(16))).min(LONGEST_BENCH);
            let meanwhile = if self.is_shadow() { "" } else { "; its queue uses the fallback" };
            tracing::warn!("{self} is benched for {}{meanwhile}", format_duration(spell));
            health.bench = Some(Alarm::after(now, spell));
        }
        is_new
    }

    pub(crate) fn note_saved(&self, path: PathBuf) {
        tracing::info!("`capstan policy replay {}` makes that call again", path.display());
        self.lock().fault_file = Some(path);
    }

    pub(crate) fn note_comparison(&self, disagreement: Option<String>, now: Timestamp) {
        let mut health = self.lock();
        health.compared += 1;
        if let Some(new) = disagreement {
            health.disagreed += 1;
            health.disagreements.retain(|(_, old)| *old != new);
            health.disagreements.push_front((now, new));
            health.disagreements.truncate(DISAGREEMENTS_KEPT);
        }
    }

    pub(crate) fn note_skipped(&self) {
        self.lock().skipped += 1;
    }

    pub(crate) fn log(&self, line: &str) {
        let mut health = self.lock();
        if let Some(left) = health.lines_left.checked_sub(1) {
            health.lines_left = left;
            tracing::info!(
                "{self} says: {}{}",
                clip(line),
                if left == 0 { " (no more this minute)" } else { "" }
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use capstan_config::Module;

    use super::*;

    fn monitor() -> Monitor {
        let choice = PolicyChoice { module: Module::BuiltIn("fifo".into()), params: Vec::new() };
        Monitor::new(
            "q".into(),
            PolicyKind::Priority,
            choice,
            String::new(),
            Bounds { time: Duration::from_millis(250), memory: Default::default() },
        )
    }

    #[test]
    fn repeated_faults_bench_a_policy_for_longer_each_time() {
        let monitor = monitor();
        let fault_at = |second: u64| {
            monitor.note_fault(&"no".to_owned().into(), Timestamp(second * 1000));
            monitor.health().benched_until(Timestamp(second * 1000)).map(|until| until.0 / 1000)
        };
        assert_eq!([1, 2, 3, 8, 18].map(fault_at), [None, None, Some(8), Some(18), Some(38)]);
        assert!(!monitor.admits(Timestamp(37_000)) && monitor.admits(Timestamp(38_000)));
        assert_eq!(fault_at(200), None);
    }

    #[test]
    fn a_slow_policy_is_given_fewer_rows() {
        let (monitor, ms) = (monitor(), Duration::from_millis);
        monitor.note_call(256, ms(100));
        assert_eq!(monitor.rows_per_call(), 64);
        monitor.note_call(1, ms(1));
        assert_eq!(monitor.rows_per_call(), 64);
        (0..4).for_each(|_| monitor.note_call(monitor.rows_per_call(), Duration::from_micros(9)));
        assert_eq!(monitor.rows_per_call(), MAX_ROWS);
    }
}
