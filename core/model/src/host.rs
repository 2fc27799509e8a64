//! Describes what an agent measures on its host: hardware and load, and thresholds on the load.

use std::{
    ops::{Index, IndexMut},
    str::FromStr,
};

use crate::{ParseError, Size, names};

/// A host's hardware, which changes only when the machine does.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hardware {
    /// Physical cores.
    pub cores: u32,
    /// Hardware threads.
    pub threads: u32,
    /// Main memory.
    pub memory: Size,
    /// Swap space.
    pub swap: Size,
    /// The size of the file system that holds `/tmp`.
    pub tmp: Size,
    /// GPU devices.
    pub gpus: u32,
    /// Processor and system, such as `x86_64Linux`.
    pub host_type: String,
}

/// A measured quantity that changes with a host's load.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LoadIndex {
    /// Run queue length, averaged over 15 seconds.
    R15s,
    /// Run queue length, averaged over a minute.
    R1m,
    /// Run queue length, averaged over 15 minutes.
    R15m,
    /// CPU use, from 0 to 1.
    Ut,
    /// Pages swapped per second.
    Pg,
    /// Disk traffic in KB per second.
    Io,
    /// Terminals in use.
    Ls,
    /// Minutes since a terminal was last used.
    It,
    /// Free MB in `/tmp`.
    Tmp,
    /// Free MB of swap.
    Swp,
    /// Available MB of memory.
    Mem,
}

impl LoadIndex {
    /// Every index, in the order of listings.
    pub const ALL: [Self; 11] = {
        use LoadIndex::*;
        [R15s, R1m, R15m, Ut, Pg, Io, Ls, It, Tmp, Swp, Mem]
    };

    /// The name that users write.
    pub fn name(self) -> &'static str {
        ["r15s", "r1m", "r15m", "ut", "pg", "io", "ls", "it", "tmp", "swp", "mem"][self as usize]
    }

    /// The index with this name or alias.
    pub fn from_name(name: &str) -> Option<Self> {
        match name {
            "cpu" => Some(Self::R1m),
            "login" => Some(Self::Ls),
            "idle" => Some(Self::It),
            "swap" => Some(Self::Swp),
            _ => Self::ALL.into_iter().find(|index| index.name() == name),
        }
    }

    /// Whether a busier host has a larger value.
    pub fn rises_with_load(self) -> bool {
        self < Self::It
    }

    /// Whether the value is a size in MB.
    pub(crate) fn is_size(self) -> bool {
        self >= Self::Tmp
    }

    /// Formats a value of this index for people.
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Ut => format!("{:.0}%", value * 100.0),
            Self::Ls | Self::It | Self::Io => format!("{value:.0}"),
            _ if self.is_size() => Size((value * Size::MB as f64) as u64).to_string(),
            _ => format!("{value:.1}"),
        }
    }

    /// Whether `value` shows a busier host than `bound` does.
    pub fn is_past(self, value: f64, bound: f64) -> bool {
        if self.rises_with_load() { value > bound } else { value < bound }
    }
}

/// One reading of every load index.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Load([f64; LoadIndex::ALL.len()]);

impl Index<LoadIndex> for Load {
    type Output = f64;

    fn index(&self, index: LoadIndex) -> &f64 {
        &self.0[index as usize]
    }
}

impl IndexMut<LoadIndex> for Load {
    fn index_mut(&mut self, index: LoadIndex) -> &mut f64 {
        &mut self.0[index as usize]
    }
}

/// Two bounds on one load index, written as in `mem 1G/0.5G`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Threshold {
    /// The load index that is bounded.
    pub index: LoadIndex,
    /// Past this value, a host starts no new jobs and resumes none.
    pub schedule: Option<f64>,
    /// Past this value, a host's jobs are suspended.
    pub stop: Option<f64>,
}

impl Threshold {
    /// The bound that keeps jobs from starting or resuming under this load, if one does.
    pub fn closes(&self, load: &Load) -> Option<f64> {
        self.schedule.or(self.stop).filter(|bound| self.index.is_past(load[self.index], *bound))
    }

    /// Whether jobs are suspended under this load.
    pub fn stops(&self, load: &Load) -> bool {
        self.stop.is_some_and(|bound| self.index.is_past(load[self.index], bound))
    }
}

impl FromStr for Threshold {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |hint: &str| ParseError::new(text, "a threshold", hint);
        let shape = || invalid("write an index and one or two values, as in \"mem 1G/0.5G\"");
        let (name, bounds) = text.trim().split_once([' ', '=']).ok_or_else(shape)?;
        let index = LoadIndex::from_name(&name.to_ascii_lowercase()).ok_or_else(|| {
            let near = names::did_you_mean(name, LoadIndex::ALL.map(LoadIndex::name));
            invalid(&format!("no load index is called `{name}`{near}"))
        })?;
        let number = |word: &str| word.parse::<f64>().ok().filter(|n| n.is_finite() && *n >= 0.0);
        let bound = |word: &str| {
            let word = word.trim();
            if word.is_empty() || word == "-" {
                return Ok(None);
            }
            let value = if index.is_size() {
                word.parse::<Size>()?.as_mb()
            } else if let Some(percent) = word.strip_suffix('%') {
                number(percent).ok_or_else(shape)? / 100.0
            } else {
                number(word).ok_or_else(shape)?
            };
            Ok::<_, ParseError>(Some(value))
        };
        let (schedule, stop) = bounds.split_once('/').unwrap_or((bounds, ""));
        match (bound(schedule)?, bound(stop)?) {
            (None, None) => Err(shape()),
            (Some(schedule), Some(stop)) if index.is_past(schedule, stop) => Err(invalid(
                "a host would suspend jobs while it still took new ones; swap the values",
            )),
            (schedule, stop) => Ok(Self { index, schedule, stop }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thresholds_take_sizes_percentages_and_a_missing_half() {
        let bounds = |text: &str| text.parse::<Threshold>().map(|t| (t.schedule, t.stop));
        assert_eq!(bounds("mem 1G/0.5G"), Ok((Some(1024.0), Some(512.0))));
        assert_eq!(bounds("ut 80%"), Ok((Some(0.8), None)));
        assert_eq!(bounds("r1m /4"), Ok((None, Some(4.0))));
        for text in ["mem", "mem /", "mem 1G/2G", "r1m 4/2", "men 1G", "ut high", "pg nan"] {
            assert!(bounds(text).is_err(), "{text}");
        }
    }
}
