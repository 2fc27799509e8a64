//! Collects the errors and warnings that are found while a file is read.

use std::cell::{Cell, RefCell};

use capstan_model::text::MAX_MISTAKES;

use crate::{
    Diagnostic, FindModule, Module,
    yaml::{Document, Step},
};

/// The most names that all of a file's ranges and groups together may stand for.
const MAX_EXPANDED_NAMES: usize = 10_000_000;

/// The state that all [`Field`](super::Field)s of a file share while the file is read.
#[derive(Default)]
pub(crate) struct Report<'a> {
    findings: RefCell<Vec<Finding>>,
    /// Checks that a policy module exists. With `None`, every module is taken to exist.
    find_module: Option<FindModule<'a>>,
    /// How many names the ranges and groups that have been read so far stand for.
    expanded_names: Cell<usize>,
}

/// An error or a warning whose line has not been looked up yet.
pub(super) struct Finding {
    pub(super) is_error: bool,
    pub(super) path: Vec<Step>,
    pub(super) message: String,
}

impl<'a> Report<'a> {
    pub(crate) fn new(find_module: FindModule<'a>) -> Self {
        Self { find_module: Some(find_module), ..Self::default() }
    }

    /// The number of errors and warnings so far.
    pub(crate) fn len(&self) -> usize {
        self.findings.borrow().len()
    }

    pub(super) fn add(&self, finding: Finding) {
        self.findings.borrow_mut().push(finding);
    }

    pub(super) fn find_module(&self, module: &Module) -> Result<(), String> {
        self.find_module.map_or(Ok(()), |find| find(module))
    }

    /// Counts expanded names. Only the call that crosses the limit fails, so that the limit is
    /// reported once.
    pub(super) fn count_expansion(&self, names: usize) -> Result<(), String> {
        let was_over_limit = self.is_over_expansion_limit();
        self.expanded_names.set(self.expanded_names.get().saturating_add(names));
        if self.is_over_expansion_limit() && !was_over_limit {
            return Err(format!(
                "the file's ranges and groups stand for more than {MAX_EXPANDED_NAMES} names in all"
            ));
        }
        Ok(())
    }

    pub(super) fn is_over_expansion_limit(&self) -> bool {
        self.expanded_names.get() > MAX_EXPANDED_NAMES
    }

    /// Merges the findings with the file's syntax errors, in the order of their lines. At most
    /// [`MAX_MISTAKES`] findings are kept, and errors are kept in preference to warnings.
    pub(crate) fn finish(
        self,
        document: &Document,
        syntax_errors: Vec<Diagnostic>,
    ) -> Vec<Diagnostic> {
        let mut findings = self.findings.into_inner();
        findings.sort_by_key(|finding| !finding.is_error);
        let omitted = findings.len().saturating_sub(MAX_MISTAKES);
        findings.truncate(MAX_MISTAKES);

        let mut diagnostics = syntax_errors;
        for Finding { is_error, path, message } in findings {
            let line = document.line_of(&path);
            diagnostics.push(Diagnostic { is_error, line, message, pointer: pointer(&path) });
        }
        diagnostics.sort_by_key(|diagnostic| diagnostic.line);
        if omitted > 0 {
            diagnostics.push(Diagnostic {
                is_error: false,
                line: None,
                message: format!("{omitted} more are not shown"),
                pointer: String::new(),
            });
        }
        diagnostics
    }
}

/// Writes a path in the form `/queues/0/hosts`.
fn pointer(path: &[Step]) -> String {
    let parts = path.iter().map(|step| match step {
        Step::Key { key, .. } => format!("/{key}"),
        Step::Item(index) => format!("/{index}"),
    });
    parts.collect()
}
