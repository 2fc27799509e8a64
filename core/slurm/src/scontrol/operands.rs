//! This module reads the keywords of `scontrol`, and the operands that name jobs.

use anyhow::{Context, Result, ensure};
use capstan_api::v1;
use capstan_client::Client;

use crate::{
    job::Job,
    query::{JobQuery, me, selectors},
};

/// Finds the first keyword in `known` that a word spells or abbreviates, in any letter case.
pub(super) fn keyword(word: &str, known: &[&'static str]) -> Result<&'static str> {
    let lower = word.to_lowercase();
    let found =
        known.iter().find(|own| **own == lower || (lower.len() > 2 && own.starts_with(&lower)));
    found
        .copied()
        .with_context(|| format!("invalid keyword: {word}; there are {}", known.join(", ")))
}

/// Returns the selectors of the jobs that operands such as `12,13`, `JobId=12` or `JobName=x` name.
pub(super) async fn named_jobs(client: &Client, operands: &[String]) -> Result<Vec<String>> {
    let mut jobs = Vec::new();
    for operand in operands {
        match operand.split_once('=').map(|(key, value)| (key.to_lowercase(), value)) {
            Some((key, name)) if key.ends_with("name") => {
                let query =
                    JobQuery { names: vec![name.into()], users: me(), ..JobQuery::default() };
                let (found, _) = query.jobs(client, v1::ListJobsRequest::default()).await?;
                jobs.extend(found.iter().map(Job::selector));
            }
            Some((_, ids)) => jobs.extend(selectors(&[ids.into()])?),
            None if operand.eq_ignore_ascii_case("job") => {}
            None => jobs.extend(selectors(std::slice::from_ref(operand))?),
        }
    }
    ensure!(!jobs.is_empty(), "no job is named");
    Ok(jobs)
}
