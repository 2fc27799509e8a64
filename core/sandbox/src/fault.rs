//! Describes a failed call to a policy.

use std::fmt;

use capstan_model::names::printable;
use wasmtime::WasmBacktrace;

const MAX_LINE_CHARS: usize = 400;

/// A call that failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// What went wrong.
    pub cause: String,
    /// The guest's frames, each after a line break.
    pub backtrace: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl From<wasmtime::Error> for Fault {
    fn from(error: wasmtime::Error) -> Self {
        let frames =
            error.downcast_ref::<WasmBacktrace>().map(ToString::to_string).unwrap_or_default();
        Self {
            cause: clip(&error.root_cause().to_string()),
            backtrace: frames.lines().skip(1).map(|frame| format!("\n{}", clip(frame))).collect(),
        }
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self { cause: clip(&cause), backtrace: String::new() }
    }
}

/// A guest's text, cut short and made safe to print.
pub(crate) fn clip(text: &str) -> String {
    printable(&text.chars().take(MAX_LINE_CHARS).collect::<String>()).into()
}
