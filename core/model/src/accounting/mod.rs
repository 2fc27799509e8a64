//! Slurm's accounts, associations and QOS, and the language of `sacctmgr` that changes them.

mod command;
mod edit;
mod fields;
mod rows;

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
    time::Duration,
};

pub use command::{Command, Entity, Verb};
pub use edit::NewUsage;
pub use fields::canonical_field;
pub use rows::Row;

use crate::Name;

/// The account above all others.
pub const ROOT: &str = "root";
/// The QOS of a job for which nothing names another.
pub const NORMAL: &str = "normal";

/// What a limit counts. A resource has its name as a TRES: `cpu`, `mem`, `gres/gpu`, `license/NAME`.
pub mod measure {
    /// Jobs that have started.
    pub const JOBS: &str = "jobs";
    /// Jobs that have not ended.
    pub const SUBMITTED: &str = "submitted";
    /// A job's run limit, in seconds.
    pub const WALL: &str = "wall";
    /// Slots.
    pub const CPU: &str = "cpu";
    /// Reserved memory, in MB.
    pub const MEMORY: &str = "mem";
    /// GPUs.
    pub const GPU: &str = "gres/gpu";
}

/// Whose jobs a limit counts together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Each job alone.
    Job,
    /// Each user's in a QOS, or each association's.
    User,
    /// Each account's in a QOS.
    Account,
    /// All in a QOS, or all at and beneath an association.
    Group,
}

/// Limits, by scope and then by [`measure`].
pub type Caps = BTreeMap<Scope, BTreeMap<Name, u64>>;

/// What a victim of preemption suffers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PreemptMode {
    /// Nothing: it is not displaced.
    Off,
    /// It ends.
    Cancel,
    /// It goes back to its queue, or ends if it may not.
    Requeue,
    /// It gives up its slots until they are free again.
    Suspend,
}

impl PreemptMode {
    /// Each with its name.
    pub const NAMED: [(&str, Self); 4] = [
        ("off", Self::Off),
        ("cancel", Self::Cancel),
        ("requeue", Self::Requeue),
        ("suspend", Self::Suspend),
    ];

    /// Its name.
    pub fn name(self) -> &'static str {
        Self::NAMED.iter().find(|(_, mode)| *mode == self).map_or("", |(name, _)| name)
    }
}

impl FromStr for PreemptMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMED.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
        found
            .map(|(_, mode)| *mode)
            .ok_or_else(|| format!("`{text}` is not one of off, cancel, requeue, suspend"))
    }
}

/// A flag of a QOS.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QosFlag {
    /// A job that its limits would never let start is refused, rather than left waiting.
    DenyOnLimit,
    /// As a job's QOS, it comes before its queue's.
    OverPartQOS,
    /// Its jobs may pass their queue's maximum run limit.
    PartitionTimeLimit,
}

/// A quality of service.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Qos {
    /// What it is for.
    pub description: String,
    /// A number for priority policies to weigh.
    pub priority: u32,
    /// The QOS whose jobs its own may displace.
    pub preempts: BTreeSet<Name>,
    /// What its jobs suffer as victims; `None` leaves that to the cluster.
    pub preempt_mode: Option<PreemptMode>,
    /// How long they then have between a warning and their end.
    pub grace: Duration,
    /// What a slot-second weighs in usage; `None` for 1.
    pub usage_factor: Option<f64>,
    /// Its flags.
    pub flags: BTreeSet<QosFlag>,
    /// Its limits.
    pub caps: Caps,
}

/// What is set on an account, or on one user in one account. All but shares and group limits pass
/// down to those beneath that do not set their own.
#[derive(Debug, Clone, PartialEq)]
pub struct Association {
    /// Its shares among its siblings; `None` if it stands with its parent.
    pub shares: Option<u32>,
    /// A number for priority policies to weigh.
    pub priority: Option<u32>,
    /// The QOS that its jobs may have, if it has a list of its own.
    pub qos: Option<BTreeSet<Name>>,
    /// If not, those that it has, or lacks, whatever the list above it says.
    pub qos_changes: BTreeMap<Name, bool>,
    /// The QOS of a job that names none.
    pub default_qos: Option<Name>,
    /// Its limits.
    pub caps: Caps,
}

