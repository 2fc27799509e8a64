//! This module reads the begin time of `csub -b`.

use anyhow::{Context, Result};
use capstan_model::{TimeUnit, parse_duration};
use jiff::{Timestamp, ToSpan, ZonedDateTime, civil::DateTime};

/// How many days to search for a date with no year, which is enough to reach any 29 February.
const DAYS_AHEAD: usize = 8 * 366;

/// Reads `[[[year:]month:]day:]h:m`, `+DURATION` or an ISO date and time. Without a year, the
/// result is the next such time, counting the present minute.
pub(super) fn parse(text: &str, now: &ZonedDateTime) -> Result<Timestamp> {
    if let Some(delay) = text.trim().strip_prefix('+') {
        return Ok(now.timestamp().checked_add(parse_duration(delay, TimeUnit::Minutes)?)?);
    }
    let fields: Option<Vec<i16>> = text.split(':').map(|field| field.trim().parse().ok()).collect();
    let small = |field: i16| i8::try_from(field).ok();
    let local = fields.map_or(text.parse().ok(), |fields| match fields[..] {
        [year, month, day, hour, minute] => {
            DateTime::new(year, small(month)?, small(day)?, small(hour)?, small(minute)?, 0, 0).ok()
        }
        [ref date @ .., hour, minute] if date.len() <= 2 => {
            let time = jiff::civil::Time::new(small(hour)?, small(minute)?, 0, 0).ok()?;
            let days = now
                .date()
                .series(1.day())
                .take(DAYS_AHEAD)
                .filter(|day| [day.month().into(), day.day().into()].ends_with(date));
            days.map(|day| day.to_datetime(time))
                .find(|then| then.saturating_add(1.minute()) > now.datetime())
        }
        _ => None,
    });
    let in_zone =
        || local?.to_zoned_datetime(now.time_zone().clone()).ok().map(|time| time.timestamp());
    let time = text.parse().ok().or_else(in_zone).filter(|time: &Timestamp| time.as_second() > 0);
    time.with_context(|| {
        format!("`{text}` is not a time: write [[[year:]month:]day:]h:m, 2027-01-31T20:00 or +30m")
    })
}

#[test]
fn a_time_without_a_year_is_the_next_such() {
    let now = "2026-12-25T10:30:20Z"
        .parse::<Timestamp>()
        .unwrap()
        .to_zoned_datetime(jiff::tz::TimeZone::fixed(jiff::tz::offset(8)));
    let local = |text| {
        parse(text, &now)
            .map(|time| {
                time.to_zoned_datetime(now.time_zone().clone()).strftime("%F %R").to_string()
            })
            .ok()
    };
    for (text, expected) in [
        ("18:30", "2026-12-25 18:30"),
        ("18:29", "2026-12-26 18:29"),
        ("3:8:00", "2027-01-03 08:00"),
        ("2:29:0:0", "2028-02-29 00:00"),
        ("2027:6:1:9:15", "2027-06-01 09:15"),
        ("2027-06-01T09:15", "2027-06-01 09:15"),
        ("2027-06-01T09:15Z", "2027-06-01 17:15"),
        ("+90", "2026-12-25 20:00"),
    ] {
        assert_eq!(local(text).as_deref(), Some(expected), "{text}");
    }
    assert_eq!(["25:00", "2:30:0:0", "soon", "7"].map(local), [None, None, None, None]);
}
