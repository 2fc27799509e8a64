//! Implements Slurm's multifactor priority: a weighted sum of factors from 0 to 1, plus the site factor, minus the nice value.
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
    part: Column,
    /// The fact that the column is divided by, or `None` to use the column as it is.
    whole: Option<Fact>,
}

impl Ratio {
    fn new(
        setup: &mut Setup,
        name: &str,
        weight: f64,
        (part, whole): (&str, &str),
        is_raw: bool,
    ) -> Self {
        Self {
            name: name.into(),
            weight,
            part: setup.column(part),
            whole: (!is_raw).then(|| setup.fact(whole)),
        }
    }

    fn of(&self, job: Row<'_>) -> f64 {
        self.weight * self.whole.map_or(job[self.part], |whole| part(job[self.part], job[whole]))
    }
}

fn part(own: f64, whole: f64) -> f64 {
    if whole > 0.0 { own / whole } else { 0.0 }
}

/// The `multifactor` priority policy.
pub struct Multifactor {
    /// The weights of age, fair share and job size.
    weights: [f64; 3],
    max_age: f64,
    favors_small: bool,
    /// The association, partition and QOS factors.
    priorities: [Ratio; 3],
    resources: Vec<Ratio>,
    /// The columns `eligible-since`, `fairshare`, `hosts`, `slots`, `site-factor` and `nice`, in that order.
    columns: [Column; 6],
    /// The facts `now`, `cluster.hosts` and `cluster.slots`, in that order.
    facts: [Fact; 3],
}

fn weight(setup: &mut Setup, key: &str) -> Result<f64> {
    Some(setup.param(key)?.unwrap_or(0.0))
        .filter(|weight: &f64| weight.is_finite())
        .ok_or(format!("param `{key}` must be a finite number"))
}

impl Multifactor {
    /// A job's terms, in the order in which Slurm adds them, so that the sum rounds as it does there.
    fn terms(&self, job: Row<'_>) -> [(&'static str, f64); 9] {
        let ([since, fairshare, hosts, slots, site, nice], [now, all_hosts, all_slots]) =
            (self.columns.map(|it| job[it]), self.facts.map(|it| job[it]));
        let size = |own: f64, all: f64| part(if self.favors_small { all - own } else { own }, all);
        let [age_weight, fairshare_weight, size_weight] = self.weights;
        let [association, partition, qos] = self.priorities.each_ref().map(|ratio| ratio.of(job));
        [
            ("age", age_weight * ((now - since) / self.max_age).clamp(0.0, 1.0)),
            ("assoc", association),
            ("fairshare", fairshare_weight * fairshare.clamp(0.0, 1.0)),
            (
                "jobsize",
                size_weight
                    * ((size(hosts, all_hosts) + size(slots, all_slots)) / 2.0).clamp(0.0, 1.0),
            ),
            ("partition", partition),
            ("qos", qos),
            ("tres", self.resources.iter().map(|ratio| ratio.of(job)).sum()),
            ("site", site),
            ("nice", -nice),
        ]
    }
}

/// Reads a time such as `12h` as seconds. A number without a unit is seconds already.
fn seconds(text: &str) -> Option<f64> {
    let units = [("d", 86_400.0), ("h", 3600.0), ("m", 60.0), ("s", 1.0), ("", 1.0)];
    let (number, unit) =
        units.iter().find_map(|(name, unit)| Some((text.strip_suffix(name)?, unit)))?;
    Some(number.parse::<f64>().ok()? * unit).filter(|seconds| *seconds > 0.0)
}

impl Priority for Multifactor {
    fn configure(setup: &mut Setup) -> Result<Self> {
        let raw: Vec<String> = setup.list("raw")?;
        if let Some(odd) =
            raw.iter().find(|name| !["assoc", "partition", "qos", "tres"].contains(&name.as_str()))
        {
            return Err(format!(
                "param `raw` takes assoc, partition, qos and tres, and not `{odd}`"
            ));
        }
        let is_raw = |name: &str| raw.iter().any(|raw| raw == name);
        let mut priority = |name: &str, column: &str, largest: &str| {
            let weight = weight(setup, &format!("weights.{name}"))?;
            Result::Ok(Ratio::new(setup, name, weight, (column, largest), is_raw(name)))
        };
        let priorities = [
            priority("assoc", "association-priority", "max.association-priority")?,
            priority("partition", "job-factor", "max.job-factor")?,
            priority("qos", "qos-priority", "max.qos-priority")?,
        ];
        let mut resources = Vec::new();
        for key in setup.keys() {
            let Some(name) = key.strip_prefix("weights.tres.") else { continue };
            let (shown, column) = match name {
                "cpu" => (name.into(), "slots".into()),
                "mem" => (name.into(), "memory".into()),
                "gpu" => ("gres/gpu".into(), "gpus".into()),
                _ => (name.to_owned(), format!("resource.{name}")),
            };
            let weight = weight(setup, &key)?;
            resources.push(Ratio::new(
                setup,
                &shown,
                weight,
                (&column, &format!("queue.{column}")),
                is_raw("tres"),
            ));
        }
        resources.sort_by_key(|ratio| {
            ["gres/gpu", "mem", "cpu"]
                .iter()
                .position(|name| *name == ratio.name)
                .map_or(3, |at| 2 - at)
        });
        Ok(Self {
            weights: [
                weight(setup, "weights.age")?,
                weight(setup, "weights.fairshare")?,
                weight(setup, "weights.jobsize")?,
            ],
            max_age: seconds(&setup.param("max_age")?.unwrap_or("7d".to_owned()))
                .ok_or("param `max_age` must be a time of more than 0, such as 3600, 12h or 7d")?,
            favors_small: setup.flag("favor_small")?.unwrap_or(false),
            priorities,
            resources,
            columns: ["eligible-since", "fairshare", "hosts", "slots", "site-factor", "nice"]
                .map(|name| setup.column(name)),
            facts: ["now", "cluster.hosts", "cluster.slots"].map(|name| setup.fact(name)),
        })
    }

    /// The lowest score is 1, because Slurm marks a held job with 0.
    fn score(&self, job: Row<'_>) -> f64 {
        self.terms(job)
            .iter()
            .map(|(_, value)| value)
            .sum::<f64>()
            .clamp(1.0, u32::MAX.into())
            .trunc()
    }

    fn explain(&self, job: Row<'_>) -> Vec<Term> {
        let resources = self
            .resources
            .iter()
            .map(|ratio| Term::new(&format!("tres.{}", ratio.name), ratio.of(job)));
        self.terms(job)
            .iter()
            .filter(|(name, _)| *name != "tres")
            .map(|(name, value)| Term::new(name, value + 0.0))
            .chain(resources)
            .collect()
    }
}

capstan_policy::export_priority!(Multifactor);

#[test]
fn an_age_may_have_a_unit() {
    let read = ["90", "1.5h", "7d", "0", "NaN", "d"].map(seconds);
    assert_eq!(read, [Some(90.0), Some(5400.0), Some(604_800.0), None, None, None]);
}
