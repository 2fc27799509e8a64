//! Typed access to the YAML tree. A getter that meets a mistake reports it and gives `None`, so that
//! reading goes on and every mistake is found.

use std::{cell::RefCell, fmt::Display, str::FromStr, time::Duration};

use capstan_model::{Name, TimeUnit, names, parse_duration};

use crate::{
    Diagnostic,
    yaml::{Document, Node, Step},
};

/// Finding a line costs a parse of the file, so only this many diagnostics are shown.
const MAX_DIAGNOSTICS: usize = 50;

/// The diagnostics so far: whether each is an error, its place, and its text.
#[derive(Default)]
pub(crate) struct Report(RefCell<Vec<(bool, Vec<Step>, String)>>);

impl Report {
    pub(crate) fn finish(self, document: &Document<'_>) -> Vec<Diagnostic> {
        let mut found = self.0.into_inner();
        found.sort_by_key(|(is_error, ..)| !is_error);
        let left_out = found.len().saturating_sub(MAX_DIAGNOSTICS);
        found.truncate(MAX_DIAGNOSTICS);
        let locate = |(is_error, path, message): (bool, Vec<Step>, String)| Diagnostic {
            is_error,
            line: document.line_of(&path),
            message,
        };
        let mut diagnostics: Vec<_> = found.into_iter().map(locate).collect();
        diagnostics.sort_by_key(|diagnostic| diagnostic.line);
        if left_out > 0 {
            let message = format!("{left_out} more are not shown");
            diagnostics.push(Diagnostic { is_error: false, line: None, message });
        }
        diagnostics
    }
}

/// One place in the file, which may be empty or absent.
#[derive(Clone)]
pub(crate) struct Field<'a> {
    node: &'a Node,
    path: Vec<Step>,
    report: &'a Report,
}

impl<'a> Field<'a> {
    pub(crate) fn root(node: &'a Node, report: &'a Report) -> Self {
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
        let key = |step: &Step| if let Step::Key(key) = step { Some(key.clone()) } else { None };
        let keys: Vec<_> = self.path.iter().filter_map(key).collect();
        let place = if keys.is_empty() { String::new() } else { keys.join(".") + ": " };
        self.report.0.borrow_mut().push((is_error, self.path.clone(), format!("{place}{message}")));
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

    pub(crate) fn text(&self) -> Option<&'a str> {
        match self.node {
            Node::Empty => None,
            Node::Text(text) => Some(text.trim()),
            Node::List(_) | Node::Map(_) => self.check(Err("expected a single value")),
        }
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
        let text = self.text()?;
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

    /// The items of a list. A lone value is a list of one.
    pub(crate) fn items(&self) -> Vec<Self> {
        match self.node {
            Node::Empty => Vec::new(),
            Node::List(items) => {
                items.iter().enumerate().map(|(i, item)| self.child(Step::Item(i), item)).collect()
            }
            Node::Text(_) | Node::Map(_) => vec![self.clone()],
        }
    }

    /// A list of names, written as a YAML list or in one string.
    pub(crate) fn words(&self) -> Vec<&'a str> {
        self.items().iter().filter_map(Self::text).flat_map(names::split_list).collect()
    }

    /// The entries of a map whose keys the site chooses.
    pub(crate) fn entries(&self) -> Vec<(&'a Name, Self)> {
        match self.node {
            Node::Empty => Vec::new(),
            Node::Map(entries) => entries
                .iter()
                .map(|(key, node)| (key, self.child(Step::Key(key.clone()), node)))
                .collect(),
            Node::Text(_) | Node::List(_) => {
                self.error("expected `key: value` lines");
                Vec::new()
            }
        }
    }

    /// A map whose keys Capstan knows.
    pub(crate) fn section(&self) -> Section<'a> {
        Section { unread: self.entries(), field: self.clone(), known: Vec::new() }
    }
}

/// A map that is being read. Whatever is left unread at the end gets a warning.
pub(crate) struct Section<'a> {
    pub(crate) field: Field<'a>,
    unread: Vec<(&'a Name, Field<'a>)>,
    known: Vec<&'static str>,
}

/// Letter case, `-` and `_` make no difference to a key.
fn same_key(written: &str, key: &str) -> bool {
    let letters = |text: &str| text.replace(['-', '_'], "").to_ascii_lowercase();
    letters(written) == letters(key)
}

impl<'a> Section<'a> {
    pub(crate) fn get(&mut self, key: &'static str) -> Field<'a> {
        self.known.push(key);
        let mut found = self.unread.extract_if(.., |(written, _)| same_key(written, key));
        let first = found.next().map(|(_, field)| field);
        found.for_each(|(_, again)| again.error(format!("`{key}` is given twice")));
        first.unwrap_or_else(|| self.field.child(Step::Key(key.into()), &Node::Empty))
    }

    /// The entry's `name`, which must be plain and not among those `taken`.
    pub(crate) fn name(&mut self, what: &str, taken: impl Fn(&str) -> bool) -> Option<Name> {
        let field = self.get("name");
        if field.is_absent() {
            self.field.error(format!("a {what} has no `name`"));
        }
        let name = field.text()?;
        field.check(if !names::is_plain(name) {
            Err(format!("`{name}` cannot name a {what}: {}", names::PLAIN_HINT))
        } else if taken(name) {
            Err(format!("{what} `{name}` is defined twice"))
        } else {
            Ok(name.into())
        })
    }

    /// Warns of each unread key. Those `unsupported` mean something to AIP, and nothing here.
    pub(crate) fn finish(&mut self, unsupported: &[&str]) {
        for (key, field) in self.unread.drain(..) {
            if unsupported.iter().any(|known| same_key(key, known)) {
                field.warn("Capstan does not act on this key");
            } else {
                let known = self.known.iter().chain(unsupported);
                field.warn(format!("unknown key, ignored{}", names::did_you_mean(key, known)));
            }
        }
    }
}
