//! Tests the dependency language.

use super::*;
use crate::Timestamp;

fn resolved(text: &str) -> Dependency {
    let find = |target: &Target| match target {
        Target::Job(job) => Ok::<_, ()>(vec![*job]),
        Target::Named(_) => Ok(vec![JobRef::plain(1), JobRef::plain(2)]),
    };
    text.parse::<Dependency<Target>>().unwrap().resolve(find).unwrap()
}

/// Job 1 is done, job 2 exited with 3, job 3 has run for ten minutes, and array 4 is part of the
/// way through. The dependent's counterparts are done, and it has a namesake.
struct Example;

impl Facts for Example {
    fn counts(&self, target: JobRef) -> StateCounts {
        match target.id.0 {
            1 => StateCounts { done: 1, ..StateCounts::default() },
            2 => StateCounts { exited: 1, exit_code: Some(3), ..StateCounts::default() },
            3 => StateCounts { running: 1, last_start: Timestamp(60_000), ..Default::default() },
            _ => StateCounts { done: 5, running: 2, pending: 3, ..StateCounts::default() },
        }
    }

    fn counterpart(&self, _: JobId) -> StateCounts {
        StateCounts { done: 1, ..StateCounts::default() }
    }

    fn is_singleton(&self) -> bool {
        false
    }

    fn now(&self) -> Timestamp {
        Timestamp(660_000)
    }
}

fn verdict(text: &str) -> Option<bool> {
    resolved(text).verdict(&Example)
}

#[test]
fn counterparts_delays_and_namesakes_are_judged() {
    for text in ["4[*]", "started(3, +10)", "!started(3, +11m)", "singleton() || 1"] {
        assert_eq!(verdict(text), Some(true), "{text}");
    }
    for text in ["started(3, +601s)", "started(1, +1h)", "started(4, +1s)", "singleton()"] {
        assert_eq!(verdict(text), None, "{text}");
    }
    for text in ["exit(4[*])", "singleton() && 2", "!started(1, +1m)"] {
        assert_eq!(verdict(text), Some(false), "{text}");
    }
    let delayed =
        resolved("started(3, +5) || started(3, +1h) && started(3, +2h) || started(4, +20)");
    assert_eq!(delayed.next_delay_end(&Example), Some(Timestamp(3_660_000)));
}

#[test]
fn the_newer_tests_are_read_back() {
    for (text, shown) in [
        ("exit('both[*]', >1)", "exit(1[*], > 1) && exit(2[*], > 1)"),
        ("done(7[2][*])", "done(7[2])"),
        ("started(7[*],+90) || SINGLETON( )", "started(7[*], +1h30m) || singleton()"),
        ("started(7, +0)", "started(7)"),
        ("singleton", "done(1) && done(2)"),
    ] {
        assert_eq!(resolved(text).to_string(), shown);
        assert_eq!(Dependency::parse_resolved(shown), Ok(resolved(text)));
    }
    for (text, hint) in
        [("started(1, 5)", "+10m"), ("started(1, +5x)", "duration"), ("singleton(1)", "`)`")]
    {
        let error = text.parse::<Dependency<Target>>().unwrap_err().to_string();
        assert!(error.contains(hint), "{error}");
    }
}

#[test]
fn a_condition_is_met_open_or_lost() {
    for text in ["1", "ended(2)", "exit(2, >2)", "started(3)", "numdone(4, >=5)", "3 || 1", "!2"] {
        assert_eq!(verdict(text), Some(true), "{text}");
    }
    for text in ["3", "done(4)", "started(4)", "numdone(4, *)", "2 || 3", "exit(3)"] {
        assert_eq!(verdict(text), None, "{text}");
    }
    for text in ["2", "exit(1)", "exit(2, 4)", "3 && 2", "done('both*')", "!1"] {
        assert_eq!(verdict(text), Some(false), "{text}");
    }
}

#[test]
fn whatever_is_accepted_is_read_back() {
    let nested = |opening: &str, times| {
        format!("{}both || both && both{}", opening.repeat(times), ")".repeat(times))
    };
    let tests = TESTS.map(|(name, _)| format!("{name}(7[2]) || {name}(both)")).join(" && ");
    let bounds = "exit(1, 3) || numrun(1, <= 2) && numdone(1, *) || numpend(1, != 0)";
    for text in [&nested("1 || 1 && (", 32), &nested("1 || 1 && !(", 16), &tests, bounds] {
        let dependency = resolved(text);
        assert_eq!(Dependency::parse_resolved(&dependency.to_string()), Ok(dependency));
    }
}

#[test]
fn names_become_ids_and_mistakes_are_named() {
    let shown = resolved("ENDED(\"a b\") || !(5[2] && numrun(6,<3))").to_string();
    assert_eq!(shown, "(ended(1) && ended(2)) || !(done(5[2]) && numrun(6, < 3))");
    for (text, hint) in [("don(1)", "`done`"), ("done(1", "`)`"), ("1 2", "&&"), ("", "job id")] {
        let error = text.parse::<Dependency<Target>>().unwrap_err().to_string();
        assert!(error.contains(hint), "{error}");
    }
}
