//! Keeps a policy's record of calls and faults, which all of the policy's instances share.
//!
//! The monitor also sizes the policy's batches of rows, limits its log lines, and *benches* a
//! policy that keeps failing: for a time the policy is not called, and its queue uses the engine's
//! fallback.

use std::{
    collections::VecDeque,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use capstan_config::PolicyChoice;
use capstan_model::{Alarm, Name, PolicyKind, Timestamp, format_duration};

use crate::{Fault, PolicyLimits, fault::sanitize};

/// How many recent faults get a policy benched.
const FAULTS_TO_BENCH: u32 = 3;
/// Earlier faults stop being recent once the policy has been in service this long without a fault.
const RECOVERY_TIME: Duration = Duration::from_secs(60);
/// How long a policy is benched the first time. Each further fault doubles the time.
const FIRST_BENCH_TIME: Duration = Duration::from_secs(5);
const MAX_BENCH_TIME: Duration = Duration::from_secs(600);

/// The smallest batch of rows, however slow a policy is.
pub(crate) const MIN_ROWS: usize = 16;
/// The largest batch of rows. A larger batch would not fit in the processor's cache, and so would
/// gain nothing.
pub(crate) const MAX_ROWS: usize = 4096;
/// The size of a batch until the policy's speed has been measured.
const INITIAL_ROWS: usize = MAX_ROWS / 16;
const DISAGREEMENTS_KEPT: usize = 8;
const LOG_LINES_PER_MINUTE: u32 = 20;

/// A policy's record since it was loaded.
#[derive(Debug, Clone, Default)]
pub struct Health {
    /// The number of calls to the policy.
    pub calls: u64,
    /// The total number of rows in the calls.
    pub rows: u64,
    /// The total processor time of the calls.
    pub time: Duration,
    /// The number of calls that failed.
    pub faults: u64,
    /// The time and the cause of the latest fault.
    pub last_fault: Option<(Timestamp, String)>,
    /// The saved call of the latest fault. Of consecutive faults with the same cause, only the
    /// first is saved.
    pub fault_file: Option<PathBuf>,
    /// For a shadow, how many of the live policy's calls the shadow has answered too.
    pub compared: u64,
    /// For a shadow, in how many of the compared calls it would have chosen differently.
    pub disagreed: u64,
    /// For a shadow, how many calls it missed because the shadows' thread was too far behind.
    pub skipped: u64,
    /// For a shadow, its most recent distinct disagreements, the latest first.
    pub disagreements: VecDeque<(Timestamp, String)>,
    /// Whether the policy could not be loaded at all.
    pub is_broken: bool,
    /// When the policy's latest time on the bench ends, or ended.
    bench_end: Option<Alarm>,
    /// The number of faults since the policy last went [`RECOVERY_TIME`] without a fault.
    recent_faults: u32,
    rows_per_call: usize,
    log_lines_left: u32,
    /// When `log_lines_left` is next refilled.
    log_refill: Option<Alarm>,
}

impl Health {
    /// When the policy will be called again, or `None` if the policy is not benched.
    pub fn benched_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.bench_end.filter(|end| !end.has_rung(now)).map(Alarm::due)
    }

    /// Whether the policy has been in service for [`RECOVERY_TIME`] since its latest fault. Time on
    /// the bench does not count, because the policy is not called then.
    fn has_recovered(&self, now: Timestamp) -> bool {
        let last_fault = self.last_fault.as_ref().map(|(at, _)| *at);
        let in_service_since = last_fault.max(self.bench_end.map(Alarm::due));
        in_service_since.is_some_and(|since| now.since(since) > RECOVERY_TIME)
    }
}

