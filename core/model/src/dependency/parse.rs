//! Parses a dependency, as a submitter wrote it or as it was stored.

use std::{str::FromStr, time::Duration};

use super::{Dependency, Node, Question, TESTS, Target, Test};
use crate::{
    ParseError, TimeUnit, names, parse_duration,
    scanner::{Condition, MAX_DEPTH, Operator, Scanner},
};

/// Stored text may nest deeper than what was written. It has parentheses where the submitter relied
/// on precedence, and around the jobs that a name stood for.
const MAX_STORED_DEPTH: usize = 4 * MAX_DEPTH;

const SINGLETON: &str = "singleton";

impl Condition for Node<Target> {
    fn any(choices: Vec<Self>) -> Self {
        Self::joined(Self::Any, choices)
    }

    fn all(parts: Vec<Self>) -> Self {
        Self::joined(Self::All, parts)
    }

    fn not(inner: Self) -> Self {
        Self::Not(Box::new(inner))
    }

    fn test(scanner: &mut Scanner<'_>) -> Result<Self, String> {
        let (word, bare, is_paired) = target(scanner)?;
        if !scanner.eat("(") {
            let done = Question { test: Test::Done, bound: None, delay: Duration::ZERO, is_paired };
            return Ok(Self::Test(done, bare));
        }
        if word.eq_ignore_ascii_case(SINGLETON) {
            scanner.close()?;
            return Ok(Self::Singleton);
        }
        let known = TESTS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        let near = || names::did_you_mean(word, TESTS.iter().map(|it| it.0).chain([SINGLETON]));
        let &(_, test) = known.ok_or_else(|| format!("no test is called `{word}`{}", near()))?;
        let (_, target, is_paired) = target(scanner)?;
        let bound = bound(scanner, test)?;
        let delay = delay(scanner, test)?;
        scanner.close()?;
        Ok(Self::Test(Question { test, bound, delay, is_paired }, target))
    }
}

/// Parses a target. Also returns its text, which may turn out to be the name of a test, and whether
/// it has `[*]`.
fn target<'a>(scanner: &mut Scanner<'a>) -> Result<(&'a str, Target, bool), String> {
    let (written, is_quoted) = scanner.word("a job id or name", "-_.*[]/:+@")?;
    let word = written.strip_suffix("[*]").unwrap_or(written);
    // A number in quotes is a job's name.
    let target = match word.parse() {
        Ok(job) if !is_quoted => Target::Job(job),
        _ => Target::Named(names::simplify_pattern(word)),
    };
    Ok((word, target, word != written))
}

/// Parses the optional second argument of `started`, such as `, +10m`.
fn delay(scanner: &mut Scanner<'_>, test: Test) -> Result<Duration, String> {
    if test != Test::Started || !scanner.eat(",") {
        return Ok(Duration::ZERO);
    }
    if !scanner.eat("+") {
        return Err("write a delay as in started(12, +10m)".into());
    }
    let (word, _) = scanner.word("a duration", ".:")?;
    parse_duration(word, TimeUnit::Minutes).map_err(|error| error.to_string())
}

/// Parses a test's optional second argument, such as `, >= 5`. A `*` is the same as no argument.
fn bound(scanner: &mut Scanner<'_>, test: Test) -> Result<Option<(Operator, u64)>, String> {
    let takes_bound = !matches!(test, Test::Done | Test::Ended | Test::Started);
    if !takes_bound || !scanner.eat(",") || scanner.eat("*") {
        return Ok(None);
    }
    let operator = scanner.operator().unwrap_or(Operator::Equal);
    let (word, _) = scanner.word("a number", "")?;
    let number = word.parse().map_err(|_| format!("`{word}` is not a whole number"))?;
    Ok(Some((operator, number)))
}

impl FromStr for Dependency<Target> {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |hint| ParseError::new(text, "a dependency", hint);
        Node::read(text, MAX_DEPTH).map(Self).map_err(invalid)
    }
}

pub(super) fn resolved(text: &str) -> Result<Dependency, String> {
    Dependency(Node::read(text, MAX_STORED_DEPTH)?).resolve(|target| match target {
        Target::Job(job) => Ok(vec![*job]),
        Target::Named(name) => Err(format!("`{name}` is not a job's id")),
    })
}
