//! This module reads and prints instants and durations as Slurm's commands do.

use anyhow::{Context, Result};
use capstan_cli_kit::output::local_time;
use capstan_model::{TimeUnit, format_slurm_duration, parse_duration, parse_slurm_duration};
use jiff::{
    ToSpan, ZonedDateTime,
    civil::{Date, Time},
};

pub(crate) fn instant(seconds: Option<f64>, if_none: &str) -> String {
    seconds.map_or(if_none.into(), |seconds| local_time(seconds, "%Y-%m-%dT%H:%M:%S"))
}

/// Formats a duration as `02:00:00` or `7-00:00:00`.
pub(crate) fn long(seconds: f64) -> String {
    format_slurm_duration(std::time::Duration::from_secs(seconds.max(0.0) as u64))
}

/// Formats a duration as `0:06`, `2:00:00` or `7-00:00:00`.
pub(crate) fn short(seconds: f64) -> String {
    let text = long(seconds);
    let clock = text.strip_prefix("00:").unwrap_or(&text);
    clock.strip_prefix('0').unwrap_or(clock).into()
}

/// Reads a run limit as milliseconds, with 0 for no limit. As in Slurm the limit is rounded up to
/// minutes, unless it has a unit.
pub(crate) fn limit_ms(text: &str) -> Result<u64> {
    if ["unlimited", "infinite", "-1"].contains(&&*text.trim().to_lowercase()) {
        return Ok(0);
    }
    if text.ends_with(char::is_alphabetic)
        && let Ok(limit) = parse_duration(text, TimeUnit::Minutes)
    {
        return Ok(capstan_api::millis(limit));
    }
    Ok(parse_slurm_duration(text)?.as_secs().div_ceil(60) * 60_000)
}

/// Reads a time of day.
fn clock(text: &str) -> Option<Time> {
    let named = [("midnight", 0), ("elevenses", 11), ("noon", 12), ("fika", 15), ("teatime", 16)];
    if let Some((_, hour)) = named.iter().find(|(name, _)| *name == text) {
        return Time::new(*hour, 0, 0, 0).ok();
    }
    let half = [("am", 0), ("pm", 12)]
        .iter()
        .find_map(|(mark, hours)| Some((text.strip_suffix(mark)?, *hours)));
    let fields =
        half.map_or(text, |(text, _)| text).split(':').map(|field| field.trim().parse().ok());
    let (hour, minute, second): (i8, _, _) = match fields.collect::<Option<Vec<_>>>()?[..] {
        [hour, minute] => (hour, minute, 0),
        [hour, minute, second] => (hour, minute, second),
        _ => return None,
    };
    Time::new(half.map_or(hour, |(_, hours)| hour % 12 + hours), minute, second, 0).ok()
}

/// Reads a day, and also returns whether the text settles the year.
fn day(text: &str, today: Date) -> Option<(Date, bool)> {
    let digits: String = text.chars().filter(|c| !"/.".contains(*c)).collect();
    let pair = |nth: usize| digits.get(2 * nth..2 * nth + 2)?.parse::<i8>().ok();
    Some(match (text, digits.len()) {
        ("today", _) => (today, true),
        ("tomorrow", _) => (today.tomorrow().ok()?, true),
        (_, 4) => (Date::new(today.year(), pair(0)?, pair(1)?).ok()?, false),
        (_, 6) => (Date::new(2000 + i16::from(pair(2)?), pair(0)?, pair(1)?).ok()?, true),
        _ if text.len() == 10 => (text.parse().ok()?, true),
        _ => return None,
    })
}

/// Reads an instant, as seconds since the epoch. A text that leaves out the day or year means the
/// next such instant; with `looks_back` it means the instant on this day or in this year.
pub(crate) fn parse_instant(text: &str, now: &ZonedDateTime, looks_back: bool) -> Result<f64> {
    let lower = text.trim().to_lowercase();
    let read = || {
        if let Some(offset) = lower.strip_prefix("now") {
            let weeks = offset.strip_suffix("weeks").or(offset.strip_suffix("week"));
            let span =
                |text| parse_duration(text, TimeUnit::Seconds).ok().map(|span| span.as_secs_f64());
            let size = |text| {
                span(text)
                    .map(|seconds| if weeks.is_some() { seconds * 604_800.0 } else { seconds })
            };
            let from_now = match weeks.unwrap_or(offset).split_at_checked(1) {
                None => 0.0,
                Some(("+", rest)) => size(rest)?,
                Some(("-", rest)) => -size(rest)?,
                Some(_) => return None,
            };
            return Some(now.timestamp().as_second() as f64 + from_now);
        }
        let both = |(at, _): (usize, &str)| {
            Some((day(&lower[..at], now.date())?, clock(&lower[at + 1..])?))
        };
        let (then, period) =
            match (clock(&lower), lower.match_indices(['t', '-', ' ']).find_map(both)) {
                (Some(time), _) => (now.date().to_datetime(time), Some(1.day())),
                (_, found) => {
                    let ((date, has_year), time) =
                        found.or_else(|| Some((day(&lower, now.date())?, Time::midnight())))?;
                    (date.to_datetime(time), (!has_year).then(|| 1.year()))
                }
            };
        let then = match period {
            Some(period) if !looks_back && then < now.datetime() => then.saturating_add(period),
            _ => then,
        };
        Some(then.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp().as_second() as f64)
    };
    read().with_context(|| {
        format!("`{text}` is not a time: write 16:00, 2027-01-31T20:00, tomorrow or now+1hour")
    })
}

#[test]
fn every_spelling_of_an_instant() {
    let now = "2026-12-25T10:30:00Z"
        .parse::<jiff::Timestamp>()
        .unwrap()
        .to_zoned_datetime(jiff::tz::TimeZone::UTC);
    let shown = |text, looks_back| {
        let seconds = parse_instant(text, &now, looks_back).ok()?;
        Some(jiff::Timestamp::from_second(seconds as i64).unwrap().strftime("%F %T").to_string())
    };
    for (text, expected) in [
        ("now+90", "2026-12-25 10:31:30"),
        ("now+1hour", "2026-12-25 11:30:00"),
        ("now-2weeks", "2026-12-11 10:30:00"),
        ("teatime", "2026-12-25 16:00:00"),
        ("midnight", "2026-12-26 00:00:00"),
        ("4:30 PM", "2026-12-25 16:30:00"),
        ("tomorrow", "2026-12-26 00:00:00"),
        ("0131", "2027-01-31 00:00:00"),
        ("01/31/28-08:00", "2028-01-31 08:00:00"),
        ("2027-01-31T09:00", "2027-01-31 09:00:00"),
    ] {
        assert_eq!(shown(text, false).as_deref(), Some(expected), "{text}");
    }
    assert_eq!(shown("09:00", true).unwrap(), "2026-12-25 09:00:00");
    assert_eq!(
        ["whenever", "now*2", "25:00", "é123"].map(|text| shown(text, false)),
        [None, None, None, None]
    );
    assert_eq!(
        [6.0, 1200.0, 3600.0, 172_800.0].map(short),
        ["0:06", "20:00", "1:00:00", "2-00:00:00"]
    );
}
