//! Parses YAML text into an untyped tree, and finds the line of a place in that tree.
//!
//! No other module of Capstan uses `serde_yaml`.

mod limits;
mod locate;
mod repair;
pub(crate) mod syntax;

use std::{cell::OnceCell, collections::BTreeSet, fmt};

use capstan_model::Name;
use serde::{
    Deserialize,
    de::{self, DeserializeSeed, IgnoredAny, VariantAccess},
};
use serde_yaml::Deserializer;

use limits::SizeBudget;
use locate::LineIndex;

/// Writes a value as YAML. The result is empty if YAML cannot represent the value.
pub fn to_yaml(value: &impl serde::Serialize) -> String {
    serde_yaml::to_string(value).unwrap_or_default()
}

/// A YAML value. Every scalar is text, so `3` and `"3"` mean the same.
#[derive(Debug)]
pub(crate) enum Node {
    Empty,
    Text(String),
    List(Vec<Node>),
    /// The entries are in the file's order, and repeated keys are kept so that they can be reported.
    Map(Vec<(Name, Node)>),
}

impl Node {
    pub(crate) fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// Whether the node is `""`, `[]` or `{}`, a list of such nodes, or has no value at all.
    pub(crate) fn is_blank(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Text(text) => text.trim().is_empty(),
            Self::List(items) => items.iter().all(Self::is_blank),
            Self::Map(entries) => entries.is_empty(),
        }
    }

    /// Carries out every merge key, `<<: *anchor`, at or beneath this node.
    fn apply_merge_keys(&mut self) {
        match self {
            Self::Empty | Self::Text(_) => {}
            Self::List(items) => {
                for item in items {
                    item.apply_merge_keys();
                }
            }
            Self::Map(entries) => {
                for (_, value) in entries.iter_mut() {
                    value.apply_merge_keys();
                }
                merge_into(entries);
            }
        }
    }
}

/// Replaces a map's `<<` entries with the entries of the maps that they hold. The map's own keys
/// take precedence, and then the keys of earlier maps.
fn merge_into(entries: &mut Vec<(Name, Node)>) {
    let is_merge = |(key, value): &mut (Name, Node)| **key == *"<<" && value.as_text().is_none();
    let mut sources = Vec::new();
    for (_, value) in entries.extract_if(.., is_merge) {
        match value {
            Node::List(maps) => sources.extend(maps),
            map => sources.push(map),
        }
    }
    let mut keys: BTreeSet<_> = entries.iter().map(|(key, _)| key.clone()).collect();
    for source in sources {
        let Node::Map(mut added) = source else { continue };
        added.retain(|(key, _)| !keys.contains(key));
        keys.extend(added.iter().map(|(key, _)| key.clone()));
        entries.extend(added);
    }
}

/// A step from a node to one of its children. A list of steps is a path from the root.
#[derive(Debug, Clone)]
pub(crate) enum Step {
    /// A key of a map. `occurrence` tells repeated keys apart, and counts from 0.
    Key { key: Name, occurrence: usize },
    /// An index into a list.
    Item(usize),
}

impl Step {
    pub(crate) fn key(&self) -> Option<&str> {
        if let Self::Key { key, .. } = self { Some(key) } else { None }
    }
}

/// Where the parser stopped, and why.
pub(crate) struct Failure {
    line: Option<usize>,
    cause: String,
    /// Whether the text exceeds a limit on its depth or its aliases, so that no repair can help.
    is_past_limit: bool,
}

impl From<serde_yaml::Error> for Failure {
    fn from(error: serde_yaml::Error) -> Self {
        let cause = error.to_string();
        let line = start_line_in(&cause).or(error.location().map(|location| location.line()));
        Self { line, cause, is_past_limit: false }
    }
}

/// Finds the line on which a key without a colon, or a quote without an end, begins. The parser
/// notices these mistakes on a later line, and gives their start only in the text of its message.
fn start_line_in(message: &str) -> Option<usize> {
    ["a simple key at line ", "a quoted scalar at line "].into_iter().find_map(|phrase| {
        let (_, rest) = message.split_once(phrase)?;
        rest.split(' ').next()?.parse().ok()
    })
}

