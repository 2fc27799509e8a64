//! The only user of `serde_yaml`: text to a plain tree, and a place in that tree back to its line.

mod limits;
mod locate;
mod repair;
pub(crate) mod syntax;

use std::{collections::BTreeSet, fmt};

use capstan_model::Name;
use serde::{
    Deserialize,
    de::{self, DeserializeSeed, IgnoredAny, VariantAccess},
};
use serde_yaml::Deserializer;

use limits::Allowance;
use locate::FailAt;

/// A YAML value. Every scalar is text, so `3` and `"3"` mean the same.
#[derive(Debug)]
pub(crate) enum Node {
    Empty,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Name, Node)>),
}

/// One step down the tree.
#[derive(Debug, Clone)]
pub(crate) enum Step {
    /// A key, and how often its map had it before.
    Key(Name, usize),
    Item(usize),
}

pub(crate) struct Document {
    text: String,
    pub(crate) root: Node,
}

/// Where the parser stopped, and why.
pub(crate) struct Failure {
    pub(crate) line: Option<usize>,
    pub(crate) cause: String,
    /// Whether the text is YAML, and only more than is read.
    pub(crate) is_past_limit: bool,
}

impl From<serde_yaml::Error> for Failure {
    fn from(error: serde_yaml::Error) -> Self {
        // A key with no colon or a quote with no end is noticed only later, and its start is in the text.
        let cause = error.to_string();
        let start = ["a simple key at line ", "a quoted scalar at line "]
            .into_iter()
            .find_map(|it| cause.split_once(it)?.1.split(' ').next()?.parse().ok());
        Self { line: start.or(error.location().map(|at| at.line())), cause, is_past_limit: false }
    }
}

fn first_document(text: &str) -> Deserializer<'_> {
    Deserializer::from_str(text).next().unwrap_or_else(|| Deserializer::from_str(""))
}

impl Document {
    /// The text is read twice: for the shape of its tree, and then for its numbers as they are written.
    pub(crate) fn parse(text: &str) -> Result<Self, Failure> {
        limits::check_depth(text)?;
        let read = |document: Deserializer<'_>, shape: Option<&Node>| {
            let allowance = Allowance::for_text(text);
            let node = Read { shape, allowance: &allowance }.deserialize(document);
            node.map_err(|error| allowance.explain(error.into()))
        };
        let mut documents = Deserializer::from_str(text);
        let shape = documents.next().map(|first| read(first, None)).transpose()?;
        for later in documents {
            // A closing `---` begins an empty one. Anything else fails, which tells its line.
            let read = <()>::deserialize(later).map_err(Failure::from);
            let cause = "`---` begins a second document, and only one is read".into();
            read.map_err(|failure| Failure { cause, ..failure })?;
        }
        let mut root = read(first_document(text), shape.as_ref())?;
        root.merge();
        Ok(Self { text: text.into(), root })
    }

    /// `serde_yaml` tells positions only in errors, so this reads the text again and fails on purpose
    /// at the place in question.
    pub(crate) fn line_of(&self, path: &[Step]) -> Option<usize> {
        Failure::from(FailAt(path).deserialize(first_document(&self.text)).err()?).line
    }
}

/// Writes a value as YAML. It is empty for one that YAML cannot hold.
pub fn to_yaml(value: &impl serde::Serialize) -> String {
    serde_yaml::to_string(value).unwrap_or_default()
}

impl Node {
    /// Whether it says nothing: it is `""`, `[]` or `{}`, or has no value at all.
    pub(crate) fn is_blank(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Text(text) => text.trim().is_empty(),
            Self::List(items) => items.iter().all(Self::is_blank),
            Self::Map(entries) => entries.is_empty(),
        }
    }

    /// Carries out `<<: *anchor`, which gives a map the entries of others that it lacks.
    fn merge(&mut self) {
        match self {
            Self::Empty | Self::Text(_) => {}
            Self::List(items) => items.iter_mut().for_each(Self::merge),
            Self::Map(entries) => {
                entries.iter_mut().for_each(|(_, value)| value.merge());
                let is_merge = |(key, value): &mut (Name, Self)| {
                    **key == *"<<" && !matches!(value, Self::Text(_))
                };
                let merged = entries.extract_if(.., is_merge).flat_map(|(_, value)| match value {
                    Self::List(maps) => maps,
                    map => vec![map],
                });
                let merged: Vec<_> = merged.collect();
                let mut keys: BTreeSet<_> = entries.iter().map(|(key, _)| key.clone()).collect();
                for map in merged {
                    let Self::Map(mut more) = map else { continue };
                    more.retain(|(key, _)| !keys.contains(key));
                    keys.extend(more.iter().map(|(key, _)| key.clone()));
                    entries.extend(more);
                }
            }
        }
    }
}

/// Reads a node.
#[derive(Clone, Copy)]
struct Read<'a> {
    /// What an earlier reading made of the node. With it, a number such as `1.10` keeps its text.
    shape: Option<&'a Node>,
    allowance: &'a Allowance,
}

impl<'de> DeserializeSeed<'de> for Read<'_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        self.allowance.take_node()?;
        match self.shape {
            Some(Node::Text(text)) if text.is_empty() => deserializer.deserialize_str(self),
            _ => deserializer.deserialize_any(self),
        }
    }
}

/// A number is empty text until the second reading.
macro_rules! numbers {
    ($($visit:ident $kind:ty),*) => {
        $(fn $visit<E>(self, _: $kind) -> Result<Node, E> {
            Ok(Node::Text(String::new()))
        })*
    };
}

impl<'de> de::Visitor<'de> for Read<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    numbers!(visit_i64 i64, visit_u64 u64, visit_i128 i128, visit_u128 u128, visit_f64 f64);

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
        self.allowance.take_text(text)?;
        Ok(Node::Text(text.into()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let earlier = if let Some(Node::List(items)) = self.shape { &items[..] } else { &[] };
        let mut items = Vec::new();
        while let Some(item) =
            access.next_element_seed(Read { shape: earlier.get(items.len()), ..self })?
        {
            items.push(item);
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut access: A) -> Result<Node, A::Error> {
        let earlier = if let Some(Node::Map(entries)) = self.shape { &entries[..] } else { &[] };
        let mut entries = Vec::new();
        while let Some(key) = access.next_key::<String>()? {
            self.allowance.take_text(&key)?;
            let value = Read { shape: earlier.get(entries.len()).map(|(_, value)| value), ..self };
            entries.push((key.into(), access.next_value_seed(value)?));
        }
        Ok(Node::Map(entries))
    }

    /// A `!tag` means nothing here.
    fn visit_enum<A: de::EnumAccess<'de>>(self, access: A) -> Result<Node, A::Error> {
        access.variant::<IgnoredAny>()?.1.newtype_variant_seed(self)
    }
}
