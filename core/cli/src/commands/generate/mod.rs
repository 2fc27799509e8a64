//! This module has the commands that generate files for every command: links, man pages and
//! completions.

mod completions;
mod dialects;
mod links;
mod man;

pub(crate) use completions::Completions;
pub(crate) use links::Links;
pub(crate) use man::Man;
