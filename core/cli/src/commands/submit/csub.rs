//! This module implements `csub` and `bsub`, which differ in wording and in how they take a
//! command.

use anyhow::{Context, Result, bail, ensure};
use capstan_cli_kit::{
    draft::{Draft, Interactive},
    options::{HelpFooter, RawArgs, Style, Syntax},
    output,
    script::locate_refusal,
};
use capstan_client::{
    Client,
    task::{TaskIo, TaskSession},
    terminal,
};

use super::{
    job::{announcer, read_job},
    pack::pack,
};

/// Runs `csub` or `bsub`.
pub(crate) async fn submit(
    syntax: &Syntax<Draft>,
    client: Client,
    RawArgs { words }: RawArgs,
    footer: HelpFooter,
) -> Result<u8> {
    let mut given = Draft::default();
    let operands = syntax.read(&mut given, &words)?;
    if let Some(result) = syntax.print_help_or_version(&given, footer) {
        return result;
    }
    if let Some(file) = &given.pack {
        ensure!(operands.is_empty(), "-pack takes its commands from its file");
        return pack(syntax, &client, file, &words).await;
    }
    let (draft, job) = read_job(syntax, &client, &words, true).await?;
    let submitted = client.submit(vec![job]).await?.pop().unwrap_or_default();
    if let Some(why) = &submitted.refusal {
        let refusal = locate_refusal(&draft, &client, &why.message).await;
        bail!("{refusal}{} Job not submitted.", if refusal.ends_with('?') { "" } else { "." });
    }
    let id = submitted.id;
    let is_lsf = syntax.style == Style::Lsf;
    output::print_line(announcer(syntax, &draft)(&submitted))
        .with_context(|| format!("job {id} was submitted, but that cannot be printed"))?;
    if !draft.waits && draft.interactive.is_none() {
        return Ok(0);
    }
    capstan_api::runtime::await_runtime().await;
    if is_lsf {
        output::print_error("<<Waiting for dispatch ...>>");
    }
    if let Some(mode) = draft.interactive {
        if !is_lsf {
            output::print_error(format!("Job {id} is waiting to be started..."));
        }
        let task_io = TaskIo::here(draft.stdin.is_none()).when_started(move |host| {
            if is_lsf {
                output::print_error(format!("<<Starting on {host}>>"));
            } else {
                output::print_error(format!("Job {id} has started on host {host}."));
            }
        });
        let window = (mode != Interactive::Pipes).then(terminal::size);
        TaskSession::of_job(&client, id, window, task_io).run().await?;
    }
    let code = client.wait(id).await?;
    if is_lsf && draft.interactive.is_none() {
        output::print_error("<<Job is finished>>");
    }
    Ok(code)
}
