//! Finds a place in the text by failing there.

use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny};

use super::Step;

/// Walks down a path, and fails at its last key or item.
pub(super) struct FailAt<'a>(pub(super) &'a [Step]);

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
        if let [Step::Key { key: wanted, occurrence: earlier }, rest @ ..] = self.0 {
            let mut earlier = *earlier;
            let key = |earlier| Key { wanted, fail: rest.is_empty() && earlier == 0 };
            while let Some(found) = entries.next_key_seed(key(earlier))? {
                if found && earlier == 0 {
                    return entries.next_value_seed(FailAt(rest));
                }
                earlier -= usize::from(found);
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
