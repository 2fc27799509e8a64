//! The only user of `serde_yaml`: text to a plain tree, and a place in that tree back to its line.

use std::fmt;

use capstan_model::Name;
use serde::de::{self, DeserializeSeed, IgnoredAny};
use serde_yaml::Value;

use crate::{Diagnostic, MAX_BYTES};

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
    Key(Name),
    Item(usize),
}

pub(crate) struct Document<'a> {
    text: &'a str,
    pub(crate) root: Node,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Diagnostic> {
        let error = |line, message| Diagnostic { is_error: true, line, message };
        if bytes.len() > MAX_BYTES {
            return Err(error(None, format!("the file is larger than {} MB", MAX_BYTES >> 20)));
        }
        let text = str::from_utf8(bytes).map_err(|bad| {
            let line = 1 + bytes[..bad.valid_up_to()].iter().filter(|&&b| b == b'\n').count();
            error(Some(line), "the file is not UTF-8; save it in that encoding".into())
        })?;
        let text = text.trim_start_matches('\u{feff}');
        let value = serde_yaml::from_str::<Value>(text).and_then(|mut value| {
            value.apply_merge()?;
            Ok(value)
        });
        match value {
            Ok(value) => Ok(Self { text, root: value.into() }),
            Err(cause) => {
                let line = cause.location().map(|at| at.line());
                Err(error(line, syntax_message(&cause.to_string(), line, text)))
            }
        }
    }

    /// `serde_yaml` tells positions only in errors, so this reads the text again and fails on purpose
    /// at the place in question.
    pub(crate) fn line_of(&self, path: &[Step]) -> Option<usize> {
        let failure = FailAt(path).deserialize(serde_yaml::Deserializer::from_str(self.text)).err();
        failure?.location().map(|at| at.line())
    }
}

/// Whether a line has, where YAML needs plain text, something that a web page or a chat puts in.
fn is_pasted(line: &str) -> bool {
    let key = line.split([':', '#']).next().unwrap_or_default();
    line.starts_with("```") || line.contains(":\u{a0}") || key.contains(['\u{a0}', '\u{ff1a}'])
}

/// Writes a value as YAML. It is empty for one that YAML cannot hold.
pub fn to_yaml(value: &impl serde::Serialize) -> String {
    serde_yaml::to_string(value).unwrap_or_default()
}

fn syntax_message(cause: &str, line: Option<usize>, text: &str) -> String {
    let source = line.and_then(|line| text.lines().nth(line.saturating_sub(1))).unwrap_or("");
    let indent = &source[..source.len() - source.trim_start().len()];
    let quoted: String = source.trim().chars().take(60).collect();
    if indent.contains('\t') {
        format!("`{quoted}` is indented with a tab; YAML takes only spaces")
    } else if let Some((odd, number)) =
        text.lines().zip(1..).take(line.unwrap_or(0)).find(|(odd, _)| is_pasted(odd))
    {
        format!(
            "`{:.60}` on line {number} has a no-break space, a wide colon or a code fence, as pasted text may; retype it",
            odd.trim()
        )
    } else if cause.contains("did not find expected key") || cause.contains("expected '-'") {
        format!(
            "`{quoted}` does not line up with the lines above it; check its indentation ({cause})"
        )
    } else {
        format!("not valid YAML: {cause}")
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        match value {
            Value::Null => Self::Empty,
            Value::Bool(value) => Self::Text(value.to_string()),
            Value::Number(value) => Self::Text(value.to_string()),
            Value::String(text) => Self::Text(text),
            Value::Sequence(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Value::Mapping(entries) => {
                let key = |key: Value| match key.into() {
                    Self::Text(text) => text.into(),
                    _ => Name::from("?"),
                };
                Self::Map(entries.into_iter().map(|(k, value)| (key(k), value.into())).collect())
            }
            Value::Tagged(tagged) => tagged.value.into(),
        }
    }
}

/// Walks down a path, and fails at its last key or item.
struct FailAt<'a>(&'a [Step]);

impl<'de> DeserializeSeed<'de> for FailAt<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for FailAt<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a map")
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let [Step::Item(index), rest @ ..] = self.0 {
            for _ in 0..*index {
                items.next_element::<IgnoredAny>()?;
            }
            items.next_element_seed(FailAt(rest))?;
        }
        Err(de::Error::custom("here"))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        if let [Step::Key(wanted), rest @ ..] = self.0 {
            while let Some(found) = entries.next_key_seed(Key { wanted, fail: rest.is_empty() })? {
                if found {
                    return entries.next_value_seed(FailAt(rest));
                }
                entries.next_value::<IgnoredAny>()?;
            }
        }
        Err(de::Error::custom("here"))
    }
}

/// Tells whether a key is the wanted one, or fails on it.
struct Key<'a> {
    wanted: &'a str,
    fail: bool,
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl de::Visitor<'_> for Key<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        if self.fail && key == self.wanted {
            Err(E::custom("here"))
        } else {
            Ok(key == self.wanted)
        }
    }
}
