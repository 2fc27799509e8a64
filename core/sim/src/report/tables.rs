//! Lays out figures as tables of text, for both the terminal and the HTML report.

use std::time::Duration;

use capstan_model::format_duration;

use crate::{Figures, Group};

/// A row of the summary table: its label, and the function that writes a simulation's cell.
type SummaryRow = (&'static str, fn(&Figures) -> String);

/// A row is left out if all its cells are `0`, which happens only with the counts.
const SUMMARY_ROWS: [SummaryRow; 14] = [
    ("jobs", |sim| sim.all.jobs.to_string()),
    ("mean bounded slowdown", |sim| format!("{:.2}", sim.all.mean_bounded_slowdown)),
    ("mean wait", |sim| format_seconds(sim.all.mean_wait_s)),
    ("median wait", |sim| format_seconds(sim.wait_p50_s)),
    ("90th percentile wait", |sim| format_seconds(sim.wait_p90_s)),
    ("99th percentile wait", |sim| format_seconds(sim.wait_p99_s)),
    ("longest wait", |sim| format_seconds(sim.all.max_wait_s)),
    ("utilization", |sim| format!("{:.1}%", sim.utilization * 100.0)),
    ("work lost, slot-hours", |sim| format!("{:.1}", sim.work_lost_slot_s / 3600.0)),
    ("preemptions", |sim| sim.preemptions.to_string()),
    ("cancelled", |sim| sim.cancelled.to_string()),
    ("refused", |sim| sim.refused.to_string()),
    ("never started", |sim| sim.never_started.to_string()),
    ("policy faults", |sim| sim.faults.to_string()),
];

impl Figures {
    /// Makes a table with a column for each simulation. The first row is the heading.
    pub fn side_by_side(simulations: &[Self]) -> Vec<Vec<String>> {
        let make_row = |(label, cell): SummaryRow| {
            let mut row = vec![label.to_string()];
            row.extend(simulations.iter().map(cell));
            row
        };
        let mut table = vec![make_row(("", |sim| sim.all.name.clone()))];
        if simulations.iter().any(|sim| sim.slots != simulations[0].slots) {
            table.push(make_row(("slots", |sim| sim.slots.to_string())));
        }
        for row in SUMMARY_ROWS.map(make_row) {
            if row[1..].iter().any(|cell| cell != "0") {
                table.push(row);
            }
        }
        table
    }

    /// Makes two tables that compare waits with the baseline's. The first is by job size. The second
    /// has the `max_users` users who gain most, and then the `max_users` users who lose most.
    pub fn gains_and_losses(&self, max_users: usize) -> [Vec<Vec<String>>; 2] {
        [
            comparison_table("slots", &self.by_size),
            comparison_table("user", most_affected(&self.by_user, max_users)),
        ]
    }
}

/// Picks the groups whose total wait falls most, and then the groups whose total wait rises most.
fn most_affected(groups: &[Group], max_each: usize) -> Vec<&Group> {
    let total_change = |group: &Group| {
        group.shift.as_ref().map_or(0.0, |shift| shift.mean_wait_change_s) * group.jobs as f64
    };
    let mut sorted: Vec<_> = groups.iter().collect();
    sorted.sort_by(|a, b| total_change(a).total_cmp(&total_change(b)));
    let winners = sorted.iter().filter(|group| total_change(group) < 0.0).take(max_each);
    let losers = sorted.iter().rev().filter(|group| total_change(group) > 0.0).take(max_each);
    winners.chain(losers).copied().collect()
}

fn comparison_table<'a>(
    first_heading: &str,
    groups: impl IntoIterator<Item = &'a Group>,
) -> Vec<Vec<String>> {
    let heading =
        [first_heading, "jobs", "mean wait was", "mean wait", "change", "jobs gain", "jobs lose"];
    let mut table = vec![heading.map(String::from).to_vec()];
    for group in groups {
        let shift = group.shift.clone().unwrap_or_default();
        // A smaller change is rounded to 0, which has no sign.
        let plus = if shift.mean_wait_change_s >= 0.05 { "+" } else { "" };
        table.push(vec![
            group.name.clone(),
            shift.jobs_in_both.to_string(),
            format_seconds(shift.mean_wait_was_s),
            format_seconds(shift.mean_wait_was_s + shift.mean_wait_change_s),
            format!("{plus}{}", format_seconds(shift.mean_wait_change_s)),
            shift.gain.to_string(),
            shift.lose.to_string(),
        ]);
    }
    table
}

/// Formats a time, which may be negative, rounded to its two largest units.
fn format_seconds(seconds: f64) -> String {
    let magnitude = seconds.abs();
    let precision_s = match magnitude {
        86_400.0.. => 3600.0,
        3600.0.. => 60.0,
        10.0.. => 1.0,
        _ => 0.1,
    };
    let rounded_s = (magnitude / precision_s).round() * precision_s;
    let rounded = Duration::from_millis((rounded_s * 1000.0).round() as u64);
    let sign = if seconds < 0.0 && !rounded.is_zero() { "-" } else { "" };
    format!("{sign}{}", format_duration(rounded))
}
