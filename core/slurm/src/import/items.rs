//! This module gives typed access to the values of slurm.conf. A getter that meets a mistake
//! reports it and returns `None`, so that reading goes on and every mistake is found.

use std::{cell::RefCell, collections::BTreeSet, fmt::Display, str::FromStr};

use capstan_model::{
    names, parse_slurm_duration,
    text::{self, Mistakes, Place},
};

/// Real Slurm keys that look like a typo of an imported key, and must not be reported as typos.
const LOOKALIKES: [&str; 2] = ["SlurmdUser", "DefMemPerGPU"];

/// The mistakes, likely typos and omissions found in a slurm.conf.
#[derive(Default)]
pub(super) struct Report {
    pub(super) mistakes: RefCell<Mistakes>,
    /// The keys that seem to be misspelt.
    pub(super) typos: RefCell<Mistakes>,
    pub(super) left_out: RefCell<BTreeSet<String>>,
}

impl Report {
    pub(super) fn mistake(&self, place: &Place, why: impl Display) {
        self.mistakes.borrow_mut().add(place, why);
    }
}

/// One `KEY=VALUE` of slurm.conf.
#[derive(Clone)]
pub(super) struct Item<'a> {
    pub(super) key: String,
    pub(super) value: String,
    pub(super) place: Place,
    pub(super) report: &'a Report,
}

impl Item<'_> {
    /// Returns a result's value, or reports its error as a mistake in this item.
    pub(super) fn check<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|why| self.report.mistake(&self.place, format!("{}: {why}", self.key))).ok()
    }

    /// Reports that the import leaves this item out. `why` may be empty.
    pub(super) fn leave(&self, why: &str) {
        self.leave_part(&self.value, why);
    }

    pub(super) fn leave_part(&self, part: &str, why: &str) {
        let Self { key, place, .. } = self;
        let colon = if why.is_empty() { "" } else { ": " };
        self.report.left_out.borrow_mut().insert(format!("{key}={part}{colon}{why} ({place})"));
    }

    pub(super) fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    /// Whether the value is one of these words, in any letter case.
    pub(super) fn says(&self, words: &[&str]) -> bool {
        words.iter().any(|word| word.eq_ignore_ascii_case(&self.value))
    }

    pub(super) fn number(&self) -> Option<u64> {
        self.count(&self.value)
    }

    /// Parses a number that is part of the value.
    pub(super) fn count<T: FromStr>(&self, text: &str) -> Option<T> {
        self.check(text.parse().map_err(|_| format!("`{text}` is not a whole number in range")))
    }

    pub(super) fn is_unlimited(&self) -> bool {
        self.says(&["infinite", "unlimited", "none", "-1"])
    }

    /// Parses the value as a time in seconds. Returns `None` for no limit.
    pub(super) fn time(&self) -> Option<u64> {
        if self.is_unlimited() {
            return None;
        }
        Some(self.check(parse_slurm_duration(&self.value))?.as_secs())
    }

    pub(super) fn flag(&self) -> Option<bool> {
        let is_yes = self.says(&["yes", "y", "true", "on", "1", "up", "all", "any"]);
        let is_flag = is_yes || self.says(&["no", "n", "false", "off", "0", "down"]);
        if !is_flag {
            return self.check(Err(format!("`{}` is not YES or NO", self.value)));
        }
        Some(is_yes)
    }

    /// Finds which of these plugins the value names, with or without the prefix of the plugin's
    /// family.
    pub(super) fn plugin(&self, known: &[&'static str]) -> Option<&'static str> {
        let names = |full: &&str| self.says(&[full, full.rsplit('/').next().unwrap_or(full)]);
        let unknown = || format!("`{}` is not one of {}", self.value, known.join(", "));
        self.check(known.iter().copied().find(names).ok_or_else(unknown))
    }

    /// Splits the value as a list.
    pub(super) fn list(&self) -> Vec<&str> {
        names::split_list(&self.value).collect()
    }

    /// Splits the value as a list, in lower case.
    pub(super) fn words(&self) -> Vec<String> {
        self.list().into_iter().map(str::to_ascii_lowercase).collect()
    }
}

/// The items of one node, one partition or the cluster. An item that is never taken is reported as
/// left out.
pub(super) struct Items<'a> {
    pub(super) unread: Vec<Item<'a>>,
    known: Vec<&'static str>,
}

impl<'a> Items<'a> {
    pub(super) fn new(unread: Vec<Item<'a>>) -> Self {
        Self { unread, known: Vec::new() }
    }

    /// Takes every item that has one of these keys, in any letter case. Returns the last such item,
    /// unless its value is empty.
    pub(super) fn take_any(&mut self, keys: &[&'static str]) -> Option<Item<'a>> {
        self.known.extend(keys);
        let last = self.unread.extract_if(.., |item| keys.iter().any(|key| item.is(key))).last()?;
        last.check(if text::is_garbled(&last.value) { Err(text::NOT_UTF8) } else { Ok(()) })?;
        Some(last).filter(|item| !item.value.is_empty())
    }

    pub(super) fn take(&mut self, key: &'static str) -> Option<Item<'a>> {
        self.take_any(&[key])
    }

    pub(super) fn number(&mut self, key: &'static str) -> Option<u64> {
        self.take(key)?.number()
    }

    pub(super) fn flag(&mut self, key: &'static str) -> Option<bool> {
        self.take(key)?.flag()
    }

    /// Takes a list, and returns its words that are `known`. The other words are reported as left
    /// out.
    pub(super) fn words(&mut self, key: &'static str, known: impl Fn(&str) -> bool) -> Vec<String> {
        let Some(item) = self.take(key) else { return Vec::new() };
        let (kept, others): (_, Vec<_>) = item.words().into_iter().partition(|word| known(word));
        if !others.is_empty() {
            item.leave_part(&others.join(","), "");
        }
        kept
    }

    /// Reports each item that was never taken, as a likely typo or as left out.
    pub(super) fn finish(self) {
        for item in &self.unread {
            let is_real = LOOKALIKES.iter().any(|key| item.is(key));
            let near = self.known.iter().filter(|key| !is_real && text::is_slip(&item.key, key));
            match &*names::did_you_mean(&item.key, near) {
                "" => item.leave(""),
                near => {
                    let why = format!("{}: unknown key, left out{near}", item.key);
                    item.report.typos.borrow_mut().add(&item.place, why);
                }
            }
        }
    }
}
