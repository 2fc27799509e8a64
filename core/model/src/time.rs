//! Defines instants, and parses and formats durations. No clock is read here: `now` is always
//! passed in.

use std::{ops::Add, time::Duration};

use crate::{ParseError, size::split_number};

/// Milliseconds since 1970-01-01 UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The time since `earlier`; zero if the clock was set back in between.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// Seconds since 1970-01-01 UTC.
    pub fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e3
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_millis()).unwrap_or(u64::MAX)))
    }
}

/// A timer for routine work. An alarm also rings when the clock is set back, so that a jump of the
/// clock can bring the work forward but never stall it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Alarm {
    set: Timestamp,
    due: Timestamp,
}

impl Alarm {
    /// An alarm that rings `delay` after `now`.
    pub fn after(now: Timestamp, delay: Duration) -> Self {
        Self { set: now, due: now + delay }
    }

    /// When the alarm rings, if the clock is not changed.
    pub fn due(self) -> Timestamp {
        self.due
    }

    /// Whether the alarm has rung.
    pub fn has_rung(self, now: Timestamp) -> bool {
        now >= self.due || now < self.set
    }
}

/// The unit of a duration that is written as a bare number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimeUnit {
    /// Seconds.
    Seconds,
    /// Minutes.
    Minutes,
    /// Days.
    Days,
}

impl TimeUnit {
    fn name_and_seconds(self) -> (&'static str, f64) {
        match self {
            Self::Seconds => ("seconds", 1.0),
            Self::Minutes => ("minutes", 60.0),
            Self::Days => ("days", 86_400.0),
        }
    }
}

const CENTURY_S: f64 = 100.0 * 366.0 * 86_400.0;

/// Reads `90` (in the unit `bare`), `1.5h`, `1h30m`, `h:m` or `h:m:s`.
pub fn parse_duration(text: &str, bare: TimeUnit) -> Result<Duration, ParseError> {
    let trimmed = text.trim().to_ascii_lowercase();
    let seconds =
        if trimmed.contains(':') { clock_seconds(&trimmed) } else { unit_seconds(&trimmed, bare) };
    match seconds {
        Some(seconds) if seconds <= CENTURY_S => {
            Ok(Duration::from_millis((seconds * 1e3).round() as u64))
        }
        Some(_) => Err(ParseError::new(text, "a duration", "it is over a century")),
        None => {
            let (unit, _) = bare.name_and_seconds();
            let hint = format!("write {unit}, hours:minutes, or a unit as in 30s, 90m, 2h or 7d");
            Err(ParseError::new(text, "a duration", hint))
        }
    }
}

fn clock_seconds(text: &str) -> Option<f64> {
    let field = |part: &str| part.parse::<u32>().ok().map(f64::from);
    match text.split(':').map(field).collect::<Option<Vec<_>>>()?[..] {
        [hours, minutes] => Some(hours * 3600.0 + minutes * 60.0),
        [hours, minutes, seconds] => Some(hours * 3600.0 + minutes * 60.0 + seconds),
        _ => None,
    }
}

fn unit_seconds(text: &str, bare: TimeUnit) -> Option<f64> {
    if let (number, "") = split_number(text)? {
        return Some(number * bare.name_and_seconds().1);
    }
    let mut rest = text;
    let mut total = 0.0;
    while !rest.is_empty() {
        let (number, after) = split_number(rest)?;
        let (unit, tail) =
            after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
        total += number
            * match unit {
                "ms" => 1e-3,
                "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
                "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
                "h" | "hr" | "hour" | "hours" => 3600.0,
                "d" | "day" | "days" => 86_400.0,
                _ => return None,
            };
        rest = tail.trim_start();
    }
    Some(total)
}

/// Writes a duration so that [`parse_duration`] reads it back: `1h30m`, `45s`, `250ms`.
pub fn format_duration(span: Duration) -> String {
    let mut left_ms = span.as_millis();
    let mut text = String::new();
    for (unit, ms) in [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
        if left_ms >= ms {
            text += &format!("{}{unit}", left_ms / ms);
            left_ms %= ms;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

/// Reads Slurm's `minutes`, `m:s`, `h:m:s`, `days-h`, `days-h:m` and `days-h:m:s`.
pub fn parse_slurm_duration(text: &str) -> Result<Duration, ParseError> {
    let invalid = || ParseError::new(text, "a time", "write minutes, h:m:s or days-h:m:s");
    let (days, clock) = match text.trim().split_once('-') {
        Some((days, clock)) => (Some(days), clock),
        None => (None, text.trim()),
    };
    let units: &[u64] = match (days, clock.split(':').count()) {
        (Some(_), 1..=3) => &[86_400, 3600, 60, 1],
        (None, 1 | 2) => &[60, 1],
        (None, 3) => &[3600, 60, 1],
        _ => return Err(invalid()),
    };
    let mut seconds = 0;
    for (field, unit) in days.into_iter().chain(clock.split(':')).zip(units) {
        let count: u32 = field.parse().map_err(|_| invalid())?;
        seconds += u64::from(count) * unit;
    }
    if seconds as f64 > CENTURY_S {
        return Err(invalid());
    }
    Ok(Duration::from_secs(seconds))
}

/// Writes a duration as Slurm does: `02:00:00`, `7-00:00:00`.
pub fn format_slurm_duration(span: Duration) -> String {
    let seconds = span.as_secs();
    let clock = format!("{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    if seconds < 86_400 { clock } else { format!("{}-{clock}", seconds / 86_400) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_times_have_minutes_where_others_have_hours() {
        let shown = ["90", "3:00", "35:00:00", "7-0", "1-2:03"]
            .map(|text| format_slurm_duration(parse_slurm_duration(text).unwrap()));
        assert_eq!(shown, ["01:30:00", "00:03:00", "1-11:00:00", "7-00:00:00", "1-02:03:00"]);
        assert!(["", "1:2:3:4", "-1", "1h"].iter().all(|text| parse_slurm_duration(text).is_err()));
    }

    #[test]
    fn every_spelling_of_a_duration() {
        for (text, seconds) in [
            ("90", 5400),
            ("0.5", 30),
            ("1:30", 5400),
            ("01:02:03", 3723),
            ("3s", 3),
            (" 2 H ", 7200),
            ("1h30m", 5400),
            ("7d", 604_800),
        ] {
            assert_eq!(parse_duration(text, TimeUnit::Minutes).unwrap().as_secs(), seconds);
        }
        assert_eq!(parse_duration("90", TimeUnit::Seconds).unwrap().as_secs(), 90);
        for text in ["", "-1", "soon", "1:", "1:2:3:4", "1h30", "1e9", "nan", "99999999999d"] {
            assert!(parse_duration(text, TimeUnit::Minutes).is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_formatted_duration_reads_back(ms in 0..3_000_000_000_000u64) {
            let span = Duration::from_millis(ms);
            assert_eq!(parse_duration(&format_duration(span), TimeUnit::Minutes), Ok(span));
        }
    }

    #[test]
    fn an_alarm_rings_when_due_or_when_the_clock_goes_back() {
        let alarm = Alarm::after(Timestamp(5000), Duration::from_secs(1));
        let rung = [4999, 5000, 5999, 6000].map(|ms| alarm.has_rung(Timestamp(ms)));
        assert_eq!(rung, [true, false, false, true]);
    }
}
