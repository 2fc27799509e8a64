//! A call's input, seen a row at a time.

use std::{ops::Index, rc::Rc};

use crate::{Keys, bindings::types, host};

/// Reads one column: `row[column]`. Made by [`Setup::column`](crate::Setup::column).
#[derive(Debug, Clone, Copy)]
pub struct Column(pub(crate) usize);

/// Reads one fact: `row[fact]`. Made by [`Setup::fact`](crate::Setup::fact).
#[derive(Debug, Clone, Copy)]
pub struct Fact(pub(crate) usize);

/// The input of one call.
pub struct Table(pub(crate) types::Table);

impl Table {
    /// Every row, in order.
    #[inline]
    pub fn rows(&self) -> impl DoubleEndedIterator<Item = Row<'_>> + ExactSizeIterator {
        (0..self.0.rows as usize).map(|number| self.row(number))
    }

    /// One row. Reading from a row that does not exist panics.
    #[inline]
    pub fn row(&self, number: usize) -> Row<'_> {
        Row { table: self, number }
    }

    /// All the values of a fact that is a list.
    pub fn list(&self, fact: Fact) -> &[f64] {
        &self.0.facts[fact.0]
    }

    /// Row numbers by ascending keys, without the rows for which `keys` gives `None`.
    ///
    /// # Panics
    /// If a key is NaN. In Capstan that is a fault, so nobody is displaced.
    pub fn sorted_by(&self, keys: impl Fn(Row<'_>) -> Option<Keys>) -> Vec<u32> {
        let keyed = self.rows().filter_map(|row| Some((keys(row)?, row.number as u32)));
        let mut keyed: Vec<_> = keyed.collect();
        assert!(!keyed.iter().any(|(keys, _)| keys.has_nan()), "a sort key is NaN");
        keyed.sort_by(|(a, _), (b, _)| a.compare(b));
        keyed.into_iter().map(|(_, number)| number).collect()
    }
}

/// One job, host or node of a share tree. Index it with a [`Column`] or a [`Fact`].
#[derive(Clone, Copy)]
pub struct Row<'a> {
    table: &'a Table,
    number: usize,
}

impl<'a> Row<'a> {
    /// Its place in the table.
    pub fn number(self) -> usize {
        self.number
    }

    /// The table that it is part of.
    pub fn table(self) -> &'a Table {
        self.table
    }

    /// The string in a text column or fact.
    pub fn text<H>(self, handle: H) -> Rc<str>
    where
        Self: Index<H, Output = f64>,
    {
        host::text(self[handle] as u32)
    }

    /// Whether a yes-or-no column says yes.
    #[inline]
    pub fn is(self, column: Column) -> bool {
        self[column] != 0.0
    }
}

impl Index<Column> for Row<'_> {
    type Output = f64;

    #[inline]
    fn index(&self, column: Column) -> &f64 {
        &self.table.0.columns[column.0][self.number]
    }
}

impl Index<Fact> for Row<'_> {
    type Output = f64;

    #[inline]
    fn index(&self, fact: Fact) -> &f64 {
        &self.table.0.facts[fact.0][0]
    }
}
