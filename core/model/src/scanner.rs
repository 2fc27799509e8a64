//! Scans the tokens, comparisons and logic that `select[]` and dependencies have in common.

use std::cmp::Ordering;

/// How deep a condition that a person writes may nest.
pub(crate) const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operator {
    Equal,
    Unequal,
    AtLeast,
    AtMost,
    Above,
    Below,
}

/// The spellings of the operators. The first six are in the order of [`Operator`], and are the
/// spellings that are shown.
const OPERATORS: [(&str, Operator); 7] = [
    ("==", Operator::Equal),
    ("!=", Operator::Unequal),
    (">=", Operator::AtLeast),
    ("<=", Operator::AtMost),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("=", Operator::Equal),
];

impl Operator {
    /// Whether the comparison is true of a left side that has this order to the right side.
    pub(crate) fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::Unequal => order.is_ne(),
            Self::AtLeast => order.is_ge(),
            Self::AtMost => order.is_le(),
            Self::Above => order.is_gt(),
            Self::Below => order.is_lt(),
        }
    }

    pub(crate) fn token(self) -> &'static str {
        OPERATORS[self as usize].0
    }
}

/// A tree of a language's own tests, joined by `||`, `&&`, `!` and parentheses.
pub(crate) trait Condition: Sized {
    fn any(choices: Vec<Self>) -> Self;
    fn all(parts: Vec<Self>) -> Self;
    fn not(inner: Self) -> Self;
    fn test(scanner: &mut Scanner<'_>) -> Result<Self, String>;

    /// Parses a whole text.
    fn read(text: &str, max_depth: usize) -> Result<Self, String> {
        let mut scanner = Scanner { rest: text, max_depth };
        let root = scanner.choices(0)?;
        if scanner.rest.trim().is_empty() { Ok(root) } else { Err(scanner.expected("&& or ||")) }
    }
}

/// The text that remains to be parsed. Errors are hints for a [`ParseError`](crate::ParseError).
pub(crate) struct Scanner<'a> {
    rest: &'a str,
    max_depth: usize,
}

impl<'a> Scanner<'a> {
    /// Parses alternatives joined by `||`, each of which is terms joined by `&&`.
    fn choices<C: Condition>(&mut self, depth: usize) -> Result<C, String> {
        let mut choices = Vec::new();
        while choices.is_empty() || self.eat("||") {
            let mut parts = vec![self.term(depth)?];
            while self.eat("&&") {
                parts.push(self.term(depth)?);
            }
            choices.push(C::all(parts));
        }
        Ok(C::any(choices))
    }

    /// Parses a negation, a condition in parentheses, or a test.
    fn term<C: Condition>(&mut self, depth: usize) -> Result<C, String> {
        if depth > self.max_depth {
            Err(format!("it is nested more than {} deep", self.max_depth))
        } else if self.eat("!") {
            self.term(depth + 1).map(C::not)
        } else if self.eat("(") {
            let inner = self.choices(depth + 1)?;
            self.close()?;
            Ok(inner)
        } else {
            C::test(self)
        }
    }

    /// Takes a closing parenthesis, which must come next.
    pub(crate) fn close(&mut self) -> Result<(), String> {
        if self.eat(")") { Ok(()) } else { Err(self.expected("`)`")) }
    }

    pub(crate) fn operator(&mut self) -> Option<Operator> {
        for (token, operator) in OPERATORS {
            if self.eat(token) {
                return Some(operator);
            }
        }
        None
    }

    /// Takes `token` if it comes next.
    pub(crate) fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim().chars().take(20).collect::<String>().as_str() {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} at `{rest}`"),
        }
    }

    /// Takes any text in quotes, or else a run of letters, digits and `marks`. Also returns whether
    /// the word was quoted.
    pub(crate) fn word(&mut self, what: &str, marks: &str) -> Result<(&'a str, bool), String> {
        let quote = if self.eat("'") {
            Some("'")
        } else if self.eat("\"") {
            Some("\"")
        } else {
            None
        };
        let rest = self.rest.trim_start();
        let end = match quote {
            Some(quote) => rest.find(quote),
            None => rest.find(|c: char| !c.is_alphanumeric() && !marks.contains(c)),
        };
        let (word, tail) = rest.split_at(end.unwrap_or(rest.len()));
        self.rest = tail;
        if word.is_empty() || quote.is_some_and(|quote| !self.eat(quote)) {
            return Err(self.expected(what));
        }
        Ok((word, quote.is_some()))
    }
}
