//! This module implements `capstan policy check`.

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use capstan_cli_kit::{
    FAILED,
    output::{self, Column, or_dash},
};
use capstan_config::{Module, PolicyChoice};
use capstan_model::{PolicyKind, Size, TimeUnit, parse_duration};
use capstan_sandbox::{Finding, PolicyLimits, Sandbox, Verdict};
use clap::Args;

use super::module::{compile, param};

/// Check that a component keeps the contract, and show what it costs
///
/// It is asked about usual, empty and extreme inputs, about the same input again, about each row
/// alone, and about ever more rows.
#[derive(Args)]
pub(crate) struct Check {
    /// A component, or a built-in's name
    file: PathBuf,
    /// Only this kind, and not each that it exports
    #[arg(long)]
    kind: Vec<PolicyKind>,
    /// A param, as it would have in cb.yaml
    #[arg(short, long = "param", value_name = "KEY=VALUE", value_parser = param)]
    params: Vec<(String, String)>,
    /// The cluster's policy_deadline
    #[arg(long, default_value = "250ms", value_parser = |text: &str| parse_duration(text, TimeUnit::Seconds))]
    deadline: Duration,
    /// The cluster's policy_memory
    #[arg(long, default_value = "256M")]
    memory: Size,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

const COLUMNS: [Column<Finding>; 4] = [
    Column::left("KIND", |it| or_dash(it.kind)),
    Column::left("CHECK", |it| it.check.into()),
    Column::left("VERDICT", |it| ["ok", "warning", "FAILED"][it.verdict as usize].into()),
    Column::left("DETAIL", |it| it.detail.clone()),
];

impl Check {
    pub(crate) fn run(self) -> Result<u8> {
        let compiled = compile(&Sandbox::for_user()?, &self.file)?;
        let choice = PolicyChoice::new(Module::named(&self.file.to_string_lossy()), self.params);
        let findings = capstan_sandbox::check(
            &compiled,
            &self.kind,
            &choice,
            PolicyLimits { time: self.deadline, memory: self.memory },
        );
        if self.json {
            output::json(&findings)?;
        } else {
            output::print_lines(output::table(&COLUMNS, &findings))?;
        }
        let failed: Vec<_> = findings.iter().filter(|it| it.verdict == Verdict::Failed).collect();
        if failed.iter().any(|it| it.detail.contains("refused its params")) {
            output::print_error("If it lacks a param, give that with --param KEY=VALUE.");
        }
        if !failed.is_empty() {
            let checks: Vec<_> = failed.iter().map(|it| it.check).collect();
            output::print_error(format!("{} failed: {}", choice.module, checks.join(", ")));
        }
        Ok(if failed.is_empty() { 0 } else { FAILED })
    }
}
