//! Lists the attributes of a host that `select[]` and `order[]` can name.

use std::{fmt, str::FromStr};

use crate::{LoadIndex, Name, ParseError, names};

/// A number that every host has.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attribute {
    /// A load index, as last measured.
    Load(LoadIndex),
    /// Free slots.
    Slots,
    /// Free GPUs.
    Gpu,
    /// All slots.
    MaxSlots,
    /// Processors.
    Ncpus,
    /// All GPUs.
    Ngpus,
    /// All memory, in MB.
    MaxMem,
    /// All swap, in MB.
    MaxSwp,
    /// The size of `/tmp`, in MB.
    MaxTmp,
    /// A tag, as 1 or 0, or the free amount of a site resource.
    Site(Name),
}

impl Attribute {
    /// The built-in attributes that are not load indices, with their names.
    pub const NAMED: [(&'static str, Self); 8] = [
        ("gpu", Self::Gpu),
        ("slots", Self::Slots),
        ("maxslots", Self::MaxSlots),
        ("ncpus", Self::Ncpus),
        ("ngpus", Self::Ngpus),
        ("maxmem", Self::MaxMem),
        ("maxswp", Self::MaxSwp),
        ("maxtmp", Self::MaxTmp),
    ];

    /// The names of all built-in attributes.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        LoadIndex::ALL.map(LoadIndex::name).into_iter().chain(Self::NAMED.map(|(name, _)| name))
    }

    /// Whether the attribute is a size in MB, and so may be written with a unit.
    pub(crate) fn is_size(&self) -> bool {
        match self {
            Self::Load(index) => index.is_size(),
            other => matches!(other, Self::MaxMem | Self::MaxSwp | Self::MaxTmp),
        }
    }

    /// Whether the attribute's value can change while the hardware and the configuration stay the
    /// same.
    pub fn varies(&self) -> bool {
        matches!(self, Self::Load(_) | Self::Slots | Self::Gpu | Self::Site(_))
    }
}

impl FromStr for Attribute {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let lower = text.to_ascii_lowercase();
        if let Some(index) = LoadIndex::from_name(&lower) {
            return Ok(Self::Load(index));
        }
        match Self::NAMED.into_iter().find(|(name, _)| *name == lower) {
            Some((_, attribute)) => Ok(attribute),
            None if names::is_plain(text) => Ok(Self::Site(text.into())),
            None => Err(ParseError::new(text, "a resource name", names::PLAIN_HINT)),
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Load(index) => index.name(),
            Self::Site(name) => name,
            other => Self::NAMED.iter().find(|(_, a)| a == other).map_or("", |(name, _)| name),
        })
    }
}
