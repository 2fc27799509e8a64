//! This module has the loop that takes keys, signals and answers, and draws after each.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use capstan_client::{is_transient, signals::catch};
use nix::libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use ratatui::crossterm::event::Event;
use tokio::time::{sleep_until, timeout};
use tonic::Status;

use super::{
    draw,
    schedule::Schedule,
    screen::{self, Screen},
    source::{Answer, Source, Topic},
    state::{Command, State},
    text::{Text, Tone, brief},
};

/// The longest time between redraws, which keep the clock going and detect a terminal that has
/// gone.
const TICK: Duration = Duration::from_millis(500);

/// No new query is sent until the keys have rested this long, so that scrolling past a job costs
/// nothing.
const DEBOUNCE: Duration = Duration::from_millis(80);

/// How long an answer may take before the screen calls it slow.
const SLOW_AFTER: Duration = Duration::from_secs(2);

/// How long an answer may take before its query is given up.
const QUERY_TIMEOUT: Duration = Duration::from_secs(120);

async fn ask(source: &Source, topic: Topic) -> Result<Answer, String> {
    let answer = timeout(QUERY_TIMEOUT, source.ask(topic)).await;
    answer.unwrap_or_else(|_| Err(Status::unavailable(""))).map_err(|status| {
        if is_transient(&status) {
            "The controller does not answer; still trying.".into()
        } else {
            format!("The controller says: {}.", source.explain(&status))
        }
    })
}

/// Returns a notice if the data on the screen is stale. `waited` is how long the query in flight
/// has taken so far.
fn staleness(
    schedule: &Schedule,
    topics: &[Topic],
    waited: Option<Duration>,
    interval: Duration,
) -> Option<Text> {
    let oldest = schedule.oldest(topics, Instant::now());
    let age = oldest.map(|(_, age)| format!(" This is {} old.", brief(age.as_secs_f64())));
    let age = age.unwrap_or_default();
    if let Some(error) = schedule.error(topics) {
        return Some(Text(format!("{error}{age}"), Tone::Bad));
    }
    if waited.is_some_and(|waited| waited > SLOW_AFTER) {
        return Some(Text(format!("The controller is slow to answer.{age}"), Tone::Warning));
    }
    let (topic, age) = oldest.filter(|(_, age)| *age > interval + SLOW_AFTER)?;
    let what = match topic {
        Topic::Cluster => "cluster's name",
        Topic::Queues => "list of queues",
        Topic::Hosts => "list of hosts",
        Topic::Policies => "list of policies",
        Topic::Accounts => "tree of accounts",
        Topic::Jobs => "list of jobs",
        Topic::Job(_) => "selected job",
    };
    let line = format!(
        "The {what} is {} old, to spare the controller; r refreshes.",
        brief(age.as_secs_f64())
    );
    // A topic that is stale only because its view was closed is about to be queried, and needs no
    // notice.
    let (_, due) = schedule.next(&[topic], Instant::now())?;
    if due <= Instant::now() {
        return None;
    }
    Some(Text(line, Tone::Plain))
}

pub(super) async fn run(source: &Source, mut state: State, interval: Duration) -> Result<u8> {
    let mut signals = catch(&[SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut screen = Screen::open().context("cannot use the terminal; try --once")?;
    let mut events = screen::events();
    let mut schedule = Schedule::new(interval);
    let filter_options = source.filter_options();
    let mut settled = Instant::now();
    let mut query = None;
    loop {
        let topics = state.topics();
        let now = Instant::now();
        let mut wake = now + TICK;
        if query.is_none()
            && let Some((topic, due)) = schedule.next(&topics, settled)
        {
            if due <= now {
                query = Some((topic, now, Box::pin(ask(source, topic))));
            } else {
                wake = wake.min(due);
            }
        }
        // Keys that have piled up are all handled before the next redraw.
        if events.is_empty() {
            let waited = query.as_ref().map(|(_, began, _)| now - *began);
            let notice = staleness(&schedule, &topics, waited, interval);
            screen.draw(|frame| draw::all(frame, &mut state, &filter_options, notice))?;
        }
        let answered = async {
            let (topic, began, answer) = query.as_mut()?;
            Some((*topic, *began, answer.await))
        };
        tokio::select! {
            Some(signal) = signals.recv() => return Ok(128 + signal as u8),
            event = events.recv() => {
                let Event::Key(key) = event.context("cannot read the terminal")? else { continue };
                settled = Instant::now() + DEBOUNCE;
                match state.press(key) {
                    Some(Command::Quit) => return Ok(0),
                    Some(Command::Refresh) => schedule.make_all_due(Instant::now()),
                    Some(Command::Redraw) => screen.clear()?,
                    Some(Command::Suspend) => screen.suspend()?,
                    None => {}
                }
            }
            Some((topic, began, answer)) = answered => {
                query = None;
                match answer {
                    Ok(answer) => {
                        schedule.record_answer(topic, began, Instant::now());
                        state.take(topic, answer);
                    }
                    Err(error) => schedule.record_error(topic, error, Instant::now()),
                }
            }
            () = sleep_until(wake.into()) => {}
        }
    }
}
