//! This module reads the values of Slurm's options, other than those that give a job's shape.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use anyhow::{Context, Result, bail, ensure};
use capstan_api::v1::{self, Recipients};
use capstan_model::{Indices, Placeholders};

use super::Submission;
use crate::{
    control::signal_number,
    slurm::job::selector,
    submit::{table::put, values::array_limit},
};

/// The value of `%a` outside an array, as in Slurm.
const NO_INDEX: &str = "4294967294";

pub(super) fn array(submission: &mut Submission, text: &str) -> Result<()> {
    let (list, limit) =
        text.split_once('%').map_or((text, None), |(list, limit)| (list, Some(limit)));
    let limit = limit.map(|limit| limit.trim_end_matches(']')).filter(|limit| *limit != "0");
    submission.draft.indices = list.trim_matches(['[', ']']).parse::<Indices>()?.to_string();
    submission.draft.options.array_limit = limit.map(array_limit).transpose()?;
    Ok(())
}

/// Reads `--signal`, which is `[B:]SIGNAL[@SECONDS]`.
pub(super) fn warning(submission: &mut Submission, text: &str) -> Result<()> {
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    let (signal, seconds) = rest.split_once('@').unwrap_or((rest, "60"));
    ensure!(flags.chars().all(|flag| "BbRr".contains(flag)), "write [B:]SIGNAL[@SECONDS]");
    let seconds: u16 = seconds
        .trim()
        .parse()
        .ok()
        .with_context(|| format!("`{seconds}` is not a number of seconds"))?;
    let recipients =
        if flags.contains(['B', 'b']) { Recipients::Command } else { Recipients::Tasks };
    put(
        &mut submission.draft.warning,
        v1::Warning {
            signal: signal_number(signal)?,
            before_ms: u64::from(seconds) * 1000,
            recipients: recipients.into(),
        },
    )
}

/// Translates `--dependency` into Capstan's conditions. `singleton` is kept as it is until the
/// job's name is known.
pub(super) fn dependency(submission: &mut Submission, text: &str) -> Result<()> {
    ensure!(
        !(text.contains(',') && text.contains('?')),
        "join its parts with , or with ?, and not with both"
    );
    let mut tests = Vec::new();
    for part in text.split([',', '?']).map(str::trim).filter(|part| !part.is_empty()) {
        let (kind, ids) = part.split_once(':').unwrap_or(("afterany", part));
        let (test, suffix) = match &*kind.to_lowercase() {
            _ if part.eq_ignore_ascii_case(SINGLETON) => {
                tests.push(SINGLETON.into());
                continue;
            }
            _ if ids.contains('+') => bail!("a delay after another job's start is not supported"),
            "afterok" => ("done", ""),
            "afterany" => ("ended", ""),
            "afternotok" => ("exit", ""),
            "after" => ("started", ""),
            "aftercorr" => ("done", "[*]"),
            _ => bail!(
                "`{kind}` is not one of after, afterok, afterany, afternotok, aftercorr, singleton"
            ),
        };
        for id in ids.split(':') {
            tests.push(format!("{test}({}{suffix})", selector(id)?));
        }
    }
    submission.dependency = Some((tests, if text.contains('?') { " || " } else { " && " }));
    Ok(())
}

pub(super) const SINGLETON: &str = "singleton";

/// Returns the index of the word in `known` that `text` is, in any letter case.
pub(super) fn one_of(text: &str, known: &[&str]) -> Result<usize> {
    let found = known.iter().position(|own| own.eq_ignore_ascii_case(text));
    found.with_context(|| {
        format!("`{text}` is not supported, only {}", known.join(" or ").trim_start_matches(" or "))
    })
}

/// Translates the `%` patterns in a Slurm file name into those of [`Placeholders`]. `more` fills in
/// the patterns that belong to one task.
pub(crate) fn file_pattern(
    pattern: &OsStr,
    name: &str,
    is_array: bool,
    more: impl Fn(u8, usize) -> Option<String>,
) -> Vec<u8> {
    // As in Slurm, a backslash turns all patterns off.
    if pattern.as_bytes().contains(&b'\\') {
        return Placeholders::literal(
            &pattern.as_bytes().iter().copied().filter(|byte| *byte != b'\\').collect::<Vec<_>>(),
        );
    }
    Placeholders::replace(pattern.as_bytes(), |letter, width| {
        let mark = |letter: char| {
            if width > 0 { format!("%{width}{letter}") } else { format!("%{letter}") }
        };
        let user = || {
            nix::unistd::User::from_uid(nix::unistd::getuid()).ok().flatten().map(|user| user.name)
        };
        let text = match letter {
            _ if more(letter, width).is_some() => more(letter, width)?,
            b'A' => mark('J'),
            b'a' if is_array => mark('I'),
            b'a' => NO_INDEX.into(),
            b'j' | b'J' => mark('E'),
            b'N' => mark('H'),
            b'n' | b't' => "0".repeat(width.max(1)),
            b's' => "batch".into(),
            b'u' => user().unwrap_or(nix::unistd::getuid().to_string()),
            b'x' => within_folder(name).replace('%', "%%"),
            b'%' => "%%".into(),
            other => return Some(vec![b'%', b'%', other]),
        };
        Some(text.into())
    })
}

/// Makes a job's name safe as part of a path. The name may lead into a subfolder, but not upwards
/// or to the root.
fn within_folder(name: &str) -> String {
    let leaves = name.starts_with('/') || name.split('/').any(|part| part == "..");
    if leaves { name.replace('/', "_").replace("..", "__") } else { name.into() }
}

#[test]
fn slurms_marks_become_capstans() {
    let pattern = |text: &str, is_array| {
        String::from_utf8(file_pattern(text.as_ref(), "5%J", is_array, |_, _| None)).unwrap()
    };
    assert_eq!(pattern("%x-%A_%3a.%j.%J.%N.%2t.%%.%I", true), "5%%J-%J_%3I.%E.%E.%H.00.%%.%%I");
    assert_eq!([pattern("%a", false), pattern("\\%j", false)], [NO_INDEX, "%%j"]);
}
