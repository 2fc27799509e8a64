//! This module implements `capstan policy replay`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use capstan_cli_kit::{FAILED, output};
use capstan_sandbox::{Input, Replayed, Sandbox, SavedCall};
use clap::Args;
use tracing::level_filters::LevelFilter;

use super::module::{compile, param};
use crate::commands::daemon::Log;

const SHOWN_ROWS: usize = 20;

/// Make a call that failed again, from the file that `csadmin policies` names
///
/// The file has the module too, so no cluster is needed. The command fails if the call does.
#[derive(Args)]
pub(crate) struct Replay {
    /// The saved call
    file: PathBuf,
    /// Give the input to this component instead, such as a mended one
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
    /// Its params, in place of those that were saved
    #[arg(short, long = "param", value_name = "KEY=VALUE", value_parser = param)]
    params: Vec<(String, String)>,
    /// Show every row of the input, and not only the first 20
    #[arg(long)]
    all: bool,
}

/// Lays out the first `most` rows of a call's input, with the policy's answer for each row if the
/// policy answered.
fn rows(input: &Input, most: usize, answers: Option<Vec<String>>) -> Vec<String> {
    let mut heading = vec!["row".to_owned()];
    heading.extend(input.columns.keys().cloned());
    if answers.is_some() {
        heading.push("answer".into());
    }
    let mut cells = vec![heading];
    for row in 0..most {
        let mut line = vec![row.to_string()];
        line.extend(input.columns.iter().map(|(name, values)| input.show(name, values[row])));
        if let Some(answers) = &answers {
            line.push(answers[row].clone());
        }
        cells.push(line);
    }
    let mut lines = output::grid(cells, |_| true);
    if input.rows > most {
        lines.push(format!("and {} more rows, which --all shows", input.rows - most));
    }
    lines
}

impl Replay {
    pub(crate) fn run(self) -> Result<u8> {
        Log::default().start(LevelFilter::INFO)?;
        let name = self.file.display();
        let bytes = capstan_server::read_module(&self.file)
            .with_context(|| format!("cannot read {name}"))?;
        let mut call = SavedCall::parse(&bytes)
            .map_err(|why| anyhow!("{name} is not a saved fault: {why}"))?;
        if !self.params.is_empty() {
            call.choice.params.clone_from(&self.params);
        }
        let sandbox = Sandbox::for_user()?;
        let input = &call.input;
        let compiled = match &self.module {
            Some(module) => compile(&sandbox, module)?,
            None => sandbox
                .compile(&call.component)
                .map_err(|why| anyhow!("the module in {name}: {why}"))?,
        };
        let time = output::local_time(call.at.as_secs_f64(), "%F %T");
        output::print_line(format!(
            "At {time} the {} policy `{}` of queue `{}` failed: {}",
            call.kind, call.choice.module, call.queue, call.cause
        ))?;
        output::print_lines(
            call.choice.params.iter().map(|(key, value)| format!("param {key}: {value}")),
        )?;
        let fact = |(name, values): (&String, &Vec<f64>)| {
            format!(
                "fact {name}: {}",
                values.iter().map(|value| input.show(name, *value)).collect::<Vec<_>>().join(" ")
            )
        };
        output::print_lines(input.facts.iter().map(fact))?;

        let replayed = call.replay(compiled);
        let most = if self.all { input.rows } else { input.rows.min(SHOWN_ROWS) };
        let answers = if let Ok(Replayed::Decided(answer)) = &replayed {
            Some(answer.describe(0..most).collect())
        } else {
            None
        };
        output::print_lines(rows(input, most, answers))?;
        match replayed {
            Ok(Replayed::Decided(_)) => output::print_line("It does not fail now.").map(|()| 0),
            Ok(Replayed::Explained(terms)) => {
                output::print_line(format!("It does not fail now, and explains with {terms:?}"))
                    .map(|()| 0)
            }
            Err(fault) => {
                let how =
                    if fault.cause == call.cause { "in the same way" } else { "in another way" };
                output::print_lines(
                    format!("It fails again, {how}: {fault}{}", fault.backtrace).lines(),
                )
                .map(|()| FAILED)
            }
        }
    }
}
