//! The names of the columns and facts that policies can read. The contract in `wit/` says what each means.

use capstan_model::{LoadIndex, Name, requirement::MAX_ORDER_KEYS};

use super::Kind;
use crate::RECENT_RUNS;

/// What a policy reads, in the order in which it asked.
pub struct Needs<K: Kind> {
    pub(crate) columns: Vec<K::Column>,
    pub(crate) facts: Vec<Fact>,
}

impl<K: Kind> Default for Needs<K> {
    fn default() -> Self {
        Self { columns: Vec::new(), facts: Vec::new() }
    }
}

impl<K: Kind> Needs<K> {
    /// The most columns and facts that a policy may ask for. Filling the table is the engine's work,
    /// outside the policy's deadline, so it needs a bound of its own.
    const MAX_NAMES: usize = 256;

    /// These columns and facts, followed by those of `more`.
    pub fn followed_by(&self, more: &Self) -> Self {
        Self {
            columns: [&self.columns[..], &more.columns].concat(),
            facts: [&self.facts[..], &more.facts].concat(),
        }
    }

    /// Looks up the names that a policy's `configure` gave.
    pub fn parse(columns: &[String], facts: &[String]) -> Result<Self, String> {
        if columns.len() + facts.len() > Self::MAX_NAMES {
            return Err(format!("it asks for more than {} columns and facts", Self::MAX_NAMES));
        }
        let unknown = |what: &str, name: &str| {
            format!(
                "it asks for the {what} `{name:.80}`, which {} does not have",
                K::KIND.interface()
            )
        };
        let column = |name: &String| K::column(name).ok_or_else(|| unknown("column", name));
        let is_offered =
            |fact: &Fact| !matches!(fact, Fact::Job(column) if !K::describes_job(column));
        let fact = |name: &String| {
            Fact::named(name).filter(is_offered).ok_or_else(|| unknown("fact", name))
        };
        Ok(Self {
            columns: columns.iter().map(column).collect::<Result<_, _>>()?,
            facts: facts.iter().map(fact).collect::<Result<_, _>>()?,
        })
    }
}

/// Declares an enum of names. Each variant stands beside its name, or beside a function that
/// recognises a family of names, such as `label.NAME`.
macro_rules! names {
    (
        $(#[$doc:meta])* $type:ident { $($name:literal => $variant:ident,)* }
        $($family:ident($inner:ty) = $recognise:expr;)*
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq)]
        #[allow(missing_docs, reason = "the contract documents each name")]
        pub enum $type { $($variant,)* $($family($inner),)* }

        impl $type {
            #[cfg(test)]
            const NAMES: &[&str] = &[$($name),*];

            pub(crate) fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None$(.or_else(|| ($recognise as fn(&str) -> Option<$inner>)(name).map(Self::$family)))*,
                }
            }
        }
    };
}

/// The rest of a name after this prefix, if there is any.
fn after(prefix: &str, name: &str) -> Option<Name> {
    name.strip_prefix(prefix).filter(|rest| !rest.is_empty()).map(Name::from)
}

/// For a name that is the prefix and a number from 1 to `max`, that number less 1.
fn nth(prefix: &str, max: usize, name: &str) -> Option<usize> {
    (0..max).find(|index| name.strip_prefix(prefix) == Some(&(index + 1).to_string()))
}

names! {
    /// Something that hosts have and jobs ask for.
    Capacity {
        "hosts" => Hosts,
        "slots" => Slots,
        "memory" => Memory,
        "gpus" => Gpus,
    }
    Resource(Name) = |name| after("resource.", name);
}

names! {
    /// A value for a whole call.
    Fact {
        "now" => Now,
        "queue.name" => QueueName,
        "queue.tier" => QueueTier,
        "queue.job-factor" => JobFactor,
        "max.job-factor" => MaxJobFactor,
        "max.qos-priority" => MaxQosPriority,
        "max.association-priority" => MaxAssociationPriority,
        "queue.free-slots" => FreeSlots,
        "queue.running-slots" => RunningSlots,
        "queue.waiting-jobs" => WaitingJobs,
        "queue.longest-wait" => LongestWait,
        "queue.recent-waits" => RecentWaits,
        "queue.recent-run-limits" => RecentRunLimits,
    }
    Cluster(Capacity) = |name| Capacity::named(name.strip_prefix("cluster.")?);
    Queue(Capacity) = |name| Capacity::named(name.strip_prefix("queue.")?);
    Job(JobColumn) = |name| JobColumn::named(name.strip_prefix("job.")?);
}

names! {
    /// A column that pending and running jobs both have.
    JobColumn {
        "id" => Id,
        "index" => Index,
        "submit-time" => SubmitTime,
        "eligible-since" => EligibleSince,
        "restarts" => Restarts,
        "run-limit" => RunLimit,
        "user" => User,
        "queue" => Queue,
        "project" => Project,
        "account" => Account,
        "qos" => Qos,
        "job-factor" => JobFactor,
        "qos-priority" => QosPriority,
        "association-priority" => AssociationPriority,
        "nice" => Nice,
        "site-factor" => SiteFactor,
    }
    Asked(Capacity) = Capacity::named;
    Label(Name) = |name| after("label.", name);
    LabelText(Name) = |name| after("label-text.", name);
}

