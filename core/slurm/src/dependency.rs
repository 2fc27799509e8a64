//! This module translates between Slurm's `--dependency` and Capstan's conditions.

use anyhow::{Context, Result, ensure};
use capstan_model::{TimeUnit, format_duration, parse_duration};

use crate::terms::selector;

/// Each of Slurm's kinds of dependency, with Capstan's test and what follows the test's job.
const KINDS: [(&str, &str, &str); 5] = [
    ("after", "started", ""),
    ("afterok", "done", ""),
    ("afterany", "ended", ""),
    ("afternotok", "exit", ""),
    ("aftercorr", "done", "[*]"),
];

/// Translates the value of `--dependency`.
pub(crate) fn to_native(text: &str) -> Result<String> {
    ensure!(
        !(text.contains(',') && text.contains('?')),
        "join its parts with , or with ?, and not with both"
    );
    let mut tests = Vec::new();
    for part in text.split([',', '?']).map(str::trim).filter(|part| !part.is_empty()) {
        if part.eq_ignore_ascii_case("singleton") {
            tests.push("singleton()".into());
            continue;
        }
        let (kind, jobs) = part.split_once(':').unwrap_or(("afterany", part));
        let known = KINDS.iter().find(|(name, ..)| name.eq_ignore_ascii_case(kind));
        let (kind, test, suffix) = known.with_context(|| {
            format!(
                "`{kind}` is not one of after, afterok, afterany, afternotok, aftercorr, singleton"
            )
        })?;
        for job in jobs.split(':') {
            let Some((id, delay)) = job.split_once('+') else {
                tests.push(format!("{test}({}{suffix})", selector(job)?));
                continue;
            };
            ensure!(*kind == "after", "only `after` takes a delay, as in after:{job}");
            let delay = format_duration(parse_duration(delay, TimeUnit::Minutes)?);
            tests.push(format!("{test}({}, +{delay})", selector(id)?));
        }
    }
    Ok(tests.join(if text.contains('?') { " || " } else { " && " }))
}

/// Writes a job's dependency as Slurm lists it, with `verdict` after each part. A condition that Slurm
/// cannot express stays in Capstan's syntax.
pub(crate) fn to_slurm(native: &str, verdict: &str) -> String {
    let (ours, theirs) = if native.contains("||") { (" || ", "?") } else { (" && ", ",") };
    let parts = native.split(ours).map(|test| Some(test_to_slurm(test)? + verdict));
    match parts.collect::<Option<Vec<_>>>() {
        Some(parts) => parts.join(theirs),
        None => native.replace(' ', ""),
    }
}

fn test_to_slurm(test: &str) -> Option<String> {
    if test == "singleton()" {
        return Some("singleton".into());
    }
    let (name, arguments) = test.strip_suffix(')')?.split_once('(')?;
    let (job, delay) = match arguments.split_once(", ") {
        Some((job, more)) => {
            let delay = parse_duration(more.strip_prefix('+')?, TimeUnit::Minutes).ok()?;
            (job, format!("+{}", delay.as_secs().div_ceil(60)))
        }
        None => (arguments, String::new()),
    };
    let pairing = if job.ends_with("[*]") { "[*]" } else { "" };
    let (kind, ..) = KINDS.iter().find(|(_, own, suffix)| (*own, *suffix) == (name, pairing))?;
    Some(format!("{kind}:{}{delay}", job.replace('[', "_").replace(']', "")))
}

#[test]
fn a_dependency_is_listed_as_it_was_written() {
    for (written, native, listed) in [
        (
            "afterok:1:2_3,singleton",
            "done(1) && done(2[3]) && singleton()",
            "afterok:1!,afterok:2_3!,singleton!",
        ),
        (
            "aftercorr:1?after:2+90:3",
            "done(1[*]) || started(2, +1h30m) || started(3)",
            "aftercorr:1_*!?after:2+90!?after:3!",
        ),
    ] {
        assert_eq!((&*to_native(written).unwrap(), &*to_slurm(native, "!")), (native, listed));
    }
    for native in ["exit(1, > 2)", "!done(1)", "ended(1[*])", "done(1) || (done(2) && done(3))"] {
        assert_eq!(to_slurm(native, "!"), native.replace(' ', ""));
    }
    for written in ["afterok:1+5", "after:1+soon", "before:1", "after:1,after:2?after:3"] {
        assert!(to_native(written).is_err(), "{written}");
    }
}
