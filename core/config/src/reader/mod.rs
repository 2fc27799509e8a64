//! Typed access to the YAML tree. A getter that meets a mistake reports it and gives `None`, so that
//! reading goes on and every mistake is found.

mod report;
mod section;

use std::{collections::BTreeMap, fmt::Display, str::FromStr, time::Duration};

use capstan_model::{Name, TimeUnit, names, parse_duration};

use crate::{
    Module,
    yaml::{Node, Step},
};
use report::MAX_EXPANDED_NAMES;
pub(crate) use report::Report;
use section::given_twice;
pub(crate) use section::{Section, bare_key};

/// One place in the file, which may be empty or absent.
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

    pub(crate) fn is_absent(&self) -> bool {
        matches!(self.node, Node::Empty)
    }

    fn tell(&self, is_error: bool, message: impl Display) {
        let key = |step: &Step| if let Step::Key(key, _) = step { Some(key.clone()) } else { None };
        let keys: Vec<_> = self.path.iter().filter_map(key).collect();
        let place = if keys.is_empty() { String::new() } else { keys.join(".") + ": " };
        self.report.found.borrow_mut().push((
            is_error,
            self.path.clone(),
            format!("{place}{message}"),
        ));
    }

    pub(crate) fn error(&self, message: impl Display) {
        self.tell(true, message);
    }

    pub(crate) fn warn(&self, message: impl Display) {
        self.tell(false, message);
    }

    /// The value of a result, or its error as this field's.
    pub(crate) fn check<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|error| self.error(error)).ok()
    }

    /// Counts names that this field stands for, and says whether the file is still within its limit.
    pub(crate) fn may_expand(&self, names: usize) -> bool {
        let before = self.report.expanded_names.get();
        let after = before.saturating_add(names);
        self.report.expanded_names.set(after);
        if before <= MAX_EXPANDED_NAMES && after > MAX_EXPANDED_NAMES {
            self.error(format!(
                "the file's ranges and groups stand for more than {MAX_EXPANDED_NAMES} names in all"
            ));
        }
        after <= MAX_EXPANDED_NAMES
    }

    /// Reports a module that this field names and that is not to be had.
    pub(crate) fn check_module(&self, module: &Module) {
        self.check(self.report.find_module.map_or(Ok(()), |find| find(module)));
    }

    /// A single value, which may be written as a list of one.
    pub(crate) fn text(&self) -> Option<&'a str> {
        match self.node {
            node if node.is_blank() => None,
            Node::Text(text) => Some(text.trim()),
            Node::List(items) if items.len() == 1 => self.child(Step::Item(0), &items[0]).text(),
            _ => self.check(Err("expected a single value")),
        }
    }

    /// Text with spaces in it, which may be written as a list of its parts.
    pub(crate) fn phrase(&self) -> Option<String> {
        let parts: Vec<_> = self.items().iter().filter_map(Self::text).collect();
        (!parts.is_empty()).then(|| parts.join(" "))
    }

    pub(crate) fn parse<T: FromStr<Err: Display>>(&self) -> Option<T> {
        self.check(self.text()?.parse())
    }

    pub(crate) fn number<T: FromStr>(&self) -> Option<T> {
        let text = self.text()?;
        self.check(text.parse().map_err(|_| format!("`{text}` is not a whole number in range")))
    }

    pub(crate) fn duration(&self, bare: TimeUnit) -> Option<Duration> {
        self.check(parse_duration(self.text()?, bare))
    }

    /// A duration that something is repeated at or divided by.
    pub(crate) fn period(&self, bare: TimeUnit) -> Option<Duration> {
        let period = self.duration(bare)?;
        self.check(if period.is_zero() { Err("it must be more than 0") } else { Ok(period) })
    }

    /// The value beside one of several words, which may be in any letter case.
    pub(crate) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        self.chosen(self.text()?, choices)
    }

    /// The same for each word of a list.
    pub(crate) fn choices<T: Copy>(&self, choices: &[(&str, T)]) -> Vec<T> {
        self.placed_words().iter().filter_map(|(item, word)| item.chosen(word, choices)).collect()
    }

    fn chosen<T: Copy>(&self, text: &str, choices: &[(&str, T)]) -> Option<T> {
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        let unknown = || format!("`{text}` is not one of {}", words.join(", "));
        self.check(found.map(|(_, value)| *value).ok_or_else(unknown))
    }

    pub(crate) fn flag(&self) -> Option<bool> {
        let text = self.text()?;
        self.check(match text.to_ascii_lowercase().as_str() {
            "yes" | "y" | "true" | "on" | "1" => Ok(true),
            "no" | "n" | "false" | "off" | "0" => Ok(false),
            _ => Err(format!("`{text}` is not yes or no")),
        })
    }

    /// The items of a list that say something. A lone value is a list of one.
    pub(crate) fn items(&self) -> Vec<Self> {
        let mut items = match self.node {
            Node::List(items) => {
                items.iter().enumerate().map(|(i, item)| self.child(Step::Item(i), item)).collect()
            }
            _ => vec![self.clone()],
        };
        items.retain(|item| !item.node.is_blank());
        items
    }

    /// A list of names, written as a YAML list or in one string.
    pub(crate) fn words(&self) -> Vec<&'a str> {
        self.items().iter().filter_map(Self::text).flat_map(names::split_list).collect()
    }

    /// The same, each with the item that it is in.
    pub(crate) fn placed_words(&self) -> Vec<(Self, &'a str)> {
        let words = |item: Self| item.words().into_iter().map(move |word| (item.clone(), word));
        self.items().into_iter().flat_map(words).collect()
    }

    pub(crate) fn names(&self) -> Vec<Name> {
        self.words().into_iter().map(Name::from).collect()
    }

    /// The entries of a map whose keys the site chooses.
    pub(crate) fn entries(&self) -> Vec<(&'a Name, Self)> {
        let Node::Map(entries) = self.node else {
            (!self.node.is_blank()).then(|| self.error("expected `key: value` lines"));
            return Vec::new();
        };
        let mut seen = BTreeMap::<&Name, usize>::new();
        let entry = |(key, node): &'a (Name, Node)| {
            let earlier = *seen.entry(key).and_modify(|count| *count += 1).or_default();
            let field = self.child(Step::Key(key.clone(), earlier), node);
            field.check(if earlier == 0 { Ok(()) } else { Err(given_twice(key)) })?;
            Some((key, field))
        };
        entries.iter().filter_map(entry).collect()
    }

    /// The name of an entry, which must be plain and not among those `taken`.
    pub(crate) fn new_name(
        &self,
        name: &str,
        what: &str,
        taken: impl Fn(&str) -> bool,
    ) -> Option<Name> {
        self.check(if !names::is_plain(name) {
            Err(format!("`{name}` cannot name a {what}: {}", names::PLAIN_HINT))
        } else if taken(name) {
            Err(format!("{what} `{name}` is defined twice"))
        } else {
            Ok(name.into())
        })
    }

    /// That of an entry which is only a name.
    pub(crate) fn bare_section(&self) -> Section<'a> {
        Section { unread: Vec::new(), field: self.clone(), known: Vec::new() }
    }

    /// A map whose keys Capstan knows.
    pub(crate) fn section(&self) -> Section<'a> {
        Section { unread: self.entries(), field: self.clone(), known: Vec::new() }
    }
}
