//! This module reads a policy's params and compiles its module, for `check`, `replay` and the
//! simulator.

use std::{path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use capstan_cli_kit::output;
use capstan_config::Module;
use capstan_sandbox::{Compiled, Sandbox};

/// Reads `KEY=VALUE`.
pub(crate) fn param(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write it as KEY=VALUE".into())
}

/// Compiles a module's file, or else the built-in policy of that name.
pub(super) fn compile(sandbox: &Sandbox, module: &Path) -> Result<Arc<Compiled>> {
    let name = module.to_string_lossy();
    let bytes = match Module::named(&name) {
        Module::BuiltIn(name) if !module.exists() => {
            capstan_sandbox::built_in(&name).map(<[u8]>::to_vec)
        }
        _ => capstan_server::read_module(module)
            .map_err(|error| format!("it cannot be read: {error}")),
    };
    let _notice = output::notice_if_slow(format!("Compiling {name}, which is done once..."));
    bytes.and_then(|bytes| sandbox.compile(&bytes)).map_err(|why| anyhow!("{name}: {why}"))
}
