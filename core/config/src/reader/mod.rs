//! Gives typed access to the YAML tree.
//!
//! A getter that meets a mistake adds it to the [`Report`] and returns `None`, just as it does for
//! an absent value. The caller then uses its default and reads on, so that every mistake is found.

mod report;
mod section;

use std::{collections::BTreeMap, fmt::Display, str::FromStr, time::Duration};

use capstan_model::{Name, TimeUnit, names, parse_duration};

use crate::{
    Module,
    yaml::{Node, Step},
};
use report::Finding;
pub(crate) use report::Report;
use section::duplicate_key_message;
pub(crate) use section::{Section, normalize_key};

/// A place in the file, with the value that is there. The value may be blank or absent.
#[derive(Clone)]
pub(crate) struct Field<'a> {
    node: &'a Node,
    path: Vec<Step>,
    report: &'a Report<'a>,
}

impl<'a> Field<'a> {
    pub(crate) fn root(node: &'a Node, report: &'a Report<'a>) -> Self {
        Self { node, path: Vec::new(), report }
    }

    fn child(&self, step: Step, node: &'a Node) -> Self {
        Self { node, path: [&self.path[..], &[step]].concat(), report: self.report }
    }

    pub(crate) fn node(&self) -> &'a Node {
        self.node
    }

    /// Whether the key is missing or has no value. An empty string or list is not absent.
    pub(crate) fn is_absent(&self) -> bool {
        matches!(self.node, Node::Empty)
    }

    pub(crate) fn error(&self, message: impl Display) {
        self.add_finding(true, message);
    }

    pub(crate) fn warn(&self, message: impl Display) {
        self.add_finding(false, message);
    }

    /// Reports a message, prefixed with the keys that lead to this field, as in `queues.hosts: `.
    fn add_finding(&self, is_error: bool, message: impl Display) {
        let keys: Vec<_> = self.path.iter().filter_map(Step::key).collect();
        let message = if keys.is_empty() {
            message.to_string()
        } else {
            format!("{}: {message}", keys.join("."))
        };
        self.report.add(Finding { is_error, path: self.path.clone(), message });
    }

    /// Returns the value of a result, or else reports its error at this field.
    pub(crate) fn check<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => {
                self.error(error);
                None
            }
        }
    }

    /// Counts the names that this field's ranges and groups stand for against the limit for the
    /// whole file, which stops a small file from expanding to a huge configuration.
    pub(crate) fn count_expansion(&self, names: usize) {
        self.check(self.report.count_expansion(names));
    }

    /// Whether the file stands for too many names, so that the caller should expand no more.
    pub(crate) fn is_over_expansion_limit(&self) -> bool {
        self.report.is_over_expansion_limit()
    }

    /// Reports an error at this field if the policy module cannot be found.
    pub(crate) fn check_module(&self, module: &Module) {
        self.check(self.report.find_module(module));
    }

    /// Checks that the name of a new entry is plain and not taken. `what` is the kind of entry.
    pub(crate) fn check_new_name(
        &self,
        name: &str,
        what: &str,
        is_taken: impl Fn(&str) -> bool,
    ) -> Option<Name> {
        self.check(if !names::is_plain(name) {
            Err(format!("`{name}` cannot name a {what}: {}", names::PLAIN_HINT))
        } else if is_taken(name) {
            Err(format!("{what} `{name}` is defined twice"))
        } else {
            Ok(name.into())
        })
    }

    /// Reads a single value, which may be written as a list with a single item.
    pub(crate) fn text(&self) -> Option<&'a str> {
        match self.node {
            node if node.is_blank() => None,
            Node::Text(text) => Some(text.trim()),
            Node::List(items) if items.len() == 1 => self.child(Step::Item(0), &items[0]).text(),
            _ => {
                self.error("expected a single value");
                None
            }
        }
    }

    /// Reads text that has spaces in it, and that may be written as a list of its parts.
    pub(crate) fn phrase(&self) -> Option<String> {
        let parts: Vec<_> = self.items().iter().filter_map(Self::text).collect();
        if parts.is_empty() { None } else { Some(parts.join(" ")) }
    }

    pub(crate) fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        self.check(self.text()?.parse())
    }

    pub(crate) fn number<T: FromStr>(&self) -> Option<T> {
        let text = self.text()?;
        self.check(text.parse().map_err(|_| format!("`{text}` is not a whole number in range")))
    }

    /// Reads a duration. A number without a unit is in `default_unit`.
    pub(crate) fn duration(&self, default_unit: TimeUnit) -> Option<Duration> {
        self.check(parse_duration(self.text()?, default_unit))
    }

    /// Reads a duration that may not be 0, because it is an interval or a divisor.
    pub(crate) fn period(&self, default_unit: TimeUnit) -> Option<Duration> {
        let period = self.duration(default_unit)?;
        self.check(if period.is_zero() { Err("it must be more than 0") } else { Ok(period) })
    }

    pub(crate) fn flag(&self) -> Option<bool> {
        let text = self.text()?;
        self.check(match text.to_ascii_lowercase().as_str() {
            "yes" | "y" | "true" | "on" | "1" => Ok(true),
            "no" | "n" | "false" | "off" | "0" => Ok(false),
            _ => Err(format!("`{text}` is not yes or no")),
        })
    }

    /// Reads a word from `choices`, in any letter case, and returns the value paired with it.
    pub(crate) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        self.check(look_up(self.text()?, choices))
    }

    /// Reads a list of words from `allowed`, in any letter case, and returns them as spelled there.
    pub(crate) fn keywords(&self, allowed: &[&'static str]) -> Vec<&'static str> {
        let choices: Vec<_> = allowed.iter().map(|word| (*word, *word)).collect();
        let words = self.words_with_items();
        words.iter().filter_map(|(item, word)| item.check(look_up(word, &choices))).collect()
    }

    /// Returns the items of a list that are not blank. Any other value counts as a single item.
    pub(crate) fn items(&self) -> Vec<Self> {
        let mut items = match self.node {
            Node::List(nodes) => {
                let item = |(index, node)| self.child(Step::Item(index), node);
                nodes.iter().enumerate().map(item).collect()
            }
            _ => vec![self.clone()],
        };
        items.retain(|item| !item.node.is_blank());
        items
    }

    /// Reads a list of words, written as a YAML list or as a string with spaces or commas.
    pub(crate) fn words(&self) -> Vec<&'a str> {
        self.items().iter().filter_map(Self::text).flat_map(names::split_list).collect()
    }

    /// Reads a list of words, and pairs each word with the list item that holds it, so that a
    /// mistake in a word can be reported on the right line.
    pub(crate) fn words_with_items(&self) -> Vec<(Self, &'a str)> {
        let mut words = Vec::new();
        for item in self.items() {
            for word in item.words() {
                words.push((item.clone(), word));
            }
        }
        words
    }

    /// Reads the entries of a map. A repeated key is reported, and only its first entry is kept.
    pub(crate) fn entries(&self) -> Vec<(&'a Name, Self)> {
        let Node::Map(nodes) = self.node else {
            if !self.node.is_blank() {
                self.error("expected `key: value` lines");
            }
            return Vec::new();
        };
        let mut entries = Vec::new();
        let mut occurrences = BTreeMap::<&Name, usize>::new();
        for (key, node) in nodes {
            let occurrence = occurrences.entry(key).or_default();
            let field = self.child(Step::Key { key: key.clone(), occurrence: *occurrence }, node);
            if *occurrence == 0 {
                entries.push((key, field));
            } else {
                field.error(duplicate_key_message(key));
            }
            *occurrence += 1;
        }
        entries
    }

    /// Begins to read a map whose keys Capstan defines.
    pub(crate) fn section(&self) -> Section<'a> {
        Section::new(self.clone(), self.entries())
    }

    /// Gives a section without keys, for an entry that is written as just its name.
    pub(crate) fn empty_section(&self) -> Section<'a> {
        Section::new(self.clone(), Vec::new())
    }
}

fn look_up<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    if let Some((_, value)) = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)) {
        return Ok(*value);
    }
    let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
    Err(format!("`{text}` is not one of {}", words.join(", ")))
}
