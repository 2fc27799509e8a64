//! Collects the errors and warnings that checking a configuration finds.

use std::fmt;

use capstan_config::Diagnostic;

/// What is wrong with a configuration. Each entry is a line that names its file.
#[derive(Debug, Default)]
pub struct Findings {
    /// The mistakes that stop the configuration from being used.
    pub errors: Vec<String>,
    /// The mistakes that the configuration can be used with.
    pub warnings: Vec<String>,
}

/// The text includes the warnings, since a misspelt key is often the cause of an error.
impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let warnings = self.warnings.iter().map(|warning| format!("warning: {warning}"));
        let lines: Vec<_> = warnings.chain(self.errors.iter().cloned()).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl Findings {
    /// Findings that consist of a single error.
    pub(crate) fn error(error: String) -> Self {
        Self { errors: vec![error], warnings: Vec::new() }
    }

    /// Sorts the parser's diagnostics into errors and warnings. `origin` names the file.
    pub(crate) fn of(origin: &str, diagnostics: Vec<Diagnostic>) -> Self {
        let mut findings = Self::default();
        for diagnostic in diagnostics {
            let line = format!("{origin}: {diagnostic}");
            if diagnostic.is_error {
                findings.errors.push(line);
            } else {
                findings.warnings.push(line);
            }
        }
        findings
    }
}
