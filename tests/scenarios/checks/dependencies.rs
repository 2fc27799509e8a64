//! Checks that the elements of one record fare alike under its dependency, and that no job outlives
//! a dependency that is to end it.

use super::{
    Coverage,
    model::{Cluster, dependency},
};

pub(super) fn check(cluster: Cluster<'_>, coverage: &mut Coverage) {
    let by_default = cluster.site.config.general.kill_invalid_depend;
    for job in cluster.state.jobs.iter().filter(|job| !cluster.is_active(job)) {
        let Some(condition) = &job.spec.dependency else { continue };
        let first = job.reference;
        let verdict = dependency::verdict(cluster, job, first);
        for element in dependency::elements(job) {
            let own = dependency::verdict(cluster, job, element);
            assert_eq!(own, verdict, "job {element} is folded with job {first}");
        }
        let is_to_end =
            verdict == Some(false) && job.spec.kill_invalid_depend.unwrap_or(by_default);
        assert!(!is_to_end, "job {first} has outlived its dependency");

        let is_paired = !condition.paired_arrays().is_empty();
        match verdict {
            Some(true) if is_paired => coverage.note("an element's counterpart has let it start"),
            Some(false) if is_paired => coverage.note("an element's counterpart has failed it"),
            None if condition.has_singleton() => coverage.note("a singleton waits"),
            _ => {}
        }
    }
}
