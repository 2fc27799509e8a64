//! Implements Slurm's multifactor priority: a weighted sum of factors from 0 to 1, plus the site
//! factor, minus the nice value.
//!
//! | Param | Default | Meaning |
//! |---|---|---|
//! | `weights.age`, `.assoc`, `.fairshare`, `.jobsize`, `.partition`, `.qos` | 0 | Slurm's `PriorityWeight*` |
//! | `weights.tres.cpu`, `.mem`, `.gpu`, `.NAME` | 0 | the weights of the job's fraction of each of its queue's resources |
//! | `max_age` | 604800 | the seconds of waiting at which the age factor reaches 1 |
//! | `favor_small` | no | whether the size factor falls as a job grows |
//! | `raw` | | which of `assoc`, `partition`, `qos` and `tres` are used as they are, not normalised |

use capstan_policy::{Column, Fact, Priority, Result, Row, Setup, Term};

/// A weighted factor that is a column divided by a fact, such as a job's slots over its queue's.
struct Ratio {
    name: String,
    weight: f64,
    numerator: Column,
    /// `None` for a raw factor, which uses the column as it is.
    denominator: Option<Fact>,
}

impl Ratio {
    /// Configures the association, partition or QOS factor, which is `column` over its largest
    /// value.
    fn of_priority(setup: &mut Setup, name: &str, column: &str, is_raw: bool) -> Result<Self> {
        Ok(Self {
            name: name.into(),
            weight: weight(setup, &format!("weights.{name}"))?,
            numerator: setup.column(column),
            denominator: if is_raw { None } else { Some(setup.fact(&format!("max.{column}"))) },
        })
    }

    /// Configures the factor of one trackable resource, which is the job's amount over its queue's.
    fn of_resource(setup: &mut Setup, resource: &str, is_raw: bool) -> Result<Self> {
        let (name, column) = match resource {
            "cpu" => (resource, "slots".into()),
            "mem" => (resource, "memory".into()),
            "gpu" => ("gres/gpu", "gpus".into()),
            _ => (resource, format!("resource.{resource}")),
        };
        Ok(Self {
            name: name.into(),
            weight: weight(setup, &format!("weights.tres.{resource}"))?,
            numerator: setup.column(&column),
            denominator: if is_raw { None } else { Some(setup.fact(&format!("queue.{column}"))) },
        })
    }

    fn value(&self, job: Row<'_>) -> f64 {
        let factor = match self.denominator {
            Some(denominator) => fraction(job[self.numerator], job[denominator]),
            None => job[self.numerator],
        };
        self.weight * factor
    }
}

fn fraction(own: f64, whole: f64) -> f64 {
    if whole > 0.0 { own / whole } else { 0.0 }
}

fn weight(setup: &mut Setup, key: &str) -> Result<f64> {
    let weight: f64 = setup.param(key)?.unwrap_or(0.0);
    if !weight.is_finite() {
        return Err(format!("param `{key}` must be a finite number"));
    }
    Ok(weight)
}

/// Parses a positive time, such as `12h`, into seconds. A number with no unit is in seconds.
fn seconds(text: &str) -> Option<f64> {
    let units = [("d", 86_400.0), ("h", 3600.0), ("m", 60.0), ("s", 1.0), ("", 1.0)];
    let (number, unit) =
        units.iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    let seconds = number.parse::<f64>().ok()? * unit;
    if seconds > 0.0 { Some(seconds) } else { None }
}

/// The `multifactor` priority policy.
pub struct Multifactor {
    age_weight: f64,
    fairshare_weight: f64,
    size_weight: f64,
    max_age: f64,
    favors_small: bool,
    association: Ratio,
    partition: Ratio,
    qos: Ratio,
    resources: Vec<Ratio>,
    eligible_since: Column,
    fairshare: Column,
    hosts: Column,
    slots: Column,
    site_factor: Column,
    nice: Column,
    now: Fact,
    cluster_hosts: Fact,
    cluster_slots: Fact,
}

impl Multifactor {
    /// Returns the job size factor: the mean of the job's fractions of the cluster's hosts and
    /// slots.
    fn size(&self, job: Row<'_>) -> f64 {
        let size =
            |own: f64, all: f64| fraction(if self.favors_small { all - own } else { own }, all);
        let by_hosts = size(job[self.hosts], job[self.cluster_hosts]);
        let by_slots = size(job[self.slots], job[self.cluster_slots]);
        ((by_hosts + by_slots) / 2.0).clamp(0.0, 1.0)
    }

