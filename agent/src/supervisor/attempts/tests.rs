//! Tests the signals and outcomes of attempts, in virtual time.

use capstan_model::{JobRef, Limits};
use nix::libc::{SIGINT, SIGKILL, SIGTERM, SIGUSR2};

use super::{Effect::*, *};

const JOB: Attempt = Attempt { job: JobRef::plain(1), number: 1 };

fn s(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const TERMS: LaunchSettings = LaunchSettings {
    is_first_host: true,
    terminate_interval: Duration::from_secs(10),
    run_limit_grace: Duration::from_secs(300),
    signals_as_slurm: false,
    warning: None,
};

fn launched(limits: Limits) -> Attempts {
    launched_on(TERMS, limits)
}

fn launched_on(terms: LaunchSettings, limits: Limits) -> Attempts {
    let mut attempts = Attempts::default();
    assert!(attempts.launch(JOB, terms, DesiredState { limits, ..DesiredState::default() }, s(0)));
    assert!(!attempts.launch(JOB, terms, DesiredState { limits, ..DesiredState::default() }, s(0)));
    attempts
}

/// Runs the timers from second `from` to second `until`, and returns each effect with its time.
fn effects(attempts: &mut Attempts, from: u64, until: u64) -> Vec<(u64, Effect)> {
    let mut seen = Vec::new();
    let mut now = Some(s(from));
    while let Some(at) = now
        && at <= s(until)
    {
        seen.extend(attempts.advance(at).into_iter().map(|(_, effect)| (at.as_secs(), effect)));
        now = attempts.next_deadline();
    }
    seen
}

#[test]
fn a_run_limit_warns_waits_and_then_escalates_to_kill() {
    let mut attempts = launched(Limits { run: Some(s(60)), ..Limits::default() });
    let expected = [
        (60, Signal(SIGUSR2)),
        (360, Signal(SIGINT)),
        (370, Signal(SIGTERM)),
        (380, Signal(SIGKILL)),
    ];
    assert_eq!(effects(&mut attempts, 0, 380), expected);
    attempts.exited(JOB, Exit::Signal(SIGKILL), s(380));
    attempts.emptied(JOB, ResourceUse::default(), s(380));
    let outcome = attempts.outcome(JOB, s(390)).unwrap();
    assert_eq!((outcome.cause, outcome.ago), (Some(EndCause::RunLimit(s(60))), s(10)));
}

#[test]
fn a_jobs_own_warning_comes_once_for_each_limit() {
    let limits = |seconds| Limits { run: Some(s(seconds)), ..Limits::default() };
    let recipients = Recipients::Tasks;
    let warning = Some(Warning { signal: 10, before: s(90), recipients });
    let mut attempts = launched_on(LaunchSettings { warning, ..TERMS }, limits(60));
    assert_eq!(effects(&mut attempts, 0, 50), [(30, Warn(10, recipients))]);
    attempts.set_desired_state(
        JOB,
        DesiredState { limits: limits(300), ..DesiredState::default() },
        s(50),
    );
    assert_eq!(effects(&mut attempts, 50, 299), [(210, Warn(10, recipients))]);
}

#[test]
fn time_spent_suspended_does_not_count_towards_the_limit() {
    let limits = Limits { run: Some(s(60)), ..Limits::default() };
    let mut attempts = launched(limits);
    attempts.set_desired_state(
        JOB,
        DesiredState { paused: true, limits, ..DesiredState::default() },
        s(30),
    );
    assert_eq!(effects(&mut attempts, 30, 630), [(30, Freeze(true))]);
    attempts.set_desired_state(JOB, DesiredState { limits, ..DesiredState::default() }, s(630));
    assert_eq!(effects(&mut attempts, 630, 700), [(630, Freeze(false)), (660, Signal(SIGUSR2))]);
}

#[test]
fn set_up_is_free_and_a_limit_can_be_raised_after_its_warning() {
    let limited = |seconds| DesiredState {
        limits: Limits { run: Some(s(seconds)), ..Limits::default() },
        ..DesiredState::default()
    };
    let mut attempts = launched(limited(60).limits);
    attempts.set_up(JOB, s(40));
    assert_eq!(effects(&mut attempts, 40, 150), [(100, Signal(SIGUSR2))]);
    attempts.set_desired_state(JOB, limited(70), s(150));
    assert_eq!(attempts.next_deadline(), Some(s(400)));
    attempts.set_desired_state(JOB, limited(1000), s(150));
    assert_eq!(effects(&mut attempts, 150, 1100), [(1040, Signal(SIGUSR2))]);
}

#[test]
fn leftovers_on_another_host_get_term_and_soon_kill() {
    let mut attempts = launched(Limits::default());
    attempts.set_desired_state(
        JOB,
        DesiredState { stop: true, has_finished: true, ..DesiredState::default() },
        s(5),
    );
    assert_eq!(effects(&mut attempts, 5, 6), [(5, Signal(SIGTERM)), (6, Signal(SIGKILL))]);
}

#[test]
fn a_shutdown_thaws_and_ends_a_job_which_is_lost_unless_it_had_finished() {
    let result = |attempts: &mut Attempts| {
        attempts.emptied(JOB, ResourceUse::default(), s(30));
        attempts.outcome(JOB, s(30)).map(|outcome| (outcome.cause, outcome.exit)).unwrap()
    };
    let mut attempts = launched(Limits::default());
    attempts.set_desired_state(JOB, DesiredState { paused: true, ..DesiredState::default() }, s(0));
    attempts.advance(s(0));
    attempts.mark_lost(JOB, "h1".into(), s(20), s(5));
    let expected = [(5, Signal(SIGTERM)), (5, Freeze(false)), (25, Signal(SIGKILL))];
    assert_eq!(effects(&mut attempts, 5, 25), expected);
    attempts.exited(JOB, Exit::Code(0), s(25));
    assert_eq!(result(&mut attempts), (Some(EndCause::Lost("h1".into())), None));

    let mut attempts = launched(Limits::default());
    attempts.exited(JOB, Exit::Code(3), s(4));
    attempts.mark_lost(JOB, "h1".into(), s(20), s(5));
    assert_eq!(result(&mut attempts), (Some(EndCause::Finished), Some(Exit::Code(3))));
}

#[test]
fn a_victim_is_warned_once_and_under_slurms_signals_gets_no_int() {
    let mut attempts =
        launched_on(LaunchSettings { signals_as_slurm: true, ..TERMS }, Limits::default());
    let stop = DesiredState { stop: true, grace: s(60), ..DesiredState::default() };
    attempts.set_desired_state(JOB, stop, s(5));
    assert_eq!(effects(&mut attempts, 5, 20), [(5, Signal(SIGTERM))]);
    attempts.set_desired_state(JOB, stop, s(20));
    assert_eq!(effects(&mut attempts, 20, 75), [(65, Signal(SIGTERM)), (75, Signal(SIGKILL))]);
}

#[test]
fn a_repeated_stop_does_not_restart_the_kill_sequence_and_thaws_a_suspended_job() {
    let mut attempts = launched(Limits::default());
    attempts.set_desired_state(JOB, DesiredState { paused: true, ..DesiredState::default() }, s(0));
    attempts.advance(s(0));
    let stop = DesiredState { paused: true, stop: true, ..DesiredState::default() };
    attempts.set_desired_state(JOB, stop, s(5));
    assert_eq!(effects(&mut attempts, 5, 6), [(5, Signal(SIGINT)), (5, Freeze(false))]);
    attempts.set_desired_state(JOB, stop, s(7));
    assert_eq!(effects(&mut attempts, 7, 25), [(15, Signal(SIGTERM)), (25, Signal(SIGKILL))]);
}

#[test]
fn a_job_freezes_when_its_lease_runs_out_and_is_then_thawed_or_killed() {
    let mut attempts = launched(Limits { lease: Some(s(300)), ..Limits::default() });
    attempts.renew_leases(s(100));
    assert_eq!(effects(&mut attempts, 100, 9000), [(400, Freeze(true))]);
    attempts.renew_leases(s(9000));
    assert_eq!(effects(&mut attempts, 9000, 9999), [(9000, Freeze(false)), (9300, Freeze(true))]);
    attempts.forget(JOB, s(10_000));
    attempts.renew_leases(s(10_000));
    assert_eq!(
        effects(&mut attempts, 10_000, 10_000),
        [(10_000, Signal(SIGKILL)), (10_000, Freeze(false))]
    );
    attempts.emptied(JOB, ResourceUse::default(), s(10_000));
    assert_eq!(attempts.ended().count(), 0);
}