/// A parsed file.
pub(crate) struct Document {
    text: String,
    pub(crate) root: Node,
    /// The index is built for the first message, so a file without mistakes does not pay for it.
    line_index: OnceCell<Option<LineIndex>>,
}

impl Document {
    /// Parses the text twice. `serde_yaml` converts a number unless it is asked for a string, and
    /// would turn `1.10` into `1.1`. The first pass finds the numbers, and the second pass asks for
    /// their text.
    fn parse(text: &str) -> Result<Self, Failure> {
        limits::check_depth(text)?;
        let read_tree = |document: Deserializer<'_>, first_pass: Option<&Node>| {
            let budget = SizeBudget::for_text(text);
            let tree = NodeReader { first_pass, budget: &budget }.deserialize(document);
            tree.map_err(|error| budget.explain(error.into()))
        };
        let mut documents = Deserializer::from_str(text);
        let first_pass = documents.next().map(|first| read_tree(first, None)).transpose()?;
        for later_document in documents {
            // A `---` at the end of the file begins an empty document, which is harmless. Any other
            // document fails to be read as `()`, and the error gives its line.
            if let Err(error) = <()>::deserialize(later_document) {
                let cause = "`---` begins a second document, and only one is read".into();
                return Err(Failure { cause, ..error.into() });
            }
        }
        let mut root = read_tree(first_document(text), first_pass.as_ref())?;
        root.apply_merge_keys();
        Ok(Self { text: text.into(), root, line_index: OnceCell::new() })
    }

    /// The line, counted from 1, of the key or item at the end of a path.
    pub(crate) fn line_of(&self, path: &[Step]) -> Option<usize> {
        self.line_index.get_or_init(|| LineIndex::of(&self.text)).as_ref()?.line_of(path)
    }
}

fn first_document(text: &str) -> Deserializer<'_> {
    Deserializer::from_str(text).next().unwrap_or_else(|| Deserializer::from_str(""))
}

/// Builds a [`Node`] from `serde_yaml`'s events.
#[derive(Clone, Copy)]
struct NodeReader<'a> {
    /// In the second pass, the node that the first pass read here. A number is empty text there.
    first_pass: Option<&'a Node>,
    budget: &'a SizeBudget,
}

impl<'de> DeserializeSeed<'de> for NodeReader<'_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        self.budget.spend_node()?;
        match self.first_pass {
            Some(Node::Text(text)) if text.is_empty() => deserializer.deserialize_str(self),
            _ => deserializer.deserialize_any(self),
        }
    }
}

/// Defines the visitor methods for numbers, which leave empty text for the second pass to fill in.
macro_rules! visit_numbers {
    ($($method:ident $number:ty),*) => {
        $(fn $method<E>(self, _: $number) -> Result<Node, E> {
            Ok(Node::Text(String::new()))
        })*
    };
}

impl<'de> de::Visitor<'de> for NodeReader<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    visit_numbers!(visit_i64 i64, visit_u64 u64, visit_i128 i128, visit_u128 u128, visit_f64 f64);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Empty)
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Empty)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Text(value.to_string()))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.budget.spend_text(text)?;
        Ok(Node::Text(text.into()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let earlier = if let Some(Node::List(items)) = self.first_pass { &items[..] } else { &[] };
        let mut items = Vec::new();
        loop {
            let reader = NodeReader { first_pass: earlier.get(items.len()), ..self };
            match access.next_element_seed(reader)? {
                Some(item) => items.push(item),
                None => return Ok(Node::List(items)),
            }
        }
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let earlier = if let Some(Node::Map(map)) = self.first_pass { &map[..] } else { &[] };
        let mut entries = Vec::new();
        while let Some(key) = access.next_key::<String>()? {
            self.budget.spend_text(&key)?;
            let first_pass = earlier.get(entries.len()).map(|(_, value)| value);
            let value = access.next_value_seed(NodeReader { first_pass, ..self })?;
            entries.push((key.into(), value));
        }
        Ok(Node::Map(entries))
    }

    /// `serde_yaml` presents a value with a `!tag` as an enum. Capstan ignores the tag.
    fn visit_enum<A: de::EnumAccess<'de>>(self, access: A) -> Result<Node, A::Error> {
        let (_tag, value) = access.variant::<IgnoredAny>()?;
        value.newtype_variant_seed(self)
    }
}
