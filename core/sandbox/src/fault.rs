//! Describes a failed call to a policy, in text that is safe to log and to print.

use std::fmt;

use capstan_model::names::printable;
use wasmtime::WasmBacktrace;

const MAX_LINE_CHARS: usize = 400;

/// The failure of a call: a trap, an exceeded limit, a returned error or an invalid answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// What went wrong.
    pub cause: String,
    /// The guest's stack frames, each preceded by a line break. Only a trap has frames.
    pub backtrace: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl From<wasmtime::Error> for Fault {
    fn from(error: wasmtime::Error) -> Self {
        let mut backtrace = String::new();
        if let Some(frames) = error.downcast_ref::<WasmBacktrace>() {
            // The first line is wasmtime's heading.
            for frame in frames.to_string().lines().skip(1) {
                backtrace.push('\n');
                backtrace.push_str(&sanitize(frame));
            }
        }
        Self { cause: sanitize(&error.root_cause().to_string()), backtrace }
    }
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self { cause: sanitize(&cause), backtrace: String::new() }
    }
}

/// Shortens text that came from a guest, and escapes its control characters.
pub(crate) fn sanitize(text: &str) -> String {
    let shortened: String = text.chars().take(MAX_LINE_CHARS).collect();
    printable(&shortened).into()
}
