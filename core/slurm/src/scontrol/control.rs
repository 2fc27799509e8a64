//! This module applies an action of `scontrol` to jobs, and reports refusals as Slurm does.

use anyhow::Result;
use capstan_api::v1::{self, control_request::Action};
use capstan_cli_kit::output;
use capstan_client::Client;

use crate::compat::FAILED;

/// Applies an action to jobs, reports each refusal in Slurm's words, and returns the exit status.
pub(super) async fn act(client: &Client, jobs: Vec<String>, action: Action) -> Result<u8> {
    let mut code = 0;
    for v1::Controlled { selector, refusal } in client.control(jobs, action).await? {
        let Some(refusal) = refusal else { continue };
        let why = match refusal.kind() {
            v1::refusal::Kind::NotFound => "Invalid job id specified",
            // An older controller sends no cause, so its message is shown whole.
            _ if refusal.cause.is_empty() => &refusal.message,
            _ => &refusal.cause,
        };
        output::print_error(format!("{why} for job {selector}"));
        code = FAILED;
    }
    Ok(code)
}
