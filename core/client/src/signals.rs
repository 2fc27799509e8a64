//! This module catches signals, and reads their names.

use std::io;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

/// Catches signals from now on. They arrive on the returned channel, and no longer end this
/// process.
///
/// The channel has no limit. It grows by one number for each signal that the caller has yet to take,
/// and only this process's own user, its terminal or root can send those signals.
pub fn catch(signals: &[i32]) -> io::Result<mpsc::UnboundedReceiver<i32>> {
    let (sender, caught) = mpsc::unbounded_channel();
    for &number in signals {
        let mut each = signal(SignalKind::from_raw(number))?;
        let sender = sender.clone();
        tokio::spawn(
            async move { while each.recv().await.is_some() && sender.send(number).is_ok() {} },
        );
    }
    Ok(caught)
}

/// Reads a signal given by number, or by name in any case and with or without `SIG`.
pub fn signal_number(text: &str) -> Result<i32> {
    let name = text.to_ascii_uppercase();
    let named =
        || format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse::<Signal>().ok();
    text.parse()
        .ok()
        .or_else(|| Some(named()? as i32))
        .with_context(|| format!("`{text}` is not a signal; `ckill -l` lists them"))
}
