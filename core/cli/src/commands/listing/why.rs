//! This module explains why a job is pending, for `cjobs --why` and `capstan top`.

use capstan_api::v1::{JobInfo, WhyInfo};
use capstan_cli_kit::output::{self, local_time, span};
use capstan_model::names::some_of;

/// The most hosts or jobs that one line names, unless the listing is wide.
const MAX_NAMED: usize = 8;

fn when(time: f64) -> String {
    format!(
        "{}, in {}",
        local_time(time, "%a %b %e %T"),
        span((time - capstan_api::now().as_secs_f64()).round())
    )
}

fn place(job: &JobInfo, why: &WhyInfo) -> String {
    let Some(place) = why.place else { return "none, until it is free to start".into() };
    let behind = why.behind.iter().map(|job| format!(", behind job {job}"));
    let turns = why.fairshare_factor.map(|factor| {
        format!("; users take turns, and {}'s factor is {}", job.user, output::number(factor))
    });
    let higher = (why.in_higher_queues > 0)
        .then(|| format!("; {} more wait in higher queues", why.in_higher_queues));
    format!(
        "{place} of {} in queue {}{}",
        why.waiting,
        job.queue,
        behind.chain(turns).chain(higher).collect::<String>()
    )
}

pub(crate) fn lines(job: &JobInfo, is_wide: bool) -> Vec<String> {
    let id = job.reference();
    let most = if is_wide { usize::MAX } else { MAX_NAMED };
    let reason = job.reason.iter().map(|reason| format!(": {reason}")).collect::<String>();
    let heading = format!("Job {id} is {}{reason}", job.state);
    let Some(why) = &job.why else { return vec![heading] };
    let mut rows = Vec::new();
    let mut add = |name: &str, values: Vec<String>| {
        let names = [name].into_iter().chain(std::iter::repeat(""));
        rows.extend(names.zip(values).map(|(name, value)| vec![format!("  {name}"), value]));
    };
    add("Place", vec![place(job, why)]);
    let score = job.score.map_or(
        format!("none; {} has failed, so it stands in order of arrival", why.policy),
        |score| format!("{}, from {}", output::number(score), why.policy),
    );
    let terms = job
        .score_terms
        .iter()
        .map(|term| format!("  {}: {}", term.name, output::number(term.value)));
    add("Score", [score].into_iter().chain(terms).collect());
    add("Limits", why.limits.clone());
    let cause = |out: &capstan_api::v1::RuledOut| {
        let hosts =
            out.hosts.iter().map(|it| format!("{} {}", it.name, it.detail).trim().to_owned());
        format!("{} ({}): {}", out.reason, out.hosts.len(), some_of(hosts, most))
    };
    add("Hosts ruled out", why.ruled_out.iter().map(cause).collect());
    if !why.in_the_way.is_empty() {
        add("In its way", vec![format!("job {}", some_of(&why.in_the_way, most))]);
    }
    let begin = job
        .begin_time
        .filter(|begin| *begin > capstan_api::now().as_secs_f64())
        .map(|time| format!("not before {}", when(time)));
    let room = why.room_time.map(|time| {
        format!("not known; run limits leave room at {}, which others may take", when(time))
    });
    let unknown = || begin.or(room).unwrap_or("not known".into());
    add("Expected start", vec![job.expected_start_time.map_or_else(unknown, when)]);
    if !job.expected_hosts.is_empty() {
        add("Expected hosts", vec![some_of(&job.expected_hosts, most)]);
    }
    [vec![heading], output::grid(rows, |_| false)].concat()
}
