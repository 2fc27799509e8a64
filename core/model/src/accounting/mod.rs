//! Defines Slurm's accounts, associations and QOS, and the language of `sacctmgr` that changes
//! them.

mod check;
mod command;
mod edit;
mod fields;
mod rows;
mod settings;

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

/// The names of what a limit can count. A resource has its TRES name: `cpu`, `mem`, `gres/gpu`,
/// `license/NAME`. The store keeps these values, so they must not change.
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
    /// The jobs of each user in a QOS, or of each association.
    User,
    /// The jobs of each account in a QOS.
    Account,
    /// All jobs in a QOS, or all jobs at and beneath an association.
    Group,
}

/// Limits, by scope and then by [`measure`].
pub type Caps = BTreeMap<Scope, BTreeMap<Name, u64>>;

/// What happens to a victim of preemption.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PreemptMode {
    /// The job is never preempted.
    Off,
    /// The job is cancelled.
    Cancel,
    /// The job is requeued, or cancelled if it may not be requeued.
    Requeue,
    /// The job is suspended, and gives up its slots until they are free again.
    Suspend,
}

impl PreemptMode {
    /// Each mode with its name.
    pub const NAMED: [(&str, Self); 4] = [
        ("off", Self::Off),
        ("cancel", Self::Cancel),
        ("requeue", Self::Requeue),
        ("suspend", Self::Suspend),
    ];

    /// The mode's name in commands and listings.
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

/// A flag of a QOS. `sacctmgr` reads and shows the names of these variants, which are Slurm's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum QosFlag {
    /// A job that the QOS's limits would never let start is refused, rather than left pending.
    DenyOnLimit,
    /// When this is a job's QOS, its limits take precedence over those of the queue's QOS.
    OverPartQOS,
    /// The QOS's jobs may exceed their queue's maximum run limit.
    PartitionTimeLimit,
}

/// A quality of service.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Qos {
    /// A free-form description.
    pub description: String,
    /// A number for priority policies to weigh.
    pub priority: u32,
    /// The other QOS whose jobs this QOS's jobs may preempt.
    pub preempts: BTreeSet<Name>,
    /// What happens to this QOS's jobs when they are preempted; `None` lets the cluster's setting
    /// decide.
    pub preempt_mode: Option<PreemptMode>,
    /// The time that a preempted job has between a warning and its end.
    pub grace: Duration,
    /// The weight of a slot-second in usage; `None` means 1.
    pub usage_factor: Option<f64>,
    /// The flags that are set.
    pub flags: BTreeSet<QosFlag>,
    /// The limits on the QOS's jobs.
    pub caps: Caps,
}

/// The settings of an account, or of one user in one account. Except for shares and group limits, a
/// setting is inherited by the associations beneath that do not have their own.
#[derive(Debug, Clone, PartialEq)]
pub struct Association {
    /// The association's shares among its siblings; `None` for Slurm's `Fairshare=parent`.
    pub shares: Option<u32>,
    /// A number for priority policies to weigh.
    pub priority: Option<u32>,
    /// The QOS that the association's jobs may use, if it has a list of its own.
    pub qos: Option<BTreeSet<Name>>,
    /// Without a list of its own, the QOS that the association adds to (`true`) or removes from
    /// (`false`) the inherited list.
    pub qos_changes: BTreeMap<Name, bool>,
    /// The QOS of a job that names none.
    pub default_qos: Option<Name>,
    /// The limits on the association's jobs.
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
    /// The account above this account. Only the root has none.
    pub parent: Option<Name>,
    /// A free-form description.
    pub description: String,
    /// The organization that the account belongs to.
    pub organization: String,
    /// The account's own association.
    pub own: Association,
    /// The association of each of the account's users.
    pub users: BTreeMap<Name, Association>,
}

