//! Reads a map whose keys Capstan defines, and warns of the keys that nothing reads.

use capstan_model::{Name, names};

use super::Field;
use crate::yaml::{Node, Step};

/// A map that is being read. [`Self::get`] takes each known key, and [`Self::finish`] then warns
/// of the keys that are left.
pub(crate) struct Section<'a> {
    field: Field<'a>,
    unread: Vec<(&'a Name, Field<'a>)>,
    /// The keys that have been asked for, which are the suggestions for a misspelt key.
    known_keys: Vec<&'static str>,
}

impl<'a> Section<'a> {
    pub(super) fn new(field: Field<'a>, entries: Vec<(&'a Name, Field<'a>)>) -> Self {
        Self { field, unread: entries, known_keys: Vec::new() }
    }

    /// The field of the map as a whole.
    pub(crate) fn field(&self) -> &Field<'a> {
        &self.field
    }

    /// Takes the field of a key, which is an absent field if the map lacks the key. A key that the
    /// map has again in another spelling is reported.
    pub(crate) fn get(&mut self, key: &'static str) -> Field<'a> {
        self.known_keys.push(key);
        let mut matches = self.unread.extract_if(.., |(written, _)| is_same_key(written, key));
        let Some((_, first)) = matches.next() else {
            return self.field.child(Step::Key { key: key.into(), occurrence: 0 }, &Node::Empty);
        };
        for (_, duplicate) in matches {
            duplicate.error(duplicate_key_message(key));
        }
        first
    }

    /// Takes the required `name` key, and checks it with [`Field::check_new_name`].
    pub(crate) fn name(&mut self, what: &str, is_taken: impl Fn(&str) -> bool) -> Option<Name> {
        let field = self.get("name");
        // An entry that is not a map has already been reported, and needs no second error.
        if field.node.is_blank() && matches!(self.field.node, Node::Map(_)) {
            self.field.error(format!("a {what} has no `name`"));
        }
        field.check_new_name(field.text()?, what, is_taken)
    }

    /// Warns of each unread key. The `unsupported` keys are valid in AIP but do nothing in Capstan,
    /// and get a warning that says so.
    pub(crate) fn finish(self, unsupported: &[&str]) {
        for (key, field) in self.unread {
            if unsupported.iter().any(|known| is_same_key(key, known)) {
                field.warn("Capstan does not act on this key");
            } else {
                let known = self.known_keys.iter().chain(unsupported);
                field.warn(format!("unknown key, ignored{}", names::did_you_mean(key, known)));
            }
        }
    }
}

/// Gives the form in which keys are compared. Letter case, `-` and `_` make no difference to a key.
pub(crate) fn normalize_key(key: &str) -> String {
    key.replace(['-', '_'], "").to_ascii_lowercase()
}

fn is_same_key(written: &str, key: &str) -> bool {
    normalize_key(written) == normalize_key(key)
}

pub(super) fn duplicate_key_message(key: &str) -> String {
    format!("`{key}` is given twice")
}
