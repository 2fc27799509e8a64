//! Defines the requirement language of `csub -R` and of a queue's `resspec`: `select[...]
//! order[...] rusage[...] span[...]`.

mod attribute;
mod parse;
mod select;

use std::{collections::BTreeMap, fmt};

pub use attribute::Attribute;
pub use select::{HostValues, Select};

use crate::{Gpus, LoadIndex, Name, Size};

/// The most keys in an `order[]`. With the host's preference they make a policy's four sort keys.
pub const MAX_ORDER_KEYS: usize = 3;

/// A parsed requirement. `Display` writes its canonical text, which is what the store keeps.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    /// The conditions, all of which a host must meet.
    pub select: Vec<Select>,
    /// How to sort the hosts; empty for the default order.
    pub order: Vec<OrderKey>,
    /// What to reserve.
    pub rusage: BTreeMap<Reserved, Amount>,
    /// How to spread the slots over hosts.
    pub span: Option<Span>,
    /// The number of slots that must stay together on a host, such as the slots of one task:
    /// `span[block=N]`.
    pub block: Option<u32>,
}

impl Requirement {
    /// Merges this requirement with `defaults`. The conditions of both apply, and for everything
    /// else this requirement wins.
    #[must_use]
    pub fn over(&self, defaults: &Self) -> Self {
        let mut rusage = defaults.rusage.clone();
        rusage.extend(self.rusage.clone());
        // A `span[]` of its own replaces the whole default `span[]`, block size included.
        let block = if self.span.is_some() { self.block } else { self.block.or(defaults.block) };
        Self {
            select: [&defaults.select[..], &self.select[..]].concat(),
            order: if self.order.is_empty() { &defaults.order } else { &self.order }.clone(),
            rusage,
            span: self.span.or(defaults.span),
            block,
        }
    }

    /// The sort keys in force: the requirement's own, or else `r15s:mem`.
    pub fn order_or_default(&self) -> Vec<OrderKey> {
        let key = |index| OrderKey { attribute: Attribute::Load(index), reversed: false };
        match &self.order[..] {
            [] => vec![key(LoadIndex::R15s), key(LoadIndex::Mem)],
            own => own.to_vec(),
        }
    }

    /// The site resources that the requirement reserves.
    pub fn site_reserved(&self) -> impl Iterator<Item = &Name> {
        self.rusage.keys().filter_map(|what| match what {
            Reserved::Site(name) => Some(name),
            _ => None,
        })
    }

    /// Every name in the requirement that only the site can define.
    pub fn site_names(&self) -> Vec<&Name> {
        self.site_reserved().chain(self.site_attributes()).collect()
    }

    /// The tags and site resources that the requirement selects or sorts by.
    fn site_attributes(&self) -> Vec<&Name> {
        let sorted = self.order.iter().map(|key| &key.attribute);
        let all = self.select.iter().flat_map(Select::attributes).chain(sorted);
        all.filter_map(|attribute| match attribute {
            Attribute::Site(name) => Some(name),
            _ => None,
        })
        .collect()
    }
}

/// One key of an `order[]`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct OrderKey {
    /// What to sort by. The least loaded or best equipped host comes first.
    pub attribute: Attribute,
    /// Whether the key was written with `-`, which reverses the order.
    pub reversed: bool,
}

impl OrderKey {
    /// Gives a host's value the sign that makes the preferred host's value the smaller.
    pub fn signed(&self, value: f64) -> f64 {
        let rises = matches!(self.attribute, Attribute::Load(index) if index.rises_with_load());
        if rises == self.reversed { -value } else { value }
    }
}

/// Something that `rusage[]` can reserve.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reserved {
    /// Memory, in bytes.
    Memory,
    /// GPUs, in the parts of [`Gpus`].
    Gpus,
    /// A resource that the site counts.
    Site(Name),
}

impl Reserved {
    /// Formats an amount of this resource for people.
    pub fn show(&self, amount: u64) -> String {
        match self {
            Self::Memory => Size(amount).to_string(),
            Self::Gpus => Gpus(amount).to_string(),
            Self::Site(_) => amount.to_string(),
        }
    }
}

impl fmt::Display for Reserved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Memory => "mem",
            Self::Gpus => "gpu",
            Self::Site(name) => name,
        })
    }
}

/// How much of something to reserve.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Amount {
    /// The number, in the unit of its [`Reserved`].
    pub value: u64,
    /// What the amount is counted per; `None` lets the site's setting decide.
    pub per: Option<Per>,
}

/// What an amount is counted per.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Per {
    /// Each of a job's slots.
    Slot,
    /// Each of the job's hosts.
    Host,
    /// The whole job.
    Job,
}

/// How a job's slots are spread over hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Span {
    /// Evenly on this many hosts: `hosts=N`.
    Hosts(u32),
    /// This many on each host, and the rest on the last: `ptile=N`.
    PerHost(u32),
    /// In any way, whatever the queue says: `hosts=-1`.
    Free,
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut sections: Vec<_> = self.select.iter().map(|s| format!("select[{s}]")).collect();
        let mut section = |name: &str, items: Vec<String>| {
            if !items.is_empty() {
                sections.push(format!("{name}[{}]", items.join(":")));
            }
        };
        let key = |k: &OrderKey| format!("{}{}", if k.reversed { "-" } else { "" }, k.attribute);
        section("order", self.order.iter().map(key).collect());
        section("rusage", self.rusage.iter().map(|(what, amount)| item(what, *amount)).collect());
        let span = self.span.map(|span| match span {
            Span::Hosts(count) => format!("hosts={count}"),
            Span::PerHost(slots) => format!("ptile={slots}"),
            Span::Free => "hosts=-1".into(),
        });
        let block = self.block.map(|slots| format!("block={slots}"));
        section("span", span.into_iter().chain(block).collect());
        f.write_str(&sections.join(" "))
    }
}

/// Formats one item of `rusage[]`, with no rounding, so that it parses back to the same amount.
fn item(what: &Reserved, amount: Amount) -> String {
    let mut number = what.show(amount.value);
    if *what == Reserved::Memory && number.parse() != Ok(Size(amount.value)) {
        number = match amount.value % Size::MB {
            0 => format!("{}M", amount.value / Size::MB),
            _ => format!("{}B", amount.value),
        };
    }
    let per = amount.per.map_or("", |per| ["/slot", "/host", "/job"][per as usize]);
    format!("{what}={number}{per}")
}
