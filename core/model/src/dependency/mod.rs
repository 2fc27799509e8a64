//! The dependency language of `csub -w`: `done(12) && !exit("prepare*", > 1)`.

mod parse;

use std::{collections::BTreeSet, fmt};

use crate::{Job, JobRef, JobState, Phase, scanner::Operator};

/// A condition on other jobs. As written it may name them; as stored it has only their ids.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Dependency<T = JobRef>(Node<T>);

/// Whom a condition is about, as written.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A job, a whole array or one element.
    Job(JobRef),
    /// The submitter's jobs of this name, in which `*` stands for anything.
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

/// The first name of each is the one that is shown.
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

/// How many of a target's jobs are in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StateCounts {
    /// Waiting.
    pub pending: u64,
    /// Held.
    pub held: u64,
    /// Running or suspended.
    pub running: u64,
    /// Ended well.
    pub done: u64,
    /// Ended any other way.
    pub exited: u64,
    /// The exit code of one of those.
    pub exit_code: Option<i32>,
}

impl StateCounts {
    /// Counts in `job`, as far as it belongs to `target`.
    pub fn add(&mut self, job: &Job, target: JobRef) {
        *self.counter(job) += Self::share(job, target);
        if let (Phase::Ended(end), true) = (&job.phase, job.covers(target))
            && !end.is_success()
        {
            self.exit_code = end.exit.map(|exit| exit.code());
        }
    }

    /// Undoes [`Self::add`].
    pub fn remove(&mut self, job: &Job, target: JobRef) {
        let counter = self.counter(job);
        *counter = counter.saturating_sub(Self::share(job, target));
    }

    /// How many have not ended.
    pub fn live(&self) -> u64 {
        self.pending + self.held + self.running
    }

    /// All that a dependency can tell of it, unless that [counts](Dependency::counts).
    pub fn milestones(&self) -> (bool, bool, Option<Option<i32>>) {
        let have_all_started = self.pending + self.held == 0;
        (have_all_started, self.exited > 0, (self.live() == 0).then_some(self.exit_code))
    }

    fn share(job: &Job, target: JobRef) -> u64 {
        u64::from(job.covers(target)) * if target.index.is_some() { 1 } else { job.count() }
    }

    fn counter(&mut self, job: &Job) -> &mut u64 {
        match job.state() {
            JobState::Pend => &mut self.pending,
            JobState::Psusp => &mut self.held,
            JobState::Done => &mut self.done,
            JobState::Exit => &mut self.exited,
            _ => &mut self.running,
        }
    }
}

impl<T> Node<T> {
    fn targets<'a>(&'a self, found: &mut Vec<&'a T>) {
        match self {
            Self::Any(parts) | Self::All(parts) => parts.iter().for_each(|p| p.targets(found)),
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

    fn joined(join: fn(Vec<Self>) -> Self, mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 { parts.remove(0) } else { join(parts) }
    }
}

impl Node<Target> {
    fn without_repeats(self) -> Self {
        let distinct = |parts: Vec<Self>| {
            let mut seen = BTreeSet::new();
            let parts = parts.into_iter().map(Self::without_repeats);
            parts.filter(|part| seen.insert(part.clone())).collect()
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
    /// The same condition, in which `a && a` is `a`. A pattern is then expanded once.
    pub fn without_repeats(self) -> Self {
        Self(self.0.without_repeats())
    }
}

impl Node<JobRef> {
    /// Whether it holds now, and whether that is for good.
    fn judge(&self, tally: &impl Fn(JobRef) -> StateCounts) -> (bool, bool) {
        let decided_by = |parts: &[Self], deciding: bool| {
            let verdicts: Vec<_> = parts.iter().map(|part| part.judge(tally)).collect();
            let holds = verdicts.iter().any(|(holds, _)| *holds == deciding) == deciding;
            (holds, verdicts.contains(&(deciding, true)) || verdicts.iter().all(|v| v.1))
        };
        match self {
            Self::Any(parts) => decided_by(parts, true),
            Self::All(parts) => decided_by(parts, false),
            Self::Not(inner) => {
                let (holds, settled) = inner.judge(tally);
                (!holds, settled)
            }
            Self::Test(test, job, bound) => test.judge(tally(*job), *bound),
        }
    }
}

impl Test {
    fn judge(self, tally: StateCounts, bound: Option<(Operator, u64)>) -> (bool, bool) {
        let (ended, is_over) = (tally.done + tally.exited, tally.live() == 0);
        let within = |value: u64| bound.map(|(operator, n)| operator.holds(value.cmp(&n)));
        let count = match self {
            Self::Done => return (is_over && tally.exited == 0, is_over || tally.exited > 0),
            Self::Exit => {
                let code = tally.exit_code.and_then(|code| within(code.unsigned_abs().into()));
                return (is_over && tally.exited > 0 && code.unwrap_or(bound.is_none()), is_over);
            }
            Self::Ended | Self::NumEnded => ended,
            Self::Started | Self::NumStart => ended + tally.running,
            Self::NumDone => tally.done,
            Self::NumExit => tally.exited,
            Self::NumHold => tally.held,
            Self::NumPend => tally.pending,
            Self::NumRun => tally.running,
        };
        (within(count).unwrap_or(count == ended + tally.live()), is_over)
    }
}

impl<T> Dependency<T> {
    /// Every job that it is about.
    pub fn targets(&self) -> Vec<&T> {
        let mut found = Vec::new();
        self.0.targets(&mut found);
        found
    }

    /// Whether it goes by how many of an array's elements are in some state.
    pub fn counts(&self) -> bool {
        self.0.counts()
    }

    /// Replaces each target by the jobs that `find` gives for it, all of which must pass its test.
    pub fn resolve<E>(
        &self,
        mut find: impl FnMut(&T) -> Result<Vec<JobRef>, E>,
    ) -> Result<Dependency, E> {
        self.0.resolve(&mut find).map(Dependency)
    }
}

impl Dependency {
    /// `Some(true)` if it is met, `None` if not yet, and `Some(false)` if it never will be.
    pub fn verdict(&self, tally: impl Fn(JobRef) -> StateCounts) -> Option<bool> {
        let (holds, settled) = self.0.judge(&tally);
        (holds || settled).then_some(holds)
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
