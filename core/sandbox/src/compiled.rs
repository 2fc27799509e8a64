//! Holds a component that has been compiled and linked.

use capstan_model::PolicyKind;
use wasmtime::component::InstancePre;

use crate::{
    contract::{PACKAGE, VERSION},
    guest::Guest,
};

/// A component that is ready to have instances.
pub struct Compiled {
    pub(crate) linked: InstancePre<Guest>,
    pub(crate) bytes: Vec<u8>,
    /// The digest of its bytes.
    pub digest: String,
}

pub(crate) fn interface(kind: PolicyKind) -> String {
    format!("{PACKAGE}/{}@{VERSION}", kind.interface())
}

impl Compiled {
    /// The kinds of policy that it exports.
    pub fn kinds(&self) -> Vec<PolicyKind> {
        let is_exported = |kind: &PolicyKind| {
            self.linked.component().get_export_index(None, interface(*kind)).is_some()
        };
        PolicyKind::ALL.into_iter().filter(is_exported).collect()
    }

    /// The interfaces that it imports.
    pub fn imports(&self) -> Vec<String> {
        let component = self.linked.component();
        component
            .component_type()
            .imports(component.engine())
            .map(|(name, _)| name.into())
            .collect()
    }

    /// Why it cannot be a policy of this kind.
    pub(crate) fn lacks(&self, kind: PolicyKind) -> String {
        let others: Vec<_> = self.kinds().into_iter().map(PolicyKind::interface).collect();
        let exported = if others.is_empty() {
            "no policy interface of this version".into()
        } else {
            others.join(" and ")
        };
        format!("it does not export the interface {}; it exports {exported}", interface(kind))
    }
}