/// Identifies a queue's live or shadow policy of some kind, and keeps that policy's [`Health`].
#[derive(Debug)]
pub struct Monitor {
    /// The queue that the policy belongs to.
    pub queue: Name,
    /// The kind of policy.
    pub kind: PolicyKind,
    /// The policy's module and params.
    pub choice: PolicyChoice,
    /// The digest of the module's bytes.
    pub digest: String,
    pub(crate) bounds: PolicyLimits,
    /// For a shadow, the identity of the live policy that it is compared with.
    pub(crate) shadow_of: Option<String>,
    /// The directory in which failed calls are saved, if they are saved.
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
        bounds: PolicyLimits,
    ) -> Self {
        let health = Mutex::new(Health {
            rows_per_call: INITIAL_ROWS,
            log_lines_left: LOG_LINES_PER_MINUTE,
            ..Health::default()
        });
        Self { queue, kind, choice, digest, bounds, shadow_of: None, fault_dir: None, health }
    }

    /// Marks the policy as having failed to load.
    pub(crate) fn into_broken(self, cause: &str) -> Self {
        let health = Health {
            is_broken: true,
            faults: 1,
            last_fault: Some((Timestamp(0), cause.into())),
            ..Health::default()
        };
        Self { health: Mutex::new(health), ..self }
    }

    /// Whether the policy is a shadow, whose answers are only compared with the live policy's.
    pub fn is_shadow(&self) -> bool {
        self.shadow_of.is_some()
    }

    /// The word for the policy in messages: `policy` or `shadow`.
    pub fn role(&self) -> &'static str {
        if self.is_shadow() { "shadow" } else { "policy" }
    }

    fn lock(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A copy of the policy's record so far.
    pub fn health(&self) -> Health {
        self.lock().clone()
    }

    /// How many of the policy's calls have failed.
    pub fn faults(&self) -> u64 {
        self.lock().faults
    }

    /// Whether a reconfig may keep this monitor in place of `new`, because the policy is unchanged
    /// and was loaded successfully.
    pub(crate) fn is_reusable_for(&self, new: &Self) -> bool {
        self.queue == new.queue
            && self.kind == new.kind
            && self.choice == new.choice
            && self.digest == new.digest
            && self.bounds == new.bounds
            && self.shadow_of == new.shadow_of
            && !self.lock().is_broken
    }

    pub(crate) fn rows_per_call(&self) -> usize {
        self.lock().rows_per_call
    }

    /// Returns whether the policy may be called now, which it may unless it is benched. Also
    /// refills the policy's log lines each minute, because [`Self::log`] is not told the time.
    pub(crate) fn admit_call(&self, now: Timestamp) -> bool {
        let mut health = self.lock();
        if health.log_refill.is_none_or(|refill| refill.has_rung(now)) {
            health.log_lines_left = LOG_LINES_PER_MINUTE;
            health.log_refill = Some(Alarm::after(now, Duration::from_secs(60)));
        }
        health.benched_until(now).is_none()
    }

    /// Counts a call, and sizes the next batch so that it should take a tenth of the deadline.
    pub(crate) fn record_call(&self, rows: usize, time: Duration) {
        let mut health = self.lock();
        health.calls += 1;
        health.rows += rows as u64;
        health.time += time;
        let target_time = self.bounds.time / 10;
        let affordable_rows = (rows as f64 * target_time.div_duration_f64(time)) as usize;
        // A small batch that was fast enough says little about a full batch, and changes nothing.
        let was_too_slow = affordable_rows < rows;
        let was_full_batch = rows >= health.rows_per_call;
        if was_too_slow || was_full_batch {
            health.rows_per_call = affordable_rows.min(4 * rows).clamp(MIN_ROWS, MAX_ROWS);
        }
    }

    /// Counts a fault, and benches the policy after too many. Returns whether the cause differs
    /// from the previous fault's. Only such a fault is logged, so that repeats do not fill the log.
    pub(crate) fn record_fault(&self, Fault { cause, backtrace }: &Fault, now: Timestamp) -> bool {
        let mut health = self.lock();
        if health.has_recovered(now) {
            health.recent_faults = 0;
        }
        health.recent_faults += 1;
        health.faults += 1;
        let is_new = health.last_fault.as_ref().is_none_or(|(_, previous)| previous != cause);
        health.last_fault = Some((now, cause.clone()));
        if is_new {
            tracing::error!("{self} failed: {cause}{backtrace}");
        }
        if health.recent_faults >= FAULTS_TO_BENCH {
            let doublings = (health.recent_faults - FAULTS_TO_BENCH).min(16);
            let bench_time = (FIRST_BENCH_TIME * (1 << doublings)).min(MAX_BENCH_TIME);
            let meanwhile = if self.is_shadow() { "" } else { "; its queue uses the fallback" };
            tracing::warn!("{self} is benched for {}{meanwhile}", format_duration(bench_time));
            health.bench_end = Some(Alarm::after(now, bench_time));
        }
        is_new
    }

    pub(crate) fn record_fault_file(&self, path: PathBuf) {
        tracing::info!("`capstan policy replay {}` makes that call again", path.display());
        self.lock().fault_file = Some(path);
    }

    /// Counts a call that a shadow has answered. `disagreement` is `None` if the shadow agreed.
    pub(crate) fn record_comparison(&self, disagreement: Option<String>, now: Timestamp) {
        let mut health = self.lock();
        health.compared += 1;
        if let Some(new) = disagreement {
            health.disagreed += 1;
            health.disagreements.retain(|(_, old)| *old != new);
            health.disagreements.push_front((now, new));
            health.disagreements.truncate(DISAGREEMENTS_KEPT);
        }
    }

    pub(crate) fn record_skipped(&self) {
        self.lock().skipped += 1;
    }

    /// Logs a line from the guest, unless the policy has used up this minute's lines.
    pub(crate) fn log(&self, line: &str) {
        let mut health = self.lock();
        if health.log_lines_left == 0 {
            return;
        }
        health.log_lines_left -= 1;
        let note = if health.log_lines_left == 0 { " (no more this minute)" } else { "" };
        tracing::info!("{self} says: {}{note}", sanitize(line));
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
            PolicyLimits { time: Duration::from_millis(250), memory: Default::default() },
        )
    }

    #[test]
    fn repeated_faults_bench_a_policy_for_longer_each_time() {
        let monitor = monitor();
        let fault_at = |second: u64| {
            monitor.record_fault(&"no".to_owned().into(), Timestamp(second * 1000));
            monitor.health().benched_until(Timestamp(second * 1000)).map(|until| until.0 / 1000)
        };
        assert_eq!([1, 2, 3, 8, 18].map(fault_at), [None, None, Some(8), Some(18), Some(38)]);
        assert!(!monitor.admit_call(Timestamp(37_000)) && monitor.admit_call(Timestamp(38_000)));
        assert_eq!(fault_at(200), None);
    }

    #[test]
    fn a_slow_policy_is_given_fewer_rows() {
        let monitor = monitor();
        let ms = Duration::from_millis;
        monitor.record_call(256, ms(100));
        assert_eq!(monitor.rows_per_call(), 64);
        monitor.record_call(1, ms(1));
        assert_eq!(monitor.rows_per_call(), 64);
        for _ in 0..4 {
            monitor.record_call(monitor.rows_per_call(), Duration::from_micros(9));
        }
        assert_eq!(monitor.rows_per_call(), MAX_ROWS);
    }
}