/// All accounts, users and QOS. Every name that is referred to is defined, and the accounts form a
/// tree.
#[derive(Debug, Clone, PartialEq)]
pub struct Accounting {
    /// The QOS.
    pub qos: BTreeMap<Name, Qos>,
    /// The accounts.
    pub accounts: BTreeMap<Name, Account>,
    /// Each user's default account.
    pub users: BTreeMap<Name, Name>,
}

/// Like a new Slurm cluster, the default has the account `root`, the user `root` and the QOS
/// `normal`.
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
    /// An account and its ancestors, ending with the root. An unknown or empty name gives the root
    /// alone.
    pub fn lineage<'a>(
        &'a self,
        account: &str,
    ) -> impl Iterator<Item = (&'a Name, &'a Account)> + use<'a> {
        let first = self.accounts.get_key_value(account).or(self.accounts.get_key_value(ROOT));
        std::iter::successors(first, |(_, account)| {
            self.accounts.get_key_value(account.parent.as_ref()?)
        })
    }

    /// The association of a user in an account.
    pub fn association(&self, user: &str, account: &str) -> Option<&Association> {
        self.accounts.get(account)?.users.get(user)
    }

    /// The nearest value at or above a user's association, or an account's association if `user` is
    /// empty.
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

    /// Every account with its depth, each before the accounts beneath it.
    pub fn in_tree_order(&self) -> Vec<(usize, &Name, &Account)> {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        // The children are collected in reverse, so that they leave the stack in order.
        for (name, account) in self.accounts.iter().rev() {
            children.entry(account.parent.as_ref()).or_default().push((name, account));
        }
        let roots = children.remove(&None).unwrap_or_default();
        let mut stack: Vec<_> =
            roots.into_iter().map(|(name, account)| (0, name, account)).collect();
        let mut ordered = Vec::new();
        while let Some((depth, name, account)) = stack.pop() {
            ordered.push((depth, name, account));
            for (child_name, child) in children.remove(&Some(name)).unwrap_or_default() {
                stack.push((depth + 1, child_name, child));
            }
        }
        ordered
    }

    /// The QOS that an association's jobs may use; `None` if no association at or above it names
    /// any.
    pub fn allowed_qos(&self, user: &str, account: &str) -> Option<BTreeSet<Name>> {
        let above = self.lineage(account).map(|(_, account)| &account.own);
        let upwards: Vec<_> = self.association(user, account).into_iter().chain(above).collect();
        let mut allowed: Option<BTreeSet<Name>> = None;
        for association in upwards.into_iter().rev() {
            if association.qos.is_some() {
                allowed = association.qos.clone();
            }
            for (name, is_added) in &association.qos_changes {
                let list = allowed.get_or_insert_with(|| [NORMAL.into()].into());
                if *is_added {
                    list.insert(name.clone());
                } else {
                    list.remove(name);
                }
            }
        }
        allowed
    }

    /// The associations of all accounts, and of all users in them.
    pub fn associations(&self) -> impl Iterator<Item = &Association> {
        self.accounts.values().flat_map(|account| account.users.values().chain([&account.own]))
    }

    /// The largest priority of any association.
    pub fn max_association_priority(&self) -> u32 {
        self.associations().filter_map(|association| association.priority).max().unwrap_or(0)
    }

    /// Applies a command, and returns the names of what it touched. Any `RawUsage` that the command sets
    /// is added to `usage`. After an error, `self` is partly changed and must be dropped. After the
    /// last command, call [`Self::check`].
    pub fn apply(
        &mut self,
        command: &Command,
        usage: &mut Vec<NewUsage>,
    ) -> Result<Vec<String>, String> {
        edit::apply(self, command, usage)
    }

    /// Fails if a name refers to nothing, if the tree is too deep, or if two jobs could preempt each
    /// other for ever.
    pub fn check(&self) -> Result<(), String> {
        check::check(self)
    }

    /// The rows that a `show` command lists. Associations come in the order of the tree. Unless
    /// `inherits`, a row has only the values that are set on the association itself.
    pub fn rows(&self, command: &Command, inherits: bool) -> Vec<Row> {
        rows::list(self, command, inherits)
    }
}
