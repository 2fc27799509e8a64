//! Holds a component that has been compiled and linked, and describes its imports and exports.

use capstan_model::PolicyKind;
use wasmtime::component::{ComponentExportIndex, InstancePre};

use crate::{
    contract::{PACKAGE, VERSION},
    guest::Guest,
};

/// A component from which instances can be made.
pub struct Compiled {
    pub(crate) linked: InstancePre<Guest>,
    /// The component as it was given, which is included in each saved call.
    pub(crate) bytes: Vec<u8>,
    /// The SHA-256 digest of the component's bytes, in hexadecimal.
    pub digest: String,
}

impl Compiled {
    /// The kinds of policy whose interfaces the component exports.
    pub fn kinds(&self) -> Vec<PolicyKind> {
        PolicyKind::ALL.into_iter().filter(|kind| self.find_interface(*kind).is_some()).collect()
    }

    /// The names of the interfaces that the component imports.
    pub fn imports(&self) -> Vec<String> {
        let component = self.linked.component();
        let component_type = component.component_type();
        component_type.imports(component.engine()).map(|(name, _)| name.into()).collect()
    }

    pub(crate) fn find_interface(&self, kind: PolicyKind) -> Option<ComponentExportIndex> {
        self.linked.component().get_export_index(None, interface_name(kind))
    }

    /// Says that the component lacks the interface of this kind, and what it exports instead.
    pub(crate) fn missing_interface_message(&self, kind: PolicyKind) -> String {
        let others: Vec<_> = self.kinds().into_iter().map(PolicyKind::interface).collect();
        let exported = if others.is_empty() {
            "no policy interface of this version".into()
        } else {
            others.join(" and ")
        };
        format!("it does not export the interface {}; it exports {exported}", interface_name(kind))
    }
}

fn interface_name(kind: PolicyKind) -> String {
    format!("{PACKAGE}/{}@{VERSION}", kind.interface())
}
