//! Lists the fields of associations and QOS under Slurm's names, and finds a field by any of its names.

use super::{
    Scope,
    measure::{JOBS, SUBMITTED, WALL},
};
use crate::names;

/// The measure, in [`LIMITS`], of a field that holds limits on any resources.
pub(super) const TRES: &str = "";

/// Each limit's names, of which the first is shown, with its scope and measure.
pub(super) const LIMITS: [(&[&str], Scope, &str); 11] = [
    (&["GrpJobs"], Scope::Group, JOBS),
    (&["GrpSubmitJobs", "GrpSubmit"], Scope::Group, SUBMITTED),
    (&["GrpTRES"], Scope::Group, TRES),
    (&["MaxJobs", "MaxJobsPerUser", "MaxJobsPU"], Scope::User, JOBS),
    (
        &["MaxSubmitJobs", "MaxSubmit", "MaxSubmitJobsPerUser", "MaxSubmitJobsPU", "MaxSubmitPU"],
        Scope::User,
        SUBMITTED,
    ),
    (&["MaxTRES", "MaxTRESPerJob", "MaxTRESPJ"], Scope::Job, TRES),
    (&["MaxWall", "MaxWallDurationPerJob", "MaxWallDuration"], Scope::Job, WALL),
    // The remaining limits exist only on a QOS.
    (&["MaxTRESPerUser", "MaxTRESPU"], Scope::User, TRES),
    (&["MaxJobsPerAccount", "MaxJobsPA"], Scope::Account, JOBS),
    (&["MaxSubmitJobsPerAccount", "MaxSubmitJobsPA", "MaxSubmitPA"], Scope::Account, SUBMITTED),
    (&["MaxTRESPerAccount", "MaxTRESPA"], Scope::Account, TRES),
];
/// How many of the first [`LIMITS`] an association can have.
pub(super) const ASSOCIATION_LIMITS: usize = 7;

const OTHER_FIELDS: [&[&str]; 19] = [
    &["Name"],
    &["Cluster"],
    &["Account", "Acct"],
    &["User"],
    &["Partition"],
    &["ParentName", "Parent"],
    &["Description", "Descr"],
    &["Organization", "Org"],
    &["DefaultAccount", "DefAcct"],
    &["AdminLevel", "Admin"],
    &["Fairshare", "Share", "Shares"],
    &["Priority"],
    &["QOS", "QOSLevel"],
    &["DefaultQOS", "DefQOS"],
    &["Preempt"],
    &["PreemptMode"],
    &["GraceTime"],
    &["UsageFactor"],
    &["Flags"],
];

/// The names of every field, with the name that is shown first.
fn all_fields() -> impl Iterator<Item = &'static [&'static str]> {
    let limits = LIMITS.map(|(names, ..)| names);
    OTHER_FIELDS.into_iter().chain(limits).chain([&["RawUsage"][..]])
}

/// The one name that `start` abbreviates, if it has at least three letters and is not ambiguous.
fn complete(start: &str) -> Option<&'static str> {
    if start.len() < 3 {
        return None;
    }
    let start = start.to_lowercase();
    let names = all_fields().flatten().copied();
    let candidates: Vec<_> = names.filter(|name| name.to_lowercase().starts_with(&start)).collect();
    let shortest = *candidates.iter().min_by_key(|name| name.len())?;
    // `MaxSubmitJob` is not ambiguous, because every name that it starts also starts with `MaxSubmitJobs`.
    candidates.iter().all(|name| name.starts_with(shortest)).then_some(shortest)
}

/// The name by which a field is shown. `name` is any of the field's names in any letter case, or an
/// unambiguous abbreviation.
pub fn canonical_field(name: &str) -> Result<&'static str, String> {
    let field_named = |name: &str| {
        all_fields().find(|names| names.iter().any(|known| known.eq_ignore_ascii_case(name)))
    };
    match field_named(name).or_else(|| field_named(complete(name)?)) {
        Some(names) => Ok(names[0]),
        None => {
            let near = names::did_you_mean(name, all_fields().flatten());
            Err(format!("Capstan has no field `{name}`{near}"))
        }
    }
}

impl Scope {
    /// The field that holds this scope's limit on a measure.
    pub fn field(self, measure: &str) -> &'static str {
        let kind = if [JOBS, SUBMITTED, WALL].contains(&measure) { measure } else { TRES };
        let limit = LIMITS.iter().find(|(_, scope, measure)| *scope == self && *measure == kind);
        limit.map_or("", |(names, ..)| names[0])
    }
}
