//! This module implements `capstan top`, a live view of the cluster in a terminal.

mod draw;
mod live;
mod schedule;
mod screen;
mod source;
mod state;
mod text;
mod views;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};
use capstan_api::ClusterDir;
use capstan_cli_kit::{filters::not_blank, output};
use capstan_client::Client;
use capstan_model::{TimeUnit, parse_duration};

use source::{Snapshot, Source, Topic};
use views::View;

/// Watch queues, hosts, jobs, shares and policies, and see why a job waits
///
/// Tab or a digit chooses the view. Up and Down (or k and j), PgUp, PgDn, Home and End select a row
/// and show more of it: for a waiting job, what `cjobs --why` says. Enter gives that the whole
/// screen, Left and Right move sideways, / keeps the rows that have some text, Esc goes back, r
/// refreshes and q quits.
///
/// It lists the first 500 started and 500 waiting jobs that you may see, and asks less often for
/// whatever the controller is slow to give. Where its output is not a terminal, it prints the view
/// once. NO_COLOR turns colours off.
#[derive(clap::Args)]
pub(crate) struct Top {
    /// The cluster's directory [default: $CB_ENVDIR, or ~/.local/state/capstan]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Only the jobs of this user or user group
    #[arg(short, long, default_value = "all", value_parser = not_blank)]
    user: String,
    /// Only this queue, with its jobs and policies
    #[arg(short, long, value_parser = not_blank)]
    queue: Option<String>,
    /// The time between refreshes; a bare number is seconds
    #[arg(short, short_alias = 'd', long, value_name = "TIME", default_value = "2s", value_parser = interval)]
    interval: Duration,
    /// The view to start with
    #[arg(long, value_enum, default_value = "overview", ignore_case = true)]
    view: View,
    /// Print the view once, as plain text
    #[arg(long)]
    once: bool,
}

fn interval(text: &str) -> Result<Duration> {
    let interval = parse_duration(text, TimeUnit::Seconds)?;
    ensure!(interval >= Duration::from_millis(100), "give 100ms or more");
    Ok(interval)
}

impl Top {
    pub(crate) async fn run(self) -> Result<u8> {
        let client = Client::new(ClusterDir::find(self.dir)?)?;
        let mut data = Snapshot { cluster: client.cluster().await?, ..Snapshot::default() };
        let source = Source::new(client, self.user, self.queue);
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        let is_live = !self.once && io::stdout().is_terminal() && !is_dumb;
        // A misspelt queue is refused before the screen is touched.
        for topic in if is_live { &[Topic::Queues] } else { self.view.topics() } {
            data.take(source.ask(*topic).await.map_err(|status| source.explain(&status))?);
        }
        if is_live {
            return live::run(&source, state::State::new(data, self.view), self.interval).await;
        }
        output::print_lines(self.view.render_once(&data)).map(|()| 0)
    }
}
