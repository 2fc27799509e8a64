//! One page of HTML that needs no other file, and no script.

mod chart;
mod tables;

use chart::{Axis, Chart};

use crate::{Figures, Group, figures::Served};

const POINTS: usize = 160;
const USERS: usize = 8;
const WAITS: [(f64, &str); 9] = [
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
const SLOWDOWNS: [(f64, &str); 7] = [
    (1.0, "1"),
    (10.0, "10"),
    (1e2, "100"),
    (1e3, "1,000"),
    (1e4, "10,000"),
    (1e5, "100,000"),
    (1e6, "1,000,000"),
];

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('\'', "&#39;")
        .replace('"', "&quot;")
}

fn table(lines: &[Vec<String>]) -> String {
    let line = |(nth, cells): (usize, &Vec<String>)| {
        let tag = if nth == 0 { "th" } else { "td" };
        format!(
            "<tr>{}</tr>\n",
            cells
                .iter()
                .map(|cell| format!("<{tag}>{}</{tag}>", escaped(cell)))
                .collect::<String>()
        )
    };
    format!("<table>{}</table>", lines.iter().enumerate().map(line).collect::<String>())
}

fn largest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::max)
}

/// The share of jobs, in per cent, that have at most each value.
fn distribution(
    all: &[Figures],
    title: &str,
    x: (&'static str, &[(f64, &str)]),
    value: fn(Served) -> f64,
) -> String {
    let points = |figures: &Figures| {
        let mut values: Vec<_> = figures.served.iter().flatten().copied().map(value).collect();
        values.sort_by(f64::total_cmp);
        // The points crowd towards the tail, which is where policies differ.
        let parts = (0..=POINTS).map(|nth| 1.0 - (1.0 - nth as f64 / POINTS as f64).powi(2));
        parts
            .filter_map(|part| {
                Some((
                    *values.get((part * values.len().checked_sub(1)? as f64) as usize)?,
                    100.0 * part,
                ))
            })
            .collect()
    };
    let series: Vec<Vec<_>> = all.iter().map(points).collect();
    let x = Axis::logarithmic(x.0, x.1, largest(series.iter().flatten().map(|(value, _)| *value)));
    Chart { x, y: Axis::linear("% of jobs with at most that", 100.0) }.lines(title, &series)
}

/// A mean over each stretch of time. `spell` gives the start and end of a job's part in it, and its weight.
fn timeline(
    all: &[Figures],
    title: &str,
    y: &'static str,
    spell: impl Fn(&Figures, Served) -> [f64; 3],
) -> String {
    let jobs = || all.iter().flat_map(|figures| figures.served.iter().flatten());
    let start = jobs().map(|job| job.submit_s).fold(f64::INFINITY, f64::min);
    let length = largest(jobs().map(|job| job.end_s() - start)).max(1.0);
    let units = [("days", 86_400.0), ("hours", 3600.0), ("minutes", 60.0)];
    let ((unit, unit_s), step) = (
        units.into_iter().find(|(_, unit_s)| length > 3.0 * unit_s).unwrap_or(("seconds", 1.0)),
        length / POINTS as f64,
    );
    let points = |figures: &Figures| {
        let mut means = [0.0; POINTS];
        for [from, until, weight] in figures.served.iter().flatten().map(|job| spell(figures, *job))
        {
            let [from, until] = [from, until].map(|time| (time - start) / step);
            let overlap =
                |nth: usize| (until.min(nth as f64 + 1.0) - from.max(nth as f64)).max(0.0);
            (from as usize..POINTS.min(until as usize + 1))
                .for_each(|nth| means[nth] += weight * overlap(nth));
        }
        means
            .into_iter()
            .enumerate()
            .map(|(nth, mean)| ((nth as f64 + 0.5) * step / unit_s, mean))
            .collect()
    };
    let series: Vec<Vec<_>> = all.iter().map(points).collect();
    let y = Axis::linear(y, largest(series.iter().flatten().map(|(_, mean)| mean - 1e-9)));
    Chart { x: Axis::linear(unit, length / unit_s), y }.lines(title, &series)
}

/// The mean wait of the groups at these places.
fn mean_waits(
    all: &[Figures],
    title: &str,
    x: &'static str,
    groups: fn(&Figures) -> &[Group],
    places: &[usize],
) -> String {
    let waits = |figures| places.iter().map(move |place| groups(figures)[*place].mean_wait_s);
    let most = largest(all.iter().flat_map(waits));
    let (unit, unit_s) = [("hours", 3600.0), ("minutes", 60.0)]
        .into_iter()
        .find(|(_, unit_s)| most > *unit_s)
        .unwrap_or(("seconds", 1.0));
    let series: Vec<Vec<_>> =
        all.iter().map(|figures| waits(figures).map(|wait| wait / unit_s).collect()).collect();
    let x =
        Axis::named(x, places.iter().map(|place| format!("{:.10}", groups(&all[0])[*place].name)));
    Chart { x, y: Axis::linear(unit, most / unit_s) }.bars(title, &series)
}

/// A report on simulations of one workload. There are one to eight, and the first is the baseline.
pub fn html(title: &str, all: &[Figures]) -> String {
    let (title, baseline) = (escaped(title), &all[0]);
    let mut busiest: Vec<_> = (0..baseline.by_user.len()).collect();
    busiest.sort_by_key(|nth| std::cmp::Reverse(baseline.by_user[*nth].jobs));
    busiest.truncate(USERS);
    let charts = [
        distribution(all, "Waits", ("wait", &WAITS), |job| job.wait_s),
        distribution(all, "Slowdowns", ("bounded slowdown", &SLOWDOWNS), Served::slowdown),
        mean_waits(
            all,
            "Mean wait by size",
            "slots",
            |it| &it.by_size,
            &(0..baseline.by_size.len()).collect::<Vec<_>>(),
        ),
        mean_waits(
            all,
            "Mean wait of the users with most jobs",
            "user",
            |it| &it.by_user,
            &busiest,
        ),
        timeline(all, "Waiting jobs", "jobs", |_, job| {
            [job.submit_s, job.submit_s + job.wait_s, 1.0]
        }),
        timeline(all, "Slots in use", "% of slots", |it, job| {
            [job.end_s() - job.run_s, job.end_s(), 100.0 * job.slots / it.slots as f64]
        }),
    ];
    let legend: String = all
        .iter()
        .enumerate()
        .map(|(nth, it)| format!("<li class='s{nth}'>{}</li>", escaped(&it.all.name)))
        .collect();
    let shift = |own: &Figures| {
        let [sizes, users] = own.gains_and_losses(USERS).map(|lines| table(&lines));
        let (own, baseline) = (escaped(&own.all.name), escaped(&baseline.all.name));
        format!(
            "<h2>Who gains and loses under {own}, beside {baseline}</h2>\n<div class='pairs'>{sizes}{users}</div>\n"
        )
    };
    format!(
        "<!doctype html>\n<html lang='en'><meta charset='utf-8'><meta name='viewport' content='width=device-width'>
<title>{title}</title><style>{}</style>
<h1>{title}</h1>
<p>A simulation by Capstan. A job's wait is all its time in the system but its last run. Its bounded slowdown is
(wait + run) / run, with a run counted as at least 10 s.</p>
{}<h2>Waits and load</h2><ul class='legend'>{legend}</ul>
<div class='pairs'>{}</div>
{}</html>\n",
        include_str!("style.css"),
        table(&Figures::side_by_side(all)),
        charts.join("\n"),
        all[1..].iter().map(shift).collect::<String>()
    )
}
