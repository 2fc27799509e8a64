//! This module reads the values of the options of `sbatch`, `srun` and `salloc`.

use std::{
    ffi::{OsStr, OsString},
    os::unix::ffi::{OsStrExt, OsStringExt},
};

use anyhow::{Context, Result, bail, ensure};
use capstan_api::v1::{self, Recipients};
use capstan_cli_kit::{
    draft::environment,
    host_file::read_host_file,
    options::{put, values::array_limit},
};
use capstan_client::signals::signal_number;
use capstan_model::{Indices, Placeholders, variable_name};

use super::{shape::counted, submission::Submission};
use crate::query::expand_nodes;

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

/// Translates `--export` into lists of `-env`. A list that does not say ALL keeps only the
/// variables that it names, and Slurm's own variables. NIL is NONE without the login environment.
pub(super) fn export(submission: &mut Submission, list: OsString) {
    submission.is_export_nil = list.eq_ignore_ascii_case("NIL");
    let mut kept = vec![b"none".to_vec()];
    for variable in environment::current() {
        let name = variable_name(&variable);
        let is_plain = name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
        if name.starts_with(b"SLURM_") && is_plain {
            kept.push(name.to_vec());
        }
    }
    submission.draft.environment = vec![OsString::from_vec(kept.join(&b',')), list];
}

pub(crate) fn licences(list: &str) -> Result<Vec<(String, u32)>> {
    let licence = |item| match counted(item) {
        (words, number) if words.len() == 1 => Ok((words[0].into(), number)),
        _ => bail!("write NAME or NAME:COUNT, and not `{item}`"),
    };
    list.split(',').map(licence).collect()
}

/// Reads a list of nodes, or the name of a file that holds such a list.
pub(crate) fn node_list(text: &str) -> Result<Vec<String>> {
    let read = || read_host_file(text.as_ref());
    let mut nodes = expand_nodes(&if text.contains('/') { read()? } else { text.into() })?;
    let mut seen = std::collections::BTreeSet::new();
    nodes.retain(|node| seen.insert(node.clone()));
    Ok(nodes)
}

/// Translates `--constraint` features into a condition on tags.
pub(crate) fn constraint(text: &str) -> Result<String> {
    ensure!(
        !text.contains(['[', '*']),
        "counts and brackets are not supported; join features with &, | and parentheses"
    );
    Ok(text
        .replace("&&", "&")
        .replace("||", "|")
        .replace(',', "&")
        .replace('&', "&&")
        .replace('|', "||"))
}

#[test]
fn slurms_marks_become_capstans() {
    let pattern = |text: &str, is_array| {
        String::from_utf8(file_pattern(text.as_ref(), "5%J", is_array, |_, _| None)).unwrap()
    };
    assert_eq!(pattern("%x-%A_%3a.%j.%J.%N.%2t.%%.%I", true), "5%%J-%J_%3I.%E.%E.%H.00.%%.%%I");
    assert_eq!([pattern("%a", false), pattern("\\%j", false)], [NO_INDEX, "%%j"]);
}
