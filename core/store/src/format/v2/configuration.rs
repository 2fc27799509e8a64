//! The column `configurations.policies`, which lists the policies of a configuration.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::Name;

#[derive(Serialize, Deserialize)]
pub(crate) struct AppliedPolicy<'a> {
    queue: Name,
    kind: Cow<'a, str>,
    is_shadow: bool,
    module: Cow<'a, str>,
    digest: Cow<'a, str>,
}

impl<'a> From<&'a crate::AppliedPolicy> for AppliedPolicy<'a> {
    fn from(policy: &'a crate::AppliedPolicy) -> Self {
        let crate::AppliedPolicy { queue, kind, is_shadow, module, digest } = policy;
        Self {
            queue: queue.clone(),
            kind: kind.into(),
            is_shadow: *is_shadow,
            module: module.into(),
            digest: digest.into(),
        }
    }
}

impl From<AppliedPolicy<'_>> for crate::AppliedPolicy {
    fn from(record: AppliedPolicy<'_>) -> Self {
        Self {
            queue: record.queue,
            kind: record.kind.into(),
            is_shadow: record.is_shadow,
            module: record.module.into(),
            digest: record.digest.into(),
        }
    }
}
