//! Reads a dependency, as it was written or as it was stored.

use std::str::FromStr;

use super::{Dependency, Node, TESTS, Target, Test};
use crate::{
    ParseError, names,
    scanner::{Condition, MAX_DEPTH, Operator, Scanner},
};

/// The stored form has parentheses where precedence did for them, and around what a name stood for.
const MAX_STORED_DEPTH: usize = 4 * MAX_DEPTH;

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
        let (word, bare) = target(scanner)?;
        if !scanner.eat("(") {
            return Ok(Self::Test(Test::Done, bare, None));
        }
        let known = TESTS.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
        let near = || names::did_you_mean(word, TESTS.map(|(name, _)| name));
        let (_, test) = known.ok_or_else(|| format!("no test is called `{word}`{}", near()))?;
        let node = Self::Test(*test, target(scanner)?.1, bound(scanner, *test)?);
        scanner.close().map(|()| node)
    }
}

fn target<'a>(scanner: &mut Scanner<'a>) -> Result<(&'a str, Target), String> {
    let (word, is_quoted) = scanner.word("a job id or name", "-_.*[]/:+@")?;
    let word = word.strip_suffix("[*]").unwrap_or(word);
    let job = word.parse().ok().filter(|_| !is_quoted);
    Ok((word, job.map_or_else(|| Target::Named(names::simplify_pattern(word)), Target::Job)))
}

fn bound(scanner: &mut Scanner<'_>, test: Test) -> Result<Option<(Operator, u64)>, String> {
    let takes_one = !matches!(test, Test::Done | Test::Ended | Test::Started);
    if !takes_one || !scanner.eat(",") || scanner.eat("*") {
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

impl Dependency {
    /// Reads the text that `Display` wrote, in which every target is a job id.
    pub fn parse_resolved(text: &str) -> Result<Self, String> {
        Dependency(Node::read(text, MAX_STORED_DEPTH)?).resolve(|target| match target {
            Target::Job(job) => Ok(vec![*job]),
            Target::Named(name) => Err(format!("`{name}` is not a job's id")),
        })
    }
}
