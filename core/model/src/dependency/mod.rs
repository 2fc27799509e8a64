//! Defines the dependency language of `csub -w`: `done(12) && !exit("prepare*", > 1)`.

mod counts;
mod elements;
mod evaluate;
mod parse;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt, time::Duration};

pub use counts::StateCounts;
pub use elements::ElementStates;
pub use evaluate::Facts;

use crate::{JobId, JobRef, format_duration, scanner::Operator};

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
    Test(Question, T),
    /// The job is its owner's first of its name, and no other of that name has started.
    Singleton,
}

/// What a test asks about its target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Question {
    test: Test,
    /// What an exit code, or a number of elements, is compared with.
    bound: Option<(Operator, u64)>,
    /// How long ago the target must have started.
    delay: Duration,
    /// Whether the target has `[*]`. Each element of the dependent then asks only about its
    /// *counterpart*, which is the target's element of the same index.
    is_paired: bool,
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
    /// Adds the parts that have no parts of their own.
    fn leaves<'a>(&'a self, found: &mut Vec<&'a Self>) {
        match self {
            Self::Any(parts) | Self::All(parts) => {
                for part in parts {
                    part.leaves(found);
                }
            }
            Self::Not(inner) => inner.leaves(found),
            Self::Test(..) | Self::Singleton => found.push(self),
        }
    }

    /// A copy in which each test is replaced by what `replace` makes of it.
    fn map_tests<U, E>(
        &self,
        replace: &mut impl FnMut(Question, &T) -> Result<Node<U>, E>,
    ) -> Result<Node<U>, E> {
        let mut each = |parts: &[Self]| {
            parts.iter().map(|part| part.map_tests(replace)).collect::<Result<_, _>>()
        };
        Ok(match self {
            Self::Any(parts) => Node::Any(each(parts)?),
            Self::All(parts) => Node::All(each(parts)?),
            Self::Not(inner) => Node::Not(Box::new(inner.map_tests(replace)?)),
            Self::Test(question, target) => replace(*question, target)?,
            Self::Singleton => Node::Singleton,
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
            leaf @ (Self::Test(..) | Self::Singleton) => leaf,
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

impl<T> Dependency<T> {
    fn leaves(&self) -> Vec<&Node<T>> {
        let mut found = Vec::new();
        self.0.leaves(&mut found);
        found
    }

    fn tests(&self) -> impl Iterator<Item = (Question, &T)> {
        self.leaves().into_iter().filter_map(|leaf| match leaf {
            Node::Test(question, target) => Some((*question, target)),
            _ => None,
        })
    }

    /// Every target that the dependency mentions.
    pub fn targets(&self) -> Vec<&T> {
        self.tests().map(|(_, target)| target).collect()
    }

    /// Whether the dependency tests how many of an array's elements are in some state.
    pub fn counts(&self) -> bool {
        self.tests().any(|(question, _)| question.test >= Test::NumDone)
    }

    /// Whether the dependency has the test `singleton()`.
    pub fn has_singleton(&self) -> bool {
        self.leaves().into_iter().any(|leaf| matches!(leaf, Node::Singleton))
    }

    /// Replaces each target by the jobs that `find` returns for it. All those jobs must pass the
    /// target's test.
    pub fn resolve<E>(
        &self,
        mut find: impl FnMut(&T) -> Result<Vec<JobRef>, E>,
    ) -> Result<Dependency, E> {
        let resolved = self.0.map_tests(&mut |question, target| {
            let tests = find(target)?.into_iter().map(|job| {
                let is_paired = question.is_paired && job.index.is_none();
                Node::Test(Question { is_paired, ..question }, job)
            });
            Ok(Node::joined(Node::All, tests.collect()))
        });
        resolved.map(Dependency)
    }
}

impl Dependency {
    /// The targets without `[*]`, which are the same for every element of the dependent.
    pub fn unpaired_targets(&self) -> impl Iterator<Item = JobRef> {
        self.tests().filter(|(question, _)| !question.is_paired).map(|(_, target)| *target)
    }

    /// The targets with `[*]`.
    pub fn paired_arrays(&self) -> BTreeSet<JobId> {
        let paired = self.tests().filter(|(question, _)| question.is_paired);
        paired.map(|(_, target)| target.id).collect()
    }

    /// A copy without `[*]` after the `chosen` arrays. Their tests are about the element `index`
    /// instead, or with `None` about the whole array.
    pub fn unpaired(&self, chosen: impl Fn(JobId) -> bool, index: Option<u32>) -> Self {
        let Ok(node) = self.0.map_tests(&mut |question, target| {
            Ok::<_, std::convert::Infallible>(if question.is_paired && chosen(target.id) {
                Node::Test(Question { is_paired: false, ..question }, JobRef { index, ..*target })
            } else {
                Node::Test(question, *target)
            })
        });
        Self(node)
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
            Self::Singleton => f.write_str("singleton()"),
            Self::Test(Question { test, bound, delay, is_paired }, job) => {
                let pairing = if *is_paired { "[*]" } else { "" };
                write!(f, "{}({job}{pairing}", TESTS[*test as usize].0)?;
                match bound {
                    Some((operator, n)) => write!(f, ", {} {n})", operator.token()),
                    None if *test >= Test::NumDone => f.write_str(", *)"),
                    None if !delay.is_zero() => write!(f, ", +{})", format_duration(*delay)),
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
