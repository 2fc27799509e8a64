//! This module has Slurm's notation for job states, job ids, sizes and missing values.

use anyhow::{Context, Result, bail};
use capstan_model::{JobSelector, Size};

/// The name and code of each of Slurm's job states. No job here has the states from BOOT_FAIL on,
/// but a filter may name them.
pub(crate) const STATES: [(&str, &str); 18] = [
    ("PENDING", "PD"),
    ("RUNNING", "R"),
    ("SUSPENDED", "S"),
    ("COMPLETING", "CG"),
    ("COMPLETED", "CD"),
    ("CANCELLED", "CA"),
    ("FAILED", "F"),
    ("TIMEOUT", "TO"),
    ("NODE_FAIL", "NF"),
    ("PREEMPTED", "PR"),
    ("OUT_OF_MEMORY", "OOM"),
    ("REQUEUED", "RQ"),
    ("BOOT_FAIL", "BF"),
    ("CONFIGURING", "CF"),
    ("DEADLINE", "DL"),
    ("RESIZING", "RS"),
    ("REVOKED", "RV"),
    ("STOPPED", "ST"),
];

/// Returns the full names of the states that these words ask for. `all` stands for every state.
pub(crate) fn states_named(words: &[String]) -> Result<Vec<&'static str>> {
    let mut states = Vec::new();
    for word in words {
        let fits = |(name, code): &&(&str, &str)| {
            [*name, *code, "all"].iter().any(|own| own.eq_ignore_ascii_case(word))
        };
        let found: Vec<_> = STATES.iter().filter(fits).map(|(name, _)| *name).collect();
        if found.is_empty() {
            bail!("Invalid job state specified: {word}");
        }
        states.extend(found);
    }
    Ok(states)
}

/// Returns the native states that a job in this state of Slurm's can have.
pub(crate) fn native_states(state: &str) -> impl Iterator<Item = String> + use<> {
    let names = match state {
        "PENDING" => "PEND PSUSP",
        "RUNNING" | "SUSPENDED" | "COMPLETING" => "RUN USUSP SSUSP UNKWN",
        "COMPLETED" => "DONE",
        "CANCELLED" => "DONE EXIT",
        _ => "EXIT",
    };
    names.split(' ').map(String::from)
}

/// Translates a Slurm job id such as `12`, `12_3` or `12_[1-5]` into a selector.
pub(crate) fn selector(text: &str) -> Result<String> {
    let native = match text.split_once('_') {
        None if text.contains('.') => {
            bail!("{text} names a step, and only whole jobs can be named")
        }
        None => text.into(),
        Some((id, "*")) => id.into(),
        Some((id, indices)) => format!(
            "{id}[{}]",
            indices.trim_matches(['[', ']']).split('%').next().unwrap_or_default()
        ),
    };
    native.parse::<JobSelector>().ok().with_context(|| format!("Invalid job id {text}"))?;
    Ok(native)
}

/// Formats a size in whole megabytes, or in the largest unit that leaves a whole number.
pub(crate) fn megabytes(bytes: u64) -> String {
    let mb = bytes.div_ceil(Size::MB);
    let unit = [(20, 'T'), (10, 'G')].into_iter().find(|(shift, _)| mb.is_multiple_of(1 << shift));
    match unit {
        _ if mb == 0 => "0".into(),
        Some((shift, unit)) => format!("{}{unit}", mb >> shift),
        None => format!("{mb}M"),
    }
}

/// Returns the text, or Slurm's `(null)` if the text is empty.
pub(crate) fn or_null(text: impl Into<String>) -> String {
    Some(text.into()).filter(|text| !text.is_empty()).unwrap_or("(null)".into())
}
