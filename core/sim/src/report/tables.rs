//! The figures as tables of text, for a terminal and for the page.

use std::time::Duration;

use capstan_model::format_duration;

use crate::{Figures, Group, Shift};

/// A number of seconds in its two largest units.
pub(crate) fn span(seconds: f64) -> String {
    let step = [(86_400.0, 3600.0), (3600.0, 60.0), (10.0, 1.0)]
        .into_iter()
        .find(|(least, _)| seconds.abs() >= *least);
    let step = step.map_or(0.1, |(_, step)| step);
    let rounded =
        Duration::from_millis(((seconds.abs() / step).round() * step * 1000.0).round() as u64);
    format!(
        "{}{}",
        if seconds < 0.0 && !rounded.is_zero() { "-" } else { "" },
        format_duration(rounded)
    )
}

/// The heading of a line of figures, and how one simulation's is written.
type Line = (&'static str, fn(&Figures) -> String);

const LINES: [Line; 14] = [
    ("jobs", |it| it.all.jobs.to_string()),
    ("mean bounded slowdown", |it| format!("{:.2}", it.all.mean_bounded_slowdown)),
    ("mean wait", |it| span(it.all.mean_wait_s)),
    ("median wait", |it| span(it.wait_p50_s)),
    ("90th percentile wait", |it| span(it.wait_p90_s)),
    ("99th percentile wait", |it| span(it.wait_p99_s)),
    ("longest wait", |it| span(it.all.max_wait_s)),
    ("utilization", |it| format!("{:.1}%", it.utilization * 100.0)),
    ("work lost, slot-hours", |it| format!("{:.1}", it.work_lost_slot_s / 3600.0)),
    // Those from here on are left out where they are 0 throughout.
    ("preemptions", |it| it.preemptions.to_string()),
    ("cancelled", |it| it.cancelled.to_string()),
    ("refused", |it| it.refused.to_string()),
    ("never started", |it| it.never_started.to_string()),
    ("policy faults", |it| it.faults.to_string()),
];

impl Figures {
    /// A table of simulations side by side, with its heading first.
    pub fn side_by_side(all: &[Self]) -> Vec<Vec<String>> {
        let line = |(heading, cell): Line| {
            [heading.into()].into_iter().chain(all.iter().map(cell)).collect::<Vec<_>>()
        };
        let lines =
            LINES.into_iter().map(line).filter(|line| line[1..].iter().any(|cell| cell != "0"));
        let slots = all
            .iter()
            .any(|it| it.slots != all[0].slots)
            .then(|| line(("slots", |it| it.slots.to_string())));
        [line(("", |it| it.all.name.clone()))].into_iter().chain(slots).chain(lines).collect()
    }

    /// The users whose jobs' waits, added up, change most: so many who gain, and then so many who lose.
    pub(crate) fn most_affected(&self, most: usize) -> Vec<usize> {
        let change = |nth: &usize| {
            self.by_user[*nth].shift.as_ref().map_or(0.0, |shift| shift.mean_wait_change_s)
                * self.by_user[*nth].jobs as f64
        };
        let mut users: Vec<_> = (0..self.by_user.len()).collect();
        users.sort_by(|a, b| change(a).total_cmp(&change(b)));
        let gain = users.iter().filter(|nth| change(nth) < 0.0).take(most);
        gain.chain(users.iter().rev().filter(|nth| change(nth) > 0.0).take(most)).copied().collect()
    }

    /// Tables of who gains and loses beside the baseline: by size, and for so many users of each sort.
    pub fn gains_and_losses(&self, most_users: usize) -> [Vec<Vec<String>>; 2] {
        let line = |own: &Group| {
            let Shift { gain, lose, jobs_in_both, mean_wait_was_s, mean_wait_change_s } =
                own.shift.clone().unwrap_or_default();
            let change = format!(
                "{}{}",
                if mean_wait_change_s >= 0.05 { "+" } else { "" },
                span(mean_wait_change_s)
            );
            vec![
                own.name.clone(),
                jobs_in_both.to_string(),
                span(mean_wait_was_s),
                span(mean_wait_was_s + mean_wait_change_s),
                change,
                gain.to_string(),
                lose.to_string(),
            ]
        };
        let table = |first: &str, lines: Vec<_>| {
            let heading =
                [first, "jobs", "mean wait was", "mean wait", "change", "jobs gain", "jobs lose"];
            [vec![heading.map(String::from).to_vec()], lines].concat()
        };
        let users = self.most_affected(most_users).into_iter().map(|nth| &self.by_user[nth]);
        [
            table("slots", self.by_size.iter().map(line).collect()),
            table("user", users.map(line).collect()),
        ]
    }
}