names! {
    /// A column of `priority`.
    PriorityColumn {
        "fairshare" => FairShare,
    }
    UserRunTime(usize) = |name| nth("user-run-time.", RECENT_RUNS, name);
    Job(JobColumn) = JobColumn::named;
}

names! {
    /// A column of `fair-share`.
    ShareColumn {
        "parent" => Parent,
        "is-user" => IsUser,
        "name" => Name,
        "shares" => Shares,
        "inherits" => Inherits,
        "usage" => Usage,
        "running-slots" => RunningSlots,
    }
}

names! {
    /// A column of `preemption`.
    VictimColumn {
        "run-time" => RunTime,
        "tier" => Tier,
        "action" => Action,
        "first-host" => FirstHost,
        "usable-slots" => UsableSlots,
    }
    Job(JobColumn) = JobColumn::named;
}

/// A capacity that one host can have.
fn of_a_host(name: &str) -> Option<Capacity> {
    Capacity::named(name).filter(|capacity| *capacity != Capacity::Hosts)
}

names! {
    /// A column of `host-order`.
    HostColumn {
        "name" => Name,
        "preference" => Preference,
        "cpus" => Cpus,
    }
    Total(Capacity) = of_a_host;
    Free(Capacity) = |name| of_a_host(name.strip_prefix("free-")?);
    Load(LoadIndex) = |name| LoadIndex::ALL.into_iter().find(|it| name.strip_prefix("load.") == Some(it.name()));
    Tag(Name) = |name| after("tag.", name);
    Order(usize) = |name| nth("order.", MAX_ORDER_KEYS, name);
}

impl Fact {
    /// Whether the fact can change while the configuration stays the same.
    pub(crate) fn varies(&self) -> bool {
        !matches!(self, Self::QueueName | Self::QueueTier | Self::JobFactor | Self::MaxJobFactor)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::policy::{FairShare, HostOrder, Preemption, Priority};

    /// The names in the first column of the contract's tables, with an example for each pattern.
    /// Each name is paired with its table's interface, or in `types` with `facts` or `jobs`.
    fn documented() -> Vec<(&'static str, String)> {
        let mut found = Vec::new();
        let mut table = "";
        for line in include_str!("../../../../wit/1.0.0/policy.wit").lines().rev() {
            if let Some(rest) = line.strip_prefix("interface ") {
                table = rest.trim_end_matches(" {").trim_start_matches("types");
            } else if line.starts_with("/// # Job columns") {
                table = "facts";
            } else if let Some(cell) =
                line.strip_prefix("/// | ").and_then(|it| it.split('|').next())
            {
                let example = |name: &str| {
                    name.replace("INDEX", "ut").replace("NAME", "x").replace(".N", ".1")
                };
                let table = if table.is_empty() { "jobs" } else { table };
                found.extend(cell.split('`').skip(1).step_by(2).map(|name| (table, example(name))));
            }
        }
        found
    }

    #[test]
    fn the_contract_and_the_engine_have_the_same_names() {
        let documented = documented();
        let names: BTreeSet<_> = documented.iter().map(|(_, name)| &**name).collect();
        let columns =
            [PriorityColumn::NAMES, ShareColumn::NAMES, VictimColumn::NAMES, HostColumn::NAMES];
        for name in [&columns.concat(), Fact::NAMES, JobColumn::NAMES, Capacity::NAMES].concat() {
            assert!(names.contains(name), "{name} is not in the contract");
        }
        for (table, name) in &documented {
            let is_known = match *table {
                "facts" => Fact::named(name).is_some(),
                "jobs" => Priority::column(name).is_some() && Preemption::column(name).is_some(),
                "priority" => Priority::column(name).is_some(),
                "fair-share" => FairShare::column(name).is_some(),
                "preemption" => Preemption::column(name).is_some(),
                _ => HostOrder::column(name).is_some(),
            };
            assert!(is_known, "{name} of {table} is not in the engine");
        }
    }

    #[test]
    fn a_name_from_another_interface_is_refused() {
        assert!(Needs::<Priority>::parse(&["run-time".into()], &[]).is_err());
        assert!(Needs::<Priority>::parse(&[], &["job.slots".into()]).is_err());
        assert!(Needs::<HostOrder>::parse(&[], &["job.id".into()]).is_err());
        for alias in ["load.cpu", "order.01", "order.+1", "order.4"] {
            assert!(Needs::<HostOrder>::parse(&[alias.into()], &[]).is_err(), "{alias}");
        }
        assert!(Needs::<HostOrder>::parse(&["order.3".into()], &["job.slots".into()]).is_ok());
    }
}
