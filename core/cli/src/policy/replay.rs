//! `capstan policy replay`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use capstan_sandbox::{Input, Replayed, Sandbox, SavedCall};
use clap::Args;
use tracing::level_filters::LevelFilter;

use crate::{FAILED, output};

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
    #[arg(short, long = "param", value_name = "KEY=VALUE", value_parser = super::param)]
    params: Vec<(String, String)>,
    /// Show every row of the input, and not only the first 20
    #[arg(long)]
    all: bool,
}

/// The first so many rows, with what the policy made of each if it answered.
fn rows(input: &Input, most: usize, answers: Option<Vec<String>>) -> Vec<String> {
    let heading = ["row"]
        .into_iter()
        .chain(input.columns.keys().map(String::as_str))
        .chain(answers.as_ref().map(|_| "answer"));
    let line = |row: usize| {
        let cells = input.columns.iter().map(|(name, values)| input.show(name, values[row]));
        [row.to_string()]
            .into_iter()
            .chain(cells)
            .chain(answers.as_ref().map(|all| all[row].clone()))
            .collect()
    };
    let lines = [heading.map(String::from).collect()].into_iter().chain((0..most).map(line));
    let more = (input.rows > most)
        .then(|| format!("and {} more rows, which --all shows", input.rows - most));
    output::grid(lines.collect(), |_| true).into_iter().chain(more).collect()
}

impl Replay {
    pub(crate) fn run(self) -> Result<u8> {
        crate::daemon::Log::default().start(LevelFilter::INFO)?;
        let name = self.file.display();
        let bytes = capstan_server::read_module(&self.file)
            .with_context(|| format!("cannot read {name}"))?;
        let mut call = SavedCall::parse(&bytes)
            .map_err(|why| anyhow!("{name} is not a saved fault: {why}"))?;
        if !self.params.is_empty() {
            call.choice.params.clone_from(&self.params);
        }
        let (sandbox, input) = (Sandbox::for_user()?, &call.input);
        let compiled = match &self.module {
            Some(module) => super::compile(&sandbox, module)?,
            None => sandbox
                .compile(&call.component)
                .map_err(|why| anyhow!("the module in {name}: {why}"))?,
        };
        let time = output::local_time(call.at.as_secs_f64(), "%F %T");
        output::say(format!(
            "At {time} the {} policy `{}` of queue `{}` failed: {}",
            call.kind, call.choice.module, call.queue, call.cause
        ))?;
        output::say_all(
            call.choice.params.iter().map(|(key, value)| format!("param {key}: {value}")),
        )?;
        let fact = |(name, values): (&String, &Vec<f64>)| {
            format!(
                "fact {name}: {}",
                values.iter().map(|value| input.show(name, *value)).collect::<Vec<_>>().join(" ")
            )
        };
        output::say_all(input.facts.iter().map(fact))?;

        let (replayed, most) =
            (call.replay(compiled), if self.all { input.rows } else { input.rows.min(SHOWN_ROWS) });
        let answers = if let Ok(Replayed::Decided(answer)) = &replayed {
            Some(answer.describe(0..most).collect())
        } else {
            None
        };
        output::say_all(rows(input, most, answers))?;
        match replayed {
            Ok(Replayed::Decided(_)) => output::say("It does not fail now.").map(|()| 0),
            Ok(Replayed::Explained(terms)) => {
                output::say(format!("It does not fail now, and explains with {terms:?}"))
                    .map(|()| 0)
            }
            Err(fault) => {
                let how =
                    if fault.cause == call.cause { "in the same way" } else { "in another way" };
                output::say_all(
                    format!("It fails again, {how}: {fault}{}", fault.backtrace).lines(),
                )
                .map(|()| FAILED)
            }
        }
    }
}
