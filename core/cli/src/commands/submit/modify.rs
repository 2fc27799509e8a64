//! This module implements `cmod` and `bmod`.

use anyhow::{Result, bail};
use capstan_api::v1::{
    self,
    control_request::{Action, Reach},
};
use capstan_cli_kit::{
    draft::Draft,
    filters::JobFilters,
    options::{HelpFooter, RawArgs, Style, Syntax},
};
use capstan_client::Client;

use crate::commands::control;

/// Runs `cmod` or `bmod`.
pub(crate) async fn modify(
    syntax: &Syntax<Draft>,
    client: Client,
    RawArgs { words }: RawArgs,
    footer: HelpFooter,
) -> Result<u8> {
    let mut draft = Draft::default();
    let mut jobs = Vec::new();
    let mut rest = &words[..];
    while let [job, after @ ..] = syntax.read(&mut draft, rest)? {
        jobs.push(job.to_string_lossy().into_owned());
        rest = after;
    }
    if let Some(result) = syntax.print_help_or_version(&draft, footer) {
        return result;
    }
    if jobs.is_empty() || draft.options == v1::JobOptions::default() {
        bail!("give what to change and a job, as in `{} -W 2h 12`", syntax.name());
    }
    if !draft.indices.is_empty() {
        bail!("an array's indices cannot be changed");
    }
    draft.print_warnings(syntax.name());
    let done = if syntax.style == Style::Lsf {
        "Parameters of job <{}> are being changed"
    } else {
        "Job <{}> has its parameters changed"
    };
    let filter = JobFilters::default().with(jobs);
    control::act(&client, filter, Reach::Selected, Action::Modify(draft.options), done).await
}
