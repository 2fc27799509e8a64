//! Collects the errors and warnings of one reading of the file.

use std::cell::{Cell, RefCell};

use capstan_model::text::MAX_MISTAKES;

use crate::{
    Diagnostic, FindModule,
    yaml::{Document, Step},
};

/// The most names that a file's ranges and groups may stand for in all.
pub(super) const MAX_EXPANDED_NAMES: usize = 10_000_000;

/// The diagnostics so far.
#[derive(Default)]
pub(crate) struct Report<'a> {
    /// Whether each is an error, its place, and its text.
    pub(super) found: RefCell<Vec<(bool, Vec<Step>, String)>>,
    pub(super) find_module: Option<FindModule<'a>>,
    pub(super) expanded_names: Cell<usize>,
}

impl<'a> Report<'a> {
    pub(crate) fn new(find_module: FindModule<'a>) -> Self {
        Self { find_module: Some(find_module), ..Self::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.found.borrow().len()
    }

    /// Adds its own to `diagnostics`. Finding a line costs a parse of the file, so not all may be shown.
    pub(crate) fn finish(
        self,
        document: &Document,
        mut diagnostics: Vec<Diagnostic>,
    ) -> Vec<Diagnostic> {
        let mut found = self.found.into_inner();
        found.sort_by_key(|(is_error, ..)| !is_error);
        let left_out = found.len().saturating_sub(MAX_MISTAKES);
        found.truncate(MAX_MISTAKES);
        let step = |step: &Step| match step {
            Step::Key(key, _) => format!("/{key}"),
            Step::Item(nth) => format!("/{nth}"),
        };
        diagnostics.extend(found.into_iter().map(|(is_error, path, message)| Diagnostic {
            is_error,
            line: document.line_of(&path),
            message,
            pointer: path.iter().map(step).collect(),
        }));
        diagnostics.sort_by_key(|diagnostic| diagnostic.line);
        if left_out > 0 {
            let more = Diagnostic::error(None, format!("{left_out} more are not shown"));
            diagnostics.push(Diagnostic { is_error: false, ..more });
        }
        diagnostics
    }
}
