//! Lets a policy read its params, and ask for the columns and facts that it needs.

use std::{fmt::Display, str::FromStr};

use crate::{
    Column, Fact, Result,
    bindings::types::{Needs, Param},
};

/// The argument of a policy's `configure`.
///
/// A param that `configure` never asks for is refused, so a misspelt param does not go unnoticed.
pub struct Setup {
    params: Vec<Param>,
    asked: Vec<String>,
    needs: Needs,
}

impl Setup {
    pub(crate) fn run<P>(
        params: Vec<Param>,
        configure: fn(&mut Self) -> Result<P>,
    ) -> Result<(P, Needs)> {
        let needs = Needs { columns: Vec::new(), facts: Vec::new() };
        let mut setup = Self { params, asked: Vec::new(), needs };
        let policy = configure(&mut setup)?;
        let Some(unknown) = setup.params.iter().find(|p| !setup.asked.contains(&p.key)) else {
            return Ok((policy, setup.needs));
        };
        let known = if setup.asked.is_empty() { "none".into() } else { setup.asked.join(", ") };
        Err(format!("unknown param `{}`; this policy takes {known}", unknown.key))
    }

    /// Asks for a column, and returns the handle that reads it from a row.
    pub fn column(&mut self, name: &str) -> Column {
        Column(position_or_push(&mut self.needs.columns, name))
    }

    /// Asks for a fact, and returns the handle that reads it from a row or a table.
    pub fn fact(&mut self, name: &str) -> Fact {
        Fact(position_or_push(&mut self.needs.facts, name))
    }

    /// Reads a param that may be left out.
    pub fn param<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Option<T>> {
        let mut values = self.list(key)?;
        if values.len() > 1 {
            return Err(format!("param `{key}` takes one value, not a list"));
        }
        Ok(values.pop())
    }

    /// Reads a param that is yes or no, in any spelling that cb.yaml accepts.
    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        let read = |text: String| match &*text.to_lowercase() {
            "yes" | "y" | "true" => Ok(true),
            "no" | "n" | "false" => Ok(false),
            _ => Err(format!("param `{key}` is `{text}`: expected yes or no")),
        };
        self.param(key)?.map(read).transpose()
    }

    /// Reads a param that must be given.
    pub fn required<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<T> {
        self.param(key)?.ok_or_else(|| format!("param `{key}` is missing"))
    }

    /// Reads every item of a param that is a list.
    pub fn list<T: FromStr<Err: Display>>(&mut self, key: &str) -> Result<Vec<T>> {
        position_or_push(&mut self.asked, key);
        let parse = |param: &Param| {
            param
                .value
                .parse()
                .map_err(|error| format!("param `{key}` is `{}`: {error}", param.value))
        };
        self.params.iter().filter(|param| param.key == key).map(parse).collect()
    }

    /// Returns the keys of all params, for a policy whose keys the site chooses.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<_> = self.params.iter().map(|param| param.key.clone()).collect();
        keys.dedup();
        keys
    }
}

fn position_or_push(names: &mut Vec<String>, name: &str) -> usize {
    names.iter().position(|known| known == name).unwrap_or_else(|| {
        names.push(name.into());
        names.len() - 1
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::Trial;

    fn weight(params: &[(&str, &str)]) -> crate::Result<u32> {
        Trial::new(|setup| setup.required("weight"), params).map(|trial| trial.policy)
    }

    #[test]
    fn params_are_parsed_or_refused_by_name() {
        assert_eq!(weight(&[("weight", "3")]), Ok(3));
        assert_eq!(weight(&[]).unwrap_err(), "param `weight` is missing");
        assert!(weight(&[("weight", "x")]).unwrap_err().starts_with("param `weight` is `x`"));
        assert!(weight(&[("weight", "1"), ("weight", "2")]).unwrap_err().contains("one value"));
        assert_eq!(
            weight(&[("weight", "3"), ("wieght", "4")]).unwrap_err(),
            "unknown param `wieght`; this policy takes weight"
        );
    }
}
