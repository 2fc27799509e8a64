//! Defines and evaluates the dependency language of `csub -w`: `done(12) && !exit("prepare*", >
//! 1)`.

mod counts;
mod parse;

use std::{collections::BTreeSet, fmt};

pub use counts::StateCounts;

use crate::{JobRef, scanner::Operator};

/// A condition on other jobs. A submitter may refer to jobs by name, as a [`Target`]. Once the
/// dependency is resolved, it has only their ids.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dependency<T = JobRef>(Node<T>);

/// The jobs that a test is about, as the submitter wrote them.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A job, a whole array or one element.
    Job(JobRef),
    /// The submitter's jobs whose names match this pattern, in which `*` stands for any text.
    Named(String),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Node<T> {
    Any(Vec<Self>),
    All(Vec<Self>),
    Not(Box<Self>),
    Test(Test, T, Option<(Operator, u64)>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Test {
    Done,
    Ended,
    Exit,
    Started,
    NumDone,
    NumEnded,
    NumExit,
    NumStart,
    NumHold,
    NumPend,
    NumRun,
}

/// The names of the tests. All but the last two, which are aliases, are in the order of [`Test`],
/// and are the names that are shown.
const TESTS: [(&str, Test); 13] = [
    ("done", Test::Done),
    ("ended", Test::Ended),
    ("exit", Test::Exit),
    ("started", Test::Started),
    ("numdone", Test::NumDone),
    ("numended", Test::NumEnded),
    ("numexit", Test::NumExit),
    ("numstart", Test::NumStart),
    ("numhold", Test::NumHold),
    ("numpend", Test::NumPend),
    ("numrun", Test::NumRun),
    ("post_done", Test::Done),
    ("post_err", Test::Exit),
];

impl<T> Node<T> {
    fn targets<'a>(&'a self, found: &mut Vec<&'a T>) {
        match self {
            Self::Any(parts) | Self::All(parts) => {
                for part in parts {
                    part.targets(found);
                }
            }
            Self::Not(inner) => inner.targets(found),
            Self::Test(_, target, _) => found.push(target),
        }
    }

    fn counts(&self) -> bool {
        match self {
            Self::Any(parts) | Self::All(parts) => parts.iter().any(Self::counts),
            Self::Not(inner) => inner.counts(),
            Self::Test(Test::Done | Test::Exit, ..) => false,
            Self::Test(Test::Ended | Test::Started, _, bound) => bound.is_some(),
            Self::Test(..) => true,
        }
    }

    fn resolve<E>(
        &self,
        find: &mut impl FnMut(&T) -> Result<Vec<JobRef>, E>,
    ) -> Result<Node<JobRef>, E> {
        let mut each =
            |parts: &[Self]| parts.iter().map(|p| p.resolve(find)).collect::<Result<_, _>>();
        Ok(match self {
            Self::Any(parts) => Node::Any(each(parts)?),
            Self::All(parts) => Node::All(each(parts)?),
            Self::Not(inner) => Node::Not(Box::new(inner.resolve(find)?)),
            Self::Test(test, target, bound) => {
                let jobs = find(target)?.into_iter();
                Node::joined(Node::All, jobs.map(|job| Node::Test(*test, job, *bound)).collect())
            }
        })
    }

    /// Joins parts with `Any` or `All`. A single part needs no joining.
    fn joined(join: fn(Vec<Self>) -> Self, mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 { parts.remove(0) } else { join(parts) }
    }
}

impl Node<Target> {
    fn without_repeats(self) -> Self {
        let distinct = |parts: Vec<Self>| {
            let mut seen = BTreeSet::new();
            let mut kept = Vec::new();
            for part in parts.into_iter().map(Self::without_repeats) {
                if seen.insert(part.clone()) {
                    kept.push(part);
                }
            }
            kept
        };
        match self {
            Self::Any(parts) => Self::joined(Self::Any, distinct(parts)),
            Self::All(parts) => Self::joined(Self::All, distinct(parts)),
            Self::Not(inner) => Self::Not(Box::new(inner.without_repeats())),
            test @ Self::Test(..) => test,
        }
    }
}

impl Dependency<Target> {
    /// Removes repeated parts, so that `a && a` becomes `a` and a repeated pattern is expanded only
    /// once.
    pub fn without_repeats(self) -> Self {
        Self(self.0.without_repeats())
    }
}

/// The present value of a condition.
#[derive(Clone, Copy)]
struct Truth {
    holds: bool,
    /// Whether `holds` can no longer change.
    is_final: bool,
}

impl Node<JobRef> {
    /// Evaluates the condition, given the counts of each target.
    fn evaluate(&self, counts_of: &impl Fn(JobRef) -> StateCounts) -> Truth {
        // One true part decides an `||`, and one false part an `&&`. The result is final if a
        // deciding part is final, or if every part is.
        let decided_by = |parts: &[Self], deciding: bool| {
            let values: Vec<_> = parts.iter().map(|part| part.evaluate(counts_of)).collect();
            let is_decided = values.iter().any(|part| part.holds == deciding);
            Truth {
                holds: if is_decided { deciding } else { !deciding },
                is_final: values.iter().any(|part| part.holds == deciding && part.is_final)
                    || values.iter().all(|part| part.is_final),
            }
        };
        match self {
            Self::Any(parts) => decided_by(parts, true),
            Self::All(parts) => decided_by(parts, false),
            Self::Not(inner) => {
                let inner = inner.evaluate(counts_of);
                Truth { holds: !inner.holds, ..inner }
            }
            Self::Test(test, job, bound) => test.evaluate(counts_of(*job), *bound),
        }
    }
}

impl Test {
    fn evaluate(self, counts: StateCounts, bound: Option<(Operator, u64)>) -> Truth {
        let ended = counts.done + counts.exited;
        let is_over = counts.live() == 0;
        let has_failed = counts.exited > 0;
        let count = match self {
            Self::Done => {
                return Truth { holds: is_over && !has_failed, is_final: is_over || has_failed };
            }
            Self::Exit => {
                let code_matches = match (bound, counts.exit_code) {
                    (None, _) => true,
                    (Some(_), None) => false,
                    (Some((operator, n)), Some(code)) => {
                        operator.holds(u64::from(code.unsigned_abs()).cmp(&n))
                    }
                };
                return Truth { holds: is_over && has_failed && code_matches, is_final: is_over };
            }
            Self::Ended | Self::NumEnded => ended,
            Self::Started | Self::NumStart => ended + counts.running,
            Self::NumDone => counts.done,
            Self::NumExit => counts.exited,
            Self::NumHold => counts.held,
            Self::NumPend => counts.pending,
            Self::NumRun => counts.running,
        };
        let holds = match bound {
            Some((operator, n)) => operator.holds(count.cmp(&n)),
            // Without a bound, the test must be true of every job of the target.
            None => count == ended + counts.live(),
        };
        Truth { holds, is_final: is_over }
    }
}

impl<T> Dependency<T> {
    /// Every target that the dependency mentions.
    pub fn targets(&self) -> Vec<&T> {
        let mut found = Vec::new();
        self.0.targets(&mut found);
        found
    }

    /// Whether the dependency tests how many of an array's elements are in some state.
    pub fn counts(&self) -> bool {
        self.0.counts()
    }

    /// Replaces each target by the jobs that `find` returns for it. All those jobs must pass the
    /// target's test.
    pub fn resolve<E>(
        &self,
        mut find: impl FnMut(&T) -> Result<Vec<JobRef>, E>,
    ) -> Result<Dependency, E> {
        self.0.resolve(&mut find).map(Dependency)
    }
}

impl Dependency {
    /// Returns `Some(true)` if the dependency is met, `None` if it is not met yet, and
    /// `Some(false)` if it never will be.
    pub fn verdict(&self, counts_of: impl Fn(JobRef) -> StateCounts) -> Option<bool> {
        let Truth { holds, is_final } = self.0.evaluate(&counts_of);
        (holds || is_final).then_some(holds)
    }

    /// Parses the text that `Display` wrote, in which every target is a job id.
    pub fn parse_resolved(text: &str) -> Result<Self, String> {
        parse::resolved(text)
    }
}

impl fmt::Display for Node<JobRef> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nested = |node: &Self| match node {
            Self::Any(_) | Self::All(_) => format!("({node})"),
            _ => node.to_string(),
        };
        let joined = |parts: &[Self], by| parts.iter().map(nested).collect::<Vec<_>>().join(by);
        match self {
            Self::Any(parts) => f.write_str(&joined(parts, " || ")),
            Self::All(parts) => f.write_str(&joined(parts, " && ")),
            Self::Not(inner) => write!(f, "!{}", nested(inner)),
            Self::Test(test, job, bound) => {
                write!(f, "{}({job}", TESTS[*test as usize].0)?;
                match bound {
                    Some((operator, n)) => write!(f, ", {} {n})", operator.token()),
                    None if *test as usize >= Test::NumDone as usize => f.write_str(", *)"),
                    None => f.write_str(")"),
                }
            }
        }
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(text: &str) -> Dependency {
        let find = |target: &Target| match target {
            Target::Job(job) => Ok::<_, ()>(vec![*job]),
            Target::Named(_) => Ok(vec![JobRef::plain(1), JobRef::plain(2)]),
        };
        text.parse::<Dependency<Target>>().unwrap().resolve(find).unwrap()
    }

    /// Job 1 is done, job 2 exited with 3, job 3 runs, and array 4 is part of the way through.
    fn verdict(text: &str) -> Option<bool> {
        resolved(text).verdict(|job| match job.id.0 {
            1 => StateCounts { done: 1, ..StateCounts::default() },
            2 => StateCounts { exited: 1, exit_code: Some(3), ..StateCounts::default() },
            3 => StateCounts { running: 1, ..StateCounts::default() },
            _ => StateCounts { done: 5, running: 2, pending: 3, ..StateCounts::default() },
        })
    }

    #[test]
    fn a_condition_is_met_open_or_lost() {
        for text in
            ["1", "ended(2)", "exit(2, >2)", "started(3)", "numdone(4, >=5)", "3 || 1", "!2"]
        {
            assert_eq!(verdict(text), Some(true), "{text}");
        }
        for text in ["3", "done(4)", "started(4)", "numdone(4, *)", "2 || 3", "exit(3)"] {
            assert_eq!(verdict(text), None, "{text}");
        }
        for text in ["2", "exit(1)", "exit(2, 4)", "3 && 2", "done('both*')", "!1"] {
            assert_eq!(verdict(text), Some(false), "{text}");
        }
    }

    #[test]
    fn whatever_is_accepted_is_read_back() {
        let nested = |opening: &str, times| {
            format!("{}both || both && both{}", opening.repeat(times), ")".repeat(times))
        };
        let tests = TESTS.map(|(name, _)| format!("{name}(7[2]) || {name}(both)")).join(" && ");
        let bounds = "exit(1, 3) || numrun(1, <= 2) && numdone(1, *) || numpend(1, != 0)";
        for text in [&nested("1 || 1 && (", 32), &nested("1 || 1 && !(", 16), &tests, bounds] {
            let dependency = resolved(text);
            assert_eq!(Dependency::parse_resolved(&dependency.to_string()), Ok(dependency));
        }
    }

    #[test]
    fn names_become_ids_and_mistakes_are_named() {
        let shown = resolved("ENDED(\"a b\") || !(5[2] && numrun(6,<3))").to_string();
        assert_eq!(shown, "(ended(1) && ended(2)) || !(done(5[2]) && numrun(6, < 3))");
        for (text, hint) in [("don(1)", "`done`"), ("done(1", "`)`"), ("1 2", "&&"), ("", "job id")]
        {
            let error = text.parse::<Dependency<Target>>().unwrap_err().to_string();
            assert!(error.contains(hint), "{error}");
        }
    }
}
