//! This module makes a job's environment from the submitter's, as `-env`, `--export` and `-L` ask.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use anyhow::{Result, ensure};
use capstan_model::variable_name;

/// The variables that a job keeps even when it asks for none of the submitter's.
const ESSENTIAL: [&[u8]; 4] = [b"HOME", b"USER", b"LOGNAME", b"TERM"];

/// Returns this process's variables, each as `NAME=VALUE`.
pub fn current() -> Vec<Vec<u8>> {
    std::env::vars_os()
        .map(|(name, value)| [name.as_bytes(), value.as_bytes()].join(&b'='))
        .collect()
}

/// Removes the variables that describe the job in which this process runs, because they would be
/// false for a new job.
pub(super) fn without_job(mut own: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    let has = |name: &str| own.iter().any(|variable| variable_name(variable) == name.as_bytes());
    let mut stale = vec!["CB_STEPS=", "CB_JOBINDEX_"];
    if has("SLURM_JOB_ID") {
        stale.extend(["SLURM_", "SLURMD_", "HOSTNAME=", "ENVIRONMENT=BATCH"]);
    }
    if has("LSB_JOBID") {
        stale.push("LSB_");
    }
    own.retain(|variable| !stale.iter().any(|start| variable.starts_with(start.as_bytes())));
    own
}

/// Splits at commas that are not in quotes, and drops the quotes.
fn items(list: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut items = Vec::new();
    let mut item = Vec::new();
    let mut quote = None;
    for &byte in list.trim_ascii_end() {
        match (quote, byte) {
            (None, b'\'' | b'"') => quote = Some(byte),
            (Some(open), _) if open == byte => quote = None,
            (None, b',') => items.push(std::mem::take(&mut item)),
            (None, b' ') if item.is_empty() => {}
            _ => item.push(byte),
        }
    }
    ensure!(quote.is_none(), "a quote in its list of variables is not closed");
    Ok(items.into_iter().chain([item]).filter(|item| !item.is_empty()).collect())
}

fn items_of_all(lists: &[OsString]) -> Result<Vec<Vec<u8>>> {
    Ok(lists.iter().map(|list| items(list.as_bytes())).collect::<Result<Vec<_>>>()?.concat())
}

/// Returns the words of the lists, with each `NAME=VALUE` cut down to its name.
pub fn names(lists: &[OsString]) -> Result<Vec<Vec<u8>>> {
    Ok(items_of_all(lists)?.iter().map(|item| variable_name(item).trim_ascii().to_vec()).collect())
}

/// Applies `-env` lists to the variables in `own`. The result starts from all of `own`, unless a
/// list says `none` or names the variables to keep, or a login shell is to make the rest.
pub fn changed(
    own: Vec<Vec<u8>>,
    lists: &[OsString],
    has_login_shell: bool,
) -> Result<Vec<Vec<u8>>> {
    let (settings, words): (Vec<_>, Vec<_>) =
        items_of_all(lists)?.into_iter().partition(|item| item.contains(&b'='));
    let (dropped, kept): (Vec<_>, Vec<_>) =
        words.iter().map(|word| word.trim_ascii()).partition(|word| word.starts_with(b"~"));
    let is_name = |name: &[u8]| {
        !name.is_empty() && !name.starts_with(b"~") && !name.iter().any(u8::is_ascii_whitespace)
    };
    let mut named = settings
        .iter()
        .map(|setting| variable_name(setting))
        .chain(kept.iter().copied())
        .chain(dropped.iter().map(|word| &word[1..]));
    ensure!(
        named.all(is_name),
        "for its variables write none, all, NAME, NAME=VALUE or ~NAME, with commas between them"
    );
    let keeps_all = kept.iter().any(|word| word.eq_ignore_ascii_case(b"all"))
        || (kept.is_empty() && !has_login_shell);
    let is_kept = |variable: &Vec<u8>| {
        let name = variable_name(variable);
        (keeps_all || kept.contains(&name) || ESSENTIAL.contains(&name))
            && !dropped.iter().any(|word| word[1..] == *name)
            && !settings.iter().any(|setting| variable_name(setting) == name)
    };
    Ok(own.into_iter().filter(is_kept).chain(settings.iter().cloned()).collect())
}

#[test]
fn a_list_keeps_drops_and_sets() {
    let result = |list: &str| {
        let own = ["A=1", "HOME=/h", "B=2"].map(Vec::from).to_vec();
        changed(own, &[list.into()], false)
            .map(|all| String::from_utf8(all.join(&b' ')).unwrap())
            .ok()
    };
    assert_eq!(result("none").unwrap(), "HOME=/h");
    assert_eq!(result("B, C='x, y'").unwrap(), "HOME=/h B=2 C=x, y");
    assert_eq!(result("~A,B=3").unwrap(), "HOME=/h B=3");
    assert_eq!(result("all, ~HOME").unwrap(), "A=1 B=2");
    assert_eq!(["A B", "=1", "C='x"].map(result), [None, None, None]);
}