impl Default for Association {
    fn default() -> Self {
        Self {
            shares: Some(1),
            priority: None,
            qos: None,
            qos_changes: BTreeMap::new(),
            default_qos: None,
            caps: Caps::new(),
        }
    }
}

/// An account.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Account {
    /// `None` for the root alone.
    pub parent: Option<Name>,
    /// What it is for.
    pub description: String,
    /// Whose it is.
    pub organization: String,
    /// What is set on it.
    pub own: Association,
    /// What is set on each of its users.
    pub users: BTreeMap<Name, Association>,
}

/// All accounts, users and QOS. Every name in it is defined, and parents form a tree.
#[derive(Debug, Clone, PartialEq)]
pub struct Accounting {
    /// The QOS.
    pub qos: BTreeMap<Name, Qos>,
    /// The accounts.
    pub accounts: BTreeMap<Name, Account>,
    /// Each user's default account.
    pub users: BTreeMap<Name, Name>,
}

/// What a new Slurm cluster has.
impl Default for Accounting {
    fn default() -> Self {
        let root =
            Account { users: [(ROOT.into(), Association::default())].into(), ..Account::default() };
        Self {
            qos: [(NORMAL.into(), Qos::default())].into(),
            accounts: [(ROOT.into(), root)].into(),
            users: [(ROOT.into(), ROOT.into())].into(),
        }
    }
}

impl Accounting {
    /// An account and those above it, ending with the root. For no account, that is the root alone.
    pub fn lineage<'a>(
        &'a self,
        account: &str,
    ) -> impl Iterator<Item = (&'a Name, &'a Account)> + use<'a> {
        let first = self.accounts.get_key_value(account).or(self.accounts.get_key_value(ROOT));
        std::iter::successors(first, |(_, account)| {
            self.accounts.get_key_value(account.parent.as_ref()?)
        })
    }

    /// One user in one account.
    pub fn association(&self, user: &str, account: &str) -> Option<&Association> {
        self.accounts.get(account)?.users.get(user)
    }

    /// The nearest value at or above a user's association, or an account's if `user` is empty.
    pub fn inherited<'a, T>(
        &'a self,
        user: &str,
        account: &str,
        value: impl Fn(&'a Association) -> Option<T>,
    ) -> Option<T> {
        self.association(user, account)
            .into_iter()
            .chain(self.lineage(account).map(|(_, account)| &account.own))
            .find_map(value)
    }

    /// Every account, each before those beneath it, with its depth.
    pub fn in_tree_order(&self) -> Vec<(usize, &Name, &Account)> {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        self.accounts.iter().rev().for_each(|(name, account)| {
            children.entry(account.parent.as_ref()).or_default().push((name, account))
        });
        let mut below = |parent, depth| {
            children
                .remove(&parent)
                .into_iter()
                .flatten()
                .map(move |(name, account)| (depth, name, account))
        };
        let (mut stack, mut ordered): (Vec<_>, _) = (below(None, 0).collect(), Vec::new());
        while let Some(next @ (depth, name, _)) = stack.pop() {
            stack.extend(below(Some(name), depth + 1));
            ordered.push(next);
        }
        ordered
    }

    /// The QOS that an association's jobs may have; `None` if nothing at or above it says.
    pub fn allowed_qos(&self, user: &str, account: &str) -> Option<BTreeSet<Name>> {
        let above = self.lineage(account).map(|(_, account)| &account.own);
        let upwards: Vec<_> = self.association(user, account).into_iter().chain(above).collect();
        upwards.into_iter().rev().fold(None, |inherited, own| {
            let mut list = own.qos.clone().or(inherited);
            for (name, has) in &own.qos_changes {
                let list = list.get_or_insert_with(|| [NORMAL.into()].into());
                if *has {
                    list.insert(name.clone())
                } else {
                    list.remove(name)
                };
            }
            list
        })
    }

    /// Those of all accounts, and of all users in them.
    pub fn associations(&self) -> impl Iterator<Item = &Association> {
        self.accounts.values().flat_map(|account| account.users.values().chain([&account.own]))
    }

    /// The largest priority of any association.
    pub fn max_association_priority(&self) -> u32 {
        self.associations().filter_map(|association| association.priority).max().unwrap_or(0)
    }
}
