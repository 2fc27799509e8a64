//! Wraps the calls from a policy to Capstan, and stands in for Capstan in a native build.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc};

use crate::bindings::host;

const IN_SANDBOX: bool = cfg!(target_family = "wasm");

thread_local! {
    static TEXTS: RefCell<BTreeMap<u32, Rc<str>>> = const { RefCell::new(BTreeMap::new()) };
}

/// Writes a line to the controller's log, or to standard error in a native test.
pub fn log(line: &str) {
    if IN_SANDBOX { host::log(line) } else { eprintln!("{line}") }
}

/// Returns the string that a symbol stands for. Capstan is asked only once for each symbol.
pub(crate) fn text(symbol: u32) -> Rc<str> {
    let ask = || if IN_SANDBOX { host::text(symbol).into() } else { "".into() };
    TEXTS.with_borrow_mut(|texts| texts.entry(symbol).or_insert_with(ask).clone())
}

/// Gives a string a symbol for a native test, as Capstan would.
pub(crate) fn intern(text: &str) -> u32 {
    if text.is_empty() {
        return 0;
    }
    TEXTS.with_borrow_mut(|texts| {
        let known = texts.iter().find(|(_, known)| ***known == *text).map(|(&symbol, _)| symbol);
        let symbol = known.unwrap_or(texts.len() as u32 + 1);
        texts.insert(symbol, text.into());
        symbol
    })
}
