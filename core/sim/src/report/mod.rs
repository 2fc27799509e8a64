//! Writes a report on simulations as a single HTML page, which needs no other file and no script.

mod chart;
mod tables;

use std::{cmp::Reverse, fmt::Write};

use chart::{Axis, Chart};

use crate::{
    Figures, Group,
    figures::{FinishedJob, largest},
};

/// The number of steps in each line of a chart.
const STEPS: usize = 160;
/// The most users that a chart shows, and the most winners and losers that a table shows.
const MAX_USERS: usize = 8;
const WAIT_TICKS: [(f64, &str); 9] = [
    (1.0, "1s"),
    (10.0, "10s"),
    (60.0, "1m"),
    (600.0, "10m"),
    (3600.0, "1h"),
    (21_600.0, "6h"),
    (86_400.0, "1d"),
    (604_800.0, "7d"),
    (7_776_000.0, "90d"),
];
const SLOWDOWN_TICKS: [(f64, &str); 7] = [
    (1.0, "1"),
    (10.0, "10"),
    (1e2, "100"),
    (1e3, "1,000"),
    (1e4, "10,000"),
    (1e5, "100,000"),
    (1e6, "1,000,000"),
];

/// The name of a unit of time, and its length in seconds.
type TimeUnit = (&'static str, f64);
const DAYS: TimeUnit = ("days", 86_400.0);
const HOURS: TimeUnit = ("hours", 3600.0);
const MINUTES: TimeUnit = ("minutes", 60.0);
const SECONDS: TimeUnit = ("seconds", 1.0);

/// Writes a report on one to eight simulations of the same workload. The first is the baseline.
pub fn html(title: &str, simulations: &[Figures]) -> String {
    let title = escape_html(title);
    let style = include_str!("style.css");
    let summary = html_table(&Figures::side_by_side(simulations));
    let charts = charts(simulations).join("\n");
    let mut legend = String::new();
    for (index, figures) in simulations.iter().enumerate() {
        _ = write!(legend, "<li class='s{index}'>{}</li>", escape_html(&figures.all.name));
    }
    let comparisons: String =
        simulations[1..].iter().map(|figures| comparison(figures, &simulations[0])).collect();
    format!(
        "<!doctype html>\n<html lang='en'><meta charset='utf-8'><meta name='viewport' content='width=device-width'>
<title>{title}</title><style>{style}</style>
<h1>{title}</h1>
<p>A simulation by Capstan. A job's wait is all its time in the system but its last run. Its bounded slowdown is
(wait + run) / run, with a run counted as at least 10 s.</p>
{summary}<h2>Waits and load</h2><ul class='legend'>{legend}</ul>
<div class='pairs'>{charts}</div>
{comparisons}</html>\n"
    )
}

/// Writes the section on who gains and who loses in a simulation, compared with the baseline.
fn comparison(figures: &Figures, baseline: &Figures) -> String {
    let [by_size, by_user] = figures.gains_and_losses(MAX_USERS).map(|rows| html_table(&rows));
    let name = escape_html(&figures.all.name);
    let baseline_name = escape_html(&baseline.all.name);
    format!(
        "<h2>Who gains and loses under {name}, beside {baseline_name}</h2>\n\
         <div class='pairs'>{by_size}{by_user}</div>\n"
    )
}

fn charts(simulations: &[Figures]) -> [String; 6] {
    let baseline = &simulations[0];
    let all_sizes: Vec<_> = (0..baseline.by_size.len()).collect();
    let mut busiest_users: Vec<_> = (0..baseline.by_user.len()).collect();
    busiest_users.sort_by_key(|index| Reverse(baseline.by_user[*index].jobs));
    busiest_users.truncate(MAX_USERS);
    [
        distribution_chart(simulations, "Waits", "wait", &WAIT_TICKS, |job| job.wait_s),
        distribution_chart(
            simulations,
            "Slowdowns",
            "bounded slowdown",
            &SLOWDOWN_TICKS,
            FinishedJob::bounded_slowdown,
        ),
        mean_wait_chart(simulations, "Mean wait by size", "slots", &all_sizes, |figures| {
            &figures.by_size
        }),
        mean_wait_chart(
            simulations,
            "Mean wait of the users with most jobs",
            "user",
            &busiest_users,
            |figures| &figures.by_user,
        ),
        timeline_chart(simulations, "Waiting jobs", "jobs", |_, job| Interval {
            from_s: job.submit_s,
            until_s: job.submit_s + job.wait_s,
            weight: 1.0,
        }),
        timeline_chart(simulations, "Slots in use", "% of slots", |figures, job| Interval {
            from_s: job.end_s() - job.run_s,
            until_s: job.end_s(),
            weight: 100.0 * job.slots / figures.slots as f64,
        }),
    ]
}

/// Draws the cumulative distribution of a value over the jobs of each simulation.
fn distribution_chart(
    simulations: &[Figures],
    title: &str,
    x_title: &'static str,
    x_ticks: &[(f64, &str)],
    value: fn(FinishedJob) -> f64,
) -> String {
    let series: Vec<_> = simulations
        .iter()
        .map(|figures| distribution(figures.finished_jobs().map(value).collect()))
        .collect();
    let max = largest(series.iter().flatten().map(|(value, _)| *value));
    let x = Axis::logarithmic(x_title, x_ticks, max);
    let y = Axis::linear("% of jobs with at most that", 100.0);
    Chart { x, y }.lines(title, &series)
}

/// Picks some of the values, and pairs each with the percentage of values that are no larger.
fn distribution(mut values: Vec<f64>) -> Vec<(f64, f64)> {
    let Some(last_index) = values.len().checked_sub(1) else { return Vec::new() };
    values.sort_by(f64::total_cmp);
    let mut points = Vec::new();
    for step in 0..=STEPS {
        // The points crowd towards the tail, which is where policies differ.
        let quantile = 1.0 - (1.0 - step as f64 / STEPS as f64).powi(2);
        points.push((values[(quantile * last_index as f64) as usize], 100.0 * quantile));
    }
    points
}

/// A stretch of time during which a job adds `weight` to the quantity that a timeline shows.
struct Interval {
    from_s: f64,
    until_s: f64,
    weight: f64,
}

/// Draws a quantity over time, as its mean in each of [`STEPS`] equal periods.
fn timeline_chart(
    simulations: &[Figures],
    title: &str,
    y_title: &'static str,
    interval: impl Fn(&Figures, FinishedJob) -> Interval,
) -> String {
    let all_jobs = || simulations.iter().flat_map(Figures::finished_jobs);
    let start_s = all_jobs().map(|job| job.submit_s).fold(f64::INFINITY, f64::min);
    let length_s = largest(all_jobs().map(|job| job.end_s() - start_s)).max(1.0);
    let period_s = length_s / STEPS as f64;
    let unit = [DAYS, HOURS, MINUTES].into_iter().find(|(_, unit_s)| length_s > 3.0 * unit_s);
    let (unit_name, unit_s) = unit.unwrap_or(SECONDS);

    let mut series = Vec::new();
    for figures in simulations {
        let intervals = figures.finished_jobs().map(|job| interval(figures, job));
        let means = period_means(intervals, start_s, period_s);
        let point = |(period, mean)| ((period as f64 + 0.5) * period_s / unit_s, mean);
        series.push(means.into_iter().enumerate().map(point).collect::<Vec<_>>());
    }
    // Without the small margin, a rounding error above 100% would add a whole step to the axis.
    let max = largest(series.iter().flatten().map(|(_, mean)| mean - 1e-9));
    let x = Axis::linear(unit_name, length_s / unit_s);
    Chart { x, y: Axis::linear(y_title, max) }.lines(title, &series)
}

/// Adds each interval's weight to the periods that it overlaps, in proportion to the overlap.
fn period_means(
    intervals: impl Iterator<Item = Interval>,
    start_s: f64,
    period_s: f64,
) -> [f64; STEPS] {
    let mut means = [0.0; STEPS];
    for Interval { from_s, until_s, weight } in intervals {
        // These two times are counted in periods.
        let from = (from_s - start_s) / period_s;
        let until = (until_s - start_s) / period_s;
        let up_to_last = means.iter_mut().enumerate().take(until as usize + 1);
        for (period, mean) in up_to_last.skip(from as usize) {
            let overlap = until.min(period as f64 + 1.0) - from.max(period as f64);
            *mean += weight * overlap.max(0.0);
        }
    }
    means
}

/// Draws the mean waits of some groups. `shown` holds indices into the list that `groups` returns.
fn mean_wait_chart(
    simulations: &[Figures],
    title: &str,
    x_title: &'static str,
    shown: &[usize],
    groups: fn(&Figures) -> &[Group],
) -> String {
    let waits_s = |figures| shown.iter().map(move |index| groups(figures)[*index].mean_wait_s);
    let max_s = largest(simulations.iter().flat_map(waits_s));
    let unit = [HOURS, MINUTES].into_iter().find(|(_, unit_s)| max_s > *unit_s);
    let (unit_name, unit_s) = unit.unwrap_or(SECONDS);
    let mut series = Vec::new();
    for figures in simulations {
        series.push(waits_s(figures).map(|wait_s| wait_s / unit_s).collect());
    }
    let baseline_groups = groups(&simulations[0]);
    let names = shown.iter().map(|index| format!("{:.10}", baseline_groups[*index].name));
    let x = Axis::categories(x_title, names.collect());
    Chart { x, y: Axis::linear(unit_name, max_s / unit_s) }.bars(title, &series)
}

/// Writes a table whose first row is its heading.
fn html_table(rows: &[Vec<String>]) -> String {
    let mut html = String::from("<table>");
    for (index, cells) in rows.iter().enumerate() {
        let tag = if index == 0 { "th" } else { "td" };
        html.push_str("<tr>");
        for cell in cells {
            _ = write!(html, "<{tag}>{}</{tag}>", escape_html(cell));
        }
        html.push_str("</tr>\n");
    }
    html + "</table>"
}

fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('\'', "&#39;")
        .replace('"', "&quot;")
}
