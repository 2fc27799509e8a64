//! Presents the input of a call as a table of rows.

use std::{ops::Index, rc::Rc};

use crate::{Keys, bindings::types, host};

/// The handle that reads a column, as `row[column]`. [`Setup::column`](crate::Setup::column) makes it.
#[derive(Debug, Clone, Copy)]
pub struct Column(pub(crate) usize);

/// The handle that reads a fact, as `row[fact]`. [`Setup::fact`](crate::Setup::fact) makes it.
#[derive(Debug, Clone, Copy)]
pub struct Fact(pub(crate) usize);

/// The input of one call.
pub struct Table(pub(crate) types::Table);

impl Table {
    /// Returns every row, in order.
    #[inline]
    pub fn rows(&self) -> impl DoubleEndedIterator<Item = Row<'_>> + ExactSizeIterator {
        (0..self.0.rows as usize).map(|number| self.row(number))
    }

    /// Returns one row. Reading from a row that does not exist panics.
    #[inline]
    pub fn row(&self, number: usize) -> Row<'_> {
        Row { table: self, number }
    }

    /// Returns all the values of a fact that is a list.
    pub fn list(&self, fact: Fact) -> &[f64] {
        &self.0.facts[fact.0]
    }

    /// Returns the row numbers in ascending order of their keys, without the rows for which `keys` returns `None`.
    ///
    /// # Panics
    /// Panics if a key is NaN. Capstan treats the panic as a fault, and preempts no job.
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
    /// Returns the row's position in the table, counting from 0.
    pub fn number(self) -> usize {
        self.number
    }

    /// Returns the table that the row belongs to.
    pub fn table(self) -> &'a Table {
        self.table
    }

    /// Returns the string in a text column or fact.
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
