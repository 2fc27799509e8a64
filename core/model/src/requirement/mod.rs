//! The requirement language of `csub -R` and a queue's `resspec`:
//! `select[...] order[...] rusage[...] span[...]`.

mod attribute;
mod parse;
mod select;

use std::{collections::BTreeMap, fmt};

pub use attribute::Attribute;
pub use select::{HostValues, Select};

use crate::{Gpus, LoadIndex, Name, Size};

/// The most keys in an `order[]`. With the host's preference they make a policy's four sort keys.
pub const MAX_ORDER_KEYS: usize = 3;

/// A parsed requirement. Its text form is canonical, and is how it is stored.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    /// Conditions that a host must meet, all of them.
    pub select: Vec<Select>,
    /// How to sort the hosts; empty if that is left open.
    pub order: Vec<OrderKey>,
    /// What to reserve.
    pub rusage: BTreeMap<Reserved, Amount>,
    /// How to spread the slots over hosts.
    pub span: Option<Span>,
    /// The slots that must stay together on a host, as those of one task do: `span[block=N]`.
    pub block: Option<u32>,
}

impl Requirement {
    /// This requirement on top of `defaults`: both selections hold, and in all else this one wins.
    #[must_use]
    pub fn over(&self, defaults: &Self) -> Self {
        let mut rusage = defaults.rusage.clone();
        rusage.extend(self.rusage.clone());
        Self {
            select: [&defaults.select[..], &self.select[..]].concat(),
            order: if self.order.is_empty() { &defaults.order } else { &self.order }.clone(),
            rusage,
            span: self.span.or(defaults.span),
            block: self.block.or(defaults.block.filter(|_| self.span.is_none())),
        }
    }

    /// The sort keys in force: its own, or `r15s:mem`.
    pub fn order_or_default(&self) -> Vec<OrderKey> {
        let key = |index| OrderKey { attribute: Attribute::Load(index), reversed: false };
        match &self.order[..] {
            [] => vec![key(LoadIndex::R15s), key(LoadIndex::Mem)],
            own => own.to_vec(),
        }
    }

    /// The site resources that it reserves.
    pub fn site_reserved(&self) -> impl Iterator<Item = &Name> {
        self.rusage.keys().filter_map(|what| match what {
            Reserved::Site(name) => Some(name),
            _ => None,
        })
    }

    /// Every name in it that only the site can define.
    pub fn site_names(&self) -> Vec<&Name> {
        self.site_reserved().chain(self.site_attributes()).collect()
    }

    /// The tags and site resources that it selects or sorts by.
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
    /// Whether it was written with `-`, which puts that host last.
    pub reversed: bool,
}

impl OrderKey {
    /// Signs a host's value so that the smaller sorts first.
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
    /// An amount of it, as people write one.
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
    /// What it is for; `None` leaves that to the site.
    pub per: Option<Per>,
}

/// What an amount is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Per {
    /// Each of a job's slots.
    Slot,
    /// Each of its hosts.
    Host,
    /// All of it.
    Job,
}

/// How a job's slots lie on hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Span {
    /// Evenly on this many hosts: `hosts=N`.
    Hosts(u32),
    /// This many on each host, and the rest on the last: `ptile=N`.
    PerHost(u32),
    /// Any way at all, whatever the queue says: `hosts=-1`.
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

/// One item of `rusage[]`, with no rounding.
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
