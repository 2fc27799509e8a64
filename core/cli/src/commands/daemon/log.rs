//! This module sets up the daemons' log, which goes to standard error.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use capstan_cli_kit::FAILED;
use clap::{Args, ValueEnum};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A line for a person
    #[default]
    Text,
    /// An object on each line, with timestamp, level and message
    Json,
}

#[derive(Args, Clone, Copy, Default)]
pub(crate) struct Log {
    /// The form of the log. CAPSTAN_LOG sets its level: off, error, warn, info or debug
    #[arg(
        long,
        env = "CAPSTAN_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: Format,
}

impl Log {
    /// Starts logging, at the level in `CAPSTAN_LOG` or else at `default_level`.
    pub(crate) fn start(self, default_level: LevelFilter) -> Result<()> {
        let given = std::env::var("CAPSTAN_LOG").ok().filter(|level| !level.is_empty());
        let level = given.map(|level| level.parse()).transpose().ok();
        let level = level.context("CAPSTAN_LOG is not one of off, error, warn, info or debug")?;
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        let ours = Targets::new().with_target("capstan", level.unwrap_or(default_level));
        Ok(tracing_subscriber::registry().with(lines).with(ours).try_init()?)
    }

    /// Passes on a daemon's result. A JSON log must hold nothing but JSON, so in that format a
    /// final error is logged here instead of being printed as text.
    pub(super) fn end(self, result: Result<u8>) -> Result<u8> {
        match result {
            Err(error)
                if self.log_format == Format::Json && tracing::enabled!(tracing::Level::ERROR) =>
            {
                tracing::error!("{error:#}");
                Ok(FAILED)
            }
            result => result,
        }
    }
}
