//! Reads a map whose keys Capstan defines.

use capstan_model::{Name, names};

use super::Field;
use crate::yaml::{Node, Step};

/// A map that is being read. Whatever is left unread at the end gets a warning.
pub(crate) struct Section<'a> {
    pub(crate) field: Field<'a>,
    pub(super) unread: Vec<(&'a Name, Field<'a>)>,
    pub(super) known: Vec<&'static str>,
}

/// Letter case, `-` and `_` make no difference to a key.
pub(crate) fn bare_key(key: &str) -> String {
    key.replace(['-', '_'], "").to_ascii_lowercase()
}

fn same_key(written: &str, key: &str) -> bool {
    bare_key(written) == bare_key(key)
}

pub(super) fn given_twice(key: &str) -> String {
    format!("`{key}` is given twice")
}

impl<'a> Section<'a> {
    pub(crate) fn get(&mut self, key: &'static str) -> Field<'a> {
        self.known.push(key);
        let mut found = self.unread.extract_if(.., |(written, _)| same_key(written, key));
        let first = found.next().map(|(_, field)| field);
        found.for_each(|(_, again)| again.error(given_twice(key)));
        first.unwrap_or_else(|| self.field.child(Step::Key(key.into(), 0), &Node::Empty))
    }

    /// The entry's `name`, as [`Field::new_name`] checks it.
    pub(crate) fn name(&mut self, what: &str, taken: impl Fn(&str) -> bool) -> Option<Name> {
        let field = self.get("name");
        // An entry that is not a map has been told so.
        if field.node.is_blank() && matches!(self.field.node, Node::Map(_)) {
            self.field.error(format!("a {what} has no `name`"));
        }
        field.new_name(field.text()?, what, taken)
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
