//! This module reads the values of the options of `csub` and `bsub`.

use anyhow::{Context, Result, bail, ensure};
use capstan_api::v1;
use capstan_cli_kit::{
    draft::Draft,
    options::{
        put,
        values::{array_limit, count},
    },
};
use capstan_model::{Dependency, Indices, Requirement, Size, Target, TimeUnit, parse_duration};

use super::begin::parse;

/// Reads `-J`: a name, which may end in an array's indices and limit. Brackets that hold anything
/// but numbers, as in `build[x86]`, are part of the name.
pub(super) fn name(draft: &mut Draft, text: &str) -> Result<()> {
    let (rest, limit) = match text.rsplit_once('%') {
        Some((rest, limit)) if rest.is_empty() || rest.ends_with(']') => {
            (rest, Some(array_limit(limit)?))
        }
        _ => (text, None),
    };
    let array = rest.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
    let (name, indices) = array
        .filter(|(_, list)| list.trim_start().starts_with(|c: char| c.is_ascii_digit()))
        .unwrap_or((rest, ""));
    draft.indices =
        if indices.is_empty() { String::new() } else { indices.parse::<Indices>()?.to_string() };
    draft.options.name = if name.is_empty() { None } else { Some(name.into()) };
    draft.options.array_limit = limit;
    Ok(())
}

pub(super) fn label(draft: &mut Draft, text: &str) -> Result<()> {
    let (key, value) = text.split_once('=').context("write KEY=VALUE")?;
    draft.options.labels.insert(key.into(), value.into());
    Ok(())
}

pub(super) fn slots(draft: &mut Draft, text: &str) -> Result<()> {
    let (least, most) = text.split_once(',').unwrap_or((text, text));
    let least = count(least, "slots")?;
    let most = count(most, "slots")?;
    ensure!(least <= most, "the smaller number comes first");
    draft.options.max_slots = (least < most).then_some(most);
    put(&mut draft.options.slots, least)
}

pub(super) fn whole_hosts(draft: &mut Draft, text: &str) -> Result<()> {
    let hosts = count(text, "hosts")?;
    draft.options.slots.get_or_insert(hosts);
    draft.whole_hosts = Some(("-nnodes", "the job has only its slots on each host"));
    requirement(draft, &format!("span[hosts={hosts}]"))
}

/// Translates one item of LSF's `rusage[]` into a requirement with Capstan's names.
fn reservation(draft: &mut Draft, item: &str) -> String {
    match item.split_once('=').map(|(name, amount)| (name.trim(), amount.trim())) {
        Some(("ngpus_physical" | "ngpus_excl_p", amount)) if !amount.contains('/') => {
            format!("rusage[gpu={amount}/host]")
        }
        Some(("ngpus_physical" | "ngpus_excl_p", amount)) => format!("rusage[gpu={amount}]"),
        Some((name @ ("tmp" | "swp"), amount)) => {
            draft.warn(format!(
                "rusage[{name}] reserves nothing; a host needs that much free when the job starts"
            ));
            format!("select[{name}>={amount}]")
        }
        Some((name @ ("duration" | "decay"), _)) => {
            draft.warn(format!(
                "rusage[{name}] has no effect: a job keeps what it reserves until it ends"
            ));
            String::new()
        }
        _ => format!("rusage[{item}]"),
    }
}

/// Reads `-R`, and merges it with the requirement so far. The later requirement wins a conflict.
pub(super) fn requirement(draft: &mut Draft, text: &str) -> Result<()> {
    let mut translated = String::new();
    let mut rest = text;
    while let Some((before, inside)) = rest.split_once("rusage[")
        && let Some((body, after)) = inside.split_once(']')
    {
        translated += before;
        translated.extend(body.split([':', ',']).map(|item| reservation(draft, item)));
        rest = after;
    }
    let earlier: Requirement = draft.options.requirement().parse()?;
    let later: Requirement = (translated + rest).parse()?;
    if draft.whole_hosts.is_some() && earlier.span.zip(later.span).is_some_and(|(a, b)| a != b) {
        draft.warn("-nnodes and span[] disagree, and the later one holds".into());
    }
    let both = Requirement { block: later.block.or(earlier.block), ..later.over(&earlier) };
    put(&mut draft.options.requirement, both.to_string())
}

pub(super) fn gpus(draft: &mut Draft, text: &str) -> Result<()> {
    let mut amount = "1/host".to_owned();
    for item in text.split(':').map(str::trim).filter(|item| !["", "-"].contains(item)) {
        match item.split_once('=').unwrap_or((item, "")) {
            ("num", number) if number.contains('/') => amount = number.into(),
            ("num", number) => amount = format!("{number}/host"),
            ("gmodel", tag) => requirement(draft, tag)?,
            // A job has its devices to itself, and their compute mode is left as it is.
            ("mode" | "j_exclusive" | "aff" | "block", _) | ("mps", "no") => {}
            _ => bail!("`{item}` is not supported"),
        }
    }
    draft.options.labels.insert("gpu".into(), text.into());
    requirement(draft, &format!("rusage[gpu={amount}]"))
}

pub(super) fn milliseconds(text: &str) -> Result<u64> {
    let limit = capstan_api::millis(parse_duration(text, TimeUnit::Minutes)?);
    ensure!(limit > 0, "it must be more than 0");
    Ok(limit)
}

pub(super) fn memory_limit(draft: &mut Draft, text: &str) -> Result<()> {
    let limit = text.parse::<Size>()?.0;
    ensure!(limit > Size::MB / 2, "it must be at least 1M");
    put(&mut draft.options.memory_limit_bytes, limit.max(Size::MB))
}

pub(super) fn begin(draft: &mut Draft, text: &str) -> Result<()> {
    let time = parse(text, &jiff::ZonedDateTime::now())?;
    put(&mut draft.options.begin_time, time.as_millisecond() as f64 / 1e3)
}

pub(super) fn dependency(draft: &mut Draft, text: &str) -> Result<()> {
    text.parse::<Dependency<Target>>()?;
    put(&mut draft.options.dependency, text)
}

/// Returns the warning signal, of which `-wa` and `-wt` each set a part.
pub(super) fn warning(draft: &mut Draft) -> &mut v1::Warning {
    draft.warning.get_or_insert(v1::Warning {
        signal: nix::libc::SIGURG,
        before_ms: 60_000,
        ..Default::default()
    })
}

pub(super) fn directory(draft: &mut Draft, text: std::ffi::OsString) {
    if ["%J", "%I"].iter().any(|mark| text.to_string_lossy().contains(mark)) {
        draft.warn("-cwd: %J and %I are not filled in, and the directory is not made".into());
    }
    draft.cwd = Some(text.into());
}
