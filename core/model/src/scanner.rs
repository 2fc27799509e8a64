//! The tokens that the condition languages share.

/// Text that is being read. Errors are hints for a [`ParseError`](crate::ParseError).
pub(crate) struct Scanner<'a> {
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { rest: text }
    }

    /// Takes `token` if it comes next.
    pub(crate) fn eat(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    pub(crate) fn expected(&self, what: &str) -> String {
        match self.rest.trim().chars().take(20).collect::<String>().as_str() {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} at `{rest}`"),
        }
    }

    /// Takes anything in quotes, or else letters, digits and `marks`. Says whether it was quoted.
    pub(crate) fn word(&mut self, what: &str, marks: &str) -> Result<(&'a str, bool), String> {
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote));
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

    /// Checks that nothing follows a whole condition.
    pub(crate) fn finish(&self) -> Result<(), String> {
        if self.rest.trim().is_empty() { Ok(()) } else { Err(self.expected("&& or ||")) }
    }
}