    /// Returns the terms in the order in which Slurm adds them, so that the sum rounds as Slurm's
    /// does.
    fn terms(&self, job: Row<'_>) -> [(&'static str, f64); 9] {
        let age = (job[self.now] - job[self.eligible_since]) / self.max_age;
        [
            ("age", self.age_weight * age.clamp(0.0, 1.0)),
            ("assoc", self.association.value(job)),
            ("fairshare", self.fairshare_weight * job[self.fairshare].clamp(0.0, 1.0)),
            ("jobsize", self.size_weight * self.size(job)),
            ("partition", self.partition.value(job)),
            ("qos", self.qos.value(job)),
            ("tres", self.resources.iter().map(|ratio| ratio.value(job)).sum()),
            ("site", job[self.site_factor]),
            ("nice", -job[self.nice]),
        ]
    }
}

impl Priority for Multifactor {
    fn configure(setup: &mut Setup) -> Result<Self> {
        let raw: Vec<String> = setup.list("raw")?;
        for name in &raw {
            if !["assoc", "partition", "qos", "tres"].contains(&name.as_str()) {
                return Err(format!(
                    "param `raw` takes assoc, partition, qos and tres, and not `{name}`"
                ));
            }
        }
        let is_raw = |name: &str| raw.iter().any(|raw| raw == name);
        let association =
            Ratio::of_priority(setup, "assoc", "association-priority", is_raw("assoc"))?;
        let partition = Ratio::of_priority(setup, "partition", "job-factor", is_raw("partition"))?;
        let qos = Ratio::of_priority(setup, "qos", "qos-priority", is_raw("qos"))?;
        let mut resources = Vec::new();
        for key in setup.keys() {
            if let Some(resource) = key.strip_prefix("weights.tres.") {
                resources.push(Ratio::of_resource(setup, resource, is_raw("tres"))?);
            }
        }
        resources.sort_by_key(|ratio| match ratio.name.as_str() {
            "cpu" => 0,
            "mem" => 1,
            "gres/gpu" => 2,
            _ => 3,
        });
        Ok(Self {
            age_weight: weight(setup, "weights.age")?,
            fairshare_weight: weight(setup, "weights.fairshare")?,
            size_weight: weight(setup, "weights.jobsize")?,
            max_age: seconds(&setup.param("max_age")?.unwrap_or("7d".to_owned()))
                .ok_or("param `max_age` must be a time of more than 0, such as 3600, 12h or 7d")?,
            favors_small: setup.flag("favor_small")?.unwrap_or(false),
            association,
            partition,
            qos,
            resources,
            eligible_since: setup.column("eligible-since"),
            fairshare: setup.column("fairshare"),
            hosts: setup.column("hosts"),
            slots: setup.column("slots"),
            site_factor: setup.column("site-factor"),
            nice: setup.column("nice"),
            now: setup.fact("now"),
            cluster_hosts: setup.fact("cluster.hosts"),
            cluster_slots: setup.fact("cluster.slots"),
        })
    }

    /// The lowest score is 1, because Slurm marks a held job with 0.
    fn score(&self, job: Row<'_>) -> f64 {
        let sum: f64 = self.terms(job).iter().map(|(_, value)| value).sum();
        sum.clamp(1.0, u32::MAX.into()).trunc()
    }

    /// Each resource is listed by itself, in place of the `tres` term.
    fn explain(&self, job: Row<'_>) -> Vec<Term> {
        let mut terms = Vec::new();
        for (name, value) in self.terms(job) {
            if name != "tres" {
                // Adding zero turns -0 into 0.
                terms.push(Term::new(name, value + 0.0));
            }
        }
        for ratio in &self.resources {
            terms.push(Term::new(&format!("tres.{}", ratio.name), ratio.value(job)));
        }
        terms
    }
}

capstan_policy::export_priority!(Multifactor);

#[test]
fn an_age_may_have_a_unit() {
    let read = ["90", "1.5h", "7d", "0", "NaN", "d"].map(seconds);
    assert_eq!(read, [Some(90.0), Some(5400.0), Some(604_800.0), None, None, None]);
}
