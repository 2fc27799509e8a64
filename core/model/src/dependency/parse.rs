//! Reads a dependency.

use std::str::FromStr;

use super::{Dependency, Node, OPERATORS, Operator, TESTS, Target, Test};
use crate::{ParseError, names, scanner::Scanner};

const MAX_DEPTH: usize = 32;

struct Parser<'a>(Scanner<'a>);

impl Parser<'_> {
    fn any(&mut self, depth: usize) -> Result<Node<Target>, String> {
        let mut choices = Vec::new();
        while choices.is_empty() || self.0.eat("||") {
            let mut parts = vec![self.term(depth)?];
            while self.0.eat("&&") {
                parts.push(self.term(depth)?);
            }
            choices.push(Node::joined(Node::All, parts));
        }
        Ok(Node::joined(Node::Any, choices))
    }

    fn term(&mut self, depth: usize) -> Result<Node<Target>, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        if self.0.eat("!") {
            return Ok(Node::Not(Box::new(self.term(depth + 1)?)));
        }
        let node = if self.0.eat("(") {
            self.any(depth + 1)?
        } else {
            let (word, target) = self.target()?;
            if !self.0.eat("(") {
                return Ok(Node::Test(Test::Done, target, None));
            }
            let known = TESTS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word));
            let near = || names::did_you_mean(&word, TESTS.map(|(name, _)| name));
            let (_, test) = known.ok_or_else(|| format!("no test is called `{word}`{}", near()))?;
            Node::Test(*test, self.target()?.1, self.bound(*test)?)
        };
        if self.0.eat(")") { Ok(node) } else { Err(self.0.expected("`)`")) }
    }

    fn target(&mut self) -> Result<(String, Target), String> {
        let (word, is_quoted) = self.0.word("a job id or name", "-_.*[]/:+@")?;
        let word = word.strip_suffix("[*]").unwrap_or(word);
        let job = word.parse().ok().filter(|_| !is_quoted);
        Ok((word.into(), job.map_or(Target::Named(word.into()), Target::Job)))
    }

    fn bound(&mut self, test: Test) -> Result<Option<(Operator, u64)>, String> {
        let takes_one = !matches!(test, Test::Done | Test::Ended | Test::Started);
        if !takes_one || !self.0.eat(",") || self.0.eat("*") {
            return Ok(None);
        }
        let operator = OPERATORS.into_iter().find(|(token, _)| self.0.eat(token));
        let (word, _) = self.0.word("a number", "")?;
        let number = word.parse().map_err(|_| format!("`{word}` is not a whole number"))?;
        Ok(Some((operator.map_or(Operator::Equal, |(_, operator)| operator), number)))
    }
}

impl FromStr for Dependency<Target> {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut parser = Parser(Scanner::new(text));
        let root = parser.any(0).and_then(|root| parser.0.finish().map(|()| root));
        root.map(Self).map_err(|hint| ParseError::new(text, "a dependency", hint))
    }
}
